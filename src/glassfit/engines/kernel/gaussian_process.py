"""Gaussian process regression. Its mean is kernel ridge with alpha = noise / amplitude, and no intercept."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glassfit.engines.kernel import algebra
from glassfit.engines.kernel.centres import MemoryBudget, choose_centres
from glassfit.engines.kernel.likelihood import (
    NUGGET,
    Hyperparameters,
    LikelihoodHistory,
    MarginalLikelihood,
    distinct_rows,
)
from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.ridge import low_rank
from glassfit.engines.kernel.ridge.exact import factorise, solve_exact
from glassfit.engines.kernel.ridge.fit import exact_trace, low_rank_trace
from glassfit.engines.kernel.rows import KernelRows
from glassfit.kernels import Kernel
from glassfit.runtime.arrays import Floats
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.limits import require_memory
from glassfit.runtime.storable import require, storable
from glassfit.runtime.threads import map_blocks
from glassfit.trace.finding import Finding, check_beats_constant
from glassfit.trace.record import Choice, Trace, numbered_steps

_LIKELIHOOD_ROWS = 1000
_TOLERANCE, _MOST_PASSES, _NEGLIGIBLE = 1e-8, 50, 1e-9


@storable("Posterior")
@dataclass(frozen=True, eq=False)
class Posterior:
    """A row's variance is amplitude (k(x, x) - |R k|^2), with k its kernel values against the centres.

    A low-rank fit keeps R as `axes`. An exact one keeps the `diagonal` that it added to the Gram matrix,
    and R, the inverse of that sum's Cholesky factor, is rebuilt when first wanted rather than stored.
    Variances are of the target divided by `unit`.
    """

    amplitude: float
    noise: float
    diagonal: Floats | None = None
    axes: Floats | None = None
    unit: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.amplitude < np.inf and 0 <= self.noise < np.inf, "the variances are positive")
        require((self.diagonal is None) != (self.axes is None), "the posterior is exact or low-rank")

    def check(self, machine: Machine) -> None:
        kept = self.diagonal if self.axes is None else self.axes
        assert kept is not None
        shape = kept.shape if self.axes is None else kept.shape[1:]
        require(shape == machine.support.shape != (0,), "the posterior is over the centres")
        require(np.isfinite(kept).all(), "the posterior is finite")

    @cached_property
    def _rebuilt(self) -> list[Floats]:
        return []

    def prepare(self, machine: Machine, n_threads: int) -> None:
        """Call it before `variances`."""
        if self.diagonal is not None and not self._rebuilt:
            assert machine.kernel is not None
            require_memory(16 * len(self.diagonal) ** 2, "The variance of this Gaussian process")
            with one_blas_thread():
                factor, _ = factorise(machine.kernel, machine.centres, self.diagonal, n_threads)
                self._rebuilt.append(algebra.invert_lower(factor))

    def variances(self, machine: Machine, features: Floats, n_threads: int) -> Floats:
        """Of the function itself, without the noise."""
        basis = machine.basis

        def batch(start: int, stop: int) -> Floats:
            values = basis.values(features[start:stop])
            if self.axes is None:
                known = algebra.times_transpose(values, self._rebuilt[0])
            else:
                known = values @ self.axes.T
            return basis.kernel._diagonal(features[start:stop]) - algebra.squared_lengths(known)

        with one_blas_thread():
            left = np.concatenate(map_blocks(batch, len(features), basis.batch_rows, n_threads))
        return np.asarray(self.amplitude * np.maximum(left, 0.0))


class ProcessFit(NamedTuple):
    machine: Machine
    trace: Trace
    posterior: Posterior


def fit_process(
    rows: KernelRows, kernel: Kernel, noise: float | None, tune_kernel: bool, budget: MemoryBudget
) -> ProcessFit:
    with one_blas_thread():
        rank = budget.rank(rows.n_rows)
        sample = distinct_rows(rows.gather(_LIKELIHOOD_ROWS))
        optimised = MarginalLikelihood(sample, kernel, noise, tune_kernel, rows.n_threads).maximise()
        best = optimised.steps[-1][0]
        alpha = best.noise / best.amplitude + NUGGET * float(best.kernel._diagonal(sample.features).mean())
        fit = _exact(rows, best, alpha) if rank is None else _low_rank(rows, best, alpha, rank, budget)
        constant_loss = _variance(rows)
    return fit._replace(trace=_trace(optimised, fit.trace, constant_loss, noise is None, tune_kernel))


def _variance(rows: KernelRows) -> float:
    centred, _, unit = rows.centred()
    weight, squares = centred.total(
        lambda batch: (batch.weight.sum(), batch.weight @ batch.targets[:, 0] ** 2), 4096
    )
    return float(squares / weight) * unit * unit


def _exact(rows: KernelRows, best: Hyperparameters, alpha: float) -> ProcessFit:
    table = rows.gather()
    solution = solve_exact(best.kernel, table, alpha, False, rows.n_threads)
    machine = Machine(best.kernel, table.features, solution.coef, solution.intercept, table.row_numbers)
    posterior = Posterior(best.amplitude, best.noise, solution.diagonal)
    return ProcessFit(machine, exact_trace(table, solution), posterior)


def _low_rank(
    rows: KernelRows, best: Hyperparameters, alpha: float, rank: int, budget: MemoryBudget
) -> ProcessFit:
    """What the centres cannot express keeps its prior variance, so the variance errs on the large side."""
    centres = choose_centres(rows, best.kernel, rank)
    normal = low_rank.normal_equations(rows, centres, intercept=False)
    solution = low_rank.solve(rows, centres, normal, alpha, _TOLERANCE, _MOST_PASSES)
    values, axes = low_rank.spectrum(normal.matrix, centres, None, rows.n_threads)
    learned = values / (values + (alpha or 1.0))
    axes = (np.sqrt(learned)[:, None] * axes)[learned > _NEGLIGIBLE]
    trace = low_rank_trace(rows, centres, solution, budget)
    return ProcessFit(solution.machine, trace, Posterior(best.amplitude, best.noise, axes=axes))


def _trace(
    optimised: LikelihoodHistory, solved: Trace, constant_loss: float, tuned_noise: bool, tuned_kernel: bool
) -> Trace:
    """The steps are the optimiser's. `solved` is the trace of the final solve on all rows."""
    tried, likelihoods = zip(*optimised.steps, strict=True)
    history = numbered_steps(
        train_loss=-np.array(likelihoods) / optimised.n_rows,
        log_marginal_likelihood=likelihoods,
        amplitude=[step.amplitude for step in tried],
        alpha=[step.noise for step in tried],
    )
    reason = f"it maximises the marginal likelihood of {optimised.n_rows:,} distinct rows"
    choices = [Choice("kernel", repr(tried[-1].amplitude * tried[-1].kernel), reason)] * tuned_kernel
    choices += [Choice("alpha", tried[-1].noise, reason)] * tuned_noise
    error = float(solved.history["train_loss"][-1])
    cause = "The columns may not vary, or may say nothing of the target."
    # An amplitude that has shrunk to nothing still fits a little of the noise.
    is_flat = math.isclose(error, constant_loss, rel_tol=1e-4)
    findings = check_beats_constant(constant_loss if is_flat else error, constant_loss, cause)
    message = {
        "solved": "The hyperparameters were given.",
        "converged": f"The marginal likelihood peaked after {len(tried) - 1} steps.",
    }.get(optimised.stop_reason)
    if message is None:
        message = f"The marginal likelihood was still rising after {len(tried) - 1} steps."
        remedy = "Use a simpler kernel, or allow more time."
        findings.append(Finding("unfinished", "warning", message, remedy))
    return replace(
        solved,
        solver=f"marginal likelihood (L-BFGS), then {solved.solver}",
        history=history,
        best_step=len(tried) - 1,
        stop_reason=optimised.stop_reason,
        stop_message=f"{message} {solved.stop_message}",
        loss={
            "name": "negative_log_marginal_likelihood",
            "domain": "any finite number",
            "raw_score": "the posterior mean",
        },
        choices=(*choices, *solved.choices),
        findings=(*solved.findings, *findings),
        details={**solved.details, "likelihood_rows": optimised.n_rows, "train_mse": error},
    )
