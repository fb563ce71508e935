"""Upper bounds on a feature's gain, which cost a fraction of finding its best split.

Only a feature whose bound reaches the best gain so far is searched, so a bound changes no tree. Cuts are
bounded in float32, sixteen at a time, from the top 32 bits of their sums, allowing for every rounding.
"""

import math

import numpy as np

from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.search.gain import (
    SIGN,
    FeatureSums,
    count_of,
    decode,
    floats,
    hessian_offset,
    shifted,
    signed_floats,
)
from glassfit.runtime.arrays import Ints
from glassfit.runtime.jit.compile import inline
from glassfit.runtime.jit.lanes import largest
from glassfit.runtime.jit.shuffles import even_lanes, lanes_before
from glassfit.runtime.jit.vector import (
    Vector,
    convert,
    get,
    lane,
    load,
    mask_bits,
    multiply_add,
    reinterpret,
    select,
    splat,
)

LANES = np.arange(16, dtype=np.int32)
NO_SPLIT = -1.0  # any other bound is at least 0
_KEPT_BITS = 30  # of a sum; its sign and a difference of two then fit in 32
_ROUNDING = 2.0**-20  # a few roundings in float32, as a share


@inline
def prepare_bound(leaf: Record, rules: Record) -> None:
    """Follows `prepare_gain`. Where rounding would matter, or a constraint, `root_scale` is 0: no bound.

    The `_drop` fields count the low bits that are left out, and `low_` ones are in the units that remain.
    The root of a gain is at most `root_scale` times that of its float32 score, plus `root_error`.
    """
    least, total = rules.l2 + rules.min_hessian, leaf.hessian_sum >> rules.count_bits
    leaf.gradient_drop = gradient_drop = 32 if leaf.narrow else max(rules.gradient_bits - _KEPT_BITS, 0)
    hessian_drop = 0
    while total >> hessian_drop >= 1 << _KEPT_BITS:
        hessian_drop += 1
    leaf.hessian_drop, hessian_unit = hessian_drop, float(1 << hessian_drop)
    gradient_unit = float(1 << max(gradient_drop - leaf.gradient_shift, 0))
    hessian_error = 2 * (hessian_unit - 1)
    leaf.low_l2 = (rules.l2 - hessian_error) / hessian_unit
    leaf.low_product = leaf.smallest_product * ((1 - 2 * hessian_error / least) / hessian_unit) ** 2 * 0.999
    leaf.low_mean = leaf.mean * hessian_unit / gradient_unit
    error = 2 * (gradient_unit - 1) + 2 * hessian_error * abs(leaf.mean) + _ROUNDING * abs(leaf.gradient)
    leaf.root_error = error * math.sqrt(leaf.hessian / leaf.smallest_product)
    is_precise = 4 * hessian_error < least < 2.0**40 and not count_of(leaf.hessian_sum, rules) >> _KEPT_BITS
    scale = math.sqrt(leaf.hessian) * gradient_unit / hessian_unit * (1 + 8 * _ROUNDING)
    leaf.root_scale = scale if is_precise and not rules.constrained else 0.0


@inline
def _bits(sums: Ints, at: int, shift: int) -> Vector:
    """32 bits of each of sixteen sums."""
    low, high = shifted(load(sums, at, 8), shift), shifted(load(sums, at + 8, 8), shift)
    return even_lanes(reinterpret(low, np.int32), reinterpret(high, np.int32))


@inline
def cut_bound(feature_sums: FeatureSums, leaf: Record, rules: Record) -> float:
    sums, first, n, moved = feature_sums
    hessians_at, count_mask = first + hessian_offset(sums, leaf), (1 << min(leaf.count_bits, 31)) - 1
    gradient_shift, hessian_shift = leaf.gradient_drop & 63, (leaf.count_bits + leaf.hessian_drop) & 63
    fraction, hessian_mask = max(leaf.gradient_shift - 32, 0) & 31, leaf.hessian_mask
    moved_gradient = get(sums, first) * moved >> gradient_shift >> fraction
    moved_hessian = get(sums, hessians_at) * moved >> hessian_shift & hessian_mask
    least = rules.min_count + (get(sums, hessians_at) * moved & count_mask)
    spread = count_of(leaf.hessian_sum, rules) - 2 * rules.min_count
    total = leaf.hessian_sum >> rules.count_bits >> leaf.hessian_drop
    l2, mean, smallest, best = leaf.low_l2, leaf.low_mean, leaf.low_product, splat(np.float32(NO_SPLIT), 16)
    for at in range(0, n, 16):
        gradient = (_bits(sums, first + at, gradient_shift) >> fraction) - moved_gradient
        hessian = (_bits(sums, hessians_at + at, hessian_shift) & hessian_mask) - moved_hessian
        count = reinterpret((_bits(sums, hessians_at + at, 0) & count_mask) - least, np.uint32)
        left = convert(hessian, np.float32) + l2
        product = left * (convert(total - hessian, np.float32) + l2)
        excess = multiply_add(left, -mean, convert(gradient, np.float32))
        allowed = (load(LANES, 0, 16) < n - at) & (count <= spread) & (product >= smallest)
        score = select(allowed, excess * excess / product, NO_SPLIT)
        best = select(score > best, score, best)
    top = largest(best)
    root = math.sqrt(abs(top)) * leaf.root_scale + leaf.root_error
    return NO_SPLIT if top < 0 else max(root * root - leaf.gain_offset, 0.0)


@inline
def few_cuts_bound(feature_sums: FeatureSums, leaf: Record, rules: Record) -> float:
    """The same for a few cuts, one by one."""
    sums, first, n, moved = feature_sums
    hessians_at, best = first + hessian_offset(sums, leaf), 0.0
    moved_gradient, moved_hessian = get(sums, first) * moved, get(sums, hessians_at) * moved
    for at in range(1 - (get(sums, hessians_at) != moved_hessian), n):
        entry = get(sums, first + at) - moved_gradient, get(sums, hessians_at + at) - moved_hessian
        gradient, hessian_sum = decode(entry, leaf, rules)
        left = (hessian_sum >> rules.count_bits) + rules.l2
        excess = abs(gradient - leaf.mean * left) + _ROUNDING * abs(gradient)
        score = excess * excess / max(left * (leaf.hessian - left), leaf.smallest_product)
        best = max(best, score)
    return max(best * leaf.hessian * (1 + _ROUNDING) - leaf.gain_offset, 0.0)


@inline
def subset_bound(histogram: Ints, feature: Record, leaf: Record, rules: Record) -> float:
    """The gain of giving each bin a leaf of its own, with no penalty. No subset of them gains more."""
    first, hessians_at = feature.offset, feature.offset + hessian_offset(histogram, leaf)
    count_bits, shift, hessian_mask = leaf.count_bits & 63, leaf.gradient_shift & 63, leaf.hessian_mask
    scores, gradients, hessians = splat(0.0, 4), splat(0, 4), splat(0, 4)
    too_many, crowded = count_of(leaf.hessian_sum, rules) - rules.min_count, 0
    for vector in range(feature.n_bins >> 2):
        before = gradients, hessians
        gradients, hessians = (
            load(histogram, first + 4 * vector, 4),
            load(histogram, hessians_at + 4 * vector, 4),
        )
        g = signed_floats(gradients - lanes_before(before[0], gradients) + SIGN, shift)
        own = hessians - lanes_before(before[1], hessians)
        h = floats(shifted(own, count_bits) & hessian_mask)
        crowded |= mask_bits(own & ((1 << count_bits) - 1) > too_many)
        scores = scores + g * g / (h + 1e-9)
    total = (lane(scores, 0) + lane(scores, 1)) + (lane(scores, 2) + lane(scores, 3))
    is_spent = crowded and not rules.lightgbm_rules  # which count rows in their own way
    return NO_SPLIT if is_spent else max(total * (1 + 1e-6) - leaf.own_score, 0.0)
