"""Likely mistakes in a table: totals, labels that differ by case, serial dates, -999 for a missing value."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import polars as pl

from glassfit.runtime.errors import listing
from glassfit.runtime.keywords import keyword
from glassfit.tables.reader.cells.numerals import read_numbers
from glassfit.tables.reader.cells.spelling import safely_named, shown, tidy

_TOTAL = re.compile(
    r"(?i)((grand|sub) ?)?(totals?|totale|totaal|sum|summe|suma|gesamt\w*|합계|合計|合计|итого)\s?:?"
)
_DATE_NAME = re.compile(r"(?i:(\b|_)(date|datum|fecha|day|when|timestamp)(\b|_))|[a-z]Date")
_ROWS_SEEN = 50_000
_MOST_LABELS = 1000
_STAND_IN_SAMPLE = 2000
_NATIVE = {
    pl.Float64,
    pl.Float32,
    pl.Int64,
    pl.Int32,
    pl.Int16,
    pl.Int8,
    pl.UInt64,
    pl.UInt32,
    pl.UInt16,
    pl.UInt8,
}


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
    heads = (safely_named(cells if len(cells) <= _ROWS_SEEN else cells[:_ROWS_SEEN]) for cells in columns)
    notices, stand_ins = [], {}
    for head in heads:
        notices.append(_similar_labels(head) if head.dtype == pl.String else _serial_dates(head))
        if type(head.dtype) in _NATIVE and (value := _stand_in(head)) is not None:
            stand_ins[head.name] = value
    for value in dict.fromkeys(stand_ins.values()):
        names, text = [name for name in stand_ins if stand_ins[name] == value], f"{value:.12g}"
        notices.append(
            f"The value {text} recurs far from all others in {listing(names)}, and is read as a number. "
            f"Pass {keyword('missing', text)} if it stands for a missing value."
        )
    return [notice for notice in notices if notice]


def _stand_in(cells: pl.Series) -> float | None:
    """A least or greatest value, such as -200 or 999, that many rows hold and no other comes near."""
    sample = cells.to_numpy()[:: 1 + len(cells) // _STAND_IN_SAMPLE]
    values = np.sort(sample[np.isfinite(sample)])
    n_least = max(3, len(values) // 200)
    if len(values) < 20 or (values[0] != values[n_least - 1] and values[-1] != values[-n_least]):
        return None
    distinct = values[np.append(True, values[1:] != values[:-1])].astype(np.float64)
    if len(distinct) < 6:
        return None
    low, high, spread = distinct[0], distinct[-1], distinct[-2] - distinct[1]
    # Among amounts that are never negative, it need only be out of step with them.
    is_lone_negative = low < 0 <= distinct[1] and distinct[1] - low > 1.5 * np.median(np.diff(distinct[1:]))
    if low and values[0] == values[n_least - 1] and (distinct[1] - low > spread or is_lone_negative):
        return float(low)
    is_repeated = high and values[-1] == values[-n_least]
    return float(high) if is_repeated and high - distinct[-2] > 2 * spread else None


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
