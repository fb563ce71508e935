"""The user's table, read once as the server starts. Requests name its columns only by position."""

import statistics
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.tables.read import read_table

_KEPT_ROWS = 5_000
_MOST_LEVELS = 10
_MOST_CHOICES = 500
_LARGEST = 1e100  # so that no square of a square overflows


class TableSplit(NamedTuple):
    """Two classes from one column: the rows that equal `value` or, for a measurement, lie above it."""

    column: str
    value: Any
    above: bool
    names: tuple[str, str]

    @property
    def label(self) -> str:
        return f"{self.column}: {self.names[1]}"


@dataclass(frozen=True, eq=False)
class UserTable:
    """`rows` is a shuffled sample, and `code` makes it."""

    rows: pl.DataFrame
    numbers: list[str]
    splits: list[TableSplit]
    code: list[str]

    def select(self, n: int, x: int, y: int, split: int | None) -> tuple[Floats, Floats, list[str]]:
        """X, y and their code: one column against another, or with `split` two columns and a class."""
        names = [self.numbers[x], self.numbers[y]]
        columns = [self.rows[name].to_numpy() for name in names]
        sources = [f"table[{name!r}]" for name in names]
        if split is not None:
            column, value, above, _ = self.splits[split]
            cells = _cells(self.rows, column)
            columns.append((cells > value if above else cells == value).cast(pl.Float64).to_numpy())
            sources.append(f"(table[{column!r}] {'>' if above else '=='} {value!r}).cast(float)")
        values = np.column_stack(columns).astype(np.float64)
        values = values[(np.abs(values) < _LARGEST).all(axis=1)][:n]
        code = [
            f"values = np.column_stack([{', '.join(sources)}]).astype(float)",
            f"values = values[(abs(values) < {_LARGEST:g}).all(axis=1)][:{n}]  # rows without gaps",
            "X, y = values[:, :-1], values[:, -1]",
        ]
        return values[:, :-1], values[:, -1], self.code + code


def open_table(path: str, reading: dict[str, Any]) -> UserTable:
    table = read_table(path, **reading)
    size = min(table.height, _KEPT_ROWS)
    rows = table.sample(size, shuffle=True, seed=0)
    columns = {name: _cells(rows, name) for name in rows.columns}
    numbers = [name for name, cells in columns.items() if _is_number(cells) and _levels(cells).len() > 1]
    if len(numbers) < 2:
        found = f"only {numbers[0]!r}" if numbers else "none"
        raise InputError(f"The playground needs two columns of numbers that vary, but {path!r} has {found}.")
    numbers.sort(key=lambda name: _levels(columns[name]).len() <= _MOST_LEVELS)  # measurements first
    splits = [split for name, cells in columns.items() for split in _splits(name, cells)]
    splits.sort(key=lambda split: split.above)
    arguments = "".join(f", {name}={value!r}" for name, value in reading.items())
    code = [f"table = gf.read_table({path!r}{arguments}).sample({size}, shuffle=True, seed=0)"]
    return UserTable(rows, numbers[:_MOST_CHOICES], splits[:_MOST_CHOICES], code)


def _cells(rows: pl.DataFrame, name: str) -> pl.Series:
    """Without its name, which Polars would read as a pattern if it were `*` or `^...$`."""
    return rows[name].alias("")


def _is_number(cells: pl.Series) -> bool:
    return cells.dtype.is_float() or cells.dtype.is_integer()


def _levels(cells: pl.Series) -> pl.Series:
    present = cells.filter(cells.is_finite()) if cells.dtype.is_float() else cells.drop_nulls()
    return present.unique().sort()


def _splits(name: str, cells: pl.Series) -> list[TableSplit]:
    if not (_is_number(cells) or cells.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)):
        return []
    levels = _levels(cells).to_list()
    if len(levels) == 2:
        return [TableSplit(name, levels[1], False, (str(levels[0]), str(levels[1])))]
    if len(levels) > _MOST_LEVELS and _is_number(cells):
        middle = min(statistics.median_low(cells.filter(cells.is_finite())), levels[-2])
        return [TableSplit(name, middle, True, (f"up to {middle:.6g}", f"over {middle:.6g}"))]
    if not 2 < len(levels) <= 3 * _MOST_LEVELS:
        return []
    counts = Counter(cells.to_list())
    levels.sort(key=lambda level: -counts[level])
    return [TableSplit(name, level, False, ("the rest", str(level))) for level in levels[:_MOST_LEVELS]]
