"""Finishing a tree without leaving compiled code: its leaves' values, the new scores, and their loss.

This is the common case of Newton steps in a small tree without constraints. `Booster` does the same
for any other, pass by pass, from the same loops.
"""

import numpy as np

from glassfit.engines.boosting.tree import leaves
from glassfit.engines.boosting.tree.quantisation import higher_peak
from glassfit.engines.boosting.tree.tasks import share, share_rows
from glassfit.engines.boosting.tree.workspace import (
    BLOCK,
    LOSS_PASS,
    N_GROWN,
    N_SPLITS,
    SUM,
    UPDATE,
    BinnedTable,
    GrowerState,
    TreeWorkspace,
)
from glassfit.losses.passes import NO_PASS
from glassfit.runtime.arrays import Floats
from glassfit.runtime.jit.compile import inline
from glassfit.runtime.jit.vector import get, int64, put

_SPAN_ROWS = 2**15


@inline
def take_peaks(space: TreeWorkspace, out: Floats) -> None:
    """The highest of the threads' peaks, which start again from zero."""
    for at in range(out.size):
        put(out, at, 0.0)
        for thread in range(len(space.desks.peaks)):
            put(out, at, higher_peak(get(out, at), get(space.desks.peaks[thread], at)))
            put(space.desks.peaks[thread], at, 0.0)


@inline
def _fit_leaves(table: BinnedTable, space: TreeWorkspace, values: Floats, covers: Floats) -> None:
    rules, totals, sums = space.rules[0], space.desks.totals, space.leaf_sums
    n_threads, width = len(totals), sums.shape[1]
    leaves.set_scales(table.train.peaks[rules.output :][:width], space.rules, space.scales)
    for at in range(totals.size):
        put(totals, at, 0)
    share_rows(table, space, int64(SUM), n_threads * (len(space.leaf_of) // (_SPAN_ROWS * n_threads) + 1))
    for thread in range(1, n_threads):
        for at in range(totals[0].size):
            put(totals, at, get(totals, at) + get(totals[thread], at))
    leaves.read_totals(totals[0], space.scales, space.rules, sums, covers)
    for output in range(width):
        for leaf in range(len(covers)):
            sums[0, output, leaf] = -sums[0, output, leaf] / sums[1, output, leaf] * rules.rate
            values[leaf, output] = sums[0, output, leaf]


@inline
def finish_tree(table: BinnedTable, space: TreeWorkspace, ledger: GrowerState) -> bool:
    """Returns whether another tree may follow: not once the loss or a derivative has overflowed."""
    at = space.state[N_GROWN]
    _fit_leaves(table, space, ledger.values[at], ledger.covers[at, : space.state[N_SPLITS] + 1])
    share(table, space, int64(UPDATE), len(space.block_losses))
    if space.state[LOSS_PASS] == NO_PASS:
        return True
    take_peaks(space, table.train.peaks)
    order = ledger.orders[at]
    order.train_loss = order.held_loss = 0.0
    for block in range(len(space.block_losses)):  # in order, whichever thread did each
        if block * space.state[BLOCK] < len(table.train.target):
            order.train_loss += space.block_losses[block]
        else:
            order.held_loss += space.block_losses[block]
    highest = abs(order.train_loss)
    for place in range(table.train.peaks.size):
        highest = higher_peak(highest, get(table.train.peaks, place))
    return highest < np.inf  # type: ignore[no-any-return]
