"""Parquet. Its columns keep their types, unless an option or the training table says otherwise."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from glassfit.runtime import limits
from glassfit.tables.names import as_known, distinct_names
from glassfit.tables.reader.cells.evidence import TypeEvidence
from glassfit.tables.reader.cells.formats import FormatResolver
from glassfit.tables.reader.cells.spelling import mask_missing
from glassfit.tables.reader.cells.values import as_labels, convert, mask_missing_numbers
from glassfit.tables.reader.files.source import InputFile
from glassfit.tables.record import ColumnFormat, ReadContext

_CELLS_A_BATCH = 2**22
_DAMAGED = "a damaged or incomplete Parquet file"


class Parquet:
    def __init__(self, source: InputFile, context: ReadContext) -> None:
        self._source, self._context = source, context
        with self._source.parser_errors(_DAMAGED):
            self._table = pl.scan_parquet(source.stream())
            stored = self._table.collect_schema().names()
            self._n_rows: int = self._table.select(pl.len()).collect().item()
        limits.check_columns(len(stored))
        self.names = as_known(distinct_names(stored), context.trained)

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
        cells = mask_missing_numbers(cells, missing)
        if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
            if before and before.kind not in ("text", "empty"):
                return self._parsed(cells.cast(pl.String), first_row)
            return mask_missing(cells.cast(pl.String), list(missing)) if missing else cells
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
            return cells
        if is_categorical or (before and before.kind == "text"):
            text = cells.cast(pl.String)
            if cells.dtype.is_float():
                text = mask_missing(text, ["NaN"]).str.strip_suffix(".0")
            return as_labels(text, replace(before, missing=()) if before else ColumnFormat("text"))
        return cells

    def _parsed(self, text: pl.Series, first_row: int) -> pl.Series:
        seen = TypeEvidence()
        seen.add(text, first_row, self._context.options.missing)
        column = FormatResolver({text.name: seen}, self._context, None).format_of(text.name, False)
        return convert(text, column, first_row, was_trained=True, is_tidy=False)
