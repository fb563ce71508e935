"""Encoding: from a feature's values to the codes of their bins."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.features.binning import LEVEL_OFFSET, NO_EDGES, NO_LEVELS, Binning
from glassfit.engines.boosting.features.derived import Derived, compute_derived
from glassfit.engines.boosting.features.stored import StoredCodes, fill_columns
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Matrix, aligned, read_only
from glassfit.runtime.finite import cells_are_finite
from glassfit.runtime.jit.avx512 import has_avx512, permute
from glassfit.runtime.jit.compile import inline, loop
from glassfit.runtime.jit.elementary import ROUNDER
from glassfit.runtime.jit.vector import (
    Vector,
    convert,
    count_true,
    get,
    int64,
    load,
    load_strided,
    lowest_bit,
    mask_bits,
    prefetch,
    put,
    reinterpret,
    select,
    splat,
    store,
)
from glassfit.runtime.sparse.matrix import Compressed, SparseMatrix

SOURCE, _ROW, _TABLE, _N_LEVELS, _N_EDGES, _DEPTH = range(6)
_TILE = 32  # rows at a time where a row's cells are neighbours, so that they stay in the cache
_COLUMN_TILE = 1024
_FEW_EDGES, _LEAST_DEPTH = 15, 4
_EDGE_TABLE = 16 + 256  # every sixteenth edge, then all of them


class ThresholdSearch(NamedTuple):
    """`plan` has a row a feature: its source, its row of codes, where its table starts, and its sizes.

    `nodes` has the edges again in float32, as binary trees in which node k has the children 2k and 2k + 1.
    """

    plan: Int32s
    edges: Floats
    level_codes: Bytes
    nodes: Matrix


@loop
def _fill_tables(listed: Floats, search: ThresholdSearch) -> None:
    """From all the features' edges, one after another. The tables begin as infinities."""
    plan, edges, _, nodes = search
    for f in range(len(plan)):
        table, n_edges, depth = plan[f, _TABLE], plan[f, _N_EDGES], plan[f, _DEPTH]
        first = table + 16 * (n_edges > _FEW_EDGES)
        for at in range(n_edges):
            edges[first + at] = listed[at]
        for at in range(first - table):
            edges[table + at] = edges[first + 16 * at + 15]
        for level in range(depth if n_edges else 0):
            for at in range(1 << level):
                nodes[table + (1 << level) + at] = edges[first + ((2 * at + 1) << (depth - 1 - level)) - 1]
        listed = listed[n_edges:]


@inline
def _level_code(value: float, level_codes: Bytes, table: int, n_levels: int) -> int:
    place = value + LEVEL_OFFSET
    code: int = get(level_codes, table + (int(place) if 0 < place < n_levels else 0))
    return code


@inline
def code_of(value: float, plan: Int32s, f: int, edges: Floats, level_codes: Bytes) -> int:
    """Sixteen edges are compared at once: where there are more, first every sixteenth."""
    table, n_levels = plan[f, _TABLE], plan[f, _N_LEVELS]
    if n_levels:
        return _level_code(value, level_codes, table, n_levels)
    code: int = count_true(load(edges, table, 16) < value)
    if plan[f, _N_EDGES] > _FEW_EDGES:
        code = 16 * code + count_true(load(edges, table + 16 + 16 * code, 16) < value)
    return code + (value == value)


@inline
def _descend(cells: Vector, nodes: Matrix, depth: int) -> tuple[Vector, int]:
    """The codes of 32 cells, and a bit for each that rounding to float32 has made equal to an edge."""
    node, ties, top = splat(np.int32(1), 32), cells != cells, load(nodes, 0, 32)
    is_missing = ties
    for level in range(depth):
        if level < 6:
            edge = permute(top if level < 5 else load(nodes, 32, 32), node)
        else:
            first = 1 << level
            edge = permute(load(nodes, first, 32), node)
            for at in range(first + 32, 2 * first, 32):
                edge = select(node >= at, permute(load(nodes, at, 32), node), edge)
        is_above = reinterpret(reinterpret(edge - cells, np.uint32) >> 31, np.int32)  # sooner than a mask
        node, ties = node + node + is_above, ties | (cells == edge)
    codes = select(is_missing, 0, node + (1 - (1 << depth)))
    return convert(codes, np.uint8), mask_bits(ties ^ is_missing)


@inline
def _encode_by_tree(column: Matrix, search: ThresholdSearch, f: int, out: Bytes, at: int) -> int:
    """Returns how many cells were written: all the whole vectors."""
    plan, edges, level_codes, nodes = search
    depth, own = plan[f, _DEPTH], nodes[plan[f, _TABLE] :]
    for i in range(0, len(column) - 31, 32):
        cells = convert(load_strided(column, i, 32), np.float32)
        # A constant depth is unrolled, with no branch to mispredict from one feature to the next.
        codes, ties = (
            _descend(cells, own, int64(_LEAST_DEPTH))
            if depth == _LEAST_DEPTH
            else _descend(cells, own, depth)
        )
        store(out, at + i, codes)
        while ties:
            row, ties = i + lowest_bit(ties), ties & (ties - 1)
            put(out, at + row, code_of(column[row], plan, f, edges, level_codes))
    return len(column) & -32


@loop
def _encode(values: Matrix, search: ThresholdSearch, out: Bytes, first: int, validate: bool) -> bool:
    plan, edges, level_codes, _ = search
    is_by_rows = values.strides[0] > values.strides[1]
    step = _TILE * (1 + has_avx512()) if is_by_rows else _COLUMN_TILE  # AVX-512 comes with a larger cache
    # While one tile is encoded, the next is fetched: a few cache lines with each feature.
    line = 64 // values.itemsize
    n_lines = step * values.shape[1] // line // max(len(plan), 1) + 1 if is_by_rows else 0
    for start in range(0, len(values), step):
        n = min(step, len(values) - start)
        if validate and not cells_are_finite(values, start * values.shape[1], (start + n) * values.shape[1]):
            return False
        for f in range(len(plan)):
            for ahead in range(f * n_lines, (f + 1) * n_lines):
                prefetch(values, (start + n) * values.shape[1] + ahead * line)
            column, at = values[start:, plan[f, SOURCE]], plan[f, _ROW] * out.shape[1] + first + start
            table, n_edges, n_levels = plan[f, _TABLE], plan[f, _N_EDGES], plan[f, _N_LEVELS]
            if n_levels:
                for i in range(n):
                    put(out, at + i, _level_code(column[i], level_codes, table, n_levels))
            elif has_avx512():
                for i in range(_encode_by_tree(column[:n], search, f, out, at), n):
                    put(out, at + i, code_of(column[i], plan, f, edges, level_codes))
            elif n_edges > _FEW_EDGES:
                index = load(edges, table, 16)
                for i in range(n):
                    below = 16 * count_true(index < column[i])
                    code = below + count_true(load(edges, table + 16 + below, 16) < column[i])
                    put(out, at + i, code + (column[i] == column[i]))
            else:  # with few edges it is quicker to compare each with sixteen rows at once
                for i in range(0, n - 15, 16):
                    cells = convert(load_strided(column, i, 16), np.float64)
                    # The count builds up in the low bits of a float.
                    codes = select(cells == cells, splat(ROUNDER + 1, 16), ROUNDER)
                    for edge in range(table, table + n_edges):
                        codes = codes + select(cells > get(edges, edge), splat(1.0, 16), 0.0)
                    store(out, at + i, convert(reinterpret(codes, np.int64), np.uint8))
                for i in range(n & -16, n):
                    put(out, at + i, code_of(column[i], plan, f, edges, level_codes))
    return True


@loop
def _encode_stored(columns: Compressed, search: ThresholdSearch, out: StoredCodes) -> None:
    plan, edges, level_codes, _ = search
    n = 0
    for f in range(len(plan)):
        out.zero_codes[f] = zero_code = code_of(0.0, plan, f, edges, level_codes)
        for at in range(columns.starts[plan[f, SOURCE]], columns.starts[plan[f, SOURCE] + 1]):
            code = code_of(get(columns.values, at), plan, f, edges, level_codes)
            put(out.rows, n, get(columns.places, at))
            put(out.codes, n, code)
            n += code != zero_code
        out.starts[f + 1] = n


class BinEncoder:
    """Writes the codes of those features whose sources are `n_sources` columns from `first_source`."""

    def __init__(self, binnings: Sequence[Binning], first_source: int, n_sources: int) -> None:
        self._binnings, self._sources = binnings, range(first_source, first_source + n_sources)

    @cached_property
    def search(self) -> ThresholdSearch:
        places = [f for f, binning in enumerate(self._binnings) if binning.source in self._sources]
        own, plan = [self._binnings[f] for f in places], np.empty((len(places), 6), np.int32)
        plan[:, SOURCE], plan[:, _ROW] = [each.source - self._sources.start for each in own], places
        plan[:, _N_LEVELS] = n_levels = np.array([len(each.level_codes) for each in own], np.int64)
        plan[:, _N_EDGES] = n_edges = np.array([len(each.edges) for each in own], np.int64)
        sizes = np.where(n_edges > _FEW_EDGES, _EDGE_TABLE, 16 * (n_edges > 0))
        # Numbers without edges share the first table.
        plan[:, _TABLE] = np.where(
            n_levels, n_levels.cumsum() - n_levels, (16 + sizes.cumsum() - sizes) * (sizes > 0)
        )
        plan[:, _DEPTH] = np.maximum(np.frexp(n_edges)[1], _LEAST_DEPTH)
        level_codes = np.concatenate([NO_LEVELS, *(each.level_codes for each in own)])
        size = (32 + sizes.sum(),)  # the first table, and room to read 32 nodes from the last
        search = ThresholdSearch(plan, aligned(size, np.float64), level_codes, aligned(size, np.float32))
        search.edges[:] = search.nodes[:] = np.inf
        _fill_tables(np.concatenate([NO_EDGES, *(each.edges for each in own)]), search)
        return search

    def write(self, values: Matrix, out: Bytes, first: int = 0, validate: bool = False) -> bool:
        """Encode `values` into a `code_buffer`, from row `first`, a multiple of 16.

        With `validate`, for row-major values: give up and return false at a cell that is not finite.
        """
        if isinstance(values, SparseMatrix):
            places = self.search.plan[:, _ROW].astype(np.int64)
            fill_columns(self.store(values), np.arange(len(places)), 0, len(values), out, places, first)
            return True
        return _encode(read_only(values), self.search, out, first, validate)

    def store(self, values: SparseMatrix) -> StoredCodes:
        sources = self.search.plan[:, SOURCE]
        room = int((values.columns.starts[sources + 1] - values.columns.starts[sources]).sum())
        starts, zero_codes = np.zeros(len(sources) + 1, np.int64), np.empty(len(sources), np.uint8)
        out = StoredCodes(starts, np.empty(room, np.int32), np.empty(room, np.uint8), zero_codes)
        _encode_stored(values.columns, self.search, out)
        return out._replace(rows=out.rows[: starts[-1]], codes=out.codes[: starts[-1]])


class TableEncoder:
    """Encodes a table's own columns and the features derived from them."""

    def __init__(self, binnings: Sequence[Binning], n_columns: int, derived: Sequence[Derived]) -> None:
        self.columns = BinEncoder(binnings, 0, n_columns)
        self._others = BinEncoder(binnings, n_columns, len(derived))
        self._derived = derived

    def write(self, values: Matrix, out: Bytes, first: int = 0, derived_values: Floats | None = None) -> None:
        self.columns.write(values, out, first)
        if self._derived:
            others = compute_derived(self._derived, values) if derived_values is None else derived_values
            self._others.write(others, out, first)

    def store(self, values: SparseMatrix, derived_values: Floats | None = None) -> StoredCodes:
        """The same codes, kept sparse. The features of the table's own columns must come first."""
        stored = self.columns.store(values)
        if not self._derived:
            return stored
        others = (
            compute_derived(self._derived, values.as_matrix()) if derived_values is None else derived_values
        )
        return stored.then(self._others.store(SparseMatrix.of(others)))


def code_buffer(n_features: int, n_rows: int) -> Bytes:
    """Room for codes as (feature, row): whole vectors, in an odd number of cache lines to avoid conflicts."""
    return aligned((n_features, ((n_rows + 63) // 64 | 1) * 64), np.uint8)
