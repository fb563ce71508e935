"""Columns that a model should not see: identifiers, and those that never vary."""

import re

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Floats
from glassfit.tables.names import is_stored_index

_FEWEST_ROWS = 10
_NEARLY_ALL = 0.95
IDENTIFYING_WORDS = {"id", "uuid", "guid", "pid", "rowid", "rownames", "idx", "unnamed"}
_NUMBERING_WORDS = {"index", "key", "row", "serial", "record", "no", "nr", "num", "number", "order", "#"}


def is_identifier(column: pl.Series, y: Floats) -> bool:
    """Text that is new in nearly every row, or whole numbers that only name or count the rows.

    Copies of a row should be left out of `column` and `y`, since they repeat its identifier.
    """
    if is_stored_index(column.name):
        return True
    present = column.alias("").drop_nulls()
    is_text = column.dtype in (pl.String, pl.Categorical, pl.Enum)
    if len(present) < max(_FEWEST_ROWS, len(column) / 2) or not (is_text or _is_whole(present)):
        return False
    if present.n_unique() < _NEARLY_ALL * len(present):
        return False
    words = words_of(column.name)
    if is_text or IDENTIFYING_WORDS & {*words[:1], *words[-1:]} or words == ["index"]:
        return True
    values = present.to_numpy().astype(np.float64)
    if np.ptp(values) >= 1.1 * len(values):
        return False
    # A counter under any other name may be a real quantity, such as a year or a dose.
    named = words in ([], ["column"]) or words[-1] in _NUMBERING_WORDS
    counts_rows = len(values) >= 50 and bool((np.diff(values) > 0).all())
    return named or (counts_rows and not _follows_row_order(y))


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _is_whole(column: pl.Series) -> bool:
    if not column.dtype.is_float():
        return column.dtype.is_integer()
    return all((part == part.floor()).all() for part in (column.head(100), column))


def _follows_row_order(y: Floats) -> bool:
    deviations = y - y.mean()
    return bool(abs(deviations[1:] @ deviations[:-1]) * np.sqrt(len(y)) > 3 * (deviations @ deviations))


def is_constant(column: pl.Series) -> bool:
    """One value beside missing ones is not constant: whether it is missing may be informative."""
    return all(part.n_unique() <= 1 for part in (column.head(100), column))
