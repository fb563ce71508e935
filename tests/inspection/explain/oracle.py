"""Shapley's definition, by enumeration."""

from itertools import product
from math import comb

import numpy as np


def enumerated_shapley(score, rows, background):
    """(row, column). A set of columns is worth the mean score with the others taken from the background."""
    n, d = rows.shape
    values = np.zeros((n, d))
    for known in map(np.array, product([False, True], repeat=d)):
        worth = score(np.where(known, rows[:, None], background).reshape(-1, d)).reshape(n, -1).mean(axis=1)
        size = known.sum()
        if size:
            values[:, known] += worth[:, None] / (d * comb(d - 1, size - 1))
        if size < d:
            values[:, ~known] -= worth[:, None] / (d * comb(d - 1, size))
    return values
