"""The memory in which a tree grows, shared by the team that grows it."""

import math
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.model.trees import MOST_SWEPT_SPLITS
from glassfit.engines.boosting.scores import ScoreArrays
from glassfit.engines.boosting.tree import records
from glassfit.engines.boosting.tree.histogram import TALLY_SIZE
from glassfit.engines.boosting.tree.partition import SLACK
from glassfit.engines.boosting.tree.quantisation import PACKED_ROWS
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.splitting import SCRATCH_BINS
from glassfit.losses.passes import work_size
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, aligned
from glassfit.runtime.jit import team

CHUNK = 4096  # rows that pass through a split at a time
MOST_ORDERS = 32

# The jobs that a team shares. `ROOT` and `PICK` may also tally rows, and `BUILD` also searches.
PHASES = ("sketch", "words", "partition", "histograms", "split search", "leaf sums", "scores and loss")
SKETCH, ROOT, PICK, BUILD, SEARCH, SUM, UPDATE = range(len(PHASES))
CELLS, TALLIED = len(PHASES), len(PHASES) + 1  # further places in `ThreadScratch.notes`

# Places in `TreeWorkspace.state`, a cache line for each row: the job in hand, what its tasks add up, the
# tree so far, and what holds for the whole fit.
JOB, SPAN, SMALLER, LARGER, BY_ROWS, N_SPLITS = range(6)
N_PICKED, GRADIENT, MASS = range(8, 11)
N_SETS, N_OPEN, N_FREE, N_SLOTS, N_GROWN, N_ORDERED = range(16, 22)
LINGER, FEWEST_BY_ROWS, FINISHES, LOSS_PASS, BLOCK = range(24, 29)
_STATE_SIZE = 32


class BinnedTable(NamedTuple):
    """The rows. `groups` is the layout's copy of the training codes. Trees are grown on `guide`, which is
    (tree of a stage, row, gradient and hessian): the training rows' pairs, or their sketch."""

    train: ScoreArrays
    held: ScoreArrays
    groups: Bytes
    features: Record
    guide: Floats


class ThreadScratch(NamedTuple):
    """Scratch memory, with a row for each thread."""

    rows: Int32s
    words: Ints
    tallies: Ints
    sums: Ints
    orders: Int32s
    scores: Floats
    totals: Ints
    peaks: Floats
    leaves: Bytes
    work: Floats
    notes: Ints  # clock ticks spent in each of `PHASES`; the cells tallied; whether it tallied this leaf


class TreeWorkspace(NamedTuple):
    board: Ints
    state: Ints
    rules: Record
    leaves: Record
    found: Record  # the best split of each (part of a group, child), then of each leaf
    splits: Int32s
    sets: Bytes
    members: Ints  # the features to tally, group by group
    spans: Ints  # (group, part): where each part's members start, and the last's stop
    allowed: Bytes  # (child, feature): whether a split may use it
    sampled: Bytes  # empty if all rows are
    leaf_of: Bytes
    words: Ints
    picked_rows: Int32s  # the rows of the leaf whose histogram is to be built
    picked_words: Ints
    histograms: Ints  # the first slots hold the helpers' partial sums
    scales: Floats
    leaf_sums: Floats  # (gradient and hessian, output, leaf); the gradients become the values
    block_losses: Floats
    desks: ThreadScratch


class GrowerState(NamedTuple):
    """What only the leader touches. The first six have a row for each tree that is ordered."""

    orders: Record
    splits: Int32s
    sets: Bytes
    gains: Floats
    values: Floats
    covers: Floats
    open_leaves: Ints  # those that could still be split
    free_slots: Ints
    in_order: Ints  # the layout's members
    in_tree: Ints  # the features that this tree may use
    goes_left: Bytes
    ordered_rows: Int32s  # empty unless the tree is too large for `TreeWorkspace.leaf_of`


def _make_desks(n_threads: int, n_planes: int, width: int, n_leaves: int) -> ThreadScratch:
    return ThreadScratch(
        rows=aligned((n_threads, PACKED_ROWS + 1 + CHUNK + SLACK), np.int32),
        words=aligned((n_threads, n_planes, PACKED_ROWS + 1), np.int64),
        tallies=aligned((n_threads, TALLY_SIZE), np.int64),
        sums=aligned((n_threads, 2, SCRATCH_BINS), np.int64),
        orders=aligned((n_threads, 2, SCRATCH_BINS + 32), np.int32),
        scores=aligned((n_threads, SCRATCH_BINS), np.float64),
        totals=aligned((n_threads, width + 1, -(-n_leaves // 4) * 4, 2), np.int64),
        peaks=aligned((n_threads, width + 8, 2), np.float64),
        leaves=aligned((n_threads, CHUNK), np.uint8),
        work=aligned((n_threads, *work_size(width, CHUNK)), np.float64),
        notes=aligned((n_threads, 16), np.int64),
    )


def make_workspace(
    table: BinnedTable, rules: Record, samples: bool, max_splits: int, n_threads: int
) -> TreeWorkspace:
    n_rows, n_groups, n_features = len(table.train.target), len(table.groups), len(table.features)
    n_planes, width = 1 if rules[0]["packed"] else 2, len(table.train.raw) // len(table.guide)
    n_slots = n_threads + (min(max_splits, 128) if rules[0]["max_leaves"] < 0 else max_splits)
    n_leaves, block = min(max_splits, MOST_SWEPT_SPLITS) + 1, CHUNK // (2 if width == 1 else 8)
    n_blocks = sum(-(-len(rows.target) // block) for rows in (table.train, table.held))
    # Few groups are cut into parts, so that the threads can have equal numbers of them.
    n_parts = min(n_threads // math.gcd(n_threads, n_groups), 4) if n_groups < 4 * n_threads else 1
    state = aligned((_STATE_SIZE,), np.int64)
    state[BLOCK] = block
    return TreeWorkspace(
        board=aligned((team.BOARD_SIZE,), np.int64),
        state=state,
        rules=rules,
        leaves=aligned((max_splits + 1,), records.LEAF),
        found=aligned((2 * n_groups * n_parts + max_splits + 1,), records.CANDIDATE),
        splits=np.empty((max_splits, 4), np.int32),
        sets=np.empty((max_splits, 32), np.uint8),
        members=np.empty(n_features, np.int64),
        spans=np.empty((n_groups, n_parts + 1), np.int64),
        allowed=np.empty((2, n_features), np.uint8),
        sampled=aligned((table.train.codes.shape[1] if samples else 0,), np.uint8),
        leaf_of=aligned(table.train.codes.shape[1:], np.uint8),
        words=aligned((n_planes, n_rows), np.int64),
        picked_rows=aligned((n_rows + SLACK,), np.int32),
        picked_words=aligned((n_planes, n_rows), np.int64),
        histograms=aligned((n_slots, 2, int(table.features["n_bins"].sum())), np.int64),
        scales=np.empty((width + 1, 2)),
        leaf_sums=np.empty((2, width, n_leaves)),
        block_losses=np.empty(n_blocks),
        desks=_make_desks(n_threads, n_planes, width, n_leaves),
    )


def make_ledger(space: TreeWorkspace, in_order: Ints, n_orders: int) -> GrowerState:
    max_splits, (_, width, n_leaves) = len(space.splits), space.leaf_sums.shape
    return GrowerState(
        orders=aligned((n_orders,), records.ORDER),
        splits=np.empty((n_orders, max_splits, 4), np.int32),
        sets=np.empty((n_orders, max_splits, 32), np.uint8),
        gains=np.empty((n_orders, max_splits)),
        values=np.empty((n_orders, n_leaves, width)),
        covers=np.empty((n_orders, n_leaves)),
        open_leaves=np.empty(max_splits + 1, np.int64),
        free_slots=np.empty(len(space.histograms), np.int64),
        in_order=in_order,
        in_tree=np.empty(space.rules[0]["n_in_tree"], np.int64),
        goes_left=np.empty(256, np.uint8),
        ordered_rows=np.empty(space.words.shape[1] if max_splits > MOST_SWEPT_SPLITS else 0, np.int32),
    )
