"""The subsets of a category that a split may send left.

Levels are ranked by their Newton step and cut at a rank, which finds the best of all subsets (Fisher, 1958).
LightGBM's rules try fewer of them. Either way, candidate k has its gradient and hessian sums at `sums[:, k]`,
`order[0]` has the ranked bins, and `order[1, k]` says which ranks it takes.
"""

import numpy as np

from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.search.gain import (
    count_of,
    decode,
    estimated_rows,
    has_many_levels,
    hessian_offset,
    step_of,
)
from glassfit.runtime.arrays import Bytes, Int32s, Ints
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.vector import count_true, get, int64, load, put, reinterpret, splat, store

SCRATCH_BINS = 264
_POOL = 256  # the place of a leaf's rare levels, which move together
_LEAST_ROWS, _MOST_LEVELS = 10, 32  # LightGBM's `cat_smooth` and `max_cat_threshold`


@inline
def bin_entry(histogram: Ints, feature: Record, leaf: Record, b: int) -> tuple[int, int]:
    """One bin's own entries, from the cumulative ones."""
    at = feature.offset + b
    hessians_at = at + hessian_offset(histogram, leaf)
    if b == 0:
        return get(histogram, at), get(histogram, hessians_at)
    gradient = get(histogram, at) - get(histogram, at - 1)
    return gradient, get(histogram, hessians_at) - get(histogram, hessians_at - 1)


@inline
def _sort_key(step: float, b: int) -> int:
    """The bin in the low bits makes the keys distinct, so that counting smaller ones ranks them."""
    bits = int64(reinterpret(np.float32(step), np.int32))
    return (bits ^ (bits >> 31 & 0x7FFFFFFF)) & -512 | b


@inline
def _rank(order: Int32s, n: int) -> None:
    """Put the bins in `order[0]` by their keys in `order[1]`."""
    keys = order[1]
    store(keys, n, splat(np.int32(2**31 - 1), 32))
    for i in range(n):
        key, rank = get(keys, i), 0
        for at in range(0, n, 32):
            rank += count_true(load(keys, at, 32) < key)
        put(order, rank, key & 511)


@inline
def _put_subset(sums: Ints, order: Int32s, k: int, totals: tuple[int, int], first: int, stop: int) -> None:
    put(sums, k, totals[0])
    put(sums, SCRATCH_BINS + k, totals[1])
    put(order[1], k, first << 16 | stop)


@routine
def _all_cuts(
    histogram: Ints, feature: Record, leaf: Record, rules: Record, sums: Ints, order: Int32s
) -> int:
    n, centre = 0, step_of(leaf.gradient, leaf.hessian_sum, rules)
    # A bin's step is shrunk toward the leaf's, as if it had this much more hessian there.
    share = rules.min_category_count / max(1, count_of(leaf.hessian_sum, rules))
    prior = (leaf.hessian_sum >> rules.count_bits) * share
    pool = 0, 0
    for b in range(feature.n_bins + 1):
        entry = pool if b == feature.n_bins else bin_entry(histogram, feature, leaf, b)
        gradient, hessian_sum = decode(entry, leaf, rules)
        if b < feature.n_bins and count_of(hessian_sum, rules) < rules.min_category_count:
            pool = pool[0] + entry[0], pool[1] + entry[1]
        elif hessian_sum:
            hessian = hessian_sum >> rules.count_bits
            step = (-gradient - centre * hessian) / (hessian + prior + 1e-9)
            put(order[1], n, _sort_key(step, _POOL if b == feature.n_bins else b))
            n += 1
    _rank(order, n)
    totals = 0, 0
    for rank in range(n + 3):
        if rank < n:
            b = get(order, rank)
            entry = pool if b == _POOL else bin_entry(histogram, feature, leaf, b)
            totals = totals[0] + entry[0], totals[1] + entry[1]
        _put_subset(sums, order, rank, totals, int64(0), rank + 1)
    return n


@routine
def _few_subsets(
    histogram: Ints, feature: Record, leaf: Record, rules: Record, sums: Ints, order: Int32s
) -> int:
    """Single levels, if there are few. Else the common levels from either end, in steps of many rows."""
    many, n, found = has_many_levels(feature), 0, 0
    n_rows, least = count_of(leaf.hessian_sum, rules) / rules.count_scale, rules.min_estimated_rows
    for b in range(1, feature.n_bins):
        entry = bin_entry(histogram, feature, leaf, b)
        gradient, hessian_sum = decode(entry, leaf, rules)
        rows = estimated_rows(entry[1], leaf)
        if rows >= _LEAST_ROWS if many else min(rows, n_rows - rows) >= least:
            hessian = (hessian_sum >> rules.count_bits) + _LEAST_ROWS * rules.hessian_unit
            put(order[1], n, _sort_key(gradient / hessian, b))
            n += 1
    _rank(order, n)
    for rank in range(0 if many else n):
        _put_subset(sums, order, rank, bin_entry(histogram, feature, leaf, get(order, rank)), rank, rank + 1)
        found += 1
    for from_top in range(2 * many):
        totals, since, taken = (0, 0), 0, 0
        for size in range(1, min(_MOST_LEVELS, (n + 1) // 2) + 1):
            entry = bin_entry(histogram, feature, leaf, get(order, n - size if from_top else size - 1))
            totals, rows = (totals[0] + entry[0], totals[1] + entry[1]), estimated_rows(entry[1], leaf)
            since, taken = since + rows, taken + rows
            if min(taken, n_rows - taken) >= least and min(since, n_rows - taken) >= rules.min_category_step:
                first = (n - size) * from_top
                _put_subset(sums, order, found, totals, first, first + size)
                found, since = found + 1, 0
    for k in range(found, found + 3):
        _put_subset(sums, order, k, (int64(0), int64(0)), int64(0), int64(0))
    return found


@inline
def list_subsets(
    histogram: Ints, feature: Record, leaf: Record, rules: Record, sums: Ints, order: Int32s
) -> int:
    """Returns how many there are."""
    if rules.lightgbm_rules:
        return _few_subsets(histogram, feature, leaf, rules, sums, order)
    return _all_cuts(histogram, feature, leaf, rules, sums, order)


@inline
def mark_subset(order: Int32s, n: int, k: int, is_larger: bool, rules: Record, goes_left: Bytes) -> None:
    """Mark the codes of subset k of `n`. Unranked ones follow the pool, or else the side with more hessian.

    By LightGBM's rules they go right.
    """
    first, stop = order[1, k] >> 16, order[1, k] & 0xFFFF
    others_left, n_ranked = is_larger and not rules.lightgbm_rules, stop if rules.lightgbm_rules else n
    for rank in range(n_ranked):
        if order[0, rank] == _POOL:
            others_left = rank < stop
    for code in range(256):
        goes_left[code] = others_left
    for rank in range(first, n_ranked):
        if order[0, rank] != _POOL:
            goes_left[order[0, rank]] = rank < stop
