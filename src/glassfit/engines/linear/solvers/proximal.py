"""A smooth loss with an L1 penalty, whose optimum has exact zeros.

A step is a proximal Newton step on a working set: the non-zero terms and those nearest to joining them. Where
even those are too many for a hessian, it is an L-BFGS step that changes no sign (OWL-QN).
"""

from collections import deque
from functools import partial

import numpy as np

from glassfit.engines.linear.objective import GramObjective, Objective, Point
from glassfit.engines.linear.problem import StepCallback, ignore, record_step
from glassfit.engines.linear.solvers.coordinate import PenalisedQuadratic
from glassfit.engines.linear.solvers.newton import (
    MEMORY,
    MOST_HESSIAN_PARAMETERS,
    Minimisation,
    quasi_newton_direction,
)
from glassfit.losses.regression import SquaredError
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.progress import out_of_time, report

_FEWEST_ADDED = 64
_MOST_NON_ZERO = 1500
_DIAGONAL_PERIOD = 16


def steepest(objective: Objective, point: Point) -> Floats:
    """The shortest subgradient, which is zero at the optimum."""
    at_zero = point.gradient - np.clip(point.gradient, -objective.lasso, objective.lasso)
    return np.where(point.parameters == 0, at_zero, point.gradient)


def _smooth_gradient(objective: Objective, point: Point) -> Floats:
    return np.asarray(point.gradient - objective.lasso * np.sign(point.parameters))


def quadratic_at(objective: Objective, parameters: Floats, chosen: Flags) -> PenalisedQuadratic:
    hessian = objective.loss_hessian(parameters, chosen)
    is_fixed = ~np.tile(objective.terms.active[chosen], len(parameters))
    hessian[is_fixed] = hessian[:, is_fixed] = 0.0
    return PenalisedQuadratic(hessian)


class ProximalSolver:
    """It keeps its hessian from one call to the next, which suits a series of penalties on the same rows.

    `method` is "newton", "lbfgs", or anything else to let each step choose.
    """

    def __init__(self, method: str = "auto") -> None:
        self._most_non_zero = {"newton": np.inf, "lbfgs": -1}.get(method, _MOST_NON_ZERO)
        self._quadratic: PenalisedQuadratic | None = None
        self._working_set: Flags = np.zeros(0, bool)
        self._memory: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
        self._diagonal = np.ones(0)
        self._end: Point | None = None
        self.lbfgs_steps = 0

    def minimise(
        self,
        objective: Objective,
        start: Floats,
        *,
        tol: float,
        max_iter: int,
        lbfgs_tol: float = 0.0,
        watch: StepCallback = ignore,
    ) -> Minimisation:
        """Step until the shortest subgradient is within `tol`, or after L-BFGS steps `lbfgs_tol`."""
        known = self._end.sums if self._end and self._end.parameters is start else None
        result, length, last = Minimisation(objective.at(start, known), None), np.nan, np.inf
        is_quadratic = isinstance(objective.loss, SquaredError)
        self._memory.clear()
        for step in range(max_iter + 1):
            point = result.point
            watch(step, objective.terms, point.parameters)
            slopes = steepest(objective, point)
            record_step(result.history, train_loss=point.loss, objective=point.value)
            record_step(result.history, gradient_norm=float(np.linalg.norm(slopes)), step_length=length)
            record_step(result.history, n_nonzero=int(np.count_nonzero(point.parameters[:, 1:])))
            if (worst := float(np.abs(slopes).max())) <= max(tol, lbfgs_tol * bool(self._memory)):
                break
            if step == max_iter or (step and out_of_time()):
                result.stop_reason = "max_iter" if step == max_iter else "time_limit"
                break
            report("Fitting", step, max_iter)
            used = point.parameters.any(axis=0) | (objective.terms.active & (objective.lasso == 0))
            if isinstance(objective, GramObjective) or used.sum() * len(start) <= self._most_non_zero:
                if not (self._covers(used, slopes) and (is_quadratic or worst < last / 4)):
                    self._measure(objective, point, used)
                    result.hessians += 1
                inner_tol = tol / 2 if is_quadratic else max(tol / 2, worst / 100)
                direction, orthant = self._newton(objective, point, inner_tol), None
            else:
                direction = self._quasi_newton(objective, point, slopes)
                orthant = np.sign(np.where(point.parameters == 0, -slopes, point.parameters)) * (
                    objective.lasso > 0
                )
            if objective.loss.link == "softmax":  # a shift of all the intercepts changes nothing
                direction[:, 0] -= direction[:, 0].mean()
            result.point, length = _line_search(objective, point, direction, orthant)
            if not length:
                result.stop_reason = "stalled"
                break
            if orthant is not None:
                change = _smooth_gradient(objective, result.point) - _smooth_gradient(objective, point)
                self._memory.append(((result.point.parameters - point.parameters).ravel(), change.ravel()))
            last = worst
        self._end = result.point
        return result

    def _covers(self, used: Flags, slopes: Floats) -> bool:
        """Whether the working set still holds the non-zero terms, and the steepest."""
        held = self._working_set
        return bool(len(held) and held[used].all() and held[np.abs(slopes).max(axis=0).argmax()])

    def _measure(self, objective: Objective, point: Point, used: Flags) -> None:
        chosen, n_used = np.ones_like(used), int(used.sum())
        room = MOST_HESSIAN_PARAMETERS // len(point.parameters) - n_used
        size = n_used + max(1, min(max(_FEWEST_ADDED, n_used), room))
        if size < len(used) and not isinstance(objective, GramObjective):
            nearness = np.abs(point.gradient).max(axis=0) - objective.lasso
            nearness[~objective.terms.active], nearness[used], nearness[0] = -np.inf, np.inf, np.inf
            chosen = nearness > np.partition(nearness, -size - 1)[-size - 1]
            chosen[np.flatnonzero(nearness == nearness[~chosen].max())[: 1 + size - chosen.sum()]] = True
        self._working_set = chosen
        self._quadratic = quadratic_at(objective, point.parameters, chosen)

    def _newton(self, objective: Objective, point: Point, tol: float) -> Floats:
        assert self._quadratic is not None
        chosen, n_outputs = self._working_set, len(point.parameters)
        start, gradient = point.parameters[:, chosen], _smooth_gradient(objective, point)[:, chosen]
        ridge, lasso = (np.tile(own[chosen], n_outputs) for own in (objective.ridge, objective.lasso))
        self._quadratic.minimise(end := start.flatten(), gradient.flatten(), ridge, lasso, tol)
        direction = np.zeros_like(point.parameters)
        direction[:, chosen] = end.reshape(start.shape) - start
        return direction

    def _quasi_newton(self, objective: Objective, point: Point, slopes: Floats) -> Floats:
        """Among the parameters that are not zero, or would leave it."""
        if self.lbfgs_steps % _DIAGONAL_PERIOD == 0:
            diagonal = objective.diagonal(point.parameters).ravel()
            self._diagonal = np.maximum(diagonal, 1e-10 * diagonal.max() + 1e-200)
        self.lbfgs_steps += 1
        free, direction = np.flatnonzero((point.parameters != 0) | (slopes != 0)), np.zeros(slopes.size)
        pairs = [(moved[free], change[free]) for moved, change in self._memory]
        memory = [
            (moved, change, curvature) for moved, change in pairs if (curvature := float(moved @ change)) > 0
        ]
        scaled = partial(np.multiply, 1 / self._diagonal[free])
        direction[free] = quasi_newton_direction(slopes.ravel()[free], memory, scaled)
        return direction.reshape(slopes.shape)


def _line_search(
    objective: Objective, point: Point, direction: Floats, orthant: Floats | None
) -> tuple[Point, float]:
    """Backtracking. A parameter stops at zero where it would take the opposite sign to `orthant`."""
    gradient, length = _smooth_gradient(objective, point), 1.0
    for _ in range(40 if direction.any() else 0):
        parameters = point.parameters + length * direction
        if orthant is not None:
            parameters[parameters * orthant < 0] = 0.0
        with np.errstate(over="ignore", invalid="ignore"):
            trial = objective.at(parameters)
        promised = np.vdot(gradient, parameters - point.parameters)
        promised += (np.abs(parameters) - np.abs(point.parameters)).sum(axis=0) @ objective.lasso
        if (rise := trial.value - point.value) <= 1e-4 * promised < 0:
            return trial, length
        if rise <= objective.rounding(point):  # it hides the fall near the optimum, so the slope decides
            before, after = (np.linalg.norm(steepest(objective, each)) for each in (point, trial))
            if after < before:
                return trial, length
        length *= 0.5 if rise < -10 * promised else 0.1
    return point, 0.0


def lower_bound(objective: Objective, point: Point) -> float:
    """The dual objective at the rows' gradients, scaled to be feasible. No parameters can do better.

    The loss lies above its tangent at `point` and above zero, and so above any mixture of the two.
    """
    terms, intercept = objective.terms, np.arange(objective.terms.size) == 0
    for _ in range(12):  # the tangent must be level along the intercept, which no penalty holds
        slope = point.gradient[:, 0]
        if np.abs(slope).max() <= 1e-12 * (
            objective.lasso.max() + np.abs(point.sums[1]).max() / objective.total
        ):
            break
        move = np.linalg.lstsq(objective.loss_hessian(point.parameters, intercept), slope, rcond=1e-12)[0]
        if not (gain := float(slope @ move)) > 1e-24 * point.value:
            break
        point = objective.at(point.parameters - np.outer(move / max(1.0, gain / point.value), intercept))
    else:
        return 0.0
    own, n_outputs = terms.active & ~intercept, len(point.parameters)
    gradient = point.sums[1][:, own].ravel() * (objective.loss.report_factor / objective.total)
    ridge, lasso = (np.tile(penalty[own], n_outputs) for penalty in (objective.ridge, objective.lasso))
    is_squared = isinstance(objective.loss, SquaredError)
    return float(
        dual_values(point.loss, gradient, point.parameters[:, own].ravel(), ridge, lasso, is_squared)
    )


def dual_values(
    loss: Floats | float, gradient: Floats, slopes: Floats, ridge: Floats, lasso: Floats, is_squared: bool
) -> Floats:
    """`lower_bound`, once the intercept is optimal. The last axis runs over the other parameters."""
    along, sizes = (gradient * slopes).sum(axis=-1), np.maximum(np.abs(gradient), 1e-300)
    share = np.min(np.minimum(lasso, sizes) / sizes, axis=-1, initial=1.0)
    bound = np.maximum((share * (2 - share) if is_squared else share) * loss - share * along, 0.0)
    if not ridge.all():
        return np.asarray(bound)
    return np.asarray(
        np.maximum(bound, loss - along - (np.maximum(sizes - lasso, 0.0) ** 2 / ridge).sum(axis=-1) / 2)
    )
