"""Cross-validation: every candidate is fitted on the same folds and predicts the same held-out rows."""

import contextlib
import math
import threading
import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glassfit.estimators.base import Estimator
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.errors import InputError, collecting_warnings
from glassfit.runtime.limits import available_memory
from glassfit.runtime.threads import map_tasks, thread_count
from glassfit.study.data.problem import Problem
from glassfit.study.data.splits import Fold
from glassfit.study.selection.candidates import Baseline, Candidate, own_estimator
from glassfit.study.selection.challengers import Challenger

OUT_OF_TIME = "the time limit was reached"

_LATENCY_TRIALS = 7
_FIT_MEMORY = 300e6  # what a fit needs besides a few copies of its table


class FoldFit(NamedTuple):
    model: Any
    predicted: Floats
    seconds: float


@dataclass
class Entry:
    """What a candidate achieved, or in `fault` why it achieved nothing.

    `model` is that of the last fold, and `predicted` covers all the folds' rows in order.
    """

    candidate: Candidate
    model: Any = None
    predicted: Floats | None = None
    fit_seconds: float | None = None
    latency_ms: float | None = None
    size_bytes: int | None = None
    fault: str | None = None

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def estimator(self) -> Estimator | None:
        return own_estimator(self.model)

    @property
    def was_cut_short(self) -> bool:
        return self.estimator is not None and self.estimator.trace_.stop_reason == "time_limit"


def fit_fold(candidate: Candidate, problem: Problem, fold: Fold, n_jobs: int) -> FoldFit:
    """Notices about a fold are dropped: they concern rows that the user never set apart."""
    started = time.perf_counter()
    with collecting_warnings():
        if problem.task.is_classification and np.ptp(problem.y[fold.training]) == 0:
            candidate = Baseline()  # nothing else can learn from one class
        model = candidate.fit(problem, fold.training, n_jobs)
        seconds = time.perf_counter() - started
        predicted = candidate.predict(model, problem, candidate.inputs(problem, fold.held))
    if not np.isfinite(predicted).all():
        raise InputError("Its predictions are not all finite.")
    return FoldFit(model, predicted, seconds)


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
    return 1e3 * float(np.median(times)), candidate.size(model)


class CrossValidation:
    """Small fits run side by side, a thread each; a single large one gets every thread."""

    def __init__(self, problem: Problem, folds: list[Fold], n_jobs: int | None, deadline: float = math.inf):
        self._problem, self._folds, self._deadline = problem, folds, deadline
        self._n_threads = thread_count(n_jobs)
        needed = _FIT_MEMORY + 32 * len(problem.usable) * len(problem.design.features)
        n_in_memory = int(np.clip(available_memory() / needed, 1, self._n_threads))
        self._n_at_once = 1 if len(folds) == 1 else n_in_memory
        self._lock = threading.Lock()
        self._faults: dict[str, str] = {}
        self._done = self._total = 0
        self._shares_left = 0.0
        self._first = ""

    def run(self, candidates: list[Candidate]) -> list[Entry]:
        for candidate in candidates:
            try:
                candidate.check(self._problem)
            except InputError as error:
                self._faults[candidate.name] = str(error)
        fits = self._fit_all([candidate for candidate in candidates if not isinstance(candidate, Challenger)])
        return [
            self._challenge(candidate) if isinstance(candidate, Challenger) else self._entry(candidate, fits)
            for candidate in candidates
        ]

    def _fit_all(self, candidates: list[Candidate]) -> dict[str, list[FoldFit | None]]:
        tasks = [(candidate, at) for candidate in candidates for at in range(len(self._folds))]
        self._total = len(tasks)
        self._shares_left = sum(candidate.time_share for candidate, _ in tasks)
        models = (candidate.name for candidate in candidates if not isinstance(candidate, Baseline))
        self._first = next((name for name in models if name not in self._faults), "")
        with one_blas_thread() if self._n_at_once > 1 else contextlib.nullcontext():
            results = map_tasks(lambda task: self._fit(*task), tasks, self._n_at_once)
        n_folds = len(self._folds)
        return {c.name: results[at * n_folds : (at + 1) * n_folds] for at, c in enumerate(candidates)}

    def _fit(self, candidate: Candidate, at: int) -> FoldFit | None:
        """The first model always runs, so that a time limit never leaves a study with none."""
        with self._lock:
            left, share = self._deadline - time.monotonic(), candidate.time_share
            allowance = left * min(1.0, self._n_at_once * share / self._shares_left) if share else math.inf
            self._shares_left -= share
            self._done += 1
            progress.report(f"cross-validating {candidate.name}", self._done - 1, self._total)
        if left <= 0 and share and candidate.name != self._first:
            self._faults.setdefault(candidate.name, OUT_OF_TIME)
        if candidate.name in self._faults:
            return None
        n_jobs = max(1, self._n_threads // min(self._n_at_once, len(self._folds)))
        quiet = progress.watching(None) if len(self._folds) > 1 else contextlib.nullcontext()
        try:
            with quiet, progress.time_limit(allowance):
                fit = fit_fold(candidate, self._problem, self._folds[at], n_jobs)
        except InputError as error:
            self._faults.setdefault(candidate.name, str(error))
            return None
        return fit if at == len(self._folds) - 1 else fit._replace(model=None)

    def _challenge(self, challenger: Challenger) -> Entry:
        if time.monotonic() > self._deadline:
            return Entry(challenger, fault=OUT_OF_TIME)
        progress.report(f"cross-validating {challenger.name}", self._done, self._total)
        challenger, fits = fit_challenger(challenger, self._problem, self._folds)
        return self._entry(challenger, {challenger.name: list(fits)})

    def _entry(self, candidate: Candidate, fits: dict[str, list[FoldFit | None]]) -> Entry:
        if fault := self._faults.get(candidate.name):
            return Entry(candidate, fault=fault)
        own = [fit for fit in fits[candidate.name] if fit is not None]
        predicted = np.concatenate([fit.predicted for fit in own])
        seconds = float(np.mean([fit.seconds for fit in own]))
        model = own[-1].model
        return Entry(candidate, model, predicted, seconds, *measure(candidate, model, self._problem))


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
