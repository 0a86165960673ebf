"""Multi-Krum (Blanchard et al., 2017), among devices of which a fifth lie. Usage: python krum.py [JOB]"""

import sys
from pathlib import Path

import numpy as np

import redpoll


class Krum(redpoll.Strategy):
    def __init__(self, liars: int) -> None:
        self.liars = liars

    def aggregate(self, round: redpoll.ServerRound) -> dict[str, np.ndarray]:
        changes = [update.change for update in round.updates]
        points = np.stack(
            [np.concatenate([one[name].ravel() for name in round.parameters]) for one in changes]
        )
        products = points @ points.T
        distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
        # Each update's score is its squared distance to its nearest neighbours; the first of them is itself.
        scores = np.sort(distances)[:, 1 : len(points) - self.liars - 1].sum(axis=1)
        kept = [changes[i] for i in np.argsort(scores)[: len(points) - self.liars]]
        return {name: w + np.mean([one[name] for one in kept], axis=0) for name, w in round.weights.items()}


if __name__ == "__main__":
    job = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("job.toml")
    attack = {"simulation.split": "iid", "simulation.faulty": 0.2, "simulation.fault_scale": 5}
    for name, strategy in ("FedAvg", None), ("Krum", Krum(liars=8)):
        run = redpoll.simulate(job, overrides=attack | {"federation.rounds": 20}, strategy=strategy)
        print(f"{name}: {run.accuracy:.1%}")
