"""A caller's sparse columns, and their description in a schema."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import InputError, InputTypeError
from glassfit.runtime.sparse.matrix import SparseMatrix
from glassfit.runtime.storable import require, storable
from glassfit.tables.cells import FLOAT64_PRECISION, Cells, numpy_cells
from glassfit.tables.columns import Column

_EXACT_INTEGERS = 2**53


class SparseColumns(NamedTuple):
    """`matrix` is as wide as the table. Its `others` are empty: those columns are read one by one."""

    matrix: SparseMatrix
    is_boolean: Flags
    precisions: Floats
    others: tuple[int, ...] = ()

    def select(self, positions: list[int]) -> "SparseColumns":
        others = tuple(np.flatnonzero(np.isin(positions, self.others)).tolist())
        matrix = self.matrix.select(positions)
        return SparseColumns(matrix, self.is_boolean[positions], self.precisions[positions], others)


@storable("NumberColumns")
@dataclass(frozen=True, eq=False)
class NumberColumns(Sequence[Column]):
    """Columns of numbers or booleans as arrays, since there may be millions. Unnamed ones have no `names`."""

    names: tuple[str, ...]
    is_boolean: Flags
    has_missing: Flags
    centres: Floats
    precisions: Floats

    def __post_init__(self) -> None:
        shapes = {part.shape for part in (self.is_boolean, self.has_missing, self.centres, self.precisions)}
        require(shapes == {(len(self.names) or self.centres.size,)}, "each column is described once")

    def __len__(self) -> int:
        return len(self.centres)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    @overload
    def __getitem__(self, at: int) -> Column: ...
    @overload
    def __getitem__(self, at: slice) -> list[Column]: ...
    def __getitem__(self, at: int | slice) -> Column | list[Column]:
        if isinstance(at, slice):
            return [self[each] for each in range(len(self))[at]]
        at = range(len(self))[at]
        return Column(
            self.names[at] if self.names else f"x{at}",
            "boolean" if self.is_boolean[at] else "number",
            has_missing=bool(self.has_missing[at]),
            centre=float(self.centres[at]),
            precision=float(self.precisions[at]),
        )


def _precision(dtype: np.dtype[Any]) -> float:
    return numpy_cells(np.empty(0, dtype), "").precision if dtype.kind == "f" else FLOAT64_PRECISION


def scipy_columns(X: Any) -> SparseColumns:
    if X.ndim != 2:
        raise InputError(f"Expected a 2D table of rows and columns, got a {X.ndim}D sparse array.")
    if X.dtype.kind == "c":
        raise InputError("Complex data not supported: the sparse matrix holds complex numbers.")
    if X.dtype.kind not in "biuf":
        raise InputTypeError(f"A sparse matrix must hold numbers or booleans, not {X.dtype}.")
    if X.format in ("csr", "csc"):  # SciPy takes their indices on trust, and a wrong one would crash it
        try:
            X = type(X)((X.data, X.indices, X.indptr), X.shape)
            X.check_format()
        except ValueError as error:
            raise InputError(f"The sparse matrix is damaged: {error}.") from error
    width = X.shape[1]
    return SparseColumns(
        SparseMatrix.of(X), np.full(width, X.dtype.kind == "b"), np.full(width, _precision(X.dtype))
    )


def stored_cells(columns: SparseColumns, at: int) -> Cells:
    kind: Any = "boolean" if columns.is_boolean[at] else "number"
    values = columns.matrix[:, at]
    is_single = columns.precisions[at] == _precision(np.dtype(np.float32))
    return numpy_cells(values.astype(np.float32), "") if is_single else Cells(kind, values)


def _leaves_out_zeros(dtype: Any) -> bool:
    """Whether a pandas column is sparse, of numbers, and zero where nothing is stored."""
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, int | float | np.number | np.bool_) and fill == 0 and dtype.kind in "biuf"


def pandas_columns(X: Any, dtypes: set[Any]) -> SparseColumns | None:
    """`None` if the frame has no sparse columns. One with another fill value counts as dense."""
    if not any(map(_leaves_out_zeros, dtypes)):
        return None
    rows: list[NDArray[Any]] = []
    values: list[NDArray[Any]] = []
    others = []
    for at, (_, series) in enumerate(X.items()):
        cells = series.array
        is_stored = _leaves_out_zeros(cells.dtype)
        if is_stored and cells.dtype.kind in "iu":  # larger ones are rounded, with a notice
            is_stored = np.abs(cells.sp_values.astype(np.float64)).max(initial=0) < _EXACT_INTEGERS
        others += [] if is_stored else [at]
        rows.append(cells.sp_index.to_int_index().indices if is_stored else np.empty(0, np.int32))
        values.append(cells.sp_values if is_stored else np.empty(0))
    parts = np.concatenate(values, dtype=np.float64), np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    precision_of = {dtype: _precision(dtype) for dtype in {each.dtype for each in values}}
    return SparseColumns(
        SparseMatrix.of(sparse.csc_array(parts, X.shape)),
        np.array([each.dtype.kind == "b" for each in values]),
        np.array([precision_of[each.dtype] for each in values]),
        tuple(others),
    )
