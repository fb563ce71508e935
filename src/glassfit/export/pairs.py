"""An SVM's margins, one for each pair of classes, as class scores and probabilities in ONNX."""

import numpy as np

from glassfit.engines.kernel.svm.pairs import LEAD, PairCalibration
from glassfit.export.builder import DOUBLE, Value
from glassfit.runtime.arrays import Floats


def _sides(n_classes: int) -> tuple[Floats, Floats]:
    """(pair, class): 1 at each pair's first class, and 1 at its second."""
    first, second = np.triu_indices(n_classes, 1)
    return np.eye(n_classes)[first], np.eye(n_classes)[second]


def voted_scores(margins: Value, n_classes: int) -> Value:
    """As `pairs.class_scores`."""
    first, second = _sides(n_classes)
    votes: Value = margins.op("GreaterOrEqual", 0.0).cast(DOUBLE) @ (first - second) + second.sum(axis=0)
    sums = margins @ (first - second)
    return votes + sums / ((sums.op("Abs") + 1.0) * 3.0)


def pair_probabilities(margins: Value, scores: Value, calibration: PairCalibration, n_classes: int) -> Value:
    """As `PairCalibration.probabilities`."""
    log_odds = margins * calibration.slopes + calibration.offsets
    if n_classes == 2:
        ahead, behind = log_odds.op("Max", (margins + 1.0) * LEAD), log_odds.op("Min", (margins - 1.0) * LEAD)
        agreeing = margins.op("Greater", 0.0).choose(ahead, behind)
        return (agreeing * np.array([-0.5, 0.5])).op("Softmax", axis=1)
    first, second = _sides(n_classes)
    bounded = log_odds.between(-300.0, 300.0)
    logs = (bounded.op("Neg").op("Exp") @ first + bounded.op("Exp") @ second + 1.0).op("Log").op("Neg")
    is_winner = scores.op("ArgMax", axis=1, keepdims=1).op("Equal", np.arange(n_classes))
    best_other = is_winner.choose(-np.inf, logs).op("ReduceMax", [1], keepdims=1)
    return is_winner.choose(logs.op("Max", best_other + LEAD), logs).op("Softmax", axis=1)
