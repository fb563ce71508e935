"""Likely mistakes in a table: a row of totals, labels that differ only by case, dates saved as numbers."""

import re
import unicodedata
from collections.abc import Iterable

import polars as pl

from glassfit.tables.reader.cells.numerals import read_numbers
from glassfit.tables.reader.cells.spelling import safely_named, shown, tidy

_TOTAL = re.compile(
    r"(?i)((grand|sub) ?)?(totals?|totale|totaal|sum|summe|suma|gesamt\w*|합계|合計|合计|итого)\s?:?"
)
_DATE_NAME = re.compile(r"(?i:(\b|_)(date|datum|fecha|day|when|timestamp)(\b|_))|[a-z]Date")
_ROWS_SEEN = 50_000
_MOST_LABELS = 1000


def without_totals(block: pl.DataFrame, first_row: int, notices: list[str]) -> pl.DataFrame:
    """The last block, less its last row if that is labelled as totals, or unlabelled, and adds up."""
    if block.height < 3:
        return block
    last = block.row(-1)
    labels = (cell for cell in last[:3] if isinstance(cell, str) and _TOTAL.fullmatch(cell.strip()))
    label = next(labels, None)
    if label is None and (last[0] is not None or block.to_series(0).null_count() > 1 or block.height < 6):
        return block
    row = first_row + block.height - 1
    if not first_row and any(_adds_up(cells) for cells in map(safely_named, block[:, :100])):
        notices.append(f"The last row, {row}, is left out: it holds the totals of the rows above.")
        return block[:-1]
    texts = (safely_named(cells) for cells in block[:, :3] if cells.dtype == pl.String)
    if label and sum((cells == label).sum() for cells in texts) == 1:
        notices.append(
            f"The last row, {row}, is labelled {shown(label)}, and is read as data. "
            f"Delete it if it holds totals."
        )
    return block


def _adds_up(cells: pl.Series) -> bool:
    for mark in ".,":
        numbers = read_numbers(tidy(cells.cast(pl.String)), mark, pl.Float64())
        total = float(numbers[:-1].sum())
        if numbers[-1] and (numbers[:-1] != 0).sum() > 1 and abs(numbers[-1] - total) <= 1e-4 * abs(total):
            return True
    return False


def column_notices(columns: Iterable[pl.Series]) -> list[str]:
    heads = (safely_named(cells.head(_ROWS_SEEN)) for cells in columns)
    found = (_similar_labels(head) if head.dtype == pl.String else _serial_dates(head) for head in heads)
    return [notice for notice in found if notice]


def _similar_labels(cells: pl.Series) -> str | None:
    labels = cells.drop_nulls().unique(maintain_order=True)
    if len(labels) > min(_MOST_LABELS, len(cells) // 2):
        return None
    by_form: dict[str, str] = {}
    for label in labels:
        form = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if len(form) > 1 and by_form.setdefault(form, label) != label:
            pair = f"{shown(by_form[form])} and {shown(label)}"
            return f"Column {cells.name!r} has both {pair}; they count as two categories."
    return None


def _serial_dates(cells: pl.Series) -> str | None:
    is_named_a_date = cells.dtype.is_numeric() and _DATE_NAME.search(cells.name)
    if is_named_a_date and cells.count() and cells.is_between(25_000, 60_000).all():
        return (
            f"Column {cells.name!r} is read as numbers, but they look like a spreadsheet's serial dates. "
            f"If they are, format them as dates and save the file again."
        )
    return None
