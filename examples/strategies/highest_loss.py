"""Power of choice (Cho, Wang and Joshi, 2022), with remembered losses. Usage: python highest_loss.py [JOB]"""

import sys
from pathlib import Path

import numpy as np

import redpoll


class HighestLoss(redpoll.Strategy):
    def select(self, round: redpoll.ServerRound, devices: list[str]) -> list[str]:
        drawn = np.random.default_rng(round.number).permutation(devices)[:30].tolist()
        # A device that has not trained yet comes first.
        return sorted(drawn, key=lambda device: -round.state.get(device, np.inf))[:20]

    def aggregate(self, round: redpoll.ServerRound) -> dict[str, np.ndarray]:
        round.state.update({update.device: np.array(update.loss) for update in round.updates})
        return super().aggregate(round)


if __name__ == "__main__":
    job = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("job.toml")
    print("Accuracy:", redpoll.simulate(job, strategy=HighestLoss(), progress=True).accuracy)
