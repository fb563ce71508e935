"""Each row's top reasons: its largest contributions to the raw score, such as `area = 90 (+1,200)`."""

from typing import Any

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import collecting_warnings
from glassfit.study.wording import figure, value_text
from glassfit.tables.cells import Cells
from glassfit.tables.columns import Column
from glassfit.tables.frames import frame_of_cells

_N_REASONS = 3


def reason_columns(model: Any, cells: list[Cells], decided: pl.Series | None) -> dict[str, pl.Series]:
    """For classes, the contributions are toward the one that was `decided`."""
    names, n_rows = model.schema_.names, len(cells[0].values)
    effects = np.zeros((n_rows, max(len(names), _N_REASONS)))
    if decided is None:
        effects[:, : len(names)] = _contributions(model, cells, np.arange(n_rows), None)
    else:
        for label in set(decided.unique().to_list()) & set(model.classes_.tolist()):
            rows = np.flatnonzero((decided == label).to_numpy())
            effects[rows, : len(names)] = _contributions(model, cells, rows, label)

    order, columns = np.argsort(-np.abs(effects), axis=1, kind="stable"), {}
    for rank in range(_N_REASONS):
        places = order[:, rank]
        ranked = zip(places.tolist(), effects[np.arange(n_rows), places].tolist(), strict=True)
        texts = [
            f"{names[at]} = {_shown(cells[at], row)} ({figure(effect, 3, sign=True)})" if effect else None
            for row, (at, effect) in enumerate(ranked)
        ]
        columns[f"reason_{rank + 1}"] = pl.Series(texts, dtype=pl.String)
    return columns


def _contributions(model: Any, cells: list[Cells], rows: Ints, label: Any) -> Floats:
    from glassfit.inspection.explain.contributions import explain

    names = model.schema_.names
    if not len(rows):
        return np.empty((0, len(names)))
    with collecting_warnings():
        effects = explain(model, frame_of_cells(names, cells, rows), label=label)
    # Column by column, since a frame's `to_numpy` needs threads that a forked process has lost.
    return np.column_stack([column.to_numpy() for column in effects.get_columns()[: len(names)]])


def _shown(cells: Cells, row: int) -> str:
    value = cells.values[row]
    if cells.kind == "category":
        return "missing" if value < 0 else str(cells.labels[value])
    return value_text(Column("", cells.kind), float(value))
