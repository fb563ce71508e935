"""The grower owns the memory and the threads with which trees are grown, one at a time."""

from concurrent.futures import Future

from glassfit.engines.boosting import workspace
from glassfit.engines.boosting.assembly import FittedTree
from glassfit.engines.boosting.growth import grow
from glassfit.engines.boosting.layout import Layout
from glassfit.engines.boosting.trees import Tree
from glassfit.engines.boosting.workspace import Table, Workspace
from glassfit.runtime import progress, team, threads
from glassfit.runtime.arrays import Bytes

_LINGER = 4000  # about a millisecond: helpers outstay the Python between two trees
_ROWS_A_BIN = 4  # with fewer for each thread, partial histograms cost more than they save
_NEVER = 2**62


def _fewest_by_rows(table: Table, n_threads: int) -> int:
    """The size from which a leaf is tallied by rows. Many groups share out well enough as they are."""
    features = table.features
    if len(table.groups) > 4 * n_threads:
        return _NEVER
    n_columns = len(set(zip(features["group"], features["column"], strict=True)))
    return int(_ROWS_A_BIN * min(n_threads, 8) * (features["n_bins"] + 16).sum() / n_columns)


class Grower:
    """If it `finishes` trees, it also adds them to the scores, and then runs `loss_pass`, if there is one.
    With `linger`, helpers wait in compiled code from one tree to the next."""

    def __init__(
        self, table: Table, layout: Layout, space: Workspace, finishes: bool, loss_pass: int, linger: bool
    ) -> None:
        self.table, self.space, self._rules = table, space, space.rules[0]
        self.ledger = workspace.make_ledger(space, layout.members)
        n_threads, state = len(space.desks.notes), space.state
        self._helpers: list[Future[bool] | None] = [None] * (n_threads - 1)
        state[workspace.FINISHES], state[workspace.LOSS_PASS] = finishes, loss_pass
        state[workspace.LINGER] = _LINGER if linger else 0
        is_large = len(self.ledger.ordered_rows) > 0
        state[workspace.FEWEST_BY_ROWS] = _NEVER if is_large else _fewest_by_rows(table, n_threads)

    def grow(self, output: int, key: int, sample_key: int) -> Tree:
        """The tree for one output's gradients, which are in the table."""
        rules, space, ledger = self._rules, self.space, self.ledger
        rules["output"], rules["key"], rules["sample_key"] = output, key, sample_key
        space.state[workspace.N_SPLITS] = -1
        try:
            team.set_in_session(space.board, True)
            for at, helper in enumerate(self._helpers):
                if helper is None or helper.done():
                    self._helpers[at] = threads.start(grow, self.table, space, ledger, at + 1)
            while not grow(self.table, space, ledger, 0):
                progress.stop_if_cancelled()
        finally:
            team.set_in_session(space.board, False)
        n_splits, n_sets = space.state.item(workspace.N_SPLITS), space.state.item(workspace.N_SETS)
        return Tree(
            space.splits[:n_splits].copy(), space.sets[:n_sets].copy(), ledger.gains[:n_splits].copy()
        )

    # The rest is of the latest tree.

    def finished(self, tree: Tree) -> FittedTree:
        n_leaves = len(tree.splits) + 1
        return FittedTree(
            tree, self.space.leaf_sums[0, :, :n_leaves].T.copy(), self.ledger.covers[:n_leaves].copy()
        )

    @property
    def leaf_of(self) -> Bytes | None:
        """Each row's leaf, unless the tree is too large to have kept it."""
        return None if len(self.ledger.ordered_rows) else self.space.leaf_of

    @property
    def n_sampled(self) -> int:
        return self.space.state.item(workspace.N_SAMPLED)

    @property
    def depth(self) -> int:
        return self.space.state.item(workspace.DEPTH)
