"""Splits. Whole units go to one side, classes stay in proportion, and time only runs forward."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glassfit.estimators.task import Task
from glassfit.runtime.arrays import Flags, Ints
from glassfit.tables.metadata import RowMetadata

HELD_SHARE = 0.2
MOST_HELD_ROWS = 100_000
_FIRST_CUT = 0.5  # in time, the earliest fold learns from this share of the rows
_LATE_SHARE = 0.3  # of the groups that span a cut in time, the share that is held out


class Fold(NamedTuple):
    """In time, `later` are the rows after the held-out ones, which the fold's model has not seen either."""

    training: Ints
    held: Ints
    later: Ints = np.empty(0, np.int64)


def fold_count(n_rows: int) -> int:
    """More rows need fewer folds for the same precision."""
    return 5 if n_rows < 10_000 else 3 if n_rows < 100_000 else 1


def held_share(n_rows: int) -> float:
    return min(HELD_SHARE, MOST_HELD_ROWS / n_rows)


@dataclass(frozen=True, eq=False)
class Splitter:
    """`metadata` is of every row of the table. Its groups are the units, and its times may be `None`."""

    metadata: RowMetadata
    task: Task
    seed: int

    @property
    def units(self) -> Ints:
        assert self.metadata.group is not None
        return self.metadata.group

    @cached_property
    def labels(self) -> Ints | None:
        return self.task.strata(self.metadata.target)

    def hold_out(self, rows: Ints, share: float) -> Fold:
        """One split. Either side may come out empty."""
        if self.metadata.time is not None:
            cuts = self._cuts(rows, [1 - share])
            return self._after(rows, cuts[0], np.inf) if cuts else Fold(rows, rows[:0])
        rank = self._unit_ranks(rows)
        held = np.floor((rank + 1) * share + 0.5) > np.floor(rank * share + 0.5)
        # One group must not be most of what is held out.
        held &= np.bincount(rank)[rank] <= max(1.0, 2 * share * len(rows))
        return self._fold(rows, held)

    def folds(self, rows: Ints, n_folds: int) -> list[Fold]:
        if n_folds == 1:
            folds = [self.hold_out(rows, held_share(len(rows)))]
        elif self.metadata.time is not None:
            cuts = self._cuts(rows, np.linspace(_FIRST_CUT, 1, n_folds, endpoint=False).tolist())
            folds = [self._after(rows, *span) for span in zip(cuts, [*cuts[1:], np.inf], strict=False)]
            folds = [self._with_later_rows(fold, rows) for fold in folds if len(fold.held)]
        else:
            rank = self._unit_ranks(rows)
            folds = [self._fold(rows, rank % n_folds == fold) for fold in range(n_folds)]
        return [fold for fold in folds if len(fold.held) and len(fold.training) > 1]

    def _unit_ranks(self, rows: Ints) -> Ints:
        """The rank of each row's unit: by its rarest class, then by its size, then at random."""
        unit = np.unique(self.units[rows], return_inverse=True)[1]
        sizes = np.bincount(unit)
        keys = [np.random.default_rng([self.seed, len(rows)]).permutation(len(sizes)), -np.log2(sizes) // 1]
        if self.labels is not None:
            rarity = np.bincount(self.labels[rows]).argsort(kind="stable").argsort()
            rarest = np.full(len(sizes), len(rarity))
            np.minimum.at(rarest, unit, rarity[self.labels[rows]])
            keys.append(rarest)
        ranks: Ints = np.lexsort(keys).argsort()[unit]
        return ranks

    def _fold(self, rows: Ints, held: Flags) -> Fold:
        """A class that would vanish from training stays there, with its units."""
        if self.labels is not None:
            labels, units = self.labels[rows], self.units[rows]
            held = held & ~np.isin(units, units[~np.isin(labels, labels[~held])])
        return Fold(rows[~held], rows[held])

    def _cuts(self, rows: Ints, shares: list[float]) -> list[float]:
        """Moments that have about these shares of the rows before them; equal times are never parted."""
        assert self.metadata.time is not None
        moments, counts = np.unique(self.metadata.time[rows], return_counts=True)
        before = counts.cumsum()[:-1] / len(rows)
        if not len(before):
            return []
        return sorted({float(moments[1 + np.abs(before - share).argmin()]) for share in shares})

    def _with_later_rows(self, fold: Fold, rows: Ints) -> Fold:
        assert self.metadata.time is not None
        is_later = self.metadata.time[rows] > self.metadata.time[fold.held].max()
        return fold._replace(later=rows[is_later & ~np.isin(self.units[rows], self.units[fold.training])])

    def _after(self, rows: Ints, start: float, stop: float) -> Fold:
        """A unit with rows on both sides of `start` goes to one side, and its other rows sit out."""
        assert self.metadata.time is not None
        times, units = self.metadata.time[rows], self.units[rows]
        early, late = times < start, (times >= start) & (times < stop)
        rng = np.random.default_rng([self.seed, len(rows)])
        spanning = rng.permutation(np.intersect1d(units[early], units[late]))
        n_late = int(np.ceil(_LATE_SHARE * len(spanning))) if len(spanning) > 1 else 0
        early &= ~np.isin(units, spanning[:n_late])
        late &= ~np.isin(units, spanning[n_late:])
        return Fold(rows[early], rows[late])
