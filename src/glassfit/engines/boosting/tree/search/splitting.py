"""The search for a leaf's best split, and the two children that it makes.

Bin 0 holds missing values. Numbers are cut at a bin, with the missing rows tried on either side.
For a category, each of the subsets from `categories.py` counts as a cut.
"""

import numpy as np

from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.search.bounds import (
    LANES,
    NO_SPLIT,
    cut_bound,
    few_cuts_bound,
    prepare_bound,
    subset_bound,
)
from glassfit.engines.boosting.tree.search.categories import (
    SCRATCH_BINS,
    bin_entry,
    list_subsets,
    mark_subset,
)
from glassfit.engines.boosting.tree.search.gain import (
    best_cut,
    bounded_step,
    count_below,
    count_of,
    decode,
    hessian_offset,
    prepare_gain,
)
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints
from glassfit.runtime.hashing import draw, mix
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.lanes import largest
from glassfit.runtime.jit.vector import get, int64, load, lowest_bit, mask_bits, put, select, splat

BATCH = 16  # features whose bounds are one vector
Scratch = tuple[Ints, Int32s, Floats]  # cumulative sums, an order of bins, and scores


@inline
def _draw_cuts(
    histogram: Ints, feature: Record, leaf: Record, rules: Record, key: int, sums: Ints, cuts: Int32s
) -> bool:
    """Copy the missing bin and a few random cuts, spread over the leaf's range, to `sums`.

    Returns whether any cut leaves enough rows on both sides, with the missing ones on the left.
    """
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
    return spacing > 0  # type: ignore[no-any-return]


@inline
def prepare(leaf: Record, rules: Record) -> None:
    prepare_gain(leaf, rules)
    prepare_bound(leaf, rules)


@inline
def _noise(f: int, leaf: Record, rules: Record) -> float:
    return 1 + rules.split_noise * (2 * draw(leaf.key + 1 + f, 1) - 1) if rules.split_noise else 1.0


@inline
def _has_drawn_cuts(feature: Record, rules: Record) -> bool:
    return 0 < rules.random_thresholds < feature.n_bins // 2 and not feature.is_category


@inline
def _bound(histogram: Ints, features: Record, f: int, leaf: Record, rules: Record, scratch: Scratch) -> float:
    """No split of feature `f` gains more. It is `NO_SPLIT` if none is allowed."""
    (sums, order, _), feature, bound = scratch, features[f], NO_SPLIT
    n_ways = 1 + (get(histogram, feature.offset + hessian_offset(histogram, leaf)) != 0)
    if feature.is_category:
        bound = subset_bound(histogram, feature, leaf, rules)
    elif not leaf.root_scale:
        return np.inf
    elif _has_drawn_cuts(feature, rules):
        has_room = _draw_cuts(histogram, feature, leaf, rules, leaf.key + 1 + f, sums, order)
        for moved in range(n_ways if has_room or n_ways > 1 else 0):
            drawn = sums, int64(0), rules.random_thresholds + 1, moved
            bound = max(bound, few_cuts_bound(drawn, leaf, rules))
    else:
        for moved in range(n_ways):
            bound = max(bound, cut_bound((histogram, feature.offset, feature.n_bins, moved), leaf, rules))
    return bound * _noise(f, leaf, rules)


@inline
def search(
    histogram: Ints,
    features: Record,
    members: Ints,
    allowed: Bytes,
    leaf: Record,
    rules: Record,
    scratch: Scratch,
    best: Record,
) -> int:
    """Replace `best` if an allowed one of up to `BATCH` features has a split of higher gain.

    They are searched from the highest bound down, which seldom gets far. The earliest feature wins a tie.
    Returns a bit for each that has too few rows on one side of every split, as it will in any leaf below.
    """
    bounds, lanes = splat(np.float32(0), BATCH), load(LANES, 0, BATCH)
    for at in range(len(members)):
        if get(allowed, get(members, at)):
            bound = _bound(histogram, features, get(members, at), leaf, rules, scratch)
            bounds = select(lanes == at, 1.001 * bound, bounds)
    for _ in members:
        top = largest(bounds)
        if top <= best.gain:
            break
        at = lowest_bit(mask_bits(bounds == top))
        bounds = select(lanes == at, 0.0, bounds)
        _search_feature(histogram, features, get(members, at), leaf, rules, scratch, best)
    return mask_bits(bounds < 0.0)  # type: ignore[no-any-return]


@routine
def _search_feature(
    histogram: Ints, features: Record, f: int, leaf: Record, rules: Record, scratch: Scratch, best: Record
) -> None:
    (sums, order, scores), feature = scratch, features[f]
    source, first, n = histogram, feature.offset, feature.n_bins
    drawn, noise = _has_drawn_cuts(feature, rules), _noise(f, leaf, rules)
    if feature.is_category:
        source, first, n = sums, 0, list_subsets(histogram, feature, leaf, rules, sums, order)
    elif drawn:
        _draw_cuts(histogram, feature, leaf, rules, leaf.key + 1 + f, sums, order)
        source, first, n = sums, 0, rules.random_thresholds + 1
    has_missing = not feature.is_category and get(source, first + hessian_offset(source, leaf)) != 0
    for moved in range(1 + has_missing):
        gain, cut = best_cut(
            (source, first, n, moved), feature, leaf, rules, 0.999 * best.gain / noise, scores
        )
        if is_better(gain * noise, f, best):
            # Of the cuts across empty bins, LightGBM takes the last, unless missing values go right.
            takes_last = rules.lightgbm_rules and not (moved or feature.is_category or drawn)
            while takes_last and scores[cut + 1] == scores[cut]:
                cut += 1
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
        n = list_subsets(histogram, feature, leaf, rules, sums, order)
        gradient, hessian_sum = decode((sums[0, split.cut], sums[1, split.cut]), leaf, rules)
        mark_subset(order, n, split.cut, 2 * hessian_sum > leaf.hessian_sum, rules, goes_left)
        return gradient, hessian_sum
    at, missing = feature.offset + split.cut, bin_entry(histogram, feature, leaf, int64(0))
    entry = get(histogram, at), get(histogram, at + hessian_offset(histogram, leaf))
    gradient, hessian_sum = decode(entry, leaf, rules)
    missing_gradient, missing_hessian = decode(missing, leaf, rules)
    if not missing_hessian:
        split.missing_left = rules.lightgbm_rules != 0 or 2 * hessian_sum > leaf.hessian_sum
    elif not split.missing_left:
        gradient, hessian_sum = gradient - missing_gradient, hessian_sum - missing_hessian
    cut = split.cut
    for code in range(256):
        goes_left[code] = code <= cut
    goes_left[0] = split.missing_left
    return gradient, hessian_sum


@inline
def can_split(leaf: Record, rules: Record) -> bool:
    has_rows = count_of(leaf.hessian_sum, rules) >= rules.min_parent_count
    # With room for the rounding of the search's own test of each side.
    has_hessian = (leaf.hessian_sum >> rules.count_bits) + 1 + 1e-12 * rules.l2 >= 2 * rules.min_hessian
    return leaf.depth < rules.max_depth and has_rows and has_hessian  # type: ignore[no-any-return]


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
