"""The fits along a falling series of penalties. Each starts from the one before."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassfit.engines.linear.objective import GramObjective, Objective, penalty_unit
from glassfit.engines.linear.problem import LinearProblem, LinearSettings
from glassfit.engines.linear.solvers.interior import solve_by_interior_point
from glassfit.engines.linear.solvers.iterative import ROUNDING, minimise_with_lasso, quickest
from glassfit.engines.linear.solvers.proximal import ProximalSolver, dual_values, quadratic_at
from glassfit.runtime.arrays import Floats
from glassfit.runtime.progress import report, watching


class PathFit(NamedTuple):
    """`coefficients` is as in `SolverRun`."""

    coefficients: Floats
    train_loss: float
    duality_gap: float
    converged: bool


def alpha_range(problem: LinearProblem, objective: Objective) -> tuple[float, float]:
    """From a penalty that leaves nothing of the coefficients to one that hardly touches them.

    With an L1 part, the first is the least at which a smooth loss has only zeros.
    """
    terms, target, used = problem.terms, problem.target, problem.terms.penalty_roots > 0
    if not used.any():
        return 1.0, 1e-3
    sizes = terms.magnitudes[used] / terms.penalty_roots[used]
    curvature = min(target.constant_loss, 0.25) if problem.has_classes else target.slope / target.scale
    halving = terms.total * curvature * float(np.median(sizes)) ** 2 / penalty_unit(problem.loss, terms)
    if not objective.l1_ratio:
        return 100 * halving * float(sizes.max() / np.median(sizes)) ** 2, 1e-4 * halving
    unit = replace(objective, alpha=1.0)
    pulls = np.abs(unit.at(problem.constant_fit()).gradient).max(axis=0)
    largest = float((pulls[used] / unit.lasso[used]).max()) * (1 + 1e-9) or 1.0
    least = largest * (1e-3 if problem.rows.n_rows >= terms.size else 1e-2)
    return largest, least if objective.l1_ratio == 1 else min(
        least, 0.01 * halving / (1 - objective.l1_ratio)
    )


def _follow_quadratic(
    problem: LinearProblem, objective: GramObjective, alphas: Floats, tol: float
) -> Iterator[PathFit]:
    """Least squares is its own quadratic, so each point needs one step and no line search."""
    unit, start, terms = replace(objective, alpha=1.0), problem.constant_fit(), problem.terms
    quadratic, fits = (
        quadratic_at(unit, start, np.ones(terms.size, bool)),
        np.empty((len(alphas), terms.size)),
    )
    parameters, gradient = start[0].copy(), unit.at(start).gradient[0]
    ridges, lassos = np.outer(alphas, unit.ridge), np.outer(alphas, unit.lasso)
    for done, (change, ridge, lasso) in enumerate(
        zip(np.diff(ridges, axis=0, prepend=0), ridges, lassos, strict=True)
    ):
        gradient += change * parameters
        quadratic.minimise(parameters, gradient, ridge, lasso, tol / 2)
        fits[done] = parameters
    losses, gradients = (sums * (2 / unit.total) for sums in unit.sums_of(fits))
    values = losses + (ridges * fits**2 / 2 + lassos * np.abs(fits)).sum(axis=1)
    own = terms.penalty_roots > 0
    duals = dual_values(losses, gradients[:, own], fits[:, own], ridges[:, own], lassos[:, own], True)
    gaps = np.maximum(values - duals, 0.0)
    for coefficients, loss, gap in zip(terms.to_user(fits), losses.tolist(), gaps.tolist(), strict=True):
        yield PathFit(coefficients[None], loss, gap, gap <= max(tol * problem.target.scale, 1e-4 * values[0]))


def follow(
    problem: LinearProblem, objective: Objective, alphas: Floats, settings: LinearSettings
) -> Iterator[PathFit]:
    solver, start = ProximalSolver(settings.solver), problem.constant_fit()
    smooth = quickest(problem, replace(objective, loss=problem.rounded(ROUNDING).loss))
    if isinstance(smooth, GramObjective):
        yield from _follow_quadratic(problem, smooth, alphas, (settings.tol or 1e-10) * problem.target.slope)
        return
    for done, alpha in enumerate(alphas.tolist()):
        report("Following the path", done, len(alphas))
        with watching(None):
            if problem.is_kinked and not problem.terms.is_too_wide:
                run = solve_by_interior_point(problem, replace(objective, alpha=alpha), settings)
                loss = run.train_loss
            else:
                run = minimise_with_lasso(problem, replace(smooth, alpha=alpha), settings, solver, start)
                assert run.optimum is not None
                start = run.optimum.point.parameters
                loss = objective.at(start).loss if problem.is_kinked else run.train_loss
        yield PathFit(run.coefficients, loss, run.details["duality_gap"], run.stop_reason == "converged")
