"""Writes a made-up table of trips, and a model that tells how each was made, into the working folder."""

import csv
import random
from pathlib import Path

import torch
from torch import nn

import redpoll

USUAL_SPEEDS = {"walk": 5, "bicycle": 16, "bus": 27, "train": 70}
WEATHER = {"dry": 1.0, "rain": 0.8, "snow": 0.6}

chance = random.Random(0)
with Path("trips.csv").open("w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["user", "speed", "minutes", "weather", "mode"])
    for user in range(200):
        habits = [chance.random() ** 2 for _ in USUAL_SPEEDS]
        for mode in chance.choices(list(USUAL_SPEEDS), habits, k=chance.randint(15, 80)):
            weather = chance.choice(list(WEATHER))
            speed = USUAL_SPEEDS[mode] * WEATHER[weather] * chance.lognormvariate(0, 0.15)
            table.writerow([f"user-{user}", round(speed, 1), chance.randint(5, 60), weather, mode])

torch.manual_seed(0)
inputs = 2 + len(WEATHER)  # each category of weather is an input of its own
net = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, len(USUAL_SPEEDS)))
redpoll.export(net, (torch.zeros(2, inputs),), loss="cross_entropy").save("net.redpoll")
