"""Evidence: how many of a column's cells could be read in each way, gathered over the whole file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from glassfit.runtime.errors import InputError
from glassfit.runtime.limits import MAX_CELL_BYTES, size_text
from glassfit.tables.reader.cells import dates, numerals
from glassfit.tables.reader.cells.fast_path import CleanBlock, has_nan, parse_clean
from glassfit.tables.reader.cells.spelling import MARKS, TRUTH, mask_missing, shown, tidy

_ENOUGH_WORDS = 10_000
_WORDS_KEPT = 20


class Cell(NamedTuple):
    row: int
    text: str

    def __str__(self) -> str:
        where = f" in row {self.row}" if self.row >= 0 else ""
        return shown(self.text) + where if self.text else "cells stored as numbers"


@dataclass
class TypeEvidence:
    """`counts` has the number of cells with each trait, and `first` the first of them.

    Among the traits, "only ." is a number that needs a decimal point, "either" one that reads with either
    mark, "code" has a leading zero or too many digits, and "not dmy" is a date in another order only.
    A "suffixed" number, such as 4B or 10+, may prove to be a word.

    `words` holds a few of the cells that are neither numbers nor dates, and `marks` the missing markers.
    `assumed` holds the decimal marks with which clean blocks were parsed. `offsets` holds the dates' own.
    """

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, Cell] = field(default_factory=dict)
    units: dict[str, Cell] = field(default_factory=dict)
    words: set[str] = field(default_factory=set)
    marks: set[str] = field(default_factory=set)
    assumed: set[str] = field(default_factory=set)
    suffixed: set[str] = field(default_factory=set)
    offsets: set[str] = field(default_factory=set)

    def add(
        self, cells: pl.Series, first_row: int, missing: Sequence[str], repeats: pl.Series | None = None
    ) -> tuple[pl.Series, pl.Series]:
        """Take in a block. Returns it as text, and as values if it is clean; else as text again.

        With `repeats`, the cells are distinct labels, and each stands for that many rows.
        """
        if cells.dtype != pl.String:
            return cells, self._add_clean(CleanBlock(cells, "."), cells, first_row)
        _check_lengths(cells, first_row)
        if missing or not (clean := parse_clean(cells)):
            cells = tidy(cells)
            self.marks.update(mark for mark in missing if (cells == mark).any())
            cells = mask_missing(cells, list(missing))
            clean = parse_clean(cells)
        if clean:
            return cells, self._add_clean(clean, cells, first_row)
        self.marks.update(cells.filter(cells.is_in(list(MARKS))).unique().to_list())
        is_surely_text = self.counts["word"] > max(_ENOUGH_WORDS, self.counts["filled"] // 2)
        if not is_surely_text:
            self._add_text(cells, first_row, repeats)
        return cells, cells

    def _add_clean(self, clean: CleanBlock, cells: pl.Series, first_row: int) -> pl.Series:
        values = clean.values
        self.marks |= clean.marks
        if cells.dtype == pl.Float64 and has_nan(values):
            values = values.fill_nan(None)
            self.marks.add("NaN")
        if not (n_filled := values.count()):
            return values
        if values.dtype.is_temporal():
            traits = ["date", *dates.ORDERS]
            if values.dtype == pl.Datetime and _has_clock(values).any():
                traits.append("clock")
        else:
            traits = ["number", f"fraction {clean.decimal}" if clean.decimal else "whole"]
            if "no unit" not in self.first and (values != 0).any():
                traits.append("no unit")
        self.counts.update(dict.fromkeys(["filled", *traits], n_filled))
        if unseen := [trait for trait in traits if trait not in self.first]:
            row = (values.is_not_null().arg_max() or 0) if values[0] is None else 0
            self.first |= dict.fromkeys(unseen, Cell(first_row + row, str(cells[row])))
        if clean.decimal:
            self.assumed.add(clean.decimal)
            if cells.dtype == pl.String:
                self._add_decimal_mark(clean.decimal, cells, first_row)
        return values

    def _add_decimal_mark(self, mark: str, cells: pl.Series, first_row: int) -> None:
        """One cell such as 0.5 proves that the mark is decimal; 1.234 does not."""
        proof, ambiguous = f"only {mark}", f"^[-+]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}$"
        marked = f"[0-9][{mark}]|[{mark}][0-9]"
        for row, cell in enumerate(cells.head(64).to_list(), first_row):
            if proof not in self.first and cell and re.search(marked, cell) and not re.match(ambiguous, cell):
                self.counts[proof] += 1
                self.first[proof] = Cell(row, cell)
        if proof not in self.first:
            is_ambiguous = cells.str.contains(ambiguous)
            traits = {proof: cells.str.contains(marked) & ~is_ambiguous}
            if not traits[proof].any():
                is_whole = cells.str.contains("^[0-9]+$")
                traits = {"either": is_ambiguous, "grouped ,": is_ambiguous, "whole": is_whole}
            self._note(cells.to_frame("text").with_row_index("row", first_row).with_columns(len=1), traits)

    def add_stored_floats(self) -> None:
        """A workbook's numeric cells are written out with a decimal point, which proves that mark."""
        self.counts["only ."] += 1
        self.first["only ."] = Cell(-1, "")

    def _add_text(self, cells: pl.Series, first_row: int, repeats: pl.Series | None) -> None:
        distinct = (
            cells.to_frame("text")
            .with_row_index("row", first_row)
            .with_columns(len=1 if repeats is None else repeats)
            .filter(pl.col("text").is_not_null() & ~pl.col("text").is_in(list(MARKS)))
            .group_by("text", maintain_order=True)
            .agg(pl.col("row").first(), pl.col("len").sum())
        )
        self.counts["filled"] += int(distinct["len"].sum())
        text = distinct["text"]
        self._note(distinct, {"capitals": text.str.contains("^[A-Z]{2,4}$")})
        self._note(distinct, {"boolean": text.str.to_lowercase().is_in(list(TRUTH))})
        has_digits = text.str.contains("[0-9\uff10-\uff19]|^[-+]?(?i:inf|infinity)$").any()
        rest = self._add_dates(self._add_numbers(distinct)) if has_digits else distinct
        self._note(rest, {"word": rest["len"] > 0})
        if len(self.words) < _WORDS_KEPT:
            self.words.update(rest["text"].head(_WORDS_KEPT).to_list())

    def _note(self, distinct: pl.DataFrame, traits: dict[str, pl.Series]) -> None:
        for trait, has_it in traits.items():
            if has_it.any():
                having = distinct.filter(has_it)
                self.counts[trait] += int(having["len"].sum())
                self.first.setdefault(trait, Cell(having["row"][0], having["text"][0]))

    def _add_numbers(self, distinct: pl.DataFrame) -> pl.DataFrame:
        """Returns the cells that are not numbers."""
        text, power = numerals.in_ascii(distinct["text"]), None
        if numerals.may_have_suffixes(text):
            text, power = numerals.split_suffixes(text)
        point, comma = (text.str.contains(numerals.PATTERNS[mark]) for mark in ".,")
        if not (is_number := point | comma).any():
            return distinct
        numbers = distinct.filter(is_number)
        text, point, comma = text.filter(is_number), point.filter(is_number), comma.filter(is_number)
        digits, units = numerals.bare(text), numerals.units(text)
        is_whole = digits.str.contains("^[0-9]+$")
        is_float = digits.str.contains("[a-zA-Z]") | (units == "%").fill_null(False)
        if power is not None:
            power = power.filter(is_number)
            self._add_suffixes(numbers, power, units.is_not_null() | ~is_whole)
            is_float |= power.fill_null(0) > 0
        is_long = digits.str.replace_all("[^0-9]", "").cast(pl.Int64, strict=False).is_null()
        traits = {
            "number": point | comma,
            "whole": is_whole,
            "code": text.str.contains("^[0-9]+$") & (is_long | text.str.contains("^0.")),
            "like a label": text.str.contains(r"^(?:[0-9]+-|\([0-9]+\))$"),
            "either": point & comma & digits.str.contains("[.,]"),
            "only .": ~comma,
            "only ,": ~point,
            "no unit": units.is_null() & digits.str.contains("[1-9]"),
        }
        for mark, other in numerals.OTHER_MARK.items():
            traits[f"fraction {mark}"] = is_float | is_long | digits.str.contains(mark, literal=True)
            traits[f"grouped {mark}"] = digits.str.contains(f"[ '{other}]")
        self._note(numbers, traits)
        first_of_each = numbers.with_columns(unit=units).unique("unit", keep="first", maintain_order=True)
        for cell, row, _, unit in first_of_each.drop_nulls().rows():
            self.units.setdefault(unit, Cell(row, cell))
        return distinct.filter(~is_number)

    def _add_suffixes(self, numbers: pl.DataFrame, power: pl.Series, is_amount: pl.Series) -> None:
        has_suffix = power.is_not_null()
        traits = {"suffixed": has_suffix, "suffixed amount": has_suffix & is_amount, "scaled": power > 0}
        self._note(numbers, traits | {"plus": power == 0, "thousands": power == 3, "millions": power == 6})
        if len(self.suffixed) < _WORDS_KEPT:
            self.suffixed.update(numbers["text"].filter(has_suffix).head(_WORDS_KEPT).to_list())

    def _add_dates(self, distinct: pl.DataFrame) -> pl.DataFrame:
        """Returns the cells that are not dates, times or durations."""
        text = distinct["text"]
        if not text.str.contains(dates.MAY_BE_TEMPORAL).any():
            return distinct
        parts = dates.split_dates(text)
        datetimes = {order: dates.to_datetimes(parts, order) for order in dates.ORDERS}
        either = datetimes["dmy"].fill_null(datetimes["mdy"]).fill_null(datetimes["ymd"])
        is_time = dates.read_times(text).is_not_null()
        is_duration = dates.read_durations(text).is_not_null()
        is_month = parts["is_month"] & either.is_not_null()
        offsets = parts["offset"].filter(either.is_not_null())
        self.offsets.update(offsets.drop_nulls().unique().to_list())
        short_year = (parts["first"].str.len_bytes() < 4) & (parts["last"].str.len_bytes() == 2)
        traits = {
            **{order: dated.is_not_null() for order, dated in datetimes.items()},
            **{f"not {order}": dated.is_null() & either.is_not_null() for order, dated in datetimes.items()},
            "date": either.is_not_null(),
            "time": is_time,
            "duration": is_duration,
            "month": is_month,
            "season": is_month & (either.dt.month() == (either.dt.year() + 1) % 100),
            "short month": is_month & text.str.contains("^[^0-9]+-[0-9]{2}$"),
            "zoned": either.is_not_null() & parts["offset"].is_not_null(),
            "clock": _has_clock(either),
            "day or month": datetimes["dmy"].ne_missing(datetimes["mdy"]),
            "day or year": datetimes["dmy"].ne_missing(datetimes["ymd"]),
            "dashes": short_year & (parts["between"] == "-") & parts["middle"].str.contains("^[0-9]"),
            "dots": parts["between"].str.starts_with("."),
            "far year": short_year & either.dt.year().is_between(2030, 2000 + dates.LAST_SHORT_YEAR),
        }
        self._note(distinct, traits)
        return distinct.filter(either.is_null() & ~is_time & ~is_duration)


def _has_clock(datetimes: pl.Series) -> pl.Series:
    return datetimes.to_physical() % (86_400 * 10**6) != 0


def _check_lengths(cells: pl.Series, first_row: int) -> None:
    too_long = cells.str.len_bytes() > MAX_CELL_BYTES
    if too_long.any():
        raise InputError(
            f"Column {cells.name!r}, row {first_row + (too_long.arg_max() or 0)}: the cell is longer than "
            f"the limit of {size_text(MAX_CELL_BYTES)}. A quote may have been left open."
        )
