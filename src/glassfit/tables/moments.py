"""Weighted means, spreads and level weights of an encoded table, in a form that merges across its parts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from glassfit.runtime.arrays import Floats, Matrix, read_only
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.vector import put
from glassfit.runtime.sparse.matrix import Compressed, SparseMatrix
from glassfit.runtime.threads import map_blocks
from glassfit.tables.schema import Schema

_BLOCK_CELLS = 2**19


def _add_levels(left: dict[int, Floats], right: dict[int, Floats]) -> dict[int, Floats]:
    return {at: weights + right[at] for at, weights in left.items()}


@dataclass(frozen=True)
class RowCounts:
    """How many rows there are, in all and in each level. A weight of 2 counts as the row twice."""

    total: float
    levels: dict[int, Floats]

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(self.total + other.total, _add_levels(self.levels, other.levels))


@dataclass(frozen=True)
class Moments:
    """One entry a column, over the cells that are not missing. `a + b` describes the rows of both.

    `levels` holds, for each category column by position, the weight of each level. Where exposures are
    part of the weights, `counts` holds the `total` and `levels` without them.
    """

    total: float
    present: Floats
    means: Floats
    spreads: Floats
    levels: dict[int, Floats]
    counts: "RowCounts | None" = None

    @property
    def rows(self) -> "RowCounts":
        return self.counts or RowCounts(self.total, self.levels)

    @property
    def mean_exposure(self) -> float:
        return self.total / self.rows.total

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
            _add_levels(self.levels, other.levels),
            self.counts and self.rows + other.rows,
        )


@loop
def _copy_by_rows(columns: Floats, start: int, out: Floats) -> None:
    for first in range(0, len(out), 64):
        for j in range(len(columns)):
            cells = columns[j, start + first :]
            for i in range(min(64, len(out) - first)):
                put(out, (first + i) * len(columns) + j, cells[i])


def row_major(values: Matrix, start: int, stop: int) -> Floats:
    """Those rows as doubles in row order. From a frame's column order, NumPy takes several times as long."""
    if values.flags.c_contiguous or not values.flags.f_contiguous or values.dtype != np.float64:
        return np.ascontiguousarray(values[start:stop], np.float64)
    _copy_by_rows(read_only(values.T), start, out := np.empty(values[start:stop].shape))
    return out


@loop
def _measure_complete(block: Floats, weight: Floats, sums: Floats, squares: Floats) -> None:
    """Deviations from the first row, in one pass."""
    first = block[0]
    for i in range(len(block)):
        row, share = block[i], weight[i]
        for j in range(len(row)):
            deviation = row[j] - first[j]
            sums[j] += share * deviation
            squares[j] += share * deviation * deviation


@loop
def _weigh_levels(cells: Floats, shares: Floats, copies: Floats, sums: Floats) -> None:
    for i in range(len(cells)):
        if 0 <= cells[i] < len(sums):
            level = np.uint32(cells[i])
            sums[level, 0] += shares[i]
            sums[level, 1] += copies[i]


def _measure_carefully(columns: Floats, weight: Floats) -> tuple[Floats, Floats, Floats]:
    """For columns with missing values, extreme units or hardly any spread."""
    shares = np.where(np.isnan(columns), 0.0, weight)
    present = shares.sum(axis=1)
    shares /= np.where(present > 0, present, 1)[:, None]
    low, high = (np.nan_to_num(pick.reduce(columns, axis=1)) for pick in (np.fmin, np.fmax))
    # Held within the range, a constant column's mean is exact and its spread is zero.
    means = np.clip(np.nansum(columns * shares, axis=1), low, high)
    unit = np.where(high > low, high - low, 1.0)
    deviations = (columns - means[:, None]) / unit[:, None]
    return present, means, unit * np.sqrt(np.nansum(shares * deviations**2, axis=1))


def _measure_block(block: Floats, weight: Floats) -> Moments:
    total, (sums, squares) = float(weight.sum()), np.zeros((2, block.shape[1]))
    if not total:
        return Moments(0.0, sums, sums, sums, {})
    _measure_complete(read_only(block), read_only(weight), sums, squares)
    with np.errstate(all="ignore"):
        variances = squares / total - (sums / total) ** 2
        present, means, spreads = np.full(len(sums), total), block[0] + sums / total, np.sqrt(variances)
        unstable = ~(variances > 1e-4 * squares / total + 1e-280)
    if unstable.any():
        present[unstable], means[unstable], spreads[unstable] = _measure_carefully(block.T[unstable], weight)
    return Moments(total, present, means, spreads, {})


@loop
def _sum_stored(stored: Compressed, weight: Floats, sums: Floats) -> None:
    """By column: the weight of the stored values and of the missing ones, their sum and their squares."""
    starts, places, values = stored
    for i in range(len(weight)):
        for at in range(starts[i], starts[i + 1]):
            own, value = sums[places[at]], values[at]
            own[0] += weight[i]
            if np.isnan(value):
                own[1] += weight[i]
            else:
                own[2] += weight[i] * value
                own[3] += weight[i] * value * value


def _measure_sparse(values: SparseMatrix, weight: Floats) -> Moments:
    """Plain sums keep their digits in a column that is mostly zeros. Any other is read in full."""
    total, sums = float(weight.sum()), np.zeros((values.shape[1], 4))
    _sum_stored(values.rows, read_only(weight), sums)
    present = total - sums[:, 1]
    with np.errstate(all="ignore"):
        means, squares = sums[:, 2] / present, sums[:, 3] / present
        spreads = np.sqrt(squares - means**2)
    is_plain = (sums[:, 0] == 0) | ((sums[:, 0] < 0.9 * total) & (squares > 1e-280) & (squares < 1e280))
    others, step = np.flatnonzero(~is_plain), max(1, _BLOCK_CELLS // len(weight))
    for own in (others[at : at + step] for at in range(0, len(others), step)):
        present[own], means[own], spreads[own] = _measure_carefully(values[:, own].T, weight)
    return Moments(total, present, means, spreads, {})


def measure(
    schema: Schema,
    values: Matrix,
    weight: Floats | None = None,
    n_threads: int = 1,
    exposure: Floats | None = None,
) -> Moments:
    """The moments of a schema's matrix. A weight of 2 counts as the row twice."""
    copies, width = np.ones(len(values)) if weight is None else weight, values.shape[1]
    shares = copies if exposure is None else copies * exposure

    def measure_block(start: int, stop: int) -> Moments:
        return _measure_block(row_major(values, start, stop), shares[start:stop])

    if isinstance(values, SparseMatrix):
        blocks = [_measure_sparse(values, shares)]
    else:
        blocks = map_blocks(measure_block, len(values), max(256, _BLOCK_CELLS // width), n_threads)
    counts = None if exposure is None else RowCounts(float(copies.sum()), {})
    whole = replace(reduce(Moments.__add__, blocks), counts=counts)
    n_levels = schema.arrays.n_levels
    for at in np.flatnonzero(n_levels >= 0).tolist():
        cells, sums = np.ascontiguousarray(values[:, at], np.float64), np.zeros((n_levels[at], 2))
        _weigh_levels(read_only(cells), read_only(shares), read_only(copies), sums)
        whole.levels[at] = sums[:, 0]
        if counts:
            counts.levels[at] = sums[:, 1]
    return whole


def measure_numbers(numbers_of: Callable[[slice], Floats], weight: Floats, width: int) -> Moments:
    """The moments of a matrix that is made a few rows at a time."""
    size = max(256, _BLOCK_CELLS // 8 // width)
    blocks = (slice(at, at + size) for at in range(0, len(weight), size))
    return reduce(Moments.__add__, (_measure_block(numbers_of(rows), weight[rows]) for rows in blocks))
