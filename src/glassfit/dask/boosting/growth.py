"""Leaf-wise growth in few exchanges.

A node's best split depends only on its histogram and its path from the root. The driver therefore
forks at once every node that the tree is likely to split, and then splits in the engine's own order
for as long as it knows the children. A wrong guess costs time, and never changes the tree.
"""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glassfit.dask.boosting.shard import Fork, Planting
from glassfit.engines.boosting.model.trees import CATEGORY, CUT, FEATURE, KIND, LEAF, Tree
from glassfit.engines.boosting.tree import records
from glassfit.engines.boosting.tree.gain import count_of, prepare
from glassfit.engines.boosting.tree.growth import note_split
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.rules import begin_tree
from glassfit.engines.boosting.tree.sampling import choose_split_features, choose_tree_features
from glassfit.engines.boosting.tree.splitting import SCRATCH_BINS, beget, can_split, search, settle
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, aligned
from glassfit.runtime.jit.compile import loop

_NO_SPLIT, _BARREN, _LEFT_SMALLER, _RIGHT_SMALLER = range(4)
_LIKELY_GAIN = 0.7  # as a share of the least gain in the previous tree


class _SplitScratch(NamedTuple):
    allowed: Bytes
    sums: Ints
    order: Int32s
    scores: Floats
    best: Record


@loop
def _begin_tree(rules: Record, peaks: Floats, n_features: int, in_tree: Ints) -> None:
    begin_tree(rules[0], peaks)
    choose_tree_features(n_features, rules[0], in_tree)


@loop
def _examine(
    histogram: Ints,
    features: Record,
    in_tree: Ints,
    all_rules: Record,
    scratch: _SplitScratch,
    children: Record,
    goes_left: Bytes,
    split: Int32s,
    bits: Bytes,
) -> int:
    """Find the best split of the leaf in `children[0]`, and replace it by its children.

    They are barren if neither can be split in turn.
    """
    rules, best, left, right = all_rules[0], scratch.best[0], children[0], children[1]
    best.gain = 0.0
    if not can_split(left, rules):
        return _NO_SPLIT
    prepare(left, rules)
    choose_split_features(in_tree, left, rules, scratch.allowed)
    for f in in_tree:
        if scratch.allowed[f]:
            search(histogram, features, f, left, rules, (scratch.sums, scratch.order, scratch.scores), best)
    if not best.gain:
        return _NO_SPLIT
    feature = features[best.feature]
    gradient, mass = settle(histogram, feature, left, rules, scratch.sums, scratch.order, best, goes_left)
    note_split(best, 0, feature.is_category, goes_left, split, bits, 0)
    beget(left, right, gradient, mass, feature.direction, rules)
    if not (can_split(left, rules) or can_split(right, rules)):
        return _BARREN
    return _LEFT_SMALLER if count_of(left.mass, rules) <= count_of(right.mass, rules) else _RIGHT_SMALLER


@dataclass(eq=False)
class _Node:
    """A node that has a split. Once it is forked, `children` holds those of its own that have one."""

    number: int
    priority: float
    gain: float
    split: Int32s
    bits: Bytes
    goes_left: Bytes
    leaves: Record
    smaller: int
    histogram: Ints | None
    children: "tuple[_Node | None, _Node | None] | None" = None


Open = list[tuple[float, int, _Node]]  # a heap by priority, then by leaf


class Growth:
    """One output's trees, one after another. After the root, `next_forks` and `learn` take turns."""

    def __init__(self, output: int, rules: Record, features: Record, max_splits: int) -> None:
        self._output, self._rules, self._features, self._max_splits = output, rules, features, max_splits
        self._unlimited = rules[0]["max_leaves"] < 0
        self._scratch = _SplitScratch(
            np.empty(len(features), np.uint8),
            aligned((2, SCRATCH_BINS), np.int64),
            aligned((2, SCRATCH_BINS + 32), np.int32),
            aligned((SCRATCH_BINS,), np.float64),
            aligned((1,), records.CANDIDATE),
        )
        self._made: list[tuple[int, _Node]] = []
        self._gain_unit = 1.0

    def plant(self, key: int, peaks: Floats) -> Planting:
        """Begin a tree. `learn_root` comes next."""
        was_full = len(self._made) == self._max_splits and not self._unlimited
        least = min(node.gain for _, node in self._made) * self._gain_unit if was_full else 0.0
        self._rules["key"], self._in_tree = key, np.empty(self._rules[0]["n_in_tree"], np.int64)
        _begin_tree(self._rules, peaks, len(self._features), self._in_tree)
        self._gain_unit = float(self._rules[0]["gain_unit"])
        self._likely_gain = _LIKELY_GAIN * least / self._gain_unit if least else 0.0
        self._open: Open = []
        self._forked: list[tuple[_Node, int]] = []
        self._made, self._n_nodes = [], 1
        return Planting(self._output, self._rules.copy(), self._in_tree)

    def learn_root(self, histogram: Ints) -> None:
        root, feature = np.zeros(1, records.LEAF), self._features[self._in_tree[0]]
        root["gradient"], root["mass"] = histogram[:, feature["offset"] + feature["n_bins"] - 1]
        root["key"], root["lower"], root["upper"] = self._rules["key"], -np.inf, np.inf
        _push(self._open, 0, self._node(0, root[0], histogram))

    def next_forks(self, most: int) -> list[tuple[Fork, int]]:
        """Split as far as is known. Returns up to `most` forks, each with the child to be tallied."""
        while self._open and len(self._made) < self._max_splits:
            if self._open[0][2].children is None and len(self._made) + 1 < self._max_splits:
                break
            self._made.append(_split_first(self._open, len(self._made)))
        # Look ahead, as if the unknown children had no splits.
        ahead, self._forked = list(self._open), []
        for n_made in range(len(self._made), self._max_splits - 1):
            if (
                not ahead
                or len(self._forked) == most
                or (self._forked and ahead[0][2].gain < self._likely_gain)
            ):
                break
            node = _split_first(ahead, n_made)[1]
            if node.children is None:
                self._forked.append((node, self._n_nodes))
                self._n_nodes += 2
        return [
            (
                Fork(self._output, node.number, left, int(node.split[FEATURE]), node.goes_left),
                left + node.smaller,
            )
            for node, left in self._forked
        ]

    def learn(self, histograms: Ints) -> None:
        """Take the histograms that the latest forks asked for. A sibling's is what remains."""
        for (node, left), smaller in zip(self._forked, histograms, strict=True):
            assert node.histogram is not None
            pair = [smaller, node.histogram - smaller][:: -1 if node.smaller else 1]
            children = [self._node(left + side, node.leaves[side], pair[side]) for side in range(2)]
            node.children, node.histogram = (children[0], children[1]), None

    def tree(self) -> Tree:
        splits = np.array([node.split for _, node in self._made], np.int32).reshape(-1, 4)
        splits[:, LEAF] = [leaf for leaf, _ in self._made]
        categorical = splits[:, KIND] == CATEGORY
        splits[categorical, CUT] = np.arange(categorical.sum())
        sets = np.array([node.bits for _, node in self._made], np.uint8).reshape(-1, 32)[categorical]
        return Tree(splits, sets, np.array([node.gain for _, node in self._made]) * self._gain_unit)

    def _node(self, number: int, leaf: Record, histogram: Ints) -> _Node | None:
        leaves, split = np.zeros(2, records.LEAF), np.empty(4, np.int32)
        leaves[0], goes_left, bits = leaf, np.empty(256, np.uint8), np.zeros((1, 32), np.uint8)
        histogram = histogram.copy()  # a view would keep its whole exchange alive
        known = histogram, self._features, self._in_tree, self._rules, self._scratch
        outcome = _examine(*known, leaves, goes_left, split, bits)
        if outcome == _NO_SPLIT:
            return None
        gain = float(self._scratch.best[0]["gain"])
        priority = float(leaf["mass"]) if self._unlimited else -gain  # as in the engine's `_take_next_leaf`
        node = _Node(
            number, priority, gain, split, bits, goes_left, leaves, outcome == _RIGHT_SMALLER, histogram
        )
        if outcome == _BARREN:
            node.children, node.histogram = (None, None), None
        return node


def _push(heap: Open, leaf: int, node: _Node | None) -> None:
    if node:
        heapq.heappush(heap, (node.priority, leaf, node))


def _split_first(heap: Open, n_made: int) -> tuple[int, _Node]:
    _, leaf, node = heapq.heappop(heap)
    for number, child in zip((leaf, n_made + 1), node.children or (), strict=False):
        _push(heap, number, child)
    return leaf, node
