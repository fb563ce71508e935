"""Text that is in memory already gets the types that a file's cells would, from its distinct labels."""

from dataclasses import replace

import polars as pl

from glassfit.runtime.arrays import Ints
from glassfit.runtime.errors import InputError
from glassfit.tables.reader.cells.evidence import TypeEvidence
from glassfit.tables.reader.cells.formats import FormatResolver
from glassfit.tables.reader.cells.spelling import safely_named
from glassfit.tables.reader.cells.values import convert, mask_missing_numbers
from glassfit.tables.record import ColumnFormat, ReadContext, Reading

FRAME_SEPARATOR = ","  # an ambiguous 1,234 is read as in the CSV file that a frame most likely came from


def as_text(name: str, labels: list[str]) -> pl.Series:
    return safely_named(pl.Series(name, labels, pl.String))


def evidence_of(text: pl.Series, counts: Ints, first_rows: Ints | None, context: ReadContext) -> TypeEvidence:
    """The evidence of a column in which each label fills `counts` rows, from `first_rows` if known."""
    seen = TypeEvidence()
    seen.add(text, 0, context.options.missing, pl.Series(counts))
    for cells in (seen.first, seen.units):
        for key, cell in cells.items():
            cells[key] = cell._replace(row=-1 if first_rows is None else int(first_rows[cell.row]))
    return seen


def read_as_trained(
    text: pl.Series, trained: ColumnFormat, context: ReadContext, first_row: int
) -> pl.Series:
    seen, cells = TypeEvidence(), safely_named(text)
    seen.add(cells, first_row, context.options.missing)
    column = format_as_trained(text.name, seen, trained, context)
    values = convert(cells, column, first_row, was_trained=True, is_tidy=False)
    return mask_missing_numbers(values, context.options.missing).alias(text.name)


def format_as_trained(
    name: str, seen: TypeEvidence, trained: ColumnFormat, context: ReadContext
) -> ColumnFormat:
    known = context.known or Reading({})
    known = replace(known, columns=known.columns | {name: trained}, separator=FRAME_SEPARATOR)
    return FormatResolver({name: seen}, context._replace(known=known), FRAME_SEPARATOR).format_of(name, False)


def read_distinct(
    text: pl.Series, codes: Ints | None, column: ColumnFormat, context: ReadContext, was_trained: bool
) -> pl.Series:
    """One value a label. With each row's code into `text`, an error can name the row."""
    try:
        values = convert(text, column, 0, was_trained, is_tidy=False)
    except InputError:
        if codes is not None:
            rows = pl.Series(codes).cast(pl.Int64)
            convert(text.gather(rows.set(rows < 0, None)), column, 0, was_trained, is_tidy=False)
        raise
    return mask_missing_numbers(values, context.options.missing)
