"""Intervals for a metric, and paired intervals for the difference between two models."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from glassfit.estimators.task import Task
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import keyword
from glassfit.study.evaluation.classification.rates import Rates, counted_decisions
from glassfit.study.evaluation.held_out import LEVEL, HeldOut
from glassfit.study.evaluation.metrics import Metric
from glassfit.study.wording import figure, unless_rounding

_WIDEST = 30.0  # a margin on the log scale beyond which an interval says nothing
_FEW_MISTAKES = 4.0


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Difference(NamedTuple):
    """A model's score less another's, in the metric's units. Neither flag is set for a tie."""

    value: float
    low: float
    high: float
    better: bool
    worse: bool

    def lead_text(self, label: str) -> str:
        low, high = (figure(end, 3) for end in sorted((abs(self.low), abs(self.high))))
        return f"by {figure(abs(self.value), 3)} in {label} (95% interval {low} to {high})"


def mean_interval(held: HeldOut, losses: NDArray[Any], share: bool = False, level: float = LEVEL) -> Interval:
    """Losses are skewed, so the interval is taken on the log scale; for a share, by Wilson's method."""
    mean, margin = held.mean(losses), held.margin(losses, level)
    if not share:
        factor = float(np.exp(min(margin / mean, _WIDEST))) if mean > 0 else 1.0
        return Interval(mean, mean / factor, mean * factor)
    if 1e-12 < mean < 1 - 1e-12 and margin > 0:
        return _wilson(mean, min(margin**2 / (mean * (1 - mean)), 1e12))
    return _wilson(mean, _shrinkage(held, level))


def _shrinkage(held: HeldOut, level: float = LEVEL) -> float:
    return float(ndtri((1 + level) / 2)) ** 2 * held.overlap / len(np.unique(held.cluster))


def _wilson(share: float, shrinkage: float) -> Interval:
    """`shrinkage` is z²/n, for the number n of independent rows that the share is worth."""
    share = min(max(share, 0.0), 1.0)
    half = float(np.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4))
    low, high = ((share + shrinkage / 2 + side) / (1 + shrinkage) for side in (-half, half))
    return Interval(share, 0.0 if share == 0 else max(0.0, low), 1.0 if share == 1 else min(1.0, high))


def share_interval(held: HeldOut, flags: Flags, among: Flags) -> Interval:
    """The share of the rows `among` that have `flags`. Of no rows it is NaN, and could be anything."""
    if not among.any():
        return Interval(np.nan, 0.0, 1.0)
    return mean_interval(held.part(among), flags[among] * 1.0, share=True)


def _rates_interval(held: HeldOut, rates: Rates) -> Interval:
    """The groups are separate rows, so the distances to their intervals' ends add in squares.

    Unlike a standard error, that does not shrink to nothing where a small class is always or never caught.
    """
    groups = [share_interval(held, rates.right, rates.group == group) for group in range(rates.n_groups)]
    shares, lows, highs = np.nan_to_num(groups).T
    below, above = (float(np.linalg.norm(ends - shares)) / len(groups) for ends in (lows, highs))
    mean = float(shares.mean())
    return Interval(*map(rates.scale, (mean, max(0.0, mean - below), min(1.0, mean + above))))


def score_interval(metric: Metric, held: HeldOut, predicted: Floats) -> Interval:
    """The value is NaN where these rows do not define the metric."""
    losses = metric.losses(held, predicted)
    if np.isnan(losses).any():
        return Interval(np.nan, np.nan, np.nan)
    if metric.rates and (rates := metric.rates(held, predicted)):
        return _rates_interval(held, rates)
    interval = mean_interval(held, losses, metric.share)
    if metric.least_variance:
        least = _wilson(interval.value, metric.least_variance * _shrinkage_by_class(held))
        interval = Interval(interval.value, min(interval.low, least.low), max(interval.high, least.high))
    value, *ends = map(metric.show, interval)
    return Interval(value, min(ends), max(ends))


def _shrinkage_by_class(held: HeldOut) -> float:
    """That of a mean over the classes, of a share of each one's rows."""
    classes = np.unique(held.labels).tolist() if held.positive is None else [held.positive]
    return sum(_shrinkage(held.part(held.labels == label)) for label in classes) / len(classes) ** 2


def lift_interval(held: HeldOut, probabilities: Floats) -> Interval:
    """Precision over the base rate. Their intervals are combined on the log scale, with their correlation."""
    decided, counted = counted_decisions(held, probabilities)
    actual, selected = held.labels == held.positive, counted & (decided == held.positive)
    precision, base = share_interval(held, actual, selected), share_interval(held, actual, counted)
    if not (selected.any() and 0 < base.value < 1):
        return Interval(np.nan, np.nan, np.nan)
    if precision.value == 0:
        return Interval(0.0, 0.0, precision.high / base.value)
    variances = [share.value * (1 - share.value) for share in (precision, base)]
    correlation = min(1.0, np.sqrt(held.mean(selected) / held.mean(counted) * variances[0] / variances[1]))

    def reach(own_end: float, base_end: float) -> float:
        a, b = (
            abs(np.log(max(end, 1e-12) / share.value))
            for end, share in ((own_end, precision), (base_end, base))
        )
        return float(np.exp(np.sqrt(max(0.0, a * a + b * b - 2 * correlation * a * b))))

    lift = precision.value / base.value
    return Interval(lift, lift / reach(precision.low, base.high), lift * reach(precision.high, base.low))


def negligible_loss(metric: Metric, held: HeldOut, baseline_losses: Floats, task: Task) -> float:
    """A loss too small to tell models apart: rounding error, or a few rows' worth of mistakes."""
    if np.isnan(baseline_losses).any():
        remedy = f"Try another {keyword('metric')}."
        raise InputError(f"The held-out rows are too alike to measure {metric.label}. {remedy}")
    if task.is_regression:
        return max(1e-10 * held.mean(baseline_losses), 1e-300)
    return min(_FEW_MISTAKES / len(held.y), max(held.mean(baseline_losses), 1e-12))


def pair_level(n_models: int) -> float:
    """The level for one model against the best of several, which may be best by chance."""
    return 1 - (1 - LEVEL) / max(1, n_models - 1)


def paired_difference(
    metric: Metric, held: HeldOut, losses: Floats, others: Floats, negligible: float, level: float = LEVEL
) -> Difference:
    """Compare two models' losses on the same rows.

    The test is on the log of their ratio. Between close models that is the usual paired test; between
    far ones it stays decisive where a few huge losses would swamp a plain difference. The interval is
    that of the plain difference, unless the two disagree: then it follows from the ratio's.
    """
    mine, theirs = held.mean(losses), held.mean(others)
    value = metric.show(mine) - metric.show(theirs)
    relative = losses / (mine + negligible) - others / (theirs + negligible)
    log_margin = min(held.margin(relative, level), _WIDEST) + 1e-12
    log_ratio = float(np.log((mine + negligible) / (theirs + negligible)))
    better, worse = log_ratio < -log_margin, log_ratio > log_margin

    slopes = [_slope(metric, mean + negligible) for mean in (mine, theirs)]
    margin = held.margin(slopes[0] * losses - slopes[1] * others, level)
    if (abs(value) > margin) == (better or worse):
        return Difference(value, value - margin, value + margin, better, worse)
    ends = (max(0.0, (mine + negligible) * np.exp(side) - negligible) for side in (-log_margin, log_margin))
    low, high = sorted(metric.show(float(end)) - metric.show(theirs) for end in ends)
    return Difference(value, low, high, better, worse)


def _slope(metric: Metric, loss: float) -> float:
    return (metric.show(1.001 * loss) - metric.show(loss)) / (0.001 * loss)


def fold_spread(metric: Metric, held: HeldOut, predicted: Floats) -> float | None:
    """The standard deviation of the score between folds."""
    scores = np.array([metric.score(held.part(rows), predicted[rows]) for rows in held.by_fold()])
    scores = scores[np.isfinite(scores)]
    return unless_rounding(float(scores.std(ddof=1)), scores.mean()) if len(scores) > 1 else None
