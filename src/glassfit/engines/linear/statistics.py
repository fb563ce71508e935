"""How well a model fits its training rows: deviance, dispersion and AIC, as statsmodels defines them.

An exposure divides a row's variance. The likelihood is that of the totals for Poisson, else of the rates.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from glassfit.engines.linear import products
from glassfit.engines.linear.problem import LinearProblem
from glassfit.engines.linear.rows import LinearBlock
from glassfit.engines.linear.terms import Terms
from glassfit.losses.base import Loss
from glassfit.losses.regression import LogMeanLoss
from glassfit.runtime.arrays import Floats
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.storable import storable

_NEGLIGIBLE = 30.0  # terms of a series that are this far below the largest, in logarithms
_TABULATED = 256


@storable("linear.Statistics")
@dataclass(frozen=True)
class FitStatistics:
    """NaN where one is not defined. The last two need a count of parameters, which a penalty blurs."""

    deviance: float = math.nan
    null_deviance: float = math.nan
    dispersion: float = math.nan
    aic: float = math.nan


def _block_pearson(block: LinearBlock, terms: Terms, loss: Loss, parameters: Floats) -> float:
    """The sum of squared residuals, each over the variance that the loss assumes."""
    raw = products.scores(block, terms, parameters)
    with np.errstate(over="ignore"):
        if not isinstance(loss, LogMeanLoss):  # for classes it is the odds against the true one
            return float(
                np.expm1(loss.value(block.target, raw[0] if len(raw) == 1 else raw.T)) @ block.weight
            )
        means = np.exp(raw[0])
        return float(((block.target / means - 1) ** 2 * means ** (2 - loss.power)) @ block.weight)


@loop
def _log_series(log_bases: Floats, peaks: Floats, shape: float, table: Floats, out: Floats) -> None:
    """log of the sum over j >= 1 of base^j / (j! Gamma(shape j)), whose largest term is near `peaks`.

    A wide peak is a smooth bell, so that a few evenly spaced terms give its sum.
    """
    for i in range(len(out)):
        peak, top, total = max(1.0, np.floor(peaks[i])), 0.0, 0.0
        stride = max(1.0, np.floor(math.sqrt(peak / (1 + shape)) / 2))
        for side in (1.0, -1.0):
            j = peak if side > 0 else peak - stride
            for _ in range(200):
                if j < 1:
                    break
                below = table[int(j)] if j < len(table) else math.lgamma(j + 1) + math.lgamma(shape * j)
                term = j * log_bases[i] - below
                top = term if j == peak else top
                if term < top - _NEGLIGIBLE:
                    break
                total += math.exp(term - top)
                j += side * stride
        out[i] = top + math.log(total * stride)


def _saturated_tweedie(y: Floats, precision: Floats, power: float) -> Floats:
    """The log density of y above zero at the mean y, by the series of Dunn and Smyth (2005)."""
    shape, counts = (2 - power) / (power - 1), np.arange(1.0, _TABULATED)
    peaks, series = y ** (2 - power) * precision / (2 - power), np.empty(len(y))
    table = np.append(0.0, gammaln(counts + 1) + gammaln(shape * counts))
    _log_series((1 + shape) * np.log(peaks) + shape * np.log(shape), peaks, shape, table, series)
    return np.asarray(series - np.log(y) - peaks / (power - 1))


def _block_saturated(block: LinearBlock, power: float, precision: float) -> float:
    """The log likelihood of a model that predicts each target exactly. A zero is then certain."""
    rows = np.flatnonzero(block.target > 0) if power else slice(None)
    shares = np.broadcast_to(block.unit_weight, block.target.shape)[rows]
    y, own = block.target[rows], precision * shares
    if power == 0:
        logs = np.log(own / (2 * np.pi)) / 2
    elif power == 1:
        logs = y * own * (np.log(y * own) - 1) - gammaln(y * own + 1)
    elif power == 2:
        own = own if len(block.exposure) else own[:1]
        logs = own * (np.log(own) - 1) - gammaln(own) - np.log(y)
    else:
        logs = _saturated_tweedie(y, own, power)
    return float(logs @ (block.weight[rows] / shares))


def measure_fit(
    problem: LinearProblem, coefficients: Floats, mean_loss: float, rank: int | None
) -> FitStatistics:
    """`rank` counts one output's free parameters. It is `None` unless this is the unpenalised optimum."""
    rows, terms, loss = problem.rows, problem.terms, problem.loss
    factor = 2 / loss.report_factor * terms.total * terms.mean_exposure
    deviance, null = factor * mean_loss, factor * problem.target.constant_loss
    if rank is None or terms.total <= rank:
        return FitStatistics(deviance, null)
    pearson, n_scores = deviance, max(1, loss.n_outputs - 1)
    if not problem.is_least_squares:
        pearson = (
            rows.total(_block_pearson, terms, loss, terms.to_working(coefficients)) * terms.mean_exposure
        )
    dispersion, power = pearson / (n_scores * (terms.total - rank)), getattr(loss, "power", 0.0)
    if problem.has_classes:
        return FitStatistics(deviance, null, dispersion, deviance + 2 * n_scores * rank)
    # Least squares takes the likeliest variance, and Poisson has none to estimate.
    scale = deviance / terms.total if power == 0 else 1.0 if power == 1 else dispersion
    if not 0 < scale < math.inf or terms.mean_exposure / scale == math.inf:
        return FitStatistics(deviance, null, dispersion)
    saturated = rows.total(_block_saturated, power, terms.mean_exposure / scale)
    return FitStatistics(deviance, null, dispersion, deviance / scale - 2 * saturated + 2 * rank)
