"""Histograms of the features of a sparse table that are nearly always zero.

Each row lists the bins that it has outside those of zero. A leaf keeps each bin's own gradient sum and
hessian sum, side by side, so that a few rows are taken from their parent at the cost of their stored values.
The cumulative sums that a split search reads are made just before it, with the rest of the leaf in the bin
of zero.

One side of any split holds stored values alone. So a feature with fewer than `min_samples_leaf` of them in
a leaf cannot split it or any leaf below it, and its sums there are left undefined.
"""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.tree.accumulation import RowBatch
from glassfit.engines.boosting.tree.histogram import unpack
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Int32s, Ints
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.vector import Vector, get, int64, lane, load, prefetch, put, select, splat, store

UNUSED_BINS = 4

_LOOK_AHEAD, _WORDS_AHEAD = 8, 384
_LANES = np.arange(4)
_UNCOUNTED = 2**62


class RowLists(NamedTuple):
    """Row i of list g has the `cells` from `starts[g, i]`: 256 times a feature's `column`, plus a code.

    A feature's bins begin at `firsts[column]`, and `sizes` counts each list's bins.
    """

    starts: Ints
    cells: Int32s
    firsts: Ints
    sizes: Ints

    @classmethod
    def none(cls) -> "RowLists":
        nothing = np.empty(0, np.int64)
        return cls(np.empty((0, 0), np.int64), np.empty(0, np.int32), nothing, nothing)


# A leaf's sums, and for each feature a count that is at least that of its stored values in the leaf.
ListedSums = tuple[Ints, Ints]


@inline
def _pair(quantised: Ints, i: int, rules: Record) -> Vector:
    gradient, hessian = splat(quantised[0, i], 2), splat(quantised[-1, i], 2)
    if rules.packed:
        gradient, hessian = unpack(gradient, rules)
    return select(load(_LANES, 0, 2) == 0, gradient, hessian)


@inline
def _cells_of(starts: Ints, cells: Int32s, batch: RowBatch, i: int) -> range:
    """The positions of the cells of a batch's row i. Those of later rows are fetched meanwhile."""
    rows, _, n_rows = batch
    prefetch(starts, get(rows, i + 2 * _LOOK_AHEAD))
    prefetch(cells, get(starts, get(rows, min(i + _LOOK_AHEAD, n_rows - 1))))
    return range(get(starts, get(rows, i)), get(starts, get(rows, i) + 1))


@inline
def _place(firsts: Ints, cell: int) -> int:
    return 2 * (get(firsts, cell >> 8) + (cell & 255))  # type: ignore[no-any-return]


@routine
def _add_rows(starts: Ints, lists: RowLists, batch: RowBatch, rules: Record, sums: Ints) -> None:
    cells, firsts = lists.cells, lists.firsts
    for i in range(batch[2]):
        pair = _pair(batch[1], i, rules)
        for at in _cells_of(starts, cells, batch, i):
            place = _place(firsts, get(cells, at))
            store(sums, place, load(sums, place, 2) + pair)


@routine
def _count_rows(
    starts: Ints, lists: RowLists, batch: RowBatch, rules: Record, counts: Ints, later: Ints
) -> None:
    """Count each feature's stored values, and fetch their places in `later`."""
    cells, firsts = lists.cells, lists.firsts
    for i in range(batch[2]):
        count = lane(_pair(batch[1], i, rules), 1) & ((1 << rules.count_bits) - 1)
        for at in _cells_of(starts, cells, batch, i):
            cell = get(cells, at)
            prefetch(later, _place(firsts, cell))
            put(counts, cell >> 8, get(counts, cell >> 8) + count)


@routine
def _move_rows(
    starts: Ints, lists: RowLists, batch: RowBatch, rules: Record, leaf: ListedSums, parent_sums: Ints
) -> None:
    """Take the rows from the parent, and add them to those features that may split the leaf."""
    cells, firsts, (sums, counts), least = lists.cells, lists.firsts, leaf, rules.min_count
    for i in range(batch[2]):
        pair = _pair(batch[1], i, rules)
        for at in _cells_of(starts, cells, batch, i):
            cell = get(cells, at)
            place = _place(firsts, cell)
            store(parent_sums, place, load(parent_sums, place, 2) - pair)
            place &= -int64(get(counts, cell >> 8) >= least)  # the first bins belong to no feature
            store(sums, place, load(sums, place, 2) + pair)


@routine
def build(
    lists: RowLists,
    at: int,
    features: Record,
    members: Ints,
    batch: RowBatch,
    rules: Record,
    leaf: ListedSums,
    parent: ListedSums,
) -> None:
    """Sum a batch of rows into `leaf` for the members of list `at`, and take them from `parent`, if any."""
    (sums, counts), (parent_sums, parent_counts), starts = leaf, parent, lists.starts[at]
    has_parent, firsts, least = len(parent_sums) > 0, lists.firsts, rules.min_count
    # Whether the rows have so few cells that going through those twice beats going through the bins.
    by_cells = 2.0 * batch[2] * (starts[-1] - starts[0]) < float(lists.sizes[at]) * (len(starts) - 1)
    for f in members:
        column = features[f].column
        put(counts, column, 0 if by_cells else get(parent_counts, column) if has_parent else _UNCOUNTED)
    if by_cells:
        _count_rows(starts, lists, batch, rules, counts, parent_sums)
    for f in members:
        column = features[f].column
        for b in range(firsts[column], firsts[column + 1] if counts[column] >= least else 0, 2):
            store(sums, 2 * b, splat(0, 4))
    if has_parent and by_cells:
        _move_rows(starts, lists, batch, rules, leaf, parent_sums)
        return
    _add_rows(starts, lists, batch, rules, sums)
    for f in members[: len(members) if has_parent else 0]:
        column = features[f].column
        for b in range(firsts[column], firsts[column + 1] if counts[column] >= least else 0, 2):
            store(parent_sums, 2 * b, load(parent_sums, 2 * b, 4) - load(sums, 2 * b, 4))


@inline
def cumulate(listed: ListedSums, feature: Record, leaf: Record, rules: Record, out: Ints) -> bool:
    """Write a feature's wide histogram to `out`, if it may split the leaf. Returns whether it may."""
    (sums, counts), first, stride = listed, 2 * feature.first_code, out.shape[1]
    if get(counts, feature.column) < rules.min_count:
        return False
    gradient = hessian_sum = 0
    for vector in range(feature.n_bins >> 2):
        prefetch(sums, first + 8 * vector + _WORDS_AHEAD)
        for k in range(4):
            gradient += get(sums, first + 8 * vector + 2 * k)
            hessian_sum += get(sums, first + 8 * vector + 2 * k + 1)
            put(out, 4 * vector + k, gradient)
            put(out, stride + 4 * vector + k, hessian_sum)
    count = hessian_sum & ((1 << rules.count_bits) - 1)
    put(counts, feature.column, count)
    rest, hessian_rest = splat(leaf.gradient - gradient, 4), splat(leaf.hessian_sum - hessian_sum, 4)
    for vector in range(feature.most_freq_bin >> 2, feature.n_bins >> 2):
        at, from_zero = 4 * vector, load(_LANES, 0, 4) >= feature.most_freq_bin - 4 * vector
        store(out, at, load(out, at, 4) + select(from_zero, rest, 0))
        store(out, stride + at, load(out, stride + at, 4) + select(from_zero, hessian_rest, 0))
    return count >= rules.min_count  # type: ignore[no-any-return]
