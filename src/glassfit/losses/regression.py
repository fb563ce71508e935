"""Losses for a numeric target. `F` is the raw score and `r = y - F` the residual."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from glassfit.losses.averages import lower_quantiles, weighted_mean, weighted_quantile
from glassfit.losses.base import Chosen, Loss, Parameters
from glassfit.losses.passes import (
    LOG_MEAN_PASS,
    PINBALL_PASS,
    SQUARED_PASS,
    log_mean_pass,
    log_mean_steps,
    pinball_pass,
    squared_pass,
)
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.jit.compile import summing_loop
from glassfit.runtime.storable import storable

LossClass = TypeVar("LossClass", bound=type[Loss])

REGRESSION_LOSSES: dict[str, type[Loss]] = {}

_LEAST_MEAN = 1e-100


def regression_loss(cls: LossClass) -> LossClass:
    """Register a dataclass of a loss, so that estimators take its name and model files can hold it."""
    REGRESSION_LOSSES[cls.name] = cls
    return storable(f"losses.{cls.__name__}")(cls)


@regression_loss
@dataclass(frozen=True)
class SquaredError(Loss):
    """(y - F)^2 / 2 for the raw score F, reported as the mean squared error. It predicts the mean."""

    name = "squared_error"
    raw_score = "the predicted mean"
    differentiated = "(y - F)^2 / 2, by the raw score F; the reported loss is the MSE"
    report_factor = 2.0
    _metric_name = "rmse"
    _pass = SQUARED_PASS
    _fits_from_sums = True

    def value(self, y: Floats, raw: Floats) -> Floats:
        return (y - raw) ** 2 / 2

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return raw - y

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        return np.ones_like(raw)

    def best_constant(self, y: Floats, weight: Floats | None = None) -> Floats:
        return np.array([weighted_mean(y, weight)])

    def _baseline(self, y: Floats, weight: Floats | None) -> Floats:
        return np.asarray(np.average(y, weights=weight))

    def _evaluate(self, y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, stop: int) -> float:
        return squared_pass(y[start:stop], raw[0, start:stop], weight[start:stop], out[0, start:stop])


class KinkedLoss(Loss):
    """Linear far from the target. Trees split on its gradient alone, and each leaf finds its optimum."""

    def _curvature(self, y: Floats, raw: Floats) -> Floats:
        return np.ones_like(raw)


class PinballLoss(KinkedLoss):
    """A loss whose best prediction is a quantile of the target."""

    quantile: float
    _pass = PINBALL_PASS

    @property
    def _pass_parameters(self) -> Floats:
        return self.gradient(np.zeros(2), np.array([1.0, -1.0]))[None]

    def _evaluate(self, y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, stop: int) -> float:
        rows = slice(start, stop)
        return pinball_pass(y[rows], raw[0, rows], weight[rows], out[0, rows], self._pass_parameters)

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        return np.zeros_like(raw)

    def best_constant(self, y: Floats, weight: Floats | None = None) -> Floats:
        return np.array([weighted_quantile(y, weight, self.quantile)])

    @property
    def _metric(self) -> Loss:
        return AbsoluteError() if self.quantile == 0.5 else self

    def _residuals(self, y: Floats, predicted: Floats) -> Floats:
        return np.asarray(self.quantile - (y < predicted) - 0.5 * (y == predicted))

    def _baseline(self, y: Floats, weight: Floats | None) -> Floats:
        return lower_quantiles(y, weight, self.quantile)


@regression_loss
@dataclass(frozen=True)
class AbsoluteError(PinballLoss):
    """|y - F| for the raw score F. It predicts the median."""

    name = "absolute_error"
    raw_score = "the predicted median"
    differentiated = "|y - F|, by the raw score F; zero where y = F"
    quantile = 0.5
    _metric_name = "mae"

    def value(self, y: Floats, raw: Floats) -> Floats:
        return np.abs(y - raw)

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return np.sign(raw - y)


@summing_loop
def _huber_centre(y: Floats, weight: Floats, delta: float) -> float:
    """Newton's method from the median, 0, kept inside a shrinking bracket: the root is within `delta`."""
    low, high, centre = -delta, delta, 0.0
    for _ in range(60):
        slope, inside = 0.0, 0.0
        for i in range(len(y)):
            residual = y[i] - centre
            slope += weight[i] * (delta if residual > delta else -delta if residual < -delta else residual)
            inside += weight[i] if abs(residual) <= delta else 0.0
        if abs(slope) <= 1e-12 * delta * inside:
            break
        low, high = (centre, high) if slope > 0 else (low, centre)
        centre = centre + slope / inside if low < centre + slope / inside < high else (low + high) / 2
    return centre


@regression_loss
@dataclass(frozen=True)
class Huber(KinkedLoss):
    """r^2 / 2 for a residual r within `delta`, and linear beyond.

    Args:
        delta: Where the loss turns linear, in the target's units.
    """

    delta: float = 1.0
    name = "huber"
    raw_score = "the predicted centre, between mean and median"
    differentiated = "(y - F)^2 / 2 within delta, delta (|y - F| - delta / 2) beyond, by the raw score F"
    _metric = AbsoluteError()  # a model that is robust to outliers must not be judged by their squares
    _parameter_names = ("huber_delta",)

    @classmethod
    def _from_parameters(
        cls, parameters: Parameters, y: Floats, weight: Floats | None
    ) -> tuple[Loss, Chosen]:
        if parameters["huber_delta"] != "auto":
            return cls(float(parameters["huber_delta"])), {}
        misses = np.abs(y - weighted_quantile(y, weight, 0.5))
        delta = weighted_quantile(misses, weight, 0.5) or weighted_mean(misses, weight) or 1.0
        return cls(delta), {"huber_delta": (delta, "the target's typical distance from its median")}

    def __post_init__(self) -> None:
        if not 0 < self.delta < np.inf:
            raise InputError(f"The Huber loss needs a positive delta, not {self.delta!r}.")

    def value(self, y: Floats, raw: Floats) -> Floats:
        slope = self.gradient(y, raw)
        return slope * (raw - y - slope / 2)

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return np.clip(raw - y, -self.delta, self.delta)

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        return (np.abs(y - raw) <= self.delta).astype(np.float64)

    def best_constant(self, y: Floats, weight: Floats | None = None) -> Floats:
        median = weighted_quantile(y, weight, 0.5)
        weight = np.ones(len(y)) if weight is None else weight
        return np.array([median + _huber_centre(y - median, weight, self.delta)])


@regression_loss
@dataclass(frozen=True)
class Quantile(PinballLoss):
    """The pinball loss: q r for a residual r above zero, and (q - 1) r for one below.

    Args:
        quantile: The quantile q to predict, strictly between 0 and 1.
    """

    quantile: float = 0.5
    name = "quantile"
    raw_score = "the predicted quantile"
    differentiated = "max(q (y - F), (q - 1) (y - F)), by the raw score F; zero where y = F"
    _label = "quantile loss"
    _metric_name = "pinball"
    _parameter_names = ("quantile",)

    @property
    def _quantiles(self) -> tuple[float, ...]:
        return (self.quantile,)

    @classmethod
    def _from_parameters(
        cls, parameters: Parameters, y: Floats, weight: Floats | None
    ) -> tuple[Loss, Chosen]:
        given = parameters["quantile"]
        return Quantiles(tuple(map(float, given))) if np.ndim(given) else cls(float(given or 0.5)), {}

    def __post_init__(self) -> None:
        if not 0 < self.quantile < 1:
            raise InputError(f"quantile must lie strictly between 0 and 1, not {self.quantile!r}.")

    def value(self, y: Floats, raw: Floats) -> Floats:
        return (raw - y) * self.gradient(y, raw)

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return (y < raw) * (1 - self.quantile) - (y > raw) * self.quantile


@storable("losses.Quantiles")
@dataclass(frozen=True)
class Quantiles(KinkedLoss):
    """The mean pinball loss of several quantiles. Each has a raw score, and a prediction is those, sorted.

    Args:
        quantiles: The quantiles to predict, rising, each strictly between 0 and 1.
    """

    quantiles: tuple[float, ...] = (0.1, 0.5, 0.9)
    name = "quantile"
    raw_score = "each predicted quantile, before they are put in order"
    differentiated = "the sum of the pinball losses, by each raw score; the reported loss is their mean"
    link = "sort"
    _label = "quantile loss"
    _metric_name = "pinball"

    @property
    def _quantiles(self) -> tuple[float, ...]:
        return self.quantiles

    def __post_init__(self) -> None:
        levels = [0, *self.quantiles, 1]
        if not self.quantiles or not all(low < high for low, high in pairwise(levels)):
            raise InputError(f"quantiles must rise, strictly between 0 and 1, not {self.quantiles!r}.")

    @property
    def n_outputs(self) -> int:  # type: ignore[override]
        """One for each quantile."""
        return len(self.quantiles)

    @property
    def report_factor(self) -> float:  # type: ignore[override]
        """From the sum over the quantiles to their mean."""
        return 1 / len(self.quantiles)

    def value(self, y: Floats, raw: Floats) -> Floats:
        losses = (raw.reshape(len(y), -1) - y[:, None]) * self.gradient(y, raw).reshape(len(y), -1)
        return np.asarray(losses.sum(axis=1))

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        levels, target, scores = np.array(self.quantiles), y[:, None], raw.reshape(len(y), -1)
        return np.reshape((target < scores) * (1 - levels) - (target > scores) * levels, raw.shape)

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        return np.zeros_like(raw)

    def best_constant(self, y: Floats, weight: Floats | None = None) -> Floats:
        return np.array([weighted_quantile(y, weight, level) for level in self.quantiles])

    @property
    def _metric(self) -> Loss:
        return self

    def _residuals(self, y: Floats, predicted: Floats) -> Floats:
        below, at = y[:, None] < predicted, y[:, None] == predicted
        return np.asarray(np.array(self.quantiles) - below - 0.5 * at)

    def _baseline(self, y: Floats, weight: Floats | None) -> Floats:
        return lower_quantiles(y, weight, self.quantiles)


class LogMeanLoss(Loss):
    """Half a deviance, whose raw score is the logarithm of the predicted mean.

    The target's variance is taken to grow as the mean to the `power`.
    """

    power: float
    raw_score = "the logarithm of the predicted mean"
    link = "log"
    _metric_name = "deviance"
    _pass = LOG_MEAN_PASS
    _fits_from_sums = True

    def best_constant(self, y: Floats, weight: Floats | None = None) -> Floats:
        if not y.any():
            raise InputError(f"The {self.name} loss needs at least one target above zero.")
        return np.log([weighted_mean(y, weight)])

    @property
    def _metric(self) -> Loss:
        return self

    @property
    def _label(self) -> str:
        return f"{self.name if self.name == 'gamma' else self.name.title()} deviance"

    def _row_losses(self, y: Floats, predicted: Floats) -> Floats:
        """The whole deviance. A mean of zero, which only another loss can predict, counts as a tiny one."""
        return 2 * self.value(y, np.log(np.maximum(predicted, _LEAST_MEAN)))

    def _residuals(self, y: Floats, predicted: Floats) -> Floats:
        return -self.gradient(y, np.log(np.maximum(predicted, _LEAST_MEAN)))

    def _evaluate(self, y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, stop: int) -> float:
        rows, work = slice(start, stop), np.empty(stop - start)
        return log_mean_pass(y[rows], raw[0, rows], weight[rows], out[0, rows], work, self._pass_parameters)

    @property
    def _pass_parameters(self) -> Floats:
        return np.array([[self.power, 1.0]])

    def _leaf_steps(self, gradient: Floats, hessian: Floats) -> Floats:
        steps = np.empty_like(gradient)
        log_mean_steps(gradient, hessian, float(self.power), steps)
        return steps

    def _exposure_unit(self, mean_exposure: float) -> float:
        """The sums are then those of the rows' totals: for Poisson, as with the offset log(exposure)."""
        return float(mean_exposure ** (self.power - 1))


@regression_loss
@dataclass(frozen=True)
class Poisson(LogMeanLoss):
    """Half the Poisson deviance, for counts: y log(y / m) - y + m, with m = e^F."""

    name = "poisson"
    power = 1.0
    domain = "zero or more"
    differentiated = "e^F - y F, by the raw score F"

    def value(self, y: Floats, raw: Floats) -> Floats:
        value: Floats = y * (np.log(y + (y == 0)) - raw - 1) + np.exp(raw)
        return value

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return np.exp(raw) - y

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        return np.exp(raw)

    def accepts(self, y: Floats) -> Flags:
        return y >= 0


@regression_loss
@dataclass(frozen=True)
class Gamma(LogMeanLoss):
    """Half the gamma deviance, for positive amounts: y / m - log(y / m) - 1, with m = e^F."""

    name = "gamma"
    power = 2.0
    domain = "above zero"
    differentiated = "F + y e^-F, by the raw score F"

    def value(self, y: Floats, raw: Floats) -> Floats:
        return self.hessian(y, raw) - np.log(y) + raw - 1

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return 1 - self.hessian(y, raw)

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        return y * np.exp(-raw)

    def accepts(self, y: Floats) -> Flags:
        return y > 0


@regression_loss
@dataclass(frozen=True)
class Tweedie(LogMeanLoss):
    """Half the Tweedie deviance, for amounts that are often exactly zero, with mean m = e^F.

    It is y^(2-p) / ((1-p)(2-p)) - y m^(1-p) / (1-p) + m^(2-p) / (2-p).

    Args:
        power: The power p, strictly between 1 (Poisson) and 2 (gamma).
    """

    power: float = 1.5
    name = "tweedie"
    domain = "zero or more"
    differentiated = "e^((2-p) F) / (2-p) - y e^((1-p) F) / (1-p), by the raw score F"
    _parameter_names = ("power",)

    @classmethod
    def _from_parameters(
        cls, parameters: Parameters, y: Floats, weight: Floats | None
    ) -> tuple[Loss, Chosen]:
        power = float(parameters["power"])
        return Poisson() if power == 1 else Gamma() if power == 2 else cls(power), {}

    def __post_init__(self) -> None:
        if not 1 < self.power < 2:
            raise InputError(f"The Tweedie loss needs a power strictly between 1 and 2, not {self.power!r}.")

    def _parts(self, y: Floats, raw: Floats) -> tuple[Floats, Floats]:
        """y m^(1-p) and m^(2-p)."""
        return y * np.exp((1 - self.power) * raw), np.exp((2 - self.power) * raw)

    def value(self, y: Floats, raw: Floats) -> Floats:
        (actual, expected), p = self._parts(y, raw), self.power
        return np.asarray(y ** (2 - p) / ((1 - p) * (2 - p)) - actual / (1 - p) + expected / (2 - p))

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        actual, expected = self._parts(y, raw)
        return expected - actual

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        actual, expected = self._parts(y, raw)
        return (self.power - 1) * actual + (2 - self.power) * expected

    def accepts(self, y: Floats) -> Flags:
        return y >= 0
