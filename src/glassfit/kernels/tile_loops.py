"""The loops behind every built-in kernel.

A *strip* is a few SIMD registers' worth of values: 64 in float32, 32 in float64. A *panel* holds that many
points, column by column, so that one point's distances from (or products with) all of them come at once.
The kernel's *profile*, such as exp(-gamma d), turns those into kernel values. A *tile* is up to `TILE_ROWS`
strips, which stay in the first-level cache. No sum runs across a register's lanes, so a value depends
neither on its neighbours nor on the number of threads.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from glassfit.runtime.arrays import Floats, Int32s, Ints, Matrix
from glassfit.runtime.jit.compile import inline, loop, routine
from glassfit.runtime.jit.lanes import decay, load_strip, magnitude
from glassfit.runtime.jit.vector import multiply_add, store

TILE_ROWS = 64
_FARTHEST = np.float32(1000.0)  # in widths; the polynomial must not outgrow the floor under the exponential
POWER, GAUSSIAN, CITY_BLOCK, MATERN_1, MATERN_3, MATERN_5, SQUARED_DISTANCE = range(7)


class PackedPoints(NamedTuple):
    """Rows laid out for one kernel.

    `dense` columns are compared by their differences, which lose nothing far from the origin. The
    `n_sparse` others are compared by products, skipping zeros: row i has `values[starts[i]:starts[i + 1]]`,
    in the panel rows that `slots` gives. `shape` is (gamma, coef0, the factor on a product).
    """

    dense: Matrix
    norms: Matrix
    starts: Ints
    slots: Int32s
    values: Matrix
    shape: Matrix
    n_sparse: int
    profile: int
    degree: int


class KernelTerms(NamedTuple):
    """Non-zero coefficients, in runs that share a tile and an output.

    Run r is `rows` and `values` from `starts[r]`, and adds to `outputs[r]`. Tile t's runs begin at
    `tile_runs[t]`.
    """

    tile_runs: Ints
    outputs: Ints
    starts: Ints
    rows: Ints
    values: Matrix


@loop
def lay_out(X: Floats, origin: Floats, dense: Ints, sparse: Ints, bound: float, points: PackedPoints) -> None:
    """Fill `points` from the rows of X, moved to `origin` and held within `bound` of it."""
    at = 0
    for i in range(len(X)):
        for k in range(len(dense)):
            points.dense[i, k] = min(max(X[i, dense[k]] - origin[dense[k]], -bound), bound)
        for k in range(len(sparse)):
            value = X[i, sparse[k]] - origin[sparse[k]]
            points.values[at], points.slots[at] = min(max(value, -bound), bound), 1 + len(dense) + k
            at += value != 0
        points.starts[i + 1] = at
        norm = 0.0
        for entry in range(points.starts[i], at):
            norm += np.float64(points.values[entry]) ** 2
        points.norms[i] = 0.0 if points.profile == POWER else norm


@routine
def pack(points: PackedPoints, members: Ints, panel: Matrix) -> None:
    """Make a panel of the first members: a row of norms, the dense columns, then the sparse ones."""
    for k in range(panel.shape[0]):
        for lane in range(panel.shape[1]):
            panel[k, lane] = 0
    for lane in range(min(len(members), panel.shape[1])):
        i = np.uint64(members[lane])
        panel[0, lane] = points.norms[i]
        for k in range(points.dense.shape[1]):
            panel[1 + k, lane] = points.dense[i, k]
        for entry in range(np.uint64(points.starts[i]), np.uint64(points.starts[i + np.uint64(1)])):
            panel[np.uint64(points.slots[entry]), lane] = points.shape[2] * points.values[entry]


@inline
def compare_with_panel(points: PackedPoints, row: int, panel: Matrix, out: Matrix, at: int) -> None:
    """One point's distance from, or product with, each point of a panel."""
    i, width = np.uint64(row), panel.shape[1]
    total = load_strip(panel, 0) + points.norms[i]
    if points.profile == CITY_BLOCK:
        for k in range(points.dense.shape[1]):
            total = total + magnitude(points.dense[i, k] - load_strip(panel, (1 + k) * width))
    else:
        for k in range(points.dense.shape[1]):
            gap = points.dense[i, k] - load_strip(panel, (1 + k) * width)
            total = multiply_add(gap, gap, total)
    for entry in range(np.uint64(points.starts[i]), np.uint64(points.starts[i + np.uint64(1)])):
        total = multiply_add(load_strip(panel, points.slots[entry] * width), points.values[entry], total)
    store(out, at, total)


@routine
def apply_profile(points: PackedPoints, cells: Matrix) -> None:
    """Turn distances or products into kernel values, in place."""
    gamma, coef0, profile = points.shape[0], points.shape[1], points.profile
    if profile == POWER:
        for j in range(len(cells)):
            base = value = gamma * cells[j] + coef0
            for _ in range(points.degree - 1):
                value *= base
            cells[j] = value
    elif profile <= CITY_BLOCK:
        for j in range(len(cells)):
            cells[j] = decay(abs(gamma * cells[j]))  # a product can round a distance to just below zero
    elif profile <= MATERN_5:
        linear, square = 1.0 * (profile >= MATERN_3), (profile == MATERN_5) / 3
        for j in range(len(cells)):
            r: Any = gamma * math.sqrt(cells[j])
            r = r if r < _FARTHEST else _FARTHEST
            falling = decay(r)
            cells[j] = multiply_add(multiply_add(r, square, linear), r * falling, falling)


@routine
def _fill_tile(points: PackedPoints, members: Ints, panel: Matrix, tile: Matrix) -> None:
    count, width = min(len(members), TILE_ROWS), panel.shape[1]
    for row in range(count):
        compare_with_panel(points, members[row], panel, tile, row * width)
    apply_profile(points, tile[: count * width])


@loop
def fill_gram(
    left: PackedPoints,
    rows: Ints,
    right: PackedPoints,
    columns: Ints,
    panel: Matrix,
    tile: Matrix,
    out: Matrix,
) -> None:
    """out[i, j] = k(left[rows[i]], right[columns[j]])."""
    width = panel.shape[1]
    for j in range(0, len(columns), width):
        pack(right, columns[j:], panel)
        for first in range(0, len(rows), TILE_ROWS):
            _fill_tile(left, rows[first:], panel, tile)
            for row in range(min(TILE_ROWS, len(rows) - first)):
                if j + width <= len(columns):
                    store(out, (first + row) * len(columns) + j, load_strip(tile, row * width))
                else:
                    for lane in range(len(columns) - j):
                        out[first + row, j + lane] = tile[row * width + lane]


@loop
def add_products(
    queries: PackedPoints,
    asked: Ints,
    centres: PackedPoints,
    members: Ints,
    terms: KernelTerms,
    panel: Matrix,
    tile: Matrix,
    out: Floats,
) -> None:
    """out[p, o, lane] += the sum over members of coefficient times kernel, for panel p of `asked`.

    Sums move to float64 after each tile, so that float32 rounding cannot build up.
    """
    width = panel.shape[1]
    spare = tile[TILE_ROWS * width :]
    for p in range(len(out)):
        pack(queries, asked[p * width :], panel)
        for t in range(len(terms.tile_runs) - 1):
            _fill_tile(centres, members[t * TILE_ROWS :], panel, tile)
            for run in range(terms.tile_runs[t], terms.tile_runs[t + 1]):
                first = terms.starts[run]
                total = load_strip(tile, terms.rows[first] * width) * terms.values[first]
                for term in range(np.uint64(first + 1), np.uint64(terms.starts[run + 1])):
                    strip = load_strip(tile, terms.rows[term] * width)
                    total = multiply_add(strip, terms.values[term], total)
                store(spare, 0, total)
                sums = out[p, terms.outputs[run]]
                for lane in range(width):
                    sums[lane] += spare[lane]
