"""A target statistic turns a category, or a combination of them, into its mean outcome.

A row's own target must not enter its statistic, or trees would learn to read it back. So a
training row sees only the rows before it in a random order (CatBoost; Prokhorenkova et al., 2018),
while the shipped model looks up the mean over all of them.
"""

import numpy as np

from glassfit.engines.boosting.derived import Lookup, level_keys
from glassfit.engines.boosting.scores import Rows
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.compile import loop
from glassfit.runtime.hashing import stream, uniforms

COUNT = -1  # in place of an outcome: how common the category is
PRIOR_ROWS = 2.0
ORDERS = 1
FOLDS = 0


@loop
def _add_running_means(
    order: Ints,
    groups: Ints,
    outcome: Floats,
    weight: Floats,
    prior: float,
    prior_rows: float,
    sums: Floats,
    out: Floats,
) -> None:
    for row in order:
        group = groups[row]
        out[row] += (sums[group, 0] + prior * prior_rows) / (sums[group, 1] + prior_rows)
        sums[group, 0] += outcome[row] * weight[row]
        sums[group, 1] += weight[row]


class Statistics:
    """Statistics of one set of training rows. An outcome is a class's position, or 0 for a number."""

    def __init__(self, rows: Rows, n_levels: Ints, n_classes: int, seed: int) -> None:
        self._rows, self._n_levels, self._n_classes = rows, n_levels, n_classes
        n_rows = len(rows.target)
        self._weight = np.ones(n_rows) if rows.weight is None else rows.weight / rows.weight.mean()
        self._orders = [uniforms(stream(seed, "order", k), n_rows).argsort() for k in range(ORDERS)]
        self._grouped: tuple[tuple[int, ...], Ints, Ints] | None = None

    def learn(self, columns: tuple[int, ...], outcome: int) -> tuple[Lookup, Floats]:
        """The table to ship, and the training rows' own values."""
        n_levels = tuple(self._n_levels[list(columns)].tolist())
        if self._grouped is None or self._grouped[0] != columns:
            self._grouped = (
                columns,
                *np.unique(level_keys(self._rows.values, columns, n_levels), return_inverse=True),
            )
        _, keys, groups = self._grouped
        sizes = np.bincount(groups, self._weight)
        if outcome == COUNT:
            # A training row leaves itself out, so that it looks as a new row of its category would.
            return Lookup(columns, n_levels, keys, sizes, 0.0, COUNT), sizes[groups] - self._weight
        target = self._rows.target
        values = (target == outcome).astype(np.float64) if self._n_classes else target
        prior = float(np.average(values, weights=self._weight))
        means = (np.bincount(groups, values * self._weight) + prior * PRIOR_ROWS) / (sizes + PRIOR_ROWS)
        own = np.zeros(len(target))
        if FOLDS:
            fold = self._orders[0] % FOLDS
            cell = groups * FOLDS + fold
            s = np.bincount(cell, values * self._weight, len(keys) * FOLDS).reshape(-1, FOLDS)
            w = np.bincount(cell, self._weight, len(keys) * FOLDS).reshape(-1, FOLDS)
            own = (
                (s.sum(1, keepdims=True) - s + prior * PRIOR_ROWS)
                / (w.sum(1, keepdims=True) - w + PRIOR_ROWS)
            ).ravel()[cell]
            return Lookup(columns, n_levels, keys, means, prior, outcome), own
        for order in self._orders:
            _add_running_means(
                order, groups, values, self._weight, prior, PRIOR_ROWS, np.zeros((len(keys), 2)), own
            )
        return Lookup(columns, n_levels, keys, means, prior, outcome), own / len(self._orders)
