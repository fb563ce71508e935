"""Least squares and ridge to the last digit: solve once, then refine in extended precision.

Each refinement measures how far the coefficients miss the normal equations, to about 32 digits,
and solves for the miss with the factors at hand (Bjorck's corrected semi-normal equations).
"""

import numpy as np

from glassfit.engines.linear.problem import LinearProblem, SolverRun, StepCallback
from glassfit.engines.linear.solvers.extended import merge_sums, plus, residual_sums
from glassfit.engines.linear.solvers.factors import Factors
from glassfit.engines.linear.terms import EPSILON
from glassfit.runtime.arrays import Floats
from glassfit.runtime.progress import report
from glassfit.trace.record import Choice

_MOST_REFINEMENTS = 20
_SAFETY_FACTOR = 1e3  # a safety factor on `contraction`, which is only an estimate


def solve_exactly(
    problem: LinearProblem, factors: Factors, gram: Floats | None, alpha: float, watch: StepCallback
) -> SolverRun:
    terms, target, root = problem.terms, problem.target, factors.root
    start = problem.constant_fit()
    if gram is not None:
        start += root @ (gram[:-1, -1] @ root) * target.scale
    watch(0, terms, np.zeros_like(start))
    coefficients = np.vstack([terms.to_user(start), np.zeros(terms.size)])
    losses, changes = [target.constant_loss + float(target.constant @ target.constant)], [np.nan, np.nan]

    # Below this size a coefficient counts as zero, and has no digits to get right.
    negligible = EPSILON * target.scale / np.append(1.0, terms.scales)
    offset = np.abs(terms.centres / terms.scales)[terms.active[1:]].max(initial=1.0)
    contraction = min(1.0, _SAFETY_FACTOR * factors.contraction * offset)
    last_gain = np.inf
    for step in range(1, _MOST_REFINEMENTS + 1):
        report("Solving", step, step + 1)
        watch(step, terms, terms.to_working(coefficients[:1]))
        residual, squares = _normal_residual(problem, coefficients, alpha)
        whitened = residual @ root
        correction, gain = terms.to_user((root @ whitened)[None])[0], float(whitened @ whitened)
        losses.append(squares / terms.total)
        if gain > last_gain:  # only rounding is left
            correction, gain = np.zeros(terms.size), 0.0
        coefficients = plus(coefficients, np.vstack([correction, np.zeros(terms.size)]))
        changes.append(float(np.max(np.abs(correction) / (np.abs(coefficients[0]) + negligible))))
        if changes[-1] * (contraction if changes[-1] < 1e-6 else 1.0) <= EPSILON or gain > last_gain / 4:
            break
        last_gain = gain
    losses.append(max(0.0, squares - (0.0 if alpha else gain)) / terms.total)
    watch(step + 1, terms, terms.to_working(coefficients[:1]))

    route = {"cholesky": "Cholesky", "qr": "QR", "eigen": "an eigendecomposition"}[factors.method]
    times = "once" if step == 1 else f"{step} times"
    message = f"Solved by {route}, then refined {times} in extended precision."
    history = {"train_loss": losses, "correction": changes}
    run = SolverRun("exact", coefficients[:1], history, step + 1, "solved", message)
    reason = f"{factors.reason} (condition number {factors.condition:.3g})"
    run.choices.append(Choice("method", factors.method, reason))
    run.details |= {"method": factors.method, "condition_number": factors.condition, "refinements": step}
    return run


def _normal_residual(problem: LinearProblem, coefficients: Floats, alpha: float) -> tuple[Floats, float]:
    """Z'Wr less the penalty's gradient, which is zero at the solution; and the residual sum of squares."""
    terms = problem.terms
    sums, squares = problem.rows.total(residual_sums, coefficients, merge=merge_sums)
    centred = plus(sums, np.repeat(sums[:, :1], terms.size, axis=1), -np.append(0.0, terms.centres))[0]
    scales = np.append(1.0, terms.scales)
    return centred / scales - alpha * terms.penalty_roots**2 * (coefficients[0] * scales), squares
