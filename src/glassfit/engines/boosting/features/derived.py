"""A derived feature is a number computed from one or more columns, for trees to split on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glassfit.engines.boosting.features.binning import LEVEL_OFFSET, level_places
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.storable import require, storable

_OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
CALENDAR_PARTS = ("hour", "weekday", "day", "month", "day of year")


@storable("boosting.Combination")
@dataclass(frozen=True)
class Combination:
    """`a operation (factor * b)` for two numeric columns."""

    columns: tuple[int, ...]
    operation: str
    factor: float = 1.0

    def __post_init__(self) -> None:
        require(len(self.columns) == 2 and self.operation in _OPERATIONS, "a combination joins two columns")

    def compute(self, values: Matrix) -> Floats:
        a, b = (np.asarray(values[:, column], np.float64) for column in self.columns)
        combined: Floats = _OPERATIONS[self.operation](a, self.factor * (b + 0.0))  # -0.0 + 0.0 is 0.0
        return combined

    def describe(self, names: list[str], classes: list[str]) -> str:
        factor = "" if self.factor == 1 else f"{self.factor:g} * "
        return f"{names[self.columns[0]]} {self.operation} {factor}{names[self.columns[1]]}"


@storable("boosting.CalendarPart")
@dataclass(frozen=True)
class CalendarPart:
    """A part of a date, in UTC. Hours and weekdays (Monday first) count from 0, the others from 1."""

    columns: tuple[int, ...]
    part: str

    def __post_init__(self) -> None:
        require(len(self.columns) == 1 and self.part in CALENDAR_PARTS, "a calendar part is of one date")

    def compute(self, values: Matrix) -> Floats:
        seconds = values[:, self.columns[0]]
        known = np.isfinite(seconds)
        hours = (np.where(known, seconds, 0) // 3600).astype(np.int64)
        days = (hours // 24).astype("M8[D]")
        match self.part:
            case "hour":
                part = hours % 24
            case "weekday":
                part = (hours // 24 + 3) % 7
            case "month":
                part = days.astype("M8[M]").astype(np.int64) % 12 + 1
            case _:
                part = (days - days.astype("M8[M]" if self.part == "day" else "M8[Y]")).astype(np.int64) + 1
        return np.where(known, part, np.nan)

    def describe(self, names: list[str], classes: list[str]) -> str:
        return f"{self.part} of {names[self.columns[0]]}"


def level_keys(values: Matrix, columns: tuple[int, ...], n_levels: tuple[int, ...]) -> Ints:
    """One integer for each combination of the columns' categories, missing and unseen included."""
    keys = np.zeros(len(values), np.int64)
    for column, n in zip(columns, n_levels, strict=True):
        keys = keys * (n + LEVEL_OFFSET) + level_places(values[:, column])
    return keys


@storable("boosting.CategoryLookup")
@dataclass(frozen=True, eq=False)
class CategoryLookup:
    """A number for each category, or combination of them, that training saw; `default` for any other.

    `keys` are sorted `level_keys`. The numbers count rows where `outcome` is -1; otherwise they are
    the mean of the target, or the share of the class in that position.
    """

    columns: tuple[int, ...]
    n_levels: tuple[int, ...]
    keys: Ints
    table: Floats
    default: float
    outcome: int

    def __post_init__(self) -> None:
        require(0 < len(self.columns) == len(self.n_levels), "a lookup knows its columns' levels")
        require(all(0 <= n < 2**31 for n in self.n_levels), "a lookup's columns have a count of levels")
        require(self.keys.shape == self.table.shape == (self.keys.size or -1,), "each key has one value")

    def compute(self, values: Matrix) -> Floats:
        keys = level_keys(values, self.columns, self.n_levels)
        at = self.keys[:-1].searchsorted(keys)
        return np.where(self.keys[at] == keys, self.table[at], self.default)

    def describe(self, names: list[str], classes: list[str]) -> str:
        if self.outcome < 0:
            statistic = "row count"
        else:
            statistic = f"share of {classes[self.outcome]}" if classes else "mean target"
        return f"{statistic} by {' and '.join(names[column] for column in self.columns)}"


@storable("boosting.Projection")
@dataclass(frozen=True, eq=False)
class Projection:
    """A sum of one term a column, added in order.

    A number's term is `slope * (value - centre)`, with the value held between `low` and `high`, and
    zero if it is missing. A category's is looked up by level in `effects`, from its `level_starts`.
    """

    columns: tuple[int, ...]
    slopes: Floats
    centres: Floats
    lows: Floats
    highs: Floats
    level_starts: Ints
    effects: Floats
    spreads: Floats
    outcome: int

    def __post_init__(self) -> None:
        parts = (self.slopes, self.centres, self.lows, self.highs, self.spreads, self.level_starts[1:])
        require({part.shape for part in parts} == {(len(self.columns) or -1,)}, "each column has one term")
        ends = np.concatenate([[0], self.level_starts, [self.effects.size]])
        require(self.effects.ndim == 1 and (np.diff(ends) >= 0).all(), "the tables by level lie in order")

    def terms(self, values: Matrix) -> Floats:
        """(column, row)."""
        terms = np.ascontiguousarray(values[:, list(self.columns)].T, np.float64)
        coded = np.flatnonzero(np.diff(self.level_starts))
        effects = self.effects.take(self.level_starts[coded, None] + level_places(terms[coded]), mode="clip")
        terms = terms.clip(self.lows[:, None], self.highs[:, None]) - self.centres[:, None]
        terms *= self.slopes[:, None]
        terms[np.isnan(terms)] = 0.0
        terms[coded] = effects
        return np.asarray(terms)

    def compute(self, values: Matrix) -> Floats:
        total: Floats = np.add.accumulate(self.terms(values))[-1]
        return total

    def describe(self, names: list[str], classes: list[str]) -> str:
        return f"linear score for {classes[self.outcome]}" if classes else "linear estimate"


Derived = Combination | CalendarPart | CategoryLookup | Projection


def compute_derived(derived: Sequence[Derived], values: Matrix) -> Floats:
    """A column a derived feature."""
    out = np.empty((len(values), len(derived)), order="F")
    with np.errstate(all="ignore"):  # 0 / 0 is a missing value like any other
        for at, feature in enumerate(derived):
            out[:, at] = feature.compute(values)
    return out


def column_shares(feature: Derived) -> Floats:
    """Fixed shares of a derived feature for its columns, where nothing better is known."""
    shares = feature.spreads + 1e-300 if isinstance(feature, Projection) else np.ones(len(feature.columns))
    normalised: Floats = shares / shares.sum()
    return normalised
