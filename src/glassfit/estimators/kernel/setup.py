"""From an estimator's parameters and table to a checked kernel, with its width, and the features it sees."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glassfit.engines.kernel.model import PrecomputedKernel
from glassfit.estimators.parameters import NON_NEGATIVE, POSITIVE, Rule, one_of, whole
from glassfit.estimators.training import Training
from glassfit.kernels import RBF, Kernel, Laplacian, Linear, Matern, Polynomial, check_mercer
from glassfit.kernels.base import ColumnScales, Custom, as_kernel
from glassfit.kernels.polynomial import DotKernel
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.hashing import sample_rows, stream
from glassfit.tables.expansion import Expansion
from glassfit.trace.finding import Finding
from glassfit.trace.record import Choice

KERNEL_RULES = {
    "kernel": one_of("rbf", "laplacian", "matern", "linear", "poly", "polynomial", "precomputed")
    | Rule("a kernel object or function", lambda value: callable(value) and not isinstance(value, type)),
    "gamma": POSITIVE | one_of("scale", "auto"),
    "degree": whole(1),
    "coef0": NON_NEGATIVE,
    "n_centers": whole(1) | one_of(None),
    "max_memory": POSITIVE,
}

_CHECKED_ROWS = 256
_FIT_TOLERANCE = 1e-6  # a user's kernel may work in float32
_LARGE_COLUMN = 1e3
_LARGEST_VALUE = 1e120  # the solvers square kernel values


@dataclass(frozen=True)
class Setup:
    """With a precomputed kernel there is no `expansion`, and a row's one feature is its position."""

    kernel: Kernel
    expansion: Expansion | None
    standardize: bool
    choices: tuple[Choice, ...] = ()
    findings: tuple[Finding, ...] = ()

    def values(self, training: Training) -> Matrix:
        if self.expansion is None:
            return np.arange(len(training.values), dtype=np.float64)[:, None]
        return training.values

    def expand(self, values: Matrix) -> Floats:
        return values if self.expansion is None else features(self.expansion, self.standardize, values)

    def features(self, training: Training) -> Floats:
        return self.expand(self.values(training))


def features(expansion: Expansion, standardize: bool, values: Matrix) -> Floats:
    if not expansion.n_terms:
        return np.zeros((len(values), 1))
    return np.ascontiguousarray(expansion.dense(values, standardize), np.float64)


def open_kernel(kernel: Any, degree: int, coef0: float) -> Kernel:
    """The kernel that the parameters describe, before any width is chosen."""
    if not isinstance(kernel, str):
        return as_kernel(kernel)
    if kernel in ("poly", "polynomial"):
        return Polynomial(degree, None, coef0)
    return {"rbf": RBF(), "laplacian": Laplacian(), "matern": Matern(), "linear": Linear(coef0)}[kernel]


def checked_rows(n_rows: int, first_row: int = 0, total: int | None = None) -> Ints:
    return sample_rows(stream(0, "mercer"), n_rows, _CHECKED_ROWS, first_row, total)


def from_table(
    kernel: Kernel, gamma: float | str, expansion: Expansion, standardize: bool, sample: Matrix
) -> Setup:
    deviations = expansion.spreads / expansion.scales if standardize else expansion.spreads
    if gamma == "auto":
        gamma = 1 / max(1, expansion.n_terms)
    given = None if isinstance(gamma, str) else float(gamma)
    settled = kernel._with_default_widths(ColumnScales(deviations, given))
    choices: tuple[Choice, ...] = ()
    if kernel._needs_width and given is None:
        choices = (Choice("kernel", repr(settled), "its width comes from the spread of the columns"),)
    rows = features(expansion, standardize, sample)
    if any(isinstance(part, Custom) for part in settled._parts()):
        _refuse_invalid(f"The kernel {kernel!r}", settled._matrix(rows, rows))
    refuse_overflow(settled, rows)
    findings = _large_columns(expansion) if is_dot_product(settled) and not standardize else ()
    return Setup(settled, expansion, standardize, choices, findings)


def from_gram(training: Training) -> Setup:
    """Rows of weight zero have left the matrix, so their columns must go too."""
    gram = training.values
    refuse_missing(gram)
    shape = training.n_table_rows, gram.shape[1]
    if shape[0] != shape[1]:
        raise InputError(f"With kernel='precomputed', X must be a square Gram matrix, not of shape {shape}.")
    if words := [column.name for column in training.schema.columns if column.kind == "category"]:
        raise InputError(f"With kernel='precomputed', X must hold numbers alone, unlike {listing(words)}.")
    gram = gram if training.rows is None else gram[:, training.rows]
    sample = checked_rows(len(gram))
    _refuse_invalid("The precomputed kernel", gram[np.ix_(sample, sample)])
    return Setup(PrecomputedKernel(gram), None, False)


def is_dot_product(kernel: Kernel) -> bool:
    """Whether the kernel grows with a row's distance from the origin."""
    return any(isinstance(part, DotKernel) for part in kernel._parts())


def refuse_overflow(kernel: Kernel, rows: Floats) -> None:
    if not kernel._diagonal(rows).max() < _LARGEST_VALUE:
        raise InputError(f"{kernel!r} overflows on this table. Standardise the columns, or lower the degree.")


def refuse_missing(gram: Matrix) -> None:
    if np.isnan(gram.sum()):
        row, column = np.argwhere(np.isnan(gram))[0]
        raise InputError(
            f"The precomputed Gram matrix is missing a value (NaN) in row {row}, column {column}."
        )


def _refuse_invalid(subject: str, gram: Matrix) -> None:
    check = check_mercer("precomputed", gram, tol=_FIT_TOLERANCE)
    if not check.valid:
        raise InputError(
            f"{subject} is not a valid kernel. {check!r} A kernel measures similarity, not distance; "
            f"glassfit.kernels.check_mercer gives the evidence."
        )


def _large_columns(expansion: Expansion) -> tuple[Finding, ...]:
    sizes = np.hypot(expansion.means, expansion.spreads)
    large = [at for at in np.argsort(-sizes).tolist() if sizes[at] >= _LARGE_COLUMN]
    if not large:
        return ()
    names, first = [expansion.names[at] for at in large], large[0]
    mean, spread = float(expansion.means[first]), float(expansion.spreads[first])
    finding = Finding(
        "unscaled-column",
        "warning",
        f"Column {listing(names)} is far from unit scale (mean {mean:.3g}, standard deviation {spread:.3g}). "
        f"It swamps a kernel of dot products, and makes the fit slow or inexact.",
        "Leave standardize=True, or scale the column.",
        columns=tuple(names),
        evidence={"mean": mean, "standard_deviation": spread},
    )
    return (finding,)
