"""The grower owns the memory and the threads with which trees are grown, one at a time."""

from concurrent.futures import Future
from typing import Any, NamedTuple

from glassfit.engines.boosting.features.layout import HistogramLayout
from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.model.trees import Tree
from glassfit.engines.boosting.tree import workspace
from glassfit.engines.boosting.tree.growth import grow
from glassfit.engines.boosting.tree.workspace import BinnedTable, TreeWorkspace
from glassfit.runtime import progress, threads
from glassfit.runtime.arrays import Bytes
from glassfit.runtime.jit import team

_LINGER = 4000  # about a millisecond: helpers outstay the Python between two trees
_ROWS_A_BIN = 4  # with fewer for each thread, partial histograms cost more than they save
_NEVER = 2**62


def _fewest_by_rows(table: BinnedTable, n_threads: int) -> int:
    """The size from which a leaf is tallied by rows. Many groups share out well enough as they are."""
    features = table.features
    if len(table.groups) > 4 * n_threads:
        return _NEVER
    n_columns = len(set(zip(features["group"], features["column"], strict=True)))
    return int(_ROWS_A_BIN * min(n_threads, 8) * (features["n_bins"] + 16).sum() / n_columns)


class Order(NamedTuple):
    output: int
    key: int
    sample_key: int


class Grown(NamedTuple):
    """A tree's values mean nothing unless the grower finishes trees, nor its total losses without a pass."""

    fitted: FittedTree
    depth: int
    n_sampled: int
    train_loss: float
    held_loss: float


class Grower:
    """If it `finishes` trees, it also adds them to the scores, and then runs `loss_pass`, if there is one.
    With `linger`, helpers wait in compiled code from one tree to the next."""

    def __init__(
        self,
        table: BinnedTable,
        layout: HistogramLayout,
        space: TreeWorkspace,
        finishes: bool,
        loss_pass: int,
        linger: bool,
    ) -> None:
        self.table, self.space = table, space
        self.ledger = workspace.make_ledger(space, layout.members, workspace.MOST_ORDERS if finishes else 1)
        n_threads, state = len(space.desks.notes), space.state
        self._helpers: list[Future[bool] | None] = [None] * (n_threads - 1)
        state[workspace.FINISHES], state[workspace.LOSS_PASS] = finishes, loss_pass
        state[workspace.LINGER] = _LINGER if linger else 0
        is_large = len(self.ledger.ordered_rows) > 0
        state[workspace.FEWEST_BY_ROWS] = _NEVER if is_large else _fewest_by_rows(table, n_threads)

    def grow(self, orders: list[Order]) -> list[Grown]:
        """One tree after another, each on its output's gradients in the table. Overflow ends them early."""
        space, ledger = self.space, self.ledger
        ledger.orders[list(Order._fields)][: len(orders)] = orders
        space.state[[workspace.N_SPLITS, workspace.N_GROWN, workspace.N_ORDERED]] = -1, 0, len(orders)
        try:
            team.set_in_session(space.board, True)
            for at, helper in enumerate(self._helpers):
                if helper is None or helper.done():
                    self._helpers[at] = threads.start(grow, self.table, space, ledger, at + 1)
            while not grow(self.table, space, ledger, 0):
                progress.stop_if_cancelled()
        finally:
            team.set_in_session(space.board, False)
        outcomes = ledger.orders[: space.state[workspace.N_GROWN]].tolist()
        return [self._collect(at, *outcome[len(Order._fields) :]) for at, outcome in enumerate(outcomes)]

    def _collect(self, at: int, n_splits: int, n_sets: int, *figures: Any) -> Grown:
        ledger = self.ledger
        splits, gains = ledger.splits[at, :n_splits].copy(), ledger.gains[at, :n_splits].copy()
        values, covers = ledger.values[at, : n_splits + 1].copy(), ledger.covers[at, : n_splits + 1].copy()
        tree = Tree(splits, ledger.sets[at, :n_sets].copy(), gains)
        return Grown(FittedTree(tree, values, covers), *figures)

    @property
    def leaf_of(self) -> Bytes | None:
        """Each row's leaf in the latest tree, unless that is too large to have kept it."""
        return None if len(self.ledger.ordered_rows) else self.space.leaf_of
