"""A shard is one partition, binned, with the state of the fit on its rows.

Only the binned rows are pickled. The rest follows from the driver's log of trees and commands, so a shard
that Dask has moved, spilled or computed again catches up by replaying that log, to the very same bits.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from glassfit.dask.boosting import loops
from glassfit.dask.boosting.loops import ShardScratch, ShardTree
from glassfit.engines.boosting.features.layout import lay_out, select_members
from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.model.trees import Tree
from glassfit.engines.boosting.scores import Dataset, Scores
from glassfit.engines.boosting.tree.histogram import histogram_size
from glassfit.engines.boosting.tree.leaves import Leaves
from glassfit.engines.boosting.tree.partition import SLACK
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.rules import BoosterSetup
from glassfit.engines.boosting.tree.sampling import draw_sample
from glassfit.engines.reduction import add
from glassfit.runtime.arrays import Bytes, Floats, Ints

_STATE_BYTES_A_ROW = 37  # for each output: raw score, derivatives, quantised gradient, row index, leaf


def bytes_a_row(setup: BoosterSetup) -> int:
    """Two copies of its codes, its target, any exposure and its weight, and the state of each output."""
    return 2 * len(setup.features) + (24 if setup.mean_exposure else 8) + _STATE_BYTES_A_ROW * len(setup.base)


class Binned(NamedTuple):
    codes: Bytes
    target: Floats
    weight: Floats | None
    exposure: Floats | None

    def scores(self, setup: BoosterSetup) -> Scores:
        rows = Dataset(np.empty((0, 0)), self.target, self.weight, None, self.exposure)
        return Scores(self.codes, rows, setup.base, setup.loss, 1)


class StartTree(NamedTuple):
    """A command that begins an output's tree, with every sampled row in node 0."""

    output: int
    rules: Record
    in_tree: Ints


class PartitionNode(NamedTuple):
    """A command that divides a node's rows between the nodes `left` and `left + 1`."""

    output: int
    node: int
    left: int
    feature: int
    goes_left: Bytes


Command = StartTree | PartitionNode


class LogTail(NamedTuple):
    """The end of the log: finished stages from `first_stage`, then the current stage's commands."""

    first_stage: int
    stages: list[list[FittedTree]]
    first_command: int
    commands: list[Command]


class Losses(NamedTuple):
    """Each shard's mean loss and weight, kept apart so that they can be added in a fixed order."""

    train: list[tuple[float, float]]
    validation: list[tuple[float, float]]
    max_abs: Floats

    def merged(self, other: "Losses") -> "Losses":
        max_abs = np.maximum(self.max_abs, other.max_abs)
        return Losses(self.train + other.train, self.validation + other.validation, max_abs)


class Shard:
    """`first_row` counts the training rows of all earlier shards. Either set of rows may be absent."""

    def __init__(
        self, setup: BoosterSetup, train: Binned | None, valid: Binned | None, first_row: int
    ) -> None:
        self._value = setup, train, valid, first_row
        self.setup, self.n_rows = setup, len(train.target) if train else 0
        self._state: ShardState | None = None
        self._lock = threading.Lock()  # Dask may run a task again while it is still running

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, self._value

    def __sizeof__(self) -> int:
        return bytes_a_row(self.setup) * sum(len(rows.target) for rows in self._value[1:3] if rows)

    def answer(self, tail: LogTail, query: Any, scratch: ShardScratch, so_far: Any) -> Any:
        """Apply the log's tail and call `query` on the state; `None` if earlier entries are needed first."""
        with self._lock:
            state, self._state = self._state, None  # a failure must not leave half a command applied
            if state is None or state.is_ahead_of(tail):
                state = ShardState(*self._value)
            answer = query(state, scratch, so_far) if state.catch_up(tail, scratch) else None
            self._state = state
            return answer


class ShardState:
    """The last three methods are the queries. Each adds this shard's answer to that of earlier shards."""

    def __init__(
        self, setup: BoosterSetup, train: Binned | None, valid: Binned | None, first_row: int
    ) -> None:
        self._setup, self._first_row = setup, first_row
        self._train, self._valid = (rows.scores(setup) if rows else None for rows in (train, valid))
        self._n_stages = self._n_commands = 0
        self._trees: dict[int, ShardTree] = {}
        self._spans: dict[tuple[int, int], tuple[int, int]] = {}  # by (output, node)
        self._leaves: list[Leaves] = []
        self._losses: Losses | None = None
        if self._train:
            codes = self._train.codes
            self._layout = lay_out(setup.features.copy(), codes, self._train.n_rows, 1)
            self._sampled = np.zeros(codes.shape[1] if setup.settings.subsample < 1 else 0, np.uint8)

    def is_ahead_of(self, tail: LogTail) -> bool:
        end = tail.first_stage + len(tail.stages), tail.first_command + len(tail.commands)
        return (self._n_stages, self._n_commands) > end

    def catch_up(self, tail: LogTail, scratch: ShardScratch) -> bool:
        """Apply the entries not yet seen. Returns false, having done nothing, if earlier ones are missing."""
        stages = tail.stages[max(0, self._n_stages - tail.first_stage) :]
        n_commands = 0 if stages else self._n_commands
        if self._n_stages < tail.first_stage or n_commands < tail.first_command:
            return False
        for stage in stages:
            self._add(stage)
        if self._losses is None:
            self._evaluate()
        for command in tail.commands[n_commands - tail.first_command :] if self._train else ():
            self._start_tree(command) if isinstance(command, StartTree) else self._partition(command, scratch)
        self._n_commands = tail.first_command + len(tail.commands)
        return True

    def _add(self, stage: list[FittedTree]) -> None:
        for scores, known in ((self._train, self._leaves), (self._valid, [])):
            for output, (tree, values, _) in enumerate(stage if scores else ()):
                assert scores
                leaf_of = known[output] if known else scores.route(tree, 1)
                scores.add(leaf_of, slice(output, output + 1), np.ascontiguousarray(values.T), 1)
        self._n_stages, self._leaves, self._losses = self._n_stages + 1, [], None

    def _evaluate(self) -> None:
        train, valid = (
            [(s.evaluate(), s.total_loss_weight)] if s else [] for s in (self._train, self._valid)
        )
        max_abs = self._train.max_abs if self._train else np.zeros((len(self._setup.base), 2))
        self._losses = Losses(train, valid, max_abs)
        if self._train and len(self._sampled):
            seed, subsample, sampled = self._setup.seed, self._setup.settings.subsample, self._sampled
            draw_sample(seed, self._n_stages + 1, subsample, self._first_row, sampled[: self._train.n_rows])

    def _start_tree(self, command: StartTree) -> None:
        train, (features, groups, in_order, _), (output, rules, in_tree) = self._train, self._layout, command
        assert train
        if output not in self._trees:
            quantised = np.empty((1 if rules[0]["packed"] else 2, train.n_rows), np.int64)
            rows = np.empty(train.n_rows + SLACK, np.int32)
            members = np.empty(len(features), np.int64), np.empty((len(groups), 2), np.int64)
            self._trees[output] = ShardTree(rules, quantised, rows, *members)
        tree = self._trees[output] = self._trees[output]._replace(rules=rules)
        allowed = np.empty((2, len(features)), np.uint8)
        select_members(features, in_order, in_tree, allowed, tree.members, tree.member_spans)
        self._spans[output, 0] = 0, loops.start_tree(train.pairs[output], train.weight, self._sampled, tree)

    def _partition(self, command: PartitionNode, scratch: ShardScratch) -> None:
        assert self._train
        output, node, left, feature, goes_left = command
        start, stop = self._spans.pop((output, node))
        rows = self._trees[output].rows[start:stop]
        middle = start + loops.partition_rows(rows, self._train.codes[feature], goes_left, scratch.spare)
        self._spans[output, left], self._spans[output, left + 1] = (start, middle), (middle, stop)

    def losses(self, scratch: ShardScratch, so_far: Losses | None) -> Losses | None:
        return so_far.merged(self._losses) if so_far and self._losses else self._losses

    def histograms(self, scratch: ShardScratch, totals: Ints | None, nodes: list[tuple[int, int]]) -> Ints:
        """The histogram of each (output, node)."""
        if totals is None:
            totals = np.zeros((len(nodes), 2, histogram_size(self._setup.features)), np.int64)
        for node, total in zip(nodes if self._train else (), totals, strict=False):
            loops.add_histogram(self._layout, self._trees[node[0]], *self._spans[node], scratch, total)
        return totals

    def leaf_totals(self, scratch: ShardScratch, so_far: Any, trees: list[Tree], scales: list[Floats]) -> Any:
        """How many rows were sampled, then each tree's totals."""
        so_far = so_far or (0,) * (1 + len(trees))
        if (train := self._train) is None:
            return so_far
        self._leaves = [train.route(tree, 1) for tree in trees]
        totals = (
            train.sum_leaves(leaf_of, len(tree.splits) + 1, slice(k, k + 1), self._sampled, scales[k], 1)
            for k, (tree, leaf_of) in enumerate(zip(trees, self._leaves, strict=True))
        )
        n_sampled = int(np.count_nonzero(self._sampled)) if len(self._sampled) else train.n_rows
        return add(so_far, (n_sampled, *totals))
