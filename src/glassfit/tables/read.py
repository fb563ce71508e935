"""Reading a table from a file: exactly as a clean one would be read, or else with the cause named."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import polars as pl

from glassfit.runtime.atomic import FilePath
from glassfit.runtime.errors import DataWarning, InputError, warn
from glassfit.tables.names import find_column, folded
from glassfit.tables.options import ReadOptions
from glassfit.tables.reader.cells import suspicious
from glassfit.tables.reader.cells.spelling import safely_named
from glassfit.tables.reader.files.delimited import Delimited
from glassfit.tables.reader.files.grid import Grid
from glassfit.tables.reader.files.parquet import Parquet
from glassfit.tables.reader.files.source import InputFile, open_source
from glassfit.tables.reader.passes import Passes
from glassfit.tables.record import Reading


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
    """A CSV, TSV (either may be gzipped), Parquet or Excel file as a Polars frame; `-` is standard input.

    Whatever is not given is inferred from every row. What stays in doubt raises an `InputError` that
    names the keyword to pass, as the command's flag.

    Args:
        sep: The character between cells.
        encoding: The text's encoding.
        sheet: A workbook's sheet, by name or by number from 1.
        decimal: `"."` or `","`: the decimal mark where it is in doubt, as with 1,234 throughout.
        date_order: `"dmy"`, `"mdy"` or `"ymd"`, for dates such as 01/02/24.
        header_row: The line with the column names, counted from 1; 0 if there is none.
        ragged: `"fill"` ends short rows with missing values; `"skip"` leaves out rows of the wrong length.
        missing: More marks of a missing value, in any column.
        categorical: Columns to read as text, whatever they look like.
    """
    options = ReadOptions(sep, encoding, sheet, decimal, date_order, header_row, ragged, missing, categorical)
    return load_table(path, options)[0]


def load_table(
    path: FilePath,
    options: ReadOptions | None = None,
    known: Reading | None = None,
    verbatim: Collection[str] = (),
) -> tuple[pl.DataFrame, Reading]:
    """A table and the record of how it was read.

    `known`, the record of a training table, fixes its columns' types and settles doubts. The columns in
    `verbatim` stay as they are written, so that nothing in them is an error.
    """
    options = _with_known(options, known)
    if known:
        options = replace(options, ragged=options.ragged or known.options.ragged)
    notices: list[str] = []
    with open_source(path) as source:
        table = _open(source, options, known, notices)
        untouched = set(map(folded, verbatim))
        typed = {name for name in table.names if folded(name) not in untouched}
        categorical = _categorical(options, known, table.names)
        if isinstance(table, Parquet):
            frame = next(table.batches(typed, categorical, whole=True))
            reading = replace(Reading.of_frame(frame), layout=("Parquet",), options=options)
        else:
            passes = Passes(table, options, known, typed, categorical, notices)
            reading = passes.survey(whole=True, n_bytes=source.n_bytes)
            frame = pl.concat(passes.batches(), rechunk=False)
            columns = {name: safely_named(frame[name]) for name in reading.columns}
            measured = {name: reading.columns[name].measured(cells) for name, cells in columns.items()}
            reading = replace(reading, columns=measured)
            if not known:
                notices += suspicious.remarks(pl.DataFrame(list(columns.values())))
    if frame.is_empty():
        raise InputError(f"{source.name} is empty: it has column names, but no rows.")
    warn(DataWarning, dict.fromkeys(notices))
    return frame, reading


def read_batches(
    path: FilePath,
    options: ReadOptions | None = None,
    known: Reading | None = None,
    columns: Collection[str] | None = None,
) -> Iterator[pl.DataFrame]:
    """The table in order, in batches of bounded size and equal types. Only `columns` are typed, if given."""
    options = _with_known(options, known)
    if known and known.options.ragged == "fill":  # never "skip" unasked: each row is owed a prediction
        options = replace(options, ragged=options.ragged or "fill")
    notices: list[str] = []
    with open_source(path) as source:
        table = _open(source, options, known, notices)
        typed = set(table.names if columns is None else columns)
        categorical = _categorical(options, known, table.names)
        if isinstance(table, Parquet):
            batches = table.batches(typed, categorical, whole=False)
        else:
            passes = Passes(table, options, known, typed, categorical, notices)
            passes.survey(whole=False, n_bytes=source.n_bytes)
            batches = passes.batches()
        told: set[str] = set()
        for batch in batches:
            if batch.is_empty():
                raise InputError(f"{source.name} is empty: it has column names, but no rows.")
            warn(DataWarning, [notice for notice in dict.fromkeys(notices) if notice not in told])
            told.update(notices)
            yield batch


def _with_known(options: ReadOptions | None, known: Reading | None) -> ReadOptions:
    options = options or ReadOptions()
    marks = (*options.missing, *(known.options.missing if known else ()))
    return replace(options, missing=tuple(dict.fromkeys(marks)))


def _open(
    source: InputFile, options: ReadOptions, known: Reading | None, notices: list[str]
) -> Grid | Parquet:
    if source.kind == "workbook":
        from glassfit.tables.reader.files.workbook import Workbook

        return Workbook(source, options, known, notices)
    if options.sheet is not None:
        notices.append(f"--sheet has no effect: {source.name} is not a workbook.")
    return (Parquet if source.kind == "parquet" else Delimited)(source, options, known, notices)


def _categorical(options: ReadOptions, known: Reading | None, names: list[str]) -> set[str]:
    settled = set(map(folded, known.columns)) if known else set()
    return {
        find_column(name, names, "categorical") for name in options.categorical if folded(name) not in settled
    }
