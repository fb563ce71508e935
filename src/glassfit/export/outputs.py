"""The whole graph: inputs, the estimator, and what a study adds to its predictions."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, helper
from sklearn.base import is_classifier, is_regressor

from glassfit.estimators.base import Estimator
from glassfit.estimators.task import UNSEEN_CLASS
from glassfit.export import estimators
from glassfit.export.builder import BOOL, DOUBLE, STRING, Graph, Value
from glassfit.export.inputs import encoded, input_names
from glassfit.losses.classification import SMALLEST_PROBABILITY
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.keywords import keyword
from glassfit.study.data.target import LARGEST_LOG, Transform
from glassfit.study.postprocess.calibration import Calibration
from glassfit.study.postprocess.conformal import Intervals
from glassfit.study.postprocess.quantiles import QuantileCalibration
from glassfit.study.serving.scoring import Scorer
from glassfit.study.study import Study


def build(model: Any) -> ModelProto:
    estimator = model.model if isinstance(model, Study) else model
    if not isinstance(estimator, Estimator) or not (is_classifier(estimator) or is_regressor(estimator)):
        raise InputError(
            f"Cannot export a {type(estimator).__name__}: it is not a glassfit regressor or classifier."
        )
    estimator._check_fitted()
    if texts := [estimator.schema_.names[at] for at in estimator.schema_.text_positions]:
        raise InputError(
            f"Cannot export a model that learns from the text in {listing(texts)}: ONNX has no standard "
            f"way to split it into words. Fit with text_features=[], "
            f"or a study with {keyword('text', 'none')}."
        )
    scorer = model._scorer() if isinstance(model, Study) else Scorer.of_estimator(estimator)
    graph = Graph([*input_names(estimator.schema_), *filter(None, [scorer.target.exposure])])
    values = encoded(graph, scorer.schema)
    metadata = {"columns": json.dumps(estimator.schema_.names)}
    if scorer.target.task.is_regression:
        _regression(values, scorer, isinstance(model, Study))
        if estimator._quantiles:
            metadata["quantiles"] = json.dumps(estimator._quantiles)
    else:
        _classification(values, scorer, by_probability=isinstance(model, Study))
        metadata["classes"] = json.dumps(scorer.target.task.labels, default=str)
    if isinstance(model, Study):
        metadata |= {"target": model.target, "verdict": model.verdict}
    return graph.model(type(estimator).__name__, metadata)


def _regression(values: Value, scorer: Scorer, is_study: bool) -> None:
    """A study's outputs are the columns of its `predict`; an estimator has one, for a unit of exposure."""
    graph, target, fitted = values.graph, scorer.target, estimators.numbers(values, scorer.model)
    if not is_study:
        graph.output("prediction", fitted, DOUBLE, len(scorer.model._quantiles) or None)
        return
    n_outputs = target.task.loss.n_outputs
    columns = fitted if scorer.model._quantiles else fitted.as_column()
    if isinstance(scorer.calibration, QuantileCalibration):
        columns = _calibrated_quantiles(columns, scorer.calibration)
    exposure = None
    if target.exposure:
        exposure = graph.input(target.exposure, DOUBLE, None, "The row's exposure, above zero.")
        exposure = exposure.op("Greater", 0.0).choose(exposure, np.nan)  # a graph cannot refuse a row
    outputs = target.number_columns([columns.columns(at) for at in range(n_outputs)], exposure)
    if scorer.intervals is not None:
        outputs["lower"], outputs["upper"] = _interval(outputs["prediction"], scorer.intervals)
    for name, own in outputs.items():
        graph.output(name, _in_users_units(own, target.transform), DOUBLE)


def _calibrated_quantiles(columns: Value, calibration: QuantileCalibration) -> Value:
    """As `QuantileCalibration.apply`."""
    n_quantiles = len(calibration.offsets)
    scales = columns.columns([n_quantiles - 1]) - columns.columns([0]) + float(calibration.least_scale)
    moved = (columns + scales * calibration.offsets).sorted_rows(n_quantiles)
    return moved if calibration.floor is None else moved.op("Max", float(calibration.floor))


def _interval(predicted: Value, intervals: Intervals) -> tuple[Value, Value]:
    """As `Intervals.around`. The broken line through the knots is a sum of ramps."""
    knots = intervals.knots

    def interpolated(widths: Floats) -> Value | float:
        if len(knots) == 1:
            return float(widths[0])
        ramps = predicted.as_column().between(knots[:-1], knots[1:]) - knots[:-1]
        return (ramps * (np.diff(widths) / np.maximum(np.diff(knots), 1e-300))).row_sums() + float(widths[0])

    lower = predicted - interpolated(intervals.widths_below)
    if intervals.floor is not None:
        lower = lower.op("Max", predicted.op("Min", float(intervals.floor)))
    return lower, predicted + interpolated(intervals.widths)


def _in_users_units(fitted: Value, transform: Transform) -> Value:
    if transform.kind == "identity":
        return fitted
    grown = fitted.between(-LARGEST_LOG, LARGEST_LOG).op("Exp")
    return grown if transform.kind == "log" else grown - 1.0


def _classification(values: Value, scorer: Scorer, by_probability: bool) -> None:
    graph, (scores, probabilities) = values.graph, estimators.classes(values, scorer.model)
    review, classes = None, scorer.target.task.classes
    if by_probability and probabilities is not None:
        scores = probabilities = _calibrated(probabilities, scorer)
        if scorer.policy is not None:
            scores = (probabilities @ scorer.policy.costs.astype(np.float64)).op("Neg")
            if scorer.policy.review_cost is not None:
                review = scores.op("ReduceMax", [1], keepdims=0).op("Less", -float(scorer.policy.review_cost))
    labels = _labels(classes)
    kind = STRING if labels.dtype == object else helper.np_dtype_to_tensor_dtype(labels.dtype)
    graph.output("prediction", scores.op("ArgMax", axis=1, keepdims=0).look_up(labels), kind)
    if probabilities is None:
        graph.output("scores", scores, DOUBLE, len(classes))
    else:
        graph.output("probabilities", probabilities, DOUBLE, len(classes))
    if review is not None:
        graph.output("review", review, BOOL)


def _calibrated(probabilities: Value, scorer: Scorer) -> Value:
    """As `Scorer.output`: a probability for each of the study's classes, then its calibration."""
    known, names = scorer.model._task.class_names, scorer.target.task.class_names
    if known != names:
        placed = np.array([[float(label == name) for name in names] for label in known])
        widened = probabilities @ placed + UNSEEN_CLASS * (1 - placed.sum(axis=0))
        probabilities = widened / widened.row_sums(keepdims=True)
    if not isinstance(scorer.calibration, Calibration):
        return probabilities
    logs = probabilities.op("Max", SMALLEST_PROBABILITY).op("Log")
    return (logs * float(scorer.calibration.slope) + scorer.calibration.offsets).op("Softmax", axis=1)


def _labels(classes: NDArray[Any]) -> NDArray[Any]:
    wide = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64}.get(classes.dtype.kind)
    return classes.astype(wide) if wide else np.array([str(label) for label in classes.tolist()], object)
