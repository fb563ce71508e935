"""The search for a leaf's best split, and the two children that it makes.

Bin 0 holds missing values. Numbers are cut at a bin, with the missing rows tried on either side.
Categories are ranked by G / H and cut at a rank, which finds the best of all subsets (Fisher, 1958).
"""

import numpy as np

from glassfit.engines.boosting.tree.gain import (
    best_cut,
    bounded_step,
    count_below,
    count_of,
    decode,
    hessian_offset,
    step_of,
)
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints
from glassfit.runtime.hashing import draw, mix
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.vector import count_true, get, int64, load, put, reinterpret, splat, store

SCRATCH_BINS = 264
_POOL = 256  # the place of a leaf's rare categories, which move together

Scratch = tuple[Ints, Int32s, Floats]  # cumulative sums, an order of bins, and scores


@inline
def _bin_entry(histogram: Ints, feature: Record, leaf: Record, b: int) -> tuple[int, int]:
    """One bin's own entries, from the cumulative ones."""
    at = feature.offset + b
    hessians_at = at + hessian_offset(histogram, leaf)
    if b == 0:
        return get(histogram, at), get(histogram, hessians_at)
    gradient = get(histogram, at) - get(histogram, at - 1)
    return gradient, get(histogram, hessians_at) - get(histogram, hessians_at - 1)


@routine
def _rank_categories(
    histogram: Ints, feature: Record, leaf: Record, rules: Record, sums: Ints, order: Int32s
) -> int:
    """Put the bins in `order[0]` by their Newton step, and cumulative sums in `sums`. Returns how many."""
    keys, n = order[1], 0
    centre = step_of(leaf.gradient, leaf.hessian_sum, rules)
    # A bin's step is shrunk toward the leaf's, as if it had this much more hessian there.
    share = rules.min_category_count / max(1, count_of(leaf.hessian_sum, rules))
    prior = (leaf.hessian_sum >> rules.count_bits) * share
    pool = 0, 0
    for b in range(feature.n_bins + 1):
        entry = pool if b == feature.n_bins else _bin_entry(histogram, feature, leaf, b)
        gradient, hessian_sum = decode(entry, leaf, rules)
        if b < feature.n_bins and count_of(hessian_sum, rules) < rules.min_category_count:
            pool = pool[0] + entry[0], pool[1] + entry[1]
        elif hessian_sum:
            hessian = hessian_sum >> rules.count_bits
            step = np.float32((-gradient - centre * hessian) / (hessian + prior + 1e-9))
            bits = int64(reinterpret(step, np.int32))
            # The bin in the low bits makes the keys distinct, so that counting smaller ones ranks them.
            put(keys, n, (bits ^ (bits >> 31 & 0x7FFFFFFF)) & -512 | (_POOL if b == feature.n_bins else b))
            n += 1
    store(keys, n, splat(np.int32(2**31 - 1), 32))
    for i in range(n):
        key, rank = get(keys, i), 0
        for at in range(0, n, 32):
            rank += count_true(load(keys, at, 32) < key)
        put(order, rank, key & 511)
    totals = 0, 0
    for rank in range(n + 3):
        if rank < n:
            b = get(order, rank)
            entry = pool if b == _POOL else _bin_entry(histogram, feature, leaf, b)
            totals = totals[0] + entry[0], totals[1] + entry[1]
        put(sums, rank, totals[0])
        put(sums, SCRATCH_BINS + rank, totals[1])
    return n


@inline
def _draw_cuts(
    histogram: Ints, feature: Record, leaf: Record, rules: Record, key: int, sums: Ints, cuts: Int32s
) -> int:
    """Copy the missing bin and a few random cuts, spread over the leaf's range, to `sums`."""
    n, hessians_at = rules.random_thresholds, feature.offset + hessian_offset(histogram, leaf)
    low = count_below(histogram, hessians_at, feature.n_bins, rules.min_count, leaf)
    too_many = count_of(leaf.hessian_sum, rules) - rules.min_count + 1
    spacing = max(count_below(histogram, hessians_at, feature.n_bins, too_many, leaf) - low, 0) * (1 / n)
    phase = draw(key, 0) * 0.999999  # so that rounding cannot carry the last cut past the range
    for k in range((n + 4) & -4):
        cut = low + int((min(k, n) - 1 + phase) * spacing) if k else 0
        put(cuts, k, cut)
        put(sums, k, get(histogram, feature.offset + cut))
        put(sums, SCRATCH_BINS + k, get(histogram, hessians_at + cut))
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
    has_missing = not feature.is_category and get(source, first + hessian_offset(source, leaf)) != 0
    noise = 1 + rules.split_noise * (2 * draw(key, 1) - 1) if rules.split_noise else 1.0
    for moved in range(1 + has_missing):
        gain, cut = best_cut(
            (source, first, n, moved), feature.direction, leaf, rules, 0.999 * best.gain / noise, scores
        )
        if is_better(gain * noise, f, best):
            best.gain, best.feature = gain * noise, f
            best.cut, best.missing_left = get(order, cut) if drawn else cut, 1 - moved


@inline
def is_better(gain: float, feature: int, best: Record) -> bool:
    return gain > best.gain or (gain == best.gain != 0 and feature < best.feature)  # type: ignore[no-any-return]


@routine
def resolve_split(
    histogram: Ints,
    feature: Record,
    leaf: Record,
    rules: Record,
    scratch: Scratch,
    split: Record,
    goes_left: Bytes,
) -> tuple[int, int]:
    """Mark the 256 codes that a chosen split sends left, and return their gradient and hessian sums.

    Codes that the leaf has not seen, missing values among them, follow the side with more hessian.
    """
    sums, order, _ = scratch
    if feature.is_category:
        n = _rank_categories(histogram, feature, leaf, rules, sums, order)
        gradient, hessian_sum = decode((sums[0, split.cut], sums[1, split.cut]), leaf, rules)
        others_left = 2 * hessian_sum > leaf.hessian_sum
        for rank in range(n):
            if order[0, rank] == _POOL:
                others_left = rank <= split.cut
        for code in range(256):
            goes_left[code] = others_left
        for rank in range(n):
            if order[0, rank] != _POOL:
                goes_left[order[0, rank]] = rank <= split.cut
        return gradient, hessian_sum
    at, missing = feature.offset + split.cut, _bin_entry(histogram, feature, leaf, int64(0))
    entry = get(histogram, at), get(histogram, at + hessian_offset(histogram, leaf))
    gradient, hessian_sum = decode(entry, leaf, rules)
    missing_gradient, missing_hessian = decode(missing, leaf, rules)
    if not missing_hessian:
        split.missing_left = 2 * hessian_sum > leaf.hessian_sum
    elif not split.missing_left:
        gradient, hessian_sum = gradient - missing_gradient, hessian_sum - missing_hessian
    cut = split.cut
    for code in range(256):
        goes_left[code] = code <= cut
    goes_left[0] = split.missing_left
    return gradient, hessian_sum


@inline
def can_split(leaf: Record, rules: Record) -> bool:
    return leaf.depth < rules.max_depth and count_of(leaf.hessian_sum, rules) >= 2 * rules.min_count  # type: ignore[no-any-return]


@inline
def make_children(
    left: Record, right: Record, left_sums: tuple[int, int], direction: int, rules: Record
) -> None:
    """Turn the leaf `left` into its left child, with those sums, and `right` into the other."""
    right.gradient, right.hessian_sum = left.gradient - left_sums[0], left.hessian_sum - left_sums[1]
    left.gradient, left.hessian_sum = left_sums
    left.depth = right.depth = left.depth + 1
    left.key, right.key = mix(left.key, -2), mix(left.key, -3)
    right.lower, right.upper = left.lower, left.upper
    if direction:
        middle = (bounded_step(left, rules) + bounded_step(right, rules)) / 2
        if direction > 0:
            left.upper = right.lower = middle
        else:
            left.lower = right.upper = middle
