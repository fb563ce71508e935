"""Cross-validation: every candidate is fitted on the same folds and predicts the same held-out rows."""

import contextlib
import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glassfit.estimators.base import Estimator
from glassfit.estimators.blend import Blend
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.errors import InputError, collecting_warnings
from glassfit.runtime.limits import available_memory
from glassfit.runtime.threads import map_tasks, thread_count
from glassfit.study.data.problem import Problem
from glassfit.study.data.splits import Fold
from glassfit.study.evaluation.metrics import Metric
from glassfit.study.postprocess.policy import Policy
from glassfit.study.selection.budget import MORE_ROWS, TimeBudget
from glassfit.study.selection.candidates import Baseline, Candidate, own_estimator
from glassfit.study.selection.challengers import Challenger
from glassfit.study.selection.racing import Dropout, far_behind, rounds

OUT_OF_TIME = "the time limit was reached"

_LATENCY_TRIALS, _LATENCY_SECONDS = 7, 0.1
_FIT_MEMORY = 300e6  # what a fit needs besides a few copies of its table
_OVERRUN = 2.0  # times its allowance, after which a fit is abandoned
_LEAST_SECONDS = 0.5  # for the first model, however short the limit


class FoldFit(NamedTuple):
    model: Any
    predicted: Floats
    seconds: float
    was_cut_short: bool = False
    predicted_later: Floats | None = None


@dataclass
class Entry:
    """What a candidate achieved, or in `fault` why it achieved nothing.

    `model` is that of the last fold, and `predicted` covers all the folds' rows in order. `predicted_later`
    has each fold's predictions for its `later` rows. One that left the race has `dropout` in their place.
    """

    candidate: Candidate
    model: Any = None
    predicted: Floats | None = None
    fit_seconds: float | None = None
    latency_ms: float | None = None
    size_bytes: int | None = None
    fault: str | None = None
    was_cut_short: bool = False
    predicted_later: Sequence[Floats | None] = ()
    dropout: Dropout | None = None

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def estimator(self) -> Estimator | None:
        return own_estimator(self.model)

    @property
    def is_blend(self) -> bool:
        return isinstance(self.candidate.estimator, Blend) and not isinstance(self.candidate, Challenger)


def ran_out_of_time(model: Estimator | None) -> bool:
    """Ask while the fit's time limit is still in force."""
    reason = None if model is None else model.trace_.stop_reason
    return reason == "time_limit" or (reason == "unfinished" and progress.out_of_time())


def fit_fold(candidate: Candidate, problem: Problem, fold: Fold, n_jobs: int) -> FoldFit:
    """Notices about a fold are dropped: they concern rows that the user never set apart."""
    started = time.perf_counter()
    with collecting_warnings():
        if problem.task.is_classification and np.ptp(problem.y[fold.training]) == 0:
            candidate = Baseline()  # nothing else can learn from one class
        model = candidate.fit(problem, fold.training, n_jobs)
        seconds, was_cut_short = time.perf_counter() - started, ran_out_of_time(own_estimator(model))
        predicted, later = (
            candidate.predict(model, problem, candidate.inputs(problem, rows)) if len(rows) else None
            for rows in (fold.held, fold.later)
        )
    assert predicted is not None
    if not np.isfinite(predicted).all():
        raise InputError("Its predictions are not all finite.")
    return FoldFit(model, predicted, seconds, was_cut_short, later)


def measure(candidate: Candidate, model: Any, problem: Problem) -> tuple[float | None, int | None]:
    """Milliseconds to predict one row from the table's own values, and bytes when saved."""
    if isinstance(model, np.ndarray):
        return None, None
    times = []
    with collecting_warnings():
        for row in np.resize(problem.usable, _LATENCY_TRIALS):
            X = problem.inputs(np.array([row]))
            started = time.perf_counter()
            candidate.predict(model, problem, X)
            times.append(time.perf_counter() - started)
            if len(times) > 2 and sum(times) > _LATENCY_SECONDS:
                break
    return 1e3 * float(np.median(times)), candidate.size(model)


class CrossValidation:
    """Small fits run side by side, a thread each; a single large one gets every thread.

    The last fold goes first. Under a time limit it shows how many more there is time for: a few whole fits
    say more than many that were cut short. `folds` are then those that ran.
    """

    def __init__(
        self,
        problem: Problem,
        folds: list[Fold],
        policy: Policy | None,
        n_jobs: int | None,
        budget: TimeBudget,
    ) -> None:
        self._problem, self.folds, self._policy, self._budget = problem, folds, policy, budget
        self._n_threads = thread_count(n_jobs)
        needed = _FIT_MEMORY + 32 * len(problem.usable) * len(problem.design.features)
        self._n_in_memory = int(np.clip(available_memory() / needed, 1, self._n_threads))
        self._faults: dict[str, str] = {}
        self._dropouts: dict[str, Dropout] = {}
        self._allowances: dict[str, float] = {}
        self._begun = itertools.count()
        self._total = 0

    def run(self, candidates: list[Candidate], race_by: Metric | None = None) -> list[Entry]:
        """With `race_by`, a family that is far behind on that metric is dropped between rounds of folds."""
        for candidate in candidates:
            try:
                candidate.check(self._problem)
            except InputError as error:
                self._faults[candidate.name] = str(error)
        own = [
            each for each in candidates if not isinstance(each, Challenger) and each.name not in self._faults
        ]
        fits: dict[str, list[FoldFit | None]] = {each.name: [] for each in own}
        self._total, n_done = len(own) * len(self.folds), 0
        if self._budget.is_limited:
            last = self._fit_last_fold(own)
            self.folds = self.folds[-1 - self._n_affordable(list(last.values())) :]
            fits, n_done = {name: [last.get(name)] for name in fits}, 1
        for n_after in rounds(len(self.folds)) if race_by else [len(self.folds)]:
            if race_by and n_done:
                self._drop_far_behind(fits, self.folds[-n_done:], race_by)
            more = self._fit_all(own, self.folds[-n_after : len(self.folds) - n_done])
            fits, n_done = {name: more[name] + fits[name] for name in fits}, n_after
        return [
            self._challenge(candidate) if isinstance(candidate, Challenger) else self._entry(candidate, fits)
            for candidate in candidates
        ]

    def _drop_far_behind(
        self, fits: dict[str, list[FoldFit | None]], folds: list[Fold], metric: Metric
    ) -> None:
        if len(folds) < len(self.folds):
            predictions = {
                name: np.concatenate([fit.predicted for fit in own if fit is not None])
                for name, own in fits.items()
                if all(own) and not any(fit and fit.was_cut_short for fit in own)
            }
            held = self._problem.held_out(folds, policy=self._policy)
            self._dropouts |= far_behind(predictions, held, metric, self._problem.target.task)

    def _fit_last_fold(self, candidates: list[Candidate]) -> dict[str, FoldFit]:
        """One model at a time. One always finishes, so that a time limit never leaves a study with none.

        That is one fitted in stages if there is any, since it can stop after each and keep what it has.
        """
        budget = self._budget
        fits: dict[str, FoldFit] = {}
        shares = [candidate.time_share for candidate in candidates]
        final_shares = budget.n_final_fits * MORE_ROWS * max(shares)
        fallback = next((each for each in candidates if each.is_staged), candidates[-1])
        for at, candidate in enumerate(candidates):
            left, has_model = budget.left_for_fits, any(own_estimator(fit.model) for fit in fits.values())
            allowance = left * shares[at] / (sum(shares[at:]) + final_shares) if shares[at] else math.inf
            patience = _OVERRUN * allowance
            if not has_model:
                is_last_hope = candidate is fallback or candidate is candidates[-1]
                alone = budget.left / (1 + budget.n_final_fits * MORE_ROWS)  # leaves time for its final fits
                patience = math.inf if is_last_hope else max(patience, alone, _LEAST_SECONDS)
            self._allowances[candidate.name] = allowance
            fit, compiled = None, math.nan
            # A fit that spent its allowance on compiling gets it again.
            while patience > 0 and compiled != budget.compile_seconds and (fit is None or fit.was_cut_short):
                compiled = budget.compile_seconds
                with budget.abandoning_after(patience):
                    fit = self._fit(candidate, self.folds[-1], self._n_threads)
                if fit is not None:
                    fit = fit._replace(seconds=max(0.0, fit.seconds - (budget.compile_seconds - compiled)))
            if fit is None:
                self._faults.setdefault(candidate.name, OUT_OF_TIME)
            else:
                fits[candidate.name] = fit
        return fits

    def _n_affordable(self, fits: list[FoldFit]) -> int:
        """How many more folds leave time for the final fits."""
        if any(fit.was_cut_short for fit in fits):
            return 0
        seconds = [fit.seconds for fit in fits]
        spare = self._budget.left_for_fits - self._budget.n_final_fits * MORE_ROWS * max(seconds)
        return int(np.clip(spare / (MORE_ROWS * sum(seconds)), 0, len(self.folds) - 1))

    def _fit_all(self, candidates: list[Candidate], folds: list[Fold]) -> dict[str, list[FoldFit | None]]:
        tasks = [(candidate, fold) for candidate in candidates for fold in folds]
        n_at_once = self._n_in_memory if len(self.folds) > 1 else 1
        # The linear model is quick, so a single fold keeps the other two families busy.
        n_busy = max(len(folds), sum(not isinstance(each, Baseline) for each in candidates) - 1, 1)
        n_jobs = max(1, self._n_threads // min(n_at_once, n_busy))
        with one_blas_thread() if n_at_once > 1 else contextlib.nullcontext():
            fits = map_tasks(lambda task: self._fit(*task, n_jobs), tasks, n_at_once)
        return {
            each.name: fits[at * len(folds) : (at + 1) * len(folds)] for at, each in enumerate(candidates)
        }

    def _fit(self, candidate: Candidate, fold: Fold, n_jobs: int) -> FoldFit | None:
        progress.report(
            f"cross-validating {candidate.name}", min(next(self._begun), self._total), self._total
        )
        if candidate.name in self._faults or candidate.name in self._dropouts:
            return None
        # With fewer threads, the same work takes longer.
        allowance = self._allowances.get(candidate.name, math.inf) * self._n_threads / n_jobs
        quiet = progress.watching(None) if len(self.folds) > 1 else contextlib.nullcontext()
        try:
            with quiet, progress.time_limit(allowance):
                fit = fit_fold(candidate, self._problem, fold, n_jobs)
        except InputError as error:
            self._faults.setdefault(candidate.name, str(error))
            return None
        return fit if fold is self.folds[-1] else fit._replace(model=None)

    def _challenge(self, challenger: Challenger) -> Entry:
        if self._budget.left_for_fits < 0:
            return Entry(challenger, fault=OUT_OF_TIME)
        progress.report(f"cross-validating {challenger.name}", self._total, self._total)
        challenger, fits = fit_challenger(challenger, self._problem, self.folds)
        return self._entry(challenger, {challenger.name: list(fits)})

    def _entry(self, candidate: Candidate, fits: dict[str, list[FoldFit | None]]) -> Entry:
        if fault := self._faults.get(candidate.name):
            return Entry(candidate, fault=fault)
        own = [fit for fit in fits[candidate.name] if fit is not None]
        predicted = np.concatenate([fit.predicted for fit in own])
        seconds = float(np.mean([fit.seconds for fit in own]))
        model = own[-1].model
        entry = Entry(candidate, model, predicted, seconds, *measure(candidate, model, self._problem))
        entry.was_cut_short = any(fit.was_cut_short for fit in own)
        entry.predicted_later = [fit.predicted_later for fit in own]
        if dropout := self._dropouts.get(candidate.name):
            return replace(entry, predicted=None, predicted_later=(), dropout=dropout)
        return entry


def fit_challenger(
    challenger: Challenger, problem: Problem, folds: list[Fold]
) -> tuple[Challenger, list[FoldFit]]:
    """Its fits on every fold, and the challenger in the form that could take the table."""
    try:
        return challenger, [fit_fold(challenger, problem, fold, 1) for fold in folds]
    except (ValueError, TypeError) as error:
        if challenger.encoded:
            cause = error.__context__ or error
            raise InputError(f"The challenger {challenger.name!r} could not be fitted: {cause}") from cause
        note = " and ".join(filter(None, [challenger.note, "given one-hot, imputed, standardised columns"]))
        return fit_challenger(replace(challenger, encoded=True, note=note), problem, folds)
