"""A split parts a leaf's rows in two by one feature. Its gain is the drop in second-order loss:

    G_left^2 / (H_left + l2) + G_right^2 / (H_right + l2) - G^2 / (H + l2)

Bin 0 holds missing values. Numbers are cut at a bin, with the missing rows tried on either side.
Categories are ranked by G / H and cut at a rank, which finds the best of all subsets (Fisher, 1958).
"""

import numpy as np

from glassfit.engines.boosting.records import Record
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints
from glassfit.runtime.compile import inline, routine
from glassfit.runtime.elementary import ROUNDER, ROUNDER_BITS
from glassfit.runtime.hashing import draw, mix
from glassfit.runtime.vector import (
    Vector,
    count_true,
    get,
    int64,
    lane,
    load,
    lowest_bit,
    mask_bits,
    multiply_add,
    put,
    reinterpret,
    select,
    splat,
    store,
)

SCRATCH_BINS = 264
_POOL = 256  # the place of a leaf's rare categories, which move together
_ROUNDING_GAIN = 1e-13  # as a share of the parent's score

Scratch = tuple[Ints, Int32s, Floats]  # cumulative sums, an order of bins, and scores


@inline
def _floats(integers: Vector) -> Vector:
    return reinterpret(integers + ROUNDER_BITS, np.float64) - ROUNDER


@inline
def count_of(mass: int, rules: Record) -> int:
    return mass & ((1 << rules.count_bits) - 1)  # type: ignore[no-any-return]


@inline
def step_of(gradient: int, mass: int, rules: Record) -> float:
    """The Newton step, in ticks."""
    return -gradient / ((mass >> rules.count_bits) + rules.l2 + 1e-9)  # type: ignore[no-any-return]


@inline
def _bounded(step: Vector, lower: float, upper: float) -> Vector:
    step = select(step < lower, lower, step)
    return select(step > upper, upper, step)


@inline
def _count_below(sums: Ints, first: int, n: int, count: int, rules: Record) -> int:
    """How many of `n` cumulative masses from `first`, the last aside, count fewer rows than `count`."""
    at = first
    while n > 1:
        at += (n >> 1) & -int64(count_of(get(sums, at + (n >> 1) - 1), rules) < count)
        n -= n >> 1
    return at - first


@inline
def _best_cut(
    sums: Ints,
    first: int,
    n: int,
    moved: int,
    direction: int,
    leaf: Record,
    rules: Record,
    to_beat: float,
    scores: Floats,
) -> tuple[float, int]:
    """The highest gain among `n` cumulative sums from `first` and the earliest cut that has it; or 0,
    if that is no more than `to_beat`. With `moved`, the first sum (the missing rows) goes right."""
    masses, count_bits = first + sums.shape[1], rules.count_bits
    moved_gradient, moved_mass = get(sums, first) * moved, get(sums, masses) * moved
    count_mask, fewest = (1 << count_bits) - 1, rules.min_count
    most, low, high = count_of(leaf.mass, rules) - fewest, 0, n
    if n > 32 and most < 64 * fewest:  # in a small leaf, many cuts leave too few rows on one side
        low = _count_below(sums, masses, n, fewest + (moved_mass & count_mask), rules) & -4
        high = _count_below(sums, masses, n, most + (moved_mass & count_mask) + 1, rules) + 1
    gradient, hessian = float(leaf.gradient), (leaf.mass >> count_bits) + 2 * rules.l2
    least = rules.l2 + rules.min_hessian
    smallest_product = least * (hessian - least) if hessian >= 2 * least else np.inf
    mean, l2, lower, upper = gradient / hessian, rules.l2, leaf.lower, leaf.upper
    step = min(max(step_of(leaf.gradient, leaf.mass, rules), lower), upper)
    parent = -step * (2 * gradient + step * (hessian - l2))
    constrained, best = rules.constrained, splat(0.0, 4)
    for vector in range(low >> 2, (high + 3) >> 2):
        mass = load(sums, masses + 4 * vector, 4) - moved_mass
        left_g = (
            reinterpret(load(sums, first + 4 * vector, 4) + (ROUNDER_BITS - moved_gradient), np.float64)
            - ROUNDER
        )
        left_h = _floats(reinterpret(reinterpret(mass, np.uint64) >> count_bits, np.int64)) + l2
        right_h, count = hessian - left_h, mass & count_mask
        product = left_h * right_h
        allowed = (count > fewest - 1) & (count < most + 1) & (product >= smallest_product)
        if constrained:
            right_g = gradient - left_g
            left, right = (
                _bounded((0.0 - left_g) / left_h, lower, upper),
                _bounded((0.0 - right_g) / right_h, lower, upper),
            )
            score = (-parent) - (
                left * (2.0 * left_g + left * left_h) + right * (2.0 * right_g + right * right_h)
            )
            allowed = allowed & ((right - left) * direction >= 0.0)
        else:
            # The gain, rearranged so that no large terms cancel, is a constant plus this times the hessian.
            excess = multiply_add(left_h, -mean, left_g)
            score = excess * excess / product
        score = select(allowed, score, 0.0)
        store(scores, 4 * vector, score)
        best = select(score > best, score, best)
    top = max(max(lane(best, 0), lane(best, 1)), max(lane(best, 2), lane(best, 3)))
    gain = top if constrained else top * hessian - mean * mean * hessian * l2 / (hessian - l2)
    if not gain > max(to_beat, _ROUNDING_GAIN * abs(parent)):
        return 0.0, 0
    while not mask_bits(load(scores, low, 4) == top):
        low += 4
    return gain, low + lowest_bit(mask_bits(load(scores, low, 4) == top))


@inline
def _bin_sums(histogram: Ints, feature: Record, b: int) -> tuple[int, int]:
    at, masses = feature.offset + b, histogram.shape[1]
    if b == 0:
        return get(histogram, at), get(histogram, masses + at)
    return get(histogram, at) - get(histogram, at - 1), get(histogram, masses + at) - get(
        histogram, masses + at - 1
    )


@routine
def _rank_categories(
    histogram: Ints, feature: Record, leaf: Record, rules: Record, sums: Ints, order: Int32s
) -> int:
    """Put the bins in `order[0]` by their Newton step, and cumulative sums in `sums`. Returns how many."""
    keys, n = order[1], 0
    centre = step_of(leaf.gradient, leaf.mass, rules)
    # A bin's step is drawn toward the leaf's, as if it had this much more hessian there.
    prior = (leaf.mass >> rules.count_bits) * (rules.min_category_count / max(1, count_of(leaf.mass, rules)))
    pool_gradient, pool_mass = 0, 0
    for b in range(feature.n_bins + 1):
        gradient, mass = (
            (pool_gradient, pool_mass) if b == feature.n_bins else _bin_sums(histogram, feature, b)
        )
        if b < feature.n_bins and count_of(mass, rules) < rules.min_category_count:
            pool_gradient, pool_mass = pool_gradient + gradient, pool_mass + mass
        elif mass:
            hessian = mass >> rules.count_bits
            bits = int64(
                reinterpret(np.float32((-gradient - centre * hessian) / (hessian + prior + 1e-9)), np.int32)
            )
            # The bin in the low bits makes the keys distinct, so that counting smaller ones ranks them.
            put(keys, n, (bits ^ (bits >> 31 & 0x7FFFFFFF)) & -512 | (_POOL if b == feature.n_bins else b))
            n += 1
    store(keys, n, splat(np.int32(2**31 - 1), 32))
    for i in range(n):
        key, rank = get(keys, i), 0
        for at in range(0, n, 32):
            rank += count_true(load(keys, at, 32) < key)
        put(order, rank, key & 511)
    total_gradient, total_mass = 0, 0
    for rank in range(n + 3):
        if rank < n:
            b = get(order, rank)
            gradient, mass = (pool_gradient, pool_mass) if b == _POOL else _bin_sums(histogram, feature, b)
            total_gradient, total_mass = total_gradient + gradient, total_mass + mass
        put(sums, rank, total_gradient)
        put(sums, SCRATCH_BINS + rank, total_mass)
    return n


@inline
def _draw_cuts(
    histogram: Ints, feature: Record, leaf: Record, rules: Record, key: int, sums: Ints, cuts: Int32s
) -> int:
    """Copy the missing bin and a few random cuts, spread over the leaf's range, to `sums`."""
    n, masses = rules.random_thresholds, histogram.shape[1] + feature.offset
    low = _count_below(histogram, masses, feature.n_bins, rules.min_count, rules)
    too_many = count_of(leaf.mass, rules) - rules.min_count + 1
    span = _count_below(histogram, masses, feature.n_bins, too_many, rules) - low
    phase = draw(key, 0)
    for k in range((n + 4) & -4):
        cut = low + int((min(k, n) - 1 + phase) * max(span, 0) / n) if k else 0
        put(cuts, k, cut)
        put(sums, k, get(histogram, feature.offset + cut))
        put(sums, SCRATCH_BINS + k, get(histogram, histogram.shape[1] + feature.offset + cut))
    return n + 1  # type: ignore[no-any-return]


@inline
def search(
    histogram: Ints, features: Record, f: int, leaf: Record, rules: Record, scratch: Scratch, best: Record
) -> None:
    """Replace `best` if feature `f` has a split of higher gain. The earliest feature wins a tie."""
    sums, order, scores = scratch
    feature, key = features[f], leaf.key + 1 + f
    source, first, n = histogram, feature.offset, feature.n_bins
    drawn = 0 < rules.random_thresholds < n // 2 and not feature.is_category
    if feature.is_category:
        source, first, n = sums, 0, _rank_categories(histogram, feature, leaf, rules, sums, order)
    elif drawn:
        source, first, n = sums, 0, _draw_cuts(histogram, feature, leaf, rules, key, sums, order)
    has_missing = not feature.is_category and get(source, source.shape[1] + first) != 0
    noise = 1 + rules.split_noise * (2 * draw(key, 1) - 1) if rules.split_noise else 1.0
    for moved in range(1 + has_missing):
        gain, cut = _best_cut(
            source, first, n, moved, feature.direction, leaf, rules, 0.999 * best.gain / noise, scores
        )
        if outranks(gain * noise, f, best):
            best.gain, best.feature = gain * noise, f
            best.cut, best.missing_left = get(order, cut) if drawn else cut, 1 - moved


@inline
def outranks(gain: float, feature: int, best: Record) -> bool:
    return gain > best.gain or (gain == best.gain != 0 and feature < best.feature)  # type: ignore[no-any-return]


@routine
def settle(
    histogram: Ints,
    feature: Record,
    leaf: Record,
    rules: Record,
    sums: Ints,
    order: Int32s,
    split: Record,
    goes_left: Bytes,
) -> tuple[int, int]:
    """Mark the 256 codes that a chosen split sends left, and return their gradient and mass.

    Codes that the leaf has not met, missing values among them, follow the heavier side.
    """
    if feature.is_category:
        n = _rank_categories(histogram, feature, leaf, rules, sums, order)
        gradient, mass = sums[0, split.cut], sums[1, split.cut]
        others_left = 2 * mass > leaf.mass
        for rank in range(n):
            if order[0, rank] == _POOL:
                others_left = rank <= split.cut
        for code in range(256):
            goes_left[code] = others_left
        for rank in range(n):
            if order[0, rank] != _POOL:
                goes_left[order[0, rank]] = rank <= split.cut
        return gradient, mass
    gradient, mass = histogram[0, feature.offset + split.cut], histogram[1, feature.offset + split.cut]
    missing_gradient, missing_mass = _bin_sums(histogram, feature, 0)
    if not missing_mass:
        split.missing_left = 2 * mass > leaf.mass
    elif not split.missing_left:
        gradient, mass = gradient - missing_gradient, mass - missing_mass
    cut = split.cut
    for code in range(256):
        goes_left[code] = code <= cut
    goes_left[0] = split.missing_left
    return gradient, mass


@inline
def can_split(leaf: Record, rules: Record) -> bool:
    return leaf.depth < rules.max_depth and count_of(leaf.mass, rules) >= 2 * rules.min_count  # type: ignore[no-any-return]


@inline
def beget(left: Record, right: Record, gradient: int, mass: int, direction: int, rules: Record) -> None:
    """Turn the leaf `left` into its left child, of that gradient and mass, and `right` into the other."""
    right.gradient, right.mass = left.gradient - gradient, left.mass - mass
    left.gradient, left.mass = gradient, mass
    left.depth = right.depth = left.depth + 1
    left.key, right.key = mix(left.key, -2), mix(left.key, -3)
    right.lower, right.upper = left.lower, left.upper
    if direction:
        left_step = min(max(step_of(left.gradient, left.mass, rules), left.lower), left.upper)
        right_step = min(max(step_of(right.gradient, right.mass, rules), left.lower), left.upper)
        if direction > 0:
            left.upper = right.lower = (left_step + right_step) / 2
        else:
            left.lower = right.upper = (left_step + right_step) / 2
