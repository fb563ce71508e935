"""Parquet, a file or a folder. Its columns keep their types, unless an option or training says otherwise."""

import base64
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from glassfit.runtime import limits
from glassfit.runtime.errors import InputError, listing
from glassfit.tables.dtypes.foreign import needing, with_named_zones, without_extension
from glassfit.tables.names import as_known, distinct_names, is_stored_index
from glassfit.tables.reader.cells.distinct import read_as_trained
from glassfit.tables.reader.cells.spelling import mask_missing
from glassfit.tables.reader.cells.values import as_labels, mask_missing_numbers
from glassfit.tables.reader.files.folders import parquet_files, partition_keys
from glassfit.tables.reader.files.source import InputFile
from glassfit.tables.record import ColumnFormat, ReadContext

_CELLS_A_BATCH = 2**22
_DAMAGED = "a damaged or incomplete Parquet file"
_PART_HOUR_OFFSET = re.compile(rb"[-+]\d\d:[1-5]\d\x00")


class Parquet:
    def __init__(self, source: InputFile, context: ReadContext) -> None:
        self._source, self._context = source, context
        with source.parser_errors(_DAMAGED):
            self._table = _scan_folder(source) if source.folder else _scan(source.stream())
            stored = self._table.collect_schema()
            self._n_rows: int = self._table.select(pl.len()).collect().item()
        # A model that was fitted on the index still gets it.
        index = [name for name in stored if is_stored_index(name) and name not in context.trained]
        self._table = self._table.drop(index)
        if any(stored[name].is_temporal() for name in index) and not context.known:
            context.notices.append(
                f"The dates in the unnamed index of {source.name} are left out. "
                f"To use them, name the index before saving it."
            )
        limits.check_columns(len(stored))
        self.names = as_known(distinct_names(name for name in stored if name not in index), context.trained)

    def batches(self, typed: set[str], categorical: set[str], whole: bool) -> Iterator[pl.DataFrame]:
        size = self._n_rows if whole else _CELLS_A_BATCH // max(1, len(self.names))
        what = f"A table of {self._n_rows:,} rows and {len(self.names):,} columns"
        limits.require_memory(10 * min(size, self._n_rows) * len(self.names), what)
        ordered = [name for name in self.names if name in typed]
        for first_row in range(0, max(1, self._n_rows), max(1, size)):
            with self._source.parser_errors(_DAMAGED):
                batch = self._table.slice(first_row, size).collect()
            batch.columns = self.names
            read = {name: self._column(batch[name], name in categorical, first_row) for name in ordered}
            yield pl.DataFrame({cells.name: read.get(cells.name, cells) for cells in batch})

    def _column(self, cells: pl.Series, is_categorical: bool, first_row: int) -> pl.Series:
        before, missing = self._context.trained.get(cells.name), self._context.options.missing
        cells = without_extension(cells, as_stored=before is not None and before.kind in ("integer", "empty"))
        cells = mask_missing_numbers(cells, missing)
        if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
            if before and before.kind not in ("text", "empty"):
                return read_as_trained(cells.cast(pl.String), before, self._context, first_row)
            return mask_missing(cells.cast(pl.String), list(missing)).cast(cells.dtype) if missing else cells
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
            return cells
        if is_categorical or (before and before.kind == "text"):
            text = cells.cast(pl.String)
            if cells.dtype.is_float():
                text = mask_missing(text, ["NaN"]).str.strip_suffix(".0")
            return as_labels(text, replace(before, missing=()) if before else ColumnFormat("text"))
        return cells


def _scan(file: Any) -> pl.LazyFrame:
    """Polars panics on a zone such as +05:30, so Arrow reads a file whose stored schema has one."""
    arrow_schema = base64.b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", ""))
    if not isinstance(file, Path):  # Polars moved the descriptor, and a seek within Python's buffer would not
        file.seek(0, os.SEEK_END)
        file.seek(0)
    if b"pandas.period" in arrow_schema and not hasattr(pl, "BaseExtension"):
        raise InputError(f"Polars {pl.__version__} cannot read a column of pandas periods. Upgrade it.")
    if not _PART_HOUR_OFFSET.search(arrow_schema):
        return pl.scan_parquet(file, glob=False, hive_partitioning=False)
    parquet = needing("pyarrow.parquet", "A time zone with an offset in minutes")
    return pl.DataFrame(with_named_zones(parquet.ParquetFile(file).read())).lazy()


def _scan_folder(source: InputFile) -> pl.LazyFrame:
    assert source.folder is not None
    files = parquet_files(source.folder, source.name)
    keys, parts, names = partition_keys(files), [], None
    for at, file in enumerate(files):
        part = _scan(source.folder / file)
        own = part.collect_schema().names()
        part = part.with_columns(
            pl.lit(key[at], key.dtype).alias(key.name) for key in keys if key.name not in own
        )
        found = {name for name in (*own, *(key.name for key in keys)) if not is_stored_index(name)}
        if odd := sorted(found ^ (names := names or found)):
            pair = f"{str(files[0])!r} and {str(file)!r}"
            raise InputError(f"The columns of {pair} in {source.name} differ in {listing(odd)}.")
        parts.append(part)
    return pl.concat(parts, how="diagonal_relaxed")
