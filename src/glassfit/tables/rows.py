"""Rows given as Python dicts, as a service gets them."""

import datetime
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.arrays import Matrix
from glassfit.runtime.errors import InputError
from glassfit.tables.cells import seconds_of
from glassfit.tables.columns import Column
from glassfit.tables.frames import Frame, open_frame, row_labels_of, warn_of_misalignment

_NUMBERS = {float, int, np.float64, np.float32, np.int64, np.int32}
_PLAIN_TYPES: dict[str, set[type]] = {"number": _NUMBERS, "boolean": {bool, np.bool_}}


class Encoded(NamedTuple):
    """Rows that are a schema's matrix already, and that its estimator takes as they are."""

    values: Matrix


def is_python_table(data: Any) -> bool:
    if isinstance(data, Mapping):
        return not hasattr(data, "tocsr")  # one of SciPy's sparse formats is a dict
    return isinstance(data, list) and bool(data) and isinstance(data[0], Mapping)


def python_columns(data: Any) -> dict[str, NDArray[Any]]:
    """The columns of a dict of columns, a dict that is one row, or a list of such rows."""
    if isinstance(data, list):
        for at, row in enumerate(data):
            if not isinstance(row, Mapping):
                raise InputError(f"Row {at} is {row!r}, but the rows before it are dicts.")
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    indexed = [name for name, values in data.items() if row_labels_of(values) is not None]
    if indexed:
        others = {repr(name): data[name] for name in indexed[1:]}
        warn_of_misalignment(data[indexed[0]], repr(indexed[0]), **others)
    columns = {}
    for name, values in data.items():
        if not isinstance(values, np.ndarray):
            is_column = np.iterable(values) and not isinstance(values, str | bytes)
            values = np.fromiter(values if is_column else [values], object)
        columns[str(name)] = values.reshape(-1)
    if len({len(column) for column in columns.values()}) > 1:
        raise InputError("The columns are not all equally long.")
    return columns


def python_frame(data: Any) -> Frame:
    columns = python_columns(data)
    n_rows = len(next(iter(columns.values()), ()))
    return Frame(
        list(columns),
        n_rows,
        len(columns),
        lambda _, name: open_frame(columns[name][:, None]).cells(0, name),
        typed=False,
    )


def ordinary_row(columns: Sequence[Column], row: dict[Any, Any]) -> Encoded | None:
    """One row, encoded without a frame; `None` unless each value is plainly of a kind that training had."""
    values = []
    try:
        for column in columns:
            given = row[column.name]
            if column.content and column.is_text:
                return None
            if type(given) is str:
                value = column._code_of[given]
            elif type(given) in _PLAIN_TYPES.get(column.kind, ()) and math.isfinite(given):
                value = given
            elif column.has_missing and (given is None or (type(given) is float and math.isnan(given))):
                value = math.nan
            elif column.zone == "" and type(given) in (datetime.date, datetime.datetime):
                if getattr(given, "tzinfo", None):
                    return None
                value = seconds_of(given)
            elif type(given) is int:
                value = column._code_of[str(given)]
            else:
                return None
            values.append(value)
    except (KeyError, OverflowError):
        return None
    return Encoded(np.array([values], np.float64))
