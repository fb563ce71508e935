"""Kernel PCA: the axes of greatest variance in the kernel's feature space."""

from typing import NamedTuple

import numpy as np

from glassfit.engines.kernel import algebra
from glassfit.engines.kernel.centres import MemoryBudget, choose_centres
from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.ridge import low_rank
from glassfit.engines.kernel.rows import KernelRows
from glassfit.kernels import Kernel
from glassfit.runtime.arrays import Floats
from glassfit.runtime.blas import one_blas_thread
from glassfit.trace.finding import Finding
from glassfit.trace.record import Choice, Trace, numbered_steps

_ROUNDING = 1e-13  # of the Gram matrix's trace: an eigenvalue below this is no axis


class _Components(NamedTuple):
    """`total_squares` is the rows' whole sum of squares about their mean in feature space."""

    machine: Machine
    eigenvalues: Floats
    total_squares: float
    weight: float
    choices: tuple[Choice, ...]
    details: dict[str, float]


def fit_pca(
    rows: KernelRows, kernel: Kernel, n_components: int | None, budget: MemoryBudget
) -> tuple[Machine, Trace]:
    with one_blas_thread():
        rank = budget.rank(rows.n_rows)
        if rank is None:
            axes = _exact(rows, kernel, n_components)
        else:
            axes = _low_rank(rows, kernel, n_components, rank, budget)
    kept, real = len(axes.eigenvalues), np.count_nonzero(axes.eigenvalues)
    eigenvalues = np.concatenate([[0.0], axes.eigenvalues])
    explained, findings = eigenvalues.sum() / (axes.total_squares or 1.0), []
    if real < (n_components or 1):
        spanning, or_else = ("centres", ", or raise n_centers") if real == rank else ("rows", "")
        message = f"The {spanning} span only {real} dimensions under this kernel, fewer than were asked for."
        remedy = f"Lower n_components{or_else}{'; those beyond are zero' if kept > real else ''}."
        evidence = {"rank": int(real)}
        findings.append(Finding("too-many-components", "warning", message, remedy, evidence=evidence))
    unexplained = np.maximum(axes.total_squares - np.cumsum(eigenvalues), 0.0) / axes.weight
    history = numbered_steps(train_loss=unexplained, eigenvalue=[np.nan, *axes.eigenvalues])
    return axes.machine, Trace(
        "exact eigendecomposition" if rank is None else "low-rank eigendecomposition (Nystrom centres)",
        history,
        best_step=kept,
        stop_reason="solved",
        stop_message=f"{kept} components hold {explained:.1%} of the variance.",
        loss={
            "name": "unexplained_variance",
            "domain": "no target",
            "raw_score": "a row's place on each axis",
        },
        choices=axes.choices,
        findings=tuple(findings),
        details=axes.details,
    )


def _leading(values: Floats, n_components: int | None, size: float) -> tuple[Floats, Floats]:
    """The eigenvalues to keep, with those that are only rounding as zero; and 1 for each real one."""
    real = values > _ROUNDING * size
    count = n_components or max(1, int(np.count_nonzero(real)))
    return (values * real)[:count], real[:count].astype(np.float64)


def _signs(scores: Floats) -> Floats:
    """The sign for each component that makes its largest score positive."""
    return np.where(scores[np.abs(scores).argmax(axis=0), np.arange(scores.shape[1])] < 0, -1.0, 1.0)


def _exact(rows: KernelRows, kernel: Kernel, n_components: int | None) -> _Components:
    table = rows.gather()
    shares, root = table.weight / table.weight.sum(), np.sqrt(table.weight)[:, None]
    gram = kernel._matrix(table.features, table.features, rows.n_threads)
    means, size = gram @ shares, float(table.weight @ gram.diagonal())
    gram -= means
    gram -= (means - shares @ means)[:, None]
    gram *= root
    gram *= root.T
    total_squares = float(gram.trace())
    values, vectors = algebra.eigen(gram, n_components, rows.n_threads)
    values, real = _leading(values, n_components, size)
    vectors = vectors[:, : len(values)] * _signs(vectors[:, : len(values)] / root)
    coef = root * vectors * real / np.sqrt(values + (1 - real))
    coef -= np.outer(shares, coef.sum(axis=0))
    machine = Machine(kernel, table.features, coef, -means @ coef, table.row_numbers)
    details = {"n_centers": rows.n_rows, "approximation_error": 0.0}
    return _Components(machine, values, total_squares, float(table.weight.sum()), (), details)


def _low_rank(
    rows: KernelRows, kernel: Kernel, n_components: int | None, rank: int, budget: MemoryBudget
) -> _Components:
    centres = choose_centres(rows, kernel, rank)
    squares = low_rank.normal_equations(rows, centres, intercept=True).matrix
    weight, offset = float(squares[-1, -1]), squares[-1, :-1] / squares[-1, -1]
    scatter, means = squares[:-1, :-1] - weight * np.outer(offset, offset), centres.mean + offset
    values, axes = low_rank.spectrum(scatter, centres, n_components, rows.n_threads)
    if (lacking := min(n_components or 0, rank) - len(values)) > 0:
        values, axes = np.pad(values, (0, lacking)), np.pad(axes, ((0, lacking), (0, 0)))
    [size] = rows.total(lambda batch: (batch.weight @ kernel._diagonal(batch.features),), 4096)
    values, real = _leading(values, n_components, size)
    coef = axes[: len(values)].T * real
    coef *= _signs(centres.factor @ (centres.factor.T @ coef) - means @ coef)
    machine = Machine(kernel, centres.basis.centres, coef, -means @ coef, centres.support)
    total_squares = float(size - weight * np.sum(algebra.solve_lower(centres.factor, means) ** 2))
    return _Components(
        machine, values, total_squares, weight, (budget.choice(rows.n_rows, centres),), centres.details
    )
