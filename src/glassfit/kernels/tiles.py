"""Gram matrices, and their products with coefficients, by threaded tiles."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glassfit.kernels import tile_loops
from glassfit.kernels.tile_loops import GAUSSIAN, POWER, TILE_ROWS, KernelTerms, PackedPoints
from glassfit.runtime.arrays import Floats, Ints, Matrix, read_only
from glassfit.runtime.jit.lanes import STRIP_BYTES
from glassfit.runtime.threads import map_blocks

# Multiply-adds in one task: about a millisecond, well above the cost of handing it over.
_TASK_WORK = 2**25
_PROFILE_WORK = 12
# Columns are compared by products only in a table large enough to gain, and only within this many
# squared widths of their commonest value: |a|^2 - 2ab + |b|^2 loses digits that (a - b)^2 keeps.
_SPARSE_ROWS, _SPARSE_COLUMNS, _SPARSE_SHARE, _SPARSE_REACH = 256, 12, 0.6, 32.0
# Within this many widths of the origin, float32 places a point to about 1e-5 of a width.
_SINGLE_REACH = 200.0


class KernelForm(NamedTuple):
    """A kernel's formula for the compiled loops. `profile` is one of the constants in `tile_loops`."""

    profile: int
    gamma: float
    coef0: float = 0.0
    degree: int = 1

    @property
    def inverse_width(self) -> float:
        return float(self.gamma**0.5 if self.profile == GAUSSIAN else self.gamma)


@dataclass(frozen=True)
class TileLayout:
    """How rows become `PackedPoints`. Both sides of a kernel value must have the same layout."""

    form: KernelForm
    dtype: Any
    origin: Floats
    dense: Ints
    sparse: Ints

    def points(self, X: Matrix) -> PackedPoints:
        n, form = len(X), self.form
        room = n * len(self.sparse) + 1  # pages that stay unwritten cost nothing
        points = PackedPoints(
            np.empty((n, len(self.dense)), self.dtype),
            np.empty(n, self.dtype),
            np.zeros(n + 1, np.int64),
            np.empty(room, np.int32),
            np.empty(room, self.dtype),
            np.array([form.gamma, form.coef0, 1.0 if form.profile == POWER else -2.0], self.dtype),
            len(self.sparse),
            form.profile,
            form.degree,
        )
        # Any farther, a squared distance would overflow; the kernel is zero long before.
        bound = np.inf if form.profile == POWER else 1e15 if self.dtype is np.float32 else 1e150
        rows = read_only(np.ascontiguousarray(X, np.float64))
        tile_loops.lay_out(rows, self.origin, self.dense, self.sparse, bound, points)
        return points


def plan_layout(form: KernelForm, reference: Matrix, single: bool = False) -> TileLayout:
    """The layout for comparing any rows with `reference`; in float32 if `single` allows and it is safe."""
    n_columns = reference.shape[1]
    origin, sparse = np.zeros(n_columns), np.full(n_columns, form.profile == POWER)
    seek_zeros = form.profile == GAUSSIAN and len(reference) >= _SPARSE_ROWS and n_columns >= _SPARSE_COLUMNS
    single = single and form.profile != POWER and 1e-9 < form.inverse_width < 1e9
    if single or seek_zeros:
        sample = np.sort(reference[:: len(reference) // _SPARSE_ROWS + 1], axis=0)
        median = sample[len(sample) // 2].astype(np.float64)
        farthest = np.maximum(reference.max(axis=0) - median, median - reference.min(axis=0))
        reach = form.inverse_width * farthest
        single = single and bool(reach.max() < _SINGLE_REACH)
        if seek_zeros:
            sparse = ((sample == median).mean(axis=0) >= _SPARSE_SHARE) & (reach < _SPARSE_REACH**0.5)
        origin = np.where(sparse | single, median, 0.0)
    dtype = np.float32 if single else np.float64
    return TileLayout(form, dtype, origin, np.flatnonzero(~sparse), np.flatnonzero(sparse))


def aligned(shape: tuple[int, ...], dtype: Any) -> Matrix:
    """An empty array that starts on a cache line, so that no vector load straddles two."""
    size = np.dtype(dtype).itemsize * math.prod(shape)
    room = np.empty(size + 64, np.uint8)
    first = -room.__array_interface__["data"][0] % 64
    cells: Matrix = room[first : first + size].view(dtype)
    return cells.reshape(shape)


def panel_shape(points: PackedPoints) -> tuple[int, int]:
    return 1 + points.dense.shape[1] + points.n_sparse, STRIP_BYTES // points.dense.itemsize


def _scratch(points: PackedPoints) -> tuple[Matrix, Matrix]:
    depth, width = panel_shape(points)
    room = aligned((depth + TILE_ROWS + 1, width), points.dense.dtype)
    return room[:depth], room[depth:].reshape(-1)


def _task_rows(points: PackedPoints, n_others: int, unit: int) -> int:
    entry_work = int(_PROFILE_WORK + points.dense.shape[1] + points.starts[-1] // max(1, len(points.norms)))
    return unit * max(1, _TASK_WORK // (unit * max(1, n_others) * entry_work))


def gram(left: PackedPoints, rows: Ints, right: PackedPoints, columns: Ints, n_threads: int) -> Matrix:
    """The kernel between some of the left points and some of the right."""
    out = np.empty((len(rows), len(columns)), left.dense.dtype)

    def fill(start: int, stop: int) -> None:
        tile_loops.fill_gram(left, rows[start:stop], right, columns, *_scratch(left), out[start:stop])

    map_blocks(fill, len(rows), _task_rows(left, len(columns), 2 * TILE_ROWS), n_threads)
    return out


def plan_terms(members: Ints, outputs: Ints, values: Floats, n_outputs: int, dtype: Any) -> KernelTerms:
    """Coefficients, each with its member and output, in the order in which tiles use them."""
    runs = members // TILE_ROWS * n_outputs + outputs
    order = np.argsort(runs, kind="stable")
    members, outputs, runs = members[order], outputs[order], runs[order]
    starts = np.flatnonzero(np.diff(runs, prepend=-1, append=-1))
    tiles = members[starts[:-1]] // TILE_ROWS
    tile_runs = np.searchsorted(tiles, np.arange(tiles.max(initial=-1) + 2))
    return KernelTerms(
        tile_runs, outputs[starts[:-1]], starts, members % TILE_ROWS, values[order].astype(dtype)
    )


def products(
    queries: PackedPoints,
    asked: Ints,
    centres: PackedPoints,
    members: Ints,
    terms: KernelTerms,
    n_outputs: int,
    n_threads: int,
) -> Floats:
    """K(asked, members) @ coefficients, with K never in memory."""
    width = panel_shape(queries)[1]
    out = np.zeros((-(-len(asked) // width), n_outputs, width))

    def add(start: int, stop: int) -> None:
        sums = out[start // width : -(-stop // width)]
        tile_loops.add_products(queries, asked[start:stop], centres, members, terms, *_scratch(centres), sums)

    map_blocks(add, len(asked), _task_rows(centres, len(members), width), n_threads)
    return out.transpose(0, 2, 1).reshape(-1, n_outputs)[: len(asked)]


def matrix(form: KernelForm, A: Matrix, B: Matrix, n_threads: int, single: bool = False) -> Floats:
    layout = plan_layout(form, B, single)
    right = layout.points(B)
    return gram(right if A is B else layout.points(A), np.arange(len(A)), right, np.arange(len(B)), n_threads)


def add_own_gram(form: KernelForm, A: Matrix, share: float, out: Matrix, n_threads: int) -> None:
    """Add `share` times A's Gram matrix to the lower triangle of `out`, in its precision if that is safe."""
    points, rows = plan_layout(form, A, out.dtype == np.float32).points(A), np.arange(len(A))

    def add(start: int, stop: int) -> None:
        values = gram(points, rows[start:stop], points, rows[:stop], 1)
        values *= share
        out[start:stop, :stop] += values

    map_blocks(add, len(A), 2 * TILE_ROWS, n_threads)
