"""Dense linear algebra in blocks, so that our thread pool shares the work and Ctrl-C can interrupt it."""

from functools import partial

import numpy as np
from scipy.linalg import lapack, solve_triangular

from glassfit.runtime import progress, threads
from glassfit.runtime.arrays import Floats
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.limits import require_memory

EPSILON = float(np.finfo(float).eps)
_PANEL = 256
_ROWS_AN_EIGENVALUE = 20  # with fewer, Lanczos iterations are slower than finding all
_QUICK_EIGEN = 600  # rows of a matrix that LAPACK decomposes within a tenth of a second


def cholesky(matrix: Floats, n_threads: int = 1) -> Floats:
    """Overwrite a positive definite matrix with its lower factor, or raise `LinAlgError`."""
    n = len(matrix)
    for first in range(0, n, _PANEL):
        progress.stop_if_cancelled()
        panel = slice(first, min(first + _PANEL, n))
        done = matrix[panel, :first]
        matrix[panel, panel] = np.linalg.cholesky(matrix[panel, panel] - done @ done.T)
        matrix[panel, panel.stop :] = 0.0
        if panel.stop < n:
            below = partial(_eliminate, matrix[panel.stop :], panel, done, matrix[panel, panel].copy())
            threads.map_blocks(below, n - panel.stop, _PANEL, n_threads)
    return matrix


def _eliminate(below: Floats, panel: slice, done: Floats, pivot: Floats, start: int, stop: int) -> None:
    rows = below[start:stop]
    rows[:, panel] = solve_lower(pivot, (rows[:, panel] - rows[:, : panel.start] @ done.T).T).T


def solve_lower(lower: Floats, right: Floats) -> Floats:
    solution: Floats = solve_triangular(lower, right, lower=True, check_finite=False)
    return solution


def solve_factored(lower: Floats, right: Floats) -> Floats:
    """The x of L L' x = right."""
    solution: Floats = solve_triangular(lower.T, solve_lower(lower, right), check_finite=False)
    return solution


def invert_lower(lower: Floats) -> Floats:
    inverse: Floats = lapack.dtrtri(lower.T)[0].T
    return inverse


def times_transpose(rows: Floats, lower: Floats, n_threads: int = 1) -> Floats:
    """rows @ lower', skipping the zeros of a lower triangular matrix."""
    out = np.empty((len(rows), len(lower)))

    def fill(start: int, stop: int) -> None:
        out[:, start:stop] = rows[:, :stop] @ lower[start:stop, :stop].T

    threads.map_blocks(fill, len(lower), _PANEL, n_threads)
    return out


def squared_lengths(rows: Floats) -> Floats:
    lengths: Floats = np.einsum("ij,ij->i", rows, rows)
    return lengths


def eigen(symmetric: Floats, count: int | None = None, n_threads: int = 1) -> tuple[Floats, Floats]:
    """Eigenvalues from the largest down, none below zero, and their vectors as columns.

    Where `count` asks for a few of many, only those are found; otherwise all are.
    """
    n = len(symmetric)
    if n <= _QUICK_EIGEN:
        values, vectors = np.linalg.eigh(symmetric)
    elif count and _ROWS_AN_EIGENVALUE * count < n and symmetric.trace() > 0:
        values, vectors = _lanczos(symmetric, count, n_threads)
    else:  # the caller only waits, and so can be interrupted
        require_memory(32 * n * n, f"Finding every eigenvector of {n:,} rows", "Ask for fewer components.")
        values, vectors = threads.start(np.linalg.eigh, symmetric).result()
    return np.maximum(values[::-1], 0.0), np.ascontiguousarray(vectors[:, ::-1])


def _lanczos(symmetric: Floats, count: int, n_threads: int) -> tuple[Floats, Floats]:
    from scipy.sparse.linalg import LinearOperator, eigsh

    def times(vector: Floats) -> Floats:
        parts = threads.map_blocks(lambda start, stop: symmetric[start:stop] @ vector, n, 1024, n_threads)
        return np.concatenate(parts)

    n = len(symmetric)
    start = uniforms(stream(0, "lanczos"), n) - 0.5
    values, vectors = eigsh(LinearOperator((n, n), times, dtype=float), count, which="LA", v0=start)
    return values, vectors
