"""The tasks that a team does in a workspace. A task is a span of rows, or some features of one group.

A leaf with many rows is tallied *by rows*: each thread takes the rows that it has just picked into a
partial histogram of its own. For any other, the picked rows are pooled and each thread takes some features.
"""

from glassfit.engines.boosting.model import trees
from glassfit.engines.boosting.scores import ScoreArrays
from glassfit.engines.boosting.tree import histogram, leaves
from glassfit.engines.boosting.tree.histogram import HistogramOutput
from glassfit.engines.boosting.tree.partition import gather, pick
from glassfit.engines.boosting.tree.quantisation import PACKED_ROWS, make_words, raise_peaks
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.sampling import mark_sample
from glassfit.engines.boosting.tree.sketch import sketch
from glassfit.engines.boosting.tree.splitting import can_split, search
from glassfit.engines.boosting.tree.workspace import (
    BLOCK,
    BUILD,
    BY_ROWS,
    CHUNK,
    GRADIENT,
    JOB,
    LARGER,
    LINGER,
    LOSS_PASS,
    MASS,
    N_PICKED,
    N_SPLITS,
    PICK,
    ROOT,
    SEARCH,
    SKETCH,
    SMALLER,
    SPAN,
    SUM,
    TALLIED,
    BinnedTable,
    TreeWorkspace,
)
from glassfit.losses.passes import NO_PASS, run_pass
from glassfit.runtime.arrays import Int32s, Ints
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.team import clock, fetch_add, finish_task, next_task, post
from glassfit.runtime.jit.vector import get, int64, put

_SKETCH_ROWS = 1024  # their sketch stays in the fastest cache while every class is added


@inline
def share(table: BinnedTable, space: TreeWorkspace, job: int, n_tasks: int) -> None:
    """Post a job, and work on it until it is done."""
    space.state[JOB] = job
    post(space.board, n_tasks)
    serve(table, space, int64(0))


@inline
def share_rows(table: BinnedTable, space: TreeWorkspace, job: int, n_spans: int) -> None:
    """The same for the training rows, in about `n_spans` tasks."""
    n_rows = len(table.train.target)
    space.state[SPAN] = span = max(CHUNK // 2, (n_rows // n_spans + 64) & -64)
    share(table, space, job, -(-n_rows // span))


@routine
def serve(table: BinnedTable, space: TreeWorkspace, thread: int) -> None:
    """Do tasks: the leader until the posted job is done, a helper until the session ends."""
    notes = space.desks.notes[thread]
    while True:
        task = next_task(space.board, thread == 0, space.state[LINGER])
        if task < 0:
            return
        job, started, start = space.state[JOB], clock(), task * space.state[SPAN]
        stop = min(start + space.state[SPAN], len(table.train.target))
        if job == SKETCH:
            _sketch_rows(table, space, thread, start, stop)
        elif job <= PICK:
            _pick_rows(table, space, thread, start, stop)
        elif job <= SEARCH:
            _do_features(table, space, thread, task)
        elif job == SUM:
            _sum_leaves(table.train, space, thread, start, stop)
        else:
            _update_block(table, space, thread, task)
        notes[SEARCH if job == BUILD else job] += clock() - started
        finish_task(space.board)


@inline
def _sketch_rows(table: BinnedTable, space: TreeWorkspace, thread: int, start: int, stop: int) -> None:
    for first in range(start, stop, _SKETCH_ROWS):
        sketch(table.train.pairs, space.rules[0].key, first, min(stop, first + _SKETCH_ROWS), table.guide[0])
    raise_peaks(table.guide, start, stop, space.desks.peaks[thread])


@inline
def _enter_root(table: BinnedTable, space: TreeWorkspace, first: int, stop: int) -> None:
    rules, sampled, weight = space.rules[0], space.sampled[first:stop], table.train.weight[first:stop]
    mark_sample(rules.sample_key, rules.sample_limit, first, sampled)
    gradient, mass = make_words(
        table.guide[rules.output, first:stop], weight, sampled, first, rules, space.words
    )
    fetch_add(space.state, GRADIENT, gradient)
    fetch_add(space.state, MASS, mass)
    for row in range(first, stop):
        put(space.leaf_of, row, 0)


@inline
def _pick_rows(table: BinnedTable, space: TreeWorkspace, thread: int, start: int, stop: int) -> None:
    """Take a span of rows into the root or through the latest split, and pass on the smaller leaf's."""
    state, rows, n_waiting = space.state, space.desks.rows[thread], 0
    at_root, smaller = state[JOB] == ROOT, state[SMALLER]
    for first in range(start, stop, CHUNK):
        n = min(CHUNK, stop - first)
        if at_root:
            _enter_root(table, space, first, first + n)
        else:
            latest, codes = state[N_SPLITS] - 1, table.train.codes
            trees.apply_split(space.splits, latest, space.sets, codes, first, n, space.leaf_of[first:])
        if at_root and not len(space.sampled):
            for i in range(n):
                put(rows, n_waiting + i, first + i)
            n_waiting += n
        elif smaller >= 0:
            n_waiting += pick(space.leaf_of, smaller, space.sampled, first, n, rows[n_waiting:])
        while n_waiting >= (PACKED_ROWS if first + n < stop else 1):
            n_passed = min(n_waiting, PACKED_ROWS)
            n_waiting -= n_passed  # the latest go first, so that the others need not move
            _pass_on(table, space, thread, rows[n_waiting:], n_passed)


@inline
def _pass_on(table: BinnedTable, space: TreeWorkspace, thread: int, rows: Int32s, n: int) -> None:
    """Tally the first `n` rows, or add them to the pool."""
    at = fetch_add(space.state, N_PICKED, n)
    if space.state[BY_ROWS]:
        words = space.desks.words[thread]
        gather(rows[:n], space.words, int64(0), words)
        for group in range(len(table.groups)):
            members = space.members[space.spans[group, 0] : space.spans[group, -1]]
            _build(table, space, thread, members, rows, words, n)
        space.desks.notes[thread, TALLIED] = 1
    else:
        gather(rows[:n], space.words, at, space.picked_words)
        for i in range(n):
            put(space.picked_rows, at + i, get(rows, i))


@inline
def _build(
    table: BinnedTable, space: TreeWorkspace, thread: int, members: Ints, rows: Int32s, words: Ints, n: int
) -> None:
    leaf, notes, started = space.leaves[space.state[SMALLER]], space.desks.notes[thread], clock()
    slot = thread - 1 if thread and space.state[BY_ROWS] else leaf.slot
    target = HistogramOutput(space.histograms[slot], leaf.narrow != 0, notes[TALLIED] != 0)
    if len(members):
        codes, tally = table.groups[table.features[members[0]].group], space.desks.tallies[thread]
        histogram.build(codes, table.features, members, rows, words, n, space.rules[0], tally, target)
    spent = clock() - started
    notes[BUILD] += spent
    notes[SEARCH if space.state[JOB] == BUILD else space.state[JOB]] -= spent


@inline
def _do_features(table: BinnedTable, space: TreeWorkspace, thread: int, task: int) -> None:
    group, part = divmod(task, space.spans.shape[1] - 1)
    members = space.members[space.spans[group, part] : space.spans[group, part + 1]]
    if space.state[JOB] == BUILD:
        _build(table, space, thread, members, space.picked_rows, space.picked_words, space.state[N_PICKED])
    _search(table.features, space, thread, members, space.found[2 * task :])


@inline
def _add_partial_sums(features: Record, space: TreeWorkspace, members: Ints, leaf: Record) -> None:
    """The leader tallied into the leaf's own slot, if at all, and each helper into its own."""
    keep = space.desks.notes[0, TALLIED] != 0
    for helper in range(1, len(space.desks.notes)):
        if space.desks.notes[helper, TALLIED]:
            target, keep = HistogramOutput(space.histograms[leaf.slot], leaf.narrow != 0, keep), True
            for f in members:
                histogram.add(target, space.histograms[helper - 1], features[f])


@routine
def _search(features: Record, space: TreeWorkspace, thread: int, members: Ints, found: Record) -> None:
    """Complete both children's histograms for some features, and find each child's best split of those."""
    state, rules, desks = space.state, space.rules[0], space.desks
    scratch = desks.sums[thread], desks.orders[thread], desks.scores[thread]
    smaller = space.leaves[state[SMALLER]]
    tallied = space.histograms[smaller.slot]
    if state[BY_ROWS]:
        _add_partial_sums(features, space, members, smaller)
    for child in range(2 if state[LARGER] >= 0 else 1):
        leaf, best = space.leaves[state[SMALLER + child]], found[child]
        best.gain, sums = 0.0, space.histograms[leaf.slot]
        for f in members[: len(members) if can_split(leaf, rules) else 0]:
            if child:
                histogram.subtract(sums, tallied, features[f], leaf.narrow + smaller.narrow, rules)
            if space.allowed[child, f]:
                search(sums, features, f, leaf, rules, scratch, best)


@inline
def _sum_leaves(train: ScoreArrays, space: TreeWorkspace, thread: int, start: int, stop: int) -> None:
    pairs, totals = train.pairs[space.rules[0].output :][: len(space.scales) - 1], space.desks.totals[thread]
    leaves.add_by_leaf(pairs, space.leaf_of, train.weight, space.sampled, start, stop, space.scales, totals)


@inline
def _update_block(table: BinnedTable, space: TreeWorkspace, thread: int, block: int) -> None:
    """Add the finished tree to a block of rows, and evaluate the loss. Held-out blocks come last."""
    state, desks, start = space.state, space.desks, block * space.state[BLOCK]
    is_held = start >= len(table.train.target)
    rows = table.held if is_held else table.train
    if is_held:
        start -= (len(table.train.target) + state[BLOCK] - 1) // state[BLOCK] * state[BLOCK]
    stop = min(start + state[BLOCK], len(rows.target))
    leaf_of = desks.leaves[thread] if is_held else space.leaf_of[start:]
    if is_held:
        trees.sweep(space.splits[: state[N_SPLITS]], space.sets, rows.codes, start, stop - start, leaf_of)
    leaves.add_leaf_values(space.leaf_sums[0], leaf_of, rows.raw[space.rules[0].output :], start, stop)
    if state[LOSS_PASS] != NO_PASS:
        space.block_losses[block] = run_pass(
            state[LOSS_PASS], rows.target, rows.raw, rows.weight, rows.pairs, start, stop, desks.work[thread]
        )
        if not is_held:
            raise_peaks(rows.pairs, start, stop, desks.peaks[thread])
