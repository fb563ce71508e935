"""Rows put into groups by a column, and how much of a quantity the groups explain."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.tables.columns import Column


def levels(values: NDArray[Any]) -> Ints:
    """A group for each distinct value, in order; missing values are the last."""
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def first_occurrences(values: NDArray[Any]) -> Ints:
    """For each value, the position at which it first occurs."""
    _, first, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(first[codes], np.int64)


def ranks(values: NDArray[Any]) -> Floats:
    """Ranks between 0 and 1; ties share their mean."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(((counts.cumsum() - counts / 2) / len(values))[codes], float)


def bins(values: Floats, most: int) -> Ints:
    """Up to `most` quantile bins, in order, and one more for NaN. Ties stay together."""
    present = ~np.isnan(values)
    groups = np.full(len(values), most)
    _, codes, counts = np.unique(values[present], return_inverse=True, return_counts=True)
    middles = (counts.cumsum() - counts / 2) / max(1, len(codes))
    groups[present] = codes if len(counts) <= most else (middles * most).astype(np.int64)[codes]
    return groups


def groups_of(column: Column, values: Floats, most: int) -> Ints:
    """Ranges of a number; or the commonest levels of a category, with the rest as group `most`."""
    if column.kind != "category":
        return bins(values, most)
    codes = levels(values)
    place = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return np.minimum(place, most)[codes]


class Explained(NamedTuple):
    """Adjusted R2 of the group means, and the p-value of the F test."""

    share: float
    p_value: float


def explained(groups: Ints, quantity: Floats) -> Explained:
    """A one-way analysis of variance."""
    centred, counts = quantity - quantity.mean(), np.bincount(groups)
    n_rows, n_groups, total = len(groups), np.count_nonzero(counts), centred @ centred
    if not 1 < n_groups < n_rows or not total > 0:
        return Explained(0.0, 1.0)
    between = float((np.bincount(groups, centred) ** 2 / np.maximum(counts, 1)).sum() / total)
    within = max(1 - between, 1e-300) / (n_rows - n_groups)
    p_value = fdtrc(n_groups - 1, n_rows - n_groups, between / (n_groups - 1) / within)
    return Explained(max(0.0, float(1 - within * (n_rows - 1))), float(p_value))


def group_means(groups: Ints, quantity: Floats) -> Floats:
    return np.asarray(np.bincount(groups, quantity) / np.maximum(np.bincount(groups), 1))


def standardised(values: Matrix) -> Floats:
    """Each column with mean 0 and length 1. NaN, infinities and constant columns become 0."""
    finite = np.isfinite(values)
    kept = np.where(finite, values, 0.0)
    kept /= np.maximum(np.abs(kept).max(axis=0), 1e-300)
    centred = np.where(finite, kept - kept.sum(axis=0) / np.maximum(finite.sum(axis=0), 1), 0.0)
    length = np.linalg.norm(centred, axis=0)
    return np.asarray(centred / np.where(length > 1e-14 * len(values) ** 0.5, length, np.inf))


def correlation(first: Floats, second: Floats) -> float:
    """Pearson's r; 0 where either is constant."""
    with np.errstate(all="ignore"):  # the plain formula is far quicker, where nothing overflows or cancels
        x, y = first - first.mean(), second - second.mean()
        xx, yy = float(x @ x), float(y @ y)
        if 1e-100 + 1e-16 * (first @ first) < xx < 1e100 and 1e-100 + 1e-16 * (second @ second) < yy < 1e100:
            return float(np.clip(x @ y / (xx * yy) ** 0.5, -1, 1))
    return float(np.clip(standardised(first) @ standardised(second), -1, 1))


def winsorised(values: Floats) -> Floats:
    """The values clipped at the 1st and 99th percentiles, so that a few rows cannot make a pattern."""
    cut = min(max(2, len(values) // 100), (len(values) - 1) // 2)
    ordered = np.sort(values)
    return np.asarray(np.clip(values, ordered[cut], ordered[-1 - cut]))
