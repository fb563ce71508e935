"""Finishing a tree without leaving compiled code: its leaves' values, the new scores, and their loss.

This is the common case of a small tree without constraints, whose leaves follow from sums or are plain
quantiles. `Booster` does the same for any other, pass by pass, from the same loops.
"""

import numpy as np

from glassfit.engines.boosting.tree import leaves
from glassfit.engines.boosting.tree.quantisation import larger_magnitude
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.search.gain import count_of
from glassfit.engines.boosting.tree.tasks import run_job, run_row_job
from glassfit.engines.boosting.tree.workspace import (
    SELECT,
    SUM,
    UPDATE,
    BinnedTable,
    GrowerState,
    TreeWorkspace,
)
from glassfit.losses.passes import log_mean_step
from glassfit.runtime.arrays import Floats
from glassfit.runtime.jit.compile import inline
from glassfit.runtime.jit.vector import get, int64, put

_SPAN_ROWS = 2**15


@inline
def collect_max_abs(by_thread: Floats, first: int, out: Floats) -> None:
    """The maximum over the threads' `max_abs` from row `first`, which are then reset to zero."""
    for at in range(out.size):
        put(out, at, 0.0)
        for own in by_thread:
            put(out, at, larger_magnitude(get(out, at), get(own, 2 * first + at)))
            put(own, 2 * first + at, 0.0)


@inline
def _find_quantiles(table: BinnedTable, space: TreeWorkspace, n_leaves: int) -> None:
    """Put each leaf's quantile of its residuals in the place of its gradient."""
    start = 0
    for leaf in space.leaves[:n_leaves]:
        leaf.start = start
        start += count_of(leaf.hessian_sum, space.rules[0])
    run_job(table, space, int64(SELECT), n_leaves)


@inline
def _fit_leaves(table: BinnedTable, space: TreeWorkspace, values: Floats, covers: Floats) -> None:
    rules, totals, sums = space.rules[0], space.scratch.totals, space.leaf_sums
    n_threads, width = len(totals), sums.shape[1]
    leaves.set_scales(table.train.max_abs[rules.output :][:width], space.rules, space.scales)
    for at in range(totals.size):
        put(totals, at, 0)
    run_row_job(table, space, int64(SUM), n_threads * (len(space.leaf_of) // (_SPAN_ROWS * n_threads) + 1))
    for thread in range(1, n_threads):
        for at in range(totals[0].size):
            put(totals, at, get(totals, at) + get(totals[thread], at))
    splits = space.splits[space.state.request, : space.state.n_splits]
    leaves.penalise_leaves(splits, table.features, space.rules, covers)
    leaves.read_totals(totals[0], space.scales, space.rules, sums, covers)
    if rules.quantile:
        _find_quantiles(table, space, len(covers))
    for output in range(width):
        for leaf in range(len(covers)):
            gradient, hessian = sums[0, output, leaf], sums[1, output, leaf]
            if rules.quantile:
                step = gradient * (1 - min(rules.leaf_l2 / hessian, 1.0))
            else:
                step = log_mean_step(gradient, hessian, rules.power) if rules.power else -gradient / hessian
            sums[0, output, leaf] = step * rules.rate
            values[leaf, output] = sums[0, output, leaf]


@inline
def finish_tree(table: BinnedTable, space: TreeWorkspace, grower: GrowerState) -> None:
    at = space.state.request
    _fit_leaves(table, space, grower.values[at], grower.covers[at, : space.state.n_splits + 1])
    space.state.first_block = 0
    run_job(table, space, int64(UPDATE), len(space.block_losses))


@inline
def finish_stage(table: BinnedTable, space: TreeWorkspace, grower: GrowerState, request: Record) -> bool:
    """Returns whether another stage may follow: not once the loss or a derivative has overflowed."""
    collect_max_abs(grower.max_abs, int64(0), table.train.max_abs)
    request.train_loss = request.valid_loss = 0.0
    for block in range(len(space.block_losses)):  # in order, whichever thread did each
        if block * space.state.block < len(table.train.target):
            request.train_loss += space.block_losses[block]
        else:
            request.valid_loss += space.block_losses[block]
    highest = abs(request.train_loss)
    for place in range(table.train.max_abs.size):
        highest = larger_magnitude(highest, get(table.train.max_abs, place))
    return highest < np.inf  # type: ignore[no-any-return]
