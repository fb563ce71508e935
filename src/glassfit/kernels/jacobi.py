"""Eigenvalues of a symmetric matrix by cyclic Jacobi rotations.

A rotation in the plane (p, q) turns entry (p, q) to zero and keeps the eigenvalues. A *sweep* rotates
every pair once. What is left off the diagonal shrinks quadratically from sweep to sweep.
"""

import math

import numpy as np

from glassfit.runtime.arrays import Floats
from glassfit.runtime.jit.compile import inline, loop

_MOST_SWEEPS = 60


@inline
def _rotate_rows(matrix: Floats, p: int, q: int, cosine: float, sine: float) -> None:
    for k in range(len(matrix)):
        first, second = matrix[p, k], matrix[q, k]
        matrix[p, k], matrix[q, k] = cosine * first - sine * second, sine * first + cosine * second


@loop
def _rotate_pairs(matrix: Floats, vectors: Floats, p: int) -> None:
    """Rotate row p against each later row."""
    for q in range(p + 1, len(matrix)):
        entry, first, second = matrix[p, q], matrix[p, p], matrix[q, q]
        if entry == 0:
            continue
        ratio = (second - first) / (2 * entry)
        tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.hypot(1.0, ratio))  # the smaller angle
        cosine = 1 / math.hypot(1.0, tangent)
        _rotate_rows(matrix, p, q, cosine, tangent * cosine)
        _rotate_rows(vectors, p, q, cosine, tangent * cosine)
        matrix[p, p], matrix[q, q] = first - tangent * entry, second + tangent * entry
        matrix[p, q] = matrix[q, p] = 0.0
        for k in range(len(matrix)):
            matrix[k, p], matrix[k, q] = matrix[p, k], matrix[q, k]


def jacobi_eigen(symmetric: Floats) -> tuple[Floats, Floats, Floats]:
    """Rising eigenvalues, their vectors as columns, and the off-diagonal norm before and after each sweep."""
    scale = float(np.abs(symmetric).max()) or 1.0
    matrix, vectors = np.ascontiguousarray(symmetric / scale), np.eye(len(symmetric))
    enough = np.finfo(float).eps * np.linalg.norm(matrix)
    norms = [_off_diagonal_norm(matrix)]
    while norms[-1] > enough and len(norms) <= _MOST_SWEEPS:
        for p in range(len(matrix) - 1):
            _rotate_pairs(matrix, vectors, p)
        norms.append(_off_diagonal_norm(matrix))
    order = np.argsort(matrix.diagonal())
    return scale * matrix.diagonal()[order], vectors[order].T, scale * np.array(norms)


def _off_diagonal_norm(matrix: Floats) -> float:
    return math.sqrt(2) * float(np.linalg.norm(np.triu(matrix, 1)))
