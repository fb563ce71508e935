"""The outcomes of new rows. Unlike a training table's, they may be missing, or of a class that is new."""

from contextlib import suppress

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.study.data.target import Target
from glassfit.tables.cells import Cells, polars_cells
from glassfit.tables.columns import UNSEEN, Column, as_category, label_text, read_label
from glassfit.tables.reader.cells.spelling import MARKS
from glassfit.tables.record import ReadContext


def numbers_of(column: pl.Series, context: ReadContext) -> Floats:
    """Read as the study read that column, with NaN where missing."""
    known = Column(column.name, "number", format=context.trained.get(column.name))
    cells = known.conform(polars_cells(column, column.name), context)
    return np.asarray(known.encode(cells, context.notices), np.float64)


def outcomes_of(column: pl.Series, target: Target, context: ReadContext) -> tuple[Floats, list[str]]:
    """Numbers or positions among the classes, NaN where missing; and the labels that are `UNSEEN`."""
    if target.task.is_regression:
        return numbers_of(column, context), []
    names = tuple(target.task.class_names)
    known = Column(column.name, "category", names, format=context.trained.get(column.name))
    cells: Cells = as_category(known.conform(polars_cells(column, column.name), context))
    positions = np.array([*(_position(label, target) for label in cells.labels), np.nan])
    y = positions[cells.values]
    return y, [cells.labels[code] for code in np.unique(cells.values[y == UNSEEN]).tolist()]


def _position(label: str, target: Target) -> float:
    number = read_label(label, "number")
    for spelling in (label, label if number is None else label_text(number)):
        with suppress(InputError):
            return target.position(spelling, "target")
    return np.nan if not label.strip() or label.strip() in MARKS else UNSEEN
