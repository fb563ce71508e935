"""Leaf-wise growth in few round trips to the workers.

A node's best split depends only on its histogram and its path from the root. The driver therefore has the
workers partition, speculatively, every node that the tree is likely to split. It then makes splits in the
engine's own order for as long as it knows their children. A wrong guess costs time, and never changes the
tree.
"""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glassfit.dask.boosting.shard import PartitionNode, StartTree
from glassfit.engines.boosting.model.trees import CATEGORY, CUT, FEATURE, KIND, LEAF, Tree
from glassfit.engines.boosting.tree import records
from glassfit.engines.boosting.tree.growth import write_split
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.rules import begin_tree
from glassfit.engines.boosting.tree.sampling import choose_split_features, choose_tree_features
from glassfit.engines.boosting.tree.search import splitting
from glassfit.engines.boosting.tree.search.categories import SCRATCH_BINS
from glassfit.engines.boosting.tree.search.gain import count_of
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, aligned
from glassfit.runtime.jit.compile import loop

_NO_SPLIT, _BOTH_FINAL, _LEFT_SMALLER, _RIGHT_SMALLER = range(4)
_LIKELY_GAIN = 0.7  # as a share of the least gain in the previous tree


class _SplitSearch(NamedTuple):
    features: Record
    rules: Record
    in_tree: Ints
    allowed: Bytes
    scratch: splitting.Scratch
    best: Record


@loop
def _begin_tree(search: _SplitSearch, max_abs: Floats) -> None:
    begin_tree(search.rules[0], max_abs)
    choose_tree_features(len(search.features), search.rules[0], search.in_tree)


@loop
def _examine(
    search: _SplitSearch, histogram: Ints, children: Record, goes_left: Bytes, split: Int32s, bits: Bytes
) -> int:
    """Find the best split of the leaf in `children[0]`, and replace it by its children.

    Returns which child is smaller, or `_BOTH_FINAL` if neither can be split in turn.
    """
    features, all_rules, in_tree, allowed, scratch, found = search
    rules, best, left, right = all_rules[0], found[0], children[0], children[1]
    best.gain = 0.0
    if not splitting.can_split(left, rules):
        return _NO_SPLIT
    splitting.prepare(left, rules)
    choose_split_features(in_tree, left, rules, allowed)
    for at in range(0, len(in_tree), splitting.BATCH):
        splitting.search(
            histogram, features, in_tree[at : at + splitting.BATCH], allowed, left, rules, scratch, best
        )
    if not best.gain:
        return _NO_SPLIT
    feature = features[best.feature]
    left_sums = splitting.resolve_split(histogram, feature, left, rules, scratch, best, goes_left)
    write_split(best, 0, feature, goes_left, split, bits, 0)
    splitting.make_children(left, right, left_sums, feature.direction, rules)
    if not (splitting.can_split(left, rules) or splitting.can_split(right, rules)):
        return _BOTH_FINAL
    n_left, n_right = count_of(left.hessian_sum, rules), count_of(right.hessian_sum, rules)
    return _LEFT_SMALLER if n_left <= n_right else _RIGHT_SMALLER


@dataclass(eq=False)
class _Node:
    """A node that has a split. Once it is partitioned, `children` holds those of its own that have one."""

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


class ClusterGrower:
    """One output's trees. After the root, `next_partitions` and `take_histograms` alternate."""

    def __init__(self, output: int, rules: Record, features: Record, max_splits: int) -> None:
        self._output, self._rules, self._features, self._max_splits = output, rules, features, max_splits
        self._unlimited = rules[0]["max_leaves"] < 0
        n, self._in_tree = SCRATCH_BINS, np.empty(rules[0]["n_in_tree"], np.int64)
        scratch = aligned((2, n), np.int64), aligned((2, n + 32), np.int32), aligned((n,), np.float64)
        allowed, best = np.empty(len(features), np.uint8), aligned((1,), records.CANDIDATE)
        self._search = _SplitSearch(features, rules, self._in_tree, allowed, scratch, best)
        self._made: list[tuple[int, _Node]] = []
        self._gain_unit = 1.0

    def start_tree(self, key: int, max_abs: Floats) -> StartTree:
        """Begin a tree. `take_root` comes next."""
        was_full = len(self._made) == self._max_splits and not self._unlimited
        least = min(node.gain for _, node in self._made) * self._gain_unit if was_full else 0.0
        self._rules["key"] = key
        _begin_tree(self._search, max_abs)
        self._gain_unit = float(self._rules[0]["gain_unit"])
        self._likely_gain = _LIKELY_GAIN * least / self._gain_unit if least else 0.0
        self._open: Open = []
        self._pending: list[tuple[_Node, int]] = []
        self._made, self._n_nodes = [], 1
        return StartTree(self._output, self._rules.copy(), self._in_tree.copy())

    def take_root(self, histogram: Ints) -> None:
        root, feature = np.zeros(1, records.LEAF), self._features[self._in_tree[0]]
        root["gradient"], root["hessian_sum"] = histogram[:, feature["offset"] + feature["n_bins"] - 1]
        root["key"], root["lower"], root["upper"] = self._rules["key"], -np.inf, np.inf
        _push(self._open, 0, self._node(0, root[0], histogram))

    def next_partitions(self, most: int) -> list[tuple[PartitionNode, int]]:
        """Split as far as is known. Returns up to `most` commands, each with its smaller child."""
        while self._open and len(self._made) < self._max_splits:
            if self._open[0][2].children is None and len(self._made) + 1 < self._max_splits:
                break
            self._made.append(_split_first(self._open, len(self._made)))
        # Look ahead, as if the unknown children had no splits.
        ahead, self._pending = list(self._open), []
        for n_made in range(len(self._made), self._max_splits - 1):
            is_unlikely = ahead and self._pending and ahead[0][2].gain < self._likely_gain
            if not ahead or is_unlikely or len(self._pending) == most:
                break
            node = _split_first(ahead, n_made)[1]
            if node.children is None:
                self._pending.append((node, self._n_nodes))
                self._n_nodes += 2
        return [
            (
                PartitionNode(self._output, node.number, left, int(node.split[FEATURE]), node.goes_left),
                left + node.smaller,
            )
            for node, left in self._pending
        ]

    def take_histograms(self, histograms: Ints) -> None:
        """Take the histograms that were last asked for. Each sibling's comes by subtraction."""
        for (node, left), smaller in zip(self._pending, histograms, strict=True):
            assert node.histogram is not None
            pair = [smaller, node.histogram - smaller][:: -1 if node.smaller else 1]
            children = [self._node(left + side, node.leaves[side], pair[side]) for side in range(2)]
            node.children, node.histogram = (children[0], children[1]), None

    def depth(self) -> int:
        return max((int(node.leaves[0]["depth"]) for _, node in self._made), default=0)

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
        histogram = histogram.copy()  # a view would keep the whole reply alive
        outcome = _examine(self._search, histogram, leaves, goes_left, split, bits)
        if outcome == _NO_SPLIT:
            return None
        gain = float(self._search.best[0]["gain"])
        # The same order as in the engine's `_take_next_leaf`.
        priority = float(leaf["hessian_sum"]) if self._unlimited else -gain
        node = _Node(
            number, priority, gain, split, bits, goes_left, leaves, outcome == _RIGHT_SMALLER, histogram
        )
        if outcome == _BOTH_FINAL:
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
