"""A split parts a leaf's rows in two by one feature. Its gain is the drop in second-order loss:

    G_left^2 / (H_left + l2) + G_right^2 / (H_right + l2) - G^2 / (H + l2)

Bin 0 holds missing values. Numbers are cut at a bin, with the missing rows tried on either side.
Categories are ranked by G / H and cut at a rank, which finds the best of all subsets (Fisher, 1958).
"""

import numpy as np

from glassfit.engines.boosting.records import Record
from glassfit.runtime.arrays import Bytes, Int32s, Ints
from glassfit.runtime.compile import inline, routine
from glassfit.runtime.elementary import ROUNDER, ROUNDER_BITS
from glassfit.runtime.hashing import draw, mix
from glassfit.runtime.vector import (
    Vector,
    count_true,
    get,
    lane,
    load,
    put,
    reinterpret,
    select,
    splat,
    store,
)

SCRATCH_BINS = 264
_POOL = 256  # the place of a leaf's rare categories, which move together
_ROUNDING_GAIN = 1e-13  # as a share of the parent's score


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


@routine
def _best_cut(
    sums: Ints, first: int, n: int, moved: int, direction: int, leaf: Record, rules: Record
) -> tuple[float, int]:
    """The highest score among `n` cumulative sums from `first`, and the earliest cut that has it.

    With `moved`, the first sum (the missing rows) goes right.
    """
    masses, count_bits = first + sums.shape[1], rules.count_bits
    moved_gradient, moved_mass = get(sums, first) * moved, get(sums, masses) * moved
    count_mask, fewest = (1 << count_bits) - 1, rules.min_count
    most = count_of(leaf.mass, rules) - fewest
    l2, least = rules.l2, rules.l2 + rules.min_hessian
    gradient, hessian = float(leaf.gradient), (leaf.mass >> count_bits) + 2 * l2
    constrained, lower, upper = rules.constrained, leaf.lower, leaf.upper
    best, best_at = splat(-np.inf, 4), splat(0, 4)
    for at in range(0, n, 4):
        mass = load(sums, masses + at, 4) - moved_mass
        left_g = _floats(load(sums, first + at, 4) - moved_gradient)
        left_h = _floats(reinterpret(reinterpret(mass, np.uint64) >> count_bits, np.int64)) + l2
        right_g, right_h = gradient - left_g, hessian - left_h
        count = mass & count_mask
        allowed = (count >= fewest) & (count <= most) & (select(left_h < right_h, left_h, right_h) >= least)
        if constrained:
            left = _bounded((0.0 - left_g) / left_h, lower, upper)
            right = _bounded((0.0 - right_g) / right_h, lower, upper)
            score = 0.0 - (left * (2.0 * left_g + left * left_h) + right * (2.0 * right_g + right * right_h))
            allowed = allowed & ((right - left) * direction >= 0.0)
        else:
            score = (left_g * left_g * right_h + right_g * right_g * left_h) / (left_h * right_h)
        score = select(allowed, score, 0.0)
        best_at = select(score > best, at, best_at)
        best = select(score > best, score, best)
    top, cut = -np.inf, 0
    for k in range(4):
        if lane(best, k) > top or (lane(best, k) == top and lane(best_at, k) + k < cut):
            top, cut = lane(best, k), lane(best_at, k) + k
    return top if top else -np.inf, cut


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
            bits = np.int64(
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
def _bins_below(histogram: Ints, feature: Record, count: int, rules: Record) -> int:
    """How many bins have a cumulative count below `count`."""
    first, n = histogram.shape[1] + feature.offset, feature.n_bins
    at = first
    while n > 1:
        at += (n >> 1) & -np.int64(count_of(get(histogram, at + (n >> 1) - 1), rules) < count)
        n -= n >> 1
    return at - first  # type: ignore[no-any-return]


@inline
def _draw_cuts(
    histogram: Ints, feature: Record, leaf: Record, rules: Record, key: int, sums: Ints, cuts: Int32s
) -> int:
    """Copy the missing bin and a few random cuts, spread over the leaf's range, to `sums`."""
    n = rules.random_thresholds
    low = _bins_below(histogram, feature, rules.min_count, rules)
    span = _bins_below(histogram, feature, count_of(leaf.mass, rules) - rules.min_count + 1, rules) - low
    phase = draw(key, 0)
    for k in range((n + 4) & -4):
        cut = low + int((min(k, n) - 1 + phase) * max(span, 0) / n) if k else 0
        put(cuts, k, cut)
        put(sums, k, get(histogram, feature.offset + cut))
        put(sums, SCRATCH_BINS + k, get(histogram, histogram.shape[1] + feature.offset + cut))
    return n + 1  # type: ignore[no-any-return]


@inline
def search(
    histogram: Ints,
    features: Record,
    f: int,
    leaf: Record,
    rules: Record,
    sums: Ints,
    order: Int32s,
    best: Record,
) -> None:
    """Replace `best` if feature `f` has a split of higher gain. `sums` and `order` are scratch."""
    feature, key = features[f], leaf.key + 1 + f
    source, first, n = histogram, feature.offset, feature.n_bins
    drawn = 0 < rules.random_thresholds < n // 2 and not feature.is_category
    if feature.is_category:
        source, first, n = sums, 0, _rank_categories(histogram, feature, leaf, rules, sums, order)
    elif drawn:
        source, first, n = sums, 0, _draw_cuts(histogram, feature, leaf, rules, key, sums, order)
    has_missing = not feature.is_category and get(source, source.shape[1] + first) != 0

    step = min(max(step_of(leaf.gradient, leaf.mass, rules), leaf.lower), leaf.upper)
    parent = -step * (2 * leaf.gradient + step * ((leaf.mass >> rules.count_bits) + rules.l2))
    noise = 1 + rules.split_noise * (2 * draw(key, 1) - 1) if rules.split_noise else 1.0
    for moved in range(1 + has_missing):
        score, cut = _best_cut(source, first, n, moved, feature.direction, leaf, rules)
        if score - parent > _ROUNDING_GAIN * abs(parent) and (score - parent) * noise > best.gain:
            best.gain, best.feature = (score - parent) * noise, f
            best.cut, best.missing_left = get(order, cut) if drawn else cut, 1 - moved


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
    """Turn the leaf `left` into its own left child, with that gradient and mass, and `right` into the other."""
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
