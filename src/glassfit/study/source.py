"""Where a study's table came from, and how to know it again. A study never holds its rows on disk."""

import hashlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.training import vector_digest
from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.storable import storable
from glassfit.tables.cells import Cells, labelled_cells, polars_cells
from glassfit.tables.columns import as_category
from glassfit.tables.frames import default_names, open_frame
from glassfit.tables.names import find_column, folded
from glassfit.tables.options import ReadOptions
from glassfit.tables.read import load_table
from glassfit.tables.record import Reading


@storable("Source")
@dataclass(frozen=True)
class Source:
    """`path` is `None` for a frame or standard input. `fingerprint` has a digest of each column read."""

    path: str | None
    n_rows: int
    fingerprint: dict[str, str]
    reading: Reading
    unread: list[str]

    def is_same_table(self, other: "Source") -> bool:
        """Lenient, because a flag may change how some columns are read, and columns come and go."""
        shared = set(self.fingerprint.values()) & set(other.fingerprint.values())
        fewer = min(len(set(source.fingerprint.values())) for source in (self, other))
        return self.n_rows == other.n_rows and 2 * len(shared) > fewer

    def reopen(self, data: Any, columns: list[str], options: ReadOptions) -> pl.DataFrame:
        """The table again, from `data` if it moved. It is refused unless `columns` are as they were.

        The first of them is the target.
        """
        if data is None:
            if self.path is None:
                raise InputError("This study was not fitted on a file. Give its table with --data (data=).")
            if not Path(self.path).exists():
                raise InputError(f"The study's table is no longer at {self.path!r}. Give it with --data.")
            data = self.path
        others = [name for name in self.reading.columns if name not in columns] + self.unread
        if is_path(data):
            table = load_table(data, options, self.reading, verbatim=others)[0]
        else:
            table = as_polars(data, others, target=columns[0])
            table = _with_categories(table, self.reading.options.categorical, strict=False)
        if fault := self._difference(table, columns):
            raise InputError(f"This is not the table that the study was fitted on: {fault}.")
        return table

    def _difference(self, table: pl.DataFrame, columns: list[str]) -> str | None:
        if missing := [name for name in columns if name not in table.columns]:
            return f"it lacks {listing(missing)}"
        if table.height != self.n_rows:
            return f"it has {table.height:,} rows, and that had {self.n_rows:,}"
        if changed := [name for name in columns if _digest(table[name]) != self.fingerprint.get(name)]:
            return f"the values or their order differ in {listing(changed)}"
        return None


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def open_source(
    data: Any, options: ReadOptions, unread: Collection[str], target: str
) -> tuple[pl.DataFrame, Source]:
    """A file or any frame as a Polars frame. Columns in `unread` raise nothing, whatever they hold."""
    path = None
    if is_path(data):
        table, reading = load_table(data, options, verbatim=unread)
        path = None if os.fspath(data) == "-" else str(Path(data).expanduser().resolve())
    else:
        table = _with_categories(as_polars(data, unread, target), options.categorical)
        reading = replace(Reading.of_frame(table), options=ReadOptions(categorical=options.categorical))
    if table.is_empty():
        raise InputError(f"The table is empty: it has {table.height} rows and {table.width} columns.")
    readable = [column for column in table if column.name not in unread]
    return table, Source(
        path, table.height, {column.name: _digest(column) for column in readable}, reading, list(unread)
    )


def as_polars(data: Any, unread: Collection[str] = (), target: str = "") -> pl.DataFrame:
    """Any table in memory as a Polars frame, with no need for Arrow between pandas and Polars.

    Categories become text, except those of the `target`, whose labels keep their type.
    """
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.collect() if isinstance(data, pl.LazyFrame) else data
    if isinstance(data, Mapping) or (isinstance(data, list) and data and isinstance(data[0], Mapping)):
        return _from_python(data)
    if not hasattr(data, "iloc") and hasattr(data, "__arrow_c_stream__"):
        return pl.DataFrame(data)
    frame = open_frame(data)
    names = frame.names or default_names(frame.n_columns)
    kinds = [dtype.kind for dtype in data.dtypes] if hasattr(data, "iloc") else "f" * len(names)
    columns = []
    for at, name in enumerate(names):
        cells = Cells("number", np.full(frame.n_rows, np.nan)) if name in unread else frame.cells(at, name)
        if cells.kind == "category" and folded(name) == folded(target):
            cells = labelled_cells(cells.values, list(cells.labels))
        made_floats = kinds[at] in "iuO" and cells.values.dtype.kind == "f" and name not in unread
        columns.append(_series(name, cells, data.iloc[:, at].tolist() if made_floats else ()))
    return pl.DataFrame(columns)


def _from_python(data: Any) -> pl.DataFrame:
    """A dict of columns, a dict that is one row, or a list of such rows."""
    if isinstance(data, list):
        data = {name: [row.get(name) for row in data] for name in dict.fromkeys(k for r in data for k in r)}
    columns = []
    for name, values in data.items():
        if not isinstance(values, np.ndarray):
            values = np.array(list(values) if np.ndim(values) else [values], object)
        columns.append(_series(str(name), open_frame(values.reshape(-1, 1)).cells(0, str(name)), values))
    if len({len(column) for column in columns}) > 1:
        raise InputError("The columns are not all equally long.")
    return pl.DataFrame(columns)


def _series(name: str, cells: Cells, given: Any = ()) -> pl.Series:
    """`given` are the caller's own objects: whole numbers, such as long identifiers, stay exact."""
    if cells.kind == "category":
        codes = pl.Series(cells.values).cast(pl.Int64)
        labels = pl.Series(as_category(cells).labels, dtype=pl.String)
        return labels.gather(codes.set(codes < 0, None)).alias(name)
    if len(given) and cells.kind == "number":
        present = [None if gap else value for value, gap in zip(given, np.isnan(cells.values), strict=True)]
        if {type(value) for value in present} - {type(None)} == {int}:
            return pl.Series(name, present)
    series = pl.Series(name, cells.values, nan_to_null=True)
    if cells.kind == "date":
        return (series.alias("") * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us")).alias(name)
    return series.cast(pl.Boolean) if cells.kind == "boolean" else series


def _with_categories(table: pl.DataFrame, names: Collection[str], strict: bool = True) -> pl.DataFrame:
    for given in names:
        if strict or given in table.columns:
            name = find_column(given, table.columns, "--categorical")
            table = table.with_columns(_series(name, as_category(polars_cells(table[name], name))))
    return table


def _digest(column: pl.Series) -> str:
    """Equal for equal values, whichever container or type they came in."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        column = pl.Series([str(cell) for cell in column.to_list()])
    cells = polars_cells(column, column.name)
    if cells.kind != "category":
        return vector_digest(cells.values.astype(np.float64, copy=False))
    labels = pl.Series(cells.labels, dtype=pl.String)
    ranks = np.append(labels.rank("ordinal").to_numpy().astype(np.float64), np.nan)
    text = "\0".join(labels.sort().to_list()).encode()
    return hashlib.blake2b(text + vector_digest(ranks[cells.values]).encode(), digest_size=8).hexdigest()
