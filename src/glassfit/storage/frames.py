"""A Polars frame as plain values and arrays."""

from typing import Any

import polars as pl

from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import require

_NUMBERS = (
    *(pl.Boolean, pl.Float32, pl.Float64),
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
)
_SIMPLE = {kind.__name__: kind for kind in (*_NUMBERS, pl.String, pl.Categorical, pl.Date, pl.Time, pl.Null)}


def frame_state(frame: pl.DataFrame) -> list[dict[str, Any]]:
    return [{"name": series.name, "type": _type_state(series.dtype), **_cells(series)} for series in frame]


def _cells(series: pl.Series) -> dict[str, Any]:
    if series.dtype in _NUMBERS or series.dtype.is_temporal():
        cells = {"values": series.to_physical().fill_null(strategy="zero").to_numpy()}
        return cells | ({"gaps": series.is_null().to_numpy()} if series.has_nulls() else {})
    return {"values": series.to_list()}


def _type_state(dtype: Any) -> list[Any]:
    match dtype:
        case pl.Datetime():
            return ["Datetime", dtype.time_unit, dtype.time_zone]
        case pl.Duration():
            return ["Duration", dtype.time_unit]
        case pl.Enum():
            return ["Enum", dtype.categories.to_list()]
        case pl.List():
            return ["List", _type_state(dtype.inner)]
        case pl.Struct():
            return ["Struct", {field.name: _type_state(field.dtype) for field in dtype.fields}]
    if dtype.base_type().__name__ not in _SIMPLE:
        raise InputError(f"A column of type {dtype} cannot be saved.")
    return [dtype.base_type().__name__]


def restore_frame(columns: list[dict[str, Any]]) -> pl.DataFrame:
    require(len({len(column["values"]) for column in columns}) <= 1, "a frame's columns are equally long")
    return pl.DataFrame([_series(column) for column in columns])


def _series(column: dict[str, Any]) -> pl.Series:
    dtype = _restore_type(column["type"])
    if isinstance(column["values"], list):
        return pl.Series(column["name"], column["values"], dtype)
    require(column["values"].ndim == 1, "a frame's column has one dimension")
    series = pl.Series(column["name"], column["values"])
    if "gaps" in column:
        series = series.set(pl.Series(column["gaps"]), None)
    return series.cast(dtype)


def _restore_type(state: list[Any]) -> Any:
    match state:
        case ["Datetime", unit, zone]:
            return pl.Datetime(unit, zone)
        case ["Duration", unit]:
            return pl.Duration(unit)
        case ["Enum", levels]:
            return pl.Enum(levels)
        case ["List", inner]:
            return pl.List(_restore_type(inner))
        case ["Struct", fields]:
            return pl.Struct({name: _restore_type(inner) for name, inner in fields.items()})
    return _SIMPLE[state[0]]
