"""Any table in memory as a Polars frame."""

import io
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl

from glassfit.runtime.errors import InputError
from glassfit.runtime.processes import require_polars_threads
from glassfit.tables.cells import Cells, labelled_cells, polars_cells
from glassfit.tables.columns import as_category
from glassfit.tables.dtypes.foreign import with_named_zones
from glassfit.tables.frames import default_names, open_frame, row_labels_of, warn_of_misalignment
from glassfit.tables.names import find_column, folded


def as_polars(data: Any, unread: Collection[str] = (), target: str = "") -> pl.DataFrame:
    """Any table in memory as a Polars frame, with no need for Arrow between pandas and Polars.

    Categories become text, except those of the `target`, whose labels keep their type.
    """
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.collect() if isinstance(data, pl.LazyFrame) else data
    if isinstance(data, Mapping) or (isinstance(data, list) and data and isinstance(data[0], Mapping)):
        return _from_python(data)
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


def _from_python(data: Any) -> pl.DataFrame:
    """A dict of columns, a dict that is one row, or a list of such rows."""
    if isinstance(data, list):
        for at, row in enumerate(data):
            if not isinstance(row, Mapping):
                raise InputError(f"Row {at} is {row!r}, but the rows before it are dicts.")
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    indexed = [name for name, values in data.items() if row_labels_of(values) is not None]
    if indexed:
        others = {repr(name): data[name] for name in indexed[1:]}
        warn_of_misalignment(data[indexed[0]], repr(indexed[0]), **others)
    columns = []
    for name, values in data.items():
        if not isinstance(values, np.ndarray):
            is_column = np.iterable(values) and not isinstance(values, str | bytes)
            values = np.fromiter(values if is_column else [values], object)
        columns.append(series_of(str(name), open_frame(values.reshape(-1, 1)).cells(0, str(name)), values))
    if len({len(column) for column in columns}) > 1:
        raise InputError("The columns are not all equally long.")
    return pl.DataFrame(columns)


def series_of(name: str, cells: Cells, given: Any = ()) -> pl.Series:
    """`given` are the caller's own objects: whole numbers, such as long identifiers, stay exact."""
    if cells.kind == "category":
        codes = pl.Series(cells.values).cast(pl.Int64)
        labels = pl.Series(as_category(cells).labels, dtype=pl.String)
        return labels.gather(codes.set(codes < 0, None)).alias(name)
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
