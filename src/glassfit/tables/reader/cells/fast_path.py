"""The fast path for a block of a clean column: one cast by Polars."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from glassfit.tables.reader.cells.spelling import MARKS

_WHOLE = re.compile(r"-?[0-9]+")
_DECIMAL = {mark: re.compile(rf"-?[0-9]*[{mark}]?[0-9]+(?:[eE][-+]?[0-9]+)?") for mark in ".,"}
_SURE_COMMA = re.compile(r",(?![0-9]{3}$)|^-?0,")
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:([T ])[0-9]{2}:[0-9]{2}:[0-9]{2})?")
_SAMPLE_ROWS = 64


class CleanBlock(NamedTuple):
    """`decimal` is the mark with which floats were read, and `marks` the missing markers met."""

    values: pl.Series
    decimal: str | None = None
    marks: frozenset[str] = frozenset()


def parse_clean(text: pl.Series) -> CleanBlock | None:
    """`None` unless every cell is a bare number or ISO date of one type, or missing."""
    head = text.head(_SAMPLE_ROWS)
    filled = head if head.count() else text.drop_nulls().head(_SAMPLE_ROWS)
    sample = [cell for cell in filled.to_list() if cell and cell not in MARKS]
    for clean in _attempts(text, sample) if sample else ():
        if clean.values.null_count() == text.null_count():
            return clean
        unread = text.filter(clean.values.is_null()).drop_nulls()
        if unread.is_in([*MARKS, ""]).all():
            return clean._replace(marks=frozenset(unread.unique().to_list()) - {""})
    return None


def _attempts(text: pl.Series, sample: list[str]) -> Iterator[CleanBlock]:
    if all(map(_WHOLE.fullmatch, sample)):
        if text.filter(text.str.starts_with("0")).str.contains("^0[0-9]").any():
            return  # codes
        yield CleanBlock(text.cast(pl.Int64, strict=False))
    if all(map(_DECIMAL["."].fullmatch, sample)):
        if "." in "".join(sample) or text.str.contains(r"[0-9]\.[0-9]").any():
            yield CleanBlock(_floats(text), ".")
    elif all(map(_DECIMAL[","].fullmatch, sample)):
        if any(map(_SURE_COMMA.search, sample)) and not text.str.contains(".", literal=True).any():
            yield CleanBlock(_floats(text.str.replace(",", ".", literal=True)), ",")
    elif iso := _ISO.fullmatch(sample[0]):
        # Polars would take 24-01-05 for a day of the year 24.
        if (is_other := text.str.len_bytes() != len(sample[0])).any():
            text = text.set(is_other.fill_null(False), None)
        if iso[1]:
            pattern = f"%Y-%m-%d{iso[1]}%H:%M:%S"
            yield CleanBlock(text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False))
        else:
            yield CleanBlock(text.str.to_date("%Y-%m-%d", strict=False, cache=False))


def _floats(text: pl.Series) -> pl.Series:
    values = text.cast(pl.Float64, strict=False)
    return values.fill_nan(None) if has_nan(values) else values


def has_nan(values: pl.Series) -> bool:
    return math.isnan(values.sum()) and values.is_nan().any()  # the sum is far quicker to ask for
