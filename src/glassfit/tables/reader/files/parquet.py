"""Parquet. Its columns keep their types, unless a flag or the training table says otherwise."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import replace

import polars as pl

from glassfit.runtime import limits
from glassfit.runtime.errors import InputError
from glassfit.tables.names import as_known, distinct_names
from glassfit.tables.options import ReadOptions
from glassfit.tables.reader.cells.evidence import TypeEvidence
from glassfit.tables.reader.cells.formats import Judge
from glassfit.tables.reader.cells.spelling import without
from glassfit.tables.reader.cells.values import as_labels, convert, without_numbers
from glassfit.tables.reader.files.source import InputFile
from glassfit.tables.record import ColumnFormat, Reading

_CELLS_A_BATCH = 2**22


class Parquet:
    def __init__(
        self, source: InputFile, options: ReadOptions, known: Reading | None, notices: list[str]
    ) -> None:
        self._source, self._options, self._known, self._notices = source, options, known, notices
        with self._explained():
            self._table = pl.scan_parquet(source.stream())
            stored = self._table.collect_schema().names()
            self._n_rows: int = self._table.select(pl.len()).collect().item()
        limits.check_columns(len(stored))
        self.names = as_known(distinct_names(stored), known.columns if known else ())

    def batches(
        self, typed: Collection[str], categorical: Collection[str], whole: bool
    ) -> Iterator[pl.DataFrame]:
        size = self._n_rows if whole else _CELLS_A_BATCH // max(1, len(self.names))
        what = f"A table of {self._n_rows:,} rows and {len(self.names):,} columns"
        limits.require_memory(10 * min(size, self._n_rows) * len(self.names), what)
        for first_row in range(0, max(1, self._n_rows), max(1, size)):
            with self._explained():
                batch = self._table.slice(first_row, size).collect()
            batch.columns = self.names
            columns = {cells.name: cells for cells in batch}
            for name, cells in columns.items():
                if name in typed:
                    columns[name] = self._column(cells, name in categorical, first_row)
            yield pl.DataFrame(columns)

    def _column(self, cells: pl.Series, is_categorical: bool, first_row: int) -> pl.Series:
        before = self._known.columns.get(cells.name) if self._known else None
        missing = self._options.missing
        cells = without_numbers(cells, missing)
        if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
            if before and before.kind not in ("text", "empty"):
                return self._parsed(cells.cast(pl.String), first_row)
            return without(cells.cast(pl.String), list(missing)) if missing else cells
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
            return cells
        if is_categorical or (before and before.kind == "text"):
            text = cells.cast(pl.String)
            if cells.dtype.is_float():
                text = without(text, ["NaN"]).str.strip_suffix(".0")
            return as_labels(text, replace(before, missing=()) if before else ColumnFormat("text"))
        return cells

    def _parsed(self, text: pl.Series, first_row: int) -> pl.Series:
        seen = TypeEvidence()
        seen.add(text, first_row, self._options.missing)
        judge = Judge({text.name: seen}, self._options, self._known, None, self._notices)
        column = judge.formats([text.name], ())[text.name]
        return convert(text, column, first_row, was_trained=True, is_tidy=False)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
            cause = f"{error}\n".splitlines()[0][:100]
            raise InputError(
                f"{self._source.name} is a damaged or incomplete Parquet file ({cause})."
            ) from error
