"""Leaf-wise growth: split the leaf of highest gain, again and again.

A whole tree grows in compiled code. The leader decides; the heavy steps are jobs that it shares
with its team. Only the smaller child's histogram is built, and the larger's is what remains.
"""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting import trees
from glassfit.engines.boosting.partition import gather, partition
from glassfit.engines.boosting.records import Record
from glassfit.engines.boosting.splitting import beget, can_split, count_of, outranks, settle
from glassfit.engines.boosting.workspace import (
    BUILD,
    CELLS,
    CHUNK,
    GRADIENT,
    JOB,
    LARGER,
    MASS,
    N_FREE,
    N_OPEN,
    N_PARTS,
    N_PICKED,
    N_SETS,
    N_SLOTS,
    N_SPLITS,
    PICK,
    SEARCH,
    SMALLER,
    WORDS,
    Table,
    Workspace,
    serve,
)
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints
from glassfit.runtime.compile import inline, loop
from glassfit.runtime.hashing import draw
from glassfit.runtime.team import post
from glassfit.runtime.vector import int64

_PART_ROWS = 16384  # the fewest rows worth a partial histogram
_CELLS_PER_CALL = 2**28  # then Python gets a turn, to notice Ctrl-C


class Ledger(NamedTuple):
    """What only the leader touches."""

    gains: Floats
    open_leaves: Ints  # those that could still be split
    free_slots: Ints
    in_tree: Ints  # the features that this tree may use
    goes_left: Bytes
    ordered_rows: Int32s  # empty unless the tree is too large for `Workspace.leaf_of`


@inline
def choose_features(in_tree: Ints, leaf: Record, rules: Record, allowed: Bytes) -> None:
    """Mark the `n_per_split` of the tree's features that a leaf's split may use: selection sampling."""
    needed = rules.n_per_split
    for at in range(len(in_tree)):
        taken = draw(leaf.key, at) * (len(in_tree) - at) < needed
        allowed[in_tree[at]] = taken
        needed -= taken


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
def _begin_tree(table: Table, space: Workspace, ledger: Ledger) -> None:
    state, root = space.state, space.leaves[0]
    state[JOB], state[SMALLER], state[LARGER], state[N_SLOTS] = WORDS, 0, -1, space.max_parts - 1
    state[N_PICKED] = state[GRADIENT] = state[MASS] = state[N_SPLITS] = state[N_SETS] = state[N_OPEN] = state[
        N_FREE
    ] = 0
    post(space.board, -(-table.pairs.shape[1] // CHUNK))
    serve(table, space, int64(0))
    root.gradient, root.mass, root.key, root.depth = state[GRADIENT], state[MASS], space.rules[0].key, 0
    root.start, root.stop, root.lower, root.upper = 0, state[N_PICKED], -np.inf, np.inf
    for i in range(state[N_PICKED] if len(ledger.ordered_rows) else 0):
        ledger.ordered_rows[i] = space.picked_rows[i]


@inline
def _split_best_leaf(table: Table, space: Workspace, ledger: Ledger, best: Record) -> None:
    """Make a split. If its children may be split in turn, pick the smaller's rows; else `SMALLER` is -1."""
    state, rules, k = space.state, space.rules[0], space.state[N_SPLITS]
    chosen = _take_next_leaf(space.leaves, best, ledger.open_leaves, state[N_OPEN], rules.max_leaves < 0)
    left, right, split, slot = (
        space.leaves[chosen],
        space.leaves[k + 1],
        best[chosen],
        space.leaves[chosen].slot,
    )
    feature, goes_left = table.features[split.feature], ledger.goes_left
    gradient, mass = settle(
        space.histograms[slot], feature, left, rules, space.sums[0], space.orders[0], split, goes_left
    )
    note_split(split, chosen, feature.is_category, goes_left, space.splits[k], space.sets, state[N_SETS])
    beget(left, right, gradient, mass, feature.direction, rules)
    ledger.gains[k], state[N_SPLITS], state[N_SETS] = split.gain, k + 1, state[N_SETS] + feature.is_category
    state[N_OPEN] = state[N_OPEN] - 1 if k + 1 < len(ledger.gains) else 0

    left_is_smaller = count_of(left.mass, rules) <= count_of(right.mass, rules)
    smaller, state[LARGER] = (chosen, k + 1) if left_is_smaller else (k + 1, chosen)
    space.leaves[state[LARGER]].slot = slot
    if k + 1 == len(ledger.gains) or not (can_split(left, rules) or can_split(right, rules)):
        _push(ledger.free_slots, state, N_FREE, slot)
        smaller = -1
    state[JOB], state[SMALLER], state[N_PICKED] = PICK, smaller, 0
    if not len(ledger.ordered_rows):
        post(space.board, -(-table.pairs.shape[1] // CHUNK))
        serve(table, space, int64(0))
    elif smaller >= 0:
        rows = ledger.ordered_rows[left.start : left.stop]
        middle = left.start + partition(rows, table.codes[split.feature], goes_left, space.picked_rows)
        right.start, right.stop, left.stop = middle, left.stop, middle
        rows = ledger.ordered_rows[space.leaves[smaller].start : space.leaves[smaller].stop]
        gather(rows, space.words, int64(0), space.picked_rows, space.picked_words)
        state[N_PICKED] = len(rows)


@inline
def _search_new_leaves(table: Table, space: Workspace, ledger: Ledger, best: Record) -> None:
    """Build the histograms of the root or of two new leaves, and open those that have a split."""
    state, rules, n_groups = space.state, space.rules[0], len(table.groups)
    if not state[N_FREE]:
        _push(ledger.free_slots, state, N_FREE, state[N_SLOTS])
        state[N_SLOTS] += 1
    state[N_FREE] -= 1
    space.leaves[state[SMALLER]].slot = ledger.free_slots[state[N_FREE]]
    n_leaves = 2 if state[LARGER] >= 0 else 1
    for child in range(n_leaves if rules.n_per_split < len(ledger.in_tree) else 0):
        choose_features(ledger.in_tree, space.leaves[state[SMALLER + child]], rules, space.allowed[child])

    state[N_PARTS] = n_parts = max(1, min(space.max_parts, state[N_PICKED] // _PART_ROWS))
    for job in range(BUILD, SEARCH + (n_parts > 1)):
        state[JOB] = job
        post(space.board, n_groups * (n_parts if job == BUILD else 1))
        serve(table, space, int64(0))

    for child in range(n_leaves):
        leaf = state[SMALLER + child]
        top = best[leaf]
        top.gain = 0.0
        for group in range(n_groups):
            found = space.found[2 * group + child]
            if outranks(found.gain, found.feature, top):
                top.gain, top.feature, top.cut, top.missing_left = (
                    found.gain,
                    found.feature,
                    found.cut,
                    found.missing_left,
                )
        if top.gain:
            _push(ledger.open_leaves, state, N_OPEN, leaf)
        else:
            _push(ledger.free_slots, state, N_FREE, space.leaves[leaf].slot)


@loop
def grow(table: Table, space: Workspace, ledger: Ledger, thread: int) -> bool:
    """Grow one tree, or help to. The leader, thread 0, returns whether the tree is complete; if not,
    it is called again. A new tree begins with `state[N_SPLITS]` at -1."""
    if thread:
        serve(table, space, thread)
        return True
    state, best, work = space.state, space.found[2 * len(table.groups) :], 0
    while work < _CELLS_PER_CALL:
        if state[N_SPLITS] < 0:
            _begin_tree(table, space, ledger)
        elif state[N_OPEN]:
            _split_best_leaf(table, space, ledger, best)
        else:
            return True
        if state[SMALLER] >= 0:
            _search_new_leaves(table, space, ledger, best)
        space.clocks[0, CELLS] += state[N_PICKED] * len(ledger.in_tree)
        work += (state[N_PICKED] + 1024) * len(ledger.in_tree) + len(space.leaf_of) // 16
    return False
