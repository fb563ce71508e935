"""Shapley values of a forest (path-dependent TreeSHAP), by Gauss-Legendre quadrature.

A *player* is a column, or a feature derived from several. Along the path to a leaf, let s be 1 if the
row passes all of a player's splits, and z the share of the training weight that does. Then

    value of player i = sum over leaves of  (s_i - z_i) * m_i,  where the *multiplier* m_i is the leaf times
    the integral over t in (0, 1) of the product, over the path's other players, of  f = t s + (1 - t) z.

The integrand is a polynomial, so a few values of t give the integral exactly. One walk round a tree
carries the product of all f down each edge and the sum over the leaves back up; dividing by f_i then
leaves the other players. As s is 0 or 1, every factor is one of three constants of the edge, and the
walk serves a whole block of rows with vector instructions and no branches.

A player's multipliers do not depend on its own bin. Adding each to the bins that would pass therefore gives
the player's value in every bin, its *response*, from which `sharing.py` credits a feature's columns.
"""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.model.trees import CUT, FEATURE, KIND, LEAF, sweep
from glassfit.inspection.explain.sharing import shared_features
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, Matrix, aligned, read_only
from glassfit.runtime.jit.compile import inline, loop
from glassfit.runtime.jit.vector import convert, load, multiply_add, prefetch, select, splat, store
from glassfit.runtime.progress import stop_if_cancelled
from glassfit.runtime.threads import map_blocks

# An edge's integers. `_EARLIER` is the depth of the nearest edge above with the same player, or 0.
_SPLIT, _SIDE, _DEPTH, _PLAYER, _EARLIER, _LEAF, _PLAYERS_SO_FAR = range(7)
# With a response, the codes from `_LOW` to before `_HIGH` pass the player's splits down to this edge, and so
# does a missing value if `_MISSING` is not -1. Each is a row of the responses. Without one, `_HIGH` is 0.
_LOW, _HIGH, _MISSING = range(7, 10)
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
    """By depth: the open edge, each row's s and multiplier, and for each t the product and the sum."""

    open_edges: Ints
    passed: Floats
    multipliers: Floats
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


@loop
def _list_passing_codes(splits: Int32s, spans: Ints, edges: Int32s, stack: Ints) -> None:
    """`spans` gives each feature the rows of its response: the first, for code 0, and the last."""
    for at in range(len(edges)):
        edge = edges[at]
        split, stack[edge[_DEPTH]] = splits[edge[_SPLIT]], at
        first, high = spans[split[FEATURE], 0], spans[split[FEATURE], 1]
        if high:
            low, missing, cut = first + 1, first, first + split[CUT] + 1
            if edge[_EARLIER]:
                above = edges[stack[edge[_EARLIER]]]
                low, high, missing = above[_LOW], above[_HIGH], above[_MISSING]
            cut = min(max(cut, low), high)
            edge[_LOW], edge[_HIGH] = (cut, high) if edge[_SIDE] else (low, cut)
            edge[_MISSING] = missing if split[KIND] == edge[_SIDE] else -1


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
            factor = select(load(passed, earlier + i, _LANES) > 0.0, splat(if_lost_here, _LANES), ratio)
            factor = multiply_add(load(passed, own + i, _LANES), t * inverse, factor)
            product = factor * load(products, here - level + i, _LANES)
            store(products, here + i, product)
            store(sums, here + i, product * value)


@inline
def _add_row(source: Floats, first: int, factor: float, n: int, out: Floats, at: int) -> None:
    for i in range(0, n, _LANES):
        store(out, at + i, multiply_add(load(source, first + i, _LANES), factor, load(out, at + i, _LANES)))


@inline
def _integrate(
    here: int, t: float, weight: float, share: float, depth: int, n: int, scratch: _PathScratch
) -> None:
    """Add to the multiplier of the edge at `depth` the sums at `here`, over that edge's f."""
    if_passed, if_lost = splat(weight / (t + (1 - t) * share), _LANES), weight / ((1 - t) * share)
    multipliers, own = scratch.multipliers, depth * _ROWS
    for i in range(0, n, _LANES):
        rate = select(load(scratch.passed, own + i, _LANES) > 0.0, if_passed, if_lost)
        below = load(scratch.sums, here + i, _LANES)
        store(multipliers, own + i, multiply_add(below, rate, load(multipliers, own + i, _LANES)))


@inline
def _ascend(
    walk: _Walk, at: int, n_points: int, n: int, scratch: _PathScratch, out: Floats, responses: Floats
) -> None:
    """Credit the edge for the leaves below it, which the player's edge above must then leave out."""
    edge, before = walk.edges[at], walk.shares[at, _SHARE_ABOVE]
    depth, after, sums = edge[_DEPTH], before * walk.shares[at, _RATIO], scratch.sums
    level, multipliers = sums.shape[1] * _ROWS, scratch.multipliers
    for q in range(n_points):
        t, weight, here = walk.points[n_points, q], walk.point_weights[n_points, q], depth * level + q * _ROWS
        _integrate(here, t, weight, after, depth, n, scratch)
        if edge[_EARLIER]:
            _integrate(here, t, -weight, before, edge[_EARLIER], n, scratch)
        _add_row(sums, here, 1.0, n, sums, here - level)
    own, credit = depth * _ROWS, edge[_PLAYER] * _ROWS
    if edge[_HIGH]:  # as steps, which a running sum over the codes turns into the response
        _add_row(multipliers, own, 1.0, n, responses, edge[_LOW] * _ROWS)
        _add_row(multipliers, own, -1.0, n, responses, edge[_HIGH] * _ROWS)
        if edge[_MISSING] >= 0:
            _add_row(multipliers, own, 1.0, n, responses, edge[_MISSING] * _ROWS)
    for i in range(0, n, _LANES):
        surprise, multiplier = (
            load(scratch.passed, own + i, _LANES) - after,
            load(multipliers, own + i, _LANES),
        )
        store(out, credit + i, multiply_add(multiplier, surprise, load(out, credit + i, _LANES)))
        store(multipliers, own + i, splat(0.0, _LANES))


@loop
def _accumulate(response: Floats) -> None:
    """Turn steps into their running sum, from code 1 on."""
    for code in range(2, len(response)):
        _add_row(response, (code - 1) * _ROWS, 1.0, _ROWS, response, code * _ROWS)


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
    responses: Floats,
) -> None:
    """Add to `out`, which is (player, row), and to `responses`, for `n` rows: at most `_ROWS`."""
    for tree in trees:
        n_points, end, depth = walk.n_points[tree], 2 * walk.starts[tree + 1], 0
        for at in range(2 * walk.starts[tree], end):
            edge = walk.edges[at]
            depth, split, leaf = edge[_DEPTH], edge[_SPLIT], edge[_LEAF]
            if edge[_SIDE] == 0:
                sweep(walk.tests[split : split + 1], walk.sets, codes, first_row, n, scratch.sides[depth])
                for i in range(0, n if edge[_HIGH] else 0, 8):  # the cut's row is needed on the way back up
                    prefetch(responses, edge[_HIGH] * _ROWS + i)
            scratch.open_edges[depth] = at
            _descend(walk, at, n_points, values[leaf] if leaf >= 0 else 0.0, n, scratch)
            for closed in range(depth, walk.edges[at + 1, _DEPTH] - 1 if at + 1 < end else 0, -1):
                _ascend(walk, scratch.open_edges[closed], n_points, n, scratch, out, responses)


def _plan(forest: Forest, player_of: Ints, spans: Ints, covers: Floats) -> _Walk:
    n_splits, starts = len(forest.splits), forest.tree_starts.copy()
    edges, shares = np.zeros((2 * n_splits, 10), np.int32), np.zeros((2 * n_splits, 2))
    scratch = np.empty(n_splits), np.zeros(n_splits + 2, np.int64)
    players = player_of[forest.splits[:, FEATURE]]
    _list_edges(players, forest.children, starts, covers, edges, shares, *scratch)
    _list_passing_codes(read_only(forest.splits), spans, edges, scratch[1])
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
        self._forest, self._shared = forest, shared_features(forest)
        # The features of one column are one player, and each feature of several is another.
        joint, n_features = forest.joint_features, len(forest.binnings)
        player_of = np.array([forest.columns_of(feature)[0] for feature in range(n_features)], np.int64)
        player_of[joint] = forest.n_columns + np.arange(len(joint))
        sizes = np.array([forest.binnings[feature].n_bins + 1 for feature in joint], np.int64)
        self._spans = np.zeros((n_features, 2), np.int64)
        self._spans[joint] = np.c_[sizes.cumsum() - sizes, sizes.cumsum() - 1]
        self._covers = np.maximum(forest.covers, 1e-30)
        self._walk = _plan(forest, player_of, self._spans, self._covers)
        self._depth = int(self._walk.edges[:, _DEPTH].max(initial=0))

    def explain(self, values: Matrix, output: int, n_threads: int = 1) -> tuple[Floats, float]:
        """(row, column) contributions to one output, and the base value that they add to."""
        forest, per_stage = self._forest, self._forest.trees_per_stage
        trees = np.arange(output % per_stage, forest.n_trees, per_stage)
        leaf_values = forest.values[:, output // per_stage]
        out = np.zeros((len(values), forest.n_columns), order="F")

        def explain_block(start: int, stop: int) -> None:
            codes, scratch = forest.codes(values[start:stop]), self._scratch()
            by_player = aligned((forest.n_columns + len(self._shared), _ROWS), np.float64)
            responses = aligned((self._spans.max(initial=0) + 1, _ROWS), np.float64)
            for first in range(0, stop - start, _ROWS):
                stop_if_cancelled()
                n = min(_ROWS, stop - start - first)
                by_player[:], responses[:] = 0.0, 0.0
                _add_trees(self._walk, trees, leaf_values, codes, first, n, scratch, by_player, responses)
                rows = slice(start + first, start + first + n)
                out[rows] = self._by_column(values[rows], codes[:, first:], by_player[:, :n], responses).T

        steps_per_row = len(self._walk.edges) // per_stage + 64 * forest.n_columns
        map_blocks(explain_block, len(values), (1 + _TASK_STEPS // steps_per_row // _ROWS) * _ROWS, n_threads)
        owner = np.repeat(np.arange(forest.n_trees), np.diff(forest.tree_starts) + 1)
        means = np.bincount(owner, self._covers * leaf_values) / np.bincount(owner, self._covers)
        return out, float(forest.base[output] + means[trees].sum())

    def _by_column(self, values: Matrix, codes: Bytes, by_player: Floats, responses: Floats) -> Floats:
        by_column, joint = np.split(by_player, [self._forest.n_columns])
        for shared, value in zip(self._shared, joint, strict=True):
            response = responses[slice(*self._spans[shared.feature])]
            _accumulate(response)
            by_column[shared.columns] += shared.share(values, codes[shared.feature], value, response)
        return by_column

    def _scratch(self) -> _PathScratch:
        levels, n_points = self._depth + 1, self._walk.points.shape[1]
        passed, multipliers = aligned((2, levels, _ROWS), np.float64)
        products, sums = aligned((2, levels, n_points, _ROWS), np.float64)
        passed[:], multipliers[:], products[:], sums[:] = 1.0, 0.0, 1.0, 0.0
        sides = np.zeros((levels, _ROWS), np.uint8)
        return _PathScratch(np.zeros(levels, np.int64), passed, multipliers, products, sums, sides)
