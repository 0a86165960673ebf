"""SCAFFOLD (Karimireddy et al., 2020) as a strategy. Usage: python scaffold.py [JOB]"""

import sys
from pathlib import Path

import numpy as np

import redpoll

Arrays = dict[str, np.ndarray]


class Scaffold(redpoll.Strategy):
    def extras(self, parameters: Arrays) -> Arrays:  # the server's control variate, c
        return {name: np.zeros_like(weight) for name, weight in parameters.items()}

    def train(self, task: redpoll.Task) -> None:
        x, c, own = task.parameters, task.extras, task.state
        steps = task.fit(correction={name: c[name] - own.get(name, 0) for name in x})
        y = task.trainer.state_dict()
        for name in x:
            change = (x[name] - y[name]) / (steps * task.learning_rate) - c[name]
            own[name] = own.get(name, 0) + change
            c[name] += change

    def aggregate(self, round: redpoll.ServerRound) -> Arrays:
        before = round.state.get("population", 0)  # on a server it may grow
        round.state["population"] = np.array(round.population)
        for name, c in round.extras.items():
            round.extras[name] = (before * c + round.count * round.mean_extras[name]) / round.population
        return {name: weight + round.mean[name] for name, weight in round.parameters.items()}


if __name__ == "__main__":
    job = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("job.toml")
    print("Accuracy:", redpoll.simulate(job, strategy=Scaffold(), progress=True).accuracy)
