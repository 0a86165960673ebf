"""A made-up table, and the keys of a statistics job that measures it."""

import numpy as np
import pandas as pd

CITIES, CLASSES = ["Oslo", "Lima", "Pune"], ["no", "yes"]
BOUNDS = {"age": [0, 100], "income": [10_000, 90_000]}
MEASURE = {
    "data.features": ["age", "income", "city"],
    "data.label": "bought",
    "data.categories": {"city": CITIES},
    "data.classes": CLASSES,
    "data.device_column": "user",
    "statistics.bounds": BOUNDS,
}


def customers(users, rows, seed=0):
    """Users differ in size. Some incomes are missing or out of bounds, and cities missing or unlisted."""
    random = np.random.default_rng(seed)
    user = np.concatenate([np.arange(users), (users * random.random(rows - users) ** 2).astype(int)])
    age = random.integers(15, 70, rows) + user % 20
    income = random.normal(50_000, 20_000, rows).round()
    return pd.DataFrame(
        {
            "user": user,
            "age": age,
            "income": np.where(random.random(rows) < 0.15, np.nan, income),
            "city": random.choice(np.array([*CITIES, "Rome", None]), rows, p=[0.5, 0.25, 0.1, 0.1, 0.05]),
            "bought": np.where(age + random.normal(0, 3, rows) > 68, "yes", "no"),
        }
    )


def weights_of(table, cap):
    """Of each row."""
    sizes = table.groupby("user")["user"].transform("size").to_numpy()
    return np.minimum(sizes, cap) / sizes


def column(result, name):
    (found,) = (one for one in result["columns"] if one["name"] == name)
    return found


def values(estimates, key=None):
    return [(one[key] if key else one)["value"] for one in estimates]
