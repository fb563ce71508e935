"""Ridge regression on the centres' kernel functions, in time linear in the rows.

With K the kernel between rows and centres and C that among the centres, the coefficients solve
(K'WK + alpha C) coef = K'Wy. Forming K'WK costs rows x centres^2, so it is formed on a sample alone, as the
preconditioner of conjugate gradients, whose passes over all rows cost rows x centres each.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from glassfit.engines.kernel import algebra
from glassfit.engines.kernel.centres import Centres
from glassfit.engines.kernel.model import Basis, Machine
from glassfit.engines.kernel.rows import Batch, KernelRows, Sums
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats

SAMPLE_FACTOR, LEAST_SAMPLE = 16, 4096
_SQUARING_BATCH = 2048
_EPSILON = float(np.finfo(float).eps)


class Normal(NamedTuple):
    """Z'WZ and Z'Wy of a sample, scaled up to the table. Z is K, or [K - its mean, 1] with an intercept."""

    matrix: Floats
    right: Floats


@dataclass(frozen=True)
class LowRankSolution:
    """`factor` is the preconditioner's; `losses` and `excesses` have an entry a step, from the constant."""

    machine: Machine
    factor: Floats
    losses: list[float]
    excesses: list[float]
    stop_reason: str


def design(basis: Basis, mean: Floats | None, features: Floats) -> Floats:
    """Z. Taking the mean away keeps Z'Z from being all one huge, uninformative direction."""
    values = basis.values(features)
    if mean is None:
        return values
    out = np.empty((len(values), len(mean) + 1))
    np.subtract(values, mean, out=out[:, :-1])
    out[:, -1] = 1.0
    return out


def normal_equations(rows: KernelRows, centres: Centres, intercept: bool, size: int | None = None) -> Normal:
    squares = partial(_squares, centres.basis, centres.mean if intercept else None)
    matrix, right, count = rows.total(squares, _SQUARING_BATCH, size)
    matrix *= rows.n_rows / count
    return Normal(matrix, right * (rows.n_rows / count))


def _squares(basis: Basis, mean: Floats | None, batch: Batch) -> Sums:
    rows, root = design(basis, mean, batch.features), np.sqrt(batch.weight)[:, None]
    if (root != 1).any():
        rows *= root
    return rows.T @ rows, rows.T @ (root * batch.targets), len(rows)


def spectrum(matrix: Floats, centres: Centres, count: int | None, n_threads: int) -> tuple[Floats, Floats]:
    """The eigenvalues of K'WK in feature space, and for each a row of coefficients that gives its axis."""
    inverse = algebra.invert_lower(centres.factor)
    half = np.ascontiguousarray(algebra.times_transpose(matrix, inverse, n_threads).T)
    values, vectors = algebra.eigen(algebra.times_transpose(half, inverse, n_threads), count, n_threads)
    return values, vectors.T @ inverse


def solve(
    rows: KernelRows, centres: Centres, normal: Normal, alpha: float, tol: float, max_iter: int
) -> LowRankSolution:
    """Start at the sample's solution, and go on until the objective is within `tol` of its minimum."""
    m = len(centres.support)
    mean = centres.mean if len(normal.matrix) > m else None
    penalty = np.zeros_like(normal.matrix)
    penalty[:m, :m] = centres.factor @ centres.factor.T
    penalty *= alpha
    factor = _preconditioner(normal.matrix, penalty, rows.n_threads)

    def sweep(coef: Floats, targets: float) -> Sums:
        return rows.total(partial(_pull, centres.basis, mean, coef, targets), centres.basis.batch_rows)

    coef = algebra.solve_factored(factor, normal.right)
    pull, squares, constant_squares, total = sweep(coef, 1.0)
    direction, excess = np.zeros_like(coef), np.full(len(squares), np.inf)
    losses, excesses = [float(constant_squares.mean() / total)], [np.nan]
    while True:
        restraint = penalty @ coef
        gradient = pull - restraint
        descent = algebra.solve_factored(factor, gradient)
        before, excess = excess, _column_dots(gradient, descent)
        objective = (squares + _column_dots(coef, restraint) + _EPSILON**0.5 * constant_squares).sum()
        losses.append(max(0.0, float(squares.mean() / total)))
        excesses.append(float(excess.sum() / objective) if objective > 0 else 0.0)
        if reason := _stop_reason(excesses, tol, max_iter):
            return LowRankSolution(_machine(centres, mean, coef), factor, losses, excesses, reason)
        progress.report("Conjugate gradients", len(losses) - 1, max_iter)
        direction = descent + _ratio(excess, before) * direction
        response, curvature, _, _ = sweep(direction, 0.0)
        step = _ratio(excess, curvature + _column_dots(direction, penalty @ direction))
        squares = squares - 2 * step * _column_dots(direction, pull) + step**2 * curvature
        coef, pull = coef + step * direction, pull + step * response


def _preconditioner(matrix: Floats, penalty: Floats, n_threads: int) -> Floats:
    """Rounding can leave the sum indefinite. A little more on the diagonal changes no solution."""
    jitter = _EPSILON * np.sqrt(len(matrix))
    while True:
        system = matrix + penalty
        np.fill_diagonal(system, system.diagonal() * (1 + jitter) + np.finfo(float).tiny)
        try:
            return algebra.cholesky(system, n_threads)
        except np.linalg.LinAlgError:
            if (jitter := jitter * 16) > 1:
                raise


def _pull(basis: Basis, mean: Floats | None, coef: Floats, targets: float, batch: Batch) -> Sums:
    """Z'Wr and r'Wr for the residual r = targets * y - Z coef, without building Z from K."""
    values, m = basis.values(batch.features), len(basis.centres)
    residual = targets * batch.targets - values @ coef[:m]
    if mean is not None:
        residual -= coef[m] - mean @ coef[:m]
    weighted = batch.weight[:, None] * residual
    pull = (weighted.T @ values).T
    if mean is not None:
        pull = np.vstack([pull - np.outer(mean, weighted.sum(axis=0)), weighted.sum(axis=0)])
    return pull, _column_dots(weighted, residual), batch.weight @ batch.targets**2, batch.weight.sum()


def _stop_reason(excesses: list[float], tol: float, max_iter: int) -> str | None:
    if excesses[-1] <= tol:
        return "converged"
    if len(excesses) > max_iter:
        return "max_iter"
    return "time_limit" if progress.out_of_time() else None


def _machine(centres: Centres, mean: Floats | None, coef: Floats) -> Machine:
    m, basis = len(centres.support), centres.basis
    intercept = np.zeros(coef.shape[1]) if mean is None else coef[m] - mean @ coef[:m]
    return Machine(basis.kernel, basis.centres, coef[:m], intercept, centres.support)


def _column_dots(a: Floats, b: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->j", a, b)
    return dots


def _ratio(a: Floats, b: Floats) -> Floats:
    ratio: Floats = np.divide(a, b, out=np.zeros_like(a), where=b > 0)
    return ratio
