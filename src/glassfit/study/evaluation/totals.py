"""Counts and amounts in total: actual against expected, and the Lorenz curve with its Gini index."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Floats, Ints
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.uncertainty import Interval, mean_interval

BY_PREDICTION = "(prediction)"

_N_PARTS, _CURVE_POINTS = 10, 101
_COLUMNS = pl.Schema(
    {"column": pl.String(), "value": pl.String(), "rows": pl.Int64()}
    | dict.fromkeys(("exposure", "actual", "low", "high", "expected"), pl.Float64())
)


def _cumulative_shares(predicted: Floats, amounts: Floats) -> tuple[Floats, Floats]:
    """The share of `amounts` up to each distinct prediction; and up to each row, half its ties included."""
    at = np.unique(predicted, return_inverse=True)[1]
    shares = np.bincount(at, amounts) / amounts.sum()
    return np.append(0.0, shares.cumsum()), (shares.cumsum() - shares / 2)[at]


def has_lorenz_curve(held: HeldOut) -> bool:
    return held.predicts_totals and held.y.min() >= 0 < held.y.max()


def lorenz_frame(held: HeldOut, predicted: Floats) -> pl.DataFrame:
    """With the rows in order of their predicted rate, the share of the target in each share of exposure."""
    exposure, actual = (_cumulative_shares(predicted, own)[0] for own in (held.weight, held.weight * held.y))
    grid = np.linspace(0, 1, _CURVE_POINTS)
    return pl.DataFrame({"exposure_share": grid, "target_share": np.interp(grid, exposure, actual)})


def gini_interval(held: HeldOut, predicted: Floats) -> Interval:
    """Twice the area between the Lorenz curve and the diagonal. Each row's influence gives the interval."""
    exposure, actual = (_cumulative_shares(predicted, own)[1] for own in (held.weight, held.weight * held.y))
    relative = held.y / held.mean(held.y)
    above = held.mean(relative * exposure)  # the area above the curve
    margin = held.margin(relative * (exposure - above) + (1 - actual - above))
    low, high = np.clip([2 * (above - margin) - 1, 2 * (above + margin) - 1], -1, 1).tolist()
    return Interval(2 * above - 1, low, high)


def actual_expected_frame(
    held: HeldOut, predicted: Floats, slices: Iterable[tuple[str, str, Ints]]
) -> pl.DataFrame:
    """Rates by tenth of the exposure, in order of the prediction, and then in each slice."""
    tenths = (_cumulative_shares(predicted, held.weight)[1] * _N_PARTS).astype(np.int64)
    parts = [(BY_PREDICTION, str(tenth + 1), np.flatnonzero(tenths == tenth)) for tenth in np.unique(tenths)]
    rows, observed = [], replace(held, overlap=1.0, fold=0 * held.fold)  # no fit bears on an actual rate
    for column, value, at in (*parts, *slices):
        part = observed.part(at)
        actual = mean_interval(part, part.y)
        ends = (
            actual[1:] if actual.low > 1e-6 * actual.value else (None, None)
        )  # a claim or none says nothing
        rows.append(
            (column, value, len(at), part.weight.sum(), actual.value, *ends, part.mean(predicted[at]))
        )
    return pl.DataFrame(rows, _COLUMNS, orient="row")
