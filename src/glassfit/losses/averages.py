"""Weighted means and quantiles: the constants that minimise the losses."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from glassfit.runtime.arrays import Floats
from glassfit.runtime.sums import total_weight, weighted_sum


def weighted_mean(y: Floats, weight: Floats | None) -> float:
    return float(weighted_sum(y, weight) / total_weight(len(y), weight))


def weighted_quantile(y: Floats, weight: Floats | None, quantile: float) -> float:
    """The value with that share of the weight at or below it; the midpoint, if a whole interval does."""
    if weight is None:
        rank = quantile * len(y)
        upper = min(int(rank), len(y) - 1)
        parted = np.partition(y, upper)
        return float((parted[:upper].max() + parted[upper]) / 2 if rank == upper else parted[upper])
    order = np.argsort(y)
    below = np.cumsum(weight[order])
    ends = [np.searchsorted(below[:-1], quantile * below[-1], side) for side in ("left", "right")]
    return float(y[order[ends]].mean())


def lower_quantiles(y: NDArray[Any], weight: Floats | None, quantiles: ArrayLike) -> Floats:
    """The least values with those shares of the weight at or below them. NumPy 1 takes no weights."""
    order = np.argsort(y, kind="stable")
    below = np.arange(1, len(y) + 1) if weight is None else weight[order].cumsum()
    return np.asarray(y[order[below.searchsorted(np.multiply(quantiles, below[-1]))]], np.float64)
