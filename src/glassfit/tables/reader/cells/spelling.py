"""What every kind of column shares: stray spaces, missing-value markers, and the words for true and false."""

from __future__ import annotations

import unicodedata
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # estimators need the markers, and should not wait for Polars
    import polars as pl

_MARKS = "NA N/A #N/A #NA <NA> n.a. NaN NaT null \\N ? . - -- \u2013 \u2014"
MARKS = frozenset(case(mark) for mark in _MARKS.split() for case in (str, str.lower, str.upper, str.title))

TRUTH = {"true": True, "false": False}
# For a column known to be boolean. Spreadsheets translate TRUE and FALSE when they save.
_TRUE = "true t yes y 1 1.0 1,0 wahr vrai verdadero verdadeiro vero waar"
_FALSE = "false f no n 0 0.0 0,0 falsch faux falso onwaar"
ANY_TRUTH = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)

_HIDDEN = {**dict.fromkeys("\u00a0\u2009\u202f", " "), **dict.fromkeys("\x00\u200b\u200e\u200f\ufeff", "")}
_SAMPLE_ROWS = 2000


def tidy(text: pl.Series) -> pl.Series:
    """Strip the cells, drop invisible characters and normalise to NFC. An empty cell becomes null."""
    head = text.head(_SAMPLE_ROWS)
    distinct = text.unique() if len(text) > _SAMPLE_ROWS and 2 * head.n_unique() < _SAMPLE_ROWS else text
    if distinct.str.contains(r"[^\x01-\x7f]").any():
        text = distinct = text.str.normalize("NFC").str.replace_many(list(_HIDDEN), list(_HIDDEN.values()))
    if distinct is not text and not distinct.str.contains(r"^\s|\s$|^$").any():
        return text
    text = text.str.strip_chars()
    return mask_missing(text, [""]) if (text == "").any() else text


def tidy_label(label: str) -> str | None:
    """The same for one label, without Polars."""
    if not label.isascii() or "\0" in label:
        label = unicodedata.normalize("NFC", label).translate(str.maketrans(_HIDDEN))
    return label.strip() or None


def mask_missing(cells: pl.Series, markers: list[str] | list[float]) -> pl.Series:
    return cells.set(cells.is_in(markers).fill_null(False), None) if markers else cells


def shown(cell: str) -> str:
    return repr(cell if len(cell) <= 60 else f"{cell[:57]}...")


def safely_named(cells: pl.Series) -> pl.Series:
    """Polars takes a name such as `*` or `^a.*$` for a pattern, unless a space follows it."""
    name = cells.name
    return cells.alias(f"{name} ") if name == "*" or (name[:1], name[-1:]) == ("^", "$") else cells
