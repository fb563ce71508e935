"""The text columns of a frame or a Parquet file, typed once for the whole study as a CSV file's would be."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from glassfit.study.data.conversion import series_of
from glassfit.tables.cells import Cells, polars_cells
from glassfit.tables.dtypes.text import (
    FEW_LABELS,
    LabelCounts,
    count_labels,
    infer_formats,
    read_labels_as,
    relabelled,
)
from glassfit.tables.reader.cells.spelling import TRUTH, mask_missing
from glassfit.tables.reader.cells.values import mask_missing_numbers
from glassfit.tables.record import ColumnFormat, ReadContext, Reading


def with_inferred_types(
    table: pl.DataFrame, context: ReadContext, labels: Collection[str], target: str
) -> tuple[pl.DataFrame, dict[str, ColumnFormat]]:
    """The table, and the formats of the columns that changed. Those in `labels` stay as they are."""
    texts = (column for column in table if column.dtype == pl.String and column.name not in labels)
    cells = {column.name: polars_cells(column, column.name) for column in texts}
    classes = cells[target].labels if target in cells else ()
    if target in cells and all(label.casefold() in TRUTH for label in classes):
        del cells[target]  # predictions come back in the caller's own words
    counts = {name: count_labels(own) for name, own in cells.items()}
    amounts = [target] if len(classes) > FEW_LABELS and not _are_class_numbers(counts[target]) else []
    formats = infer_formats(counts, context, "categorical", amounts)
    read = {name: _read(name, cells[name], found, context, False) for name, found in formats.items()}
    return _replacing(table, read), formats


def _are_class_numbers(column: LabelCounts) -> bool:
    """Counted from 0 or 1, and all in regular use, where amounts would have gaps or a thin tail."""
    counts = column.counts[column.counts > 0]
    are_counted = any({*column.used} == {str(first + k) for k in range(len(counts))} for first in (0, 1))
    return are_counted and bool(counts.min() >= max(5, counts.mean() / 5))


def with_trained_types(table: pl.DataFrame, context: ReadContext, names: Collection[str]) -> pl.DataFrame:
    read = {}
    for name in names:
        found = context.trained.get(name, ColumnFormat("empty"))
        is_changed = found.kind not in ("text", "empty") or found.missing or found.spellings
        if is_changed and name in table.columns and table[name].dtype == pl.String:
            read[name] = _read(name, polars_cells(table[name], name), found, context, True)
    return _replacing(table, read)


def with_missing_masked(table: pl.DataFrame, markers: Collection[str]) -> pl.DataFrame:
    """Null for each cell that the `missing` option names."""

    def masked(column: pl.Series) -> pl.Series:
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            return mask_missing(column.cast(pl.String), list(markers)).cast(column.dtype)
        return mask_missing_numbers(column, list(markers))

    return pl.DataFrame({column.name: masked(column.alias("")) for column in table}) if markers else table


def reading_of(table: pl.DataFrame, formats: dict[str, ColumnFormat]) -> Reading:
    """The record of a typed frame, with what was inferred of its text."""
    found = Reading.of_frame(table).columns
    for name, text in formats.items():
        found[name] = replace(text, typical=found[name].typical, digits=found[name].digits)
    return Reading(found)


def _read(name: str, cells: Cells, found: ColumnFormat, context: ReadContext, was_trained: bool) -> pl.Series:
    if found.kind == "text":
        return series_of(name, relabelled(cells, found))
    values, codes = read_labels_as(name, cells, found, context, was_trained)
    rows = pl.Series(codes)
    return values.gather(rows.set(rows < 0, None))


def _replacing(table: pl.DataFrame, read: dict[str, pl.Series]) -> pl.DataFrame:
    return pl.DataFrame({column.name: read.get(column.name, column) for column in table}) if read else table
