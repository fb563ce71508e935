"""Fit a linear model: choose the penalty, solve, check the result, and measure its uncertainty."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassfit.engines.linear.inference import Inference, least_squares_inference, likelihood_inference
from glassfit.engines.linear.objective import Objective, penalty_unit
from glassfit.engines.linear.penalties.folds import PenaltySearch, search_by_folds
from glassfit.engines.linear.penalties.ridge import search_ridge
from glassfit.engines.linear.penalties.smoothing import MOST_PARAMETERS, choose_penalties
from glassfit.engines.linear.problem import LinearProblem, LinearSettings, SolverRun, make_problem
from glassfit.engines.linear.rows import LinearRows
from glassfit.engines.linear.separation import check_separation, check_zeros
from glassfit.engines.linear.solvers.descent import descend
from glassfit.engines.linear.solvers.exact import solve_exactly
from glassfit.engines.linear.solvers.factors import MANY_ROWS, Factors, factorise, gram_of, row_spectrum
from glassfit.engines.linear.solvers.interior import solve_by_interior_point
from glassfit.engines.linear.solvers.iterative import solve_iteratively, solve_rounded
from glassfit.engines.linear.statistics import FitStatistics, measure_fit
from glassfit.engines.linear.terms import Terms
from glassfit.losses.base import Loss
from glassfit.losses.regression import SquaredError
from glassfit.runtime.arrays import Floats
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.errors import InputError, listing
from glassfit.trace.finding import Finding, check_beats_constant
from glassfit.trace.record import Choice, Trace, numbered_steps

_CHECKS = {"logit": check_separation, "softmax": check_separation, "log": check_zeros}


class LinearSolution(NamedTuple):
    """`coefficients` is (output, 1 + term) in the user's units. `withheld` says why `inference` is `None`."""

    coefficients: Floats
    alpha: float
    inference: Inference | None
    withheld: str
    statistics: FitStatistics


class _SolverResult(NamedTuple):
    run: SolverRun
    alpha: float
    search: PenaltySearch | None
    factors: Factors | None


def fit_linear(
    rows: LinearRows, terms: Terms, loss: Loss, settings: LinearSettings
) -> tuple[LinearSolution, Trace]:
    """`loss` is any that is built in. One with a kink needs `LocalRows`."""
    if settings.solver == "gd" and terms.is_too_wide:
        raise InputError(
            f"solver='gd' is not available for a sparse table of {terms.size - 1:,} terms. Leave it out."
        )
    with one_blas_thread():
        problem = make_problem(rows if isinstance(loss, SquaredError) else rows.packed(), terms, loss)
        if problem.is_least_squares and not np.isfinite(problem.target.constant_loss):
            raise InputError("The target is too large for its squared error to be held. Use a larger unit.")
        needs_steps = settings.l1_ratio or terms.smoothing is not None or terms.is_too_wide
        solve = _solve_least_squares if problem.is_least_squares and not needs_steps else _solve_iteratively
        descending = settings.solver == "gd"
        reference = LinearSettings(settings.alpha, seed=settings.seed, grouped=settings.grouped)
        solved = solve(problem, reference if descending else settings)
        exact = run = solved.run
        if descending:
            run = descend(problem, settings, solved.alpha, exact)
            run.findings += [finding for finding in exact.findings if finding.code != "unfinished"]
        if not np.isfinite(run.coefficients).all():
            raise InputError("The coefficients overflow. Give the columns and the target less extreme units.")
        withheld = _why_withheld(problem, solved, run)
        rank = None if withheld or solved.factors is None else solved.factors.rank
        statistics = measure_fit(problem, run.coefficients, run.train_loss, rank)
        inference = None if withheld else _infer(problem, solved, statistics.dispersion, settings.grouped)
    if inference and inference.n_groups:
        run.choices.append(Choice("standard errors", "clustered", f"by the {inference.n_groups:,} groups"))
    solution = LinearSolution(run.coefficients, solved.alpha, inference, withheld, statistics)
    return solution, _trace(problem, solved, run)


def _gram_unless_wide(problem: LinearProblem, is_penalised: bool = False) -> Floats | None:
    """Under a penalty it needs no full rank, and is the quicker way for a table that is nearly square."""
    n_rows = problem.rows.n_rows
    if n_rows * (1.25 if is_penalised and n_rows >= MANY_ROWS else 1) < problem.terms.size:
        return None
    return gram_of(problem.rows, problem.terms, float(problem.constant_fit()[0, 0]), problem.target.scale)


def _solve_least_squares(problem: LinearProblem, settings: LinearSettings) -> _SolverResult:
    is_quick = settings.alpha != 0 and not settings.wide_by_qr
    gram = _gram_unless_wide(problem, is_quick)
    spectrum = row_spectrum(problem.rows, problem.terms) if gram is None and is_quick else None
    search = search_ridge(problem, gram, spectrum, settings) if settings.alpha is None else None
    alpha = search.alpha if search else settings.alpha or 0.0
    factors = (
        spectrum.factors(problem.terms, alpha)
        if spectrum
        else factorise(problem.rows, problem.terms, gram, alpha)
    )
    return _SolverResult(solve_exactly(problem, factors, gram, alpha, settings.watch), alpha, search, factors)


def _search(problem: LinearProblem, objective: Objective, settings: LinearSettings) -> PenaltySearch:
    """The marginal likelihood takes the rows to be independent, which those of a group are not."""
    is_ridge = not settings.l1_ratio and problem.terms.size <= MOST_PARAMETERS
    if problem.loss.link == "log" and is_ridge and not settings.grouped:
        return PenaltySearch(
            choose_penalties(problem, settings).alpha or 1.0, "the marginal likelihood", [], []
        )
    return search_by_folds(problem, objective, settings)


def _solve_iteratively(problem: LinearProblem, settings: LinearSettings) -> _SolverResult:
    terms = problem.terms
    objective = Objective(
        problem.rows, terms, problem.loss, settings.alpha or 0.0, terms.total, None, settings.l1_ratio
    )
    search = _search(problem, objective, settings) if settings.alpha is None else None
    factors = None
    if search:
        objective = replace(objective, alpha=search.alpha)
    elif not objective.is_penalised and not terms.is_too_wide:
        factors = factorise(objective.rows, terms, _gram_unless_wide(problem), 0.0)
        objective = replace(objective, basis=factors.basis)
    if problem.is_kinked and terms.is_too_wide:
        run = solve_rounded(problem, objective, settings)
    elif problem.is_kinked:
        run = solve_by_interior_point(problem, objective, settings)
    else:
        run = solve_iteratively(problem, objective, settings, factors)
    assert run.optimum is not None
    if problem.loss.link in _CHECKS:
        run.findings += _CHECKS[problem.loss.link](run.optimum, run.stop_reason == "converged")
    return _SolverResult(run, objective.alpha, search, factors)


def _why_withheld(problem: LinearProblem, solved: _SolverResult, run: SolverRun) -> str:
    """The end of the sentence "Standard errors are withheld because ...", or nothing."""
    if solved.alpha or problem.terms.smoothing is not None:
        return "the penalty biases the coefficients"
    if solved.factors is None:
        return "there are over 2,000 parameters"
    if problem.is_kinked:
        return "the loss is not a likelihood"
    if any(finding.code == "separable-classes" for finding in run.findings):
        return "the classes are separable"
    if run.stop_reason not in ("solved", "converged") or run.details.get("gap_to_exact", 0) > 1e-6:
        return "the solver stopped short of the optimum"
    if problem.terms.total < solved.factors.rank + 0.5:
        return "there are no more rows than terms"
    if not problem.is_least_squares and problem.loss.n_outputs * problem.terms.size > 2000:
        return "there are over 2,000 parameters"
    return ""


def _infer(problem: LinearProblem, solved: _SolverResult, dispersion: float, grouped: bool) -> Inference:
    run = solved.run
    assert solved.factors is not None
    if run.optimum is None:
        return least_squares_inference(problem, solved.factors, run.coefficients, run.train_loss, grouped)
    return likelihood_inference(run.optimum, solved.factors, dispersion, grouped)


def _check_dependence(problem: LinearProblem, factors: Factors) -> list[Finding]:
    terms, sentences = problem.terms, []
    constant = terms.named(~terms.active)[0]
    related = terms.named(factors.dependent & terms.active)[0]
    if related:
        cause = "There are more terms than rows, so the" if problem.rows.n_rows < terms.size else "The"
        sentences.append(
            f"{cause} terms {listing(related, 8)} are linearly dependent, within the precision of their "
            f"values. They share their effect, in the solution with the smallest standardised coefficients."
        )
    if constant:
        sentences.append(f"A constant term gets a coefficient of zero: {listing(constant, 8)}.")
    if not sentences:
        return []
    remedy = "Drop the redundant columns, or use a penalty."
    names, columns = terms.named(factors.dependent)
    evidence = {"terms": names, "rank": factors.rank}
    return [Finding("dependent-columns", "warning", " ".join(sentences), remedy, columns, evidence)]


def _likely_cause(problem: LinearProblem, solved: _SolverResult, run: SolverRun) -> str:
    if not problem.terms.active[1:].any():
        return "No column varies."
    if run.stop_reason not in ("solved", "converged"):
        return "The solver did not reach the optimum."
    if not problem.terms.intercept:
        return "It has no intercept: try fit_intercept=True."
    curvature = problem.terms.total * problem.target.slope / problem.target.scale
    is_emptied = solved.alpha and not run.coefficients[:, 1:].any()
    if is_emptied or solved.alpha * penalty_unit(problem.loss, problem.terms) > curvature:
        return "The penalty leaves nothing of the coefficients: lower it."
    return "No column has a linear effect on the target: try boosting or a kernel model."


def _trace(problem: LinearProblem, solved: _SolverResult, run: SolverRun) -> Trace:
    choices, findings, details = run.choices, run.findings, {"alpha": solved.alpha, **run.details}
    if search := solved.search:
        choices = [Choice("alpha", search.alpha, f"chosen by {search.method}"), *choices]
        details |= {"alpha_candidates": search.candidates, "alpha_losses": search.losses}
    if solved.factors and not solved.alpha:
        findings = findings + _check_dependence(problem, solved.factors)
        details["rank"] = solved.factors.rank
    cause = _likely_cause(problem, solved, run)
    findings = findings + check_beats_constant(run.train_loss, problem.target.constant_loss, cause)
    loss = problem.loss.describe()
    if problem.is_least_squares:
        loss["differentiated"] = "the mean of (prediction - y)^2, with no factor 1/2, by the parameters"
    return Trace(
        run.solver,
        numbered_steps(**run.history),
        run.best_step,
        run.stop_reason,
        run.stop_message,
        loss,
        tuple(choices),
        tuple(findings),
        details,
    )
