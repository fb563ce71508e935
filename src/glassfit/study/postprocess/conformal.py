"""Conformal prediction intervals, from the errors that the folds made on rows they had not seen."""

from dataclasses import dataclass

import numpy as np

from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.storable import require, storable
from glassfit.study.evaluation.held_out import HeldOut

_ROWS_A_KNOT = 150
_MOST_KNOTS = 10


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
    held: HeldOut, y: Floats, predicted: Floats, coverage: float
) -> tuple[Intervals, Flags]:
    """The intervals, and whether each row lies within intervals that were learned without it.

    `y` and `predicted` are on the model's scale.
    """
    covered = np.zeros(len(y), bool)
    for others, own in held.cross_parts():
        if len(others):
            trial = _learn(y[others], predicted[others], held.weight[others], coverage)
            covered[own] = trial.covers(y[own], predicted[own])
    learned = _learn(y, predicted, held.weight, coverage)
    never_negative = len(y) >= 100 and y.min() >= 0
    return Intervals(coverage, learned.knots, learned.widths, 0.0 if never_negative else None), covered
