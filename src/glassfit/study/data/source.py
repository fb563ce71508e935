"""Where a study's table came from, and how to know it again. A study never holds its rows on disk."""

import hashlib
import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.training import vector_digest
from glassfit.runtime.errors import DataWarning, InputError, listing, warn
from glassfit.runtime.keywords import keyword
from glassfit.runtime.storable import storable
from glassfit.study.data.conversion import as_polars, categorical_names, source_dtypes, with_categories
from glassfit.study.data.text_columns import (
    reading_of,
    with_inferred_types,
    with_missing_masked,
    with_trained_types,
)
from glassfit.tables.cells import polars_cells
from glassfit.tables.names import as_known
from glassfit.tables.options import ReadOptions
from glassfit.tables.read import load_table, read_context
from glassfit.tables.reader.cells.suspicious import column_notices
from glassfit.tables.record import ColumnFormat, Reading

_FILE_OPTIONS = ("sep", "encoding", "sheet", "header_row", "ragged")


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
            option = keyword("data", ...)
            if self.path is None:
                raise InputError(f"This study was not fitted on a file. Give its table with {option}.")
            if not Path(self.path).exists():
                raise InputError(f"The study's table is no longer at {self.path!r}. Give it with {option}.")
            data = self.path
        others = [name for name in self.reading.columns if name not in columns] + self.unread
        context = read_context(options, self.reading)
        if is_path(data):
            table = load_table(data, options, self.reading, verbatim=others)[0]
        else:
            table = with_missing_masked(as_polars(data, others, target=columns[0]), context.options.missing)
            table = with_categories(table, self.reading.options.categorical, strict=False)
        table = with_trained_types(table, context, columns)
        if fault := self._difference(table, columns):
            raise InputError(f"This is not the table that the study was fitted on: {fault}.")
        return table

    def _difference(self, table: pl.DataFrame, columns: list[str]) -> str | None:
        if missing := [name for name in columns if name not in table.columns]:
            return f"it lacks {listing(missing)}"
        if table.height != self.n_rows:
            return f"it has {table.height:,} rows, and that had {self.n_rows:,}"
        if changed := [name for name in columns if column_digest(table[name]) != self.fingerprint.get(name)]:
            return f"the values or their order differ in {listing(changed)}"
        return None


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def open_source(
    data: Any, options: ReadOptions, unread: Collection[str], target: str, has_classes: bool = False
) -> tuple[pl.DataFrame, Source]:
    """A file or any frame as a Polars frame. Columns in `unread` raise nothing, whatever they hold.

    With `has_classes`, a target of text stays labels.
    """
    path, reading = None, None
    if is_path(data):
        table, reading = load_table(data, options, verbatim=unread)
        path = None if os.fspath(data) == "-" else str(Path(data).expanduser().resolve())
    else:
        table = with_missing_masked(as_polars(data, unread, target), options.missing)
        table = with_categories(table, options.categorical)
        warn_of_file_options(options)
    if table.is_empty():
        raise InputError(f"The table is empty: it has {table.height} rows and {table.width} columns.")
    if reading is None or reading.is_parquet:
        options = replace(options, **dict.fromkeys(_FILE_OPTIONS))  # type: ignore[arg-type]
        labels = (*unread, *options.categorical, *([target] if has_classes else []))
        table, typed = _with_types(table, options, labels, target, source_dtypes(data))
        reading = replace(typed, layout=reading.layout if reading else (), options=options)
    fingerprint = {column.name: column_digest(column) for column in table if column.name not in unread}
    return table, Source(path, table.height, fingerprint, reading, list(unread))


def _with_types(
    table: pl.DataFrame, options: ReadOptions, labels: Collection[str], target: str, dtypes: dict[str, Any]
) -> tuple[pl.DataFrame, Reading]:
    """Types for the text of a table that came with types, and the notices that a file would get."""
    context, kept = read_context(options, None), set(as_known(list(labels), table.columns))
    kept |= categorical_names(dtypes)
    table, formats = with_inferred_types(table, context, kept, as_known([target], table.columns)[0])
    durations = (name for name, dtype in dtypes.items() if getattr(dtype, "kind", "") == "m")
    formats |= dict.fromkeys(durations, ColumnFormat("duration"))
    warn(
        DataWarning,
        [*context.notices, *column_notices(column for column in table if column.name not in kept)],
    )
    return table, reading_of(table, formats)


def warn_of_file_options(options: ReadOptions) -> None:
    idle = [name for name in _FILE_OPTIONS if getattr(options, name) is not None]
    why = "it says how to read a file, and this table is not one"
    warn(DataWarning, [f"{name}= has no effect: {why}." for name in idle])


def column_digest(column: pl.Series) -> str:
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
