"""What each estimator predicts, as ONNX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from glassfit.engines.kernel.ridge.calibration import RidgeCalibration
from glassfit.engines.kernel.svm.pairs import PairCalibration
from glassfit.estimators.base import Estimator
from glassfit.estimators.families import (
    BLEND,
    BOOSTING,
    GAUSSIAN_PROCESS,
    KERNEL_RIDGE,
    LINEAR,
    PERCEPTRON,
    SVM,
    Family,
)
from glassfit.export.builder import Value
from glassfit.export.forest import forest_scores
from glassfit.export.kernel import kernel_scores, ridge_log_odds, ridge_probabilities
from glassfit.export.linear import linear_scores
from glassfit.export.pairs import pair_probabilities, voted_scores
from glassfit.runtime.errors import InputError


class Classified(NamedTuple):
    """`scores` has a column a class, and the highest is the prediction."""

    scores: Value
    probabilities: Value | None


# From encoded rows and an estimator's `model_` to raw scores, as (row, output).
_SCORES: dict[Family, Callable[[Value, Any], Value]] = {LINEAR: linear_scores, BOOSTING: forest_scores}
_SCORES |= dict.fromkeys((KERNEL_RIDGE, SVM, PERCEPTRON, GAUSSIAN_PROCESS), kernel_scores)


def _raw(values: Value, estimator: Estimator) -> Value:
    if not estimator._family.can_export:
        raise InputError(f"Cannot export a {type(estimator).__name__}.")
    if "base_margin" in estimator.trace_.details:
        raise InputError("Cannot export a model fitted with base_margin: the graph has no input for it.")
    if estimator._family is BLEND:
        parts: list[Value] = [_in_order(values, own) * weight for weight, own in estimator.model_.weighted]
        return sum(parts[1:], parts[0])
    raw = _SCORES[estimator._family](values, estimator.model_)
    if estimator._family is KERNEL_RIDGE and estimator._link != "identity":
        return ridge_log_odds(raw, estimator.model_.extra, estimator._task.name == "binary")
    return raw


def _in_order(values: Value, estimator: Estimator) -> Value:
    """The raw scores, sorted if they are quantiles."""
    raw = _raw(values, estimator)
    return raw.sorted_rows(len(estimator._quantiles)) if estimator._quantiles else raw


def numbers(values: Value, estimator: Estimator) -> Value:
    """A regressor's predictions, for one unit of any exposure. Quantiles are (row, quantile)."""
    if estimator._quantiles:
        return _in_order(values, estimator)
    raw, link = _raw(values, estimator).columns(0), estimator._link
    if link == "logit":
        return _both_sides(raw.as_column(), 0.5).op("Softmax", axis=1).columns(1)
    return raw.op("Exp") if link == "log" else raw


def classes(values: Value, estimator: Estimator) -> Classified:
    raw, model, is_binary = _raw(values, estimator), estimator.model_, estimator._task.name == "binary"
    if estimator._link != "identity":
        scores = _both_sides(raw, 0.5) if is_binary else raw
        return Classified(scores, scores.op("Softmax", axis=1))
    n_classes, by_pairs = estimator._task.n_classes, estimator._family is SVM
    scores = _both_sides(raw, 1.0) if is_binary else voted_scores(raw, n_classes) if by_pairs else raw
    if isinstance(model.extra, PairCalibration):
        return Classified(scores, pair_probabilities(raw, scores, model.extra, n_classes))
    if isinstance(model.extra, RidgeCalibration):
        return Classified(scores, ridge_probabilities(scores, model.extra))
    return Classified(scores, None)


def _both_sides(score: Value, factor: float) -> Value:
    return score * np.array([-factor, factor])
