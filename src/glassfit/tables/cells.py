"""One column of any container, reduced to floats or to codes with their labels."""

import datetime
import math
import numbers
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.arrays import Floats, read_only
from glassfit.runtime.errors import InputError, InputTypeError
from glassfit.runtime.processes import polars_has_threads
from glassfit.tables.dtypes.foreign import without_extension
from glassfit.tables.dtypes.zones import common_zone, zone_name

Kind = Literal["number", "boolean", "date", "category"]
# What a category's labels are, if they are more than plain ones.
Content = Literal["", "identifiers", "free text", "untidy labels"]
TEXT_CONTENTS: tuple[Content, ...] = ("free text", "untidy labels")
FLOAT64_PRECISION = float(np.finfo(np.float64).eps)
_FEW_ROWS = 2000  # Python factorizes this many rows faster than Polars can start a query
_EXACT_LIMIT = 2**53  # a float holds every whole number up to here
_DURATIONS = (datetime.time, datetime.timedelta)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class Cells(NamedTuple):
    """Floats with NaN where missing (dates are seconds since 1970), or codes into `labels` with -1.

    A category's labels are the caller's own objects. `loose` is true if they came from an
    untyped container, such as a NumPy string array, where text may stand for numbers. `integers`
    returns the column's exact integers, if their type is one that float64 may round. `zone` is the
    dates' time zone: "" for none, and `None` if they are in a model's terms already. `declared` labels
    are labels by the caller's word, whatever they look like. Their `content` is `None` until it is decided.
    """

    kind: Kind
    values: NDArray[Any]
    labels: Sequence[Any] = ()
    precision: float = FLOAT64_PRECISION
    loose: bool = False
    integers: Callable[[], NDArray[Any]] | None = None
    zone: str | None = None
    declared: bool = False
    content: Content | None = None


def rounding_notices(name: str, cells: Cells) -> list[str]:
    """A notice if different whole numbers become the same float."""
    if cells.integers is None or not len(cells.values):
        return []
    if not (np.fmax.reduce(cells.values) >= _EXACT_LIMIT or np.fmin.reduce(cells.values) <= -_EXACT_LIMIT):
        return []
    exact = np.unique(cells.integers())
    merged = np.flatnonzero(np.diff(exact.astype(np.float64)) == 0)
    if not len(merged):
        return []
    return [
        f"Column {name!r} has whole numbers too long to tell apart: {exact[merged[0]]} and "
        f"{exact[merged[0] + 1]} count as equal. Subtract a constant, or make it text if they are codes."
    ]


def seconds_of(date: datetime.date) -> float:
    if not isinstance(date, datetime.datetime):
        date = datetime.datetime.combine(date, datetime.time())
    return (date.replace(tzinfo=date.tzinfo or datetime.UTC) - _EPOCH).total_seconds()


def _duration(label: datetime.time | datetime.timedelta) -> datetime.timedelta:
    """A time of day counts from midnight, as it does in Polars."""
    if isinstance(label, datetime.timedelta):
        return label
    return datetime.datetime.combine(_EPOCH, label, datetime.UTC) - _EPOCH


def _seconds(times: NDArray[Any]) -> Floats:
    """Whole seconds and their fraction apart, so that a time has one value in every time unit."""
    whole = times.astype(f"{times.dtype.char}8[s]")
    seconds: Floats = whole.view(np.int64) + (times - whole) / np.timedelta64(1, "s")
    return seconds


def numpy_cells(array: NDArray[Any], name: str) -> Cells:
    match array.dtype.kind:
        case "f":
            return Cells("number", array, precision=max(FLOAT64_PRECISION, float(np.finfo(array.dtype).eps)))
        case "i" | "u":
            return Cells("number", array, integers=array.view if array.itemsize == 8 else None)
        case "b":
            return Cells("boolean", array)
        case "M":
            return Cells("date", _seconds(array), zone="")
        case "m":
            return Cells("number", _seconds(array))
        case "S":
            return _object_cells(array.astype(str).tolist(), name)._replace(loose=True)
        case "U" | "T":
            return _object_cells(array.tolist(), name)._replace(loose=True)
        case "O":
            return _object_cells(array.tolist(), name)
    raise InputTypeError(f"Complex data not supported: column {name!r} holds {array.dtype} values.")


def _is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def _object_cells(objects: list[Any], name: str) -> Cells:
    known = (str, numbers.Real, Decimal, np.bool_, datetime.date, np.datetime64, *_DURATIONS)
    for kind in set(map(type, objects)):
        if not issubclass(kind, known) and kind.__name__ not in ("NoneType", "NAType", "Period"):
            row = next(row for row, cell in enumerate(objects) if type(cell) is kind)
            raise InputTypeError(
                f"Column {name!r}, row {row} holds {objects[row]!r}: "
                f"each argument must be a string, a number, a boolean or a date."
            )
    return labelled_cells(*_factorize(objects), name)


def _factorize(objects: list[Any]) -> tuple[NDArray[np.intp], list[Any]]:
    labels = [cell for cell in dict.fromkeys(objects) if not _is_missing(cell)]
    code_of = {label: code for code, label in enumerate(labels)}
    return np.array([code_of.get(cell, -1) for cell in objects], np.intp), labels


def _tzinfo(date: datetime.date) -> datetime.tzinfo | None:
    return getattr(date, "tzinfo", None)


def labelled_cells(codes: NDArray[Any], labels: list[Any], name: str) -> Cells:
    """Cells of Python objects, typed by what they all are."""

    def all_are(*kinds: type) -> bool:
        return all(isinstance(label, kinds) for label in labels)

    def decoded(kind: Kind, values: list[float]) -> Cells:
        return Cells(kind, np.array([*values, np.nan])[codes])

    if labels and all_are(bool, np.bool_):
        return decoded("boolean", [float(label) for label in labels])
    if labels and all_are(np.timedelta64):  # NumPy counts these among its integers
        return decoded("number", _seconds(np.array(labels)).tolist())
    if labels and all(type(label).__name__ == "Period" for label in labels):
        labels = [label.start_time for label in labels]
    if all_are(numbers.Real, Decimal):
        cells = decoded("number", [float(label) for label in labels])
        return cells._replace(integers=lambda: _integers_among(labels))
    if all_are(datetime.date):
        zones = {zone_name(zone) for zone in {repr(zone): zone for zone in map(_tzinfo, labels)}.values()}
        if "" in zones and len(zones) > 1:
            raise InputError(f"Column {name!r} mixes times with a zone and times without. Write them alike.")
        return decoded("date", [seconds_of(label) for label in labels])._replace(zone=common_zone(zones))
    if all_are(np.datetime64):
        return decoded("date", _seconds(np.array(labels)).tolist())._replace(zone="")
    if all_are(*_DURATIONS):
        return decoded("number", _seconds(np.array([*map(_duration, labels)], "m8[us]")).tolist())
    return Cells("category", codes, labels, loose=not all_are(str))


def _integers_among(objects: list[Any]) -> NDArray[Any]:
    finite = (cell for cell in objects if cell is not None and math.isfinite(cell))
    return np.array([int(cell) for cell in finite if cell == int(cell)], object)


def pandas_column_cells(frame: Any, position: int, name: str) -> Cells:
    """Making a Series takes longer than reading thousands of rows, so plain columns go without one."""
    array = frame._get_column_array(position) if hasattr(type(frame), "_get_column_array") else None
    if type(array) is np.ndarray and array.dtype.kind in "fiub":
        return numpy_cells(read_only(array), name)
    if type(array).__name__ == "Categorical":
        return _categorical_cells(array)
    return pandas_cells(frame.iloc[:, position], name)


def _categorical_cells(array: Any) -> Cells:
    labels = array.categories.array
    # Arrow lists its strings in a tenth of the time that pandas takes to.
    is_arrow = type(labels).__name__ == "ArrowStringArray"
    listed = labels.__arrow_array__().to_pylist() if is_arrow else array.categories.tolist()
    return Cells("category", array.codes, listed, declared=True)


def pandas_cells(series: Any, name: str) -> Cells:
    dtype = series.dtype
    if dtype.name.startswith("Sparse["):
        return pandas_cells(series.sparse.to_dense(), name)
    if dtype.name == "category":
        return _categorical_cells(series.array)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return numpy_cells(series.to_numpy(), name)
    if dtype.kind in "iu":  # here and below, the nullable and Arrow-backed types
        floats = series.to_numpy(float, na_value=np.nan)
        return Cells("number", floats, integers=lambda: series.dropna().to_numpy())
    if dtype.kind == "b":
        return Cells("boolean", series.to_numpy(float, na_value=np.nan))
    if dtype.kind == "f":
        width = np.float32 if dtype.itemsize == 4 else np.float64
        return numpy_cells(series.to_numpy(width, na_value=np.nan), name)
    if dtype.kind in "Mm":
        unit, zone = (
            f"{dtype.kind}8[us]",
            zone_name(getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)),
        )
        series = series.dt.tz_convert(None) if zone else series
        return numpy_cells(series.to_numpy(unit, na_value=np.array("NaT", unit)), name)._replace(zone=zone)
    if dtype.name.startswith("period["):
        return pandas_cells(series.dt.start_time, name)
    try:
        codes, labels = series.factorize()
    except TypeError:  # an unhashable cell, which the slow path names
        return _object_cells(series.tolist(), name)
    return labelled_cells(codes, labels.tolist(), name)._replace(declared=dtype.name.startswith("dictionary"))


def polars_cells(series: Any, name: str) -> Cells:
    import polars as pl

    series = without_extension(series).alias("")  # Polars would take a name such as '*' for a pattern
    dtype = series.dtype
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        if len(series) <= _FEW_ROWS or not polars_has_threads():
            return Cells("category", *_factorize(series.to_list()), declared=dtype != pl.String)
        labels = series.drop_nulls().unique().cast(pl.String)
        codes = series.cast(pl.String).cast(pl.Enum(labels)).to_physical().cast(pl.Int32).fill_null(-1)
        return Cells("category", codes.to_numpy(), labels.to_list(), declared=dtype != pl.String)
    if dtype in (pl.Boolean, pl.Null):
        return Cells("boolean" if dtype == pl.Boolean else "number", series.cast(pl.Float64).to_numpy())
    if dtype == pl.Decimal or str(dtype) in ("Int128", "UInt128"):  # older releases lack the last
        floats = series.cast(pl.Float64).to_numpy()
        return Cells("number", floats, integers=lambda: _integers_among(series.to_list()))
    if dtype in (pl.Int64, pl.UInt64):  # with a null, these come out as floats
        return Cells("number", series.to_numpy(), integers=lambda: series.drop_nulls().to_numpy())
    if dtype == pl.Time:
        return numpy_cells(series.to_physical().cast(pl.Duration("ns")).to_numpy(), name)
    if dtype.is_numeric() or dtype.is_temporal():
        return numpy_cells(series.to_numpy(), name)._replace(
            zone=zone_name(getattr(dtype, "time_zone", None))
        )
    return _object_cells(series.to_list(), name)
