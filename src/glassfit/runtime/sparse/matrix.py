"""A sparse matrix, which passes between the layers wherever a `Matrix` does.

It is indexed as an array is. Taking rows gives another sparse matrix, and taking a few columns by number
gives their cells in full. NumPy cannot convert it, so nothing makes the whole of it dense by accident.
"""

from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from glassfit.runtime.arrays import Floats, Int32s, Ints, Matrix, read_only
from glassfit.runtime.errors import InputError
from glassfit.runtime.limits import require_memory


class Compressed(NamedTuple):
    """Rows or columns as loops take them: line i has the `values` from `starts[i]`, at rising `places`."""

    starts: Ints
    places: Int32s
    values: Floats

    @classmethod
    def of(cls, lines: Any) -> "Compressed":
        parts = zip((lines.indptr, lines.indices, lines.data), (np.int64, np.int32, np.float64), strict=True)
        return cls(*(read_only(np.ascontiguousarray(part, dtype)) for part, dtype in parts))

    def line(self, at: int) -> tuple[Int32s, Floats]:
        own = slice(self.starts[at], self.starts[at + 1])
        return self.places[own], self.values[own]


class SparseMatrix:
    """A cell that is not stored is zero, and a missing value is a stored NaN.

    `csr` is a SciPy array of float64 with sorted indices and no duplicates. It is never written to.
    """

    ndim, dtype = 2, np.dtype(np.float64)

    def __init__(self, csr: Any) -> None:
        self.csr = csr
        self.shape: tuple[int, int] = csr.shape

    @classmethod
    def of(cls, matrix: Any) -> "SparseMatrix":
        """From a dense array, or from SciPy's in any format. It copies only what it has to change."""
        csr = sparse.csr_array(matrix)
        if not csr.has_canonical_format or not csr.data.all():
            csr = csr.copy()
            csr.sum_duplicates()
            csr.eliminate_zeros()
        return cls(csr.astype(np.float64, copy=False))

    def as_matrix(self) -> Matrix:
        """Itself, under the type that the layers' signatures give a table's values."""
        return cast(Matrix, self)

    @cached_property
    def rows(self) -> Compressed:
        return Compressed.of(self.csr)

    @cached_property
    def columns(self) -> Compressed:
        return Compressed.of(self.csr.tocsc())

    @property
    def n_stored(self) -> int:
        return int(self.csr.nnz)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Matrix:
        if not isinstance(key, tuple):
            is_all = isinstance(key, slice) and key.indices(len(self)) == (0, len(self), 1)
            return (self if is_all else SparseMatrix(self.csr[key])).as_matrix()
        rows, wanted = key
        numbers = np.arange(self.shape[1])[wanted] if isinstance(wanted, slice) else np.atleast_1d(wanted)
        cells = _zeros(len(self), len(numbers), "F")
        for at, column in enumerate(numbers.tolist()):
            places, values = self.columns.line(column)
            cells[places, at] = values
        return cells[rows, 0] if isinstance(wanted, int | np.integer) else cells[rows]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Matrix:
        raise InputError("This is not supported for a sparse matrix, which it would have to make dense.")

    def toarray(self) -> Floats:
        """Every cell. It is for a few rows at a time, or for a result that is as large anyway."""
        cells: Floats = self.csr.toarray(out=_zeros(*self.shape, "C"))
        return cells

    def select(self, columns: Any) -> "SparseMatrix":
        """Some columns, in the order given."""
        if np.array_equal(columns, np.arange(self.shape[1])):
            return self
        return SparseMatrix(self.csr[:, columns].sorted_indices())

    def with_values(self, values: Floats) -> "SparseMatrix":
        """Other values in the places of the stored ones."""
        return SparseMatrix(sparse.csr_array((values, self.csr.indices, self.csr.indptr), self.shape))

    def with_columns(self, columns: list[int], cells: Matrix) -> "SparseMatrix":
        """With `cells` in place of those columns."""
        if not columns:
            return self
        order = np.arange(self.shape[1])
        order[columns] = self.shape[1] + np.arange(len(columns))
        return SparseMatrix(sparse.hstack([self.csr, sparse.csr_array(cells)], "csr")).select(order)


def _zeros(n_rows: int, n_columns: int, order: Any) -> Floats:
    require_memory(8 * n_rows * n_columns, f"Filling in {n_rows:,} rows of {n_columns:,} sparse columns")
    return np.zeros((n_rows, n_columns), order=order)


def filled_in(values: Matrix) -> Matrix:
    """Some rows as an array, whether or not they were sparse."""
    return values.toarray() if isinstance(values, SparseMatrix) else values


def stored_values(values: Matrix) -> Matrix:
    """The cells that may differ from zero, as an array."""
    return values.rows.values if isinstance(values, SparseMatrix) else values
