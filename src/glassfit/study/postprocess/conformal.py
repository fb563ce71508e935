"""Conformal prediction intervals, from the errors that the folds made on rows they had not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glassfit.losses.regression import SquaredError
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.storable import require, storable
from glassfit.study.evaluation.held_out import HeldOut

_ROWS_A_KNOT = 150
_MOST_KNOTS = 10

# The targets, predictions and weights of some rows, on the model's scale.
Predictions = tuple[Floats, Floats, Floats]


@storable("Intervals")
@dataclass(frozen=True, eq=False)
class Intervals:
    """Half an interval's width is interpolated between `widths` at `knots`, on the model's own scale.

    The interval stops at `floor`: 0 for a target that was never negative. Under any loss but squared
    error it is not symmetric, and reaches down by `lower_widths`.
    """

    coverage: float
    knots: Floats
    widths: Floats
    floor: float | None = None
    lower_widths: Floats | None = None

    def __post_init__(self) -> None:
        require(self.knots.ndim == 1 and self.knots.size, "there are knots")
        require(self.knots.shape == self.widths.shape, "each knot has a width")
        require(self.knots.shape == self.widths_below.shape, "each knot has a lower width")

    @property
    def widths_below(self) -> Floats:
        return self.widths if self.lower_widths is None else self.lower_widths

    def around(self, predicted: Floats) -> tuple[Floats, Floats]:
        lower = predicted - np.interp(predicted, self.knots, self.widths_below)
        if self.floor is not None:
            lower = np.maximum(lower, np.minimum(predicted, self.floor))
        return lower, predicted + np.interp(predicted, self.knots, self.widths)

    def covers(self, y: Floats, predicted: Floats) -> Flags:
        lower, upper = self.around(predicted)
        return (lower <= y) & (y <= upper)

    def widened_for(self, y: Floats, predicted: Floats, weight: Floats) -> "Intervals":
        """Wide enough to have held in this period, less a standard error for the luck of its rows."""
        level = self.coverage - np.sqrt(self.coverage * (1 - self.coverage) / len(y))
        errors = y - predicted
        if self.lower_widths is None:
            half = np.maximum(np.interp(predicted, self.knots, self.widths), 1e-300)
            factor = max(1.0, conformal_quantile(np.abs(errors) / half, weight, level))
            return replace(self, widths=self.widths * factor)
        # One side may have no width to multiply, so both gain a share of the whole.
        whole = np.maximum(self.widths + self.lower_widths, 1e-300)
        below, above, scale = (
            np.interp(predicted, self.knots, own) for own in (self.lower_widths, self.widths, whole)
        )
        more = whole * max(
            0.0, conformal_quantile(np.maximum(errors - above, -errors - below) / scale, weight, level)
        )
        return replace(self, widths=self.widths + more, lower_widths=self.lower_widths + more)


def conformal_quantile(values: Floats, weight: Floats, coverage: float) -> float:
    """The conformal quantile, which leaves room for one more row: the one to be predicted."""
    order = values.argsort()
    wanted = coverage * (weight.sum() + weight.mean()) * (1 - 1e-12)
    return float(values[order[min(int(weight[order].cumsum().searchsorted(wanted)), len(order) - 1)]])


def floor_of(y: Floats) -> float | None:
    return 0.0 if len(y) >= 100 and y.min() >= 0 else None


def _bins(predicted: Floats, weight: Floats) -> tuple[Ints, Floats]:
    """Each row's bin of predictions, and each bin's mean prediction."""
    n_bins = int(np.clip(len(predicted) // _ROWS_A_KNOT, 1, _MOST_KNOTS))
    edges = np.quantile(predicted, np.arange(1, n_bins) / n_bins)
    bins = np.unique(edges.searchsorted(predicted), return_inverse=True)[1]
    return bins, np.bincount(bins, weight * predicted) / np.bincount(bins, weight)


def _symmetric(y: Floats, predicted: Floats, weight: Floats, coverage: float) -> Intervals:
    """Errors often grow with the prediction, so they are measured against the usual error there."""
    errors, (bins, knots) = np.abs(y - predicted), _bins(predicted, weight)
    usual = np.bincount(bins, weight * errors) / np.bincount(bins, weight)
    usual = usual + (0.02 * usual.mean() or 1.0)
    factor = conformal_quantile(errors / np.interp(predicted, knots, usual), weight, coverage)
    return Intervals(coverage, knots, factor * usual)


def _skewed(y: Floats, predicted: Floats, weight: Floats, coverage: float) -> Intervals:
    """Each bin has its own two tails. Where zeros are too many to leave out, the upper tail takes it all."""
    (bins, knots), tail, ends = _bins(predicted, weight), (1 - coverage) / 2, []
    for own in (bins == at for at in range(len(knots))):
        errors, weights = y[own] - predicted[own], weight[own]
        if y.min() == 0 and np.average(y[own] == 0, weights=weights) > tail:
            ends.append((predicted[own].max(), conformal_quantile(errors, weights, coverage)))
        else:
            below, above = (conformal_quantile(side * errors, weights, 1 - tail) for side in (-1, 1))
            ends.append((below, above))
    lower_widths, widths = np.maximum(ends, 0.0).T
    return Intervals(coverage, knots, widths.copy(), lower_widths=lower_widths.copy())


def conformal_intervals(
    held: HeldOut, y: Floats, predicted: Floats, coverage: float, periods: Sequence[Predictions] = ()
) -> tuple[Intervals, Flags]:
    """The intervals, and whether each row lies within intervals that were learned without it.

    `y` and `predicted` are on the model's scale. In time, errors are not exchangeable: they come in calm and
    wild periods, and grow with the distance from training. So `periods` has, for each fold, the predictions
    that its model made forward in time, and the intervals must hold in every one of them.
    """

    def learn(rows: Ints) -> Intervals:
        intervals = shape(y[rows], predicted[rows], held.weight[rows], coverage)
        for fold in np.unique(held.fold[rows]).tolist() if periods else ():
            intervals = intervals.widened_for(*periods[fold])
        return replace(intervals, floor=floor_of(y))

    shape = _symmetric if held.loss == SquaredError() or len(y) < _ROWS_A_KNOT else _skewed
    coverage, covered = min(coverage, len(y) / (len(y) + 1)), np.zeros(len(y), bool)
    for others, own in held.cross_parts():
        if len(others):
            covered[own] = learn(others).covers(y[own], predicted[own])
    return learn(np.arange(len(y))), covered
