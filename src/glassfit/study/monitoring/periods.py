"""A time column cut into periods that people know: days, weeks, months."""

import re
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import keyword
from glassfit.study.data.text_columns import with_inferred_types, with_trained_types
from glassfit.tables.cells import Cells, polars_cells
from glassfit.tables.columns import Column, as_category
from glassfit.tables.record import ReadContext

# Each with NumPy's code for it, and the most of them that is not better shown by the next.
_UNITS = (("hour", "h", 48), ("day", "D", 21), ("week", "W", 106), ("month", "M", 120), ("year", "Y", np.inf))
_MOST_VALUES, _N_STRETCHES = 120, 20
_FEWEST_ROWS, _FEWEST_PERIODS = 20, 3
_MONDAY = 3 * 86_400  # NumPy's weeks begin on a Thursday


class Periods(NamedTuple):
    """`codes` has each row's position in `labels`, or -1 if it has no time."""

    unit: str
    labels: list[str]
    codes: Ints

    def name(self, at: int) -> str:
        heading = heading_of(self.unit, self.labels[at])
        return f"{'the ' * (heading != self.unit)}{heading} {self.labels[at]}"


def heading_of(unit: str, label: str) -> str:
    """A week goes by its Monday, unless it is the number in a column of that name."""
    return "week of" if unit == "week" and label.count("-") == 2 else unit


def times_in(column: pl.Series, context: ReadContext) -> Cells:
    """Dates by their own clock, numbers, or for labels such as 2024-W05 their places in order."""
    name = column.name
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        table = with_trained_types(pl.DataFrame([column.cast(pl.String)]), context, [name])
        column = with_inferred_types(table, context, (), "")[0].to_series()
    if getattr(column.dtype, "time_zone", None):
        column = column.alias("").dt.replace_time_zone(None)
    cells = polars_cells(column, name)
    if cells.kind != "category":
        return cells._replace(values=cells.values.astype(np.float64))
    cells = as_category(cells)
    if odd := [label for label in cells.labels if not re.search(r"\d", label)]:
        raise InputError(f"{keyword('time')} {name!r} must hold dates or numbers, but it has {odd[0]!r}.")
    labels = sorted(cells.labels, key=_calendar_order)
    place = {label: at for at, label in enumerate(labels)}
    return Cells(
        "category", np.array([*map(place.get, cells.labels), None], np.float64)[cells.values], labels
    )


def _calendar_order(label: str) -> list[int]:
    """By the numbers in it, the year first: `Q4 2023` comes before `Q1 2024`."""
    return list(map(int, sorted(re.findall(r"\d+", label), key=lambda digits: len(digits) != 4)))


def periods_of(column: pl.Series, context: ReadContext) -> Periods:
    cells = times_in(column, context)
    present = np.isfinite(cells.values)
    if not present.any():
        raise InputError(f"{keyword('time')} {column.name!r} is missing in every row.")
    times, codes = cells.values[present], np.full(len(present), -1)
    if cells.kind == "date":
        unit, labels, codes[present] = _by_calendar(times)
        return Periods(unit, labels, codes)

    def show(value: float) -> str:
        return cells.labels[int(value)] if cells.kind == "category" else Column("", cells.kind).show(value)

    distinct, codes[present] = np.unique(times, return_inverse=True)
    if len(distinct) <= min(_MOST_VALUES, max(_N_STRETCHES, len(times) // _FEWEST_ROWS)):
        return Periods(column.name, list(map(show, distinct)), codes)
    n_stretches = int(np.clip(len(times) // _FEWEST_ROWS, 1, _N_STRETCHES))
    starts = np.unique(np.quantile(times, np.arange(n_stretches) / n_stretches, method="higher"))
    ends = distinct[np.append(distinct.searchsorted(starts[1:]), 0) - 1]
    codes[present] = starts.searchsorted(times, "right") - 1
    labels = [" to ".join(dict.fromkeys(map(show, span))) for span in zip(starts, ends, strict=True)]
    return Periods(column.name, labels, codes)


def _by_calendar(seconds: Floats) -> tuple[str, list[str], Ints]:
    """The finest unit that gives not too many periods, nor ones with too few rows to judge."""
    moments: Any = np.floor(seconds).astype("datetime64[s]")
    found: list[tuple[str, list[str], Ints]] = []
    for unit, code, most in _UNITS:
        shift = np.timedelta64(_MONDAY * (unit == "week"), "s")
        starts, codes = np.unique((moments + shift).astype(f"datetime64[{code}]"), return_inverse=True)
        if len(starts) > most:
            continue
        if found and len(starts) < min(_FEWEST_PERIODS, len(found[-1][1])):
            break
        shown = (starts - shift).astype("datetime64[D]") if unit == "week" else starts
        shown = shown.astype("datetime64[m]") if unit == "hour" else shown
        if found and len(starts) < len(found[-1][1]) and np.median(np.bincount(found[-1][2])) >= _FEWEST_ROWS:
            break
        # Dates a week apart are as many weeks as days, and are better called weeks.
        if len(starts) > 1 or not found or unit == "day":
            found.append((unit, [str(start).replace("T", " ") for start in shown], codes))
    return found[-1]
