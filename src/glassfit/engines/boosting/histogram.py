"""A histogram holds, for each feature and bin, the gradient and mass of a leaf's rows.

It is two planes of integers, one for each. Once complete it is made cumulative over each
feature's bins, which is what a split search reads; a sibling's is then the parent's minus this one.
"""

import numpy as np

from glassfit.engines.boosting.records import Record
from glassfit.engines.boosting.ticks import PACKED_COUNT_BITS, PACKED_ROWS
from glassfit.runtime.arrays import Bytes, Ints
from glassfit.runtime.compile import inline, routine
from glassfit.runtime.vector import get, load, prefetch, put, splat, store

GROUP_WIDTH = 14  # features whose tallies fit in the fastest cache together
TALLY_STRIDE = 280  # more than 256, so that the low bins of different features use different cache sets
LOOK_AHEAD = 24  # entry buffers are this much longer than their rows


@inline
def _tally(
    codes: Bytes, entries: Ints, start: int, stop: int, wanted: int, fine: Ints, bits: int, tally: Ints
) -> None:
    """Add each entry's word to its bin in every wanted feature of one group: the hottest loop of a fit."""
    stride = codes.shape[1]
    hessian_mask, gradient_shift = (1 << bits) - 1, (2 * PACKED_COUNT_BITS - 1 + bits) & 63
    for i in range(start, stop):
        prefetch(codes, (get(entries, i + LOOK_AHEAD) >> 32) * stride)
        entry = get(entries, i)
        if len(fine):
            word = get(fine, entry >> 32)
        else:
            gradient = np.int64(np.int32(entry)) >> (bits & 63)
            word = gradient << gradient_shift | (entry & hessian_mask) << PACKED_COUNT_BITS | 1
        row = (entry >> 32) * stride
        for k in range(GROUP_WIDTH):
            if wanted >> k & 1:
                at = k * TALLY_STRIDE + get(codes, row + k)
                put(tally, at, get(tally, at) + word)
            elif k % 2 and not wanted >> k:
                break


@inline
def _flush(
    tally: Ints, features: Record, wanted: int, rules: Record, plane: int, fresh: bool, out: Ints
) -> None:
    """Move the tallies into a histogram, leaving them zero. A `fresh` histogram is overwritten."""
    count_bits, hessian_bits = rules.count_bits, rules.hessian_bits + PACKED_COUNT_BITS - 1
    keep, n_bins = 0 if fresh else -1, out.shape[1]
    for k in range(len(features)):
        if not wanted >> k & 1:
            continue
        first = features[k].offset + plane * n_bins
        for b in range(0, features[k].n_bins, 4):
            words = load(tally, k * TALLY_STRIDE + b, 4)
            store(tally, k * TALLY_STRIDE + b, splat(0, 4))
            if rules.packed:
                hessian = (words >> PACKED_COUNT_BITS) & ((1 << hessian_bits) - 1)
                mass = hessian << count_bits | words & (2**PACKED_COUNT_BITS - 1)
                store(out, first + n_bins + b, mass + (load(out, first + n_bins + b, 4) & keep))
                words = words >> (hessian_bits + PACKED_COUNT_BITS)
            store(out, first + b, words + (load(out, first + b, 4) & keep))


@routine
def build(
    codes: Bytes,
    features: Record,
    wanted: int,
    entries: Ints,
    fine: Ints,
    rules: Record,
    tally: Ints,
    out: Ints,
) -> None:
    """One group's part of the histogram of some entries. Bit k of `wanted` asks for its feature k."""
    n = len(entries) - LOOK_AHEAD
    step = PACKED_ROWS if rules.packed else max(n, 1)
    for plane in range(1 if rules.packed else 2):
        words = fine[plane, : 0 if rules.packed else fine.shape[1]]
        for start in range(0, max(n, 1), step):
            _tally(codes, entries, start, min(n, start + step), wanted, words, rules.hessian_bits, tally)
            _flush(tally, features, wanted, rules, plane, start == 0, out)


@inline
def cumulate(histogram: Ints, feature: Record) -> None:
    gradient, mass, masses = 0, 0, histogram.shape[1]
    for first in range(feature.offset, feature.offset + feature.n_bins, 4):
        for b in range(4):
            gradient += get(histogram, first + b)
            mass += get(histogram, masses + first + b)
            put(histogram, first + b, gradient)
            put(histogram, masses + first + b, mass)


@inline
def combine(histogram: Ints, other: Ints, feature: Record, subtract: bool) -> None:
    for plane in range(2):
        first = plane * histogram.shape[1] + feature.offset
        for at in range(first, first + feature.n_bins, 4):
            mine, theirs = load(histogram, at, 4), load(other, at, 4)
            store(histogram, at, mine - theirs if subtract else mine + theirs)
