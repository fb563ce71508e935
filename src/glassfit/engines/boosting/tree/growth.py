"""Leaf-wise growth: split the leaf of highest gain, again and again.

Trees grow in compiled code, several to a call. The leader decides; the heavy steps are jobs that it shares
with its team. Only the smaller child's histogram is built, and the larger's is what remains.
"""

import numpy as np

from glassfit.engines.boosting.features.layout import select_members
from glassfit.engines.boosting.model import trees
from glassfit.engines.boosting.tree.finishing import finish_tree, take_peaks
from glassfit.engines.boosting.tree.gain import count_of, prepare
from glassfit.engines.boosting.tree.partition import gather, partition
from glassfit.engines.boosting.tree.quantisation import PACKED_ROWS
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.rules import begin_tree
from glassfit.engines.boosting.tree.sampling import choose_split_features, choose_tree_features
from glassfit.engines.boosting.tree.splitting import beget, can_split, outranks, settle
from glassfit.engines.boosting.tree.tasks import serve, share, share_rows
from glassfit.engines.boosting.tree.workspace import (
    BUILD,
    BY_ROWS,
    CELLS,
    FEWEST_BY_ROWS,
    FINISHES,
    GRADIENT,
    LARGER,
    MASS,
    N_FREE,
    N_GROWN,
    N_OPEN,
    N_ORDERED,
    N_PICKED,
    N_SETS,
    N_SLOTS,
    N_SPLITS,
    PICK,
    ROOT,
    SEARCH,
    SKETCH,
    SMALLER,
    TALLIED,
    BinnedTable,
    GrowerState,
    TreeWorkspace,
)
from glassfit.runtime.arrays import Bytes, Int32s, Ints
from glassfit.runtime.jit.compile import inline, loop
from glassfit.runtime.jit.vector import get, int64, put

_SPAN_ROWS = 2**15  # the most rows in a task that only scans them
_SPAN_PICKS = 3800  # rows picked in a task that tallies them: nearly always one flush's worth
_CELLS_PER_CALL = 2**28  # then Python gets a turn, to notice Ctrl-C


@inline
def note_split(
    split: Record, leaf: int, is_category: int, goes_left: Bytes, out: Int32s, sets: Bytes, n_sets: int
) -> None:
    """Write a settled split to `out` in a tree's form, with its set, if any, in row `n_sets`."""
    out[trees.LEAF], out[trees.FEATURE] = leaf, split.feature
    out[trees.KIND] = trees.CATEGORY if is_category else trees.MISSING_RIGHT - split.missing_left
    out[trees.CUT] = n_sets if is_category else split.cut
    for byte in range(32 * is_category):
        bits = 0
        for bit in range(8):
            bits |= goes_left[8 * byte + bit] << bit
        sets[n_sets, byte] = bits


@inline
def _take_next_leaf(leaves: Record, best: Record, open_leaves: Ints, n_open: int, unlimited: bool) -> int:
    """The open leaf of highest gain; the lower number wins a tie. With no limit on leaves the order
    changes nothing, and taking the lightest keeps few histograms alive."""
    at, top = 0, -np.inf
    for i in range(n_open):
        leaf = open_leaves[i]
        priority = -float(leaves[leaf].mass) if unlimited else best[leaf].gain
        if priority > top or (priority == top and leaf < open_leaves[at]):
            at, top = i, priority
    chosen: int = open_leaves[at]
    open_leaves[at] = open_leaves[n_open - 1]
    return chosen


@inline
def _push(stack: Ints, state: Ints, size: int, value: int) -> None:
    stack[state[size]] = value
    state[size] += 1


@inline
def _make_room(space: TreeWorkspace, ledger: GrowerState, n_rows: int) -> None:
    """Give the smaller leaf, which has about `n_rows`, a slot, and decide how it will be tallied."""
    state, leaf = space.state, space.leaves[space.state[SMALLER]]
    if not state[N_FREE]:
        _push(ledger.free_slots, state, N_FREE, state[N_SLOTS])
        state[N_SLOTS] += 1
    state[N_FREE] -= 1
    leaf.slot, leaf.narrow = ledger.free_slots[state[N_FREE]], space.rules[0].packed and n_rows <= PACKED_ROWS
    state[BY_ROWS], state[N_PICKED] = n_rows >= state[FEWEST_BY_ROWS], 0


@inline
def _share_picking(table: BinnedTable, space: TreeWorkspace, job: int, n_rows: int) -> None:
    """The threads get equal numbers of spans, so that each meets the same rows again."""
    n_threads = len(space.desks.notes)
    n_spans = n_rows // _SPAN_PICKS if space.state[BY_ROWS] else len(space.leaf_of) // _SPAN_ROWS
    share_rows(table, space, job, n_threads * min(n_spans // n_threads + 1, 16))


@inline
def _begin_tree(table: BinnedTable, space: TreeWorkspace, ledger: GrowerState) -> None:
    state, rules, root, n_rows = space.state, space.rules[0], space.leaves[0], len(table.train.target)
    order = ledger.orders[state[N_GROWN]]
    rules.output, rules.key, rules.sample_key = order.output, order.key, order.sample_key
    peaks = table.train.peaks[rules.output :]
    if len(table.guide) < len(table.train.pairs):
        share_rows(table, space, int64(SKETCH), len(space.desks.notes))
        peaks = space.scales[:1]
        take_peaks(space, peaks)
    begin_tree(rules, peaks[0])
    choose_tree_features(len(table.features), rules, ledger.in_tree)
    select_members(table.features, ledger.in_order, ledger.in_tree, space.allowed, space.members, space.spans)

    for place in (GRADIENT, MASS, N_SPLITS, N_SETS, N_OPEN, N_FREE, SMALLER):
        state[place] = 0
    state[LARGER], state[N_SLOTS] = -1, len(space.desks.notes) - 1
    _make_room(space, ledger, n_rows)
    _share_picking(table, space, int64(ROOT), n_rows)
    root.gradient, root.mass, root.key, root.depth = state[GRADIENT], state[MASS], rules.key, 0
    root.start, root.stop, root.lower, root.upper = 0, state[N_PICKED], -np.inf, np.inf
    order.n_sampled, order.depth = state[N_PICKED], 0
    for i in range(state[N_PICKED] if len(ledger.ordered_rows) else 0):
        ledger.ordered_rows[i] = space.picked_rows[i]


@inline
def _pick_ordered_rows(
    codes: Bytes, space: TreeWorkspace, ledger: GrowerState, left: Record, right: Record
) -> None:
    rows = ledger.ordered_rows[left.start : left.stop]
    middle = left.start + partition(rows, codes, ledger.goes_left, space.picked_rows)
    right.start, right.stop, left.stop = middle, left.stop, middle
    smaller = space.leaves[space.state[SMALLER]]
    rows = ledger.ordered_rows[smaller.start : smaller.stop]
    gather(rows, space.words, int64(0), space.picked_words)
    for i in range(len(rows)):
        space.picked_rows[i] = rows[i]
    space.state[N_PICKED] = len(rows)


@inline
def _split_best_leaf(table: BinnedTable, space: TreeWorkspace, ledger: GrowerState, best: Record) -> None:
    """Make a split. If its children may be split in turn, pick the smaller's rows; else `SMALLER` is -1."""
    state, rules, k = space.state, space.rules[0], space.state[N_SPLITS]
    chosen = _take_next_leaf(space.leaves, best, ledger.open_leaves, state[N_OPEN], rules.max_leaves < 0)
    left, right, split = space.leaves[chosen], space.leaves[k + 1], best[chosen]
    feature, sums, order = table.features[split.feature], space.desks.sums[0], space.desks.orders[0]
    gradient, mass = settle(
        space.histograms[left.slot], feature, left, rules, sums, order, split, ledger.goes_left
    )
    note_split(
        split, chosen, feature.is_category, ledger.goes_left, space.splits[k], space.sets, state[N_SETS]
    )
    beget(left, right, gradient, mass, feature.direction, rules)
    right.slot, right.narrow = left.slot, left.narrow  # the larger child keeps these
    is_last = k + 1 == len(space.splits)
    ledger.gains[state[N_GROWN], k] = split.gain * rules.gain_unit
    order = ledger.orders[state[N_GROWN]]
    order.depth = max(order.depth, left.depth)
    state[N_SPLITS], state[N_OPEN] = k + 1, 0 if is_last else state[N_OPEN] - 1
    state[N_SETS] += feature.is_category

    n_left, n_right = count_of(left.mass, rules), count_of(right.mass, rules)
    state[SMALLER], state[LARGER] = (chosen, k + 1) if n_left <= n_right else (k + 1, chosen)
    n_rows = int(min(n_left, n_right) / rules.count_scale)
    if is_last or not (can_split(left, rules) or can_split(right, rules)):
        _push(ledger.free_slots, state, N_FREE, left.slot)
        state[SMALLER], state[BY_ROWS], state[N_PICKED] = -1, 0, 0
    else:
        _make_room(space, ledger, n_rows)
    if not len(ledger.ordered_rows):
        _share_picking(table, space, int64(PICK), n_rows)
    elif state[SMALLER] >= 0:
        _pick_ordered_rows(table.train.codes[split.feature], space, ledger, left, right)


@inline
def _search_new_leaves(table: BinnedTable, space: TreeWorkspace, ledger: GrowerState, best: Record) -> None:
    """Complete the histograms of the root or of two new leaves, and open those that have a split."""
    state, rules, n_parts = space.state, space.rules[0], space.spans.size - len(space.spans)
    n_leaves = 2 if state[LARGER] >= 0 else 1
    for child in range(n_leaves):
        prepare(space.leaves[state[SMALLER + child]], rules)
        if rules.n_per_split < len(ledger.in_tree):
            choose_split_features(
                ledger.in_tree, space.leaves[state[SMALLER + child]], rules, space.allowed[child]
            )
    share(table, space, SEARCH if state[BY_ROWS] else BUILD, n_parts)
    for thread in range(len(space.desks.notes) if state[BY_ROWS] else 0):
        space.desks.notes[thread, TALLIED] = 0

    for child in range(n_leaves):
        leaf = state[SMALLER + child]
        top = best[leaf]
        top.gain = 0.0
        for part in range(n_parts):
            found = space.found[2 * part + child]
            if outranks(found.gain, found.feature, top):
                top.gain, top.feature = found.gain, found.feature
                top.cut, top.missing_left = found.cut, found.missing_left
        if top.gain:
            _push(ledger.open_leaves, state, N_OPEN, leaf)
        else:
            _push(ledger.free_slots, state, N_FREE, space.leaves[leaf].slot)


@inline
def _end_tree(table: BinnedTable, space: TreeWorkspace, ledger: GrowerState) -> None:
    state, at = space.state, space.state[N_GROWN]
    ledger.orders[at].n_splits, ledger.orders[at].n_sets = state[N_SPLITS], state[N_SETS]
    for i in range(4 * state[N_SPLITS]):
        put(ledger.splits[at], i, get(space.splits, i))
    for i in range(32 * state[N_SETS]):
        put(ledger.sets[at], i, get(space.sets, i))
    if state[FINISHES] and not finish_tree(table, space, ledger):
        state[N_ORDERED] = at + 1
    state[N_GROWN], state[N_SPLITS], state[SMALLER], state[N_PICKED] = at + 1, -1, -1, 0


@loop
def grow(table: BinnedTable, space: TreeWorkspace, ledger: GrowerState, thread: int) -> bool:
    """Grow the trees that are ordered, or help to. The leader, thread 0, returns whether they are
    complete; if not, it is called again. A new tree begins with `state[N_SPLITS]` at -1."""
    if thread:
        serve(table, space, thread)
        return True
    state, best, work = space.state, space.found[-len(space.leaves) :], 0
    while work < _CELLS_PER_CALL and state[N_GROWN] < state[N_ORDERED]:
        if state[N_SPLITS] < 0:
            _begin_tree(table, space, ledger)
        elif state[N_OPEN]:
            _split_best_leaf(table, space, ledger, best)
        else:
            _end_tree(table, space, ledger)
        if state[SMALLER] >= 0:
            _search_new_leaves(table, space, ledger, best)
        space.desks.notes[0, CELLS] += state[N_PICKED] * len(ledger.in_tree)
        work += (state[N_PICKED] + 1024) * len(ledger.in_tree) + len(space.leaf_of) // 16
    return state[N_GROWN] == state[N_ORDERED]  # type: ignore[no-any-return]
