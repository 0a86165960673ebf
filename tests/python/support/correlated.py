"""A job's BLT in NumPy, from what its `privacy` reports."""

import numpy as np


def strategy_matrix(privacy, rounds):
    """C, of which the job releases as much as C @ sums + noise."""
    blt = privacy["blt"]
    row, column = np.indices((rounds, rounds))
    age = np.maximum(row - column - 1, 0)
    below = sum(scale * decay**age for scale, decay in zip(blt["scales"], blt["decays"], strict=True))
    return np.eye(rounds) + below * ((row > column) & (row // blt["block"] == column // blt["block"]))


def running_noise(privacy, rounds):
    """After each round, the deviation of the noise in the running sum, in clip norms."""
    if privacy["blt"]:
        variances = (np.linalg.inv(strategy_matrix(privacy, rounds)).cumsum(0) ** 2).sum(1)
    else:
        block = 2 ** (privacy["tree_height"] or 0)
        variances = [done // block + (done % block).bit_count() for done in range(1, rounds + 1)]
    return privacy["noise_multiplier"] * np.sqrt(variances)


def whitened(privacy, versions):
    """From versions that only noise has moved, each round's z over the stated noise multiplier."""
    changes = np.diff(versions, axis=0)
    return strategy_matrix(privacy, len(changes)) @ changes / privacy["noise_multiplier"]
