"""The grower owns the memory and the threads with which trees are grown, one at a time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.model.trees import Tree
from glassfit.engines.boosting.tree import stages, workspace
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.workspace import BinnedTable, TreeWorkspace
from glassfit.runtime import progress, threads
from glassfit.runtime.arrays import Bytes, Ints, aligned
from glassfit.runtime.jit import task_queue

_ROWS_A_BIN = 8  # with fewer for each thread, partial histograms cost more than they save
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


class GrownTrees(NamedTuple):
    """The trees, and the requests' records. Leaf values and losses are set only if the grower `finishes`."""

    fitted: list[FittedTree]
    outcomes: Record


class Grower:
    """Grows trees. The booster sets the fields of the workspace's state that are fixed for the fit."""

    def __init__(self, table: BinnedTable, space: TreeWorkspace, members: Ints, feature_groups: Ints) -> None:
        self.table, self.space = table, space
        self.grower_state = workspace.make_grower_state(space, members, feature_groups)
        n_threads, is_large = len(space.scratch.counters), len(self.grower_state.ordered_rows) > 0
        self._helpers: list[Future[bool] | None] = [None] * (n_threads - 1)
        space.state["min_by_rows"] = _NEVER if is_large else _min_by_rows(table, n_threads)

    def work(self) -> None:
        space, own = self.space, self.grower_state
        space.state["n_splits"] = -1
        try:
            task_queue.set_open(space.queue, True)
            for at, helper in enumerate(self._helpers):
                if helper is None or helper.done():
                    self._helpers[at] = threads.start(stages.grow, self.table, space, own, at + 1)
            while not stages.grow(self.table, space, own, 0):
                progress.stop_if_cancelled()
        finally:
            task_queue.set_open(space.queue, False)

    @property
    def leaf_of(self) -> Bytes | None:
        """Each row's leaf in the latest tree, unless it has too many leaves for a byte."""
        return None if len(self.grower_state.ordered_rows) else self.space.leaf_of


def share_stages(growers: Sequence[Grower]) -> None:
    """Let them all take requests from the first one's memory, and leave their results there."""
    space, own = growers[0].space, growers[0].grower_state
    max_abs = aligned((len(growers), *own.max_abs.shape), np.float64)
    results = {name: getattr(space, name) for name in ("splits", "sets", "block_losses")}
    common = {name: getattr(own, name) for name in ("requests", "gains", "values", "covers", "progress")}
    for grower, rows in zip(growers, max_abs, strict=True):
        grower.space = grower.space._replace(scratch=grower.space.scratch._replace(max_abs=rows), **results)
        grower.grower_state = grower.grower_state._replace(
            max_abs=max_abs.reshape(-1, *rows.shape[1:]), **common
        )


def grow_stages(growers: Sequence[Grower], requests: list[TreeRequest]) -> GrownTrees:
    """Whole stages of trees, each on its output's gradients in the table. Overflow ends them early."""
    space, own = growers[0].space, growers[0].grower_state
    n_trees = int(space.state["n_trees"])
    own.requests[list(TreeRequest._fields)][: len(requests)] = requests
    own.progress[:] = 0
    own.progress[stages.STAGES] = len(requests) // n_trees
    threads.map_tasks(Grower.work, growers, len(growers))

    outcomes = own.requests[: own.progress[stages.STAGES] * n_trees].copy()
    n_splits = outcomes["n_splits"]
    splits, gains = _used_parts(n_splits, space.splits, own.gains)
    values, covers = _used_parts(n_splits + 1, own.values, own.covers)
    trees = map(Tree, splits, *_used_parts(outcomes["n_sets"], space.sets), gains)
    return GrownTrees(list(map(FittedTree, trees, values, covers)), outcomes)


def _used_parts(sizes: Ints, *tables: NDArray[Any]) -> Iterator[list[NDArray[Any]]]:
    """The start of each row of each table, as views of one copy: a small tree grows in a few microseconds."""
    used, ends = np.flatnonzero(np.arange(tables[0].shape[1]) < sizes[:, None]), sizes.cumsum().tolist()
    parts = list(map(slice, [0, *ends], ends))
    for table in tables:
        yield list(map(table.reshape(-1, *table.shape[2:]).take(used, axis=0).__getitem__, parts))
