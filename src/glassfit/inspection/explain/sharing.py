"""Sharing the Shapley value of a feature of several columns among those columns, row by row.

The tree walk gives a row's *response* to the feature: what its Shapley value would have been in each of
its bins, all else in the row being equal. Starting from a background row, the columns take the row's values
one at a time; each moves the feature to another bin, and is credited with the change in the response.
Nothing is divided, so columns that pull the feature opposite ways get opposite credit of a sensible size.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from glassfit.engines.boosting.features.background import shuffled_rows
from glassfit.engines.boosting.features.derived import Projection, column_shares, compute_derived
from glassfit.engines.boosting.features.encoding import BinEncoder, code_buffer
from glassfit.engines.boosting.model.forest import Forest
from glassfit.inspection.explain.sampling import opposite_orders
from glassfit.runtime.arrays import Bytes, Floats, Ints, Matrix
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.vector import get, int64, put


@loop
def _credit_step(response: Floats, codes: Bytes, columns: Ints, last: Floats, credit: Floats) -> None:
    """Walk w has just set `columns[w]`. `codes` and `last`, the response before, are (walk, row)."""
    n, width = credit.shape[1], response.shape[1]
    for w in range(len(columns)):
        first, own = w * n, columns[w] * n
        for i in range(n):
            now = get(response, int64(get(codes, first + i)) * width + i)
            put(credit, own + i, get(credit, own + i) + now - get(last, first + i))
            put(last, first + i, now)


class SharedFeature:
    """One of a forest's features that reads several columns. Each background row starts two walks."""

    def __init__(self, forest: Forest, feature: int, background: Floats) -> None:
        derived = forest.derived[forest.binnings[feature].source - forest.n_columns]
        self.feature, self.columns = feature, list(derived.columns)
        self._derived = replace(derived, columns=tuple(range(len(self.columns))))
        self._encoder = BinEncoder([replace(forest.binnings[feature], source=0)], 0, 1)
        self._starts = np.repeat(background[:, self.columns], 2, axis=0)
        self._orders = opposite_orders(len(background), len(self.columns))
        if isinstance(self._derived, Projection):
            # Each term has mean zero on the training rows, which a few quantiles only come close to.
            terms = self._derived.terms(self._starts).T
            self._starts = terms - terms.mean(axis=0)
            first = self._starts.sum(axis=1)
        else:
            first = compute_derived([self._derived], self._starts)[:, 0]
        self._first, self._first_codes = first, self._codes(first)[: len(first)]
        # An earlier release's file says nothing of a column that no tree splits on.
        self._can_walk = forest.quantiles is not None or not np.isnan(self._starts).all(axis=0).any()

    def share(self, values: Matrix, codes: Bytes, value: Floats, response: Floats) -> Floats:
        """(column, row) parts of the feature's Shapley `value`. `response` is (bin, row)."""
        credit = np.zeros((len(self.columns), len(values)))
        if self._can_walk:
            last = response[self._first_codes, : len(values)].copy()
            for step, moved in enumerate(self._steps(values[:, self.columns])):
                _credit_step(response, self._codes(moved), self._orders[:, step].copy(), last, credit)
            arrived = np.tile(codes[: len(values)], len(last))
            _credit_step(response, arrived, self._orders[:, -1].copy(), last, credit)
            credit /= len(last)
        # The trees measure from the training rows on each path, and the walks from the background.
        parts: Floats = credit + np.outer(column_shares(self._derived), value - credit.sum(axis=0))
        return parts

    def _steps(self, cells: Matrix) -> Iterator[Floats]:
        """The feature's value, (walk, row), after each step but the last, which reaches the row itself."""
        walks, steps = np.arange(len(self._orders)), self._orders.T[:-1]
        if isinstance(self._derived, Projection):
            terms, total = self._derived.terms(cells), np.repeat(self._first[:, None], len(cells), axis=1)
            for columns in steps:
                total += terms[columns]
                total -= self._starts[walks, columns, None]
                yield total
        else:
            mixed = np.repeat(self._starts.T[:, :, None], len(cells), axis=2)
            for columns in steps:
                mixed[columns, walks] = cells.T[columns]
                yield compute_derived([self._derived], mixed.reshape(len(mixed), -1).T)

    def _codes(self, numbers: Floats) -> Bytes:
        codes = code_buffer(1, numbers.size)
        self._encoder.write(numbers.reshape(-1, 1), codes)
        return codes.ravel()


def shared_features(forest: Forest) -> list[SharedFeature]:
    background = shuffled_rows(forest.background_quantiles)
    return [SharedFeature(forest, feature, background) for feature in forest.joint_features]
