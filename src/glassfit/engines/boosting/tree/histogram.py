"""A histogram holds, for each feature and bin, the gradient and mass of a leaf's rows.

Its sums are cumulative over each feature's bins. That is what a split search reads, and a sibling's
histogram is still the parent's minus this one. A *wide* histogram has a plane of gradients and one of
masses. A *narrow* one, for at most `PACKED_ROWS`, has packed words in the first plane alone.

Rows are first *tallied*, a group of columns at a time, in a small table that stays in the fastest cache.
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

GROUP_WIDTH = 16  # a row of a group is one vector, and its tallies about fill the fastest cache
_TALLY_STRIDE = 280  # more than 256, so that the low bins of different columns use different cache sets
_COLUMNS_AT = GROUP_WIDTH * _TALLY_STRIDE  # after the tallies: which column each place is for
TALLY_SIZE = _COLUMNS_AT + 8
_LOOK_AHEAD = 24
_NUMBERS = np.arange(GROUP_WIDTH, dtype=np.uint8)
# The places that 0 to 16 columns take, a bit each. They come in runs of 8, 4, 2, 1 and 1, so that the
# hottest loop tests for five runs and not for every column.
_PLACES = np.array(
    [n // 8 * 0xFF + n // 4 % 2 * 0xF00 + n // 2 % 2 * 0x3000 + n % 2 * 0x4000 for n in range(16)] + [0xFFFF]
)


class HistogramOutput(NamedTuple):
    """Where sums go. Without `keep`, they replace what the histogram held."""

    histogram: Ints
    narrow: bool
    keep: bool


@inline
def _tally_run(codes: int, places: int, first: int, n: int, word: int, tally: Ints) -> None:
    if places & 1 << first:
        for place in range(first, first + n):
            cell = place * _TALLY_STRIDE + (codes >> 8 * (place & 7) & 255)
            put(tally, cell, get(tally, cell) + word)


@routine
def _tally(codes: Bytes, places: int, rows: Int32s, words: Ints, tally: Ints) -> None:
    """Add each row's word to its bin in every place's column: the hottest loop of a fit."""
    stride, columns = codes.shape[1], reinterpret(load(tally, _COLUMNS_AT, 2), np.uint8)
    for i in range(len(words)):
        ahead = get(rows, i + _LOOK_AHEAD) * stride
        prefetch(codes, ahead)
        prefetch(codes, ahead + GROUP_WIDTH - 1)  # a row may straddle two cache lines
        row = reinterpret(look_up(load(codes, get(rows, i) * stride, 16), columns), np.int64)
        low, high, word = lane(row, 0), lane(row, 1), get(words, i)
        _tally_run(low, places, int64(0), int64(8), word, tally)
        _tally_run(high, places, int64(8), int64(4), word, tally)
        _tally_run(high, places, int64(12), int64(2), word, tally)
        _tally_run(high, places, int64(14), int64(1), word, tally)
        _tally_run(high, places, int64(15), int64(1), word, tally)


@inline
def _place_columns(features: Record, members: Ints, tally: Ints) -> int:
    """Give each column that holds a member a place, in order. Returns the places."""
    wanted, n_columns, columns = 0, 0, splat(np.uint8(0), 16)
    for f in members:
        n_columns += 1 - (wanted >> features[f].column & 1)
        wanted |= 1 << features[f].column
    free = places = get(_PLACES, n_columns)
    while wanted:
        columns = select(load(_NUMBERS, 0, 16) == lowest_bit(free), lowest_bit(wanted), columns)
        wanted, free = wanted & (wanted - 1), free & (free - 1)
    store(tally, _COLUMNS_AT, columns)
    return places  # type: ignore[no-any-return]


@inline
def _unpack(words: Vector, rules: Record) -> tuple[Vector, Vector]:
    """Gradients and masses."""
    shift = packed_shift(rules)
    hessians = (words & ((1 << shift) - 1)) >> PACKED_COUNT_BITS
    return words >> shift, hessians << rules.count_bits | words & PACKED_ROWS


@inline
def _flush(
    tally: Ints, source: int, feature: Record, rules: Record, unpack: bool, keep: bool, out: Ints, plane: int
) -> None:
    """Move a feature's tallies into a histogram, leaving them zero. With `keep`, add to what it held."""
    masses, carried = out.shape[1], splat(0, 4)
    first = feature.offset + plane * masses
    for vector in range(feature.n_bins >> 2):
        sums, at = running_sum(load(tally, source + 4 * vector, 4)), first + 4 * vector
        store(tally, source + 4 * vector, splat(0, 4))
        sums, carried = sums + carried, carried + lane(sums, 3)
        if unpack:
            sums, mass = _unpack(sums, rules)
            store(out, masses + at, mass + load(out, masses + at, 4) if keep else mass)
        store(out, at, sums + load(out, at, 4) if keep else sums)


@inline
def _fill_usual_bin(tally: Ints, source: int, feature: Record, total: int) -> None:
    """A bundle tallies only a feature's unusual rows. Its usual bin has the rest of the `total`."""
    for vector in range(feature.n_bins >> 2):
        total -= lane(running_sum(load(tally, source + 4 * vector, 4)), 3)
    at = source + (feature.usual_bin & -4)
    usual = convert(load(_NUMBERS, 0, 4), np.int64) == feature.usual_bin & 3
    store(tally, at, select(usual, total, load(tally, at, 4)))


@inline
def _flush_members(
    tally: Ints,
    places: int,
    features: Record,
    members: Ints,
    rules: Record,
    target: HistogramOutput,
    plane: int,
) -> None:
    unpack, total = rules.packed != 0 and not target.narrow, 0
    for at in range(len(members)):
        feature, first = features[members[at]], lowest_bit(places) * _TALLY_STRIDE
        source = first + feature.first_code
        if feature.usual_bin >= 0:
            if at == 0 or features[members[at - 1]].column != feature.column:
                total = 0
                for code in range(256):
                    total += get(tally, first + code)
            _fill_usual_bin(tally, source, feature, total)
        _flush(tally, source, feature, rules, unpack, target.keep, target.histogram, plane)
        if at + 1 == len(members) or features[members[at + 1]].column != feature.column:
            places &= places - 1
            for vector in range(64 if feature.usual_bin >= 0 else 0):  # what the bundle's other features left
                store(tally, first + 4 * vector, splat(0, 4))


@routine
def build(
    codes: Bytes,
    features: Record,
    members: Ints,
    rows: Int32s,
    words: Ints,
    n_rows: int,
    rules: Record,
    tally: Ints,
    target: HistogramOutput,
) -> None:
    """The histogram of the first `n_rows` of `rows`, whose words are beside them, for some features.

    These `members` are in order of column, and `codes` is their group, as (row, column).
    """
    step, places = PACKED_ROWS if rules.packed else n_rows + 1, _place_columns(features, members, tally)
    for plane in range(len(words)):
        for first in range(0, max(n_rows, 1), step):
            _tally(codes, places, rows[first:], words[plane, first : min(n_rows, first + step)], tally)
            now = HistogramOutput(target.histogram, target.narrow, target.keep or first > 0)
            _flush_members(tally, places, features, members, rules, now, plane)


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
    first, masses = feature.offset, parent.shape[1]
    for vector in range(feature.n_bins >> 2):
        at = first + 4 * vector
        sums = load(child, at, 4)
        if n_narrow < 2:
            sums, mass = _unpack(sums, rules) if n_narrow else (sums, load(child, masses + at, 4))
            store(parent, masses + at, load(parent, masses + at, 4) - mass)
        store(parent, at, load(parent, at, 4) - sums)
