"""Rows that are not independent: whether the score holds on unseen entities, and on later rows.

A model that has learned the entities, or the trend, scores worse without them. One that has not scores
the same, but its errors are then correlated, and the study's intervals are too narrow.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from glassfit.inspection.checks.case import NotRun
from glassfit.inspection.checks.findings import Findings
from glassfit.inspection.checks.grouping import bins, explained, levels, winsorised
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import keyword
from glassfit.runtime.threads import thread_count
from glassfit.study.data.problem import TRAINING, Problem
from glassfit.study.data.structure import Dependence, find_dependences
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import Metric, metrics_for
from glassfit.study.selection.cross_validation import Entry, fit_fold
from glassfit.study.wording import figure
from glassfit.trace.finding import Finding

_CODES = {"group": "repeated-entities", "time": "time-order"}
_N_FOLDS = {"group": 3, "time": 2}
_WORSE = {"group": 1.1, "time": 1.15}  # times the error in a random split; forward folds have fewer rows
_LEVEL = 0.8  # only one direction matters
_SHARED = 0.25  # the share of the residuals' variance that lies between entities or stretches of time
_ENOUGH_ROWS, _ENOUGH_CLUSTERS = 400, 20  # held out, after which no further fold is fitted
_FEWEST_ROWS = 20
_NO_TIME = "The time limit leaves no room to fit the model again."


def check_dependence(
    chosen: Entry, problem: Problem, held: HeldOut, metric: Metric, n_jobs: int | None
) -> Findings:
    """Cross-validate the chosen model again, along each column that may make the rows dependent."""
    if problem.design.group or problem.design.time:
        return Findings(not_run=dict.fromkeys(_CODES.values(), "The splits follow the group or time given."))
    if progress.out_of_time():
        return Findings(not_run=dict.fromkeys(_CODES.values(), _NO_TIME))
    if metric.share or metric.higher_is_better:  # it is the ratio of two errors that is judged
        metric = metrics_for(problem.task)[0]
    found, not_run = [], {}
    dependences = find_dependences(problem, problem.design.rows(TRAINING))
    # Half as many fits as the study had folds, shared between the columns, add about a third to its time.
    n_fits = (len(held.by_fold()) + 1) // 2
    for at, dependence in enumerate(dependences):
        own_fits = len(range(at, n_fits, len(dependences)))
        try:
            if not own_fits:
                option = keyword(dependence.option, dependence.column)
                raise NotRun(f"It would take too long unasked: compare with a study that has {option}.")
            experiment = _Experiment(chosen, problem, held, dependence)
            found += experiment.findings(metric, own_fits, thread_count(n_jobs))
        except NotRun as reason:
            not_run[_CODES[dependence.option]] = f"Column {dependence.column!r} was not tried. {reason}"
    return Findings(found, not_run)


class _Experiment:
    """The chosen model, fitted again along one column and compared with its out-of-fold predictions."""

    def __init__(self, chosen: Entry, problem: Problem, held: HeldOut, dependence: Dependence) -> None:
        assert chosen.predicted is not None
        self._chosen, self._problem, self._held, self._predicted = chosen, problem, held, chosen.predicted
        self._option, self._column = dependence.option, dependence.column
        self._values: Any = np.zeros(problem.table.height, dependence.values.dtype)
        self._values[problem.design.rows(TRAINING)] = dependence.values

    def findings(self, metric: Metric, n_fits: int, n_jobs: int) -> list[Finding]:
        """Both scores are of the same rows, so that rows which are merely harder raise no alarm."""
        rows, predicted = self._cross_validate(n_fits, n_jobs)
        rows, in_held, in_new = np.intersect1d(self._held.rows, rows, return_indices=True)
        if len(rows) < _FEWEST_ROWS:
            raise NotRun("Too few rows can be held out.")
        metadata = replace(self._problem.metadata.take(rows), group=self._clusters(rows))
        same = HeldOut(rows, metadata, np.zeros(len(rows), np.int64), loss=self._held.loss)
        random, apart = metric.losses(same, self._predicted[in_held]), metric.losses(same, predicted[in_new])
        before, after = metric.show(same.mean(random)), metric.show(same.mean(apart))
        excess = np.sqrt(apart) - np.sqrt(random)  # roots, so that a few huge losses do not drown the test
        is_worse = after > _WORSE[self._option] * before and same.mean(excess) > same.margin(excess, _LEVEL)
        shared = self._intraclass_correlation()
        if not is_worse and shared < _SHARED:
            return []
        message, remedy = self._words(is_worse, shared)
        message += f" {metric.label} is {figure(after)}, against {figure(before)} in a random split."
        evidence = {"score": after, "random_split_score": before, "intraclass_correlation": shared}
        share = 1 - same.mean(random) / same.mean(apart) if is_worse else None
        if self._option == "time":
            return [Finding("time-order", "warning", message, remedy, (self._column,), evidence, share)]
        return [Finding("repeated-entities", "warning", message, remedy, (self._column,), evidence, share)]

    def _cross_validate(self, n_fits: int, n_jobs: int) -> tuple[Ints, Floats]:
        """Rows of unseen entities or of later times, and the predictions for them."""
        problem, splitter = self._problem, self._problem.splitter
        splitter = replace(splitter, metadata=replace(splitter.metadata, **{self._option: self._values}))
        folds = splitter.folds(problem.design.rows(TRAINING), _N_FOLDS[self._option])
        rows, predicted = np.empty(0, np.int64), self._predicted[:0]
        for fold in folds[::-1][:n_fits]:
            if progress.time_left() < (self._chosen.fit_seconds or 0.0):
                raise NotRun(_NO_TIME)
            try:
                with progress.watching(None):
                    fit = fit_fold(self._chosen.candidate, problem, fold, n_jobs)
            except InputError as error:
                raise NotRun(f"The model could not be fitted to part of the rows: {error}") from error
            if progress.out_of_time():  # a fit that was cut short would score worse for that reason
                raise NotRun(_NO_TIME)
            rows, predicted = np.concatenate([rows, fold.held]), np.concatenate([predicted, fit.predicted])
            if len(rows) >= _ENOUGH_ROWS and len(np.unique(self._values[rows])) >= _ENOUGH_CLUSTERS:
                break
        return rows, predicted

    def _clusters(self, rows: Ints) -> Ints:
        """Entities, or stretches of time. A few years are too few to be the observations."""
        if self._option == "group":
            return levels(self._values[rows])
        stretches = levels(bins(self._values[rows], _ENOUGH_CLUSTERS))
        return stretches if stretches.max() >= _ENOUGH_CLUSTERS // 2 else np.arange(len(rows))

    def _intraclass_correlation(self) -> float:
        """Of the study's out-of-fold residuals; 0 unless it is significant."""
        held, target = self._held, self._problem.target
        if target.task.is_regression:
            own = held.loss._residuals(*map(target.transform.forward, (held.y, self._predicted)))
            residuals = held.metadata.totals(target.task.middle(own))
            # Clipping would take rare claims away, and leave only the predictions, which are alike.
            residuals = residuals if held.loss.link == "log" else winsorised(residuals)
        else:
            commonest = np.bincount(held.labels).argmax()
            residuals = (held.labels == commonest) - self._predicted[:, commonest]
        share, p_value = explained(self._clusters(held.rows), residuals)
        return share if p_value < 1e-3 else 0.0

    def _words(self, is_worse: bool, shared: float) -> tuple[str, str]:
        """The message up to its figures, and the remedy."""
        column, flag = repr(self._column), keyword(self._option, self._column)
        if self._option == "time":
            start, alike, unseen = f"The rows run in time by {column}", "neighbours", "later rows"
        else:
            start, alike, unseen = f"The rows repeat each {column}", "those of one", f"an unseen {column}"
        if is_worse:
            remedy = f"If the model is meant for {unseen}, the study's score is too good: pass {flag}."
            return f"{start}, and the model does worse on {unseen}:", remedy
        return (
            f"{start}, and {alike} have similar errors (correlation {shared:.2f}). On {unseen},",
            f"They count for fewer independent rows, so the score is less sure than it looks: pass {flag}.",
        )
