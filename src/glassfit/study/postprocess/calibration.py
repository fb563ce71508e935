"""Calibration: a correction to a classifier's probabilities, kept only if it measurably helps."""

from dataclasses import dataclass, replace

import numpy as np

from glassfit.losses.classification import SMALLEST_PROBABILITY, log_losses
from glassfit.losses.links import softmax
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats
from glassfit.runtime.storable import require, storable
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.trace.finding import Finding

_FEWEST_ROWS = 100
_SMALLEST_GAIN = 0.005
_TIME_SHARE = 0.15  # of what is left of a time limit, for each of up to six fits
_SLOPES = (0.05, 20.0)  # positive, so that the order of the rows never turns round
_OTHER_SHAPE = (
    "Rescaling them, which the study has tried, does not remove this. Read the true rates in "
    "`reliability` before setting thresholds or costs, or try another model family."
)


@storable("Calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """`softmax(slope * log(p) + offsets)`. For two classes this is Platt scaling."""

    slope: float
    offsets: Floats

    def __post_init__(self) -> None:
        require(self.offsets.ndim == 1 and np.isfinite(self.offsets).all(), "the offsets are finite")
        require(0 < self.slope < np.inf, "the calibration's slope is positive")

    def apply(self, probabilities: Floats) -> Floats:
        return softmax(self.slope * _logs(probabilities) + self.offsets)


def after_rescaling(finding: Finding) -> Finding:
    """A study has tried rescaling before it checks the probabilities, so any error left has another shape."""
    return replace(finding, remedy=_OTHER_SHAPE) if finding.code == "poor-calibration" else finding


def _logs(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))


def _learn(held: HeldOut, probabilities: Floats) -> Calibration:
    from scipy.optimize import minimize

    logs, weight = _logs(probabilities), held.weight / held.weight.sum()
    truth = (np.arange(len(logs)), held.labels)

    def loss(settings: Floats) -> tuple[float, Floats]:
        errors = softmax(settings[0] * logs + settings[1:])
        value = -float(weight @ np.log(np.maximum(errors[truth], 1e-300)))
        errors[truth] -= 1
        return value, np.append(weight @ (errors * logs).sum(axis=1), weight @ errors)

    start = np.append(1.0, np.zeros(logs.shape[1]))
    bounds = [_SLOPES] + [(-10, 10)] * logs.shape[1]
    with progress.time_limit(progress.time_left() * _TIME_SHARE):
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=_stop_in_time)
    return Calibration(float(found.x[0]), found.x[1:])


def _stop_in_time(_: Floats) -> None:
    if progress.out_of_time():
        raise StopIteration


def calibrate(held: HeldOut, probabilities: Floats) -> tuple[Calibration | None, Floats, str]:
    """The calibration if it helps, the held-out probabilities that follow, and a sentence on why.

    It is judged, and the probabilities are corrected, by calibrations that never saw the row.
    """
    if len(held.y) < _FEWEST_ROWS:
        return None, probabilities, "The probabilities are not calibrated: too few rows to tell if it helps."
    corrected = probabilities.copy()
    for others, own in held.cross_parts():
        corrected[own] = _learn(held.part(others), probabilities[others]).apply(probabilities[own])
    before, after = log_losses(held.y, probabilities), log_losses(held.y, corrected)
    gain = held.mean(before - after)
    if gain <= max(held.margin(before - after, 0.9), _SMALLEST_GAIN * held.mean(before)):
        return (
            None,
            probabilities,
            "The probabilities are not calibrated: rescaling does not measurably help.",
        )
    why = f"The probabilities are calibrated: log loss {held.mean(before):.4g} became {held.mean(after):.4g}."
    return _learn(held, probabilities), corrected, why
