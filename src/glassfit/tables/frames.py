"""Any table that a caller may pass, behind one small interface."""

import sys
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.errors import DataWarning, InputError, InputTypeError, listing, warn
from glassfit.runtime.limits import check_columns
from glassfit.runtime.processes import require_polars_threads
from glassfit.tables.cells import Cells, numpy_cells, pandas_cells, pandas_column_cells, polars_cells
from glassfit.tables.dtypes.foreign import with_named_zones
from glassfit.tables.names import is_stored_index
from glassfit.tables.sparse import SparseColumns, pandas_columns, scipy_columns, stored_cells


class Frame(NamedTuple):
    """`names` is `None` for a table without any. `matrix` is the whole table, where it is all floats.

    Unless the table is a caller's, it is `typed`: its text is labels. `numbered` is true for a pandas frame
    whose column labels are 0, 1, 2 and so on, and `row_labels` is any pandas frame's index.
    `sparse` holds the sparse columns, if there are any and the frame was opened to keep them so.
    A study gives each row's `groups` and `times`, for the folds in which text is scored.
    `as_floats` converts a table of plain numbers in one call.
    """

    names: list[str] | None
    n_rows: int
    n_columns: int
    cells: Callable[[int, str], Cells]
    matrix: Matrix | None = None
    typed: bool = True
    numbered: bool = False
    row_labels: Any = None
    sparse: SparseColumns | None = None
    groups: Ints | None = None
    times: Floats | None = None
    as_floats: Callable[[], Matrix] | None = None

    @property
    def n_dense_columns(self) -> int:
        """How many columns must be copied in full to make the schema's matrix."""
        if self.sparse:
            return len(self.sparse.others)
        return self.n_columns if self.matrix is None else 0

    @property
    def column_labels(self) -> list[str] | None:
        return [str(at) for at in range(self.n_columns)] if self.numbered else self.names

    def without_stored_index(self) -> "Frame":
        """Less the column in which pandas saved its row labels, which other libraries read as data."""
        names = self.names or []
        kept = [at for at, name in enumerate(names) if not is_stored_index(name)]
        if self.typed or len(kept) == len(names):
            return self
        frame = self.select(kept, [names[at] for at in kept])
        return frame._replace(sparse=self.sparse and self.sparse.select(kept))

    def cached(self) -> "Frame":
        """The same, with each column read only once."""
        return self._replace(cells=cache(self.cells))

    def select(self, positions: list[int], names: list[str]) -> "Frame":
        """Some columns, to be read one by one."""

        def cells_at(at: int, name: str) -> Cells:
            return self.cells(positions[at], name)

        return Frame(names, self.n_rows, len(positions), cells_at, typed=self.typed)


def frame_of_cells(names: list[str], cells: list[Cells], rows: Ints | None = None) -> Frame:
    """Columns that have been read already, or some of their rows."""

    def cells_at(at: int, _: str) -> Cells:
        return cells[at] if rows is None else cells[at]._replace(values=cells[at].values[rows])

    return Frame(names, len(cells[0].values if rows is None else rows), len(names), cells_at)


def default_names(n_columns: int) -> list[str]:
    return [f"x{position}" for position in range(n_columns)]


def _is_from(library: str, kind: str, value: Any) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def open_frame(X: Any, sparse: bool = False) -> Frame:
    """Without `sparse`, a sparse matrix is refused, and pandas' sparse columns are read as any others."""
    frame = X if isinstance(X, Frame) else _open(X, sparse)._replace(typed=False)
    if frame.names and len(set(frame.names)) < len(frame.names):
        repeated = [name for name, count in Counter(frame.names).items() if count > 1]
        raise InputError(f"More than one column is named {listing(repeated)}. Give each its own name.")
    return frame


def _open(X: Any, sparse: bool = False) -> Frame:
    if _is_from("pandas", "DataFrame", X):
        return _pandas_frame(X, sparse)
    if _is_from("polars", "DataFrame", X):
        return Frame(X.columns, X.height, X.width, lambda at, name: polars_cells(X.to_series(at), name))
    if hasattr(X, "tocsr"):
        return _scipy_frame(X, sparse)
    if not isinstance(X, np.ndarray | list | tuple):
        import narwhals

        table = narwhals.from_native(with_named_zones(X), pass_through=True)
        if isinstance(table, narwhals.LazyFrame | narwhals.DataFrame):
            require_polars_threads("An Arrow table or a lazy frame")
            return _open((table.collect() if isinstance(table, narwhals.LazyFrame) else table).to_polars())
    return _array_frame(_as_array(X))


def _scipy_frame(X: Any, is_accepted: bool) -> Frame:
    if not is_accepted:
        raise InputTypeError(
            "A sparse matrix is not supported here. Boosting and linear estimators take one as X; kernel "
            "models, studies, diagnose, effects and Dask do not. Pass .toarray(): its zeros stay zeros."
        )
    check_columns(X.shape[-1], sparse=True)
    columns = scipy_columns(X)
    return Frame(None, *columns.matrix.shape, lambda at, _: stored_cells(columns, at), sparse=columns)


def _pandas_frame(X: Any, sparse: bool) -> Frame:
    names = X.columns.tolist()
    named = names != list(range(len(names)))
    # Comparing two categories' types takes longer than reading their columns.
    dtypes = {"category" if hasattr(dtype, "categories") else dtype for dtype in X.dtypes.tolist()}
    are_numbers = all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes)
    matrix = X.to_numpy() if dtypes in ({np.dtype(np.float64)}, {np.dtype(np.float32)}) else None
    return Frame(
        [str(name) for name in names] if named else None,
        len(X),
        len(names),
        partial(pandas_column_cells, X),
        matrix,
        numbered=not named,
        row_labels=X.index,
        sparse=pandas_columns(X, dtypes) if sparse else None,
        as_floats=partial(X.to_numpy, np.float64) if are_numbers else None,
    )


def _as_array(data: Any) -> Matrix:
    if isinstance(data, np.ma.MaskedArray):
        missing: Any = np.nan if data.dtype.kind in "fiub" else None
        return np.where(np.ma.getmaskarray(data), missing, data.data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError("The rows are not all equally long.") from error
    # NumPy turns a list's numbers into text as soon as one cell is text.
    return np.array(data, object) if array.dtype.kind == "U" and not isinstance(data, np.ndarray) else array


def _array_frame(array: Matrix) -> Frame:
    if array.ndim == 1 and array.dtype.names:
        fields = list(array.dtype.names)
        return Frame(fields, len(array), len(fields), lambda at, name: numpy_cells(array[fields[at]], name))
    if array.ndim != 2:
        raise InputError(
            f"Expected a 2D table of rows and columns, got {array.ndim}D input. Reshape your data: "
            f"X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row."
        )
    matrix = array if array.dtype in (np.float64, np.float32) else None
    return Frame(None, len(array), array.shape[1], lambda at, name: numpy_cells(array[:, at], name), matrix)


def row_labels_of(data: Any) -> Any:
    """A pandas object's index, or else `None`."""
    return data.index if _is_from("pandas", "Series", data) or _is_from("pandas", "DataFrame", data) else None


def warn_of_misalignment(X: Any, table: str = "X", /, **columns: Any) -> None:
    """Rows are matched by position, where pandas would match those with the same labels in another order."""
    notices, row_labels = [], X.row_labels if isinstance(X, Frame) else row_labels_of(X)
    for name, column in columns.items():
        if row_labels is None or (own := row_labels_of(column)) is None:
            continue
        if len(own) != len(row_labels) or own.nlevels != row_labels.nlevels or own.equals(row_labels):
            continue
        if own.isin(row_labels).all() and row_labels.isin(own).all():
            notices.append(
                f"{name} has the index labels of {table} in another order, but rows are matched by position. "
                f"If they go by label, reindex it first; if by position, pass its values alone."
            )
    warn(DataWarning, notices)


def open_column(data: Any, name: str) -> tuple[Cells, bool]:
    """A target or the weights, and whether they came as a table of one column."""
    if _is_from("pandas", "Series", data):
        return pandas_cells(data, name), False
    if _is_from("polars", "Series", data):
        return polars_cells(data, name), False
    if not hasattr(data, "columns"):
        data = _as_array(data)
        if data.ndim == 1:
            return numpy_cells(data, name), False
    if len(data.shape) != 2 or data.shape[1] != 1:
        raise InputError(f"{name} should be a 1d array, one value a row, but has shape {data.shape}.")
    return _open(data).cells(0, name), True
