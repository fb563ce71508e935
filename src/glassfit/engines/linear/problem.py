"""What is asked of a solver, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from glassfit.engines.linear.kinks import BoundedSlope
from glassfit.engines.linear.objective import Optimum, derivatives_at
from glassfit.engines.linear.rows import LinearBlock, LinearRows, LocalRows
from glassfit.engines.linear.terms import Terms
from glassfit.losses.averages import weighted_mean, weighted_quantile
from glassfit.losses.base import Loss
from glassfit.losses.regression import KinkedLoss, LogMeanLoss, SquaredError
from glassfit.runtime.arrays import Floats
from glassfit.trace.finding import Finding
from glassfit.trace.record import Choice

# Called with each step's number, the terms' scaling and the parameters before that step's update.
StepCallback = Callable[[int, Terms, Floats], None]


def ignore(step: int, terms: Terms, parameters: Floats) -> None:
    """The callback of a fit that is not being replayed."""


@dataclass(frozen=True)
class LinearSettings:
    """`None` leaves a setting to the solver. `grouped` says that the blocks carry groups.

    `wide_by_qr` keeps ridge on a table of more terms than rows from the quicker routes.
    """

    alpha: float | None = 0.0
    solver: str = "auto"
    learning_rate: float | None = None
    batch_size: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    seed: int = 0
    grouped: bool = False
    l1_ratio: float = 0.0
    wide_by_qr: bool = False
    watch: StepCallback = ignore


class TargetSummary(NamedTuple):
    """The best constant raw score and its loss, a unit for raw scores, and each class's weight.

    `slope` is a unit for the objective's gradient, and `dispersion` one for a row's loss.
    """

    constant: Floats
    constant_loss: float
    scale: float
    totals: Floats
    slope: float = 1.0
    dispersion: float = 1.0


class LinearProblem(NamedTuple):
    """Minimise the weighted sum of `loss` over `rows`, plus alpha times the penalty."""

    rows: LinearRows
    terms: Terms
    loss: Loss
    target: TargetSummary

    @property
    def is_least_squares(self) -> bool:
        return isinstance(self.loss, SquaredError)

    @property
    def is_kinked(self) -> bool:
        return isinstance(self.loss, KinkedLoss)

    def rounded(self, share: float) -> "LinearProblem":
        """With any kink rounded over that share of the target's scale, so that Newton's method applies."""
        if not self.is_kinked:
            return self
        return self._replace(loss=BoundedSlope.of(self.loss).rounded(share * self.target.scale))

    @property
    def has_classes(self) -> bool:
        return bool(len(self.target.totals))

    def constant_fit(self) -> Floats:
        """The parameters of the best model that uses no term."""
        parameters = np.zeros((self.loss.n_outputs, self.terms.size))
        parameters[:, 0] = self.target.constant * self.terms.intercept
        return parameters


@dataclass
class SolverRun:
    """A solver's answer. `coefficients` is (output, 1 + term) in the user's units, the intercept first."""

    solver: str
    coefficients: Floats
    history: dict[str, list[float]]
    best_step: int
    stop_reason: str
    stop_message: str
    choices: list[Choice] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    optimum: Optimum | None = None

    @property
    def train_loss(self) -> float:
        return self.history["train_loss"][self.best_step]


def record_step(history: dict[str, list[float]], **entries: float) -> None:
    for name, value in entries.items():
        history.setdefault(name, []).append(value)


def block_class_totals(block: LinearBlock, n_classes: int) -> Floats:
    return np.bincount(block.target.astype(np.intp), block.weight, n_classes).astype(np.float64)


def _block_range(block: LinearBlock) -> tuple[float, float, float]:
    return float(block.target @ block.weight), float(block.target.min()), float(block.target.max())


def _merge_ranges(a: tuple[float, ...], b: tuple[float, ...]) -> tuple[float, ...]:
    return a[0] + b[0], min(a[1], b[1]), max(a[2], b[2])


def _block_squares(block: LinearBlock, mean: float, unit: float) -> float:
    return float(((block.target - mean) / unit) ** 2 @ block.weight)


def _block_constant_loss(block: LinearBlock, loss: Loss, constant: float) -> float:
    return derivatives_at(block, loss, np.full((1, len(block.target)), constant))[0]


def _summarise_numbers(rows: LinearRows, terms: Terms, loss: Loss) -> TargetSummary:
    total, low, high = rows.total(_block_range, merge=_merge_ranges)
    mean, unit = min(max(total / terms.total, low), high), high - low or 1.0
    spread = unit * (rows.total(_block_squares, mean, unit) / terms.total) ** 0.5
    if not isinstance(loss, LogMeanLoss):
        scale = spread or abs(mean) or 1.0
        return TargetSummary(np.array([mean]), spread * spread, scale, np.empty(0), scale)
    constant, slope = loss.best_constant(np.array([mean])), mean ** (2 - loss.power)
    constant_loss = rows.total(_block_constant_loss, loss, constant[0]) / terms.total if spread else 0.0
    return TargetSummary(constant, constant_loss, 1.0, np.empty(0), slope, (spread / mean) ** 2 * slope)


def _summarise_by_ranks(rows: LinearRows, loss: Loss) -> TargetSummary:
    """The scale is the typical distance from the median, which no outlier can change."""
    assert isinstance(rows, LocalRows)
    y, weight = rows.whole.target, rows.whole.weight if np.ptp(rows.whole.weight) else None
    constant, misses = loss.best_constant(y, weight), np.abs(y - weighted_quantile(y, weight, 0.5))
    scale = weighted_quantile(misses, weight, 0.5) or weighted_mean(misses, weight) or abs(y[0]) or 1.0
    curvature, raw = 1 / BoundedSlope.of(loss).rounded(2 * scale).softness, np.tile(constant, (len(y), 1))
    constant_loss = loss.mean(y, raw if loss.n_outputs > 1 else raw[:, 0], weight)
    return TargetSummary(constant, constant_loss, scale, np.empty(0), scale * curvature, curvature)


def _summarise_classes(rows: LinearRows, loss: Loss) -> TargetSummary:
    totals = rows.total(block_class_totals, max(2, loss.n_outputs))
    logs = np.log(totals / totals.sum())
    constant = np.diff(logs) if loss.n_outputs == 1 else logs - logs.mean()
    return TargetSummary(constant, float(-totals @ logs / totals.sum()), 1.0, totals)


def make_problem(rows: LinearRows, terms: Terms, loss: Loss) -> LinearProblem:
    if isinstance(loss, KinkedLoss):
        return LinearProblem(rows, terms, loss, _summarise_by_ranks(rows, loss))
    classifies = loss.link in ("logit", "softmax")
    target = _summarise_classes(rows, loss) if classifies else _summarise_numbers(rows, terms, loss)
    return LinearProblem(rows, terms, loss, target)
