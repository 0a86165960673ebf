"""Writes a made-up table of loans, and a model that tells which are repaid late, into the working folder."""

import numpy as np
import pandas as pd
import torch

import redpoll

ROWS = 20_000
random = np.random.default_rng(0)
loans = pd.DataFrame(
    {
        "user": random.integers(0, 5000, ROWS),
        "age": random.normal(42, 13, ROWS).clip(18).round(),
        "income": random.lognormal(10.6, 0.45, ROWS).round(-2),
        "home": random.choice(["rented", "owned", "other"], ROWS, p=[0.5, 0.4, 0.1]),
    }
)
risk = (42 - loans["age"]) / 13 + (45_000 - loans["income"]) / 20_000 + (loans["home"] == "rented")
loans["repaid"] = np.where(risk + random.normal(0, 0.5, ROWS) > 2.3, "late", "on time")
loans.loc[random.random(ROWS) < 0.1, "income"] = np.nan
loans.to_csv("loans.csv", index=False)

torch.manual_seed(0)
inputs = 2 + 3  # the numbers, and each kind of home
redpoll.export(torch.nn.Linear(inputs, 2), torch.zeros(2, inputs), loss="cross_entropy").save("net.redpoll")
