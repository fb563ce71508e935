"""A target statistic turns a category, or a combination of them, into its mean outcome.

A row's own target must not enter its statistic, or trees would learn to read it back. So the
training rows are split into folds, and each sees only the other folds. The final model looks up
the mean over all of them.
"""

import numpy as np

from glassfit.engines.boosting.features.derived import CategoryLookup, level_keys
from glassfit.engines.boosting.scores import Dataset
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.hashing import stream, uniforms

COUNT = -1  # in place of an outcome: how common the category is
_PRIOR_ROWS = 2.0  # each mean is shrunk toward the overall one, as by this many more rows
_FOLDS = 5


class Statistics:
    """Statistics of one set of training rows. An outcome is a class's position, or 0 for a number."""

    def __init__(self, rows: Dataset, n_levels: Ints, n_classes: int, seed: int) -> None:
        self._rows, self._n_levels, self._n_classes = rows, n_levels, n_classes
        n_rows = len(rows.target)
        weight = rows.loss_weight
        self._weight = np.ones(n_rows) if weight is None else weight / weight.mean()
        self._fold = (uniforms(stream(seed, "statistics"), n_rows) * _FOLDS).astype(np.int64)
        self._last_grouping: tuple[tuple[int, ...], Ints, Ints] | None = None

    def learn(self, columns: tuple[int, ...], outcome: int) -> tuple[CategoryLookup, Floats]:
        """The model's lookup table, and the training rows' own values."""
        n_levels = tuple(self._n_levels[list(columns)].tolist())
        if self._last_grouping is None or self._last_grouping[0] != columns:
            keys = level_keys(self._rows.values, columns, n_levels)
            self._last_grouping = columns, *np.unique(keys, return_inverse=True)
        _, keys, groups = self._last_grouping
        cells = groups * _FOLDS + self._fold

        def totals(values: Floats) -> tuple[Floats, Floats]:
            """Each group's total, and each row's group's total outside the row's fold."""
            by_fold = np.bincount(cells, values, len(keys) * _FOLDS).reshape(-1, _FOLDS)
            whole = by_fold.sum(axis=1)
            return whole, whole[groups] - by_fold.ravel()[cells]

        sizes, other_sizes = totals(self._weight)
        if outcome == COUNT:
            # A training row leaves itself out, so that it looks as a new row of its category would.
            return CategoryLookup(columns, n_levels, keys, sizes, 0.0, COUNT), sizes[groups] - self._weight
        target = self._rows.target
        values = (target == outcome).astype(np.float64) if self._n_classes else target
        prior = float(np.average(values, weights=self._weight))
        sums, other_sums = totals((values - prior) * self._weight)
        lookup = CategoryLookup(columns, n_levels, keys, prior + sums / (sizes + _PRIOR_ROWS), prior, outcome)
        return lookup, prior + other_sums / (other_sizes + _PRIOR_ROWS)
