"""`gf.effects`: accumulated local effects of an estimator or a study, as a frame."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.base import Estimator
from glassfit.inspection.explain.effects import ColumnEffect, LocalEffects
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError, collecting_warnings, listing
from glassfit.study.data.problem import weights_of
from glassfit.study.data.target import Target
from glassfit.study.serving.scoring import Scorer
from glassfit.study.study import Study
from glassfit.tables.columns import UNSEEN, Column
from glassfit.tables.frames import Frame, open_frame
from glassfit.tables.targets import checked_weights

_BUDGET = 20_000
_SMALLEST = 1e-12  # below this, one less a probability has lost its digits


def effects(model_or_study: Any, X: Any, columns: Any = None, *, sample_weight: Any = None) -> pl.DataFrame:
    """How the prediction moves with each column, as accumulated local effects.

    An effect is in the target's units, or in probability (calibrated, for a study). Of two classes it is
    for a study's positive class, or an estimator's second. A classifier that has no probabilities gives
    the share of rows that get the class. Each column's effects average 0 over the rows.

    Args:
        model_or_study: A fitted estimator, or a study.
        X: The rows to average over, such as the training table. For a study it may be a path.
        columns: A column, or a list of them, by name or position. By default, all of the model's but text.
        sample_weight: A weight for each row. A study takes its own weight column, if `X` has it.

    Returns:
        A frame with `column`; `value`, as text, or null for the missing value; `effect`; `rows`, the
        number of rows nearest to that value; and `class` for three classes or more, or `quantile` for
        several quantiles. With an exposure, effects are on the rate.

    Examples:
        >>> import polars as pl
        >>> import glassfit as gf
        >>> X = pl.DataFrame({"rooms": [1, 2, 3, 1, 2, 3], "floor": [0, 0, 0, 1, 1, 1]})
        >>> model = gf.LinearRegressor(alpha=0).fit(X, 50 * X["rooms"] + X["floor"])
        >>> found = gf.effects(model, X, "rooms")
        >>> found["value"].to_list(), [round(effect) for effect in found["effect"]]
        (['1', '2', '3'], [-50, 0, 50])
    """
    scorer = _scorer_of(model_or_study)
    schema = scorer.model.schema_
    wordy = schema.text_positions
    wanted = [at for at in range(len(schema.names)) if at not in wordy] if columns is None else columns
    wanted = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    positions = list(dict.fromkeys(schema.position(column, "columns") for column in wanted))
    if refused := [schema.names[at] for at in positions or wordy if at in wordy]:
        raise InputError(
            f"Column {listing(refused)} is text, which has no scale or levels to show an effect along. "
            f"gf.explain gives its contribution, and a study's report its strongest words."
        )
    if not positions:
        raise InputError("columns is empty. Leave it out to get every column.")
    if isinstance(model_or_study, Study):
        name = model_or_study._design.weight
        table, X = scorer.read_whole(X, [name] if name else [])
        if sample_weight is None and name in table.columns:
            sample_weight = weights_of(table, name, np.arange(table.height))
    found = column_effects(scorer, X, positions, sample_weight, _BUDGET)
    frames = (
        _frame(schema.columns[at], own, scorer.target) for at, own in zip(positions, found, strict=True)
    )
    return pl.concat(frames)


def _scorer_of(model: Any) -> Scorer:
    if isinstance(model, Study):
        return model._scorer()
    if not isinstance(model, Estimator):
        raise InputError(
            f"effects needs a fitted glassfit estimator or a study, not a {type(model).__name__}."
        )
    model._check_fitted()
    return Scorer.of_estimator(model)


def column_effects(
    scorer: Scorer, X: Any, positions: list[int], sample_weight: Any, budget: int
) -> list[ColumnEffect]:
    """The effects of some of the model's columns: with one output, or for many classes with one a class."""
    model, target, frame = scorer.model, scorer.target, open_frame(X)
    if not frame.n_rows:
        raise InputError("X has no rows to average the effects over.")
    weight = checked_weights(1.0 if sample_weight is None else sample_weight, frame.n_rows)
    if not weight.any():
        raise InputError("Every sample weight is zero; at least one must be positive.")

    def predict(rows: Frame) -> Floats:
        if target.task.is_regression:
            return target.transform.inverse(scorer.output(rows)).reshape(rows.n_rows, -1)
        if in_log_odds:
            return np.log(np.maximum(scorer.output(rows), _SMALLEST))
        with collecting_warnings():
            return np.asarray(model.predict(rows)[:, None] == target.task.classes, np.float64)

    in_log_odds = target.task.is_classification and model._has_probabilities
    local = LocalEffects(
        predict, model.schema_, frame, model._encode_table(frame), weight, budget, in_log_odds
    )
    outputs = slice(None) if target.positive is None else [target.positive]
    return [found._replace(effects=found.effects[:, outputs]) for found in map(local.of, positions)]


def value_names(column: Column, values: Floats) -> list[str | None]:
    """Encoded values in the user's terms; `None` for the missing one."""
    is_unseen = (values == UNSEEN) & (column.kind == "category")
    return [
        None if np.isnan(value) else "(unseen)" if unseen else column.show(value)
        for value, unseen in zip(values.tolist(), is_unseen, strict=True)
    ]


def _frame(column: Column, found: ColumnEffect, target: Target) -> pl.DataFrame:
    n_values, n_outputs = found.effects.shape
    frame = pl.DataFrame(
        {
            "column": column.name,
            "value": pl.Series(value_names(column, found.values) * n_outputs, dtype=pl.String),
            "effect": found.effects.T.ravel(),
            "rows": np.tile(found.rows, n_outputs),
        }
    )
    if n_outputs == 1:
        return frame
    if target.task.is_regression:
        return frame.with_columns(quantile=np.repeat(target.task.loss._quantiles, n_values))
    return frame.with_columns(target.labels(np.arange(n_outputs).repeat(n_values), "class"))
