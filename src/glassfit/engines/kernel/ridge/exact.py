"""Kernel ridge regression with the whole Gram matrix: (K + alpha / weight) coef + intercept = y."""

from dataclasses import dataclass

import numpy as np

from glassfit.engines.kernel import algebra
from glassfit.engines.kernel.rows import Batch
from glassfit.kernels import Kernel
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError

_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class ExactSolution:
    """`diagonal` is what was added to K. `evenly` solves the system for y = 1, if there is an intercept."""

    coef: Floats
    intercept: Floats
    factor: Floats
    diagonal: Floats
    jitter: float
    evenly: Floats | None

    @property
    def residuals(self) -> Floats:
        return self.diagonal[:, None] * self.coef

    def own_shares(self, count: int) -> Floats:
        """The hat matrix's diagonal for the last rows, which needs only that corner of the factor."""
        inverse = algebra.squared_lengths(algebra.invert_lower(self.factor[-count:, -count:]).T)
        if self.evenly is not None:
            inverse -= self.evenly[-count:] ** 2 / self.evenly.sum()
        return 1 - self.diagonal[-count:] * inverse


def factorise(kernel: Kernel, features: Floats, diagonal: Floats, n_threads: int) -> tuple[Floats, float]:
    """The Cholesky factor of K + diagonal, and what more had to be added for rounding to allow one."""
    largest, jitter = float(kernel._diagonal(features).max()) or 1.0, 0.0
    while jitter < 1e-3 * largest:
        progress.report("Factorising the Gram matrix", 0, 1)
        system = kernel._matrix(features, features, n_threads)
        np.fill_diagonal(system, system.diagonal() + diagonal + jitter)
        try:
            return algebra.cholesky(system, n_threads), jitter
        except np.linalg.LinAlgError:
            jitter = max(100 * jitter, 100 * len(features) * _EPSILON * largest)
            del system
    raise InputError(
        f"The Gram matrix of {kernel!r} on all {len(features):,} rows has a negative eigenvalue, "
        f"so it is not a valid kernel. check_mercer shows more."
    )


def solve_exact(kernel: Kernel, table: Batch, alpha: float, intercept: bool, n_threads: int) -> ExactSolution:
    diagonal = alpha / table.weight
    factor, jitter = factorise(kernel, table.features, diagonal, n_threads)
    coef = algebra.solve_factored(factor, table.targets)
    offsets, evenly = np.zeros(coef.shape[1]), None
    if intercept:  # free of the penalty, which makes the coefficients sum to zero
        evenly = algebra.solve_factored(factor, np.ones(len(factor)))
        offsets = coef.sum(axis=0) / evenly.sum()
        coef = coef - np.outer(evenly, offsets)
    return ExactSolution(np.ascontiguousarray(coef), offsets, factor, diagonal + jitter, jitter, evenly)
