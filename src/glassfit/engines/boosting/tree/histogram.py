"""A histogram holds, for each feature and bin, the gradient sum and hessian sum of a leaf's rows.

Its sums are cumulative over each feature's bins. That is what a split search reads, and a sibling's
histogram is still the parent's minus this one. A *wide* histogram has a plane of gradient sums and one of
hessian sums. A *narrow* one, for at most `PACKED_ROWS` rows, has both packed in the first plane.

Rows are first added into `bin_sums`, a group of columns at a time. That table is small enough to stay in the
L1 cache, and is then flushed to the histogram. Its cells have a `width` of one packed integer, or of a pair.
"""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.tree.quantisation import PACKED_COUNT_BITS, PACKED_ROWS, packed_shift
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Int32s, Ints
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.shuffles import concatenate, even_lanes, odd_lanes
from glassfit.runtime.jit.vector import (
    Vector,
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
_CACHED_WORDS = 256 * GROUP_WIDTH
_SPARE = GROUP_WIDTH * _COLUMN_STRIDE  # the first cell of one more place
_COLUMNS_AT = 2 * (_SPARE + _COLUMN_STRIDE)  # after the sums: which column each of the 16 places holds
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
def _accumulate_run(
    codes: int, places: int, first: int, n: int, pair: Vector, width: int, bin_sums: Ints
) -> None:
    if places & 1 << first:
        for place in range(first, first + n):
            cell = width * (place * _COLUMN_STRIDE + (codes >> 8 * (place & 7) & 255))
            if width == 1:
                put(bin_sums, cell, get(bin_sums, cell) + lane(pair, 0))
            else:
                store(bin_sums, cell, load(bin_sums, cell, 2) + pair)


@inline
def _accumulate(codes: Bytes, places: int, batch: RowBatch, first: int, width: int, bin_sums: Ints) -> None:
    """Add each row's quantised gradient to its bin in every place's column: the hottest loop of a fit."""
    rows, quantised, stop = batch
    stride, columns = codes.shape[1], reinterpret(load(bin_sums, _COLUMNS_AT, 2), np.uint8)
    for i in range(first, stop):
        ahead = get(rows, i + _LOOK_AHEAD) * stride
        prefetch(codes, ahead)
        prefetch(codes, ahead + GROUP_WIDTH - 1)  # a row may straddle two cache lines
        row = reinterpret(look_up(load(codes, get(rows, i) * stride, 16), columns), np.int64)
        low, high = lane(row, 0), lane(row, 1)
        pair = concatenate(load(quantised, i, 1), load(quantised, (width - 1) * quantised.shape[1] + i, 1))
        _accumulate_run(low, places, int64(0), int64(8), pair, width, bin_sums)
        _accumulate_run(high, places, int64(8), int64(4), pair, width, bin_sums)
        _accumulate_run(high, places, int64(12), int64(2), pair, width, bin_sums)
        _accumulate_run(high, places, int64(14), int64(1), pair, width, bin_sums)
        _accumulate_run(high, places, int64(15), int64(1), pair, width, bin_sums)


@routine
def _accumulate_packed(codes: Bytes, places: int, batch: RowBatch, first: int, bin_sums: Ints) -> None:
    _accumulate(codes, places, batch, first, int64(1), bin_sums)


@routine
def _accumulate_pairs(codes: Bytes, places: int, batch: RowBatch, bin_sums: Ints) -> None:
    _accumulate(codes, places, batch, int64(0), int64(2), bin_sums)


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
def _write(out: Ints, at: int, sums: Vector, keep: bool) -> None:
    store(out, at, sums + load(out, at, 4) if keep else sums)


@inline
def _flush_packed(
    bin_sums: Ints, source: int, feature: Record, rules: Record, target: HistogramOutput
) -> None:
    """Move a feature's bin sums into a histogram, leaving them zero."""
    (out, narrow, keep), first, carried = target, feature.offset, splat(0, 4)
    for vector in range(feature.n_bins >> 2):
        sums, at = running_sum(load(bin_sums, source + 4 * vector, 4)), first + 4 * vector
        store(bin_sums, source + 4 * vector, splat(0, 4))
        sums, carried = sums + carried, carried + lane(sums, 3)
        if not narrow:
            sums, hessian_sum = unpack(sums, rules)
            _write(out, out.shape[1] + at, hessian_sum, keep)
        _write(out, at, sums, keep)


@inline
def _flush_pairs(bin_sums: Ints, source: int, feature: Record, target: HistogramOutput) -> None:
    (out, _, keep), first, fourth = target, feature.offset, splat(0, 2)
    for vector in range(feature.n_bins >> 2):
        at = source + 8 * vector
        one = fourth + load(bin_sums, at, 2)
        two = one + load(bin_sums, at + 2, 2)
        three = two + load(bin_sums, at + 4, 2)
        fourth = three + load(bin_sums, at + 6, 2)
        store(bin_sums, at, splat(0, 8))
        odd, even = concatenate(one, three), concatenate(two, fourth)
        _write(out, first + 4 * vector, even_lanes(odd, even), keep)
        _write(out, out.shape[1] + first + 4 * vector, odd_lanes(odd, even), keep)


@inline
def _total(bin_sums: Ints, first: int, n_cells: int, width: int) -> tuple[int, int]:
    """The sum of whole vectors of cells: of the first integer of each, and of the last."""
    sums = splat(0, 4)
    for vector in range(width * n_cells >> 2):
        sums = sums + load(bin_sums, first + 4 * vector, 4)
    even, odd = lane(sums, 0) + lane(sums, 2), lane(sums, 1) + lane(sums, 3)
    return (even + odd, even + odd) if width == 1 else (even, odd)


@inline
def _sum_by_digit(bin_sums: Ints, first: int, feature: Record, width: int) -> None:
    """From the cells of a joint column to one of its features' own bin sums, in the spare place."""
    step, n_words = width * feature.place_value, width * feature.n_codes
    for digit in range(feature.radix):
        total, start = splat(0, 2), digit * step
        while start < n_words:
            at = start
            while at < start + step:
                total, at = total + load(bin_sums, first + at, 2), at + width
            start += step * feature.radix
        cell = width * (_SPARE + feature.first_code + digit)
        put(bin_sums, cell + width - 1, lane(total, 1))
        put(bin_sums, cell, lane(total, 0))


@inline
def _flush_members(
    bin_sums: Ints, places: int, features: Record, members: Ints, rules: Record, target: HistogramOutput
) -> None:
    width, whole = 1 if rules.packed else 2, (0, 0)
    for at in range(len(members)):
        feature, first = features[members[at]], width * lowest_bit(places) * _COLUMN_STRIDE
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
        if rules.packed:
            _flush_packed(bin_sums, source, feature, rules, target)
        else:
            _flush_pairs(bin_sums, source, feature, target)
        if at + 1 == len(members) or features[members[at + 1]].column != feature.column:
            places &= places - 1
            for vector in range((width * feature.n_codes + 3) >> 2):  # what a shared column still holds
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
    (rows, quantised, n_rows), done = batch, 0
    step = PACKED_ROWS if rules.packed else n_rows + 1
    while done < len(members):
        first_member, n_words = done, 0
        while done < len(members) and n_words < _CACHED_WORDS:
            n_words, done = n_words + len(quantised) * features[members[done]].n_bins, done + 1
        own = members[first_member:done]
        codes, places = groups[features[own[0]].group], _place_columns(features, own, bin_sums)
        for first in range(0, max(n_rows, 1), step):
            if rules.packed:
                _accumulate_packed(
                    codes, places, (rows, quantised, min(n_rows, first + step)), first, bin_sums
                )
            else:
                _accumulate_pairs(codes, places, batch, bin_sums)
            now = HistogramOutput(target.histogram, target.narrow, target.keep or first > 0)
            _flush_members(bin_sums, places, features, own, rules, now)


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
