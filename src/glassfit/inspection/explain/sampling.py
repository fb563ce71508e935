"""Shapley values of any score, estimated from sampled orders of the columns.

A *walk* starts at a background row, and gives its columns the explained row's values one at a time. Each
column is credited with the change in the score that it makes, so every walk adds up to the row's score less
the background row's. Each background row is walked in a random order and in the opposite one, which together
are exact where columns act alone or in pairs. All rows take the same walks, so none depends on another.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.hashing import permutations, stream, uniforms
from glassfit.runtime.progress import stop_if_cancelled

_BATCH_CELLS = 2**20
_CANDIDATES = 24


class Explanation(NamedTuple):
    """`parts` is (output, row, column), with the base as a last column. Estimates have standard `errors`."""

    parts: Floats
    errors: Floats | None = None


def opposite_orders(n_pairs: int, n_columns: int) -> Ints:
    """(walk, step): seeded orders of the columns, each followed by its reverse."""
    orders = permutations(stream(0, "orders"), n_pairs, n_columns)
    return np.stack([orders, orders[:, ::-1]], axis=1).reshape(2 * n_pairs, n_columns)


def representatives(rows: Floats, means: Floats, spreads: Floats, size: int) -> Floats:
    """`size` of the rows, picked so that together they come near the given means and spreads (herding).

    Each is the best of a few random candidates: the best of all would favour rows of one kind.
    """
    deviations = (rows - means) / np.where(spreads > 0, spreads, np.inf)
    gaps = np.hstack([deviations, deviations**2 - (spreads > 0)])
    # Rare levels and long tails would otherwise decide every pick.
    gaps /= np.sqrt(np.maximum((gaps**2).mean(axis=0), 1.0))
    draws = uniforms(stream(0, "representatives"), size * _CANDIDATES).reshape(size, -1)
    chosen, total = [], np.zeros(gaps.shape[1])
    for offered in (draws * len(rows)).astype(np.int64):
        chosen.append(offered[((total + gaps[offered]) ** 2).sum(axis=1).argmin()])
        total += gaps[chosen[-1]]
    return rows[chosen]


def sampled_shapley(
    score: Callable[[Floats], Floats],
    expand: Callable[[Matrix], Floats],
    values: Matrix,
    background: Floats,
    sources: Ints,
) -> Explanation:
    """The mean over the pairs of walks, and its standard error.

    Args:
        score: From rows of terms to (row, output).
        expand: From rows of columns to rows of terms.
        values: The rows to explain.
        background: The rows that the walks start from, as terms.
        sources: Each term's column. A column's terms change together, and one without any gets zero.
    """
    used, owners = np.unique(sources, return_inverse=True)
    starts, n_pairs, n_columns = score(background), len(background), values.shape[1]
    n_outputs = starts.shape[1]
    parts, errors = np.zeros((2, len(values), n_columns + 1, n_outputs))
    parts[:, -1], errors[:, -1] = _mean_and_error(starts)
    # The step at which each walk sets each column.
    steps = opposite_orders(n_pairs, len(used)).argsort(axis=1).reshape(n_pairs, 2, len(used))
    # The numbers of steps taken between a walk's ends, in pieces for a table so wide that they need it.
    pieces = np.array_split(np.arange(1, len(used)), 1 + len(used) * len(sources) // _BATCH_CELLS)
    size = max(1, _BATCH_CELLS // (2 * n_columns * max(len(sources), n_pairs * n_outputs)))
    for first in range(0, len(values) if len(used) else 0, size):
        rows = expand(values[first : first + size])
        path, pairs = np.empty((len(rows), 2, len(used) + 1, n_outputs)), []
        path[:, :, -1] = score(rows)[:, None]
        for start, start_score, step in zip(background, starts, steps, strict=True):
            path[:, :, 0] = start_score
            for taken in pieces:
                stop_if_cancelled()
                mixed = np.where(step[:, None, owners] < taken[:, None], rows[:, None, None], start)
                path[:, :, taken] = score(mixed.reshape(-1, len(start))).reshape(*mixed.shape[:3], n_outputs)
            pairs.append(
                np.take_along_axis(np.diff(path, axis=2), step[None, ..., None], axis=2).mean(axis=1)
            )
        at = slice(first, first + size), used
        parts[at], errors[at] = _mean_and_error(np.array(pairs))
    return Explanation(np.moveaxis(parts, 2, 0), np.moveaxis(errors, 2, 0))


def _mean_and_error(samples: Floats) -> tuple[Floats, Floats]:
    mean = samples.mean(axis=0)
    # `hypot` adds squares without overflow.
    return mean, np.hypot.reduce(samples - mean, axis=0) / np.sqrt(len(samples) * (len(samples) - 1))
