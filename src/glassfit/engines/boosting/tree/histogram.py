"""A histogram holds, for each feature and bin, the gradient sum and hessian sum of a leaf's rows.

Its sums are cumulative over each feature's bins. That is what a split search reads, and a sibling's
histogram is still the parent's minus this one. A *wide* histogram has a plane of gradient sums and one of
hessian sums. A *narrow* one, for at most `PACKED_ROWS` rows, has both packed in the first plane.

Rows are first added into `bin_sums`, a group of columns at a time. That table is small enough to stay in the
L1 cache, and is then flushed to the histogram.
"""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.tree.quantisation import PACKED_COUNT_BITS, PACKED_ROWS, packed_shift
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Int32s, Ints
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.vector import (
    Vector,
    convert,
    get,
    int64,
    lane,
    load,
    look_up,
    lowest_bit,
    prefetch,
    put,
    reinterpret,
    running_sum,
    select,
    splat,
    store,
)

GROUP_WIDTH = 16  # a row of a group is one vector, and its bin sums about fill the L1 cache
_COLUMN_STRIDE = 280  # more than 256, so that the low bins of different columns use different cache sets
_COLUMNS_AT = GROUP_WIDTH * _COLUMN_STRIDE  # after the sums: which column each of the 16 places holds
BIN_SUMS_SIZE = _COLUMNS_AT + 8
_LOOK_AHEAD = 24
_NUMBERS = np.arange(GROUP_WIDTH, dtype=np.uint8)
# A bit mask of the places in `bin_sums` that 0 to 16 columns take. They come in runs of 8, 4, 2, 1 and 1,
# so that the hottest loop tests for five runs and not for every column.
_PLACES = np.array(
    [n // 8 * 0xFF + n // 4 % 2 * 0xF00 + n // 2 % 2 * 0x3000 + n % 2 * 0x4000 for n in range(16)] + [0xFFFF]
)


# A list of rows, their quantised gradients as (plane, position in the list), and how many of them to use.
RowBatch = tuple[Int32s, Ints, int]


class HistogramOutput(NamedTuple):
    """Where sums go. Without `keep`, they replace what the histogram held."""

    histogram: Ints
    narrow: bool
    keep: bool


@inline
def _accumulate_run(codes: int, places: int, first: int, n: int, value: int, bin_sums: Ints) -> None:
    if places & 1 << first:
        for place in range(first, first + n):
            cell = place * _COLUMN_STRIDE + (codes >> 8 * (place & 7) & 255)
            put(bin_sums, cell, get(bin_sums, cell) + value)


@routine
def _accumulate(codes: Bytes, places: int, rows: Int32s, quantised: Ints, bin_sums: Ints) -> None:
    """Add each row's quantised gradient to its bin in every place's column: the hottest loop of a fit."""
    stride, columns = codes.shape[1], reinterpret(load(bin_sums, _COLUMNS_AT, 2), np.uint8)
    for i in range(len(quantised)):
        ahead = get(rows, i + _LOOK_AHEAD) * stride
        prefetch(codes, ahead)
        prefetch(codes, ahead + GROUP_WIDTH - 1)  # a row may straddle two cache lines
        row = reinterpret(look_up(load(codes, get(rows, i) * stride, 16), columns), np.int64)
        low, high, value = lane(row, 0), lane(row, 1), get(quantised, i)
        _accumulate_run(low, places, int64(0), int64(8), value, bin_sums)
        _accumulate_run(high, places, int64(8), int64(4), value, bin_sums)
        _accumulate_run(high, places, int64(12), int64(2), value, bin_sums)
        _accumulate_run(high, places, int64(14), int64(1), value, bin_sums)
        _accumulate_run(high, places, int64(15), int64(1), value, bin_sums)


@inline
def _place_columns(features: Record, members: Ints, bin_sums: Ints) -> int:
    """Give each column that holds one of the features a place in `bin_sums`, in order. Returns the mask."""
    wanted, n_columns, columns = 0, 0, splat(np.uint8(0), 16)
    for f in members:
        n_columns += 1 - (wanted >> features[f].column & 1)
        wanted |= 1 << features[f].column
    free = places = get(_PLACES, n_columns)
    while wanted:
        columns = select(load(_NUMBERS, 0, 16) == lowest_bit(free), lowest_bit(wanted), columns)
        wanted, free = wanted & (wanted - 1), free & (free - 1)
    store(bin_sums, _COLUMNS_AT, columns)
    return places  # type: ignore[no-any-return]


@inline
def unpack(quantised: Vector, rules: Record) -> tuple[Vector, Vector]:
    """Gradient sums and hessian sums."""
    shift = packed_shift(rules)
    hessians = (quantised & ((1 << shift) - 1)) >> PACKED_COUNT_BITS
    return quantised >> shift, hessians << rules.count_bits | quantised & PACKED_ROWS


@inline
def _flush(
    bin_sums: Ints, source: int, feature: Record, rules: Record, target: HistogramOutput, plane: int
) -> None:
    """Move a feature's bin sums into a histogram, leaving them zero."""
    out, narrow, keep = target
    widens, stride, carried = rules.packed != 0 and not narrow, out.shape[1], splat(0, 4)
    first = feature.offset + plane * stride
    for vector in range(feature.n_bins >> 2):
        sums, at = running_sum(load(bin_sums, source + 4 * vector, 4)), first + 4 * vector
        store(bin_sums, source + 4 * vector, splat(0, 4))
        sums, carried = sums + carried, carried + lane(sums, 3)
        if widens:
            sums, hessian_sum = unpack(sums, rules)
            store(out, stride + at, hessian_sum + load(out, stride + at, 4) if keep else hessian_sum)
        store(out, at, sums + load(out, at, 4) if keep else sums)


@inline
def _fill_most_freq_bin(bin_sums: Ints, source: int, feature: Record, total: int) -> None:
    """A bundle has no code for a feature's most frequent bin, which gets the rest of the `total`."""
    for vector in range(feature.n_bins >> 2):
        total -= lane(running_sum(load(bin_sums, source + 4 * vector, 4)), 3)
    at = source + (feature.most_freq_bin & -4)
    most_freq = convert(load(_NUMBERS, 0, 4), np.int64) == feature.most_freq_bin & 3
    store(bin_sums, at, select(most_freq, total, load(bin_sums, at, 4)))


@inline
def _flush_members(
    bin_sums: Ints,
    places: int,
    features: Record,
    members: Ints,
    rules: Record,
    target: HistogramOutput,
    plane: int,
) -> None:
    total = 0
    for at in range(len(members)):
        feature, first = features[members[at]], lowest_bit(places) * _COLUMN_STRIDE
        source = first + feature.first_code
        if feature.most_freq_bin >= 0:
            if at == 0 or features[members[at - 1]].column != feature.column:
                total = 0
                for code in range(256):
                    total += get(bin_sums, first + code)
            _fill_most_freq_bin(bin_sums, source, feature, total)
        _flush(bin_sums, source, feature, rules, target, plane)
        if at + 1 == len(members) or features[members[at + 1]].column != feature.column:
            places &= places - 1
            # Clear what the bundle's other features left.
            for vector in range(64 if feature.most_freq_bin >= 0 else 0):
                store(bin_sums, first + 4 * vector, splat(0, 4))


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
    if not len(members):
        return
    codes, (rows, quantised, n_rows) = groups[features[members[0]].group], batch
    step, places = PACKED_ROWS if rules.packed else n_rows + 1, _place_columns(features, members, bin_sums)
    for plane in range(len(quantised)):
        for first in range(0, max(n_rows, 1), step):
            values = quantised[plane, first : min(n_rows, first + step)]
            _accumulate(codes, places, rows[first:], values, bin_sums)
            now = HistogramOutput(target.histogram, target.narrow, target.keep or first > 0)
            _flush_members(bin_sums, places, features, members, rules, now, plane)


@inline
def add(target: HistogramOutput, other: Ints, feature: Record) -> None:
    """Add one feature of a histogram of the same width."""
    out = target.histogram
    for plane in range(1 if target.narrow else 2):
        first = plane * out.shape[1] + feature.offset
        for vector in range(feature.n_bins >> 2):
            at = first + 4 * vector
            store(out, at, load(other, at, 4) + load(out, at, 4) if target.keep else load(other, at, 4))


@inline
def subtract(parent: Ints, child: Ints, feature: Record, n_narrow: int, rules: Record) -> None:
    """Take one feature of a child from its parent. `n_narrow` is 1 if only the child is narrow."""
    first, stride = feature.offset, parent.shape[1]
    for vector in range(feature.n_bins >> 2):
        at = first + 4 * vector
        sums = load(child, at, 4)
        if n_narrow < 2:
            sums, hessian_sum = unpack(sums, rules) if n_narrow else (sums, load(child, stride + at, 4))
            store(parent, stride + at, load(parent, stride + at, 4) - hessian_sum)
        store(parent, at, load(parent, at, 4) - sums)
