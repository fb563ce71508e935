"""Exact Shapley values of a forest (path-dependent TreeSHAP), by Gauss-Legendre quadrature.

A *player* is a column, or a feature derived from several. Along the path to a leaf, let s be 1 if the
row passes all of a player's splits, and z the share of the training weight that does. Then

    value of player i = sum over leaves of  leaf * (s_i - z_i) * integral over t in (0, 1) of
                        the product, over the path's other players, of  f = t s + (1 - t) z.

The integrand is a polynomial, so a few values of t give the integral exactly. One walk round a tree
carries the product of all f down each edge and the sum over the leaves back up; dividing by f_i then
leaves the other players. As s is 0 or 1, every factor is one of three constants of the edge, and the
walk serves a whole block of rows with vector instructions and no branches.
"""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.model.trees import FEATURE, LEAF, sweep
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, Matrix, read_only
from glassfit.runtime.jit.compile import inline, loop
from glassfit.runtime.jit.vector import convert, load, multiply_add, store
from glassfit.runtime.progress import stop_if_cancelled
from glassfit.runtime.threads import map_blocks

# An edge's integers. `_EARLIER` is the depth of the nearest edge above with the same player, or 0.
_SPLIT, _SIDE, _DEPTH, _PLAYER, _EARLIER, _LEAF, _PLAYERS_SO_FAR = range(7)
# Its floats: the share of its parent's weight that it takes, and its player's z above it.
_RATIO, _SHARE_ABOVE = range(2)

_LANES, _ROWS = 16, 128
_TASK_STEPS = 2**20  # edges times rows: a few milliseconds


class _Walk(NamedTuple):
    """Every edge of the forest, depth first: those of tree t start at twice its first split."""

    edges: Int32s
    shares: Floats
    tests: Int32s
    sets: Bytes
    starts: Int32s
    n_points: Ints
    points: Floats
    point_weights: Floats


class _PathScratch(NamedTuple):
    """By depth: the open edge, each row's s, and for each t the product so far and the sum over leaves."""

    open_edges: Ints
    passed: Floats
    products: Floats
    sums: Floats
    sides: Bytes


@loop
def _list_edges(
    players: Ints,
    children: Int32s,
    starts: Int32s,
    covers: Floats,
    edges: Int32s,
    shares: Floats,
    work: Floats,
    stack: Ints,
) -> None:
    """`players` has one entry a split. `work` is scratch for the splits' covers, and `stack` for one path."""
    for tree in range(len(starts) - 1):
        first, last = starts[tree], starts[tree + 1]
        for split in range(last - 1, first - 1, -1):
            work[split] = 0.0
            for child in children[split]:
                work[split] += work[first + child] if child >= 0 else covers[first + tree + ~child]
        split, side, depth = first, 0, 1
        for at in range(2 * first, 2 * last):
            edge, child, earlier = edges[at], children[split, side], depth - 1
            while earlier and edges[stack[earlier], _PLAYER] != players[split]:
                earlier -= 1
            stack[depth] = at
            edge[_SPLIT], edge[_SIDE], edge[_DEPTH], edge[_PLAYER] = split, side, depth, players[split]
            edge[_EARLIER], edge[_LEAF] = earlier, -1 if child >= 0 else first + tree + ~child
            players_above = edges[stack[depth - 1], _PLAYERS_SO_FAR] if depth > 1 else 0
            edge[_PLAYERS_SO_FAR] = players_above + (earlier == 0)
            shares[at, _RATIO] = (work[first + child] if child >= 0 else covers[edge[_LEAF]]) / work[split]
            above = shares[stack[earlier]]
            shares[at, _SHARE_ABOVE] = above[_RATIO] * above[_SHARE_ABOVE] if earlier else 1.0
            if child >= 0:
                split, side, depth = first + child, 0, depth + 1
                continue
            while depth > 1 and edges[stack[depth], _SIDE]:
                depth -= 1
            split, side = edges[stack[depth], _SPLIT], 1


@inline
def _descend(walk: _Walk, at: int, n_points: int, value: float, n: int, scratch: _PathScratch) -> None:
    """Swap the player's factor for its new one. A leaf's sum starts as its `value` times the product."""
    edge, ratio, before = walk.edges[at], walk.shares[at, _RATIO], walk.shares[at, _SHARE_ABOVE]
    depth, passed, products, sums = edge[_DEPTH], scratch.passed, scratch.products, scratch.sums
    own, earlier, side = depth * _ROWS, edge[_EARLIER] * _ROWS, edge[_SIDE]
    for i in range(0, n, _LANES):
        follows = convert(load(scratch.sides, own + i, _LANES) ^ (1 - side), np.float64)
        store(passed, own + i, follows * load(passed, earlier + i, _LANES))
    level = products.shape[1] * _ROWS
    for q in range(n_points):
        t = walk.points[n_points, q]
        inverse = 1.0 / (t + (1 - t) * before)
        if_lost_here = (1 - t) * before * ratio * inverse
        here = depth * level + q * _ROWS
        for i in range(0, n, _LANES):
            factor = multiply_add(load(passed, earlier + i, _LANES), if_lost_here - ratio, ratio)
            factor = multiply_add(load(passed, own + i, _LANES), t * inverse, factor)
            product = factor * load(products, here - level + i, _LANES)
            store(products, here + i, product)
            store(sums, here + i, product * value)


@inline
def _ascend(walk: _Walk, at: int, n_points: int, n: int, scratch: _PathScratch, out: Floats) -> None:
    """Credit (s - z) / f times the sum below, less what the player's edge above will credit for the same."""
    edge, before = walk.edges[at], walk.shares[at, _SHARE_ABOVE]
    depth, after, passed, sums = edge[_DEPTH], before * walk.shares[at, _RATIO], scratch.passed, scratch.sums
    own, earlier, level = depth * _ROWS, edge[_EARLIER] * _ROWS, sums.shape[1] * _ROWS
    credit = edge[_PLAYER] * _ROWS
    for q in range(n_points):
        t, weight = walk.points[n_points, q], walk.point_weights[n_points, q]
        if_lost_here = -weight * (1 / (1 - t) + (1 - before) / (t + (1 - t) * before))
        more_if_passed = weight * (1 / (1 - t) + (1 - after) / (t + (1 - t) * after))
        here = depth * level + q * _ROWS
        for i in range(0, n, _LANES):
            below = load(sums, here + i, _LANES)
            rate = load(passed, earlier + i, _LANES) * if_lost_here
            rate = multiply_add(load(passed, own + i, _LANES), more_if_passed, rate)
            store(out, credit + i, multiply_add(below, rate, load(out, credit + i, _LANES)))
            store(sums, here - level + i, load(sums, here - level + i, _LANES) + below)


@loop
def _add_trees(
    walk: _Walk,
    trees: Ints,
    values: Floats,
    codes: Bytes,
    first_row: int,
    n: int,
    scratch: _PathScratch,
    out: Floats,
) -> None:
    """Add to `out`, which is (player, row), for `n` rows: at most `_ROWS`."""
    for tree in trees:
        n_points, end, depth = walk.n_points[tree], 2 * walk.starts[tree + 1], 0
        for at in range(2 * walk.starts[tree], end):
            edge = walk.edges[at]
            depth, split, leaf = edge[_DEPTH], edge[_SPLIT], edge[_LEAF]
            if edge[_SIDE] == 0:
                sweep(walk.tests[split : split + 1], walk.sets, codes, first_row, n, scratch.sides[depth])
            scratch.open_edges[depth] = at
            _descend(walk, at, n_points, values[leaf] if leaf >= 0 else 0.0, n, scratch)
            for closed in range(depth, walk.edges[at + 1, _DEPTH] - 1 if at + 1 < end else 0, -1):
                _ascend(walk, scratch.open_edges[closed], n_points, n, scratch, out)


def _plan(forest: Forest, player_of: Ints, covers: Floats) -> _Walk:
    n_splits, starts = len(forest.splits), forest.tree_starts.copy()
    edges, shares = np.zeros((2 * n_splits, 7), np.int32), np.zeros((2 * n_splits, 2))
    scratch = np.empty(n_splits), np.zeros(n_splits + 2, np.int64)
    players = player_of[forest.splits[:, FEATURE]]
    _list_edges(players, forest.children, starts, covers, edges, shares, *scratch)
    n_points = np.ones(forest.n_trees, np.int64)
    grown = np.diff(starts) > 0
    n_points[grown] = (np.maximum.reduceat(edges[:, _PLAYERS_SO_FAR], 2 * starts[:-1][grown]) + 1) // 2
    points, weights = np.zeros((2, n_points.max(initial=1) + 1, n_points.max(initial=1)))
    for count in np.unique(n_points):
        nodes, node_weights = np.polynomial.legendre.leggauss(count)
        points[count, :count], weights[count, :count] = (nodes + 1) / 2, node_weights / 2
    tests = forest.splits.copy()
    tests[:, LEAF] = 0  # each split by itself is then a stump, which `sweep` can apply
    return _Walk(edges, shares, tests, read_only(forest.sets), starts, n_points, points, weights)


class Shapley:
    """The Shapley values of one forest's raw scores, for any rows and output."""

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        # Features of the same column are one player, so that the values are exactly those of the columns.
        self._credit, player_of = np.unique(forest.shares, axis=0, return_inverse=True)
        self._covers = np.maximum(forest.covers, 1e-30)
        self._walk = _plan(forest, player_of.astype(np.int64).ravel(), self._covers)
        self._depth = int(self._walk.edges[:, _DEPTH].max(initial=0))

    def explain(self, values: Matrix, output: int, n_threads: int = 1) -> tuple[Floats, float]:
        """(row, column) contributions to one output, and the base value that they add to."""
        forest, per_stage = self._forest, self._forest.trees_per_stage
        trees = np.arange(output % per_stage, forest.n_trees, per_stage)
        leaf_values = forest.values[:, output // per_stage]
        out = np.zeros((len(values), forest.n_columns), order="F")

        def explain_block(start: int, stop: int) -> None:
            codes, scratch = forest.codes(values[start:stop]), self._scratch()
            for first in range(0, stop - start, _ROWS):
                stop_if_cancelled()
                n, by_player = min(_ROWS, stop - start - first), np.zeros((len(self._credit), _ROWS))
                _add_trees(self._walk, trees, leaf_values, codes, first, n, scratch, by_player)
                out[start + first : start + first + n] = by_player[:, :n].T @ self._credit

        steps_per_row = len(self._walk.edges) // per_stage + 64 * forest.n_columns
        map_blocks(explain_block, len(values), (1 + _TASK_STEPS // steps_per_row // _ROWS) * _ROWS, n_threads)
        owner = np.repeat(np.arange(forest.n_trees), np.diff(forest.tree_starts) + 1)
        means = np.bincount(owner, self._covers * leaf_values) / np.bincount(owner, self._covers)
        return out, float(forest.base[output] + means[trees].sum())

    def _scratch(self) -> _PathScratch:
        levels, n_points = self._depth + 1, self._walk.points.shape[1]
        return _PathScratch(
            np.zeros(levels, np.int64),
            np.ones((levels, _ROWS)),
            np.ones((levels, n_points, _ROWS)),
            np.zeros((levels, n_points, _ROWS)),
            np.zeros((levels, _ROWS), np.uint8),
        )
