"""Boosting's derived features as ONNX, each to the last bit, since trees compare them with thresholds."""

import numpy as np

from glassfit.engines.boosting.features.binning import LEVEL_OFFSET
from glassfit.engines.boosting.features.derived import (
    CalendarPart,
    CategoryLookup,
    Combination,
    Derived,
    Projection,
)
from glassfit.export.builder import DOUBLE, INT64, Value

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}
_CYCLE_DAYS = 146_097  # in 400 years, after which dates and weekdays repeat
_CYCLE_START = np.datetime64("1970-01-01")


def derived_column(values: Value, feature: Derived) -> Value:
    match feature:
        case Combination():
            first, second = (values.columns(column) for column in feature.columns)
            return first.op(_OPERATORS[feature.operation], second.unsigned_zeros() * float(feature.factor))
        case CalendarPart():
            return _calendar_part(values.columns(feature.columns[0]), feature.part)
        case CategoryLookup():
            return _looked_up(values, feature)
        case Projection():
            return _projected(values, feature)


def level_places(codes: Value) -> Value:
    return (codes + float(LEVEL_OFFSET)).filled(0.0).cast(INT64)


def _looked_up(values: Value, feature: CategoryLookup) -> Value:
    keys = level_places(values.columns(feature.columns[0]))
    for column, n_levels in zip(feature.columns[1:], feature.n_levels[1:], strict=True):
        keys = keys * (n_levels + LEVEL_OFFSET) + level_places(values.columns(column))
    return keys.map(feature.keys, len(feature.keys)).look_up(np.append(feature.table, feature.default))


def _projected(values: Value, feature: Projection) -> Value:
    cells = values.columns(feature.columns)
    terms = (cells.between(feature.lows, feature.highs) - feature.centres) * feature.slopes
    terms = cells.op("IsNaN").choose(0.0, terms.filled(0.0))
    is_coded = np.diff(feature.level_starts) > 0
    if is_coded.any():
        codes = values.graph.op("Where", is_coded, cells, np.nan)
        places = level_places(codes) + np.where(is_coded, feature.level_starts[:-1], 0)
        terms = values.graph.op("Where", is_coded, places.look_up(feature.effects), terms)
    # A running sum adds in the order that the model does.
    return terms.op("CumSum", 1).columns(len(feature.columns) - 1)


def _calendar_part(seconds: Value, part: str) -> Value:
    known = seconds.op("Abs").op("Less", 2.0**62)
    moment = known.choose(seconds, 0.0)
    whole = moment.cast(INT64)
    whole = whole - moment.op("Less", whole.cast(DOUBLE)).cast(INT64)  # a cast rounds toward zero
    hours = whole.op("Mod", _CYCLE_DAYS * 86_400) / 3600
    if part == "hour":
        number = hours.op("Mod", 24)
    elif part == "weekday":
        number = (hours / 24 + 3).op("Mod", 7)
    else:
        number = _place_in_year(hours / 24, part)
    return known.choose(number.cast(DOUBLE), np.nan)


def _place_in_year(days: Value, part: str) -> Value:
    """From days since the cycle's start, by a table of the first day of each of its months."""
    months = np.arange(400 * 12 + 1)
    firsts = (months.astype("M8[M]") - _CYCLE_START).astype(np.int64)
    # An average month's length finds the month, or a neighbour of it.
    guess = days * (400 * 12) / _CYCLE_DAYS
    early = days.op("Less", guess.look_up(firsts))
    late = days.op("GreaterOrEqual", (guess + 1).look_up(firsts))
    month = guess - early.cast(INT64) + late.cast(INT64)
    if part == "month":
        return month.op("Mod", 12) + 1
    return days - (month if part == "day" else month / 12 * 12).look_up(firsts) + 1
