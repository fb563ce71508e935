"""The memory in which a tree grows, shared by the threads that grow it."""

import math
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.features.stored import StoredCodes
from glassfit.engines.boosting.model.trees import MAX_SWEPT_SPLITS
from glassfit.engines.boosting.scores import ScoreArrays
from glassfit.engines.boosting.tree import records
from glassfit.engines.boosting.tree.histogram import BIN_SUMS_SIZE, histogram_size
from glassfit.engines.boosting.tree.leaves import TOTAL_COPIES
from glassfit.engines.boosting.tree.partition import SLACK
from glassfit.engines.boosting.tree.quantisation import PACKED_ROWS
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.row_lists import RowLists
from glassfit.engines.boosting.tree.search.categories import SCRATCH_BINS
from glassfit.losses.passes import work_size
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, aligned
from glassfit.runtime.jit import task_queue

CHUNK = 4096  # rows that pass through a split at a time
CANDIDATE_GAP = 9  # between two tasks' candidates: their count, and a cache line
_HISTOGRAM_BYTES_A_VALUE, _MIN_HISTOGRAM_BYTES, _MIN_HISTOGRAMS = 48, 2**25, 4

# The jobs that the threads share. `ROOT` and `PICK` may also build histograms, and `BUILD` also searches.
PHASES = (
    "sketch",
    "quantisation",
    "partition",
    "histograms",
    "split search",
    "leaf sums",
    "scores and loss",
    "leaf quantiles",
    "loss of a stage",
)
SKETCH, ROOT, PICK, BUILD, SEARCH, SUM, UPDATE, SELECT, LOSS = range(len(PHASES))
CELLS, HAS_PARTIAL = len(PHASES), len(PHASES) + 1  # further positions in `ThreadScratch.counters`
N_PICKED, GRADIENT, HESSIAN = range(3)  # positions in `TreeWorkspace.job_totals`


class BinnedTable(NamedTuple):
    """The data. `groups` and `lists` are the training codes by row. Splits are chosen on `split_pairs`,
    which is (tree of a stage, row, gradient and hessian): the training rows' own, or their sketch."""

    train: ScoreArrays
    valid: ScoreArrays
    groups: Bytes
    lists: RowLists
    features: Record
    split_pairs: Floats
    loss_parameters: Floats


class ThreadScratch(NamedTuple):
    """Scratch memory, with a row for each thread."""

    rows: Int32s
    quantised: Ints
    bin_sums: Ints
    histogram: Ints  # of one listed feature
    sums: Ints
    orders: Int32s
    scores: Floats
    totals: Ints
    max_abs: Floats  # of each output, and then of their sketch
    leaves: Bytes
    work: Floats
    counters: Ints  # clock cycles in each of `PHASES`; cells summed; whether it holds a partial histogram


class TreeWorkspace(NamedTuple):
    queue: Ints
    state: Record
    job_totals: Ints  # added to atomically by the tasks of a job
    rules: Record
    leaves: Record
    found: Record  # the best split of each (thread, child), then of each leaf
    splits: Int32s  # this and `sets` have a row for each requested tree
    sets: Bytes
    members: Ints  # the features whose histograms are built, group by group
    spans: Ints  # (group, part): where each part's members start, and the last's stop
    allowed: Bytes  # (child, feature): whether a split may use it
    sampled: Bytes  # empty if all rows are
    leaf_of: Bytes
    quantised: Ints
    picked_rows: Int32s  # the rows of the leaf whose histogram is to be built
    picked_gradients: Ints
    histograms: Ints  # the first slots hold the helpers' partial sums
    candidates: Ints  # for each slot and task, the features that may yet split the leaf
    list_sums: Ints  # with `list_counts`, each slot's `ListedSums`
    list_counts: Ints
    scales: Floats
    leaf_sums: Floats  # (gradient and hessian, output, leaf); the gradients become the values
    residuals: Floats  # leaf by leaf, where their values are quantiles
    block_losses: Floats
    scratch: ThreadScratch


class GrowerState(NamedTuple):
    """What only a leader thread touches. The first four have a row for each requested tree.

    Growers that share a stage share those, `progress` and `max_abs`, which has all their threads' rows.
    """

    requests: Record
    gains: Floats
    values: Floats
    covers: Floats
    progress: Ints
    max_abs: Floats
    open_leaves: Ints  # those that could still be split
    free_slots: Ints
    in_order: Ints  # all features, group by group
    in_tree: Ints  # the features that this tree may use
    feature_groups: Ints  # this and `leaf_groups` are empty without interaction constraints
    leaf_groups: Ints
    goes_left: Bytes
    ordered_rows: Int32s  # empty unless the tree is too large for `TreeWorkspace.leaf_of`


def most_histograms(features: Record, stored: StoredCodes) -> int:
    """A sparse table's histograms get memory in proportion to its stored values; a dense one's, any."""
    if not len(stored.zero_codes):
        return 2**62
    room = max(_MIN_HISTOGRAM_BYTES, _HISTOGRAM_BYTES_A_VALUE * len(stored.codes))
    return max(_MIN_HISTOGRAMS, room // (16 * int(features["n_bins"].sum()) + 1))


def _make_scratch(n_threads: int, n_planes: int, n_outputs: int, width: int, n_leaves: int) -> ThreadScratch:
    return ThreadScratch(
        rows=aligned((n_threads, PACKED_ROWS + 1 + CHUNK + SLACK), np.int32),
        quantised=aligned((n_threads, n_planes, PACKED_ROWS + 1), np.int64),
        bin_sums=aligned((n_threads, BIN_SUMS_SIZE), np.int64),
        histogram=aligned((n_threads, 2, SCRATCH_BINS), np.int64),
        sums=aligned((n_threads, 2, SCRATCH_BINS), np.int64),
        orders=aligned((n_threads, 2, SCRATCH_BINS + 32), np.int32),
        scores=aligned((n_threads, SCRATCH_BINS), np.float64),
        totals=aligned((n_threads, width + 1, n_leaves, TOTAL_COPIES, 2), np.int64),
        max_abs=aligned((n_threads, n_outputs + 8, 2), np.float64),
        leaves=aligned((n_threads, CHUNK), np.uint8),
        work=aligned((n_threads, *work_size(n_outputs, CHUNK)), np.float64),
        counters=aligned((n_threads, 16), np.int64),
    )


def make_workspace(
    table: BinnedTable, rules: Record, samples: bool, max_splits: int, n_requests: int, n_threads: int
) -> TreeWorkspace:
    n_rows, n_groups, n_features = (
        len(table.train.target),
        len(table.groups) + len(table.lists.starts),
        len(table.features),
    )
    n_planes, width = 1 if rules[0]["packed"] else 2, len(table.train.raw) // len(table.split_pairs)
    n_slots = n_threads + (min(max_splits, 128) if rules[0]["max_leaves"] < 0 else max_splits)
    n_slots = min(n_slots, n_threads - 1 + most_histograms(table.features, table.train.stored))
    n_leaves, block = min(max_splits, MAX_SWEPT_SPLITS) + 1, CHUNK // (2 if len(table.train.raw) == 1 else 8)
    n_blocks = sum(-(-len(rows.target) // block) for rows in (table.train, table.valid))
    # Where there are few groups, each is divided into parts, so that the threads get equal numbers of tasks.
    n_parts = min(n_threads // math.gcd(n_threads, n_groups), 4) if n_groups < 4 * n_threads else 1
    n_parts = 1 if len(table.lists.starts) else n_parts  # each part of a list would read all of it
    state, grouped = (
        aligned((1,), records.STATE)[0],
        table.features[table.features["group"] < len(table.groups)],
    )
    state["block"] = block
    return TreeWorkspace(
        queue=aligned((task_queue.QUEUE_SIZE,), np.int64),
        state=state,
        job_totals=aligned((8,), np.int64),
        rules=rules,
        leaves=aligned((max_splits + 1,), records.LEAF),
        found=aligned((2 * n_threads + max_splits + 1,), records.CANDIDATE),
        splits=np.empty((n_requests, max_splits, 4), np.int32),
        sets=np.empty((n_requests, max_splits, 32), np.uint8),
        members=np.empty(n_features, np.int64),
        spans=np.empty((n_groups, n_parts + 1), np.int64),
        allowed=np.empty((2, n_features), np.uint8),
        sampled=aligned((table.train.codes.shape[1] if samples else 0,), np.uint8),
        leaf_of=aligned(table.train.codes.shape[1:], np.uint8),
        quantised=aligned((n_planes, n_rows), np.int64),
        picked_rows=aligned((n_rows + SLACK,), np.int32),
        picked_gradients=aligned((n_planes, n_rows), np.int64),
        histograms=aligned((n_slots, 2, histogram_size(grouped)), np.int64),
        candidates=np.empty((n_slots, len(grouped) + CANDIDATE_GAP * n_groups * n_parts), np.int64),
        list_sums=aligned((n_slots, 2 * table.lists.firsts.max(initial=0)), np.int64),
        list_counts=aligned((n_slots, len(table.lists.firsts)), np.int64),
        scales=np.empty((width + 1, 2)),
        leaf_sums=aligned((2, width, -(-n_leaves // 64) * 64), np.float64),
        residuals=np.empty(n_rows if rules[0]["quantile"] else 0),
        block_losses=np.empty(n_blocks),
        scratch=_make_scratch(n_threads, n_planes, len(table.train.raw), width, n_leaves),
    )


def make_grower_state(space: TreeWorkspace, in_order: Ints, feature_groups: Ints) -> GrowerState:
    (n_requests, max_splits, _), width = space.splits.shape, space.leaf_sums.shape[1]
    n_leaves = space.scratch.totals.shape[2]
    return GrowerState(
        requests=aligned((n_requests,), records.TREE_REQUEST),
        gains=np.empty((n_requests, max_splits)),
        values=np.empty((n_requests, n_leaves, width)),
        covers=np.empty((n_requests, n_leaves)),
        progress=aligned((task_queue.QUEUE_SIZE,), np.int64),
        max_abs=space.scratch.max_abs,
        open_leaves=np.empty(max_splits + 1, np.int64),
        free_slots=np.empty(len(space.histograms), np.int64),
        in_order=in_order,
        in_tree=np.empty(space.rules[0]["n_in_tree"], np.int64),
        feature_groups=feature_groups,
        leaf_groups=np.empty((max_splits + 1, feature_groups.shape[1]), np.int64),
        goes_left=np.empty(256, np.uint8),
        ordered_rows=np.empty(space.quantised.shape[1] if max_splits > MAX_SWEPT_SPLITS else 0, np.int32),
    )
