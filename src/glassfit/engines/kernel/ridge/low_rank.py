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
from glassfit.engines.kernel.stopping import stop_reason
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats

SAMPLE_FACTOR, LEAST_SAMPLE = 16, 4096
_SQUARING_BATCH = 2048


class NormalEquations(NamedTuple):
    """Z'WZ and Z'Wy of a sample, scaled up to the table. Z is K, or [K - its mean, 1] with an intercept."""

    matrix: Floats
    right: Floats


@dataclass(frozen=True)
class LowRankSolution:
    """`factor` is the preconditioner's Cholesky factor. `losses` and `excesses` have an entry for each step.

    An excess estimates how far the objective is above its minimum, as a share of itself.
    """

    machine: Machine
    factor: Floats
    losses: list[float]
    excesses: list[float]
    stop_reason: str


def design(basis: Basis, mean: Floats | None, features: Floats) -> Floats:
    """The design matrix Z. Centring keeps Z'Z from being dominated by one uninformative direction."""
    values = basis.values(features)
    if mean is None:
        return values
    out = np.empty((len(values), len(mean) + 1))
    np.subtract(values, mean, out=out[:, :-1])
    out[:, -1] = 1.0
    return out


def normal_equations(
    rows: KernelRows, centres: Centres, intercept: bool, size: int | None = None
) -> NormalEquations:
    squares = partial(_squares, centres.basis, centres.mean if intercept else None)
    matrix, right, count = rows.total(squares, _SQUARING_BATCH, size)
    matrix *= rows.n_rows / count
    return NormalEquations(matrix, right * (rows.n_rows / count))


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
    rows: KernelRows, centres: Centres, normal: NormalEquations, alpha: float, tol: float, max_iter: int
) -> LowRankSolution:
    """Start at the sample's solution, and go on until the objective is within `tol` of its minimum."""
    m, basis = len(centres.support), centres.basis
    mean = centres.mean if len(normal.matrix) > m else None
    penalty = np.zeros_like(normal.matrix)
    penalty[:m, :m] = centres.factor @ centres.factor.T
    penalty *= alpha
    factor = _preconditioner(normal.matrix, penalty, rows.n_threads)

    def one_pass(coef: Floats, targets: float) -> Sums:
        return rows.total(partial(_residual_sums, basis, mean, coef, targets), basis.batch_rows)

    coef = algebra.solve_factored(factor, normal.right)
    correlation, squares, constant_squares, total = one_pass(coef, 1.0)
    direction, excess = np.zeros_like(coef), np.full(len(squares), np.inf)
    losses, excesses = [float(constant_squares.mean() / total)], [np.nan]
    while True:
        penalised = penalty @ coef
        gradient = correlation - penalised
        preconditioned = algebra.solve_factored(factor, gradient)
        before, excess = excess, _column_dots(gradient, preconditioned)
        objective = (squares + _column_dots(coef, penalised) + algebra.EPSILON**0.5 * constant_squares).sum()
        losses.append(max(0.0, float(squares.mean() / total)))
        excesses.append(float(excess.sum() / objective) if objective > 0 else 0.0)
        if reason := stop_reason(excesses[-1] <= tol, len(excesses) > max_iter):
            return LowRankSolution(_machine(centres, mean, coef), factor, losses, excesses, reason)
        progress.report("Conjugate gradients", len(losses) - 1, max_iter)
        direction = preconditioned + _ratio(excess, before) * direction
        response, curvature, _, _ = one_pass(direction, 0.0)
        step = _ratio(excess, curvature + _column_dots(direction, penalty @ direction))
        squares = squares - 2 * step * _column_dots(direction, correlation) + step**2 * curvature
        coef, correlation = coef + step * direction, correlation + step * response


def _preconditioner(matrix: Floats, penalty: Floats, n_threads: int) -> Floats:
    """Rounding can leave the sum indefinite. A little more on the diagonal changes no solution."""
    jitter = algebra.EPSILON * np.sqrt(len(matrix))
    while True:
        system = matrix + penalty
        np.fill_diagonal(system, system.diagonal() * (1 + jitter) + np.finfo(float).tiny)
        try:
            return algebra.cholesky(system, n_threads)
        except np.linalg.LinAlgError:
            if (jitter := jitter * 16) > 1:
                raise


def _residual_sums(basis: Basis, mean: Floats | None, coef: Floats, targets: float, batch: Batch) -> Sums:
    """Z'Wr and r'Wr for the residual r = targets * y - Z coef, without building Z from K."""
    values, m = basis.values(batch.features), len(basis.centres)
    residual = targets * batch.targets - values @ coef[:m]
    if mean is not None:
        residual -= coef[m] - mean @ coef[:m]
    weighted = batch.weight[:, None] * residual
    correlation = (weighted.T @ values).T
    if mean is not None:
        correlation = np.vstack([correlation - np.outer(mean, weighted.sum(axis=0)), weighted.sum(axis=0)])
    return correlation, _column_dots(weighted, residual), batch.weight @ batch.targets**2, batch.weight.sum()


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
