"""A histogram holds, for each feature and bin, the gradient and mass of a leaf's rows.

It is two planes of integers, one for each, cumulative over each feature's bins. That is what a split
search reads, and a sibling's histogram is still the parent's minus this one. Rows are first
*tallied*, a group of columns at a time, in a small table that stays in the fastest cache.
"""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.records import Record
from glassfit.engines.boosting.ticks import PACKED_COUNT_BITS, PACKED_ROWS
from glassfit.runtime.arrays import Bytes, Int32s, Ints
from glassfit.runtime.compile import inline, routine
from glassfit.runtime.vector import get, int64, lane, load, prefetch, put, reinterpret, splat, store

GROUP_WIDTH = 14  # columns whose tallies fit in the fastest cache together
TALLY_STRIDE = 280  # more than 256, so that the low bins of different columns use different cache sets
_LOOK_AHEAD = 24


class Group(NamedTuple):
    """`codes` is (row, column). `members` are its features that the tree may use, and `wanted` has a
    bit for each column that holds one."""

    codes: Bytes
    members: Ints
    wanted: int


@inline
def _tally_seven(codes: Bytes, at: int, wanted: int, word: int, tally: Ints, first: int) -> None:
    seven = lane(reinterpret(load(codes, at + first, 8), np.int64), 0)
    for k in range(7):
        if wanted & 1 << (first + k):
            cell = (first + k) * TALLY_STRIDE + (seven >> 8 * k & 255)
            put(tally, cell, get(tally, cell) + word)


@inline
def _tally(codes: Bytes, stride: int, wanted: int, rows: Int32s, words: Ints, tally: Ints) -> None:
    """Add each row's word to its bin in every wanted column: the hottest loop of a fit."""
    for i in range(len(words)):
        ahead = get(rows, i + _LOOK_AHEAD) * stride
        prefetch(codes, ahead)
        if stride > 8:  # such a row may straddle two cache lines
            prefetch(codes, ahead + stride)
        at, word = get(rows, i) * stride, get(words, i)
        _tally_seven(codes, at, wanted, word, tally, 0)
        if wanted >> 7:
            _tally_seven(codes, at, wanted, word, tally, 7)


@inline
def _tally_group(group: Group, rows: Int32s, words: Ints, tally: Ints) -> None:
    """The commonest shapes of a group get loops of their own, in which no column is tested."""
    codes, wanted, stride = group.codes, group.wanted, group.codes.shape[1]
    if wanted == 2**GROUP_WIDTH - 1:
        _tally(codes, int64(GROUP_WIDTH), int64(2**GROUP_WIDTH - 1), rows, words, tally)
    elif stride == 8 and wanted == 255:
        _tally(codes, int64(8), int64(255), rows, words, tally)
    elif stride == 8 and wanted == 127:
        _tally(codes, int64(8), int64(127), rows, words, tally)
    elif stride == 8 and wanted == 63:
        _tally(codes, int64(8), int64(63), rows, words, tally)
    elif stride == 8 and wanted == 31:
        _tally(codes, int64(8), int64(31), rows, words, tally)
    else:
        _tally(codes, stride, wanted, rows, words, tally)


@inline
def _cumulate(sums: Ints, first: int, n_bins: int) -> None:
    total = 0
    for vector in range(n_bins >> 2):
        for b in range(4):
            total += get(sums, first + 4 * vector + b)
            put(sums, first + 4 * vector + b, total)


@inline
def _flush(tally: Ints, feature: Record, rules: Record, plane: int, keep: int, out: Ints) -> None:
    """Move a feature's tallies into a histogram, leaving them zero. `keep` masks what it held."""
    count_bits, hessian_bits = rules.count_bits, rules.hessian_bits + PACKED_COUNT_BITS - 1
    source, first, masses = feature.tally_at, feature.offset + plane * out.shape[1], out.shape[1]
    packed = rules.packed
    for vector in range(feature.n_bins >> 2):
        words, at = load(tally, source + 4 * vector, 4), first + 4 * vector
        store(tally, source + 4 * vector, splat(0, 4))
        if packed:
            hessian = (words >> PACKED_COUNT_BITS) & ((1 << hessian_bits) - 1)
            mass = hessian << count_bits | words & (2**PACKED_COUNT_BITS - 1)
            store(out, masses + at, mass + load(out, masses + at, 4) if keep else mass)
            words = words >> (hessian_bits + PACKED_COUNT_BITS)
        store(out, at, words + load(out, at, 4) if keep else words)


@routine
def build(
    group: Group,
    features: Record,
    rows: Int32s,
    words: Ints,
    start: int,
    stop: int,
    rules: Record,
    tally: Ints,
    out: Ints,
) -> None:
    """One group's part of the histogram of `rows[start:stop]`, whose words are beside them in `words`."""
    step = PACKED_ROWS if rules.packed else stop - start + 1
    one_block = stop - start <= step
    for plane in range(len(words)):
        for first in range(start, max(stop, start + 1), step):
            last, total, summed = min(stop, first + step), 0, False
            _tally_group(group, rows[first:], words[plane, first:last], tally)
            for f in group.members:
                feature = features[f]
                if feature.usual_bin >= 0:  # a bundle tallies only a feature's unusual rows
                    for i in range(last if summed else first, last):
                        total += get(words, plane * words.shape[1] + i)
                    summed, rest = True, total
                    for b in range(feature.n_bins):
                        rest -= get(tally, feature.tally_at + b)
                    put(tally, feature.tally_at + feature.usual_bin, rest)
                    put(tally, feature.tally_at // TALLY_STRIDE * TALLY_STRIDE, 0)
                if one_block:
                    _cumulate(tally, feature.tally_at, feature.n_bins)
                _flush(tally, feature, rules, plane, first > start, out)
    for f in group.members[: 0 if one_block else len(group.members)]:
        for plane in range(2):
            _cumulate(out, plane * out.shape[1] + features[f].offset, features[f].n_bins)


@inline
def combine(histogram: Ints, other: Ints, feature: Record, subtract: bool) -> None:
    first, masses = feature.offset, histogram.shape[1]
    for vector in range(feature.n_bins >> 2):
        for plane in range(2):
            at = plane * masses + first + 4 * vector
            mine, theirs = load(histogram, at, 4), load(other, at, 4)
            store(histogram, at, mine - theirs if subtract else mine + theirs)
