"""Log loss. The target is a class's position among the sorted labels, as a float."""

from dataclasses import dataclass

import numpy as np

from glassfit.losses.base import Loss
from glassfit.losses.links import sigmoid, softmax
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.compile import inline, loop
from glassfit.runtime.elementary import exp, log
from glassfit.runtime.storable import storable
from glassfit.runtime.sums import exact_sum
from glassfit.runtime.vector import lane, load, put, splat

_TILE = 512


def class_totals(y: Floats, weight: Floats | None, n_classes: int) -> Floats:
    """Each class's weight, with no dependence on the order of the rows."""
    if weight is None:
        return np.bincount(y.astype(np.intp), minlength=n_classes).astype(np.float64)
    return np.array([float(exact_sum(weight[y == label])) for label in range(n_classes)])


@inline
def _weighted_total(values: Floats, weight: Floats) -> float:
    """Summed apart from the derivatives, so that those need no reordering to vectorise."""
    if len(weight):
        for i in range(len(values)):
            values[i] *= weight[i]
    size = len(values)
    while size > 1:
        half = size // 2
        size -= half
        upper = values[size:]
        for i in range(half):
            values[i] += upper[i]
    return values[0] if size else 0.0


@inline
def _sum_of_logs(values: Floats) -> float:
    """For values from 1 to 2. Products of 512 cannot overflow, and need only one logarithm."""
    total, whole = 0.0, len(values) & -16
    for first in range(0, whole, 8192):
        product = splat(1.0, 16)
        for at in range(first, min(whole, first + 8192), 16):
            product = product * load(values, at, 16)
        for k in range(16):
            total += log(lane(product, k))
    for at in range(whole, len(values)):
        total += log(values[at])
    return total


@loop
def _binary_pass(y: Floats, raw: Floats, weight: Floats, out: Floats, values: Floats) -> float:
    for i in range(len(y)):
        odds = exp(-abs(raw[i]))
        likelier = 1.0 / (1.0 + odds)
        rarer = odds * likelier
        put(out, 2 * i, (1.0 - y[i]) - rarer if raw[i] >= 0 else rarer - y[i])
        put(out, 2 * i + 1, likelier * rarer)
        values[i] = 1.0 + odds
    logs = 0.0 if len(weight) else _sum_of_logs(values)
    for i in range(len(y)):
        values[i] = (log(values[i]) if len(weight) else 0.0) + (
            (raw[i] if raw[i] > 0 else 0.0) - y[i] * raw[i]
        )
    return logs + _weighted_total(values, weight)


@loop
def _multinomial_pass(y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, work: Floats) -> float:
    """One tile of rows from `start`, class by class, so that every inner loop runs along the rows."""
    n_classes, n = len(raw), len(y)
    top, total, values = work[n_classes, :n], work[n_classes + 1, :n], work[n_classes + 2, :n]
    for i in range(n):
        top[i], total[i] = -np.inf, 0.0
    for k in range(n_classes):
        scores = raw[k, start:]
        for i in range(n):
            top[i] = scores[i] if scores[i] > top[i] else top[i]
    for k in range(n_classes):
        scores, odds = raw[k, start:], work[k]
        for i in range(n):
            odds[i] = exp(scores[i] - top[i])
            total[i] += odds[i]
    for i in range(n):
        values[i] = log(total[i]) + top[i]
        total[i] = 1.0 / total[i]
    for i in range(n):
        values[i] -= raw[int(y[i]), start + i]
    for k in range(n_classes):
        odds, derivatives = work[k], out[k, start:]
        for i in range(n):
            probability = odds[i] * total[i]
            put(derivatives, 2 * i, probability - (1.0 if y[i] == k else 0.0))
            put(derivatives, 2 * i + 1, probability * (1.0 - probability))
    return _weighted_total(values, weight)


@loop
def _multinomial_tiles(
    y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, work: Floats
) -> float:
    total = 0.0
    for at in range(0, len(y), _TILE):
        total += _multinomial_pass(y[at : at + _TILE], raw, weight[at : at + _TILE], out, start + at, work)
    return total


@storable("losses.BinaryLogLoss")
@dataclass(frozen=True)
class BinaryLogLoss(Loss):
    """log(1 + e^F) - y F. Its pseudo-residual is y - p, with p = 1 / (1 + e^-F)."""

    name = "log_loss"
    domain = "0 or 1: the first class or the second"
    raw_score = "the log odds of the second class"
    differentiated = "log(1 + e^F) - y F, by the raw score F and not by the probability"
    link = "logit"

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
        return _binary_pass(y[rows], raw[0, rows], weight[rows], out[0, rows], np.empty(stop - start))


@storable("losses.MultinomialLogLoss")
@dataclass(frozen=True)
class MultinomialLogLoss(Loss):
    """log(sum_k e^F_k) - F_y, with a raw score for each of `n_outputs` classes."""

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
        work = np.empty((self.n_outputs + 3, _TILE))
        return _multinomial_tiles(y[start:stop], raw, weight[start:stop], out, start, work)


def log_loss_for(n_classes: int) -> Loss:
    return BinaryLogLoss() if n_classes == 2 else MultinomialLogLoss(n_classes)
