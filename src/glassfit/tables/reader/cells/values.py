"""A block of cells as values in their column's format. A cell that does not fit is an error, never null."""

import contextlib
from collections.abc import Collection, Sequence

import polars as pl

from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import keyword
from glassfit.tables.options import as_categorical
from glassfit.tables.reader.cells import dates, numerals
from glassfit.tables.reader.cells.fast_path import parse_clean
from glassfit.tables.reader.cells.spelling import ANY_TRUTH, mask_missing, shown, tidy
from glassfit.tables.record import ColumnFormat

_WANTED = {"boolean": "true or false", "date": "a date", "time": "a time of day", "duration": "a duration"}


def dtype_of(column: ColumnFormat) -> pl.DataType:
    if column.kind == "date":
        return pl.Datetime("us", column.zone or None) if column.clock else pl.Date()
    if column.kind == "duration":
        return pl.Duration("us")
    types = {"integer": pl.Int64(), "boolean": pl.Boolean(), "time": pl.Time(), "text": pl.String()}
    return types.get(column.kind, pl.Float64())


def agrees(parsed: pl.DataType, assumed: Collection[str | None], column: ColumnFormat) -> bool:
    """Whether cells parsed before their format was known, with the `assumed` decimal marks, are right."""
    if parsed == pl.String:
        return True
    if parsed.is_temporal():
        return column.kind == "date"
    if parsed == pl.Int64:
        return column.kind in ("integer", "number")
    return column.kind == "number" and {*assumed} == {column.decimal or "."}


def as_labels(text: pl.Series, column: ColumnFormat) -> pl.Series:
    text = mask_missing(text, list(column.missing))
    if column.digits:  # a spreadsheet turns the code 01234 into 1234, and pandas into 1234.0
        text = text.str.replace("^([0-9]+)[.,]0+$", "$1")
        text = text.str.zfill(column.digits).zip_with(text.str.contains("^[0-9]+$"), text)
    return text


def convert(
    cells: pl.Series, column: ColumnFormat, first_row: int, was_trained: bool, is_tidy: bool
) -> pl.Series:
    if cells.dtype != pl.String:
        return cells if cells.dtype == dtype_of(column) else cells.cast(dtype_of(column))
    if column.kind == "text":
        return as_labels(cells if is_tidy else tidy(cells), column)
    if not is_tidy and (clean := parse_clean(cells)) and agrees(clean.values.dtype, [clean.decimal], column):
        return clean.values.cast(dtype_of(column))
    text = mask_missing(cells if is_tidy else tidy(cells), list(column.missing))
    values = _values(text, column, was_trained).cast(dtype_of(column)).alias(cells.name)
    if values.null_count() > text.null_count():
        raise _unread(text, values.is_null() & text.is_not_null(), column, first_row, was_trained)
    return values


def _values(text: pl.Series, column: ColumnFormat, was_trained: bool) -> pl.Series:
    match column.kind:
        case "integer" | "number":
            return numerals.read_numbers(text, column.decimal or ".", dtype_of(column), column.suffixed)
        case "date":
            return dates.read_dates(text, column.date_order or "dmy", was_trained, in_utc=column.zone != "")
        case "time":
            return dates.read_times(text)
        case "duration":  # a bare number is seconds, as the model holds it
            seconds = (
                text.cast(pl.Float64, strict=False) if was_trained else text.clear(len(text)).cast(float)
            )
            micros = (seconds * 1e6).round().cast(pl.Int64, strict=False)
            return dates.read_durations(text).fill_null(micros.cast(dtype_of(column)))
        case "boolean":
            return text.str.to_lowercase().replace_strict(ANY_TRUTH, default=None, return_dtype=pl.Boolean)
    return text.clear(len(text))


def mask_missing_numbers(values: pl.Series, marks: Sequence[str]) -> pl.Series:
    """Null for each number that equals a marker, so that -999 also matches -999.0."""
    if values.dtype.is_numeric():
        for mark in marks:
            with contextlib.suppress(ValueError):
                values = values.set((values == float(mark)).fill_null(False), None)
    return values


def _unread(
    text: pl.Series, unread: pl.Series, column: ColumnFormat, first_row: int, was_trained: bool
) -> InputError:
    at, others = unread.arg_max() or 0, int(unread.sum()) - 1
    cell, name = shown(text[at]), text.name
    wanted = _WANTED.get(column.kind, "a number")
    if column.date_order:
        wanted += f" in the order {column.date_order}"
    basis = "as the column was in training" if was_trained else "as most of the column is"
    remedies = ["Correct it", f"pass {keyword('missing', text[at][:60], quoted=True)} if it marks a gap"]
    if not was_trained:
        remedies.append(f"pass {as_categorical(name)} if the column holds labels")
        if first_row + at < 3:
            remedies.append(f"{keyword('header_row')} if the names are on another line")
    more = f" Nor {'is 1 more cell' if others == 1 else f'are {others:,} more cells'}." if others else ""
    return InputError(
        f"Column {name!r}, row {first_row + at}: {cell} is not {wanted}, {basis}.{more} "
        f"{', or '.join(remedies)}."
    )
