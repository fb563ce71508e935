"""What each estimator predicts, as ONNX."""

from typing import Any, NamedTuple

import numpy as np

from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.kernel.ridge.calibration import RidgeCalibration
from glassfit.engines.kernel.svm.pairs import PairCalibration
from glassfit.estimators.kernel.base import KernelModel
from glassfit.estimators.kernel.svm import SVMClassifier
from glassfit.estimators.linear.model import LinearModel
from glassfit.export.builder import Value
from glassfit.export.forest import forest_scores
from glassfit.export.kernel import kernel_scores, ridge_probabilities
from glassfit.export.linear import linear_scores
from glassfit.export.pairs import pair_probabilities, voted_scores
from glassfit.runtime.errors import InputError


class Classified(NamedTuple):
    """`scores` has a column a class, and the highest is the prediction."""

    scores: Value
    probabilities: Value | None


def _raw(values: Value, estimator: Any) -> Value:
    """(row, output)"""
    match model := estimator.model_:
        case LinearModel():
            return linear_scores(values, model)
        case Forest(fitted_with_margin=True):
            raise InputError("Cannot export a model fitted with base_margin: the graph has no input for it.")
        case Forest():
            return forest_scores(values, model)
        case KernelModel():
            return kernel_scores(values, model)
    raise InputError(f"Cannot export a {type(estimator).__name__}.")


def numbers(values: Value, estimator: Any) -> Value:
    """A regressor's predictions."""
    raw = _raw(values, estimator).columns(0)
    link = estimator.model_.link if isinstance(estimator.model_, Forest) else "identity"
    if link == "logit":
        return _both_sides(raw.as_column(), 0.5).op("Softmax", axis=1).columns(1)
    return raw.op("Exp") if link == "log" else raw


def classes(values: Value, estimator: Any) -> Classified:
    raw, model, is_binary = _raw(values, estimator), estimator.model_, len(estimator.classes_) == 2
    if not isinstance(model, KernelModel):
        scores = _both_sides(raw, 0.5) if is_binary else raw
        return Classified(scores, scores.op("Softmax", axis=1))
    n_classes, by_pairs = len(estimator.classes_), isinstance(estimator, SVMClassifier)
    scores = _both_sides(raw, 1.0) if is_binary else voted_scores(raw, n_classes) if by_pairs else raw
    if isinstance(model.extra, PairCalibration):
        return Classified(scores, pair_probabilities(raw, scores, model.extra, n_classes))
    if isinstance(model.extra, RidgeCalibration):
        return Classified(scores, ridge_probabilities(scores, model.extra))
    return Classified(scores, None)


def _both_sides(score: Value, factor: float) -> Value:
    return score * np.array([-factor, factor])
