"""Leaf-wise growth: split the leaf of highest gain, again and again.

The leader thread chooses the splits, and shares the heavy
steps with the helper threads as jobs. Only the smaller child's histogram is built: the larger's comes by
subtraction from the parent's. If memory for histograms runs out, a small leaf gives up its own,
and has it built again if its turn comes.
"""

import numpy as np

from glassfit.engines.boosting.features.interactions import choose_permitted_features, pass_down
from glassfit.engines.boosting.features.layout import select_members
from glassfit.engines.boosting.features.stored import fill_column
from glassfit.engines.boosting.model import trees
from glassfit.engines.boosting.scores import ScoreArrays
from glassfit.engines.boosting.tree import workspace
from glassfit.engines.boosting.tree.finishing import collect_max_abs
from glassfit.engines.boosting.tree.partition import gather, partition
from glassfit.engines.boosting.tree.quantisation import PACKED_ROWS
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.row_lists import cumulate
from glassfit.engines.boosting.tree.rules import begin_tree
from glassfit.engines.boosting.tree.sampling import choose_split_features, choose_tree_features
from glassfit.engines.boosting.tree.search.gain import count_of
from glassfit.engines.boosting.tree.search.splitting import (
    can_split,
    is_better,
    make_children,
    prepare,
    resolve_split,
)
from glassfit.engines.boosting.tree.tasks import listed_sums, run_job, run_row_job
from glassfit.engines.boosting.tree.workspace import N_PICKED, BinnedTable, GrowerState, TreeWorkspace
from glassfit.runtime.arrays import Bytes, Int32s, Ints
from glassfit.runtime.jit.compile import inline
from glassfit.runtime.jit.vector import int64

_SPAN_ROWS = 2**15  # the most rows in a task that only scans them
_SPAN_PICKS = 3800  # rows picked by a task that also sums them: nearly always within `PACKED_ROWS`


@inline
def write_split(
    split: Record, leaf: int, feature: Record, goes_left: Bytes, out: Int32s, sets: Bytes, n_sets: int
) -> None:
    """Write a split to `out` as `trees.py` describes, with its set of categories, if any, in row `n_sets`."""
    out[trees.LEAF], out[trees.FEATURE] = leaf, split.feature
    out[trees.KIND] = trees.CATEGORY if feature.is_category else trees.MISSING_RIGHT - split.missing_left
    out[trees.CUT] = n_sets if feature.is_category else split.cut
    for byte in range(32 * feature.is_category):
        bits = 0
        for bit in range(8):
            bits |= goes_left[8 * byte + bit] << bit
        sets[n_sets, byte] = bits


@inline
def _take_next_leaf(leaves: Record, best: Record, open_leaves: Ints, n_open: int, unlimited: bool) -> int:
    """The open leaf of highest gain; the lower number wins a tie. With no limit on leaves the order
    changes nothing, and taking the smallest keeps few histograms alive."""
    at, top = 0, -np.inf
    for i in range(n_open):
        leaf = open_leaves[i]
        priority = -float(leaves[leaf].hessian_sum) if unlimited else best[leaf].gain
        if priority > top or (priority == top and leaf < open_leaves[at]):
            at, top = i, priority
    chosen: int = open_leaves[at]
    open_leaves[at] = open_leaves[n_open - 1]
    return chosen


@inline
def _free_histogram(state: Record, grower: GrowerState, slot: int) -> None:
    grower.free_slots[state.n_free] = slot
    state.n_free += 1


@inline
def _close_worst_leaf(space: TreeWorkspace, grower: GrowerState, best: Record) -> None:
    """With more open leaves than splits left, its turn cannot come. Fewer histograms fit a faster cache."""
    state, open_leaves, at = space.state, grower.open_leaves, 0
    for i in range(1, state.n_open):
        if (best[open_leaves[i]].gain, -open_leaves[i]) < (best[open_leaves[at]].gain, -open_leaves[at]):
            at = i
    if space.leaves[open_leaves[at]].slot >= 0:
        _free_histogram(state, grower, space.leaves[open_leaves[at]].slot)
    state.n_open -= 1
    open_leaves[at] = open_leaves[state.n_open]


@inline
def _evict_histogram(space: TreeWorkspace, grower: GrowerState) -> None:
    """Free the histogram that is quickest to build again: the smallest open leaf's."""
    leaves, loser, fewest = space.leaves, 0, 2**62
    for leaf in grower.open_leaves[: space.state.n_open]:
        count = count_of(leaves[leaf].hessian_sum, space.rules[0])
        if leaves[leaf].slot >= 0 and count < fewest:
            loser, fewest = leaf, count
    _free_histogram(space.state, grower, leaves[loser].slot)
    leaves[loser].slot = -1


@inline
def _allocate_histogram(space: TreeWorkspace, grower: GrowerState, n_rows: int) -> None:
    """Give the smaller leaf, which has about `n_rows`, a histogram slot, and decide how to fill it."""
    state, leaf = space.state, space.leaves[space.state.smaller]
    if not state.n_free and state.n_slots == len(space.histograms):
        _evict_histogram(space, grower)
    if not state.n_free:
        _free_histogram(state, grower, state.n_slots)
        state.n_slots += 1
    state.n_free -= 1
    leaf.slot = grower.free_slots[state.n_free]
    leaf.narrow = space.rules[0].packed and n_rows <= PACKED_ROWS and not space.list_sums.size
    state.by_rows, space.job_totals[N_PICKED] = n_rows >= state.min_by_rows, 0


@inline
def _run_picking_job(table: BinnedTable, space: TreeWorkspace, job: int, n_rows: int) -> None:
    """Each thread gets the same number of row spans, so that it meets the same rows each time."""
    n_threads = len(space.scratch.counters)
    n_spans = n_rows // _SPAN_PICKS if space.state.by_rows else len(space.leaf_of) // _SPAN_ROWS
    run_row_job(table, space, job, n_threads * min(n_spans // n_threads + 1, 16))


@inline
def begin_root(table: BinnedTable, space: TreeWorkspace, grower: GrowerState) -> None:
    state, rules, root, n_rows = space.state, space.rules[0], space.leaves[0], len(table.train.target)
    request, totals = grower.requests[state.request], space.job_totals
    rules.output, rules.key, rules.sample_key = request.output, request.key, request.sample_key
    max_abs = table.train.max_abs[rules.output :]
    if len(table.split_pairs) < len(table.train.pairs):
        if not state.sketches_ahead:
            state.sketch_key = rules.key
            run_row_job(table, space, int64(workspace.SKETCH), len(space.scratch.counters))
        max_abs = space.scales[:1]
        collect_max_abs(grower.max_abs, len(table.train.pairs), max_abs)
    begin_tree(rules, max_abs[0])
    choose_tree_features(len(table.features), rules, grower.in_tree)
    select_members(table.features, grower.in_order, grower.in_tree, space.allowed, space.members, space.spans)

    totals[workspace.GRADIENT] = totals[workspace.HESSIAN] = 0
    state.n_splits = state.n_sets = state.n_open = state.n_free = state.smaller = 0
    state.larger, state.n_slots = -1, len(space.scratch.counters) - 1
    _allocate_histogram(space, grower, n_rows)
    _run_picking_job(table, space, int64(workspace.ROOT), n_rows)
    root.gradient, root.hessian_sum = totals[workspace.GRADIENT], totals[workspace.HESSIAN]
    root.key, root.depth = rules.key, 0
    for word in range(grower.leaf_groups.shape[1]):
        grower.leaf_groups[0, word] = -1
    root.start, root.stop, root.lower, root.upper = 0, totals[N_PICKED], -np.inf, np.inf
    request.n_sampled, request.depth = totals[N_PICKED], 0
    for i in range(totals[N_PICKED] if len(grower.ordered_rows) else 0):
        grower.ordered_rows[i] = space.picked_rows[i]


@inline
def _order_rows(
    train: ScoreArrays, f: int, space: TreeWorkspace, grower: GrowerState, left: Record, right: Record
) -> None:
    """Divide the ordered rows of a leaf that feature `f` has split."""
    rows, codes = grower.ordered_rows[left.start : left.stop], space.leaf_of  # which a large tree leaves free
    if len(train.codes):
        codes = train.codes[f]
    else:
        fill_column(train.stored, f, int64(0), len(train.target), codes)
    middle = left.start + partition(rows, codes, grower.goes_left, space.picked_rows)
    right.start, right.stop, left.stop = middle, left.stop, middle


@inline
def _pick_ordered_rows(space: TreeWorkspace, grower: GrowerState) -> None:
    smaller = space.leaves[space.state.smaller]
    rows = grower.ordered_rows[smaller.start : smaller.stop]
    gather(rows, space.quantised, int64(0), space.picked_gradients)
    for i in range(len(rows)):
        space.picked_rows[i] = rows[i]
    space.job_totals[N_PICKED] = len(rows)


@inline
def _split_leaf(
    table: BinnedTable, space: TreeWorkspace, grower: GrowerState, best: Record, chosen: int
) -> None:
    """Make a split. `smaller` is then -1, unless its children may be split in turn."""
    state, rules, k = space.state, space.rules[0], space.state.n_splits
    left, right, split = space.leaves[chosen], space.leaves[k + 1], best[chosen]
    feature, at, goes_left = table.features[split.feature], state.request, grower.goes_left
    scratch = space.scratch.sums[0], space.scratch.orders[0], space.scratch.scores[0]
    sums = space.histograms[left.slot]
    if feature.group >= len(table.groups):
        sums = space.scratch.histogram[0]
        cumulate(listed_sums(space, left.slot), feature, left, rules, sums)
    left_sums = resolve_split(sums, feature, left, rules, scratch, split, goes_left)
    write_split(split, chosen, feature, goes_left, space.splits[at, k], space.sets[at], state.n_sets)
    make_children(left, right, left_sums, feature.direction, rules)
    pass_down(grower.leaf_groups, chosen, k + 1, grower.feature_groups, split.feature)
    right.slot, right.narrow = left.slot, left.narrow  # the larger child keeps these
    is_last = k + 1 == space.splits.shape[1]
    grower.gains[at, k] = split.gain * rules.gain_unit
    grower.requests[at].depth = max(grower.requests[at].depth, left.depth)
    state.n_splits, state.n_open = k + 1, 0 if is_last else state.n_open
    state.n_sets += feature.is_category

    n_left, n_right = count_of(left.hessian_sum, rules), count_of(right.hessian_sum, rules)
    state.smaller, state.larger = (chosen, k + 1) if n_left <= n_right else (k + 1, chosen)
    if is_last or not (can_split(left, rules) or can_split(right, rules)):
        _free_histogram(state, grower, left.slot)
        state.smaller, state.by_rows, space.job_totals[N_PICKED] = -1, 0, 0
    elif len(grower.ordered_rows):
        _order_rows(table.train, split.feature, space, grower, left, right)


@inline
def split_best_leaf(table: BinnedTable, space: TreeWorkspace, grower: GrowerState, best: Record) -> None:
    """Split the next leaf and pick its smaller child's rows; or its own, if it has lost its histogram."""
    state, rules, n_rows = space.state, space.rules[0], 0
    chosen = _take_next_leaf(space.leaves, best, grower.open_leaves, state.n_open, rules.max_leaves < 0)
    state.n_open -= 1
    if space.leaves[chosen].slot >= 0:
        _split_leaf(table, space, grower, best, chosen)
    else:  # picking applies the latest split again, which moves no row
        state.smaller, state.larger = chosen, -1
    if state.smaller >= 0:
        n_rows = int(count_of(space.leaves[state.smaller].hessian_sum, rules) / rules.count_scale)
        _allocate_histogram(space, grower, n_rows)
    if not len(grower.ordered_rows):
        _run_picking_job(table, space, int64(workspace.PICK), n_rows)
    elif state.smaller >= 0:
        _pick_ordered_rows(space, grower)


@inline
def search_new_leaves(table: BinnedTable, space: TreeWorkspace, grower: GrowerState, best: Record) -> None:
    """Complete the histograms of the root or of two new leaves, and queue those that have a split."""
    state, rules, n_parts = space.state, space.rules[0], space.spans.size - len(space.spans)
    n_leaves = 2 if state.larger >= 0 else 1
    for child in range(n_leaves):
        new_leaf = space.leaves[state.larger if child else state.smaller]
        prepare(new_leaf, rules)
        if grower.leaf_groups.size:
            groups, allowed = (
                grower.leaf_groups[state.larger if child else state.smaller],
                space.allowed[child],
            )
            choose_permitted_features(grower.in_tree, grower.feature_groups, groups, new_leaf, rules, allowed)
        elif rules.n_per_split < len(grower.in_tree):
            choose_split_features(grower.in_tree, new_leaf, rules, space.allowed[child])
    n_threads = len(space.scratch.counters)
    for found in space.found[: 2 * n_threads]:
        found.gain = 0.0
    run_job(table, space, workspace.SEARCH if state.by_rows else workspace.BUILD, n_parts)
    for thread in range(n_threads if state.by_rows else 0):
        space.scratch.counters[thread, workspace.HAS_PARTIAL] = 0

    for child in range(n_leaves):
        leaf = state.larger if child else state.smaller
        top = best[leaf]
        top.gain = 0.0
        for thread in range(n_threads):
            found = space.found[2 * thread + child]
            if is_better(found.gain, found.feature, top):
                top.gain, top.feature = found.gain, found.feature
                top.cut, top.missing_left = found.cut, found.missing_left
        if top.gain:
            grower.open_leaves[state.n_open] = leaf
            state.n_open += 1
        else:
            _free_histogram(state, grower, space.leaves[leaf].slot)
    while rules.max_leaves > 0 and state.n_open > space.splits.shape[1] - state.n_splits:
        _close_worst_leaf(space, grower, best)
