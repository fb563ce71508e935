"""Mercer's condition: every Gram matrix of a kernel is symmetric, with no negative eigenvalue."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from glassfit.kernels.base import as_kernel
from glassfit.kernels.inputs import read_rows
from glassfit.kernels.jacobi import jacobi_eigen
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import storable

_DOUBLE_TOLERANCE, _SINGLE_TOLERANCE = 1e-10, 1e-6


@storable("kernels.MercerCheck")
@dataclass(frozen=True, eq=False, repr=False)
class MercerCheck:
    """What one Gram matrix K says about a kernel. A sample can disprove validity but never prove it.

    Attributes:
        valid: Whether K is symmetric and has no negative eigenvalue, within the tolerance.
        symmetry_gap: The largest entry of |K - K'|.
        eigenvalues: Those of (K + K') / 2, from the lowest up.
        witness: A unit vector v with v'Kv < 0, or `None` where no eigenvalue is below `-threshold`.
        threshold: The relative tolerance times the largest eigenvalue's magnitude.
        off_diagonal_norms: For Jacobi, the norm off the diagonal at the start and after each sweep.
    """

    valid: bool
    symmetry_gap: float
    eigenvalues: Floats
    witness: Floats | None
    threshold: float
    off_diagonal_norms: Floats | None = None

    @property
    def _n_negative(self) -> int:
        return int((self.eigenvalues < -self.threshold).sum())

    def __bool__(self) -> bool:
        return self.valid

    def __repr__(self) -> str:
        n, lowest = len(self.eigenvalues), self.eigenvalues[0]
        if self.valid:
            return f"The Gram matrix of {n} rows is symmetric, and its lowest eigenvalue is {lowest:.4g}."
        if self.witness is None:
            return f"The Gram matrix of {n} rows is not symmetric: |K - K'| reaches {self.symmetry_gap:.4g}."
        count = self._n_negative
        return f"The Gram matrix of {n} rows has a negative eigenvalue, {lowest:.4g} ({count} in all)."


def check_mercer(kernel: Any, X: Any, *, method: str = "lapack", tol: float | None = None) -> MercerCheck:
    """Test whether a kernel's Gram matrix on some rows is symmetric and positive semi-definite.

    Args:
        kernel: A kernel, a function `k(A, B)` of two matrices, or `"precomputed"`.
        X: The rows to test on; with `"precomputed"`, the Gram matrix itself.
        method: How to find the eigenvalues. `"lapack"` is the quicker; `"jacobi"` records its sweeps.
        tol: The tolerance, relative to the largest eigenvalue and, for symmetry, to the largest entry. It
            defaults to 1e-10, or to 1e-6 for a matrix that holds only float32 values.

    Returns:
        A `MercerCheck`, which is true if the matrix passes.

    Examples:
        >>> from glassfit.kernels import RBF, check_mercer
        >>> X = [[0.0], [1.0], [3.0]]
        >>> check_mercer(RBF(), X).valid
        True
        >>> check_mercer(lambda A, B: abs(A - B.T), X).valid  # a distance is not a kernel
        False
    """
    if method not in ("lapack", "jacobi"):
        raise InputError(f"method must be 'lapack' or 'jacobi', not {method!r}.")
    if tol is not None and not (isinstance(tol, numbers.Real) and 0 <= tol < 1):
        raise InputError(f"tol must be a number from 0 up to 1, not {tol!r}.")
    gram = _gram_matrix(kernel, read_rows(X, "X"))
    tol = _default_tolerance(gram) if tol is None else tol
    symmetric, norms = gram / 2 + gram.T / 2, None
    if method == "jacobi":
        eigenvalues, vectors, norms = jacobi_eigen(symmetric)
    else:
        eigenvalues, vectors = np.linalg.eigh(symmetric)
    gap, threshold = float(np.abs(gram - gram.T).max()), tol * float(np.abs(eigenvalues).max())
    witness = vectors[:, 0].copy() if eigenvalues[0] < -threshold else None
    valid = witness is None and gap <= tol * float(np.abs(gram).max())
    return MercerCheck(valid, gap, eigenvalues, witness, threshold, norms)


def _gram_matrix(kernel: Any, rows: Floats) -> Floats:
    if isinstance(kernel, str) and kernel == "precomputed":
        if rows.shape[0] != rows.shape[1]:
            raise InputError(f"A precomputed Gram matrix is square, but this one has shape {rows.shape}.")
        return rows
    gram = as_kernel(kernel)(rows)
    if not np.isfinite(gram).all():
        raise InputError(f"{kernel!r} overflows on these rows. Scale the columns, or lower the degree.")
    return gram


def _default_tolerance(gram: Floats) -> float:
    """Whole numbers fit in float32 too, but were not rounded to it."""
    with np.errstate(over="ignore"):
        rounded = (gram.astype(np.float32) == gram).all() and (gram != np.round(gram)).any()
    return _SINGLE_TOLERANCE if rounded else _DOUBLE_TOLERANCE
