"""The user's table, read once as the server starts. Requests name its columns only by position."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassfit.inspection.checks.grouping import bins, explained
from glassfit.report.labels import clipped
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.tables.read import read_table

_JUDGED_ROWS = 2_000
_TARGET_NAMES = ("target", "label", "class", "outcome", "y")
_MOST_LEVELS = 10
_MOST_CHOICES, _MOST_TRIED = 500, 60
_REST = "the rest"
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

    def of(self, rows: pl.DataFrame) -> Floats:
        """Each row's class, or NaN."""
        cells = _cells(rows, self.column)
        chosen: pl.Series = cells > self.value if self.above else cells == self.value
        return chosen.cast(pl.Float64).to_numpy()


@dataclass(frozen=True, eq=False)
class UserTable:
    """`rows` is the table shuffled, by `code`. `opening` is the two numbers and the split shown first."""

    rows: pl.DataFrame
    numbers: list[str]
    splits: list[TableSplit]
    code: list[str]
    opening: tuple[int, int, int]

    def select(self, n: int, x: int, y: int, split: int | None) -> tuple[Floats, Floats, list[str], str]:
        """X, y, their code and a note: one column against another, or with `split` two and a class."""
        names = [self.numbers[x], self.numbers[y]]
        columns = [self.rows[name].to_numpy() for name in names]
        sources = [f"table[{name!r}]" for name in names]
        if split is not None:
            column, value, above, _ = self.splits[split]
            columns.append(self.splits[split].of(self.rows))
            sources.append(f"(table[{column!r}] {'>' if above else '=='} {value!r}).cast(float)")
        values = np.column_stack(columns).astype(np.float64)
        values = values[(np.abs(values) < _LARGEST).all(axis=1)]
        code = [
            f"values = np.column_stack([{', '.join(sources)}]).astype(float)",
            f"values = values[(abs(values) < {_LARGEST:g}).all(axis=1)]  # rows without gaps",
        ]
        least, note = max(4, n // 10), ""
        rarer = int(values[:, -1].sum() < len(values) / 2)
        is_rare = values[:, -1] == rarer
        if split is not None and is_rare[:n].sum() < min(least, is_rare.sum()):
            is_first = is_rare & (np.cumsum(is_rare) <= least)
            values = values[np.sort(np.argsort(~is_first, kind="stable")[:n])]
            code += [
                f"rare = values[:, -1] == {rarer}",
                f"first = rare & (np.cumsum(rare) <= {least})  # so that the sample has the rare class",
                f'values = values[np.sort(np.argsort(~first, kind="stable")[:{n}])]',
            ]
            note = (
                f"“{clipped(self.splits[split].names[rarer], 40)}” is {100 * is_rare.mean():.2g}% of the "
                f"table, but {np.mean(values[:, -1] == rarer):.0%} of this sample, so that it shows."
            )
        values = values[:n].copy()
        code.append(f"X, y = values[:{n}, :-1], values[:{n}, -1]")
        return values[:, :-1], values[:, -1], self.code + code, note


def open_table(path: str, reading: dict[str, Any]) -> UserTable:
    rows = read_table(path, **reading).sample(fraction=1, shuffle=True, seed=0)
    columns = {name: _cells(rows, name) for name in rows.columns}
    numbers = [name for name, cells in columns.items() if _is_number(cells) and _levels(cells).len() > 1]
    if len(numbers) < 2:
        found = f"only {numbers[0]!r}" if numbers else "none"
        raise InputError(f"The playground needs two columns of numbers that vary, but {path!r} has {found}.")
    numbers.sort(key=lambda name: _levels(columns[name]).len() <= _MOST_LEVELS)  # measurements first
    splits = [split for name, cells in columns.items() for split in _splits(name, cells)]
    splits.sort(key=lambda split: split.above)
    arguments = "".join(f", {name}={value!r}" for name, value in reading.items())
    where = path if path == "-" else str(Path(path).expanduser().resolve())  # the code may be run anywhere
    code = [f"table = gf.read_table({where!r}{arguments}).sample(fraction=1, shuffle=True, seed=0)"]
    numbers, splits = numbers[:_MOST_CHOICES], splits[:_MOST_CHOICES]
    return UserTable(rows, numbers, splits, code, _opening(rows, numbers, splits))


def _opening(rows: pl.DataFrame, numbers: list[str], splits: list[TableSplit]) -> tuple[int, int, int]:
    """The class that looks like the table's target, with the two columns that show it best.

    Without one, the first two measurements, and the class that they show best.
    """

    def shown_by(split: TableSplit, axes: list[int]) -> float:
        """The share of the class's variance that a grid on those columns explains, with the classes even."""
        y = split.of(rows.head(100 * _JUDGED_ROWS))
        at = np.concatenate([np.flatnonzero(y == code)[: _JUDGED_ROWS // 2] for code in (0, 1)])
        cells = (bins(_cells(rows, numbers[axis]).gather(at).cast(pl.Float64).to_numpy(), 6) for axis in axes)
        return explained(np.ravel_multi_index(tuple(cells), [7] * len(axes)), y[at]).share if len(at) else 0.0

    def is_target(split: TableSplit) -> bool:
        is_last = split.column == rows.columns[-1] and not split.above
        is_label = split.names[0] != _REST or not _is_number(_cells(rows, split.column))
        return split.column.casefold() in _TARGET_NAMES or (is_last and is_label)

    axes = sorted(range(len(numbers)), key=lambda at: _is_row_number(_cells(rows, numbers[at])))
    if targets := [at for at, split in enumerate(splits) if is_target(split)]:
        by = max(targets, key=lambda at: splits[at].column.casefold() in _TARGET_NAMES)
        tried = axes[:_MOST_TRIED]
        has_few = {at: _levels(_cells(rows, numbers[at])).len() <= _MOST_LEVELS for at in tried}
        is_own = {at: numbers[at] == splits[by].column for at in tried}
        across, up = sorted(tried, key=lambda at: (is_own[at], has_few[at], -shown_by(splits[by], [at])))[:2]
        return min(across, up), max(across, up), by
    across, up = axes[:2]

    def merit(at: int) -> tuple[bool, bool, float]:
        split = splits[at]
        return (
            split.column not in (numbers[across], numbers[up]),
            not split.above,
            shown_by(split, [across, up]),
        )

    return across, up, max(range(min(len(splits), _MOST_TRIED)), key=merit, default=0)


def _is_row_number(cells: pl.Series) -> bool:
    values = cells.drop_nulls().to_numpy()
    return cells.dtype.is_integer() and int(values.max()) - int(values.min()) + 1 == cells.n_unique() == len(
        cells
    )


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
    levels = _levels(cells).tail(3 * _MOST_LEVELS + 1).to_list()
    if len(levels) == 2:
        return [TableSplit(name, levels[1], False, (str(levels[0]), str(levels[1])))]
    if len(levels) > _MOST_LEVELS and _is_number(cells):
        ordered = cells.filter(cells.is_finite()).sort()
        middle = min(ordered[(len(ordered) - 1) // 2], levels[-2])
        return [TableSplit(name, middle, True, (f"up to {middle:.6g}", f"over {middle:.6g}"))]
    if not 2 < len(levels) <= 3 * _MOST_LEVELS:
        return []
    counts = dict(cells.alias("level").value_counts().iter_rows())
    levels.sort(key=lambda level: -counts[level])
    return [TableSplit(name, level, False, (_REST, str(level))) for level in levels[:_MOST_LEVELS]]
