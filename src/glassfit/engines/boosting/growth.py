"""Leaf-wise growth: split the leaf of highest gain, again and again.

A whole tree grows in compiled code. The leader decides; the heavy steps are jobs that it shares
with its team. Only the smaller child's histogram is built, and the larger's is what remains.
"""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting import trees
from glassfit.engines.boosting.histogram import LOOK_AHEAD, build, combine, cumulate
from glassfit.engines.boosting.partition import copy_entries, partition
from glassfit.engines.boosting.records import Record
from glassfit.engines.boosting.splitting import beget, can_split, search, settle
from glassfit.engines.boosting.ticks import make_entries
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints
from glassfit.runtime.compile import inline, loop, routine
from glassfit.runtime.hashing import draw
from glassfit.runtime.team import fetch_add, finish_task, next_task, post

CHUNK = 4096  # rows in one task of making entries or of partitioning
_PART_ROWS = 16384  # the fewest rows worth a partial histogram
_CELLS_PER_CALL = 2**28  # then Python gets a turn, to notice Ctrl-C

_ENTER, _PARTITION, _BUILD, _SEARCH = range(4)
# Places in `Workspace.state`: the job in hand, what its tasks add up, and the tree so far.
_JOB, _SMALLER, _LARGER, _N_PARTS, _FEATURE, LINGER = range(6)
_FRONT, _BACK, _GRADIENT, _MASS = range(8, 12)
N_SPLITS, N_SETS, _N_OPEN, _N_FREE, N_SLOTS, N_ROWS = range(16, 22)
STATE_SIZE = 24


class Table(NamedTuple):
    """The training rows. `columns` is (feature, row); `groups` holds the same codes row by row, for
    `group_width` features at a time. `pairs` is (output, row, gradient and hessian)."""

    columns: Bytes
    groups: Bytes
    group_width: int
    features: Record
    pairs: Floats
    weight: Floats
    sampled: Bytes


class Workspace(NamedTuple):
    board: Ints
    state: Ints
    rules: Record
    leaves: Record
    found: Record  # the best split of each (group, child), then of each leaf
    wanted: Ints  # a bit for each feature of a group: (in this tree, for the smaller child, for the larger)
    goes_left: Bytes
    entries: Ints  # two sides, which a leaf's entries swap at each split
    fine: Ints
    histograms: Ints  # the first `max_parts - 1` slots hold partial sums
    max_parts: int
    chunks: Ints  # from here on, a row a thread
    tallies: Ints
    sums: Ints
    orders: Int32s


class Growing(NamedTuple):
    """The tree so far, the leaves that could still be split, and the histogram slots given back."""

    splits: Int32s
    sets: Bytes
    gains: Floats
    open_leaves: Ints
    free_slots: Ints


@routine
def _serve(table: Table, space: Workspace, thread: int) -> None:
    """Do tasks: the leader until the posted job is done, a helper until the session ends."""
    state, rules, chunk = space.state, space.rules[0], space.chunks[thread]
    n_groups, width = len(table.groups), table.group_width
    while True:
        task = next_task(space.board, thread == 0, state[LINGER])
        if task < 0:
            return
        job, leaf = state[_JOB], space.leaves[state[_SMALLER]]
        if job == _ENTER:
            rows = slice(task * CHUNK, (task + 1) * CHUNK)
            pairs = table.pairs[rules.output, task * CHUNK : (task + 1) * CHUNK]
            n, gradient, mass = make_entries(
                pairs, table.weight[rows], table.sampled[rows], task * CHUNK, rules, space.fine, chunk
            )
            copy_entries(chunk[:n], space.entries[0, fetch_add(state, _FRONT, n) :])
            fetch_add(state, _GRADIENT, gradient)
            fetch_add(state, _MASS, mass)
        elif job == _PARTITION:
            first = leaf.start + task * CHUNK
            n, target = min(CHUNK, leaf.stop - first), space.entries[1 - leaf.side]
            n_left = partition(
                space.entries[leaf.side, first:], n, table.columns[state[_FEATURE]], space.goes_left, chunk
            )
            copy_entries(chunk[:n_left], target[fetch_add(state, _FRONT, n_left) :])
            copy_entries(chunk[n_left:n], target[fetch_add(state, _BACK, n_left - n) + n_left - n :])
        else:
            part, group, n_parts = task // n_groups, task % n_groups, state[_N_PARTS]
            features, wanted = table.features[group * width : (group + 1) * width], space.wanted[0, group]
            if job == _BUILD and wanted:
                n = leaf.stop - leaf.start
                entries = space.entries[
                    leaf.side,
                    leaf.start + n * part // n_parts : leaf.start + n * (part + 1) // n_parts + LOOK_AHEAD,
                ]
                out = space.histograms[part - 1 if part else leaf.slot]
                build(
                    table.groups[group],
                    features,
                    wanted,
                    entries,
                    space.fine,
                    rules,
                    space.tallies[thread],
                    out,
                )
            if job == _SEARCH or n_parts == 1:
                _search_group(table.features, group, width, space, thread)
        finish_task(space.board)


@inline
def _search_group(features: Record, group: int, width: int, space: Workspace, thread: int) -> None:
    """Complete one group's histograms for both children, and find each child's best split in it."""
    state, rules, sums, order = space.state, space.rules[0], space.sums[thread], space.orders[thread]
    smaller = space.histograms[space.leaves[state[_SMALLER]].slot]
    space.found[2 * group].gain = space.found[2 * group + 1].gain = 0.0
    for k in range(width):
        if not space.wanted[0, group] >> k & 1:
            continue
        f = group * width + k
        for part in range(state[_N_PARTS] - 1):
            combine(smaller, space.histograms[part], features[f], False)
        cumulate(smaller, features[f])
        for child in range(2 if state[_LARGER] >= 0 else 1):
            leaf = space.leaves[state[_SMALLER + child]]
            histogram = space.histograms[leaf.slot]
            if child:
                combine(histogram, smaller, features[f], True)
            if space.wanted[1 + child, group] >> k & 1:
                search(histogram, features, f, leaf, rules, sums, order, space.found[2 * group + child])


@inline
def choose_features(in_tree: Ints, n_in_tree: int, leaf: Record, rules: Record, out: Ints) -> None:
    """The features that a leaf's split may use: `n_per_split` of the tree's, by selection sampling."""
    needed, remaining = rules.n_per_split if can_split(leaf, rules) else 0, n_in_tree
    for group in range(len(in_tree)):
        chosen, offered = 0, in_tree[group]
        while offered and needed:
            bit = offered & -offered
            taken = needed == remaining or draw(leaf.key, remaining) * remaining < needed
            chosen, needed = chosen | bit * taken, needed - taken
            offered, remaining = offered ^ bit, remaining - 1
        out[group] = chosen


@inline
def note_split(
    split: Record,
    leaf: int,
    is_category: int,
    goes_left: Bytes,
    k: int,
    n_sets: int,
    splits: Int32s,
    sets: Bytes,
) -> None:
    splits[k, trees.LEAF], splits[k, trees.FEATURE] = leaf, split.feature
    splits[k, trees.KIND] = trees.CATEGORY if is_category else trees.MISSING_RIGHT - split.missing_left
    splits[k, trees.CUT] = n_sets if is_category else split.cut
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
def _take_slot(state: Ints, free_slots: Ints) -> int:
    if state[_N_FREE]:
        state[_N_FREE] -= 1
        return free_slots[state[_N_FREE]]  # type: ignore[no-any-return]
    state[N_SLOTS] += 1
    return state[N_SLOTS] - 1  # type: ignore[no-any-return]


@inline
def _file_leaf(leaf: int, slot: int, found: Record, best: Record, state: Ints, tree: Growing) -> None:
    """Keep the best of the groups' splits for a leaf and open it; or else give its histogram back."""
    best.gain = 0.0
    for candidate in found:
        if candidate.gain > best.gain:
            best.gain, best.feature = candidate.gain, candidate.feature
            best.cut, best.missing_left = candidate.cut, candidate.missing_left
    if best.gain:
        tree.open_leaves[state[_N_OPEN]] = leaf
        state[_N_OPEN] += 1
    else:
        tree.free_slots[state[_N_FREE]] = slot
        state[_N_FREE] += 1


@loop
def grow(table: Table, space: Workspace, tree: Growing, n_in_tree: int, thread: int) -> bool:
    """Grow one tree, or help to. The leader, thread 0, returns whether the tree is complete; if not,
    it is called again. A new tree begins with `state[N_SPLITS]` at -1."""
    if thread:
        _serve(table, space, thread)
        return True
    state, rules, leaves, n_groups = space.state, space.rules[0], space.leaves, len(table.groups)
    best, cells = space.found[2 * n_groups :], 0
    while cells < _CELLS_PER_CALL:
        k = state[N_SPLITS]
        if k < 0:
            state[_JOB] = _ENTER
            state[_FRONT] = state[_GRADIENT] = state[_MASS] = state[N_SETS] = state[_N_OPEN] = state[
                _N_FREE
            ] = 0
            post(space.board, -(-table.pairs.shape[1] // CHUNK))
            _serve(table, space, thread)
            root, state[N_SLOTS], state[N_ROWS] = leaves[0], space.max_parts - 1, state[_FRONT]
            root.start, root.stop, root.side, root.depth, root.key = 0, state[_FRONT], 0, 0, rules.key
            root.gradient, root.mass, root.lower, root.upper = state[_GRADIENT], state[_MASS], -np.inf, np.inf
            state[N_SPLITS], smaller, larger = 0, 0, -1
        else:
            if not state[_N_OPEN]:
                return True
            chosen = _take_next_leaf(leaves, best, tree.open_leaves, state[_N_OPEN], rules.max_leaves < 0)
            left, right, split, slot = leaves[chosen], leaves[k + 1], best[chosen], leaves[chosen].slot
            feature = table.features[split.feature]
            gradient, mass = settle(
                space.histograms[slot],
                feature,
                left,
                rules,
                space.sums[0],
                space.orders[0],
                split,
                space.goes_left,
            )
            note_split(
                split, chosen, feature.is_category, space.goes_left, k, state[N_SETS], tree.splits, tree.sets
            )
            tree.gains[k], state[N_SPLITS] = split.gain, k + 1
            state[N_SETS] += feature.is_category
            state[_N_OPEN] -= 1
            if k + 2 == rules.max_leaves or k + 1 == len(tree.gains):
                return True
            beget(left, right, gradient, mass, feature.direction, rules)
            if not (can_split(left, rules) or can_split(right, rules)):
                tree.free_slots[state[_N_FREE]] = slot
                state[_N_FREE] += 1
                continue

            n, middle = left.stop - left.start, left.start
            if n < _PART_ROWS // 2 or len(space.chunks) == 1:
                source, target = space.entries[left.side, middle:], space.entries[1 - left.side, middle:]
                middle += partition(source, n, table.columns[split.feature], space.goes_left, target)
            else:
                state[_JOB], state[_SMALLER], state[_FEATURE] = _PARTITION, chosen, split.feature
                state[_FRONT], state[_BACK] = left.start, left.stop
                post(space.board, -(-n // CHUNK))
                _serve(table, space, thread)
                middle = state[_FRONT]
            right.start, right.stop, left.stop = middle, left.stop, middle
            left.side = right.side = 1 - left.side
            smaller, larger = (chosen, k + 1) if 2 * (middle - left.start) <= n else (k + 1, chosen)
            leaves[larger].slot = slot

        n = leaves[smaller].stop - leaves[smaller].start
        leaves[smaller].slot, n_parts = (
            _take_slot(state, tree.free_slots),
            max(1, min(space.max_parts, n // _PART_ROWS)),
        )
        state[_SMALLER], state[_LARGER], state[_N_PARTS] = smaller, larger, n_parts
        for child in range(2 if larger >= 0 else 1):
            choose_features(
                space.wanted[0], n_in_tree, leaves[state[_SMALLER + child]], rules, space.wanted[1 + child]
            )
        for job in range(_BUILD, _SEARCH + (n_parts > 1)):
            state[_JOB] = job
            post(space.board, n_groups * (n_parts if job == _BUILD else 1))
            _serve(table, space, thread)
        for child in range(2 if larger >= 0 else 1):
            leaf = state[_SMALLER + child]
            _file_leaf(
                leaf, leaves[leaf].slot, space.found[child : 2 * n_groups : 2], best[leaf], state, tree
            )
        cells += (n + 256) * n_in_tree
    return False
