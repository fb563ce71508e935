"""Calibrating quantiles on held-out rows: conformalised quantile regression (Romano et al. 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from glassfit.losses.base import Loss
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.storable import require, storable
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.postprocess.conformal import Intervals, conformal_quantile, floor_of

_LEAST_WIDTH = 0.25  # of the mean width, so that a band that has collapsed can open again


@storable("QuantileCalibration")
@dataclass(frozen=True, eq=False)
class QuantileCalibration:
    """Each quantile moves by its offset times the row's scale, on the model's own scale.

    Attributes:
        offsets: One for each quantile.
        least_scale: A row's scale is this plus the distance between its outermost quantiles.
        floor: No quantile goes below it: 0 for a target that was never negative.
    """

    offsets: Floats
    least_scale: float
    floor: float | None = None

    def __post_init__(self) -> None:
        require(self.offsets.ndim == 1 and np.isfinite(self.offsets).all(), "the offsets are finite")

    def apply(self, predicted: Floats) -> Floats:
        columns = predicted.reshape(-1, len(self.offsets))
        moved = np.sort(columns + self.offsets * self._scales(columns), axis=1)
        return np.reshape(moved if self.floor is None else np.maximum(moved, self.floor), predicted.shape)

    def _scales(self, columns: Floats) -> Floats:
        return np.asarray(columns[:, -1:] - columns[:, :1] + self.least_scale)


def _learn(y: Floats, predicted: Floats, weight: Floats, levels: Sequence[float]) -> QuantileCalibration:
    columns = predicted.reshape(len(y), -1)
    width = float(np.average(columns[:, -1] - columns[:, 0], weights=weight))
    unshifted = QuantileCalibration(np.zeros(len(levels)), _LEAST_WIDTH * width or 1.0)
    errors = (y[:, None] - columns) / unshifted._scales(columns)
    # The room for one more row is left on the outer side.
    offsets = [
        conformal_quantile(own, weight, level)
        if level >= 0.5
        else -conformal_quantile(-own, weight, 1 - level)
        for own, level in zip(errors.T, levels, strict=True)
    ]
    return replace(unshifted, offsets=np.array(offsets))


def calibrate_quantiles(held: HeldOut, y: Floats, predicted: Floats) -> tuple[QuantileCalibration, Floats]:
    """The calibration, and each row's predictions under one that was learned without it.

    `y` and `predicted` are on the model's scale.
    """

    def learn(rows: Ints) -> QuantileCalibration:
        calibration = _learn(y[rows], predicted[rows], held.weight[rows], held.loss._quantiles)
        return replace(calibration, floor=floor_of(y))

    calibrated = predicted.copy()
    for others, own in held.cross_parts():
        if len(others):
            calibrated[own] = learn(others).apply(predicted[own])
    return learn(np.arange(len(y))), calibrated


def quantile_reliability(held: HeldOut, predicted: Floats) -> pl.DataFrame:
    """The share of the targets below each quantile. Targets equal to it count for whichever side fits."""
    levels, columns, y = held.loss._quantiles, predicted.reshape(len(held.y), -1).T, held.y
    observed = [
        np.clip(level, held.mean(y < own), held.mean(y <= own))
        for level, own in zip(levels, columns, strict=True)
    ]
    return pl.DataFrame({"predicted": levels, "observed": observed, "rows": len(y)}).cast({"rows": pl.Int64})


def within_quantiles(y: Floats, predicted: Floats) -> Flags:
    """Which targets lie between the outermost quantiles."""
    return np.asarray((predicted[:, 0] <= y) & (y <= predicted[:, -1]))


def promised_coverage(intervals: Intervals | None, loss: Loss) -> float:
    """The share of the targets that the intervals should hold, or else the outermost quantiles."""
    return intervals.coverage if intervals else float(np.ptp(loss._quantiles or 0.0).round(12))
