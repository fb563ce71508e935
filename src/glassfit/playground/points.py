"""The points on the page: built in or from the user's table, with those that were added or moved."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from glassfit.playground.datasets import generate
from glassfit.playground.knobs import Edits, State
from glassfit.playground.table import UserTable
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError

_MARGIN = 0.08
_FEWEST = 4


@dataclass(frozen=True, eq=False)
class Points:
    """With `classes`, X has two columns and y is 0 or 1; without, X has one and y is a number.

    Equal knobs give the same object, so a view can cache its fit by it.

    Attributes:
        window: The range of each axis. Edits leave it alone, so that a drag never shifts the chart.
        n_original: How many points there were before any was added.
        code: The Python that makes X and y.
        note: How the points differ from a plain sample of the table, if they do.
    """

    X: Floats
    y: Floats
    axes: tuple[str, str]
    classes: tuple[str, str] | None
    window: Floats
    n_original: int
    own_units: bool
    code: list[str]
    note: str = ""

    @property
    def places(self) -> Floats:
        """Where each point is drawn."""
        return self.X if self.classes else np.column_stack([self.X[:, 0], self.y])


def points_for(state: State, table: UserTable | None) -> Points:
    columns = tuple(int(state.get(name, 0)) for name in ("x", "y", "by"))
    original = _original(table, state["data"], state["points"], state["noise"], columns)
    return _edited(original, state["added"], state["moved"])


@lru_cache(16)
def _original(table: UserTable | None, data: str, n: int, noise: float, columns: tuple[int, ...]) -> Points:
    own_units = table is not None and data.startswith("table")
    if table is not None and own_units:
        across, up, by = columns
        X, y, code, note = table.select(n, across, up, by if data == "table-classes" else None)
        axes = table.numbers[across], table.numbers[up]
        classes = table.splits[by].names if data == "table-classes" else None
        if len(y) < _FEWEST:
            raise InputError(f"Fewer than {_FEWEST} rows have all of these columns. Choose others.")
    else:
        (X, y, code), note = generate(data, n, noise), ""
        axes, classes = (("x₁", "x₂"), ("A", "B")) if X.shape[1] == 2 else (("x", "y"), None)
    places = X if classes else np.column_stack([X[:, 0], y])
    low, high = places.min(axis=0), places.max(axis=0)
    if classes and not own_units:  # a square, so that a circle looks like one
        high = np.full(2, max(np.abs(places).max(), 1.25))
        low = -high
    elif not own_units:  # gradient descent starts from the line y = 0
        low[1] = min(low[1], 0.0)
    if not own_units:  # round ends, so that the axes seldom move with the noise knob
        low, high = np.floor(4 * low) / 4, np.ceil(4 * high) / 4
    reach = _MARGIN * np.where(high > low, high - low, np.maximum(np.abs(high), 1.0))
    window = np.column_stack([low - reach, high + reach])
    return Points(X, y, axes, classes, window, len(y), own_units, code, note)


@lru_cache(16)
def _edited(points: Points, added: Edits, moved: Edits) -> Points:
    if not (added or moved):
        return points
    values, code = np.column_stack([points.X, points.y]), list(points.code)
    code.append("values = np.column_stack([X, y])")
    if added:
        rows = [[x, y, label] if points.classes else [x, y] for label, x, y in added]
        values = np.vstack([values, rows])
        code.append(f"values = np.vstack([values, {rows}])  # the points that you added")
    if places := {int(row): [x, y] for row, x, y in moved if row < len(values)}:
        values[list(places), :2] = list(places.values())
        code.append(f"values[{list(places)}, :2] = {list(places.values())}  # those that you moved")
    code.append("X, y = values[:, :-1], values[:, -1]")
    return replace(points, X=values[:, :-1], y=values[:, -1], code=code)
