"""Weighted means, spreads and level weights of an encoded table, in a form that merges across its parts."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from glassfit.runtime.arrays import Floats, Matrix, read_only
from glassfit.runtime.compile import loop
from glassfit.runtime.threads import map_blocks
from glassfit.tables.schema import Schema

_BLOCK_CELLS = 2**18


@dataclass(frozen=True)
class Moments:
    """One entry a column, over the cells that are not gaps. `a + b` describes the rows of both.

    `levels` holds, for each category column by position, the weight of each level.
    """

    total: float
    present: Floats
    means: Floats
    spreads: Floats
    levels: dict[int, Floats]

    def __add__(self, other: "Moments") -> "Moments":
        present = self.present + other.present
        mine, theirs = (part.present / np.where(present > 0, present, 1) for part in (self, other))
        shift = other.means - self.means
        # Spreads are never squared, so that any finite unit is safe.
        within = np.hypot(np.sqrt(mine) * self.spreads, np.sqrt(theirs) * other.spreads)
        return Moments(
            self.total + other.total,
            present,
            self.means + theirs * shift,
            np.hypot(within, np.sqrt(mine * theirs) * shift),
            {at: weights + other.levels[at] for at, weights in self.levels.items()},
        )


@loop
def _measure(block: Floats, weight: Floats, out: Floats) -> None:
    present, means, spreads, low, high = out[0], out[1], out[2], out[3], out[4]
    for i in range(len(block)):
        row, share = block[i], weight[i]
        for j in range(len(row)):
            seen = row[j] == row[j]
            present[j] += share if seen else 0.0
            means[j] += share * row[j] if seen else 0.0
            low[j] = row[j] if row[j] < low[j] else low[j]
            high[j] = row[j] if row[j] > high[j] else high[j]
    unit = low
    for j in range(len(means)):
        # Held within the range, a constant column's mean is exact and its spread is zero.
        means[j] = min(max(means[j] / present[j], low[j]), high[j]) if present[j] else 0.0
        unit[j] = 1.0 / (high[j] - low[j]) if high[j] - low[j] > 1e-300 else 1.0
    for i in range(len(block)):
        row, share = block[i], weight[i]
        for j in range(len(row)):
            deviation = (row[j] - means[j]) * unit[j]
            spreads[j] += share * deviation * deviation if deviation == deviation else 0.0
    for j in range(len(means)):
        spreads[j] = np.sqrt(spreads[j] / present[j]) / unit[j] if present[j] else 0.0


def measure(schema: Schema, values: Matrix, weight: Floats | None = None, n_threads: int = 1) -> Moments:
    """The moments of a schema's matrix. A weight of 2 counts as the row twice."""
    shares, width = np.ones(len(values)) if weight is None else weight, values.shape[1]

    def measure_block(start: int, stop: int) -> Moments:
        out = np.zeros((5, width))
        out[3], out[4] = np.inf, -np.inf
        block = np.ascontiguousarray(values[start:stop], np.float64)
        _measure(read_only(block), read_only(shares[start:stop]), out)
        return Moments(float(shares[start:stop].sum()), out[0], out[1], out[2], {})

    blocks = map_blocks(measure_block, len(values), max(256, _BLOCK_CELLS // width), n_threads)
    whole = reduce(Moments.__add__, blocks)
    for at, column in enumerate(schema.columns):
        if column.kind == "category":
            slots = np.fmax(values[:, at], -1).astype(np.intp) + 1
            whole.levels[at] = np.bincount(slots, shares, len(column.levels) + 1)[1:]
    return whole
