"""One pass over a table of any length, which keeps a random sample of bounded size."""

from typing import NamedTuple

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Flags, Floats, Ints

MOST_ROWS = 200_000
_FEWEST_ROWS, _MOST_CELLS = 10_000, 2**23
_MOST_OUTPUTS = 400_000  # rows times classes, since each class's probabilities are ranked
_KNOWN, _HAS_OUTCOME = 1, 2  # the bits of a stratum


class SampledRows(NamedTuple):
    """Rows, each with its number in the table, a random key and its stratum."""

    table: pl.DataFrame
    numbers: Ints
    keys: Floats
    strata: Ints

    def take(self, kept: Flags) -> "SampledRows":
        if kept.all():
            return self
        return SampledRows(
            self.table[np.flatnonzero(kept)], self.numbers[kept], self.keys[kept], self.strata[kept]
        )


class Reservoir:
    """Keeps the rows with the smallest keys, which do not depend on how the table is cut up.

    Each stratum has room of its own, so that the few rows which have outcomes, or are new, are all kept.
    """

    def __init__(self, n_columns: int, n_outputs: int) -> None:
        self.size = min(
            MOST_ROWS, max(_FEWEST_ROWS, min(_MOST_CELLS // n_columns, _MOST_OUTPUTS // n_outputs))
        )
        self.n_rows = 0
        self._counts, self._limits = np.zeros(4, np.int64), np.ones(4)
        self._rng = np.random.default_rng(0)
        self._parts: list[SampledRows] = []

    def add(self, batch: pl.DataFrame, is_known: Flags, has_outcome: Flags) -> None:
        strata, keys = _KNOWN * is_known + _HAS_OUTCOME * has_outcome, self._rng.random(batch.height)
        drawn = SampledRows(batch, self.n_rows + np.arange(batch.height), keys, strata)
        self._parts.append(drawn.take(keys < self._limits[strata]))
        self.n_rows += batch.height
        self._counts += np.bincount(strata, minlength=4)
        if sum(len(part.keys) for part in self._parts) > 2 * np.minimum(self._counts, self.size).sum():
            drawn = self._joined()
            self._limits = np.minimum(
                self._limits, [self._limit(drawn.keys[drawn.strata == own]) for own in range(4)]
            )
            self._parts = [drawn.take(drawn.keys < self._limits[drawn.strata])]

    def _joined(self) -> SampledRows:
        tables, *arrays = zip(*self._parts, strict=True)
        return SampledRows(pl.concat(tables, how="vertical_relaxed"), *map(np.concatenate, arrays))

    def _limit(self, keys: Floats) -> float:
        return 1.0 if len(keys) <= self.size else float(np.partition(keys, self.size)[self.size])

    def n_outcomes(self, with_known: bool) -> int:
        return int(self._counts[_HAS_OUTCOME] + with_known * self._counts[_HAS_OUTCOME + _KNOWN])

    def draw(self, with_known: bool) -> tuple[SampledRows, Ints]:
        """A sample of all rows together with one of those that have outcomes, and where the first lies."""
        drawn = self._joined()
        drawn = drawn.take((drawn.strata & _KNOWN == 0) | with_known)
        has_outcome = drawn.strata & _HAS_OUTCOME > 0
        of_all = drawn.keys < self._limit(drawn.keys)
        kept = of_all | (has_outcome & (drawn.keys < self._limit(drawn.keys[has_outcome])))
        return drawn.take(kept), np.flatnonzero(of_all[kept])
