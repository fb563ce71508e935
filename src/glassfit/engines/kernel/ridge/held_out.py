"""Leave-one-out scores without refitting: a row's held-out residual is r / (1 - its leverage)."""

from typing import NamedTuple

import numpy as np

from glassfit.engines.kernel.rows import Batch
from glassfit.runtime.arrays import Floats, Ints

_LARGEST_HELD_SHARE = 0.05


class HeldOutScores(NamedTuple):
    """Scores of rows from a fit that did not see them; `scores` and `targets` are (row, output)."""

    scores: Floats
    targets: Floats
    weight: Floats


def find_duplicates(*columns: Floats) -> tuple[Ints, Ints]:
    """The first row of each set of identical rows, and each row's set."""
    cells = np.ascontiguousarray(np.column_stack(columns) + 0.0)  # adding zero turns -0.0 into 0.0
    whole_rows = cells.view(np.dtype((np.void, cells.shape[1] * cells.itemsize))).ravel()
    _, first, group = np.unique(whole_rows, return_index=True, return_inverse=True)
    return first, group


def merge_copies(table: Batch, n_scored: int) -> Batch:
    """Move the weight of exact copies of the last `n_scored` rows to those rows, which changes no fit.

    Holding out two copies divides by 1 less twice a leverage near a half, which float32 cannot resolve.
    """
    group, n_rows = find_duplicates(table.features, table.targets)[1], len(table.weight)
    scored = np.full(n_rows, -1)
    scored[group[-n_scored:]] = np.arange(n_rows - n_scored, n_rows)
    home = np.arange(n_rows)
    home[:-n_scored] = np.maximum(home, scored[group])[:-n_scored]
    weight = np.asarray(np.bincount(home, table.weight, n_rows), np.float64)
    return table._replace(weight=weight).take(np.unique(home))


def held_weight(sample: Batch) -> Floats:
    """How much weight to hold out to score each row.

    A row is held out with its exact duplicates, which would leak its target; so weights act as repeats do.
    Where the duplicates are much of the table, or rows with other targets share their features, repeats
    are normal for this data, and only one copy is held out.
    """
    same_row = find_duplicates(sample.features, sample.targets)[1]
    same_features = find_duplicates(sample.features)[1]
    together = np.bincount(same_row, sample.weight)[same_row]
    alone = np.bincount(same_row)[same_row] == np.bincount(same_features)[same_features]
    leaves = alone & (together <= _LARGEST_HELD_SHARE * sample.weight.sum())
    return np.where(leaves, together, np.minimum(together, 1.0))


def left_out_residuals(residuals: Floats, leverage: Floats) -> Floats:
    """`leverage` is that of all the weight that is held out with each row."""
    return residuals / np.maximum(1 - leverage, 1e-12)[:, None]


def leave_one_out(
    sample: Batch, residuals: Floats, leverage: Floats, held: Floats | None = None
) -> HeldOutScores:
    """`leverage` is that of one unit of weight, and `held` is as from `held_weight`."""
    held = held_weight(sample) if held is None else held
    scores = sample.targets - left_out_residuals(residuals, held * leverage)
    return HeldOutScores(scores, sample.targets, sample.weight)
