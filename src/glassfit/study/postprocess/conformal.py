"""Conformal prediction intervals, from the errors that the folds made on rows they had not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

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

    The interval stops at `floor`: 0 for a target that was never negative.
    """

    coverage: float
    knots: Floats
    widths: Floats
    floor: float | None = None

    def __post_init__(self) -> None:
        require(self.knots.ndim == 1 and self.knots.size, "there are knots")
        require(self.knots.shape == self.widths.shape, "each knot has a width")

    def around(self, predicted: Floats) -> tuple[Floats, Floats]:
        half = np.interp(predicted, self.knots, self.widths)
        lower = predicted - half
        if self.floor is not None:
            lower = np.maximum(lower, np.minimum(predicted, self.floor))
        return lower, predicted + half

    def covers(self, y: Floats, predicted: Floats) -> Flags:
        lower, upper = self.around(predicted)
        return (lower <= y) & (y <= upper)

    def widened_for(self, y: Floats, predicted: Floats, weight: Floats) -> "Intervals":
        """Wide enough to have held in this period, less a standard error for the luck of its rows."""
        level = self.coverage - np.sqrt(self.coverage * (1 - self.coverage) / len(y))
        half = np.maximum(np.interp(predicted, self.knots, self.widths), 1e-300)
        return replace(
            self, widths=self.widths * max(1.0, _quantile(np.abs(y - predicted) / half, weight, level))
        )


def _quantile(values: Floats, weight: Floats, coverage: float) -> float:
    """The conformal quantile, which leaves room for one more row: the one to be predicted."""
    order = values.argsort()
    wanted = coverage * (weight.sum() + weight.mean()) * (1 - 1e-12)
    return float(values[order[min(int(weight[order].cumsum().searchsorted(wanted)), len(order) - 1)]])


def _learn(y: Floats, predicted: Floats, weight: Floats, coverage: float) -> Intervals:
    """Errors often grow with the prediction, so they are measured against the usual error there."""
    errors = np.abs(y - predicted)
    n_bins = int(np.clip(len(y) // _ROWS_A_KNOT, 1, _MOST_KNOTS))
    edges = np.quantile(predicted, np.arange(1, n_bins) / n_bins)
    bins = np.unique(edges.searchsorted(predicted), return_inverse=True)[1]
    totals = np.bincount(bins, weight)
    knots = np.bincount(bins, weight * predicted) / totals
    usual = np.bincount(bins, weight * errors) / totals
    usual = usual + (0.02 * usual.mean() or 1.0)
    factor = _quantile(errors / np.interp(predicted, knots, usual), weight, coverage)
    return Intervals(coverage, knots, factor * usual)


def conformal_intervals(
    held: HeldOut, y: Floats, predicted: Floats, coverage: float, periods: Sequence[Predictions] = ()
) -> tuple[Intervals, Flags]:
    """The intervals, and whether each row lies within intervals that were learned without it.

    `y` and `predicted` are on the model's scale. In time, errors are not exchangeable: they come in calm and
    wild periods, and grow with the distance from training. So `periods` has, for each fold, the predictions
    that its model made forward in time, and the intervals must hold in every one of them.
    """

    def learn(rows: Ints) -> Intervals:
        intervals = _learn(y[rows], predicted[rows], held.weight[rows], coverage)
        for fold in np.unique(held.fold[rows]).tolist() if periods else ():
            intervals = intervals.widened_for(*periods[fold])
        return intervals

    coverage, covered = min(coverage, len(y) / (len(y) + 1)), np.zeros(len(y), bool)
    for others, own in held.cross_parts():
        if len(others):
            covered[own] = learn(others).covers(y[own], predicted[own])
    never_negative = len(y) >= 100 and y.min() >= 0
    return replace(learn(np.arange(len(y))), floor=0.0 if never_negative else None), covered
