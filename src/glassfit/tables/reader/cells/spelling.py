"""What every kind of column shares: stray spaces, marks of a gap, and the words for true and false."""

import polars as pl

_MARKS = "NA N/A #N/A #NA <NA> n.a. NaN NaT null \\N ? . - -- \u2013 \u2014"
MARKS = frozenset(case(mark) for mark in _MARKS.split() for case in (str, str.lower, str.upper, str.title))

TRUTH = {"true": True, "false": False}
# For a column known to be boolean. Spreadsheets translate TRUE and FALSE when they save.
_TRUE = "true t yes y 1 1.0 1,0 wahr vrai verdadero verdadeiro vero waar"
_FALSE = "false f no n 0 0.0 0,0 falsch faux falso onwaar"
ANY_TRUTH = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)

_UNSEEN = {**dict.fromkeys("\u00a0\u2009\u202f", " "), **dict.fromkeys("\x00\u200b\u200e\u200f\ufeff", "")}
_GLANCE = 2000


def tidy(text: pl.Series) -> pl.Series:
    """Cells without what cannot be seen: spaces around them, kinds of space, two ways to write an accent."""
    head = text.head(_GLANCE)
    distinct = text.unique() if len(text) > _GLANCE and 2 * head.n_unique() < _GLANCE else text
    if distinct.str.contains(r"[^\x01-\x7f]").any():
        text = distinct = text.str.normalize("NFC").str.replace_many(list(_UNSEEN), list(_UNSEEN.values()))
    if distinct is not text and not distinct.str.contains(r"^\s|\s$|^$").any():
        return text
    text = text.str.strip_chars()
    return without(text, [""]) if (text == "").any() else text


def without(cells: pl.Series, gaps: list[str] | list[float]) -> pl.Series:
    return cells.set(cells.is_in(gaps).fill_null(False), None) if gaps else cells


def shown(cell: str) -> str:
    return repr(cell if len(cell) <= 60 else f"{cell[:57]}...")


def safely_named(cells: pl.Series) -> pl.Series:
    """Polars takes a name such as `*` or `^a.*$` for a pattern, unless a space follows it."""
    name = cells.name
    return cells.alias(f"{name} ") if name == "*" or (name[:1], name[-1:]) == ("^", "$") else cells
