"""Log loss. The target is a class's position among the sorted labels, as a float."""

from dataclasses import dataclass

import numpy as np

from glassfit.losses.base import Loss
from glassfit.losses.links import sigmoid, softmax
from glassfit.losses.passes import BINARY_PASS, MULTINOMIAL_PASS, binary_pass, multinomial_pass, work_size
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.storable import storable
from glassfit.runtime.sums import exact_sum

SMALLEST_PROBABILITY = 1e-15


def class_totals(y: Floats, weight: Floats | None, n_classes: int) -> Floats:
    """Each class's weight, with no dependence on the order of the rows."""
    if weight is None:
        return np.bincount(y.astype(np.intp), minlength=n_classes).astype(np.float64)
    return np.array([float(exact_sum(weight[y == label])) for label in range(n_classes)])


def log_losses(y: Floats, probabilities: Floats) -> Floats:
    return -np.log(np.clip(probabilities[np.arange(len(y)), y.astype(np.intp)], SMALLEST_PROBABILITY, 1))


class ClassLoss(Loss):
    """Its predictions are probabilities, with a column for each class even where there are two."""

    _fits_from_sums = True

    def _row_losses(self, y: Floats, predicted: Floats) -> Floats:
        return log_losses(y, predicted)

    def _residuals(self, y: Floats, predicted: Floats) -> Floats:
        return np.asarray(np.eye(predicted.shape[1])[y.astype(np.intp)] - predicted)

    def _baseline(self, y: Floats, weight: Floats | None) -> Floats:
        totals = np.bincount(y.astype(np.intp), weight, max(2, self.n_outputs))
        return np.asarray(totals / totals.sum())


@storable("losses.BinaryLogLoss")
@dataclass(frozen=True)
class BinaryLogLoss(ClassLoss):
    """log(1 + e^F) - y F. Its pseudo-residual is y - p, with p = 1 / (1 + e^-F)."""

    name = "log_loss"
    domain = "0 or 1: the first class or the second"
    raw_score = "the log odds of the second class"
    differentiated = "log(1 + e^F) - y F, by the raw score F and not by the probability"
    link = "logit"
    _pass = BINARY_PASS

    def value(self, y: Floats, raw: Floats) -> Floats:
        value: Floats = np.logaddexp(0, raw) - y * raw
        return value

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return sigmoid(raw) - y

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        return sigmoid(raw) * sigmoid(-raw)

    def accepts(self, y: Floats) -> Flags:
        return np.isin(y, (0, 1))

    def best_constant(self, y: Floats, weight: Floats | None = None) -> Floats:
        return np.diff(np.log(class_totals(y, weight, 2)))

    def _evaluate(self, y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, stop: int) -> float:
        rows = slice(start, stop)
        return binary_pass(y[rows], raw[0, rows], weight[rows], out[0, rows], np.empty(stop - start))


@storable("losses.MultinomialLogLoss")
@dataclass(frozen=True)
class MultinomialLogLoss(ClassLoss):
    """log(sum_k e^F_k) - F_y, with a raw score F_k for each class.

    Args:
        n_outputs: The number of classes.
    """

    n_outputs: int = 3
    name = "log_loss"
    domain = "a class's position: 0, 1, 2, ..."
    raw_score = (
        "one score a class, which softmax turns into probabilities; only their differences matter, "
        "and the starting scores are centred to sum to zero"
    )
    differentiated = (
        "log(sum_k e^F_k) - F_y, by each class's raw score; the hessian is the diagonal p (1 - p)"
    )
    link = "softmax"
    _pass = MULTINOMIAL_PASS

    def value(self, y: Floats, raw: Floats) -> Floats:
        shifted = raw - raw.max(axis=1, keepdims=True)
        value: Floats = np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(y)), y.astype(np.intp)]
        return value

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        gradient: Floats = softmax(raw) - (y[:, None] == np.arange(self.n_outputs))
        return gradient

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        probability = softmax(raw)
        return probability * (1 - probability)

    def accepts(self, y: Floats) -> Flags:
        return np.isin(y, np.arange(self.n_outputs))

    def best_constant(self, y: Floats, weight: Floats | None = None) -> Floats:
        scores = np.log(class_totals(y, weight, self.n_outputs))
        centred: Floats = scores - scores.mean()
        return centred

    def _evaluate(self, y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, stop: int) -> float:
        work = np.empty(work_size(self.n_outputs, stop - start))
        return multinomial_pass(y[start:stop], raw, weight[start:stop], out, start, work)


@dataclass(frozen=True)
class ZeroOneLoss(ClassLoss):
    """1 for a wrong class. It has no slope to fit by, and judges a classifier that gives no probabilities."""

    n_outputs: int = 2

    name = "error_rate"

    def value(self, y: Floats, raw: Floats) -> Floats:
        return np.asarray(raw.argmax(axis=1) != y, np.float64)

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return np.zeros_like(raw)

    _row_losses = Loss._row_losses
