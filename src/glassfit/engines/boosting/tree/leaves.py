"""A leaf's value is the change of raw score that best lowers the loss of its sampled rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from glassfit.engines.boosting.model.trees import FEATURE, LEAF, Tree
from glassfit.engines.boosting.tree.quantisation import rounded
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.search.gain import has_many_levels
from glassfit.losses.base import Loss
from glassfit.losses.regression import AbsoluteError, Quantile
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints
from glassfit.runtime.hashing import mix
from glassfit.runtime.jit.compile import inline, loop, routine
from glassfit.runtime.jit.elementary import ROUNDER, ROUNDER_BITS
from glassfit.runtime.jit.shuffles import concatenate, part
from glassfit.runtime.jit.vector import (
    Vector,
    convert,
    get,
    int64,
    load,
    multiply_add,
    put,
    reinterpret,
    select,
    store,
)

Leaves = NDArray[Any]  # each row's leaf
TOTAL_COPIES = 4  # rows take turns with these, so that a run of one leaf does not wait for each addition


@loop
def set_scales(max_abs: Floats, all_rules: Record, scales: Floats) -> None:
    """The quantisation scales of each output's gradient and hessian; then a weight's, and its unit."""
    rules = all_rules[0]
    for at in range(max_abs.size):
        put(scales, at, rules.leaf_levels / max(get(max_abs, at), 1e-280))
    scales[-1, 0], scales[-1, 1] = rules.leaf_levels + 1, rules.weight_scale


@loop
def penalise_leaves(splits: Int32s, features: Record, all_rules: Record, l2: Floats) -> None:
    """Each leaf's L2 penalty, which is higher just below a split of a category of many levels."""
    rules = all_rules[0]
    l2[0] = rules.leaf_l2
    for k in range(len(splits)):
        more = rules.leaf_category_l2 * has_many_levels(features[splits[k, FEATURE]])
        l2[splits[k, LEAF]] = l2[k + 1] = rules.leaf_l2 + more


@inline
def _add_copies(copies: Ints) -> tuple[int, int]:
    first = second = 0
    for copy in copies:
        first, second = first + copy[0], second + copy[1]
    return first, second


@loop
def read_totals(totals: Ints, scales: Floats, all_rules: Record, sums: Floats, covers: Floats) -> None:
    """From quantised totals to `covers`, and to `sums`: (penalised gradient and hessian, output, leaf).

    `covers` comes in holding the leaves' L2 penalties.
    """
    rules, unit = all_rules[0], scales[-1, 1]
    for leaf in range(len(covers)):
        for output in range(len(totals) - 1):
            whole = _add_copies(totals[output, leaf])
            gradient, hessian = whole[0] / (scales[output, 0] * unit), whole[1] / (scales[output, 1] * unit)
            sums[0, output, leaf] = gradient - min(max(gradient, -rules.leaf_l1), rules.leaf_l1)
            sums[1, output, leaf] = max(hessian + covers[leaf], rules.leaf_min_hessian)
        even, odd = _add_copies(totals[-1, leaf])
        covers[leaf] = (even + odd) / (scales[-1, 0] * unit)


def scales_for(max_abs: Floats, rules: Record) -> Floats:
    scales = np.empty((len(max_abs) + 1, 2))
    set_scales(max_abs, rules, scales)
    return scales


def solve(
    tree: Tree, features: Record, totals: Ints, scales: Floats, rules: Record, loss: Loss
) -> tuple[Floats, Floats, Floats]:
    """Steps and hessians by (output, leaf), and each leaf's weight."""
    sums, covers = np.empty((2, len(totals) - 1, totals.shape[1])), np.empty(totals.shape[1])
    penalise_leaves(tree.splits, features, rules, covers)
    read_totals(totals, scales, rules, sums, covers)
    return loss._leaf_steps(sums[0], sums[1]), sums[1], covers


@inline
def _add_pair(sums: Ints, leaf: int, copy: int, pair: Vector) -> None:
    at = 2 * (TOTAL_COPIES * leaf + copy)
    store(sums, at, load(sums, at, 2) + pair)


@loop
def add_by_leaf(
    pairs: Floats,
    leaves: Leaves,
    weight: Floats,
    sampled: Bytes,
    start: int,
    stop: int,
    scales: Floats,
    totals: Ints,
) -> None:
    """Add up quantised values, for rows `start` to `stop`.

    `totals` is (output, leaf, copy, 2): the sampled rows' gradient and hessian for each output of `pairs`,
    then one more plane for the weight of all rows.
    """
    n_outputs, unit, in_fours = len(pairs), scales[-1, 1], start + ((stop - start) & -TOTAL_COPIES)
    for output in range(n_outputs):
        source, sums, scale = pairs[output], totals[output], load(scales, 2 * output, 2)
        four_scales = concatenate(concatenate(scale, scale), concatenate(scale, scale))
        first = start if len(weight) else in_fours
        for i in range(start, first, TOTAL_COPIES):
            four = (
                reinterpret(multiply_add(load(source, 2 * i, 8), four_scales, ROUNDER), np.int64)
                - ROUNDER_BITS
            )
            if len(sampled):  # each row's flag, twice
                four = select(
                    reinterpret(convert(load(sampled, i, 4), np.int16) * 257, np.uint8) != 0, four, 0
                )
            _add_pair(sums, get(leaves, i), 0, part(four, 0, 2))
            _add_pair(sums, get(leaves, i + 1), 1, part(four, 2, 2))
            _add_pair(sums, get(leaves, i + 2), 2, part(four, 4, 2))
            _add_pair(sums, get(leaves, i + 3), 3, part(four, 6, 2))
        for i in range(first, stop):
            quantised = multiply_add(load(source, 2 * i, 2), scale, ROUNDER)
            if len(weight):
                quantised = multiply_add(quantised - ROUNDER, get(weight, i) * unit, ROUNDER)
            whole = reinterpret(quantised, np.int64) - ROUNDER_BITS
            if len(sampled):
                whole = whole & -int64(get(sampled, i))
            _add_pair(sums, get(leaves, i), i % TOTAL_COPIES, whole)
    covers, per_row = totals[n_outputs], scales[-1, 0] * unit
    for i in range(start, stop):
        at = 2 * TOTAL_COPIES * get(leaves, i) + i % (2 * TOTAL_COPIES)
        put(covers, at, get(covers, at) + rounded(get(weight, i) * per_row if len(weight) else per_row))


@loop
def _sort_by_leaf(
    leaves: Leaves, sampled: Bytes, y: Floats, raw: Floats, weight: Floats, ends: Ints, out: Floats
) -> None:
    """Each leaf's sampled residuals, then their weights, in a run that ends at `ends[leaf]`."""
    for i in range(len(y)):
        ends[leaves[i] + 1] += sampled[i] if len(sampled) else 1
    for leaf in range(1, len(ends)):
        ends[leaf] += ends[leaf - 1]
    for i in range(len(y)):
        if not len(sampled) or sampled[i]:
            at = get(ends, get(leaves, i))
            put(ends, get(leaves, i), at + 1)
            put(out, at, y[i] - raw[i])
            if len(weight):
                put(out, len(y) + at, weight[i])


@inline
def _select(values: Floats, rank: int) -> None:
    """Reorder so that position `rank` holds what sorting would put there, with nothing larger before it."""
    low, high = 0, len(values)
    while high - low > 1:
        a, b, c = values[low], values[(low + high) // 2], values[low + mix(low, high) % (high - low)]
        pivot, below = max(min(a, b), min(max(a, b), c)), low
        for i in range(low, high):  # every value is swapped, so there is no branch to mispredict
            value = get(values, i)
            put(values, i, get(values, below))
            put(values, below, value)
            below += value < pivot
        if rank < below:
            high = below
        elif below > low:
            low = below
        else:  # the pivot is the least: set its copies aside
            for i in range(low, high):
                if not values[i] > pivot:
                    values[i], values[low] = values[low], values[i]
                    low += 1
            if rank < low:
                return


@routine
def quantile_of(run: Floats, quantile: float) -> float:
    """`weighted_quantile` without weights, or 0 for no values. It reorders them."""
    if not len(run):
        return 0.0
    rank = min(int(quantile * len(run)), len(run) - 1)
    _select(run, rank)
    lower = -np.inf if rank == quantile * len(run) else run[rank]
    for i in range(rank if lower < run[rank] else 0):
        lower = max(lower, run[i])
    return (lower + run[rank]) / 2  # type: ignore[no-any-return]


@loop
def _run_quantiles(runs: Floats, ends: Ints, quantile: float, out: Floats) -> None:
    for leaf in range(len(out)):
        out[leaf] = quantile_of(runs[ends[leaf - 1] if leaf else 0 : ends[leaf]], quantile)


def best_shifts(
    loss: Loss, leaves: Leaves, n_leaves: int, sampled: Bytes, y: Floats, raw: Floats, weight: Floats
) -> Floats:
    """Each leaf's optimum for a loss of the residual alone: the best constant for its residuals."""
    ends, runs = np.zeros(n_leaves + 1, np.int64), np.empty((2 if len(weight) else 1, len(y)))
    _sort_by_leaf(leaves, sampled, y, raw, weight, ends, runs)
    shifts, start = np.zeros((1, n_leaves)), 0
    if isinstance(loss, Quantile | AbsoluteError) and not len(weight):
        _run_quantiles(runs[0], ends, loss.quantile, shifts[0])
        return shifts
    for leaf, stop in enumerate(ends[:-1].tolist()):
        if stop > start:
            shifts[0, leaf] = loss.best_constant(*runs[:, start:stop])[0]
        start = stop
    return shifts


@loop
def _clamp(splits: Int32s, directions: Ints, values: Floats, hessians: Floats, work: Floats) -> None:
    means, weights, lower, upper, lefts, rights = work[0], work[1], work[2], work[3], work[4], work[5]
    for leaf in range(len(values)):
        means[leaf], weights[leaf] = values[leaf], hessians[leaf]
    # Undo the splits, last first, to learn each side's value: its leaves' weighted mean.
    for k in range(len(splits) - 1, -1, -1):
        leaf = splits[k, LEAF]
        lefts[k], rights[k] = means[leaf], means[k + 1]
        weights[leaf] += weights[k + 1]
        means[leaf] += (means[k + 1] - means[leaf]) * weights[k + 1] / weights[leaf]
    lower[0], upper[0] = -np.inf, np.inf
    for k in range(len(splits)):
        leaf, direction = splits[k, LEAF], directions[splits[k, FEATURE]]
        low, high = lower[k + 1], upper[k + 1] = lower[leaf], upper[leaf]
        middle = (min(max(lefts[k], low), high) + min(max(rights[k], low), high)) / 2
        if direction > 0:
            upper[leaf] = lower[k + 1] = middle
        elif direction < 0:
            lower[leaf] = upper[k + 1] = middle
    for leaf in range(len(values)):
        values[leaf] = min(max(values[leaf], lower[leaf]), upper[leaf])


def constrain(tree: Tree, directions: Ints, values: Floats, hessians: Floats) -> None:
    """Make a tree monotonic: under a constrained split, the midpoint of the two sides bounds every leaf.

    That holds whatever the leaves' values were, and so for every loss.
    """
    work = np.empty((6, values.shape[1]))
    for output in range(len(values)):
        _clamp(tree.splits, directions, values[output], hessians[output], work)


@loop
def add_leaf_values(values: Floats, leaves: Leaves, raw: Floats, start: int, stop: int) -> None:
    """`values` is (output, leaf) and `raw` is (output, row). `leaves` begins at row `start`."""
    for output in range(len(values)):
        table, scores = values[output], raw[output, start:]
        for i in range(stop - start):
            put(scores, i, get(scores, i) + get(table, get(leaves, i)))
