"""The memory in which a tree grows, and the tasks that a team does in it."""

from typing import NamedTuple

from glassfit.engines.boosting.histogram import Group, build, combine
from glassfit.engines.boosting.partition import gather, pick
from glassfit.engines.boosting.records import Record
from glassfit.engines.boosting.splitting import can_split, search
from glassfit.engines.boosting.ticks import make_words
from glassfit.engines.boosting.trees import apply_split
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints
from glassfit.runtime.compile import inline, routine
from glassfit.runtime.team import clock, fetch_add, finish_task, next_task
from glassfit.runtime.vector import put

CHUNK = 8192  # rows in one task of the first two jobs

PHASES = ("words", "partition", "histograms", "split search")
WORDS, PICK, BUILD, SEARCH, CELLS = range(5)
# Places in `Workspace.state`: the job in hand, what its tasks add up, and the tree so far.
JOB, SMALLER, LARGER, N_PARTS, LINGER = range(5)
N_PICKED, GRADIENT, MASS = range(8, 11)
N_SPLITS, N_SETS, N_OPEN, N_FREE, N_SLOTS = range(16, 21)
STATE_SIZE = 24


class Table(NamedTuple):
    """The training rows. `codes` is (feature, row), and `groups` their layout's copy. `pairs` is
    (output, row, gradient and hessian). `weight` and `sampled` may be empty."""

    codes: Bytes
    groups: Bytes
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
    splits: Int32s
    sets: Bytes
    members: Ints  # the features to tally, group by group
    spans: Ints  # for each group: where its members start and stop, and a bit for each column wanted
    allowed: Bytes  # (child, feature): whether a split may use it
    leaf_of: Bytes
    words: Ints
    picked_rows: Int32s  # the rows of the leaf whose histogram is to be built
    picked_words: Ints
    histograms: Ints  # the first `max_parts - 1` slots hold partial sums
    max_parts: int
    chunks: Int32s  # from here on, a row a thread
    tallies: Ints
    sums: Ints
    orders: Int32s
    scores: Floats
    clocks: Ints  # processor ticks spent in each of `PHASES`, then the cells tallied


@routine
def serve(table: Table, space: Workspace, thread: int) -> None:
    """Do tasks: the leader until the posted job is done, a helper until the session ends."""
    while True:
        task = next_task(space.board, thread == 0, space.state[LINGER])
        if task < 0:
            return
        job, started = space.state[JOB], clock()
        if job <= PICK:
            _pick_rows(table, space, thread, task * CHUNK, job == WORDS)
        else:
            part, group = divmod(task, len(table.groups))
            if job == BUILD:
                _build_part(table, space, thread, group, part)
            if job == SEARCH or space.state[N_PARTS] == 1:
                space.clocks[thread, job] += clock() - started
                job, started = SEARCH, clock()
                _search_group(table.features, space, thread, group)
        space.clocks[thread, job] += clock() - started
        finish_task(space.board)


@inline
def _pick_rows(table: Table, space: Workspace, thread: int, first: int, at_root: bool) -> None:
    """Take one chunk of rows through the latest split, or into the root, and pick the smaller leaf's."""
    state, rules, chunk = space.state, space.rules[0], space.chunks[thread]
    n = min(CHUNK, table.pairs.shape[1] - first)
    if at_root:
        pairs, stop = table.pairs[rules.output, first : first + n], first + n
        gradient, mass = make_words(
            pairs, table.weight[first:stop], table.sampled[first:stop], first, rules, space.words
        )
        fetch_add(state, GRADIENT, gradient)
        fetch_add(state, MASS, mass)
        for i in range(n):
            put(space.leaf_of, first + i, 0)
        if not len(table.sampled):  # every row is picked, and the words serve as they stand
            for i in range(n):
                put(space.picked_rows, first + i, first + i)
            fetch_add(state, N_PICKED, n)
            return
    else:
        apply_split(
            space.splits, state[N_SPLITS] - 1, space.sets, table.codes, first, n, space.leaf_of[first:]
        )
    if state[SMALLER] >= 0:
        n = pick(space.leaf_of, state[SMALLER], table.sampled, first, n, chunk)
        gather(chunk[:n], space.words, fetch_add(state, N_PICKED, n), space.picked_rows, space.picked_words)


@inline
def _build_part(table: Table, space: Workspace, thread: int, group: int, part: int) -> None:
    n, n_parts = space.state[N_PICKED], space.state[N_PARTS]
    members = space.members[space.spans[group, 0] : space.spans[group, 1]]
    out = space.histograms[part - 1 if part else space.leaves[space.state[SMALLER]].slot]
    words = space.picked_words if space.state[LARGER] >= 0 or len(table.sampled) else space.words
    if len(members):
        build(
            Group(table.groups[group], members, space.spans[group, 2]),
            table.features,
            space.picked_rows,
            words,
            n * part // n_parts,
            n * (part + 1) // n_parts,
            space.rules[0],
            space.tallies[thread],
            out,
        )


@inline
def _search_group(features: Record, space: Workspace, thread: int, group: int) -> None:
    """Complete one group's histograms for both children, and find each child's best split in it."""
    state, rules = space.state, space.rules[0]
    scratch = space.sums[thread], space.orders[thread], space.scores[thread]
    members = space.members[space.spans[group, 0] : space.spans[group, 1]]
    smaller = space.histograms[space.leaves[state[SMALLER]].slot]
    for part in range(state[N_PARTS] - 1):
        for f in members:
            combine(smaller, space.histograms[part], features[f], False)
    for child in range(2 if state[LARGER] >= 0 else 1):
        leaf, best, allowed = (
            space.leaves[state[SMALLER + child]],
            space.found[2 * group + child],
            space.allowed[child],
        )
        best.gain, histogram = 0.0, space.histograms[leaf.slot]
        for f in members[: len(members) if can_split(leaf, rules) else 0]:
            if child:
                combine(histogram, smaller, features[f], True)
            if allowed[f]:
                search(histogram, features, f, leaf, rules, scratch, best)
