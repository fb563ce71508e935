"""The grower owns the memory and the threads with which trees are grown, one at a time."""

from concurrent.futures import Future
from typing import Any, NamedTuple

from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.model.trees import Tree
from glassfit.engines.boosting.tree import workspace
from glassfit.engines.boosting.tree.growth import grow
from glassfit.engines.boosting.tree.workspace import BinnedTable, TreeWorkspace
from glassfit.runtime import progress, threads
from glassfit.runtime.arrays import Bytes, Ints
from glassfit.runtime.jit import task_queue

_ROWS_A_BIN = 4  # with fewer for each thread, partial histograms cost more than they save
_NEVER = 2**62


def _min_by_rows(table: BinnedTable, n_threads: int) -> int:
    """The leaf size from which threads share a histogram by rows. With many groups, by features is enough."""
    features = table.features[table.features["n_bins"] > 0]
    if len(table.groups) > 4 * n_threads or len(table.lists.starts):
        return _NEVER
    n_columns = len(set(zip(features["group"], features["column"], strict=True)))
    return int(_ROWS_A_BIN * min(n_threads, 8) * (features["n_bins"] + 16).sum() / n_columns)


class TreeRequest(NamedTuple):
    output: int
    key: int
    sample_key: int


class GrownTree(NamedTuple):
    """The leaf values are set only if the grower `finishes` trees, and the losses only with a `loss_pass`."""

    fitted: FittedTree
    depth: int
    n_sampled: int
    train_loss: float
    valid_loss: float


class Grower:
    """Grows trees. The booster sets `finishes`, `loss_pass` and `idle_spins` in the workspace's state."""

    def __init__(self, table: BinnedTable, space: TreeWorkspace, members: Ints, feature_groups: Ints) -> None:
        self.table, self.space = table, space
        self.grower_state = workspace.make_grower_state(space, members, feature_groups)
        n_threads, is_large = len(space.scratch.counters), len(self.grower_state.ordered_rows) > 0
        self._helpers: list[Future[bool] | None] = [None] * (n_threads - 1)
        space.state["min_by_rows"] = _NEVER if is_large else _min_by_rows(table, n_threads)

    def grow(self, requests: list[TreeRequest]) -> list[GrownTree]:
        """One tree after another, each on its output's gradients in the table. Overflow ends them early."""
        space, state, own = self.space, self.space.state, self.grower_state
        own.requests[list(TreeRequest._fields)][: len(requests)] = requests
        state["n_splits"], state["n_grown"], state["n_requested"] = -1, 0, len(requests)
        try:
            task_queue.set_open(space.queue, True)
            for at, helper in enumerate(self._helpers):
                if helper is None or helper.done():
                    self._helpers[at] = threads.start(grow, self.table, space, own, at + 1)
            while not grow(self.table, space, own, 0):
                progress.stop_if_cancelled()
        finally:
            task_queue.set_open(space.queue, False)
        outcomes, n_given = own.requests[: state["n_grown"]].tolist(), len(TreeRequest._fields)
        return [self._collect(at, *outcome[n_given:]) for at, outcome in enumerate(outcomes)]

    def _collect(self, at: int, n_splits: int, n_sets: int, *figures: Any) -> GrownTree:
        space, own = self.space, self.grower_state
        splits, gains = space.splits[at, :n_splits].copy(), own.gains[at, :n_splits].copy()
        values, covers = own.values[at, : n_splits + 1].copy(), own.covers[at, : n_splits + 1].copy()
        tree = Tree(splits, space.sets[at, :n_sets].copy(), gains)
        return GrownTree(FittedTree(tree, values, covers), *figures)

    @property
    def leaf_of(self) -> Bytes | None:
        """Each row's leaf in the latest tree, unless it has too many leaves for a byte."""
        return None if len(self.grower_state.ordered_rows) else self.space.leaf_of
