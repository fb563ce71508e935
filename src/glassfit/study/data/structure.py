"""Columns that may make rows dependent: one that names a repeated entity, or one that tells the time.

Holding out the levels of any informative category hurts, so a score cannot tell an entity from an
ordinary category. The way the table was collected can. Independent rows fall into a category's levels
at random. An entity's rows were gathered together, so they are adjacent or equal in number, and other
columns describe the entity and not the row.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtr, lambertw

from glassfit.inspection.checks.grouping import explained, group_means, ranks
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError
from glassfit.study.data.columns import IDENTIFYING_WORDS, words_of
from glassfit.study.data.problem import Problem, times_of

_ENTITY_WORDS = {
    *("subject", "subj", "patient", "participant", "person", "individual", "respondent", "student"),
    *("customer", "client", "user", "account", "household", "employee", "player", "firm", "company"),
    *("country", "school", "hospital", "store", "site", "device", "animal"),
}
_TIME_WORDS = {"date", "datetime", "timestamp", "time", "t", "period", "year", "yr", "trend"}
_CYCLE_WORDS = {"quarter", "month", "week", "day", "hour"}  # these may start again, as months do each year
_FEWEST_ENTITIES, _FEWEST_IF_NAMED = 10, 5
_MOST_DISTINCT = 0.85  # entities for each row
_LARGE_LEVEL = 25
_IN_ORDER = 0.95
_MOST_ROWS = 20_000
_MOST_COMPARED = 50


class Dependence(NamedTuple):
    """`option` is the one that declares it. `values` has an entity's number, or a time, for each row."""

    option: str
    column: str
    values: Floats | Ints


def find_dependences(problem: Problem, rows: Ints) -> list[Dependence]:
    """The likeliest entity and the likeliest time, where there are any. Only `rows` are read."""
    design = problem.design
    names = [
        name
        for name, dtype in problem.table.schema.items()
        if name not in (design.target.name, design.weight)
        and (dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.String, pl.Categorical, pl.Enum))
    ]
    times = {
        name: values for name in names if (values := _as_time(problem.column(name, rows), name)) is not None
    }
    found = []
    if entity := _likeliest_entity(problem, [name for name in names if name not in times], rows[:_MOST_ROWS]):
        found.append(Dependence("group", entity, _codes(problem.column(entity, rows))))
    if times:
        finest = max(times, key=lambda name: len(np.unique(times[name])))
        found.append(Dependence("time", finest, times[finest]))
    return found


def _as_time(column: pl.Series, name: str) -> Floats | None:
    """The values of a date; or of a number that reads as a time, by its name, its range and its order."""
    words = set(words_of(name))
    has_time_word = bool(words & (_TIME_WORDS | _CYCLE_WORDS))
    is_year = column.dtype.is_numeric() and _are_years(column.cast(pl.Float64).to_numpy())
    if column.dtype.is_numeric() and not (has_time_word or is_year):
        return None
    try:
        for n_rows in (min(10, len(column)), len(column)):  # most text fails at once
            times = times_of(column.head(n_rows).to_frame(name), name, np.arange(n_rows))
    except InputError:  # it could not be given as the time
        return None
    assert times is not None
    steps = np.diff(times)
    rising, falling = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    is_sorted = min(rising, falling) <= (1 - _IN_ORDER) * (rising + falling)
    if is_sorted:
        is_time = True
    elif not column.dtype.is_numeric():
        is_time = not words & {"birth", "born", "dob", "birthday", "birthdate"}
    else:  # `year` is when the row happened, but `year_built` and `time_spent` describe it
        is_time = words in ({"date"}, {"timestamp"}) or (is_year and bool(words) and words <= _TIME_WORDS)
    return times if is_time and len(np.unique(times)) > 2 else None


def _are_years(values: Floats) -> bool:
    return bool(values.min() >= 1800 and values.max() <= 2100)


def _likeliest_entity(problem: Problem, names: list[str], rows: Ints) -> str | None:
    """Of the columns that look like entities, one that is named so; then the one that tells most."""
    others, y = (
        [_codes(problem.column(name, rows)) for name in names[:_MOST_COMPARED]],
        ranks(problem.y[rows]),
    )
    labels = [name for name, content in problem.design.contents.items() if content == "untidy labels"]
    entities = [
        name for name in names if _is_entity(problem.column(name, rows), name, others, y, name in labels)
    ]
    shares = {name: round(explained(_codes(problem.column(name, rows)), y).share, 9) for name in entities}
    return max(entities, key=lambda name: (_is_named_as_entity(name), shares[name]), default=None)


def _is_entity(column: pl.Series, name: str, others: list[Ints], y: Floats, has_words: bool) -> bool:
    present, is_named = column.is_not_null().to_numpy(), _is_named_as_entity(name)
    if present.mean() < 0.5 or set(words_of(name)[-1:]) & (_TIME_WORDS | _CYCLE_WORDS):
        return False
    column, is_number = column.drop_nulls(), column.dtype.is_numeric()
    if is_number and not _could_be_codes(column, is_named):
        return False
    codes = _codes(column)
    sizes = np.bincount(codes)
    fewest = _FEWEST_IF_NAMED if is_named else _FEWEST_ENTITIES
    if not fewest <= len(sizes) <= _MOST_DISTINCT * len(codes) or sizes.max() > len(codes) / 3:
        return False
    n_attributes = _count_attributes(codes, (other[present] for other in others))
    signs = 2 * is_named + _are_adjacent(codes) + _are_balanced(sizes) + min(n_attributes, 2)
    if is_number:  # it may be a quantity, most of all if the target follows its order
        return signs >= 3 if _has_trend(codes, y[present]) else signs + column.is_sorted() >= 2
    if len(sizes) >= max(50, len(codes) / 10):
        return not has_words or signs >= 1  # strangers may well write the same short title
    # An ordinary category has large levels of unequal size, and a table may well be sorted by it.
    return signs >= (2 if sizes.mean() > _LARGE_LEVEL and sizes.std() > sizes.mean() / 2 else 1)


def _codes(column: pl.Series) -> Ints:
    """The levels numbered in their order. A row with none is a level of its own."""
    codes = column.rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1
    codes[codes < 0] = codes.max() + 1 + np.arange(column.null_count())
    return codes


def _is_named_as_entity(name: str) -> bool:
    words = words_of(name)
    if words[1:] and words[-1] in ("name", "code", "no", "nr", "number"):
        words.pop()
    return bool(words) and (words[-1] in IDENTIFYING_WORDS or "".join(words) in _ENTITY_WORDS)


def _could_be_codes(column: pl.Series, is_named: bool) -> bool:
    """Whole numbers that are named as codes, or have few gaps, or ascend, or are long."""
    values = column.cast(pl.Float64).to_numpy()
    if not np.isfinite(values).all() or (values != np.floor(values)).any():
        return False
    is_dense = np.ptp(values) < 2 * len(np.unique(values))
    return bool(is_named or is_dense or (np.diff(values) >= 0).all() or values.min() >= 10_000)


def _are_adjacent(codes: Ints) -> bool:
    """Whether most rows that repeat a level come straight after another of it."""
    return bool(np.count_nonzero(np.diff(codes) == 0) > 0.7 * (len(codes) - codes.max() - 1))


def _are_balanced(sizes: Ints) -> bool:
    """Whether the levels are more equal in size than independent rows would make them."""
    mean = sizes.mean()
    by_chance = mean * (1 + lambertw(-mean * np.exp(-mean)).real)  # the variance of a Poisson without zeros
    dispersion = sizes.var(ddof=1) / by_chance
    return bool(dispersion < 0.45 and chdtr(len(sizes) - 1, (len(sizes) - 1) * dispersion) < 0.05)


def _count_attributes(codes: Ints, others: Iterable[Ints]) -> int:
    """How many coarser columns never vary within a level, though by chance they often would."""
    first = np.unique(codes, return_index=True)[1][codes]
    n_repeats = len(codes) - codes.max() - 1
    return sum(
        bool(
            len(np.unique(other)) <= codes.max()
            and n_repeats * (1 - np.bincount(other).max() / len(other)) >= 10
        )
        for other in others
        if (other == other[first]).all()
    )


def _has_trend(codes: Ints, y: Floats) -> bool:
    """Whether neighbouring levels have similar targets, by von Neumann's ratio, which is 2 for labels."""
    means = group_means(codes, y)
    return bool(np.mean(np.diff(means) ** 2) < means.var())
