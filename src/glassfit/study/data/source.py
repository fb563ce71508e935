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
from glassfit.study.data.conversion import as_polars, with_categories
from glassfit.tables.cells import polars_cells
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
            option = keyword("data", ...)
            if self.path is None:
                raise InputError(f"This study was not fitted on a file. Give its table with {option}.")
            if not Path(self.path).exists():
                raise InputError(f"The study's table is no longer at {self.path!r}. Give it with {option}.")
            data = self.path
        others = [name for name in self.reading.columns if name not in columns] + self.unread
        if is_path(data):
            table = load_table(data, options, self.reading, verbatim=others)[0]
        else:
            table = as_polars(data, others, target=columns[0])
            table = with_categories(table, self.reading.options.categorical, strict=False)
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
        table = with_categories(as_polars(data, unread, target), options.categorical)
        reading = replace(Reading.of_frame(table), options=ReadOptions(categorical=options.categorical))
        warn_of_file_options(options)
    if table.is_empty():
        raise InputError(f"The table is empty: it has {table.height} rows and {table.width} columns.")
    fingerprint = {column.name: _digest(column) for column in table if column.name not in unread}
    return table, Source(path, table.height, fingerprint, reading, list(unread))


def warn_of_file_options(options: ReadOptions) -> None:
    """A table in memory is past reading: only `categorical` still applies to it."""
    idle = [name for name, value in vars(options).items() if value not in (None, ())]
    why = "it says how to read a file, and this table is not one"
    warn(DataWarning, [f"{name}= has no effect: {why}." for name in idle if name != "categorical"])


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
