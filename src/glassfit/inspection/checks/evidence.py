"""Building a `Case`: the caller's rows as arrays, and the model's scores on them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glassfit.estimators.base import TARGET_KEY, Estimator
from glassfit.estimators.objective import check_domain
from glassfit.estimators.training import class_factors, open_target, target_name, vector_digest
from glassfit.inspection.checks.case import Case, Curve
from glassfit.inspection.checks.refit import as_predicted, folds_of, frame_of, loss_on, predict, refit
from glassfit.runtime.errors import InputError, collecting_warnings
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.frames import frame_of_cells, open_column, open_frame, warn_of_misalignment
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.summary import summarize
from glassfit.tables.targets import read_exposure, read_weights

_FIVE_FOLD_ROWS, _EVERY_FOLD_ROWS = 1000, 10_000
_CURVE_ROWS = 2000
_CURVE_POINTS = 50


def open_case(
    model: Estimator, X: Any, y: Any, sample_weight: Any, name: str | None = None, exposure: Any = None
) -> Case:
    """The rows of positive weight, encoded as the model encodes them."""
    model._check_fitted()
    frame, name = open_frame(X), name or target_name(y)
    if frame.n_rows == 0:
        raise InputError("The table is empty: there are no rows to check.")
    warn_of_misalignment(frame, y=y, sample_weight=sample_weight, exposure=exposure)
    cells = open_target(y, frame.n_rows, "diagnose")
    weight, rows, _ = read_weights(sample_weight, frame.n_rows)
    values = model._encode_table(frame) if rows is None else model._encode_table(frame)[rows]
    schema, values = model.schema_.with_whole_texts(frame, values, rows)
    task = replace(model._task, own_loss=model._metric) if model._task.is_regression else model._task
    metadata = RowMetadata(
        task.encode(cells, name, rows), weight, exposure=read_exposure(exposure, frame.n_rows, rows)
    )
    check_domain(model._metric, metadata.target, rows)
    rows = np.arange(len(metadata)) if rows is None else rows
    case = Case(schema, values, metadata, rows, task, model._metric, name, model)
    if (class_weight := model._parameters().get("class_weight")) is None:
        return case
    labels = case.target.astype(np.intp)
    factors = class_factors(
        class_weight, task.labels, np.bincount(labels, case.weight, task.n_classes).clip(1)
    )
    return replace(
        case, metadata=replace(metadata, weight=case.weight * factors[labels]), class_factors=factors
    )


def with_slices(case: Case, slices: Mapping[str, Any]) -> Case:
    encoded = []
    for name, series in slices.items():
        schema, values, _ = learn_schema(frame_of_cells([name], [open_column(series, name)[0]]))
        encoded.append((schema.columns[0], values[case.rows, 0]))
    return replace(case, slices=tuple(encoded))


def is_training_data(model: Estimator, case: Case) -> bool:
    if len(case) != model.trace_.n_rows:
        return False
    digests = {
        **case.schema.fingerprint(summarize(case.values)),
        **case.schema.text_fingerprint(case.schema.texts(frame_of(case))),
        TARGET_KEY: vector_digest(case.metadata.target),
    }
    return digests.items() <= model.trace_.fingerprint.items()


def with_training_scores(model: Estimator, case: Case) -> Case:
    """For the rows that the model learned from."""
    sample = case.sample(_CURVE_ROWS)
    # Rescaled by the constant's loss on all rows, which cancels most of the sampling error.
    constant, whole = sample.constant_loss, case.constant_loss
    train_loss = loss_on(model, sample) * (whole / constant if constant > 0 else 1.0)
    return replace(case, train_loss=train_loss, curve=_traced_curve(model))


def with_held_out_scores(model: Estimator, case: Case) -> Case:
    trace = model.trace_
    comparable = trace.loss.get("name") in (case.metric.name, case.metric._label.replace(" ", "_"))
    at_best = trace.history["train_loss"][trace.history["step"] == trace.best_step]
    return replace(
        case,
        predicted=predict(model, case),
        train_loss=float(at_best[0]) * _trace_factor(case) if comparable and len(at_best) else None,
        curve=_traced_curve(model) or _staged_curve(model, case),
        learned_from=False,
    )


def _trace_factor(case: Case) -> float:
    """A trace reports half of a deviance."""
    return 2.0 if case.is_noisy_by_nature else 1.0


def with_refitted_scores(model: Estimator, case: Case) -> Case:
    """Out-of-fold predictions. A larger table gets fewer folds, and a very large one a single holdout."""
    case.require_rows(10)
    n_folds = 5 if len(case) <= _FIVE_FOLD_ROWS else 3
    folds, curve = folds_of(case, n_folds), case.curve
    predicted = case.task.blank_predictions(len(case))
    for fold in np.unique(folds)[: n_folds if len(case) <= _EVERY_FOLD_ROWS else 1]:
        held = case.take(folds == fold)
        copy = refit(model, case.take(folds != fold))
        predicted[folds == fold] = predict(copy, held)
        if curve is None and len(held) >= 50:
            curve = _staged_curve(copy, held)
    return replace(case, predicted=predicted, curve=curve)


def _traced_curve(model: Estimator) -> Curve | None:
    history = model.trace_.history
    kept = np.flatnonzero(history["step"] == model.trace_.best_step)
    if "validation_loss" not in history or not len(kept) or np.isnan(history["validation_loss"][kept[0]]):
        return None
    return Curve(history["step"], history["train_loss"], history["validation_loss"], int(kept[0]))


def _staged_curve(model: Estimator, held: Case) -> Curve | None:
    """The validation curve of a model that was fitted without one, if it can predict stage by stage."""
    n_stages = model.trace_.best_step
    if not model._family.is_staged or n_stages < 2:
        return None
    sample, staged = held.sample(_CURVE_ROWS), getattr(model, f"staged_{held.task.method}")
    wanted = set(np.geomspace(1, n_stages, _CURVE_POINTS).round().tolist())
    with collecting_warnings():
        losses = {
            stage: sample.mean(sample.losses_of(as_predicted(model, sample, output))) / _trace_factor(held)
            for stage, output in enumerate(staged(frame_of(sample)), 1)
            if stage in wanted
        }
    history, steps = model.trace_.history, np.array(list(losses))
    train = np.interp(steps, history["step"], history["train_loss"])
    return Curve(steps, train, np.array(list(losses.values())), len(steps) - 1)
