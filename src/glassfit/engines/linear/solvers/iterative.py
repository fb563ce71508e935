"""A whole fit by Newton's method or L-BFGS: which of them, from where, how far, and how it ended."""

from dataclasses import fields, replace

import numpy as np

from glassfit.engines.linear.kinks import BoundedSlope
from glassfit.engines.linear.objective import GramObjective, Objective, Optimum
from glassfit.engines.linear.problem import LinearProblem, LinearSettings, SolverRun
from glassfit.engines.linear.solvers.factors import Factors, gram_of
from glassfit.engines.linear.solvers.newton import (
    MOST_HESSIAN_PARAMETERS,
    Inverse,
    Minimisation,
    hessian_cost,
    minimise,
    warm_start,
)
from glassfit.engines.linear.solvers.proximal import ProximalSolver, lower_bound
from glassfit.engines.linear.terms import Terms
from glassfit.runtime.arrays import Floats
from glassfit.trace.finding import Finding
from glassfit.trace.record import Choice

_TOLERANCES = {"newton": 1e-10, "lbfgs": 1e-7}
_LONG_TABLE_TOLERANCE = 1e-5  # after a warm start each step is a costly pass, and gains in every direction
_UNPENALISED_TOLERANCE = 1e-9
_MOST_STEPS = {"newton": 100, "lbfgs": 2000}
_SMALL_CELLS = 50_000
ROUNDING, _ROUNDED_TOLERANCE = 0.1, 1e-5


def _choose_solver(problem: LinearProblem, objective: Objective) -> Choice:
    cost = hessian_cost(objective)
    if cost == np.inf:
        return Choice("solver", "lbfgs", "there are too many parameters for a hessian")
    is_small = objective.rows.n_rows * objective.terms.size * objective.loss.n_outputs < _SMALL_CELLS
    if not objective.is_penalised and (is_small or problem.has_classes):
        return Choice("solver", "newton", "an unpenalised fit needs full precision")
    if is_small:
        return Choice("solver", "newton", "the table is small")
    return Choice("solver", "lbfgs", f"a hessian costs about {cost:.0f} gradients here")


def _inverse_at_constant(problem: LinearProblem, factors: Factors) -> Inverse:
    """Under a log link, the expected hessian of a constant fit is a multiple of the Gram matrix."""
    root = factors.root * (problem.terms.total / problem.target.slope) ** 0.5
    return lambda gradient: gradient @ root @ root.T


def solve_iteratively(
    problem: LinearProblem, objective: Objective, settings: LinearSettings, factors: Factors | None
) -> SolverRun:
    """`factors` are those of the Gram matrix, which only an unpenalised fit has."""
    if objective.l1_ratio:
        proximal = ProximalSolver(settings.solver)
        return minimise_with_lasso(
            problem, quickest(problem, objective), settings, proximal, problem.constant_fit()
        )
    choices = [_choose_solver(problem, objective)] if settings.solver in ("auto", "exact") else []
    solver, target = choices[0].value if choices else settings.solver, problem.target
    start: Floats = problem.constant_fit()
    inverse, tol = None, _TOLERANCES[solver]
    if problem.has_classes:
        start, inverse = warm_start(objective, start, target.totals.min() / objective.total)
        if inverse is not None:
            choices.append(
                Choice("start", "sample", "the table is long, so step 0 is the fit to a sample of it")
            )
            tol = _LONG_TABLE_TOLERANCE if solver == "lbfgs" else tol
    elif factors is not None and problem.loss.link == "log":
        inverse = _inverse_at_constant(problem, factors) if problem.terms.intercept else None
        tol = min(tol, _UNPENALISED_TOLERANCE)
    descent = minimise(
        objective,
        start,
        tol=(tol if settings.tol is None else settings.tol) * target.slope,
        relative=settings.tol is None and problem.has_classes,
        max_iter=settings.max_iter or _MOST_STEPS[solver],
        newton=solver == "newton",
        inverse=inverse,
        patient=not problem.has_classes,
        watch=settings.watch,
    )
    steepest = float(np.abs(descent.point.gradient).max())
    # A search that finds no lower point near the optimum has met the limit of the arithmetic.
    if descent.stop_reason == "stalled" and steepest < 1e-6 * target.slope:
        descent.stop_reason = "converged"
    run = run_of(solver, objective, descent, f"the gradient's largest entry is {steepest:.2g}")
    run.choices += choices
    return run


def quickest(problem: LinearProblem, objective: Objective) -> Objective:
    """For a solver that takes many steps: least squares from its Gram matrix, if that is small."""
    if (
        not problem.is_least_squares
        or problem.terms.size > MOST_HESSIAN_PARAMETERS
        or isinstance(objective, GramObjective)
    ):
        return objective
    centre, scale = float(problem.constant_fit()[0, 0]), problem.target.scale
    given = {field.name: getattr(objective, field.name) for field in fields(objective)}
    gram = gram_of(objective.rows, objective.terms, centre, scale)
    return GramObjective(**given, gram=gram, centre=centre, scale=scale)


def minimise_with_lasso(
    problem: LinearProblem,
    objective: Objective,
    settings: LinearSettings,
    solver: ProximalSolver,
    start: Floats,
) -> SolverRun:
    """One lower bound, found at the end, gives the duality gap of every step."""
    tol, rough = (
        problem.target.slope * (own if settings.tol is None else settings.tol) for own in _TOLERANCES.values()
    )
    max_iter = settings.max_iter or _MOST_STEPS["lbfgs"]
    descent = solver.minimise(
        objective, start, tol=tol, max_iter=max_iter, lbfgs_tol=rough, watch=settings.watch
    )
    if (
        descent.stop_reason == "stalled"
        and descent.history["gradient_norm"][-1] < 1e-6 * problem.target.slope
    ):
        descent.stop_reason = "converged"
    gaps = np.maximum(np.array(descent.history["objective"]) - lower_bound(objective, descent.point), 0.0)
    descent.history["duality_gap"] = gaps.tolist()
    name = "owl-qn" if solver.lbfgs_steps else "proximal-newton"
    run = run_of(name, objective, descent, f"the duality gap is {gaps[-1]:.2g}")
    run.details["duality_gap"] = float(gaps[-1])
    return run


def solve_rounded(problem: LinearProblem, objective: Objective, settings: LinearSettings) -> SolverRun:
    """A loss with a kink, where there can be no hessian. The history is of the loss itself."""
    rounded, losses = problem.rounded(ROUNDING), []

    def watch(step: int, terms: Terms, parameters: Floats) -> None:
        settings.watch(step, terms, parameters)
        losses.append(objective.at(parameters)[1:3])

    own = replace(settings, watch=watch, tol=_ROUNDED_TOLERANCE if settings.tol is None else settings.tol)
    run = solve_iteratively(rounded, replace(objective, loss=rounded.loss), own, None)
    run.history["train_loss"], run.history["objective"] = map(list, zip(*losses, strict=True))
    run.details["objective"] = run.history["objective"][-1]
    if rounded.loss != BoundedSlope.of(problem.loss):
        reason = "the table is too wide for the exact method, so the kink is rounded over this width"
        run.choices.append(Choice("rounding", ROUNDING * problem.target.scale, reason))
    return run


_NAMES = {
    "newton": "Newton",
    "lbfgs": "L-BFGS",
    "interior-point": "The interior-point method",
    "proximal-newton": "Proximal Newton",
    "owl-qn": "OWL-QN",
}


def run_of(solver: str, objective: Objective, descent: Minimisation, state: str) -> SolverRun:
    """`state` ends the sentence on how the run stopped."""
    converged, steps = descent.stop_reason == "converged", len(descent.history["train_loss"]) - 1
    outcome = "converged" if converged else "is unfinished"
    message = f"{_NAMES[solver]} {outcome} after {steps:,} step{'s' * (steps != 1)}; {state}."
    coefficients = objective.terms.to_user(descent.point.parameters)
    run = SolverRun(
        solver, coefficients, descent.history, steps, "converged" if converged else "unfinished", message
    )
    run.details = {"objective": descent.point.value, "hessians": descent.hessians}
    run.optimum = Optimum(objective, descent.point)
    if not converged:
        more = "Allow more time" if descent.stop_reason == "time_limit" else "Raise max_iter"
        run.findings.append(Finding("unfinished", "warning", message, f"{more}, or use a stronger penalty."))
    return run
