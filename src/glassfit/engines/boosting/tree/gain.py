"""The gain of a split, from a feature's cumulative sums. A cut is a threshold on its bins.

The gain is the drop in second-order loss:

    G_left^2 / (H_left + l2) + G_right^2 / (H_right + l2) - G^2 / (H + l2)

Sums are read straight from the leaf's histogram. In a narrow one, the gradient and the hessian come from the
same packed integer.
"""

import numpy as np

from glassfit.engines.boosting.tree.quantisation import PACKED_COUNT_BITS, packed_shift
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.jit.compile import inline
from glassfit.runtime.jit.elementary import ROUNDER, ROUNDER_BITS
from glassfit.runtime.jit.vector import (
    Vector,
    get,
    int64,
    lane,
    load,
    lowest_bit,
    mask_bits,
    multiply_add,
    reinterpret,
    select,
    splat,
    store,
)

_ROUNDING_GAIN = 1e-13  # as a share of the leaf's own score
_SIGN = np.int64(-(2**63))  # AVX2 has no signed 64-bit shift; with this added, an unsigned one does

# A histogram, the position and number of one feature's sums in it, and 1 if the missing rows go right.
FeatureSums = tuple[Ints, int, int, int]


@inline
def count_of(hessian_sum: int, rules: Record) -> int:
    return hessian_sum & ((1 << rules.count_bits) - 1)  # type: ignore[no-any-return]


@inline
def step_of(gradient: int, hessian_sum: int, rules: Record) -> float:
    """The Newton step, on the quantised scale."""
    return -gradient / ((hessian_sum >> rules.count_bits) + rules.l2 + 1e-9)  # type: ignore[no-any-return]


@inline
def bounded_step(leaf: Record, rules: Record) -> float:
    return min(max(step_of(leaf.gradient, leaf.hessian_sum, rules), leaf.lower), leaf.upper)


@inline
def prepare(leaf: Record, rules: Record) -> None:
    """Precompute the terms of the gain that are the same for all of a leaf's cuts."""
    leaf.gradient_shift = shift = packed_shift(rules) if leaf.narrow else 0
    leaf.count_bits = PACKED_COUNT_BITS if leaf.narrow else rules.count_bits
    leaf.hessian_mask = (1 << (shift - PACKED_COUNT_BITS)) - 1 if leaf.narrow else -1
    l2, least, step = rules.l2, rules.l2 + rules.min_hessian, bounded_step(leaf, rules)
    leaf.hessian = hessian = (leaf.hessian_sum >> rules.count_bits) + 2 * l2
    leaf.mean = mean = leaf.gradient / hessian
    leaf.smallest_product = least * (hessian - least) if hessian >= 2 * least else np.inf
    leaf.own_score = -step * (2 * leaf.gradient + step * (hessian - l2))
    leaf.gain_offset = mean * mean * hessian * l2 / (hessian - l2)


@inline
def hessian_offset(sums: Ints, leaf: Record) -> int:
    """The distance in a histogram from a gradient sum to its hessian sum."""
    return 0 if leaf.narrow else sums.shape[1]


@inline
def decode(entry: tuple[int, int], leaf: Record, rules: Record) -> tuple[int, int]:
    """The gradient sum and hessian sum in a histogram's entry, whether that is wide or narrow."""
    packed_gradient, packed_hessian = entry
    hessian = packed_hessian >> leaf.count_bits & leaf.hessian_mask
    count = packed_hessian & ((1 << leaf.count_bits) - 1)
    return packed_gradient >> leaf.gradient_shift, hessian << rules.count_bits | count


@inline
def count_below(sums: Ints, first: int, n: int, count: int, leaf: Record) -> int:
    """How many of `n` cumulative hessian sums from `first`, the last aside, count fewer rows than `count`."""
    at, count_mask = first, (1 << leaf.count_bits) - 1
    while n > 1:
        at += (n >> 1) & -int64(get(sums, at + (n >> 1) - 1) & count_mask < count)
        n -= n >> 1
    return at - first


@inline
def _shifted(integers: Vector, bits: int) -> Vector:
    return reinterpret(reinterpret(integers, np.uint64) >> bits, np.int64)


@inline
def _floats(integers: Vector) -> Vector:
    return reinterpret(integers + ROUNDER_BITS, np.float64) - ROUNDER


@inline
def _bounded(step: Vector, leaf: Record) -> Vector:
    step = select(step < leaf.lower, leaf.lower, step)
    return select(step > leaf.upper, leaf.upper, step)


@inline
def _constrained_gains(left_g: Vector, left_h: Vector, direction: int, leaf: Record) -> Vector:
    """With both sides' steps held within the leaf's bounds; zero where they are in the wrong order."""
    right_g, right_h = float(leaf.gradient) - left_g, leaf.hessian - left_h
    left, right = _bounded((0.0 - left_g) / left_h, leaf), _bounded((0.0 - right_g) / right_h, leaf)
    losses = left * (2.0 * left_g + left * left_h) + right * (2.0 * right_g + right * right_h)
    return select((right - left) * direction >= 0.0, (-leaf.own_score) - losses, 0.0)


@inline
def _highest_score(
    feature_sums: FeatureSums, direction: int, leaf: Record, rules: Record, scores: Floats, constrained: int
) -> tuple[float, int]:
    """Score the cuts that might be allowed. Returns the highest score, and where those cuts begin."""
    sums, first, n, moved = feature_sums
    hessians_at = first + hessian_offset(sums, leaf)
    count_bits, shift = leaf.count_bits & 63, leaf.gradient_shift & 63
    moved_gradient, moved_hessian = get(sums, first) * moved, get(sums, hessians_at) * moved
    count_mask, hessian_mask, min_count = (1 << count_bits) - 1, leaf.hessian_mask, rules.min_count
    most, low, high = count_of(leaf.hessian_sum, rules) - min_count, 0, n
    if n > 32 and most < 16 * min_count:  # in a small leaf, many cuts leave too few rows on one side
        low = count_below(sums, hessians_at, n, min_count + (moved_hessian & count_mask), leaf) & -4
        high = count_below(sums, hessians_at, n, most + (moved_hessian & count_mask) + 1, leaf) + 1
    hessian, mean, smallest_product = leaf.hessian, leaf.mean, leaf.smallest_product
    l2, best = rules.l2, splat(0.0, 4)
    for vector in range(low >> 2, (high + 3) >> 2):
        hessian_sum = load(sums, hessians_at + 4 * vector, 4) - moved_hessian
        gradient = _shifted(load(sums, first + 4 * vector, 4) + (_SIGN - moved_gradient), shift)
        left_g = reinterpret(gradient + (ROUNDER_BITS + (_SIGN >> shift)), np.float64) - ROUNDER
        left_h = _floats(_shifted(hessian_sum, count_bits) & hessian_mask) + l2
        count, product = hessian_sum & count_mask, left_h * (hessian - left_h)
        if constrained:
            score = _constrained_gains(left_g, left_h, direction, leaf)
        else:
            # The gain, rearranged so that no large terms cancel, is a constant plus this times the hessian.
            excess = multiply_add(left_h, -mean, left_g)
            score = excess * excess / product
        allowed = (count > min_count - 1) & (count < most + 1) & (product >= smallest_product)
        score = select(allowed, score, 0.0)
        store(scores, 4 * vector, score)
        best = select(score > best, score, best)
    return max(max(lane(best, 0), lane(best, 1)), max(lane(best, 2), lane(best, 3))), low


@inline
def best_cut(
    feature_sums: FeatureSums, direction: int, leaf: Record, rules: Record, to_beat: float, scores: Floats
) -> tuple[float, int]:
    """The highest gain and the earliest cut that has it; or 0, if that is no more than `to_beat`."""
    if rules.constrained:  # tested here, so that the usual loop prepares nothing for constraints
        top, low = _highest_score(feature_sums, direction, leaf, rules, scores, int64(1))
        gain = top
    else:
        top, low = _highest_score(feature_sums, direction, leaf, rules, scores, int64(0))
        gain = top * leaf.hessian - leaf.gain_offset
    if not gain > max(to_beat, _ROUNDING_GAIN * abs(leaf.own_score)):
        return 0.0, 0
    while not mask_bits(load(scores, low, 4) == top):
        low += 4
    return gain, low + lowest_bit(mask_bits(load(scores, low, 4) == top))
