"""A shard is one partition, binned, with the state of the fit on its rows.

Only the binned rows are its value. The rest follows from the driver's journal, so a shard that Dask
has moved, spilled or computed again catches up by replaying it, to the very same bits.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from glassfit.dask.boosting import loops
from glassfit.engines.boosting.features.layout import lay_out, select_members
from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.model.trees import Tree
from glassfit.engines.boosting.scores import Dataset, Scores
from glassfit.engines.boosting.tree.leaves import Leaves
from glassfit.engines.boosting.tree.partition import SLACK
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.sampling import draw_sample
from glassfit.losses.base import Loss
from glassfit.runtime.arrays import Bytes, Floats, Ints

_STATE_BYTES_A_ROW = 37  # for each output: raw score, derivatives, word, place in the order, leaf


class Blueprint(NamedTuple):
    """What all shards of a fit share."""

    features: Record
    base: Floats
    loss: Loss
    subsample: float
    seed: int

    @property
    def bytes_a_row(self) -> int:
        """Two copies of its codes, its target, and the state of each output."""
        return 2 * len(self.features) + 8 + _STATE_BYTES_A_ROW * len(self.base)


class Binned(NamedTuple):
    codes: Bytes
    target: Floats
    weight: Floats | None

    def scores(self, blueprint: Blueprint) -> Scores:
        rows = Dataset(np.empty((0, 0)), self.target, self.weight)
        return Scores(self.codes, rows, blueprint.base, blueprint.loss, 1)


class Planting(NamedTuple):
    """A move that begins an output's tree, with every sampled row in node 0."""

    output: int
    rules: Record
    in_tree: Ints


class Fork(NamedTuple):
    """A move that parts a node's rows between the nodes `left` and `left + 1`."""

    output: int
    node: int
    left: int
    feature: int
    goes_left: Bytes


Move = Planting | Fork


class News(NamedTuple):
    """The journal's end: finished stages from `first_stage`, then the next's moves from `first_move`."""

    first_stage: int
    stages: list[list[FittedTree]]
    first_move: int
    moves: list[Move]


class Losses(NamedTuple):
    """Each shard's mean loss and weight, kept apart so that they can be added in a fixed order."""

    train: list[tuple[float, float]]
    validation: list[tuple[float, float]]
    peaks: Floats

    def merged(self, other: "Losses") -> "Losses":
        peaks = np.maximum(self.peaks, other.peaks)
        return Losses(self.train + other.train, self.validation + other.validation, peaks)


class Shard:
    """`first_row` counts the training rows of all earlier shards. Either set of rows may be absent."""

    def __init__(
        self, blueprint: Blueprint, train: Binned | None, held: Binned | None, first_row: int
    ) -> None:
        self._value = blueprint, train, held, first_row
        self.blueprint, self.n_rows = blueprint, len(train.target) if train else 0
        self._state: State | None = None
        self._lock = threading.Lock()  # Dask may run a task again while it is still running

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, self._value

    def __sizeof__(self) -> int:
        return self.blueprint.bytes_a_row * sum(len(rows.target) for rows in self._value[1:3] if rows)

    def answer(self, news: News, question: Any, room: loops.Room, *arguments: Any) -> Any:
        """`question(state, room, *arguments)` after the news; `None` if earlier news is needed first."""
        with self._lock:
            state, self._state = self._state, None  # a failure must not leave half a move behind
            if state is None or state.is_beyond(news):
                state = State(*self._value)
            answer = question(state, room, *arguments) if state.follow(news, room) else None
            self._state = state
            return answer


class _ShardTree:
    """A growing tree's rows, ordered so that each node owns a span of them."""

    def __init__(self, n_rows: int, n_planes: int, n_groups: int, n_features: int) -> None:
        self.words, self.rows = np.empty((n_planes, n_rows), np.int64), np.empty(n_rows + SLACK, np.int32)
        self.members, self.member_spans = np.empty(n_features, np.int64), np.empty((n_groups, 2), np.int64)
        self.spans: dict[int, tuple[int, int]] = {}
        self.rules: Record = None


class State:
    def __init__(
        self, blueprint: Blueprint, train: Binned | None, held: Binned | None, first_row: int
    ) -> None:
        self._blueprint, self._first_row = blueprint, first_row
        self._train, self._held = (rows.scores(blueprint) if rows else None for rows in (train, held))
        self._n_stages = self._n_moves = 0
        self._trees: dict[int, _ShardTree] = {}
        self._leaves: list[Leaves] = []
        self._losses: Losses | None = None
        if self._train:
            codes = self._train.codes
            self._layout = lay_out(blueprint.features.copy(), codes, self._train.n_rows, 1)
            self._sampled = np.zeros(codes.shape[1] if blueprint.subsample < 1 else 0, np.uint8)

    def is_beyond(self, news: News) -> bool:
        end = news.first_stage + len(news.stages), news.first_move + len(news.moves)
        return (self._n_stages, self._n_moves) > end

    def follow(self, news: News, room: loops.Room) -> bool:
        """Act on whatever is new. Returns false, having done nothing, if there is a gap before it."""
        stages = news.stages[max(0, self._n_stages - news.first_stage) :]
        n_moves = 0 if stages else self._n_moves
        if self._n_stages < news.first_stage or n_moves < news.first_move:
            return False
        for stage in stages:
            self._add(stage)
        if self._losses is None:
            self._evaluate()
        for move in news.moves[n_moves - news.first_move :] if self._train else ():
            self._plant(move) if isinstance(move, Planting) else self._fork(move, room)
        self._n_moves = news.first_move + len(news.moves)
        return True

    def _add(self, stage: list[FittedTree]) -> None:
        for scores, known in ((self._train, self._leaves), (self._held, [])):
            for output, (tree, values, _) in enumerate(stage if scores else ()):
                assert scores
                leaf_of = known[output] if known else scores.route(tree, 1)
                scores.add(leaf_of, slice(output, output + 1), np.ascontiguousarray(values.T), 1)
        self._n_stages, self._leaves, self._losses = self._n_stages + 1, [], None

    def _evaluate(self) -> None:
        train, held = ([(s.evaluate(), s.total_weight)] if s else [] for s in (self._train, self._held))
        peaks = self._train.peaks if self._train else np.zeros((len(self._blueprint.base), 2))
        self._losses = Losses(train, held, peaks)
        if self._train and len(self._sampled):
            seed, subsample, sampled = self._blueprint.seed, self._blueprint.subsample, self._sampled
            draw_sample(seed, self._n_stages + 1, subsample, self._first_row, sampled[: self._train.n_rows])

    def _plant(self, move: Planting) -> None:
        train, (features, groups, in_order) = self._train, self._layout
        assert train
        if move.output not in self._trees:
            n_planes = 1 if move.rules[0]["packed"] else 2
            self._trees[move.output] = _ShardTree(train.n_rows, n_planes, len(groups), len(features))
        tree, allowed = self._trees[move.output], np.empty((2, len(features)), np.uint8)
        select_members(features, in_order, move.in_tree, allowed, tree.members, tree.member_spans)
        pairs, tree.rules = train.pairs[move.output], move.rules
        tree.spans = {
            0: (0, loops.plant(pairs, train.weight, self._sampled, move.rules, tree.words, tree.rows))
        }

    def _fork(self, move: Fork, room: loops.Room) -> None:
        assert self._train
        tree = self._trees[move.output]
        start, stop = tree.spans.pop(move.node)
        codes = self._train.codes[move.feature]
        middle = start + loops.fork(tree.rows[start:stop], codes, move.goes_left, room.spare)
        tree.spans[move.left], tree.spans[move.left + 1] = (start, middle), (middle, stop)

    def losses(self, room: loops.Room) -> Losses | None:
        return self._losses

    def histograms(self, room: loops.Room, nodes: list[tuple[int, int]], totals: Ints) -> bool:
        """Add the histogram of each (output, node) to `totals`."""
        for (output, node), total in zip(nodes if self._train else (), totals, strict=False):
            tree = self._trees[output]
            (start, stop), (features, groups, _) = tree.spans[node], self._layout
            if stop > start:
                members, rows = (tree.members, tree.member_spans), (tree.rows[start:], stop - start)
                loops.add_histogram(groups, features, *members, *rows, tree.words, tree.rules, room, total)
        return True

    def leaf_totals(self, room: loops.Room, trees: list[Tree], scales: list[Floats]) -> tuple[Any, ...]:
        """How many rows were sampled, then each tree's totals."""
        if (train := self._train) is None:
            return (0,) * (1 + len(trees))
        self._leaves = [train.route(tree, 1) for tree in trees]
        totals = (
            train.sum_leaves(leaf_of, len(tree.splits) + 1, slice(k, k + 1), self._sampled, scales[k], 1)
            for k, (tree, leaf_of) in enumerate(zip(trees, self._leaves, strict=True))
        )
        return int(np.count_nonzero(self._sampled)) if len(self._sampled) else train.n_rows, *totals
