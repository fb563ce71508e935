"""The quick way through a block of a clean column: one parse by Polars."""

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
_GLANCE = 64


class Plain(NamedTuple):
    """`decimal` is the mark with which floats were read, and `marks` those of the gaps."""

    values: pl.Series
    decimal: str | None = None
    marks: frozenset[str] = frozenset()


def read_plainly(text: pl.Series) -> Plain | None:
    """`None` unless every cell is plainly of one type."""
    head = text.head(_GLANCE)
    filled = head if head.count() else text.drop_nulls().head(_GLANCE)
    glance = [cell for cell in filled.to_list() if cell and cell not in MARKS]
    for plain in _attempts(text, glance) if glance else ():
        if plain.values.null_count() == text.null_count():
            return plain
        unread = text.filter(plain.values.is_null()).drop_nulls()
        if unread.is_in([*MARKS, ""]).all():
            return plain._replace(marks=frozenset(unread.unique().to_list()) - {""})
    return None


def _attempts(text: pl.Series, glance: list[str]) -> Iterator[Plain]:
    if all(map(_WHOLE.fullmatch, glance)):
        if text.filter(text.str.starts_with("0")).str.contains("^0[0-9]").any():
            return  # codes
        yield Plain(text.cast(pl.Int64, strict=False))
    if all(map(_DECIMAL["."].fullmatch, glance)):
        if "." in "".join(glance) or text.str.contains(r"[0-9]\.[0-9]").any():
            yield Plain(_floats(text), ".")
    elif all(map(_DECIMAL[","].fullmatch, glance)):
        if any(map(_SURE_COMMA.search, glance)) and not text.str.contains(".", literal=True).any():
            yield Plain(_floats(text.str.replace(",", ".", literal=True)), ",")
    elif iso := _ISO.fullmatch(glance[0]):
        # Polars would take 24-01-05 for a day of the year 24.
        if (is_other := text.str.len_bytes() != len(glance[0])).any():
            text = text.set(is_other.fill_null(False), None)
        if iso[1]:
            pattern = f"%Y-%m-%d{iso[1]}%H:%M:%S"
            yield Plain(text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False))
        else:
            yield Plain(text.str.to_date("%Y-%m-%d", strict=False, cache=False))


def _floats(text: pl.Series) -> pl.Series:
    values = text.cast(pl.Float64, strict=False)
    return values.fill_nan(None) if has_nan(values) else values


def has_nan(values: pl.Series) -> bool:
    return math.isnan(values.sum()) and values.is_nan().any()  # the sum is far quicker to ask for
