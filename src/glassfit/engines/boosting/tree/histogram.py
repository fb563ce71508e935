"""A histogram holds, for each feature and bin, the gradient sum and hessian sum of a leaf's rows.

Its sums are cumulative over each feature's bins. That is what a split search reads, and a sibling's
histogram is still the parent's minus this one. A *wide* histogram has a plane of gradient sums and one of
hessian sums. A *narrow* one, for at most `PACKED_ROWS` rows, has both packed in the first plane.

Rows are first added into `bin_sums`, a few columns at a time. That table is small enough to stay in the
L1 cache, and is then flushed to the histogram. Its cells have a `width` of one packed integer, or of a pair.
"""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.tree.accumulation import (
    MOST_SCATTERED,
    N_PLACES,
    PLACE_CELLS,
    RowBatch,
    accumulate,
)
from glassfit.engines.boosting.tree.quantisation import PACKED_COUNT_BITS, PACKED_ROWS, packed_shift
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Ints
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.shuffles import (
    concatenate,
    even_lanes,
    odd_lanes,
    part,
    repeat_last,
    running_sum,
)
from glassfit.runtime.jit.vector import (
    Vector,
    lane,
    load,
    put,
    select,
    splat,
    store,
)

_CACHED_WORDS = 256 * N_PLACES  # about the L1 cache
_SPARE = N_PLACES * PLACE_CELLS  # the first cell of one more place
_COLUMNS_AT = 2 * (_SPARE + PLACE_CELLS)  # after the sums: which column each place holds
BIN_SUMS_SIZE = _COLUMNS_AT + N_PLACES
_PAIRED_ROWS = 2**13  # whose codes stay in the L2 cache from one pass to the next
_LANES = np.arange(8)


def room_for(n_bins: Ints) -> Ints:
    """A feature's sums are written eight at a time. Those after its last bin mean nothing."""
    return (n_bins + 7) & -8


def histogram_size(features: Record) -> int:
    """The length of a plane. Its sums are read sixteen at a time."""
    return int(room_for(features["n_bins"]).sum()) + 8


class HistogramOutput(NamedTuple):
    """Where sums go. Without `keep`, they replace what the histogram held."""

    histogram: Ints
    narrow: bool
    keep: bool


@inline
def unpack(quantised: Vector, rules: Record) -> tuple[Vector, Vector]:
    """Gradient sums and hessian sums."""
    shift = packed_shift(rules)
    hessians = (quantised & ((1 << shift) - 1)) >> PACKED_COUNT_BITS
    return quantised >> shift, hessians << rules.count_bits | quantised & PACKED_ROWS


@inline
def _write(out: Ints, at: int, sums: Vector, keep: bool) -> None:
    store(out, at, sums + load(out, at, 8) if keep else sums)


@inline
def _flush_packed(
    bin_sums: Ints, source: int, zeroed: int, feature: Record, rules: Record, target: HistogramOutput
) -> None:
    """Move a feature's bin sums into a histogram, and set as many cells from `zeroed` to zero."""
    (out, narrow, keep), first, carried = target, feature.offset, splat(0, 8)
    for at in range(0, feature.n_bins, 8):
        sums = running_sum(load(bin_sums, source + at, 8), 1)
        store(bin_sums, zeroed + at, splat(0, 8))
        sums, carried = sums + carried, carried + repeat_last(sums, 1)
        if not narrow:
            sums, hessian_sum = unpack(sums, rules)
            _write(out, out.shape[1] + first + at, hessian_sum, keep)
        _write(out, first + at, sums, keep)


@inline
def _flush_pairs(bin_sums: Ints, source: int, zeroed: int, feature: Record, target: HistogramOutput) -> None:
    (out, _, keep), first, carried = target, feature.offset, splat(0, 8)
    for at in range(0, feature.n_bins, 8):
        low = running_sum(load(bin_sums, source + 2 * at, 8), 2)
        high = running_sum(load(bin_sums, source + 2 * at + 8, 8), 2) + repeat_last(low, 2)
        store(bin_sums, zeroed + 2 * at, splat(0, 16))
        low, high, carried = low + carried, high + carried, carried + repeat_last(high, 2)
        _write(out, first + at, even_lanes(low, high), keep)
        _write(out, out.shape[1] + first + at, odd_lanes(low, high), keep)


@inline
def _add_lanes(sums: Vector, width: int) -> tuple[int, int]:
    """The sum of a vector's cells: of the first integer of each, and of the last."""
    four = part(sums, 0, 4) + part(sums, 4, 4)
    even, odd = lane(four, 0) + lane(four, 2), lane(four, 1) + lane(four, 3)
    return (even + odd, even + odd) if width == 1 else (even, odd)


@inline
def _add_runs(bin_sums: Ints, first: int, stop: int, stride: int, n_words: int) -> Vector:
    """The sum of the vectors at a `stride`, of which only the first `n_words` lanes count."""
    sums = splat(0, 8)
    while first < stop:
        sums, first = sums + load(bin_sums, first, 8), first + stride
    return select(load(_LANES, 0, 8) < n_words, sums, 0)


@inline
def _total(bin_sums: Ints, first: int, n_cells: int, width: int) -> tuple[int, int]:
    """For a multiple of four cells."""
    sums = splat(0, 4)
    for vector in range(width * n_cells >> 2):
        sums = sums + load(bin_sums, first + 4 * vector, 4)
    return _add_lanes(concatenate(sums, splat(0, 4)), width)


@inline
def _sum_by_digit(bin_sums: Ints, first: int, feature: Record, width: int) -> None:
    """From the cells of a joint column to one of its features' own bin sums, in the spare place."""
    run, stop = width * feature.place_value, first + width * feature.n_codes
    stride, out = run * feature.radix, width * (_SPARE + feature.first_code)
    if feature.place_value == 1:  # neighbouring cells are neighbouring bins
        for at in range(0, stride, 8):
            store(bin_sums, out + at, _add_runs(bin_sums, first + at, stop, stride, stride - at))
        return
    for digit in range(feature.radix):
        sums = splat(0, 8)
        for at in range(0, run, 8):
            sums = sums + _add_runs(bin_sums, first + digit * run + at, stop, stride, run - at)
        total = _add_lanes(sums, width)
        put(bin_sums, out + width * digit + width - 1, total[1])
        put(bin_sums, out + width * digit, total[0])


@inline
def _flush_members(
    bin_sums: Ints, features: Record, members: Ints, rules: Record, target: HistogramOutput
) -> None:
    width, whole, first = 1 if rules.packed else 2, (0, 0), 0
    for at in range(len(members)):
        feature = features[members[at]]
        source = first + width * feature.first_code
        if feature.radix:
            _sum_by_digit(bin_sums, first, feature, width)
            source = width * _SPARE
        elif feature.most_freq_bin >= 0:  # a bundle has no code for this bin, which gets the other rows
            if at == 0 or features[members[at - 1]].column != feature.column:
                whole = _total(bin_sums, first, feature.n_codes, width)
            own, cell = (
                _total(bin_sums, source, feature.n_bins, width),
                source + width * feature.most_freq_bin,
            )
            put(bin_sums, cell + width - 1, whole[1] - own[1])
            put(bin_sums, cell, whole[0] - own[0])
        # A whole vector may reach into the cells of a bundle's next feature, which must stay.
        zeroed = source if feature.most_freq_bin < 0 else width * _SPARE
        if rules.packed:
            _flush_packed(bin_sums, source, zeroed, feature, rules, target)
        else:
            _flush_pairs(bin_sums, source, zeroed, feature, target)
        if at + 1 == len(members) or features[members[at + 1]].column != feature.column:
            for cell in range(first, first + width * feature.n_codes, 8):  # what a shared column still holds
                store(bin_sums, cell, splat(0, 8))
            first += width * PLACE_CELLS


@inline
def _place_columns(features: Record, members: Ints, width: int, columns: Ints) -> tuple[int, int]:
    """List the columns of as many members as one pass over the rows can sum. Returns how many of each."""
    n_members = n_columns = n_words = 0
    for f in members:
        column = features[f].column
        if not n_columns or column != columns[n_columns - 1]:
            is_full = n_columns == N_PLACES or n_words >= _CACHED_WORDS
            if is_full or (n_columns >= MOST_SCATTERED and column != columns[0] + n_columns):
                break
            columns[n_columns], n_columns = column, n_columns + 1
        n_members, n_words = n_members + 1, n_words + width * features[f].n_bins
    return n_members, n_columns


@routine
def build(
    groups: Bytes,
    features: Record,
    members: Ints,
    batch: RowBatch,
    rules: Record,
    bin_sums: Ints,
    target: HistogramOutput,
) -> None:
    """The histogram of a batch of rows for `members`: some features of one group, in order of column."""
    (rows, quantised, n_rows), columns = batch, bin_sums[_COLUMNS_AT:]
    step = PACKED_ROWS if rules.packed else _PAIRED_ROWS
    for first in range(0, max(n_rows, 1), step):
        now, done = HistogramOutput(target.histogram, target.narrow, target.keep or first > 0), 0
        while done < len(members):
            n_members, n_columns = _place_columns(features, members[done:], len(quantised), columns)
            codes, some = groups[features[members[done]].group], (rows, quantised, min(n_rows, first + step))
            accumulate(codes, columns, n_columns, some, first, bin_sums)
            _flush_members(bin_sums, features, members[done : done + n_members], rules, now)
            done += n_members


@inline
def add(target: HistogramOutput, other: Ints, feature: Record) -> None:
    """Add one feature of a histogram of the same width."""
    out = target.histogram
    for plane in range(1 if target.narrow else 2):
        first = plane * out.shape[1] + feature.offset
        for at in range(first, first + feature.n_bins, 8):
            _write(out, at, load(other, at, 8), target.keep)


@inline
def subtract(parent: Ints, child: Ints, feature: Record, n_narrow: int, rules: Record) -> None:
    """Take one feature of a child from its parent. `n_narrow` is 1 if only the child is narrow."""
    first, stride = feature.offset, parent.shape[1]
    for at in range(first, first + feature.n_bins, 8):
        sums = load(child, at, 8)
        if n_narrow < 2:
            sums, hessian_sum = unpack(sums, rules) if n_narrow else (sums, load(child, stride + at, 8))
            store(parent, stride + at, load(parent, stride + at, 8) - hessian_sum)
        store(parent, at, load(parent, at, 8) - sums)
