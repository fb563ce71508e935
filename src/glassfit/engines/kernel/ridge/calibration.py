"""Probabilities from held-out scores. Both calibrations rise with the score."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from glassfit.engines.kernel.ridge.held_out import HeldOutScores
from glassfit.losses.links import sigmoid, softmax
from glassfit.runtime.arrays import Floats
from glassfit.runtime.storable import require, storable

_SOFTNESSES = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 1.0)
_LEAST_SLOPE = 1e-3

# A convex function's value, gradient and hessian at a point.
Derivatives = Callable[[Floats], tuple[float, Floats, Floats]]


@storable("RidgeCalibration")
@dataclass(frozen=True)
class RidgeCalibration:
    """p is in proportion to softplus(share / softness)^slope, where share = (1 + score) / 2.

    Least squares on targets of -1 and 1 already estimates 2p - 1, but may stray past either end. The
    softplus bends it back; a large softness makes this a softmax of the scores.
    """

    slope: float
    softness: float

    def __post_init__(self) -> None:
        require(0 < self.slope < np.inf and 0 < self.softness < np.inf, "the calibration rises")

    def probabilities(self, scores: Floats) -> Floats:
        return softmax(self._logs(scores))

    def log_odds(self, scores: Floats) -> Floats:
        """The raw scores that a logistic model would have for these probabilities, as (row, output)."""
        logs = self._logs(scores)
        return np.diff(logs, axis=1) if scores.shape[1] == 1 else logs

    def _logs(self, scores: Floats) -> Floats:
        return self.slope * _log_shares(_class_scores(scores), self.softness)


def _class_scores(scores: Floats) -> Floats:
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


def _log_shares(scores: Floats, softness: float) -> Floats:
    x = (1 + scores) / (2 * softness)
    return np.where(x < -30, x, np.log(np.logaddexp(0.0, np.maximum(x, -30))))


def calibrate_ridge(held_out: HeldOutScores) -> RidgeCalibration:
    scores, weight = _class_scores(held_out.scores), held_out.weight
    truth = _class_scores(held_out.targets) > 0
    # Label smoothing worth one row, so that scores that are never wrong do not give certainty.
    smoothing = 1 / (weight.sum() + 1)
    smoothed = truth * (1 - smoothing) + smoothing / truth.shape[1]
    fits = []
    for softness in _SOFTNESSES:
        loss = partial(_softmax_loss, _log_shares(scores, softness), smoothed, weight / weight.sum())
        [slope] = _minimise(loss, np.ones(1))
        slope = max(float(slope), _LEAST_SLOPE)
        fits.append((round(loss(np.array([slope]))[0], 12), slope, softness))
    return RidgeCalibration(*min(fits, key=lambda fit: fit[0])[1:])


def _softmax_loss(
    logs: Floats, smoothed: Floats, weight: Floats, slope: Floats
) -> tuple[float, Floats, Floats]:
    raw = slope[0] * logs
    raw -= raw.max(axis=1, keepdims=True)
    odds = np.exp(raw)
    total = odds.sum(axis=1)
    mean = (odds * logs).sum(axis=1) / total
    variance = (odds * (logs - mean[:, None]) ** 2).sum(axis=1) / total
    value = weight @ (np.log(total) - (smoothed * raw).sum(axis=1))
    gradient = weight @ (mean - (smoothed * logs).sum(axis=1))
    return float(value), np.array([gradient]), np.array([[weight @ variance]])


def fit_sigmoid(scores: Floats, signs: Floats, weight: Floats) -> Floats:
    """Platt's slope and offset for the log odds of sign +1, with his smoothed targets."""
    positive, negative = weight[signs > 0].sum(), weight[signs < 0].sum()
    smoothed = np.where(signs > 0, (positive + 1) / (positive + 2), 1 / (negative + 2))
    terms, weight = np.column_stack([scores, np.ones(len(scores))]), weight / weight.sum()

    def loss(line: Floats) -> tuple[float, Floats, Floats]:
        raw = terms @ line
        p = sigmoid(raw)
        value = float(weight @ (np.logaddexp(0.0, raw) - smoothed * raw))
        return value, (weight * (p - smoothed)) @ terms, terms.T * (weight * p * (1 - p)) @ terms

    flat = np.array([_LEAST_SLOPE, np.log((positive + 1) / (negative + 1))])
    line = _minimise(loss, flat)
    return line if line[0] > _LEAST_SLOPE else flat


def _minimise(function: Derivatives, point: Floats) -> Floats:
    """Newton's method, halving any step that does not descend."""
    value, gradient, hessian = function(point)
    for _ in range(50):
        step = np.linalg.solve(hessian + 1e-12 * np.eye(len(point)), gradient)
        if step @ gradient < 1e-13:
            return np.asarray(point - step) if np.abs(step).max() < 1e-3 else point
        while (attempt := function(point - step))[0] > value and np.abs(step).max() > 1e-12:
            step = step / 2
        point, (value, gradient, hessian) = point - step, attempt
    return point
