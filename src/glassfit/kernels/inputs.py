"""Checks on what a caller hands to a kernel."""

import math
import numbers
from typing import Any

import numpy as np

from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError


def read_rows(X: Any, name: str) -> Floats:
    """A table of finite numbers as a matrix."""
    if hasattr(X, "tocsr"):
        raise InputError(f"{name} is a sparse matrix, which is not supported. Pass {name}.toarray().")
    try:
        given = np.asarray(X)
        if given.dtype.kind in "cmM":
            raise TypeError(f"it holds {given.dtype} values")
        rows = given.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A kernel needs a table of numbers, and {name} is not one: {error}. "
            f"The estimators encode text and gaps for you."
        ) from error
    if np.ma.is_masked(X):
        rows = np.where(X.mask, np.nan, rows)
    if rows.ndim != 2 or not rows.size:
        raise InputError(
            f"{name} must have rows and columns, not shape {rows.shape}. "
            f"Use {name}.reshape(-1, 1) for one column, or {name}.reshape(1, -1) for one row."
        )
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        where = f"row {row}, column {column_names(X, rows.shape[1])[column]!r}"
        raise InputError(f"{name} holds {rows[row, column]} in {where}; a kernel needs finite numbers.")
    return rows


def column_names(X: Any, n_columns: int) -> list[str]:
    names = list(getattr(X, "column_names", getattr(X, "columns", ())))
    if len(names) != n_columns or names == list(range(n_columns)):
        return [f"x{position}" for position in range(n_columns)]
    return [str(name) for name in names]


def order_like(table: Any, reference: Any, n_columns: int) -> list[int] | None:
    """Where each of `reference`'s columns is in `table`, if that has the same names in another order."""
    names, wanted = column_names(table, n_columns), column_names(reference, n_columns)
    is_shuffled = names != wanted and set(names) == set(wanted) and len(set(names)) == n_columns
    return [names.index(name) for name in wanted] if is_shuffled else None


def check_parameter(kernel: object, name: str, *, zero: bool = False, none: bool = False) -> None:
    """Refuse a parameter that is not a positive number, and store it as a plain float."""
    value = getattr(kernel, name)
    if value is None and none:
        return
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < 0 or (value == 0 and not zero):
        wanted = "of at least 0" if zero else "above 0"
        raise InputError(f"The {name} of {type(kernel).__name__} must be a number {wanted}, not {value!r}.")
    object.__setattr__(kernel, name, float(value))
