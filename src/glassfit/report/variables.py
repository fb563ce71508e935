"""The training rows as the charts need them. The test set is never among them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from glassfit.report.phrases import rate_name
from glassfit.runtime.arrays import Floats, Ints
from glassfit.study.data.problem import exposures_of
from glassfit.study.study import Study
from glassfit.tables.cells import polars_cells
from glassfit.tables.columns import Column, as_category

_FEW_VALUES = 8


class Variable(NamedTuple):
    """One column: numbers, or codes into `levels`. A missing value or an infinity is NaN.

    `numbers` is what to correlate: the values, or what the codes stand for. A category has none. With
    `only_means`, most rows are zero and a few are huge, so that a chart of single rows would show nothing.
    """

    name: str
    values: Floats
    levels: tuple[str, ...] = ()
    is_date: bool = False
    numbers: Floats | None = None
    only_means: bool = False

    def take(self, at: Ints) -> "Variable":
        numbers = None if self.numbers is None else self.numbers[at]
        return self._replace(values=self.values[at], numbers=numbers)


class TrainingRows:
    """`numbers` are the rows' numbers in the table, rising. Other arrays follow their order."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.X, self.y, self.weight, self.numbers = study.training_data()
        exposures = exposures_of(study.read(), study.exposure, self.numbers)
        self.exposure = None if exposures is None else exposures[self.numbers]

    @cached_property
    def weights(self) -> Floats:
        """Those that go with `target`."""
        weights = np.ones(len(self.numbers)) if self.weight is None else self.weight
        return weights if self.exposure is None else weights * self.exposure

    @cached_property
    def totals(self) -> Variable:
        """The target as the table has it."""
        values = self.study.transform.inverse(self.y.to_numpy())
        return Variable(self.study.target, values, numbers=values)

    @cached_property
    def target(self) -> Variable:
        """In the user's units, and with an exposure for one unit of that. The positive class has code 1."""
        study = self.study
        if study._task.is_regression:
            values = self.totals.values / (1.0 if self.exposure is None else self.exposure)
            is_sparse = study.actual_expected is not None and not np.median(values)
            return Variable(rate_name(study), values, numbers=values, only_means=is_sparse)
        classes = study._task.labels
        if study.task == "binary":
            classes = sorted(classes, key=lambda label: bool(label == study.positive))
        coded = self.y.alias("").replace_strict(classes, range(len(classes)), return_dtype=pl.Float64)
        codes, levels = coded.to_numpy(), tuple(map(str, classes))
        return Variable(study.target, codes, levels, numbers=codes if len(classes) == 2 else None)

    def encoded(self, name: str) -> Floats:
        """A column as the model reads it, with NaN where it is blank."""
        schema = self.study.model.schema_
        column = schema.columns[schema.names.index(name)]
        return column.encode(polars_cells(self.X[name], name), []).astype(np.float64)

    def feature(self, name: str) -> Variable:
        """A number with only a few values is drawn as levels."""
        schema = self.study.model.schema_
        column = schema.columns[schema.names.index(name)]
        if column.kind == "category":
            cells = as_category(polars_cells(self.X[name], name))
            codes = np.where(cells.values < 0, len(cells.labels), cells.values).astype(np.float64)
            return Variable(name, codes, (*cells.labels, "(missing)"))
        values = self.encoded(name)
        values[~np.isfinite(values)] = np.nan
        may_be_few = len(np.unique(values[:2000])) <= _FEW_VALUES  # avoids sorting a long column
        if may_be_few and len(distinct := np.unique(values)) <= _FEW_VALUES:
            return _as_levels(column, values, distinct)
        return Variable(name, values, is_date=column.kind == "date", numbers=values)

    def positions(self, rows: pl.Series) -> Ints:
        """Where some of the table's rows are among these."""
        return self.numbers.searchsorted(rows.to_numpy())


def _as_levels(column: Column, values: Floats, distinct: Floats) -> Variable:
    levels = tuple("(missing)" if np.isnan(value) else column.show(value) for value in distinct)
    return Variable(column.name, distinct.searchsorted(values).astype(np.float64), levels, numbers=values)


def sample(n_rows: int, most: int) -> Ints:
    """The same positions every time."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))
