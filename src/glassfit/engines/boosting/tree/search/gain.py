"""The gain of a split, from a feature's cumulative sums. A cut is a threshold on its bins.

The gain is the drop in second-order loss:

    G_left^2 / (H_left + l2) + G_right^2 / (H_right + l2) - G^2 / (H + l2)

An L1 penalty first moves each G toward zero by its size. Sums are read straight from the leaf's histogram.
In a narrow one, the gradient and the hessian come from the same packed integer.
"""

import numpy as np

from glassfit.engines.boosting.tree.quantisation import PACKED_COUNT_BITS, packed_shift
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.jit.compile import inline, routine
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
    unpredictable,
)

_ROUNDING_GAIN = 1e-13  # as a share of the leaf's own score
_FEW_BINS = 4  # three levels, and missing values
SIGN = np.int64(-(2**63))  # AVX2 has no signed 64-bit shift; with this added, an unsigned one does

# A histogram, the position and number of one feature's sums in it, and 1 if the missing rows go right.
FeatureSums = tuple[Ints, int, int, int]
# A monotonic direction, a further L2 penalty, and the least and the most count on the left.
CutLimits = tuple[int, float, int, int]


@inline
def count_of(hessian_sum: int, rules: Record) -> int:
    return hessian_sum & ((1 << rules.count_bits) - 1)  # type: ignore[no-any-return]


@inline
def has_many_levels(feature: Record) -> bool:
    """Such a category has so many subsets that one may gain by chance."""
    return feature.is_category != 0 and feature.n_bins > _FEW_BINS  # type: ignore[no-any-return]


@inline
def step_of(gradient: float, hessian_sum: int, rules: Record) -> float:
    """The Newton step, on the quantised scale."""
    return -gradient / ((hessian_sum >> rules.count_bits) + rules.l2 + 1e-9)  # type: ignore[no-any-return]


@inline
def bounded_step(leaf: Record, rules: Record) -> float:
    gradient = leaf.gradient - min(max(leaf.gradient, -rules.l1), rules.l1)
    return min(max(step_of(gradient, leaf.hessian_sum, rules), leaf.lower), leaf.upper)


@inline
def prepare_gain(leaf: Record, rules: Record) -> None:
    """Precompute the terms of the gain that are the same for all of a leaf's cuts."""
    leaf.gradient_shift = shift = packed_shift(rules) if leaf.narrow else 0
    leaf.count_bits = PACKED_COUNT_BITS if leaf.narrow else rules.count_bits
    leaf.hessian_mask = (1 << (shift - PACKED_COUNT_BITS)) - 1 if leaf.narrow else -1
    n_rows = count_of(leaf.hessian_sum, rules) / rules.count_scale
    leaf.rows_per_hessian = n_rows / max(leaf.hessian_sum >> rules.count_bits, 1)
    l2, least, step = rules.l2, rules.l2 + rules.min_hessian, bounded_step(leaf, rules)
    leaf.hessian = hessian = (leaf.hessian_sum >> rules.count_bits) + 2 * l2
    leaf.mean = mean = leaf.gradient / hessian
    leaf.smallest_product = least * (hessian - least) if hessian >= 2 * least else np.inf
    leaf.own_score = -step * (2 * leaf.gradient + step * (hessian - l2)) - 2 * rules.l1 * abs(step)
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
        at = unpredictable(get(sums, at + (n >> 1) - 1) & count_mask < count, at + (n >> 1), at)
        n -= n >> 1
    return at - first


@inline
def shifted(integers: Vector, bits: int) -> Vector:
    return reinterpret(reinterpret(integers, np.uint64) >> bits, np.int64)


@inline
def floats(integers: Vector) -> Vector:
    return reinterpret(integers + ROUNDER_BITS, np.float64) - ROUNDER


@inline
def signed_floats(with_sign: Vector, shift: int) -> Vector:
    """Integers to which `SIGN` was added, shifted right."""
    return reinterpret(shifted(with_sign, shift) + (ROUNDER_BITS + (SIGN >> shift)), np.float64) - ROUNDER


@inline
def _bounded(step: Vector, leaf: Record) -> Vector:
    step = select(step < leaf.lower, leaf.lower, step)
    return select(step > leaf.upper, leaf.upper, step)


@inline
def _step_and_loss(g: Vector, h: Vector, leaf: Record, l1: float) -> tuple[Vector, Vector]:
    step = _bounded((select(g > l1, l1, select(g < -l1, -l1, g)) - g) / h, leaf)
    return step, step * (2.0 * g + step * h) + select(step < 0.0, 0.0 - step, step) * (2 * l1)


@inline
def _constrained_gains(left_g: Vector, left_h: Vector, limits: CutLimits, leaf: Record, l1: float) -> Vector:
    """With every penalty, and steps held within the leaf's bounds; zero where they are in the wrong order."""
    direction, more_l2 = limits[0], limits[1]
    right_g, right_h = float(leaf.gradient) - left_g, leaf.hessian - left_h
    left, left_loss = _step_and_loss(left_g, left_h + more_l2, leaf, l1)
    right, right_loss = _step_and_loss(right_g, right_h + more_l2, leaf, l1)
    return select((right - left) * direction >= 0.0, (-leaf.own_score) - (left_loss + right_loss), 0.0)


@inline
def _highest_score(
    feature_sums: FeatureSums,
    limits: CutLimits,
    leaf: Record,
    rules: Record,
    scores: Floats,
    constrained: int,
) -> tuple[float, int]:
    """Score the cuts that might be allowed. Returns the highest score, and where those cuts begin."""
    sums, first, n, moved = feature_sums
    hessians_at = first + hessian_offset(sums, leaf)
    count_bits, shift = leaf.count_bits & 63, leaf.gradient_shift & 63
    moved_gradient, moved_hessian = get(sums, first) * moved, get(sums, hessians_at) * moved
    count_mask, hessian_mask, min_count = (1 << count_bits) - 1, leaf.hessian_mask, limits[2]
    most, low, high = limits[3], 0, n
    if n > 32 and most < 16 * min_count:  # in a small leaf, many cuts leave too few rows on one side
        low = count_below(sums, hessians_at, n, min_count + (moved_hessian & count_mask), leaf) & -4
        high = count_below(sums, hessians_at, n, most + (moved_hessian & count_mask) + 1, leaf) + 1
    hessian, mean, smallest_product = leaf.hessian, leaf.mean, leaf.smallest_product
    l2, best = rules.l2, splat(0.0, 4)
    for vector in range(low >> 2, (high + 3) >> 2):
        hessian_sum = load(sums, hessians_at + 4 * vector, 4) - moved_hessian
        left_g = signed_floats(load(sums, first + 4 * vector, 4) + (SIGN - moved_gradient), shift)
        left_h = floats(shifted(hessian_sum, count_bits) & hessian_mask) + l2
        count, product = hessian_sum & count_mask, left_h * (hessian - left_h)
        if constrained:
            score = _constrained_gains(left_g, left_h, limits, leaf, rules.l1)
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
def estimated_rows(packed_hessian: int, leaf: Record) -> int:
    """LightGBM keeps no counts: it takes a bin's share of the leaf's hessian for its share of the rows."""
    return int((packed_hessian >> leaf.count_bits & leaf.hessian_mask) * leaf.rows_per_hessian + 0.5)


@routine
def _counts_by_estimate(feature_sums: FeatureSums, leaf: Record, rules: Record) -> tuple[int, int]:
    """The least and most true count on the left at which both sides seem to have enough rows.

    Estimates are added up on the side that does not get the missing values.
    """
    sums, first, n, moved = feature_sums
    at, count_mask = first + hessian_offset(sums, leaf), (1 << leaf.count_bits) - 1
    n_rows, rows, low, high = count_of(leaf.hessian_sum, rules) / rules.count_scale, 0, n, 0
    for step in range(1, n):
        b = step if moved else n - step
        rows += estimated_rows(get(sums, at + b) - get(sums, at + b - 1), leaf)
        if n_rows - rows < rules.min_estimated_rows:
            break
        if rows >= rules.min_estimated_rows:
            low, high = min(low, b - 1 + moved), max(high, b - 1 + moved)
    if low > high:
        return 1, 0
    missing = get(sums, at) * moved
    least, most = (get(sums, at + low) - missing) & count_mask, (get(sums, at + high) - missing) & count_mask
    return max(least, 1), min(most, count_of(leaf.hessian_sum, rules) - 1)


@inline
def best_cut(
    feature_sums: FeatureSums, feature: Record, leaf: Record, rules: Record, to_beat: float, scores: Floats
) -> tuple[float, int]:
    """The highest gain and the earliest cut that has it; or 0, if that is no more than `to_beat`."""
    many = has_many_levels(feature)
    least = rules.min_category_side if many else rules.min_count
    most = count_of(leaf.hessian_sum, rules) - least
    if rules.estimates_rows and not feature.is_category:
        least, most = _counts_by_estimate(feature_sums, leaf, rules)
    elif rules.lightgbm_rules and feature.is_category:  # its subsets are all allowed, and in no order
        least, most = 1, 2**62
    limits = feature.direction, rules.category_l2 * many, least, most
    if rules.constrained or limits[1]:  # tested here, so that the usual loop prepares nothing for constraints
        top, low = _highest_score(feature_sums, limits, leaf, rules, scores, int64(1))
        gain = top
    else:
        top, low = _highest_score(feature_sums, limits, leaf, rules, scores, int64(0))
        gain = top * leaf.hessian - leaf.gain_offset
    if not gain > max(to_beat, rules.min_gain, _ROUNDING_GAIN * abs(leaf.own_score)):
        return 0.0, 0
    while not mask_bits(load(scores, low, 4) == top):
        low += 4
    return gain, low + lowest_bit(mask_bits(load(scores, low, 4) == top))
