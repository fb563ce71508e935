"""Kernel ridge regression with the whole Gram matrix: (K + alpha / weight) coef + intercept = y."""

from dataclasses import dataclass

import numpy as np

from glassfit.engines.kernel import algebra
from glassfit.engines.kernel.rows import Batch
from glassfit.kernels import Kernel
from glassfit.kernels.learned import LEAST_NOISE, LearnedKernel
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.errors import InputError


@dataclass(frozen=True)
class ExactSolution:
    """`diagonal` is what was added to K. With an intercept, `ones_coef` solves the system for y = 1."""

    coef: Floats
    intercept: Floats
    factor: Floats
    diagonal: Floats
    jitter: float
    ones_coef: Floats | None

    @property
    def residuals(self) -> Floats:
        return self.diagonal[:, None] * self.coef

    def leverages(self, count: int) -> Floats:
        """The hat matrix's diagonal for the last rows, which needs only that corner of the factor."""
        inverse = algebra.squared_lengths(algebra.invert_lower(self.factor[-count:, -count:]).T)
        if self.ones_coef is not None:
            inverse -= self.ones_coef[-count:] ** 2 / self.ones_coef.sum()
        return 1 - self.diagonal[-count:] * inverse


def factorise(kernel: Kernel, features: Floats, diagonal: Floats, n_threads: int) -> tuple[Floats, float]:
    """The Cholesky factor of K + diagonal, and the jitter that had to be added because of rounding."""
    largest, jitter = float(kernel._diagonal(features).max()) or 1.0, 0.0
    while jitter < 1e-3 * largest:
        progress.report("Factorising the Gram matrix", 0, 1)
        system = kernel._matrix(features, features, n_threads)
        np.fill_diagonal(system, system.diagonal() + diagonal + jitter)
        try:
            return algebra.cholesky(system, n_threads), jitter
        except np.linalg.LinAlgError:
            jitter = max(100 * jitter, 100 * len(features) * algebra.EPSILON * largest)
            del system
    raise InputError(
        f"The Gram matrix of {kernel!r} on all {len(features):,} rows has a negative eigenvalue, "
        f"so it is not a valid kernel. check_mercer shows more."
    )


def _factorise_in_single(kernel: Kernel, features: Floats, diagonal: Floats, n_threads: int) -> Matrix | None:
    """Half the work, for a learned kernel whose penalty is far above float32's rounding; else `None`."""
    if not isinstance(kernel, LearnedKernel) or not LEAST_NOISE <= diagonal.min() <= diagonal.max() < 1e12:
        return None
    progress.report("Factorising the Gram matrix", 0, 1)
    system = kernel.single_lower_triangle(features, n_threads)
    np.fill_diagonal(system, 1 + diagonal)
    try:
        return algebra.cholesky(system, n_threads)
    except np.linalg.LinAlgError:
        return None


def solve_exact(kernel: Kernel, table: Batch, alpha: float, intercept: bool, n_threads: int) -> ExactSolution:
    diagonal = alpha / table.weight
    factor, jitter = _factorise_in_single(kernel, table.features, diagonal, n_threads), 0.0
    if factor is None:
        factor, jitter = factorise(kernel, table.features, diagonal, n_threads)
    coef = algebra.solve_factored(factor, table.targets.astype(factor.dtype)).astype(np.float64)
    offsets, ones_coef = np.zeros(coef.shape[1]), None
    if intercept:  # free of the penalty, which makes the coefficients sum to zero
        ones_coef = algebra.solve_factored(factor, np.ones(len(factor), factor.dtype)).astype(np.float64)
        offsets = coef.sum(axis=0) / ones_coef.sum()
        coef = coef - np.outer(ones_coef, offsets)
    return ExactSolution(np.ascontiguousarray(coef), offsets, factor, diagonal + jitter, jitter, ones_coef)
