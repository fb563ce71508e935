"""The steps of a study, in order: seal, compare, choose, refit, calibrate, check."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from glassfit.inspection.checks.findings import Findings
from glassfit.inspection.diagnose import examine
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import DataWarning, InputError, collecting_warnings, warn
from glassfit.study import summaries
from glassfit.study.calibration import calibrate
from glassfit.study.candidates import Baseline, challengers_of
from glassfit.study.choice import Limits, Standings
from glassfit.study.conformal import conformal_intervals
from glassfit.study.contest import Contest, Entry, measure
from glassfit.study.families import family_candidates
from glassfit.study.guard import learn_support
from glassfit.study.heldout import HeldOut
from glassfit.study.metrics import Metric, find_metric
from glassfit.study.options import FAMILIES, Options
from glassfit.study.policy import Policy, make_policy
from glassfit.study.problem import TRAINING, Problem, pose
from glassfit.study.sealed import constant_predictions
from glassfit.study.slices import coverage_findings, find_slices, slice_frame
from glassfit.study.source import Source, open_source
from glassfit.study.splits import Fold, fold_count
from glassfit.study.study import Study
from glassfit.study.verdict import judge
from glassfit.tables.names import find_column, folded
from glassfit.tables.options import ReadOptions
from glassfit.trace.finding import Finding

_CONTEST_SHARE = 0.65  # of a time limit; the rest is for the final fit and the checks


def conduct(data: Any, options: Options, reading: ReadOptions, challengers: Any) -> Study:
    started = time.monotonic()
    limit = options.time_limit or math.inf
    problem, source, notes = open_problem(data, options, reading)
    target, rows = problem.target, problem.design.rows(TRAINING)
    metric = find_metric(options.metric, target.task)
    policy = make_policy(options.cost, options.review_cost, target)
    families = FAMILIES if options.model == "auto" else (options.model,)
    candidates = [
        Baseline(median=metric.name == "mae"),
        *family_candidates(families, options.set, target.task, len(rows), options.seed),
        *challengers_of(challengers, problem),
    ]
    folds = make_folds(problem, options.folds, notes)
    held = problem.held_out(folds)

    entries = Contest(problem, folds, options.n_jobs, started + _CONTEST_SHARE * limit).run(candidates)
    standings, model = _choose(entries, problem, held, metric, options, started + 0.9 * limit)
    notes += [note for entry in entries if (note := _note_on(entry))]

    progress.report("checking the chosen model", 0, 1)
    with progress.time_limit(started + limit - time.monotonic()):
        assessment, findings = _assess(standings, model, problem, folds, held, metric, policy, options, notes)
    verdict, reason = judge(findings)
    study = Study(
        verdict=verdict,
        reason=reason,
        findings=findings,
        chosen=standings.chosen.name,
        choice_reason=standings.reason(),
        tied=[entry.name for entry in standings.tied] if len(standings.tied) > 1 else [],
        metric=metric.name,
        model=model,
        comparison=standings.frame(round(float(np.mean([len(fold.training) for fold in folds])))),
        curves={entry.name: entry.model.trace_.steps for entry in entries if hasattr(entry.model, "trace_")},
        policy=policy,
        n_folds=len(folds),
        notes=notes,
        settings=options.as_plain(),
        _source=source,
        _design=problem.design,
        _support=learn_support(model.schema_, problem.frame(rows), problem.design.time, options.seed),
        **assessment,
        seconds=time.monotonic() - started,
    )
    study._table = problem.table
    return study


def open_problem(data: Any, options: Options, reading: ReadOptions) -> tuple[Problem, Source, list[str]]:
    """The problem, where it came from, and notes. What was assumed or set aside is also one warning."""
    notes: list[str] = []
    progress.report("reading the table", 0, 1)
    with collecting_warnings() as caught:
        needed = (options.target, options.weight, options.group, options.time, *options.slice)
        unread = [name for name in options.drop if folded(name) not in map(folded, filter(None, needed))]
        table, source = open_source(data, reading, unread, options.target)
        if hasattr(data, "iloc") and getattr(data.dtypes.get(options.target), "name", "") == "category":
            options = replace(options, task=options.task or "classification")
        declared = [find_column(name, table.columns, "--categorical") for name in reading.categorical]
        problem = pose(table, options, declared, notes)
    notices = [line for warning in caught for line in str(warning).splitlines()]
    warn(DataWarning, notices)
    return problem, source, [*source.reading.describe(), *notices, *notes]


def make_folds(problem: Problem, asked: int | None, notes: list[str]) -> list[Fold]:
    rows = problem.design.rows(TRAINING)
    folds = problem.splitter.folds(rows, asked or fold_count(len(rows)))
    if sum(len(fold.held) for fold in folds) < 2:
        design = problem.design
        cause = "the rows are copies of each other, or each class has only one"
        if design.time or design.group:
            cause = f"{design.group or design.time!r} has too few distinct values, or one to a class"
        raise InputError(f"No rows can be held out to compare models on: {cause}.")
    if asked is None and fold_count(len(rows)) < fold_count(0):
        scheme = "one validation split" if len(folds) == 1 else f"{len(folds)} folds"
        notes.append(f"With {len(rows):,} training rows, the models meet on {scheme} instead of 5 folds.")
    return folds


def _choose(
    entries: list[Entry], problem: Problem, held: HeldOut, metric: Metric, options: Options, deadline: float
) -> tuple[Standings, Any]:
    """The standings and the final model. That has more rows than a fold's, so it must meet the limits too."""
    limits = Limits(options.max_latency, options.max_size)
    while True:
        standings = Standings(entries, held, metric, problem.target.task, limits)
        chosen = standings.chosen
        progress.report(f"fitting {chosen.name} on all training rows", 0, 1)
        allowance = max(deadline - time.monotonic(), 2 * (chosen.fit_seconds or 0.0))
        with collecting_warnings(), progress.time_limit(allowance):
            model = chosen.candidate.fit(problem, problem.design.rows(TRAINING), options.n_jobs)
        if limits == Limits():
            return standings, model
        latency, size = measure(chosen.candidate, model, problem)
        final = replace(chosen, latency_ms=latency, size_bytes=size)
        if not limits.breach(final):
            return standings, model
        entries = [final if entry is chosen else entry for entry in entries]


def _note_on(entry: Entry) -> str | None:
    if entry.fault:
        return f"Left out {entry.name}: {entry.fault.rstrip('.')}."
    if entry.was_cut_short:
        return f"The time limit cut the fits of {entry.name} short."
    return f"The {entry.name} model is {entry.candidate.note}." if entry.candidate.note else None


def _assess(
    standings: Standings,
    model: Any,
    problem: Problem,
    folds: list[Fold],
    held: HeldOut,
    metric: Metric,
    policy: Policy | None,
    options: Options,
    notes: list[str],
) -> tuple[dict[str, Any], Findings]:
    """What the chosen model's held-out predictions show: attributes of the study, and its findings."""
    predicted, target, slices = standings.chosen.predicted, problem.target, find_slices(problem, held)
    assert predicted is not None
    found: dict[str, Any] = {}
    covered, more = None, list[Finding]()
    if target.classes is None:
        scaled = target.transform.forward
        found["intervals"], covered = conformal_intervals(
            held, scaled(held.y), scaled(predicted), options.coverage
        )
        more = coverage_findings(slices, held, covered, options.coverage, named=bool(options.slice))
    else:
        found["calibration"], predicted, why = calibrate(held, predicted)
        notes.append(why)
        found["reliability"] = summaries.reliability_frame(held, predicted, target)
        found["confusion"] = summaries.confusion_frame(held, predicted, target, policy)
        if target.positive is not None:
            found["cost_curve"] = summaries.cost_frame(held, predicted, target.positive, policy)
    constants = constant_predictions(problem, folds)
    found["metrics"] = summaries.metric_frame(held, predicted, constants, target, policy, covered)
    found["slices"] = slice_frame(slices, held, metric, predicted, covered)
    found["validation"], found["worst_rows"] = summaries.row_frames(held, predicted, target, policy)
    found["importance"] = summaries.importance_frame(
        standings.chosen.model, problem, held.part(held.by_fold()[-1])
    )
    findings = _examine(model, problem, held, predicted, constants["mean"], standings.beats_baseline)
    return found, findings.plus(more)


def _examine(
    model: Any, problem: Problem, held: HeldOut, predicted: Floats, constant: Floats, beats_baseline: bool
) -> Findings:
    rows, target = problem.design.rows(TRAINING), problem.target

    def spread_out(values: Floats) -> Floats:
        """One entry for each training row, NaN where no fold scored it; for the model's own classes."""
        if target.classes is not None:
            values = values[:, [target.position(label, "class") for label in model.classes_.tolist()]]
            values = values / values.sum(axis=1, keepdims=True)
        full = np.full((len(rows), *values.shape[1:]), np.nan)
        full[rows.searchsorted(held.rows)] = values
        return full

    transform = target.transform
    with collecting_warnings(), progress.watching(None):
        return examine(
            model,
            problem.frame(rows),
            pl.Series(target.name, problem.y[rows])
            if target.classes is None
            else problem.fitted_target(rows),
            spread_out(predicted),
            baseline=spread_out(constant),
            sample_weight=problem.weights(rows),
            row_numbers=rows,
            slices={name: problem.column(name, rows) for name in problem.design.slices} or None,
            transform=None if transform.kind == "identity" else (transform.forward, transform.inverse),
            tied_with_baseline=not beats_baseline,
            target_name=target.name,
        )
