"""Accumulated local effects (Apley and Zhu 2020): how a prediction moves with one column.

Each value on a column's grid has a neighbour. The rows at or between the two are predicted at both, the
differences are averaged, and these steps are added up along the grid. No row is moved further than to a
neighbouring value, so the model is not asked about combinations that correlated columns rule out.

Probabilities take their steps in log odds. Where classes lie apart no row is near the boundary, and steps
in probability would miss the change altogether.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.tables.cells import Cells
from glassfit.tables.frames import Frame
from glassfit.tables.schema import Schema

# Even steps of 5%, and 1% at each end, so that an outlier does not stretch a step that holds many rows.
_QUANTILES = np.array([0, 0.01, *np.linspace(0.05, 0.95, 19), 0.99, 1])
_MOST_NEIGHBOURS = 30  # a level's neighbour is among this many of the commonest
_PROFILE_ROWS, _FEWEST_ROWS = 100, 20
_BATCH_CELLS = 2**22


class ColumnEffect(NamedTuple):
    """`values` are encoded: rising numbers or levels' codes, then NaN if any is missing.

    `effects` is (value, output). `rows` counts the rows that are nearest to each value.
    """

    values: Floats
    effects: Floats
    rows: Ints


class _GridStep(NamedTuple):
    """From the grid's position `start` to its position `end`, measured on `rows`."""

    start: int
    end: int
    rows: Ints


class LocalEffects:
    """`predict` gives (row, output) for a frame. `values` is `frame` as the schema encodes it.

    `budget` is the number of rows that one column's steps share. A step that has more is sampled.
    With `in_log_odds`, `predict` gives each class's log probability, and the effects are in probability.
    """

    def __init__(
        self,
        predict: Callable[[Frame], Floats],
        schema: Schema,
        frame: Frame,
        values: Matrix,
        weight: Floats,
        budget: int,
        in_log_odds: bool = False,
    ) -> None:
        self._in_log_odds = in_log_odds
        self._predict, self._schema, self._values, self._weight = (
            predict,
            schema,
            values,
            weight / weight.max(),
        )
        self._frame, self._budget = frame.cached()._replace(matrix=None, as_floats=None), budget
        # Every list of rows is in this order, so that its first few are a random sample.
        order = np.random.default_rng(0).permutation(len(values))
        self._rows = order[weight[order] > 0]

    def of(self, position: int) -> ColumnEffect:
        """The effect of one of the schema's columns, centred on its mean over the rows."""
        cells = self._values[self._rows, position].astype(np.float64)
        is_category = self._schema.columns[position].kind == "category"
        known = cells[np.isfinite(cells)]
        grid = np.unique(known) if is_category else _grid(known, self._weight[self._rows][np.isfinite(cells)])
        if not len(grid):
            grid = np.unique(cells[np.isinf(cells)])
        n_known = len(grid)
        nearest = (grid[:-1] / 2 + grid[1:] / 2).searchsorted(cells)
        if np.isnan(cells).any():
            nearest[np.isnan(cells)], grid = n_known, np.append(grid, np.nan)
        counts = np.bincount(nearest, minlength=len(grid))
        members = np.split(np.argsort(nearest, kind="stable"), counts.cumsum()[:-1])
        totals = np.bincount(nearest, self._weight[self._rows], len(grid))

        limit = max(_FEWEST_ROWS, self._budget // max(1, len(grid) - 1))
        if is_category:
            order = np.argsort(-totals, kind="stable")
            steps = list(self._between_similar(position, members, order, 1, _MOST_NEIGHBOURS, limit))
        else:
            between = (
                np.flatnonzero((cells >= grid[at - 1]) & (cells <= grid[at])) for at in range(1, n_known)
            )
            steps = [_GridStep(at, at + 1, self._rows[own[:limit]]) for at, own in enumerate(between)]
            steps += self._between_similar(
                position, members, np.arange(len(grid)), max(1, n_known), n_known, limit
            )

        donors = np.array(
            [self._rows[own[np.argmin(cells[own] != at)]] for own, at in zip(members, grid, strict=True)]
        )
        effects = self._accumulate(self._schema.names[position], steps, donors)
        if self._in_log_odds:
            some = slice(max(_FEWEST_ROWS, min(self._budget, _BATCH_CELLS // effects.size)))
            own = effects[nearest[some]]
            if n_known and not is_category:
                is_known = ~np.isnan(cells[some])
                for output, curve in enumerate(effects[:n_known].T):
                    own[is_known, output] = np.interp(cells[some][is_known], grid[:n_known], curve)
            effects = self._mean_probabilities(self._rows[some], own, effects)
        return ColumnEffect(grid, effects - np.average(effects, axis=0, weights=totals), counts)

    def _mean_probabilities(self, rows: Ints, own: Floats, effects: Floats) -> Floats:
        """For each value, the rows' mean probabilities with its effect in place of their `own`."""
        rest = self._predict(self._with_cells_of(None, rows, rows)) - own
        means: Floats = np.average(
            softmax(rest + effects[:, None], axis=2), axis=1, weights=self._weight[rows]
        )
        return means

    def _between_similar(
        self, position: int, members: Sequence[Ints], order: Ints, first: int, n_neighbours: int, limit: int
    ) -> Iterator[_GridStep]:
        """Steps to values that have no place on a scale: levels, and the missing value.

        Each of `order[first:]` is reached from the earlier value whose rows are most like its own.
        """
        if first >= len(order):
            return
        profiles = self._profiles(position, members)
        for rank in range(first, len(order)):
            end, earlier = order[rank], order[: min(rank, n_neighbours)]
            start = earlier[((profiles[earlier] - profiles[end]) ** 2).sum(axis=1).argmin()]
            yield _GridStep(
                start, end, self._rows[np.union1d(members[start][:limit], members[end][:limit])[:limit]]
            )

    def _profiles(self, position: int, members: Sequence[Ints]) -> Floats:
        """For each group of rows, the means of the other columns on a common scale."""
        samples = [own[:_PROFILE_ROWS] for own in members]
        sizes = np.array(list(map(len, samples)))
        others = np.delete(self._values[self._rows[np.concatenate(samples)]], position, axis=1)
        is_coded = np.delete([column.kind == "category" for column in self._schema.columns], position)
        # A number counts by its side of a few rows' values, and a category by being equal to them.
        means = []
        for reference in np.delete(self._values[self._rows[:8]], position, axis=1):
            flags = np.where(is_coded, others == reference, others > reference)
            means.append(np.add.reduceat(flags, sizes.cumsum() - sizes, dtype=float) / sizes[:, None])
        return np.hstack(means)

    def _accumulate(self, name: str, steps: Sequence[_GridStep], donors: Ints) -> Floats:
        """The sum of the steps that lead to each value. `donors` has a row that holds each value."""
        n_outputs = self._predict(self._with_cells_of(name, donors[:1], donors[:1])).shape[1]
        effects = np.zeros((len(donors), n_outputs))
        longest = max((len(step.rows) for step in steps), default=1)
        size = max(1, _BATCH_CELLS // (longest * max(n_outputs, self._frame.n_columns)))
        for batch in (steps[at : at + size] for at in range(0, len(steps), size)):
            starts, ends, samples = zip(*batch, strict=True)
            rows, sizes = np.concatenate(samples), np.array(list(map(len, samples)))
            before, after = (
                self._predict(self._with_cells_of(name, rows, donors[np.repeat(side, sizes)]))
                for side in (starts, ends)
            )
            firsts, weight = sizes.cumsum() - sizes, self._weight[rows, None]
            changes = np.add.reduceat(weight * (after - before), firsts) / np.add.reduceat(weight, firsts)
            for start, end, change in zip(starts, ends, changes, strict=True):
                effects[end] = effects[start] + change
        return effects

    def _with_cells_of(self, name: str | None, rows: Ints, donors: Ints) -> Frame:
        """These rows, with the column `name` taken from `donors`. Its cells need no decoding that way."""

        def cells(at: int, wanted: str) -> Cells:
            own = self._frame.cells(at, wanted)
            return own._replace(values=own.values[donors if wanted == name else rows])

        return self._frame._replace(n_rows=len(rows), cells=cells)


def _grid(values: Floats, weight: Floats) -> Floats:
    """Values that occur, at even shares of the weight. A very common one takes up only one step."""
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) <= len(_QUANTILES) + 1:
        return distinct
    totals = np.bincount(codes, weight)
    shares = np.minimum(totals, totals.sum() / 20).cumsum()
    return np.unique([*distinct[shares.searchsorted(_QUANTILES[:-1] * shares[-1])], distinct[-1]])
