"""Reading a table from a file: exactly as a clean one would be read, or else with the cause named."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import polars as pl

from glassfit.runtime.atomic import FilePath
from glassfit.runtime.errors import DataWarning, InputError, warn
from glassfit.runtime.keywords import keyword
from glassfit.runtime.processes import require_polars_threads
from glassfit.tables.names import find_column, folded
from glassfit.tables.options import ReadOptions
from glassfit.tables.reader.cells import suspicious
from glassfit.tables.reader.files.delimited import Delimited
from glassfit.tables.reader.files.grid import Grid
from glassfit.tables.reader.files.parquet import Parquet
from glassfit.tables.reader.files.source import InputFile, open_source
from glassfit.tables.reader.two_pass import TwoPassReader
from glassfit.tables.record import PARQUET_LAYOUT, ReadContext, Reading


def read_table(
    path: FilePath,
    *,
    sep: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    header_row: int | None = None,
    ragged: str | None = None,
    missing: Sequence[str] = (),
    categorical: Sequence[str] = (),
) -> pl.DataFrame:
    """Read a CSV, TSV (either may be gzipped), Parquet or Excel file.

    Whatever is not given is inferred from every row. What stays ambiguous raises an `InputError` that
    names the keyword to pass.

    Args:
        path: The file, whose format is known by its content, or a folder of Parquet files; `"-"` is
            standard input.
        sep: The character between cells.
        encoding: The text's encoding.
        sheet: A workbook's sheet, by name or by number from 1.
        decimal: `"."` or `","`: the decimal mark where it is in doubt, as with 1,234 throughout.
        date_order: `"dmy"`, `"mdy"` or `"ymd"`, for dates such as 01/02/24.
        header_row: The line with the column names, counted from 1; 0 if there is none.
        ragged: `"fill"` ends short rows with missing values; `"skip"` leaves out rows of the wrong length.
        missing: More marks of a missing value, in any column.
        categorical: Columns to read as text, whatever they look like.

    Returns:
        A Polars frame of numbers, booleans, dates, times and text, with null for a missing value.

    Examples:
        >>> import glassfit as gf
        >>> table = gf.read_table("examples/penguins.csv")
        >>> table["species"].dtype
        String
    """
    options = ReadOptions(sep, encoding, sheet, decimal, date_order, header_row, ragged, missing, categorical)
    table, reading = load_table(path, options)
    if reading.is_parquet:
        return table
    # Programs compare these columns with plain datetimes, so they come without a zone.
    zoned = pl.selectors.datetime(time_zone="*")
    notice = (
        "Column {!r} has times in {}, which come as UTC without a zone. Give a model that is fitted on them "
        "its times in UTC, or restore the zone with dt.replace_time_zone('UTC')."
    )
    warn(
        DataWarning, [notice.format(name, reading.columns[name].zone) for name in table.select(zoned).columns]
    )
    return table.with_columns(zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None))


def load_table(
    path: FilePath,
    options: ReadOptions | None = None,
    known: Reading | None = None,
    verbatim: Collection[str] = (),
) -> tuple[pl.DataFrame, Reading]:
    """A table and the record of how it was read.

    `known`, the record of a training table, fixes its columns' types and resolves ambiguous cells.
    The columns in `verbatim` stay as they are written, so that nothing in them is an error.
    """
    require_polars_threads("Reading a file")
    context = read_context(options, known, known.options.ragged if known else None)
    with open_source(path) as source:
        table = _open(source, context)
        untouched = set(map(folded, verbatim))
        typed = {name for name in table.names if folded(name) not in untouched}
        reading, batches = _read(source, table, context, typed, whole=True)
        frame = pl.concat(batches, rechunk=False)
    if reading is None:
        reading = replace(Reading.of_frame(frame), layout=PARQUET_LAYOUT, options=context.options)
    else:
        reading = reading.measured(frame)
    if not known:
        context.notices.extend(
            suspicious.column_notices(frame[name] for name in frame.columns if name in typed)
        )
    _require_rows(frame, source)
    warn(DataWarning, dict.fromkeys(context.notices))
    return frame, reading


def read_batches(
    path: FilePath,
    options: ReadOptions | None = None,
    known: Reading | None = None,
    columns: Collection[str] | None = None,
) -> Iterator[pl.DataFrame]:
    """The table in order, in batches of bounded size and equal types. Only `columns` are typed, if given."""
    # Training's ragged="skip" does not carry over, since each row is owed a prediction.
    require_polars_threads("Reading a file")
    context = read_context(options, known, "fill" if known and known.options.ragged == "fill" else None)
    with open_source(path) as source:
        table = _open(source, context)
        typed = set(table.names if columns is None else columns)
        told: set[str] = set()
        for batch in _read(source, table, context, typed, whole=False)[1]:
            _require_rows(batch, source)
            warn(DataWarning, [notice for notice in dict.fromkeys(context.notices) if notice not in told])
            told.update(context.notices)
            yield batch


def read_context(
    options: ReadOptions | None, known: Reading | None, ragged: str | None = None
) -> ReadContext:
    """The user's options, with those that carry over from training."""
    options = options or ReadOptions()
    missing = tuple(dict.fromkeys((*options.missing, *(known.options.missing if known else ()))))
    return ReadContext(replace(options, missing=missing, ragged=options.ragged or ragged), known, [])


def _open(source: InputFile, context: ReadContext) -> Grid | Parquet:
    if source.kind == "workbook":
        from glassfit.tables.reader.files.workbook import Workbook

        return Workbook(source, context)
    if context.options.sheet is not None:
        context.notices.append(f"{keyword('sheet')} has no effect: {source.name} is not a workbook.")
    return (Parquet if source.kind == "parquet" else Delimited)(source, context)


def _read(
    source: InputFile, table: Grid | Parquet, context: ReadContext, typed: set[str], whole: bool
) -> tuple[Reading | None, Iterator[pl.DataFrame]]:
    """The formats that were inferred (none for Parquet, which is typed already), and the batches."""
    trained = set(map(folded, context.trained))
    declared = (name for name in context.options.categorical if folded(name) not in trained)
    categorical = {find_column(name, table.names, "categorical") for name in declared}
    if isinstance(table, Parquet):
        return None, table.batches(typed, categorical, whole)
    reader = TwoPassReader(table, context, typed, categorical)
    return reader.infer_formats(whole, source.n_bytes), reader.batches()


def _require_rows(frame: pl.DataFrame, source: InputFile) -> None:
    if frame.is_empty():
        raise InputError(f"{source.name} is empty: it has column names, but no rows.")
