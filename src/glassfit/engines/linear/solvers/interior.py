"""Absolute, quantile and Huber loss by a primal-dual interior-point method, with Mehrotra's corrector.

For quantiles this is the Frisch-Newton method of Portnoy and Koenker (1997). Each row has a slope a, which
stays strictly between its bounds, and a residual split into `above - below`. A step is one weighted Gram
matrix and two solves. Every step is feasible, so the duality gap bounds what is left to gain.

An L1 penalty is one more row for each parameter, with a target of zero.

Unlike the other solvers it remembers something of each row, so the rows must be in this process.
"""

from typing import NamedTuple

import numpy as np

from glassfit.engines.linear import products
from glassfit.engines.linear.kinks import BoundedSlope
from glassfit.engines.linear.objective import Objective
from glassfit.engines.linear.problem import LinearProblem, LinearSettings, SolverRun, record_step
from glassfit.engines.linear.rows import LinearBlock, LocalRows
from glassfit.engines.linear.solvers.iterative import run_of
from glassfit.engines.linear.solvers.newton import Inverse, Minimisation, inverse_of
from glassfit.engines.linear.terms import Terms
from glassfit.runtime.arrays import Floats
from glassfit.runtime.progress import out_of_time, report

_TOLERANCE, _MOST_STEPS = 1e-11, 200
_TO_THE_BOUND = 0.9995


def _own(block: LinearBlock, by_row: Floats) -> Floats:
    return by_row[block.first_row : block.first_row + len(block.target)]


def _block_scores(block: LinearBlock, terms: Terms, parameters: Floats) -> list[Floats]:
    return [products.scores(block, terms, parameters)[0]]


def _block_sums(block: LinearBlock, terms: Terms, values: Floats) -> Floats:
    return products.sums(block, terms, _own(block, values)[None])


def _block_gram(block: LinearBlock, terms: Terms, weight: Floats) -> Floats:
    return products.raw_gram(block, terms, _own(block, weight))


class _NewtonStep(NamedTuple):
    parameters: Floats
    scores: Floats
    slopes: Floats
    above: Floats
    below: Floats


def _reach(*pairs: tuple[Floats, Floats]) -> float:
    """The share of a step, at most 1, that keeps each array above zero. A pair is an array and its change."""
    steepest = max(-float((change / values).min()) for values, change in pairs)
    return _TO_THE_BOUND / max(steepest, _TO_THE_BOUND)


class _CentralPath:
    """One output's iterate, in units in which the typical residual and the bounds' distance are 1."""

    def __init__(self, problem: LinearProblem, objective: Objective, output: int) -> None:
        assert isinstance(objective.rows, LocalRows)
        loss, whole = BoundedSlope.of(problem.loss), objective.rows.whole
        self.objective, self.scale, self.start = (
            objective,
            problem.target.scale,
            problem.constant_fit()[output],
        )
        self.unit = problem.loss.report_factor * self.scale * loss.spread  # of the objective
        self.ridge = objective.ridge * (self.scale / self.unit) * self.scale
        self.is_linear = not (loss.softness or self.ridge.any())
        self.penalised, self.moved = np.flatnonzero(objective.lasso), np.zeros((1, len(self.start)))

        def with_penalty(of_rows: Floats | float, of_parameters: Floats | float) -> Floats:
            by_row = np.broadcast_to(of_rows, len(whole.target))
            return np.append(by_row, np.broadcast_to(of_parameters, len(self.penalised)))

        weight, residuals = whole.weight / objective.total, (whole.target - self.start[0]) / self.scale
        self.weight = with_penalty(weight, 2 * objective.lasso[self.penalised] * self.scale / self.unit)
        self.residuals, self.slopes = with_penalty(residuals, 0.0), with_penalty(0.0, 0.0)
        self.softness = with_penalty(loss.softness * loss.spread / self.scale, 0.0)
        self.to_high = with_penalty(loss.highs[output] / loss.spread, 0.5)
        self.to_low = with_penalty(-loss.lows[output] / loss.spread, 0.5)
        room = float(weight @ np.abs(residuals)) or 1.0
        self.above = np.maximum(self.residuals, 0.0) + room
        self.below = np.maximum(-self.residuals, 0.0) + room

    def parameters(self, is_optimal: bool) -> Floats:
        """At the optimum, one whose slope is strictly between its bounds is zero."""
        moved, own = self.moved[0].copy(), slice(self.objective.rows.n_rows, None)
        if is_optimal:
            slack = np.minimum(self.to_high[own], self.to_low[own])
            moved[self.penalised[slack > np.abs(moved[self.penalised])]] = 0.0
        return np.asarray(self.start + self.scale * moved)

    @property
    def gap(self) -> float:
        return float(self.weight @ (self.above * self.to_high + self.below * self.to_low))

    def _direction(self, inverse: Inverse, ease: Floats, push_up: Floats, push_down: Floats) -> _NewtonStep:
        """Newton's step towards `above = push_up` and `below = push_down`, were the slopes to stay."""
        rows, terms = self.objective.rows, self.objective.terms
        aim = self.residuals - self.softness * self.slopes - push_up + push_down
        pulls = self.weight * (self.slopes + ease * aim)
        pull = rows.total(_block_sums, terms, pulls)
        pull[0, self.penalised] += pulls[rows.n_rows :]
        step = self.objective.project(inverse(self.objective.project(pull - self.ridge * self.moved)))
        scores = np.concatenate([*rows.total(_block_scores, terms, step), step[0, self.penalised]])
        slopes = ease * (aim - scores)
        above = push_up + self.above * (slopes / self.to_high - 1)
        return _NewtonStep(step, scores, slopes, above, push_down - self.below * (slopes / self.to_low + 1))

    def _lengths(self, direction: _NewtonStep) -> tuple[float, float]:
        """Only in a linear programme may the primal and the dual step differ."""
        primal = _reach((self.above, direction.above), (self.below, direction.below))
        dual = _reach((self.to_high, -direction.slopes), (self.to_low, direction.slopes))
        return (primal, dual) if self.is_linear else (min(primal, dual),) * 2

    def advance(self) -> float:
        """Take a step, and return its length."""
        rows, terms, gap = self.objective.rows, self.objective.terms, self.gap
        ease = 1 / (self.softness + self.above / self.to_high + self.below / self.to_low)
        curvatures = self.weight * ease
        hessian = products.finish_gram(rows.total(_block_gram, terms, curvatures), terms)
        hessian[self.penalised, self.penalised] += curvatures[rows.n_rows :]
        hessian[np.diag_indices_from(hessian)] += self.ridge
        inverse, nothing = inverse_of(hessian, self.objective), np.zeros(1)
        bold = self._direction(inverse, ease, nothing, nothing)
        primal, dual = self._lengths(bold)
        left = (self.above + primal * bold.above) * (self.to_high - dual * bold.slopes)
        left += (self.below + primal * bold.below) * (self.to_low + dual * bold.slopes)
        centre = (float(self.weight @ left) / gap) ** 3 * gap / (2 * self.weight.sum())
        push_up = (centre + bold.above * bold.slopes) / self.to_high
        taken = self._direction(inverse, ease, push_up, (centre - bold.below * bold.slopes) / self.to_low)
        primal, dual = self._lengths(taken)
        self.moved += primal * taken.parameters
        self.residuals -= primal * taken.scores
        self.above += primal * taken.above
        self.below += primal * taken.below
        self.slopes += dual * taken.slopes
        self.to_high -= dual * taken.slopes
        self.to_low += dual * taken.slopes
        return min(primal, dual)


def solve_by_interior_point(
    problem: LinearProblem, objective: Objective, settings: LinearSettings
) -> SolverRun:
    """The outputs are independent, and take their steps side by side."""
    paths = [_CentralPath(problem, objective, output) for output in range(problem.loss.n_outputs)]
    tol, max_iter = _TOLERANCE if settings.tol is None else settings.tol, settings.max_iter or _MOST_STEPS
    result, length, enough = Minimisation(objective.at(problem.constant_fit()), None), np.nan, 0.0
    for step in range(max_iter + 1):
        settings.watch(step, objective.terms, result.point.parameters)
        gaps = [path.gap for path in paths]
        gap = sum(gaps) * paths[0].unit
        record_step(result.history, train_loss=result.point.loss, objective=result.point.value)
        record_step(result.history, duality_gap=gap, step_length=length)
        if max(gaps) <= enough:
            break
        if step == max_iter or (step and out_of_time()):
            result.stop_reason = "max_iter" if step == max_iter else "time_limit"
            break
        report("Fitting", step, max_iter)
        # Outliers may make up nearly all of the objective, and a perfect fit leaves none of it.
        enough = max(tol * float(np.clip(result.point.value / paths[0].unit, 1e-3, 1.0)), 1e-15)
        length = min((path.advance() for path in paths if path.gap > enough), default=0.0)
        result.point = objective.at(np.array([path.parameters(path.gap <= enough) for path in paths]))
        result.hessians += 1
    run = run_of("interior-point", objective, result, f"the duality gap is {gap:.2g}")
    run.details["duality_gap"] = gap
    return run
