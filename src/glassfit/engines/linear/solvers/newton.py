"""Newton's method and L-BFGS, as one loop that differs in how often it measures the hessian.

Newton measures it at every step. L-BFGS starts from the hessian's diagonal, or from the hessian of a
sample of the rows, and corrects that by its recent steps. It measures the full hessian once its
steps have cost as much as doing so, which is never worse than twice the best choice in hindsight.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import scipy.linalg
from scipy.linalg.blas import daxpy

from glassfit.engines.linear.objective import Objective, Point
from glassfit.engines.linear.problem import StepCallback, ignore, record_step
from glassfit.engines.linear.rows import sample
from glassfit.runtime.arrays import Floats
from glassfit.runtime.progress import out_of_time, report

Inverse = Callable[[Floats], Floats]

MOST_HESSIAN_PARAMETERS = 2000
MEMORY = 12
_DIAGONAL_PERIOD = 16


@dataclass
class Minimisation:
    """Where a minimisation ended, and why. `inverse` is the last full hessian's, if there was one."""

    point: Point
    inverse: Inverse | None
    stop_reason: str = "converged"
    history: dict[str, list[float]] = field(default_factory=dict)
    hessians: int = 0


def hessian_cost(objective: Objective) -> float:
    """About how many gradients cost as much as one hessian. Counted, not timed, so that fits repeat."""
    terms, n, k = objective.terms, objective.rows.n_rows, objective.loss.n_outputs
    d, c, size = terms.n_numbers, terms.n_coded, terms.size * k
    if size > MOST_HESSIAN_PARAMETERS:
        return np.inf
    if terms.stored_share is not None:  # a stored value costs about what a code does
        d, c = 0, c + round(terms.stored_share * d)
    gradient = 1e5 + n * (5 + 0.3 * d + k * (8 + 0.1 * d + c))
    gram = n * (3 + d * d / 40 + c * (3 + c / 2 + d / 3)) + 10 * terms.size**2
    return float((gradient + k * (k + 1) / 2 * gram + size**3 / 90) / gradient)


def inverse_hessian(objective: Objective, parameters: Floats) -> Inverse:
    return inverse_of(objective.hessian(parameters), objective)


def inverse_of(hessian: Floats, objective: Objective) -> Inverse:
    """A little damping lets Cholesky succeed along the flat directions, which `project` then removes."""
    if not objective.terms.intercept:  # the other parameters must not count on its moving
        hessian = hessian.copy()
        hessian[:: objective.terms.size] = hessian[:, :: objective.terms.size] = 0.0
    diagonal = np.diag(hessian) + 1e-8 * np.diag(hessian).max() * (np.diag(hessian) <= 0) + 1e-200
    for damping in (1e-12, 1e-8, 1e-4, 1.0):
        factor, failed = scipy.linalg.lapack.dpotrf(hessian + np.diag(damping * diagonal))
        if not failed:
            break
    return lambda v: scipy.linalg.lapack.dpotrs(factor, v.ravel())[0].reshape(v.shape)


def warm_start(objective: Objective, start: Floats, rarest_share: float) -> tuple[Floats, Inverse | None]:
    """On a long table of numbers, the fit to a sample and its hessian save most passes over all the rows."""
    size = int(max(10_000, 150 * start.size, 10 * objective.terms.size / rarest_share))
    if objective.rows.n_rows < 5 * size or objective.terms.n_coded or hessian_cost(objective) == np.inf:
        return start, None
    small = objective.on(sample(objective.rows, size, "warm start"))
    parameters = minimise(small, start, tol=1e-4, max_iter=50).point.parameters
    return parameters, inverse_hessian(small, parameters)


def minimise(
    objective: Objective,
    start: Floats,
    *,
    tol: float,
    max_iter: int,
    relative: bool = True,
    newton: bool = False,
    inverse: Inverse | None = None,
    patient: bool = False,
    watch: StepCallback = ignore,
) -> Minimisation:
    """Step until no entry of the gradient is above `tol`.

    With `relative`, `tol` shrinks with a small starting objective, as when a class is rare. A `patient` run
    keeps its `inverse` for as long as each step quarters the gradient.
    """
    cost = 1.0 if newton else hessian_cost(objective)
    period = 1.0 if newton else max(cost, 4.0)
    result = Minimisation(objective.at(start), inverse)
    tol *= min(1.0, max(2 * result.point.value, 1e-4)) if relative else 1.0
    memory: deque[tuple[Floats, Floats, float]] = deque(maxlen=MEMORY)
    age = period if inverse is None and cost < 3 else 0.0
    diagonal, length = np.ones_like(start), np.nan
    for step in range(max_iter + 1):
        point = result.point
        watch(step, objective.terms, point.parameters)
        record_step(result.history, train_loss=point.loss, objective=point.value)
        record_step(result.history, gradient_norm=float(np.linalg.norm(point.gradient)), step_length=length)
        if np.abs(point.gradient).max() <= tol:
            break
        if step == max_iter or (step and out_of_time()):
            result.stop_reason = "max_iter" if step == max_iter else "time_limit"
            break
        report("Fitting", step, max_iter)
        norms = result.history["gradient_norm"]
        if newton or (age >= period and not (patient and step and norms[-1] < norms[-2] / 4)):
            result.inverse, age = inverse_hessian(objective, point.parameters), 0.0
            result.hessians += 1
            memory.clear()
        elif result.inverse is None and (step % _DIAGONAL_PERIOD == 0 or step == 4):
            diagonal = objective.diagonal(point.parameters)
            diagonal = np.maximum(diagonal, 1e-10 * diagonal.max() + 1e-200)
        age += 1
        direction = quasi_newton_direction(
            point.gradient, memory, result.inverse or partial(np.multiply, 1 / diagonal)
        )
        result.point, length = _line_search(objective, point, objective.project(direction))
        if not length:
            result.stop_reason = "stalled"
            break
        moved, change = result.point.parameters - point.parameters, result.point.gradient - point.gradient
        if (curvature := float(np.vdot(moved, change))) > 0:
            memory.append((moved, change, curvature))
    return result


def quasi_newton_direction(
    gradient: Floats, memory: Sequence[tuple[Floats, Floats, float]], inverse: Inverse
) -> Floats:
    """Nocedal's two-loop recursion; with no memory, the Newton step."""
    vector, shares = -gradient.ravel(), []
    for moved, change, curvature in reversed(memory):
        shares.append(np.vdot(moved, vector) / curvature)
        vector = daxpy(change.ravel(), vector, a=-shares[-1])  # in place, which halves the time
    vector = inverse(vector.reshape(gradient.shape)).ravel()
    if memory:  # the curvature has changed since it was measured: make it agree with the last step
        vector *= memory[-1][2] / np.vdot(memory[-1][1], inverse(memory[-1][1]))
    for (moved, change, curvature), share in zip(memory, reversed(shares), strict=True):
        vector = daxpy(moved.ravel(), vector, a=share - np.vdot(change, vector) / curvature)
    return vector.reshape(gradient.shape)


def _line_search(objective: Objective, point: Point, direction: Floats) -> tuple[Point, float]:
    """Backtracking line search. Near the optimum, rounding hides the loss's fall, so the slope decides."""
    slope, length = float(np.vdot(point.gradient, direction)), 1.0
    for _ in range(40 if slope < 0 else 0):
        with np.errstate(over="ignore", invalid="ignore"):
            trial = objective.at(point.parameters + length * direction)
        rise, end_slope = trial.value - point.value, float(np.vdot(trial.gradient, direction))
        if rise <= 1e-4 * length * slope or (rise <= 1e-13 * point.value and abs(end_slope) < -0.9 * slope):
            return trial, length
        lowest = -slope * length / (2 * (rise - slope * length))  # of the parabola, as a share of the length
        length *= min(0.5, max(0.05, lowest)) if np.isfinite(lowest) else 0.05
    return point, 0.0
