"""Working losses: a booster follows their derivatives, and reports the values of the loss they stand for."""

import math
from statistics import NormalDist

import numpy as np

from glassfit.losses.base import UNWEIGHTED, Loss
from glassfit.losses.passes import SMOOTH_FIELDS, SMOOTH_PASS, smooth_pass, work_size
from glassfit.losses.regression import LogMeanLoss, Poisson, Quantiles
from glassfit.runtime.arrays import Floats

_NORMAL = NormalDist()
_LEAST_GAP = 1.0  # in standard deviations of a normal; nearer quantiles say too little about the spread
_NEAR_SHARE = 0.8  # of a spread that comes from the nearest such gap, and not from the whole band
_LEAST_SPREAD = 0.01  # as a share of the target's own
_POISSON_DAMPING = math.exp(0.7)  # LightGBM's default `poisson_max_delta_step` is 0.7


def normal_span(quantiles: tuple[float, ...]) -> float:
    """How many standard deviations of a normal distribution lie between the first and the last."""
    return _NORMAL.inv_cdf(quantiles[-1]) - _NORMAL.inv_cdf(quantiles[0])


def band_spread(loss: Quantiles, constant: Floats) -> float:
    """The target's spread, judging by its own quantiles; 0 if they are too near to tell."""
    span = normal_span(loss.quantiles)
    return float(constant[-1] - constant[0]) / span if span >= _LEAST_GAP else 0.0


class SmoothedQuantiles(Loss):
    """Pinball losses, smoothed so that Newton steps can lower them.

    The pinball's gradient jumps where the target passes the score, and so ignores how near it came.
    Spreading that jump over a window uses more of what each row says (Fernandes, Guerre and Horta, 2021).
    The window's standard deviation is `smoothing` times the row's own, as read from the gaps between its
    predicted quantiles.

    The hessian is the density that a normal of the row's spread has at the quantile. Both derivatives are
    multiplied by a constant that makes it about 1 at the start, so that penalties count rows.
    """

    name, link, raw_score = Quantiles.name, Quantiles.link, Quantiles.raw_score
    differentiated = (
        "each pinball loss, smoothed over a share of the row's predicted spread and put in the target's "
        "units, by its raw score; the reported loss is the mean of the plain ones"
    )
    _pass = SMOOTH_PASS

    def __init__(self, plain: Quantiles, smoothing: float, spread: float) -> None:
        self._plain, self.n_outputs, self.report_factor = plain, plain.n_outputs, plain.report_factor
        z = [_NORMAL.inv_cdf(level) for level in plain.quantiles]
        unit, rows = spread / np.mean([*map(_NORMAL.pdf, z)]), []
        for at, level in enumerate(plain.quantiles):
            low = high = at
            while z[high] - z[low] < _LEAST_GAP and high - low < len(z) - 1:
                low, high = max(low - 1, 0), min(high + 1, len(z) - 1)
            own = {"level": level, "density": _NORMAL.pdf(z[at]), "low": low, "high": high}
            own |= {"near": _NEAR_SHARE / (z[high] - z[low]), "whole": (1 - _NEAR_SHARE) / (z[-1] - z[0])}
            own |= {"least": _LEAST_SPREAD * spread, "window": smoothing * 5**0.5, "unit": unit}
            rows.append([own[name] for name in SMOOTH_FIELDS])
        self._parameters = np.array(rows, np.float64)

    @property
    def _pass_parameters(self) -> Floats:
        return self._parameters

    def value(self, y: Floats, raw: Floats) -> Floats:
        return self._plain.value(y, raw)

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return self._derivatives(y, raw)[..., 0].T

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        return self._derivatives(y, raw)[..., 1].T

    def best_constant(self, y: Floats, weight: Floats | None = None) -> Floats:
        return self._plain.best_constant(y, weight)

    def _derivatives(self, y: Floats, raw: Floats) -> Floats:
        out = np.empty((self.n_outputs, len(y), 2))
        self._evaluate(y, np.ascontiguousarray(raw.T), UNWEIGHTED, out, 0, len(y))
        return out

    def _evaluate(self, y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, stop: int) -> float:
        rows, work = slice(start, stop), np.empty(work_size(self.n_outputs, 0))
        return smooth_pass(y[rows], raw, weight[rows], out, start, work, self._parameters)


class NewtonLogMean(LogMeanLoss):
    """A deviance whose leaves take a Newton step in place of their optimum, as LightGBM's do."""

    def __init__(self, plain: LogMeanLoss) -> None:
        self._plain, self.power, self.name, self.domain = plain, plain.power, plain.name, plain.domain
        self._damping, self.differentiated = 1.0, plain.differentiated
        if isinstance(plain, Poisson):
            self._damping = _POISSON_DAMPING
            self.differentiated += "; the hessian is multiplied by e^0.7, which shortens each step"

    @property
    def _pass_parameters(self) -> Floats:
        return np.array([[self.power, self._damping]])

    def value(self, y: Floats, raw: Floats) -> Floats:
        return self._plain.value(y, raw)

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return self._plain.gradient(y, raw)

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        return self._plain.hessian(y, raw) * self._damping

    _leaf_steps = Loss._leaf_steps
