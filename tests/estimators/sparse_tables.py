"""Tables that are mostly zeros, in each form that a caller may pass."""

import numpy as np
import pandas as pd
import scipy.sparse


def mostly_zeros(n=2400, seed=0, missing=True):
    """Signed amounts from rare to dense, one-hot columns, counts and an empty column; and a target."""
    rng = np.random.default_rng(seed)
    amounts = rng.normal(size=(n, 24)) * (rng.random((n, 24)) < np.geomspace(0.002, 0.9, 24))
    levels = rng.integers(0, 12, n)
    counts = rng.poisson(0.08, (n, 8))
    X = np.hstack([amounts, np.eye(12)[levels], counts, np.zeros((n, 1))])
    y = amounts @ rng.normal(size=24) + levels % 3 + counts @ np.arange(8) / 2 + 3 * (amounts[:, 12] < 0)
    for column in (10, 16, 23) if missing else ():
        gaps = rng.random(n) < 0.04
        X[gaps, column], y[gaps] = np.nan, y[gaps] + 2
    return X, y + rng.normal(0, 0.3, n)


def untidy(X):
    """As CSR with unsorted indices, each value split in two, and stored zeros."""
    rng = np.random.default_rng(0)
    rows, columns = np.nonzero((X != 0) | (rng.random(X.shape) < 0.05))
    order = np.lexsort((rng.random(2 * len(rows)), np.tile(rows, 2)))
    starts = np.r_[0, np.cumsum(2 * np.bincount(rows, minlength=len(X)))]
    halves = np.tile(X[rows, columns] / 2, 2)
    return scipy.sparse.csr_matrix((halves[order], np.tile(columns, 2)[order], starts), X.shape)


def mixed_frames(X, seed=0):
    """A pandas frame with sparse and dense columns, and the same with all of them dense."""
    rng = np.random.default_rng(seed)
    dense = pd.DataFrame(X, columns=[f"c{at}" for at in range(X.shape[1])])
    dense = dense.astype({"c24": bool, "c36": np.int64, "c20": np.float32})
    dense.insert(3, "colour", rng.choice(["red", "green", "blue"], len(X)))
    dense["day"] = np.datetime64("2024-01-01") + rng.integers(0, 300, len(X))
    types = {
        name: pd.SparseDtype(dense[name].dtype, dense[name].dtype.type(0))
        for name in dense.filter(regex=r"c\d")
    }
    del types["c22"]
    return dense.astype(types | {"c23": pd.SparseDtype(float, np.nan)}), dense
