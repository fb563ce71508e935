"""A run of stages in one compiled call, which several growers may share.

A stage is three rounds of steps: its trees, the growers' shares of the loss, and adding those up. The steps
of all stages are numbered in order. Any grower may take the next one, once the round before it is done, so a
grower that is late or absent costs nothing but its part of the work. A stage of one tree has no shares:
the loss is evaluated as the tree is added.
"""

from glassfit.engines.boosting.tree import workspace
from glassfit.engines.boosting.tree.finishing import finish_stage, finish_tree
from glassfit.engines.boosting.tree.growth import begin_root, search_new_leaves, split_best_leaf
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.tasks import run_job, run_tasks
from glassfit.engines.boosting.tree.workspace import N_PICKED, BinnedTable, GrowerState, TreeWorkspace
from glassfit.runtime.arrays import Ints
from glassfit.runtime.jit.compile import inline, loop
from glassfit.runtime.jit.task_queue import compare_and_set, fetch_add, read_shared, wait
from glassfit.runtime.jit.vector import int64

TAKEN, DONE, STAGES = 0, 8, 16  # positions in `GrowerState.progress`, a cache line apart
_CELLS_PER_CALL = 2**28  # then return to Python, to notice Ctrl-C
_CELLS_PER_TRY = 2**11  # what a look at the progress counts for
_NOT_READY, _NONE_LEFT = -1, -2


@inline
def _take_step(progress: Ints, state: Record) -> tuple[int, int]:
    """A stage, and the step's place in it."""
    step, done = read_shared(progress, TAKEN), read_shared(progress, DONE)
    stage, place = divmod(step, state.n_trees + state.n_shares + 1)
    if stage >= read_shared(progress, STAGES):
        return stage, int64(_NONE_LEFT)
    beside = place if place < state.n_trees else (place - state.n_trees) % max(state.n_shares, 1)
    is_taken = done >= step - beside and compare_and_set(progress, TAKEN, step, step + 1)
    return stage, place if is_taken else _NOT_READY


@inline
def _evaluate_share(table: BinnedTable, space: TreeWorkspace, share: int) -> None:
    n_blocks, state = len(space.block_losses), space.state
    state.first_block = first = n_blocks * share // state.n_shares
    run_job(table, space, int64(workspace.LOSS), n_blocks * (share + 1) // state.n_shares - first)


@inline
def _end_tree(table: BinnedTable, space: TreeWorkspace, grower: GrowerState) -> None:
    state, request = space.state, grower.requests[space.state.request]
    request.n_splits, request.n_sets = state.n_splits, state.n_sets
    if state.finishes:
        has_next = state.request + 1 < grower.progress[STAGES]
        state.sketches_ahead = has_next and len(table.split_pairs) < len(table.train.pairs)
        state.sketch_key = grower.requests[state.request + state.sketches_ahead].key
        finish_tree(table, space, grower)
    state.n_splits, state.smaller, space.job_totals[N_PICKED] = -1, -1, 0


@loop
def grow(table: BinnedTable, space: TreeWorkspace, grower: GrowerState, thread: int) -> bool:
    """Work on the requested stages. The leader, thread 0, returns whether it has no more to do; if it
    has, it is called again. Between trees, `state.n_splits` is -1."""
    if thread:
        run_tasks(table, space, thread, int64(-1), int64(-1))
        return True
    state, best, work, tries = space.state, space.found[-len(space.leaves) :], 0, 0
    while work < _CELLS_PER_CALL:
        if state.n_splits < 0:
            stage, place = _take_step(grower.progress, state)
            if place == _NONE_LEFT:
                return True
            if place == _NOT_READY:
                wait(tries)
                work, tries = work + _CELLS_PER_TRY, tries + 1
                continue
            first, tries = stage * state.n_trees, 0
            if place < state.n_trees:
                state.request = first + place
                begin_root(table, space, grower)
            elif place < state.n_trees + state.n_shares:
                _evaluate_share(table, space, place - state.n_trees)
            elif state.finishes and not finish_stage(table, space, grower, grower.requests[first]):
                grower.progress[STAGES] = stage + 1
        elif state.n_open:
            split_best_leaf(table, space, grower, best)
        else:
            _end_tree(table, space, grower)
        if state.n_splits < 0:
            fetch_add(grower.progress, DONE, 1)
        elif state.smaller >= 0:
            search_new_leaves(table, space, grower, best)
        space.scratch.counters[0, workspace.CELLS] += space.job_totals[N_PICKED] * len(grower.in_tree)
        work += (space.job_totals[N_PICKED] + 1024) * len(grower.in_tree) + len(space.leaf_of) // 16
    return False
