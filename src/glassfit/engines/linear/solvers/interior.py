"""Absolute, quantile and Huber loss by a primal-dual interior-point method, with Mehrotra's corrector.

For quantiles this is the Frisch-Newton method of Portnoy and Koenker (1997). Each row has a slope a, which
stays strictly between its bounds, and a residual split into `above - below`. A step is one weighted Gram
matrix and two solves. Every step is feasible, so the duality gap bounds what is left to gain.

An L1 penalty is one more row for each parameter, with a target of zero.

Unlike the other solvers it remembers something of each row, so the rows must be in this process.
"""

import numpy as np

from glassfit.engines.linear import products
from glassfit.engines.linear.kinks import BoundedSlope
from glassfit.engines.linear.objective import Objective
from glassfit.engines.linear.passes.barrier import aim_rows, gap_after, move_rows, step_rows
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


class _CentralPath:
    """One output's iterate, in units in which the typical residual and the bounds' distance are 1."""

    def __init__(self, problem: LinearProblem, objective: Objective, output: int) -> None:
        assert isinstance(objective.rows, LocalRows)
        loss, whole = BoundedSlope.of(problem.loss), objective.rows.whole
        self.objective, self.scale = objective, problem.target.scale
        self.start, self.penalised = problem.constant_fit()[output], np.flatnonzero(objective.lasso)
        self.moved = np.zeros((1, len(self.start)))
        self.unit = problem.loss.report_factor * self.scale * loss.spread  # of the objective
        self.ridge = objective.ridge * (self.scale / self.unit) * self.scale
        self.is_linear = not (loss.softness or self.ridge.any())

        def with_penalty(of_rows: Floats | float, of_parameters: Floats | float) -> Floats:
            by_row = np.broadcast_to(of_rows, len(whole.target))
            return np.append(by_row, np.broadcast_to(of_parameters, len(self.penalised)))

        weight, misses = whole.weight / objective.total, (whole.target - self.start[0]) / self.scale
        self.weight = with_penalty(weight, 2 * objective.lasso[self.penalised] * self.scale / self.unit)
        self.softness = with_penalty(loss.softness * loss.spread / self.scale, 0.0)
        self.bounds = loss.lows[output] / loss.spread, loss.highs[output] / loss.spread
        residuals, room = with_penalty(misses, 0.0), float(weight @ np.abs(misses)) or 1.0
        parts = np.maximum(residuals, 0.0) + room, np.maximum(-residuals, 0.0) + room
        distances = with_penalty(self.bounds[1], 0.5), with_penalty(-self.bounds[0], 0.5)
        self.state = np.array([residuals, np.zeros(len(residuals)), *parts, *distances])
        self.gap = gap_after(self.state, self.weight, np.zeros((3, len(residuals))), 0.0, 0.0)

    def parameters(self, is_optimal: bool) -> Floats:
        """At the optimum, one whose slope is strictly between its bounds is zero."""
        moved = self.moved[0].copy()
        if is_optimal:
            slack = self.state[4:, self.objective.rows.n_rows :].min(axis=0)
            moved[self.penalised[slack > np.abs(moved[self.penalised])]] = 0.0
        return np.asarray(self.start + self.scale * moved)

    def loss(self) -> float:
        """This output's part of the mean loss."""
        n, (low, high) = self.objective.rows.n_rows, self.bounds
        residuals, softness = self.state[0, :n], self.softness[0]
        if not softness:
            return float(self.unit * (self.weight[:n] @ np.maximum(low * residuals, high * residuals)))
        slopes = np.clip(residuals / softness, low, high)
        return float(self.unit * (self.weight[:n] @ (slopes * (residuals - softness / 2 * slopes))))

    def _solve(self, inverse: Inverse, aims: Floats, step: Floats) -> tuple[Floats, Floats, float, float]:
        """Newton's step for the parameters and the scores, and how far it can go. It writes `step`."""
        rows, terms, project = self.objective.rows, self.objective.terms, self.objective.project
        pull = rows.total(_block_sums, terms, aims[4])
        pull[0, self.penalised] += aims[4, rows.n_rows :]
        change = project(inverse(project(pull - self.ridge * self.moved)))
        scores = np.concatenate([*rows.total(_block_scores, terms, change), change[0, self.penalised]])
        falls = step_rows(self.state, self.softness, aims, scores, step)
        if not self.is_linear:  # only in a linear programme may the primal and the dual length differ
            falls = max(falls), max(falls)
        primal, dual = (_TO_THE_BOUND / max(fall, _TO_THE_BOUND) for fall in falls)
        return change, scores, primal, dual

    def advance(self, aims: Floats, step: Floats) -> float:
        """Take a step, and return its length. The arguments are room to work in."""
        rows, terms, step[:] = self.objective.rows, self.objective.terms, 0.0
        aim_rows(self.state, self.softness, self.weight, step, 0.0, aims)
        hessian = products.finish_gram(rows.total(_block_gram, terms, aims[3]), terms)
        hessian[self.penalised, self.penalised] += aims[3, rows.n_rows :]
        hessian[np.diag_indices_from(hessian)] += self.ridge
        inverse = inverse_of(hessian, self.objective)
        left = gap_after(self.state, self.weight, step, *self._solve(inverse, aims, step)[2:]) / self.gap
        aim_rows(
            self.state, self.softness, self.weight, step, left**3 * self.gap / (2 * self.weight.sum()), aims
        )
        change, scores, primal, dual = self._solve(inverse, aims, step)
        self.moved += primal * change
        self.gap = gap_after(self.state, self.weight, step, primal, dual)
        move_rows(self.state, scores, step, primal, dual)
        return min(primal, dual)


def solve_by_interior_point(
    problem: LinearProblem, objective: Objective, settings: LinearSettings
) -> SolverRun:
    """The outputs are independent, and take their steps side by side."""
    paths = [_CentralPath(problem, objective, output) for output in range(problem.loss.n_outputs)]
    tol, max_iter = _TOLERANCE if settings.tol is None else settings.tol, settings.max_iter or _MOST_STEPS
    result, length, enough = Minimisation(objective.at(problem.constant_fit()), None), np.nan, 0.0
    work = np.empty((5, len(paths[0].weight))), np.empty((3, len(paths[0].weight)))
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
        length = min((path.advance(*work) for path in paths if path.gap > enough), default=0.0)
        parameters = np.array([path.parameters(path.gap <= enough) for path in paths])
        total = sum(path.loss() for path in paths) * objective.total / problem.loss.report_factor
        result.point = objective.at(parameters, (total, np.zeros_like(parameters)))  # no gradient is needed
        result.hessians += 1
    run = run_of("interior-point", objective, result, f"the duality gap is {gap:.2g}")
    run.details["duality_gap"] = gap
    return run
