"""The tasks that the threads share. A task is a span of rows, or some features of one group.

A large leaf's histogram is built *by rows*: each thread sums the rows that it has just picked into a partial
histogram of its own. For any other leaf, the picked rows are pooled and each thread takes some features.
"""

from glassfit.engines.boosting.features.stored import apply_stored_split, sweep_stored
from glassfit.engines.boosting.model import trees
from glassfit.engines.boosting.scores import ScoreArrays, apply_exposure
from glassfit.engines.boosting.tree import leaves, row_lists, workspace
from glassfit.engines.boosting.tree.accumulation import RowBatch
from glassfit.engines.boosting.tree.histogram import (
    ADD,
    REPLACE,
    SKIP,
    SUBTRACT,
    HistogramOutput,
    build,
    transfer,
)
from glassfit.engines.boosting.tree.partition import gather, pick
from glassfit.engines.boosting.tree.quantisation import PACKED_ROWS, quantise, update_max_abs
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.row_lists import ListedSums
from glassfit.engines.boosting.tree.sampling import mark_sample, sketch
from glassfit.engines.boosting.tree.search.splitting import BATCH, can_split, search
from glassfit.engines.boosting.tree.workspace import (
    BUILD,
    CANDIDATE_GAP,
    HAS_PARTIAL,
    SEARCH,
    BinnedTable,
    TreeWorkspace,
)
from glassfit.losses.passes import run_pass
from glassfit.runtime.arrays import Int32s, Ints
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.task_queue import clock, fetch_add, finish_task, next_task, post
from glassfit.runtime.jit.vector import get, int64, put

_SKETCH_ROWS = 1024  # their sketch stays in the L1 cache while every class is added
_MIN_SCANNED_ROWS = 2**13  # fewer take less time than handing them to another thread


@inline
def run_job(table: BinnedTable, space: TreeWorkspace, job: int, n_tasks: int) -> None:
    """Post a job, and work on it until it is done."""
    space.state.job, is_shared = job, n_tasks > 1 and len(space.scratch.counters) > 1
    if is_shared:
        post(space.queue, n_tasks)
    run_tasks(table, space, int64(0), job, -1 if is_shared else n_tasks)


@inline
def run_row_job(table: BinnedTable, space: TreeWorkspace, job: int, n_spans: int) -> None:
    """The same for the training rows, in about `n_spans` tasks."""
    n_rows = len(table.train.target)
    only_scans = job == workspace.PICK and not space.state.by_rows
    space.state.span = span = max(
        _MIN_SCANNED_ROWS if only_scans else workspace.CHUNK // 2, (n_rows // n_spans + 64) & -64
    )
    run_job(table, space, job, -(-n_rows // span))


@inline
def run_tasks(table: BinnedTable, space: TreeWorkspace, thread: int, posted: int, n_own: int) -> None:
    """Do the first `n_own` tasks. With -1, take them from the queue: the leader until the posted job is
    done, a helper until the queue is closed.

    The leader knows the `posted` job, so its copy of this keeps one call, with only that call's arguments.
    """
    counters, task = space.scratch.counters[thread], -1
    while True:
        task = next_task(space.queue, thread == 0, space.state.idle_spins) if n_own < 0 else task + 1
        if task < 0 or task == n_own:
            return
        job, started, start = space.state.job if thread else posted, clock(), task * space.state.span
        stop = min(start + space.state.span, len(table.train.target))
        if job == workspace.SKETCH:
            _sketch_rows(table, space, thread, start, stop)
        elif job <= workspace.PICK:
            _pick_rows(table, space, thread, start, stop)
        elif job <= SEARCH:
            _search_features(table, space, thread, task)
        elif job == workspace.SUM:
            _sum_leaves(table.train, space, thread, start, stop)
        elif job == workspace.SELECT:
            _find_leaf_quantile(table.train, space, thread, task)
        else:
            _update_block(table, space, thread, space.state.first_block + task)
        counters[SEARCH if job == BUILD else job] += clock() - started
        if n_own < 0:
            finish_task(space.queue)


@routine
def _sketch_rows(table: BinnedTable, space: TreeWorkspace, thread: int, start: int, stop: int) -> None:
    pairs, key, spread_share = table.train.pairs, space.state.sketch_key, space.rules[0].spread_share
    for first in range(start, stop, _SKETCH_ROWS):
        sketch(pairs, key, spread_share, first, min(stop, first + _SKETCH_ROWS), table.split_pairs[0])
    update_max_abs(table.split_pairs, start, stop, space.scratch.max_abs[thread, len(pairs) :])


@inline
def _enter_root(table: BinnedTable, space: TreeWorkspace, first: int, stop: int) -> None:
    rules, sampled, weight = space.rules[0], space.sampled[first:stop], table.train.weight[first:stop]
    mark_sample(rules.sample_key, rules.sample_limit, first, sampled)
    gradient, hessian_sum = quantise(
        table.split_pairs[rules.output, first:stop], weight, sampled, first, rules, space.quantised
    )
    fetch_add(space.job_totals, workspace.GRADIENT, gradient)
    fetch_add(space.job_totals, workspace.HESSIAN, hessian_sum)
    for row in range(first, stop):
        put(space.leaf_of, row, 0)


@routine
def _pick_rows(table: BinnedTable, space: TreeWorkspace, thread: int, start: int, stop: int) -> None:
    """Take a span of rows into the root or through the latest split, and collect the smaller leaf's."""
    state, rows, n_waiting = space.state, space.scratch.rows[thread], 0
    at_root, smaller = state.job == workspace.ROOT, state.smaller
    for first in range(start, stop, workspace.CHUNK):
        n = min(workspace.CHUNK, stop - first)
        if at_root:
            _enter_root(table, space, first, first + n)
        else:
            latest, codes = state.n_splits - 1, table.train.codes
            splits, sets = space.splits[state.request], space.sets[state.request]
            if len(codes):
                trees.apply_split(splits, latest, sets, codes, first, n, space.leaf_of[first:])
            else:
                apply_stored_split(splits, latest, sets, table.train.stored, first, n, space.leaf_of[first:])
        if at_root and not len(space.sampled):
            for i in range(n):
                put(rows, n_waiting + i, first + i)
            n_waiting += n
        elif smaller >= 0:
            n_waiting += pick(space.leaf_of, smaller, space.sampled, first, n, rows[n_waiting:])
        while n_waiting >= (PACKED_ROWS if first + n < stop else 1):
            n_passed = min(n_waiting, PACKED_ROWS)
            n_waiting -= n_passed  # the latest go first, so that the others need not move
            _collect_rows(table, space, thread, rows[n_waiting:], n_passed)


@inline
def _collect_rows(table: BinnedTable, space: TreeWorkspace, thread: int, rows: Int32s, n: int) -> None:
    """Sum the first `n` rows into this thread's histogram, or append them to the picked rows."""
    at = fetch_add(space.job_totals, workspace.N_PICKED, n)
    if space.state.by_rows:
        quantised = space.scratch.quantised[thread]
        gather(rows[:n], space.quantised, int64(0), quantised)
        for group in range(len(table.groups)):
            members = space.members[space.spans[group, 0] : space.spans[group, -1]]
            _build(table, space, thread, members, (rows, quantised, n))
        space.scratch.counters[thread, HAS_PARTIAL] = 1
    else:
        gather(rows[:n], space.quantised, at, space.picked_gradients)
        for i in range(n):
            put(space.picked_rows, at + i, get(rows, i))


@inline
def _build(table: BinnedTable, space: TreeWorkspace, thread: int, members: Ints, batch: RowBatch) -> None:
    state, rules, counters, started = space.state, space.rules[0], space.scratch.counters[thread], clock()
    leaf, parent = space.leaves[state.smaller], space.leaves[max(state.larger, 0)]
    if state.by_rows:
        partial = space.histograms[thread - 1 if thread else leaf.slot]
        own = HistogramOutput(partial, leaf.narrow != 0, ADD if counters[HAS_PARTIAL] else REPLACE)
    else:  # half of all leaves are too small to split, and need no histogram
        own = _output(space, leaf, REPLACE if can_split(leaf, rules) else SKIP)
    outputs = own, _output(space, parent, SKIP if state.by_rows or state.larger < 0 else SUBTRACT)
    build(table.groups, table.features, members, batch, rules, space.scratch.bin_sums[thread], outputs)
    spent = clock() - started
    counters[BUILD] += spent
    counters[SEARCH if space.state.job == BUILD else space.state.job] -= spent


@inline
def listed_sums(space: TreeWorkspace, slot: int) -> ListedSums:
    return space.list_sums[slot], space.list_counts[slot]


@inline
def _build_listed(
    table: BinnedTable, space: TreeWorkspace, thread: int, at: int, members: Ints, batch: RowBatch
) -> None:
    state, counters, started = space.state, space.scratch.counters[thread], clock()
    own = listed_sums(space, space.leaves[state.smaller].slot)
    parent = own[0][:0], own[1][:0]
    if state.larger >= 0:
        parent = listed_sums(space, space.leaves[state.larger].slot)
    row_lists.build(table.lists, at, table.features, members, batch, space.rules[0], own, parent)
    spent = clock() - started
    counters[BUILD] += spent
    counters[SEARCH] -= spent


@inline
def _output(space: TreeWorkspace, leaf: Record, action: int) -> HistogramOutput:
    return HistogramOutput(space.histograms[leaf.slot], leaf.narrow != 0, int64(action))


@inline
def _candidates_at(space: TreeWorkspace, task: int) -> int:
    """Where a slot has how many of a task's features may yet split its leaf, and then those."""
    n_parts = space.spans.shape[1] - 1
    return space.spans[task // n_parts, task % n_parts] + CANDIDATE_GAP * task  # type: ignore[no-any-return]


@routine
def _search_features(table: BinnedTable, space: TreeWorkspace, thread: int, task: int) -> None:
    (group, part), state = divmod(task, space.spans.shape[1] - 1), space.state
    members = space.members[space.spans[group, part] : space.spans[group, part + 1]]
    batch = space.picked_rows, space.picked_gradients, space.job_totals[workspace.N_PICKED]
    is_listed = group >= len(table.groups)
    if is_listed:
        _build_listed(table, space, thread, group - len(table.groups), members, batch)
    else:
        if state.larger >= 0:
            inherited = space.candidates[space.leaves[state.larger].slot, _candidates_at(space, task) :]
            members = inherited[1 : 1 + inherited[0]]
        if state.by_rows:
            _finish_partial_sums(table.features, space, members)
        else:
            _build(table, space, thread, members, batch)
    _search(table.features, space, thread, task, members, is_listed)


@routine
def _finish_partial_sums(features: Record, space: TreeWorkspace, members: Ints) -> None:
    """The leader summed into the leaf's own slot, if at all, and each helper into its own."""
    leaf, larger, rules = space.leaves[space.state.smaller], space.state.larger, space.rules[0]
    for f in members:
        action = ADD if space.scratch.counters[0, HAS_PARTIAL] else REPLACE
        for helper in range(1, len(space.scratch.counters)):
            if space.scratch.counters[helper, HAS_PARTIAL]:
                transfer(
                    space.histograms[helper - 1],
                    leaf.narrow != 0,
                    features[f],
                    rules,
                    _output(space, leaf, action),
                )
                action = ADD
        if larger >= 0:
            parent = _output(space, space.leaves[larger], int64(SUBTRACT))
            transfer(space.histograms[leaf.slot], leaf.narrow != 0, features[f], rules, parent)


@routine
def _search(
    features: Record, space: TreeWorkspace, thread: int, task: int, members: Ints, is_listed: bool
) -> None:
    """Improve on this thread's `found` split of each child, and drop the features that cannot split it."""
    state, rules, own = space.state, space.rules[0], space.scratch
    scratch = own.sums[thread], own.orders[thread], own.scores[thread]
    for child in range(2 if state.larger >= 0 else 1):  # the larger comes last, as `members` may be its list
        leaf, best = space.leaves[state.larger if child else state.smaller], space.found[2 * thread + child]
        listed, allowed, step = listed_sums(space, leaf.slot), space.allowed[child], 1 if is_listed else BATCH
        sums = own.histogram[thread] if is_listed else space.histograms[leaf.slot]
        kept, n_kept = space.candidates[leaf.slot, _candidates_at(space, task) :], 0
        for at in range(0, len(members) if can_split(leaf, rules) else 0, step):
            f, batch = members[at], members[at : at + step]
            if is_listed and not (allowed[f] and row_lists.cumulate(listed, features[f], leaf, rules, sums)):
                continue
            spent = search(sums, features, batch, allowed, leaf, rules, scratch, best)
            for k in range(0 if is_listed else len(batch)):
                put(kept, 1 + n_kept, get(batch, k))
                n_kept += 1 - (spent >> k & 1)
        if not is_listed:
            kept[0] = n_kept


@routine
def _sum_leaves(train: ScoreArrays, space: TreeWorkspace, thread: int, start: int, stop: int) -> None:
    pairs = train.pairs[space.rules[0].output :][: len(space.scales) - 1]
    totals = space.scratch.totals[thread]
    leaves.add_by_leaf(pairs, space.leaf_of, train.weight, space.sampled, start, stop, space.scales, totals)


@routine
def _find_leaf_quantile(train: ScoreArrays, space: TreeWorkspace, thread: int, leaf: int) -> None:
    rows, run, n = space.scratch.rows[thread], space.residuals[space.leaves[leaf].start :], 0
    for first in range(0, len(train.target), workspace.CHUNK):
        size = min(workspace.CHUNK, len(train.target) - first)
        for row in rows[: pick(space.leaf_of, leaf, space.sampled, first, size, rows)]:
            put(run, n, get(train.target, row) - get(train.raw, row))
            n += 1
    space.leaf_sums[0, 0, leaf] = leaves.quantile_of(run[:n], space.rules[0].quantile)


@routine
def _update_block(table: BinnedTable, space: TreeWorkspace, thread: int, block: int) -> None:
    """Add the finished tree to a block of rows, or evaluate the loss, or both if the tree is a whole stage.

    Validation blocks come last.
    """
    state, own, start = space.state, space.scratch, block * space.state.block
    is_validation = start >= len(table.train.target)
    rows = table.valid if is_validation else table.train
    if is_validation:
        start -= (len(table.train.target) + state.block - 1) // state.block * state.block
    stop = min(start + state.block, len(rows.target))
    leaf_of = own.leaves[thread] if is_validation else space.leaf_of[start:]
    if is_validation and state.job == workspace.UPDATE:
        splits, sets = space.splits[state.request, : state.n_splits], space.sets[state.request]
        if len(rows.codes):
            trees.sweep(splits, sets, rows.codes, start, stop - start, leaf_of)
        else:
            sweep_stored(splits, sets, rows.stored, start, stop - start, leaf_of)
    if state.job == workspace.UPDATE:
        values, raw = space.leaf_sums[0], rows.raw[space.rules[0].output :]
        for output in range(len(values)):
            trees.add_values(values[output], state.n_splits + 1, leaf_of, raw[output, start:stop])
    if state.job == workspace.LOSS or state.n_trees == 1:
        y, weight = rows.target[start:stop], rows.loss_weight[start:stop]
        space.block_losses[block] = run_pass(
            state.loss_pass, table.loss_parameters, y, rows.raw, weight, rows.pairs, start, own.work[thread]
        )
        if not is_validation:
            apply_exposure(rows.pairs, rows.exposure[start:stop], start)
            update_max_abs(rows.pairs, start, stop, own.max_abs[thread])
            if state.sketches_ahead:  # while the block is in the cache
                _sketch_rows(table, space, thread, start, stop)
