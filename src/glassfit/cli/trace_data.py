"""The rows that a saved model was fitted on, read again for `glassfit trace`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassfit.cli.flags import names
from glassfit.estimators.base import Estimator
from glassfit.estimators.families import BOOSTING
from glassfit.inspection.replay.steps import check_replayable
from glassfit.runtime.arrays import Ints
from glassfit.runtime.errors import InputError
from glassfit.tables.names import find_column
from glassfit.tables.options import ReadOptions
from glassfit.tables.read import load_table


class ColumnRoles(NamedTuple):
    """The columns that flags named."""

    target: str | None
    weight: str | None
    base_margin: str | None
    group: str | None
    exposure: str | None = None


class ReplayData(NamedTuple):
    """The arguments of the fit. `numbers` are those of its rows in a table of `n_table_rows`."""

    X: Any
    y: pl.Series
    weight: Any
    base_margin: Any
    groups: pl.Series | None
    numbers: Ints
    n_table_rows: int
    exposure: Any = None


def open_training(
    saved: Any, estimator: Estimator, data: str | None, roles: ColumnRoles, reading: dict[str, Any]
) -> ReplayData:
    """`estimator` is what was saved, or a study's model, or a member of either."""
    check_replayable(estimator)
    if estimator._family is not BOOSTING and (roles.group or roles.base_margin):
        flag = "--group" if roles.group else "--base-margin"
        raise InputError(f"{flag} is for boosting, and this model is a {type(estimator).__name__}.")
    if isinstance(saved, Estimator):
        return _of_estimator(estimator, data, roles, reading)
    if roles.target or roles.weight or roles.base_margin or roles.exposure:
        raise InputError(
            "A study knows its own columns. Leave out --target, --weight, --exposure and --base-margin."
        )
    table = saved.read(data, **reading)
    X, y, weight, numbers = saved.training_data()
    if (groups := _column(table, roles.group, "group")) is not None:
        groups = groups.gather(numbers)
    exposure = saved.exposure and table[saved.exposure].gather(numbers)
    return ReplayData(X, y, weight, None, groups, numbers, len(table), exposure)


def _column(table: pl.DataFrame, name: str | None, option: str) -> pl.Series | None:
    return None if name is None else table[find_column(name, table.columns, option)]


def _of_estimator(
    model: Estimator, data: str | None, roles: ColumnRoles, reading: dict[str, Any]
) -> ReplayData:
    if data is None or roles.target is None:
        raise InputError(
            f"A saved {type(model).__name__} does not know where its rows came from. "
            f"Give its table with --data, and the target's column with --target."
        )
    schema, options = model.schema_, ReadOptions(**reading)
    # Classes that were text in the fit stay text, even if they look like numbers.
    if any(isinstance(label, str) for label in model._task.labels):
        options = replace(options, categorical=(*options.categorical, roles.target))
    table = load_table(data, options, schema.reading() if schema.named else None)[0]

    y = table[find_column(roles.target, table.columns, "target")]
    weight, groups = _column(table, roles.weight, "weight"), _column(table, roles.group, "group")
    margins = [find_column(name, table.columns, "base_margin") for name in names([roles.base_margin or ""])]
    margin: Any = None
    if margins:
        margin = table[margins[0]] if len(margins) == 1 else table.select(margins).to_numpy()
    exposure = _column(table, roles.exposure, "exposure")
    others = {y.name, *margins, *(column.name for column in (weight, exposure) if column is not None)}
    if groups is not None and table.width - len(others) > len(schema.columns):
        others.add(groups.name)
    X = table if schema.named else table[[name for name in table.columns if name not in others]]
    return ReplayData(X, y, weight, margin, groups, np.arange(len(table)), len(table), exposure)
