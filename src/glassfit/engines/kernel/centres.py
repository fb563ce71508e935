"""Nystrom centres: the few rows whose kernel functions replace all, when the Gram matrix is too large.

They are the pivots of a randomly pivoted Cholesky factorisation (Chen, Epperly, Tropp and Webber) of a
pool of rows: each is drawn with a chance in proportion to what those before it leave unexplained.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from glassfit.engines.kernel import algebra
from glassfit.engines.kernel.model import Basis
from glassfit.engines.kernel.rows import Batch, KernelRows
from glassfit.kernels import Kernel
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.limits import require_memory, size_text
from glassfit.runtime.threads import map_blocks
from glassfit.trace.record import Choice

_POOL_FACTOR, _LEAST_POOL, _ERROR_SAMPLE = 4, 256, 512
_USUAL_CENTRES = 2000
_PROPOSALS = 128
_EXPLAINED = 1e-9  # of a row's own kernel value: what is left below this is rounding


class MemoryBudget(NamedTuple):
    """`max_memory` is the most megabytes that a whole Gram matrix may take."""

    n_centers: int | None
    max_memory: float

    def rank(self, n_rows: int) -> int | None:
        """How many centres to use, or `None` to be exact."""
        allowed = self.max_memory * 2**20 / 8
        if self.n_centers is not None:
            rank = int(self.n_centers)
        elif n_rows**2 <= allowed:
            rank = n_rows
        else:
            rank = max(1, min(_USUAL_CENTRES, math.isqrt(int(allowed / _POOL_FACTOR))))
        remedy = "Lower n_centers or max_memory."
        if rank >= n_rows:
            require_memory(8 * n_rows**2, f"The Gram matrix of {n_rows:,} rows", remedy)
            return None
        require_memory(8 * 2 * _POOL_FACTOR * rank**2, f"A fit with {rank:,} centres", remedy)
        return rank

    def choice(self, n_rows: int, centres: "Centres") -> Choice:
        reason = "n_centers asks for a low-rank approximation"
        if self.n_centers is None:
            size = size_text(8 * n_rows**2)
            reason = f"the Gram matrix would take {size}, beyond max_memory, so it is approximated"
        missed = f"the centres miss {100 * centres.error:.2g}% of its trace"
        return Choice("n_centers", len(centres.support), f"{reason}; {missed}")


@dataclass(frozen=True)
class Centres:
    """`factor` is the Cholesky factor of the centres' Gram matrix, and `mean` their average kernel value.

    `error` is the share of the table's Gram matrix, by its trace, that the centres miss.
    """

    basis: Basis
    support: Ints
    factor: Floats
    mean: Floats
    error: float

    @property
    def details(self) -> dict[str, float]:
        return {"n_centers": len(self.support), "approximation_error": self.error}


def choose_centres(rows: KernelRows, kernel: Kernel, rank: int) -> Centres:
    pool = rows.gather(max(_POOL_FACTOR * rank, _LEAST_POOL))
    factor, pivots = pivoted_cholesky(kernel, pool, rank, rows.seed, rows.n_threads)
    basis, pivot_factor = Basis(kernel, pool.features[pivots]), np.tril(factor[pivots])
    if not pivot_factor.any():  # a kernel that is zero throughout
        pivot_factor = np.eye(1)
    error = _approximation_error(rows.redrawn("error").gather(_ERROR_SAMPLE), basis, pivot_factor)
    return Centres(basis, pool.row_numbers[pivots], pivot_factor, pivot_factor @ factor.mean(axis=0), error)


def _approximation_error(sample: Batch, basis: Basis, pivot_factor: Floats) -> float:
    explained = algebra.squared_lengths(algebra.solve_lower(pivot_factor, basis.values(sample.features).T).T)
    whole = float(sample.weight @ basis.kernel._diagonal(sample.features))
    return max(0.0, 1 - float(sample.weight @ explained) / whole) if whole else 0.0


def pivoted_cholesky(
    kernel: Kernel, pool: Batch, rank: int, seed: int, n_threads: int
) -> tuple[Floats, Ints]:
    """F with F F' close to the pool's Gram matrix, and at most `rank` pivots, on which it is exact."""
    features, n = pool.features, len(pool.features)
    factor, pivots = np.empty((n, min(rank, n))), np.empty(0, np.int64)
    residual = kernel._diagonal(features)
    floor = np.where(pool.weight > 0, _EXPLAINED * residual, np.inf)
    while (n_wanted := factor.shape[1] - len(pivots)) and (eligible := np.flatnonzero(residual > floor)).size:
        progress.report("Choosing centres", len(pivots), factor.shape[1])
        # The smallest of exponential draws over weights are a weighted sample without replacement.
        draws = -np.log1p(-uniforms(stream(seed, "pivots", len(pivots)), n)[eligible])
        order = np.argsort(draws / (residual * pool.weight)[eligible], kind="stable")
        proposed = eligible[order[: min(n_wanted, _PROPOSALS)]]
        known = factor[proposed, : len(pivots)]
        unexplained = kernel._matrix(features[proposed], features[proposed]) - known @ known.T
        kept, pivot_factor = _independent(unexplained)
        if kept.size:
            columns = slice(len(pivots), len(pivots) + len(kept))
            basis, inverse = Basis(kernel, features[proposed[kept]]), algebra.invert_lower(pivot_factor)
            extend = partial(_extend, factor[:, : columns.stop], features, basis, known[kept], inverse)
            map_blocks(extend, n, 1024, n_threads)
            residual = residual - algebra.squared_lengths(factor[:, columns])
            pivots = np.concatenate([pivots, proposed[kept]])
        residual[proposed[kept] if kept.size else proposed] = -np.inf
    return (factor[:, : len(pivots)], pivots) if pivots.size else (np.zeros((n, 1)), np.zeros(1, np.int64))


def _independent(unexplained: Floats) -> tuple[Ints, Floats]:
    """The proposed pivots that the other proposals do not mostly explain, and their Cholesky factor."""
    tolerance = 0.1 * max(float(np.median(unexplained.diagonal())), 0.0)
    pivot_factor, order, count, _ = lapack.dpstrf(unexplained, tol=tolerance, lower=True)
    return order[:count] - 1, np.tril(pivot_factor[:count, :count])


def _extend(
    factor: Floats, features: Floats, basis: Basis, known: Floats, inverse: Floats, start: int, stop: int
) -> None:
    """Fill the last columns of some rows of `factor`. `known` is the new pivots' earlier columns."""
    rows, first = factor[start:stop], known.shape[1]
    rows[:, first:] = (basis.values(features[start:stop]) - rows[:, :first] @ known.T) @ inverse.T
