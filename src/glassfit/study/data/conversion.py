"""Any table in memory as a Polars frame."""

import io
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glassfit.runtime.errors import InputError
from glassfit.runtime.processes import require_polars_threads
from glassfit.tables.cells import Cells, labelled_cells, polars_cells
from glassfit.tables.columns import as_category
from glassfit.tables.dtypes.foreign import with_named_zones
from glassfit.tables.frames import default_names, open_frame
from glassfit.tables.names import find_column, folded
from glassfit.tables.rows import is_python_table, python_columns

_FEW_ROWS = 100


def as_polars(data: Any, unread: Collection[str] = (), target: str = "") -> pl.DataFrame:
    """Any table in memory as a Polars frame, with no need for Arrow between pandas and Polars.

    Categories become text, except those of the `target`, whose labels keep their type.
    """
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.collect() if isinstance(data, pl.LazyFrame) else data
    if is_python_table(data):
        given = python_columns(data).items()
        return pl.DataFrame(
            [series_of(name, open_frame(own[:, None]).cells(0, name), own) for name, own in given]
        )
    if not hasattr(data, "iloc") and hasattr(data, "__arrow_c_stream__"):
        require_polars_threads("An Arrow table")
        return pl.DataFrame(with_named_zones(data))
    if data is None or isinstance(data, bytes | io.IOBase):
        raise InputError(f"A table is a file's path or a frame, not a {type(data).__name__}.")
    frame = open_frame(data)
    names = frame.names or default_names(frame.n_columns)
    kinds = [dtype.kind for dtype in data.dtypes] if hasattr(data, "iloc") else "f" * len(names)
    columns = []
    for at, name in enumerate(names):
        cells = Cells("number", np.full(frame.n_rows, np.nan)) if name in unread else frame.cells(at, name)
        if cells.kind == "category" and folded(name) == folded(target):
            cells = labelled_cells(cells.values, list(cells.labels), name)
        made_floats = kinds[at] in "iuO" and cells.values.dtype.kind == "f" and name not in unread
        columns.append(series_of(name, cells, data.iloc[:, at].tolist() if made_floats else ()))
    return pl.DataFrame(columns)


def labels_at(labels: list[Any], codes: NDArray[Any], dtype: pl.DataType) -> pl.Series:
    """`labels[code]` for each code. For a few, Python is done before Polars has planned a query."""
    if len(codes) <= _FEW_ROWS:
        return pl.Series([labels[code] for code in codes.tolist()], dtype=dtype)
    return pl.Series(labels, dtype=dtype).gather(codes.astype(np.int64))


def series_of(name: str, cells: Cells, given: Any = ()) -> pl.Series:
    """`given` are the caller's own objects: whole numbers, such as long identifiers, stay exact."""
    if cells.kind == "category":
        return labels_at([*as_category(cells).labels, None], cells.values, pl.String()).alias(name)
    if len(given) and cells.kind == "number":
        present = [
            None if blank else value for value, blank in zip(given, np.isnan(cells.values), strict=True)
        ]
        if {type(value) for value in present} - {type(None)} == {int}:
            return pl.Series(name, present)
    series = pl.Series(name, cells.values, nan_to_null=True)
    if cells.kind == "date":
        microseconds = (series.alias("") * 1e6).round().cast(pl.Int64)
        return microseconds.cast(pl.Datetime("us", cells.zone or None)).alias(name)
    return series.cast(pl.Boolean) if cells.kind == "boolean" else series


def source_dtypes(data: Any) -> dict[str, Any]:
    """The dtypes of a pandas frame, or of the series in a dict, since `as_polars` does not keep them all."""
    if hasattr(data, "iloc"):
        names = open_frame(data).names or default_names(data.shape[1])
        return dict(zip(names, data.dtypes, strict=True))
    columns = data.items() if isinstance(data, Mapping) else ()
    return {str(name): column.dtype for name, column in columns if hasattr(column, "dtype")}


def categorical_names(dtypes: Mapping[str, Any]) -> set[str]:
    return {name for name, dtype in dtypes.items() if re.match("(?i)categor|dictionary|enum", str(dtype))}


def with_categories(table: pl.DataFrame, names: Collection[str], strict: bool = True) -> pl.DataFrame:
    for given in names:
        if strict or given in table.columns:
            name = find_column(given, table.columns, "categorical")
            table = table.with_columns(_as_text(table[name]))
    return table


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_integer():  # as floats, long codes would merge
        return column.cast(pl.String)
    return series_of(column.name, as_category(polars_cells(column, column.name)))
