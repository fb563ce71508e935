"""Kernel ridge regression: least squares plus alpha times the function's squared norm."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glassfit.engines.kernel import algebra
from glassfit.engines.kernel.centres import Centres, MemoryBudget, choose_centres
from glassfit.engines.kernel.metric.learn import LearnedMetric, learn_metric
from glassfit.engines.kernel.metric.record import with_rounds
from glassfit.engines.kernel.metric.sample import Observations
from glassfit.engines.kernel.metric.scaling import TermKinds
from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.ridge import low_rank
from glassfit.engines.kernel.ridge.exact import ExactSolution, solve_exact
from glassfit.engines.kernel.ridge.held_out import HeldOutScores, leave_one_out, merge_copies
from glassfit.engines.kernel.ridge.search import TuningSample, search_width
from glassfit.engines.kernel.rows import Batch, KernelRows
from glassfit.engines.kernel.stopping import ENDINGS
from glassfit.kernels import Kernel
from glassfit.runtime.arrays import Floats
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.hashing import stream, uniforms
from glassfit.trace.finding import Finding, check_beats_constant
from glassfit.trace.record import Choice, Trace, numbered_steps

_SCORED_ROWS = 2048
# (rows, rank) of the sample on which widths are compared, and of that on which the penalty is chosen.
_WIDTH_SAMPLE, _LARGE_WIDTH_SAMPLE, _PENALTY_SAMPLE = (2048, 256), (4096, 384), (6144, 768)
_LARGE_TABLE = 8192


@dataclass(frozen=True)
class RidgeSettings:
    """An `alpha` of `None` is searched for. `scored` asks for held-out scores.

    With `validated`, the rows marked for validation give those scores, and not each row in turn.
    With `metric_terms`, the kernel is learned.
    """

    alpha: float | None
    search_width: bool
    intercept: bool
    budget: MemoryBudget
    tol: float
    max_iter: int
    scored: bool = False
    validated: bool = False
    metric_terms: TermKinds | None = None


class RidgeFit(NamedTuple):
    machine: Machine
    trace: Trace
    held_out: HeldOutScores | None


def fit_ridge(rows: KernelRows, kernel: Kernel, settings: RidgeSettings) -> RidgeFit:
    with one_blas_thread():
        rank = settings.budget.rank(rows.n_rows)
        rows, means, unit = rows.centred(settings.intercept)
        learned = None if settings.metric_terms is None else learn_metric(rows, settings.metric_terms)
        if learned:
            tuned = _tuned_by(learned, settings)
        else:
            tuned = _tune(rows, kernel, settings, rank or rows.n_rows, unit)
        settings = replace(settings, scored=settings.scored and tuned.validated is None)
        if rank is None:
            machine, trace, held_out = _fit_exact(rows, tuned, settings)
        else:
            machine, trace, held_out = _fit_low_rank(rows, tuned, rank, settings)
    if held_out := held_out or tuned.validated:
        held_out = HeldOutScores(
            unit * held_out.scores + means, unit * held_out.targets + means, held_out.weight
        )
    losses = [loss * unit * unit for loss in trace.history["train_loss"].tolist()]
    cause = "The columns may not vary, alpha may be too large, or the kernel too wide."
    poor = check_beats_constant(losses[-1], losses[0], cause) if losses[0] < np.inf else []
    trace = replace(
        trace,
        history={**trace.history, "train_loss": np.array(losses)},
        choices=(*tuned.choices, *trace.choices),
        findings=(*trace.findings, *poor),
        details={"alpha": tuned.alpha, **trace.details, **tuned.details},
    )
    if learned:
        trace = with_rounds(trace, learned, unit)
    return RidgeFit(machine.in_units(means, unit), trace, held_out)


class _Tuned(NamedTuple):
    """Where rows shaped the kernel, leaving one out does not hide it, and only the `unseen` can be scored."""

    kernel: Kernel
    alpha: float
    choices: list[Choice]
    details: dict[str, Any]
    validated: HeldOutScores | None
    unseen: Observations | None = None


def _tuned_by(learned: LearnedMetric, settings: RidgeSettings) -> _Tuned:
    validated = learned.scores if settings.validated else None
    unseen = learned.validation if learned.scores else None
    if settings.alpha is not None:
        return _Tuned(learned.kernel, settings.alpha, [], {}, validated, unseen)
    choice = Choice("alpha", learned.alpha, "the marginal likelihood led to it in the metric's rounds")
    return _Tuned(learned.kernel, learned.alpha, [choice], {}, validated, unseen)


def _tune(rows: KernelRows, kernel: Kernel, settings: RidgeSettings, rank: int, unit: float) -> _Tuned:
    def tuning_sample(size: int, most: int) -> TuningSample:
        return TuningSample(rows.gather(size), min(rank, most), settings.alpha, settings.intercept, rows.seed)

    choices: list[Choice] = []
    details: dict[str, Any] = {}
    best = None
    if settings.search_width:
        tuning = tuning_sample(*(_LARGE_WIDTH_SAMPLE if rows.n_rows > _LARGE_TABLE else _WIDTH_SAMPLE))
        trials = search_width(tuning, kernel, rows.n_threads)
        kernel = trials[0].kernel
        best = trials[0] if tuning.rank == rank and len(tuning.sample.weight) == rows.n_rows else None
        choices.append(Choice("kernel", repr(kernel), f"of {len(trials)} widths, {tuning.method}"))
        details["search"] = [
            {"kernel": repr(t.kernel), "alpha": t.alpha, "error": t.error * unit * unit} for t in trials
        ]
    if settings.alpha is not None and not (settings.scored and settings.validated):
        return _Tuned(kernel, settings.alpha, choices, details, None)
    if best is None:
        tuning = tuning_sample(*_PENALTY_SAMPLE)
        best = tuning.trial(kernel, rows.n_threads)
    if settings.alpha is None:
        choices.append(Choice("alpha", best.alpha, tuning.method + best.caveat))
    alpha = best.alpha if settings.alpha is None else settings.alpha
    details["held_out_error"] = best.error * unit * unit
    return _Tuned(kernel, alpha, choices, details, best.held_out if tuning.held is None else None)


def _fit_exact(rows: KernelRows, tuned: _Tuned, settings: RidgeSettings) -> RidgeFit:
    table, kernel = rows.gather(), tuned.kernel
    # Only the last rows get held-out scores, so they must be a fair sample.
    shuffle = settings.scored and rows.n_rows > _SCORED_ROWS
    order = np.argsort(uniforms(stream(rows.seed, "scored"), rows.n_rows)) if shuffle else table.row_numbers
    if unseen := tuned.unseen:
        order = np.concatenate([np.setdiff1d(order, unseen.rows.row_numbers), unseen.rows.row_numbers])
    shuffled = merge_copies(table.take(order), len(unseen.unit_weight)) if unseen else table.take(order)
    solution = solve_exact(kernel, shuffled, tuned.alpha, settings.intercept, rows.n_threads)
    support, coef = np.sort(shuffled.row_numbers), solution.coef[np.argsort(shuffled.row_numbers)]
    machine = Machine(kernel, table.features[support], coef, solution.intercept, support)
    held_out = None
    if settings.scored:
        count = len(unseen.unit_weight) if unseen else min(rows.n_rows, _SCORED_ROWS)
        last = shuffled.take(slice(-count, None))
        scored, held = unseen or (last, None)
        leverages = solution.leverages(count) / last.weight
        held_out = leave_one_out(scored, solution.residuals[-count:], leverages, held)
    return RidgeFit(machine, exact_trace(shuffled, solution), held_out)


def exact_trace(table: Batch, solution: ExactSolution) -> Trace:
    def mean_square(values: Floats) -> float:
        return float(np.average((values**2).mean(axis=1), weights=table.weight))

    history = numbered_steps(train_loss=[mean_square(table.targets), mean_square(solution.residuals)])
    reason = "rounding left the Gram matrix singular, so this much more went on its diagonal"
    return Trace(
        "exact kernel solve (Cholesky)",
        history,
        best_step=1,
        stop_reason="solved",
        stop_message="Solved with the whole Gram matrix.",
        choices=(Choice("jitter", solution.jitter, reason),) if solution.jitter else (),
        details={"n_centers": len(table.weight), "approximation_error": 0.0},
    )


def _fit_low_rank(rows: KernelRows, tuned: _Tuned, rank: int, settings: RidgeSettings) -> RidgeFit:
    centres = choose_centres(rows, tuned.kernel, rank)
    size = max(low_rank.SAMPLE_FACTOR * rank, low_rank.LEAST_SAMPLE)
    normal = low_rank.normal_equations(rows, centres, settings.intercept, size)
    solution = low_rank.solve(rows, centres, normal, tuned.alpha, settings.tol, settings.max_iter)
    held_out = None
    if settings.scored:
        sample, held = tuned.unseen or (rows.redrawn("scored").gather(2 * _SCORED_ROWS), None)
        design = low_rank.design(centres.basis, centres.mean if settings.intercept else None, sample.features)
        whitened = algebra.times_transpose(design, algebra.invert_lower(solution.factor), rows.n_threads)
        residuals = sample.targets - solution.machine.raw(sample.features, rows.n_threads)
        held_out = leave_one_out(sample, residuals, algebra.squared_lengths(whitened), held)
    return RidgeFit(solution.machine, low_rank_trace(rows, centres, solution, settings.budget), held_out)


def low_rank_trace(
    rows: KernelRows, centres: Centres, solution: low_rank.LowRankSolution, budget: MemoryBudget
) -> Trace:
    steps, reason, excess = len(solution.losses), solution.stop_reason, solution.excesses[-1]
    message = f"{ENDINGS[reason]} on pass {steps - 1} over the rows, with {len(centres.support):,} centres."
    shortfall = f"{message} The objective is about {excess:.2g} of itself above its minimum."
    remedy = "Raise alpha or max_iter, or allow more time."
    unfinished = Finding("unfinished", "warning", shortfall, remedy, evidence={"excess": excess})
    return Trace(
        "low-rank kernel solve (Nystrom centres, conjugate gradients)",
        numbered_steps(train_loss=solution.losses, excess=solution.excesses),
        best_step=steps - 1,
        stop_reason=reason,
        stop_message=message,
        choices=(budget.choice(rows.n_rows, centres),),
        findings=() if reason == "converged" else (unfinished,),
        details=centres.details,
    )
