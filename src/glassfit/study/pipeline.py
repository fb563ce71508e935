"""The steps of a study, in order: hold out the test set, cross-validate, choose, refit, calibrate, check."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from glassfit.estimators.base import Estimator
from glassfit.estimators.families import BLEND, FAMILIES
from glassfit.runtime import progress
from glassfit.runtime.errors import DataWarning, InputError, collecting_warnings, warn
from glassfit.runtime.keywords import keyword
from glassfit.runtime.processes import require_polars_threads
from glassfit.study.data.conversion import categorical_names, source_dtypes
from glassfit.study.data.prepare import prepare
from glassfit.study.data.problem import TRAINING, Problem
from glassfit.study.data.source import Source, open_source
from glassfit.study.data.splits import Fold, fold_count
from glassfit.study.evaluation.assessment import assess
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import Metric, find_metric
from glassfit.study.evaluation.time_limit import blaming_time
from glassfit.study.evaluation.verdict import judge
from glassfit.study.options import Options
from glassfit.study.postprocess.policy import make_policy
from glassfit.study.selection.blending import beside_families, blend_entries, first_within
from glassfit.study.selection.budget import MORE_ROWS, TimeBudget
from glassfit.study.selection.candidates import Baseline, Candidate
from glassfit.study.selection.challengers import challengers_of
from glassfit.study.selection.cross_validation import (
    OUT_OF_TIME,
    CrossValidation,
    Entry,
    measure,
    ran_out_of_time,
)
from glassfit.study.selection.forecasts import naive_forecasts
from glassfit.study.selection.leaderboard import Leaderboard, ServingLimits
from glassfit.study.selection.settings import family_candidates
from glassfit.study.serving.guard import learn_domain
from glassfit.study.study import Study
from glassfit.tables.names import find_column, folded
from glassfit.tables.options import ReadOptions

_SEVERAL_SPLITS = 4.0  # at most this many times as long as a fit that validates on one


def run_study(
    data: Any, options: Options, reading: ReadOptions, challengers: Any, budget: TimeBudget
) -> Study:
    problem, source, notes = open_problem(data, options, reading)
    target, rows = problem.target, problem.design.rows(TRAINING)
    metric = find_metric(options.metric, target.task)
    policy = make_policy(options.cost, options.review_cost, target)
    families = list(FAMILIES) if options.model in ("auto", BLEND.name) else [options.model]
    own = family_candidates(families, options.settings, target.task, len(rows), options.seed)
    # The folds already average over splits, so a model need not do that again inside each.
    own = [replace(each, one_split=True) for each in own]
    candidates = [
        Baseline(loss=metric.baseline_loss),
        *naive_forecasts(problem),
        *own,
        *challengers_of(challengers, problem),
    ]
    planned = make_folds(problem, options.folds, notes)
    # With measuring the models and learning the guard, they cost about twice what preparing did.
    budget.reserve_for_checks(2 * (budget.spent - budget.compile_seconds))
    validation = CrossValidation(problem, planned, policy, options.n_jobs, budget)
    is_limited = options.max_latency or options.max_size  # a limit may yet rule out the leader
    wants_all = is_limited or options.model == BLEND.name
    entries, folds = validation.run(candidates, race_by=None if wants_all else metric), validation.folds
    if len(folds) < len(planned):
        notes.append(f"The time limit left room for {len(folds)} of {len(planned)} folds.")
    notes += _short_cuts(own, len(folds[-1].training), budget.is_limited)
    held = problem.held_out(folds, policy=policy)
    leaderboard, model, was_cut_short = _choose(entries, problem, held, metric, options, budget)
    notes += [note for entry in entries if (note := _note_on(entry, leaderboard))]

    progress.report("checking the chosen model", 0, 1)
    with progress.time_limit(budget.left - options.refit * MORE_ROWS * model.trace_.seconds):
        assessment, findings = assess(leaderboard, model, problem, folds, held, metric, options, notes)
    findings = blaming_time(findings, leaderboard, was_cut_short)
    verdict, reason = judge(findings)
    is_mended = assessment.get("calibration") is not None and not leaderboard.beats_baseline
    study = Study(
        verdict=verdict,
        reason=reason,
        findings=findings,
        chosen=leaderboard.chosen.name,
        choice_reason=leaderboard.reason() + (" That is before calibration." if is_mended else ""),
        tied=[entry.name for entry in leaderboard.tied] if len(leaderboard.tied) > 1 else [],
        metric=metric.name,
        model=model,
        comparison=leaderboard.frame(round(float(np.mean([len(fold.training) for fold in folds])))),
        curves={entry.name: entry.estimator.trace_.steps for entry in entries if entry.estimator is not None},
        policy=policy,
        n_folds=len(folds),
        notes=notes,
        settings=options.as_plain(),
        _source=source,
        _design=problem.design,
        _domain=learn_domain(model.schema_, problem, rows),
        **assessment,
        seconds=budget.spent,
    )
    study._table = problem.table
    return study


def open_problem(data: Any, options: Options, reading: ReadOptions) -> tuple[Problem, Source, list[str]]:
    """The problem, where it came from, and notes. What was assumed or set aside is also one warning."""
    require_polars_threads("A study")
    notes: list[str] = []
    progress.report("reading the table", 0, 1)
    with collecting_warnings() as caught:
        needed = (
            options.target,
            options.weight,
            options.group,
            options.time,
            options.exposure,
            *options.slice,
        )
        unread = [name for name in options.drop if folded(name) not in map(folded, filter(None, needed))]
        has_classes = options.task not in (None, "regression")
        table, source = open_source(data, reading, unread, options.target, has_classes)
        _require_target(options.target, table.columns, caught)
        if hasattr(data, "iloc") and getattr(data.dtypes.get(options.target), "name", "") == "category":
            options = replace(options, task=options.task or "classification")
        declared = [find_column(name, table.columns, "categorical") for name in reading.categorical]
        problem = prepare(table, options, declared, notes, categorical_names(source_dtypes(data)))
    notices = list(dict.fromkeys(line for warning in caught for line in str(warning).splitlines()))
    warn(DataWarning, notices)
    return problem, source, [*source.reading.describe(), *notices, *notes]


def _require_target(target: str, columns: list[str], notices: list[Warning]) -> None:
    """What was assumed in reading, such as the encoding or the sheet, is the likeliest reason for a miss."""
    try:
        find_column(target, columns, "target")
    except InputError as error:
        raise InputError("\n".join(map(str, [error, *notices]))) from None


def make_folds(problem: Problem, asked: int | None, notes: list[str]) -> list[Fold]:
    rows = problem.design.rows(TRAINING)
    folds = problem.splitter.folds(rows, asked or fold_count(len(rows)))
    if sum(len(fold.held) for fold in folds) < 2:
        design = problem.design
        cause = "the rows are copies of each other, or each class has only one"
        if design.time and design.group:
            cause = f"too few groups of {design.group!r} lie on each side of any cut in {design.time!r}"
        elif design.time or design.group:
            cause = f"{design.group or design.time!r} has too few distinct values, or one to a class"
        raise InputError(f"No rows can be held out to compare models on: {cause}.")
    if asked is None and fold_count(len(rows)) < fold_count(0):
        scheme = "one validation split" if len(folds) == 1 else f"{len(folds)} folds"
        notes.append(f"With {len(rows):,} training rows, the models meet on {scheme} instead of 5 folds.")
    return folds


def _choose(
    entries: list[Entry],
    problem: Problem,
    held: HeldOut,
    metric: Metric,
    options: Options,
    budget: TimeBudget,
) -> tuple[Leaderboard, Estimator, bool]:
    """The leaderboard, the final model, and whether time cut its fit short.

    The final model has more rows than a fold's, so it is held to the limits again.
    """
    limits = ServingLimits(options.max_latency, options.max_size)
    only_blend = options.model == BLEND.name
    blends = blend_entries(entries, problem, held, metric, only_blend)
    blend = None if options.model in FAMILIES else first_within(blends, limits)
    while True:
        leaderboard = Leaderboard(
            beside_families(entries, blend), held, metric, problem.target.task, limits, only_blend
        )
        chosen = leaderboard.chosen
        if only_blend and blend is None:
            raise InputError(
                f"None of the families can be blended here. Use {keyword('model', chosen.name)}."
            )
        needed = budget.n_final_fits * MORE_ROWS * (chosen.fit_seconds or 0.0)
        if chosen is blend and not only_blend and needed > budget.left_for_fits:
            blend = Entry(chosen.candidate, fault=OUT_OF_TIME)
            continue
        progress.report(f"fitting {chosen.name} on all training rows", 0, 1)
        candidate, allowance = _final_fit(chosen, budget)
        with collecting_warnings(), progress.time_limit(allowance):
            model = candidate.fit(problem, problem.design.rows(TRAINING), options.n_jobs)
            was_cut_short = ran_out_of_time(model)
        if limits == ServingLimits():
            return leaderboard, model, was_cut_short
        latency, size = measure(chosen.candidate, model, problem)
        final = replace(chosen, latency_ms=latency, size_bytes=size)
        if not limits.breach(final):
            return leaderboard, model, was_cut_short
        if chosen is blend:
            blend = first_within(itertools.chain([final], blends), limits)
        else:
            entries = [final if entry is chosen else entry for entry in entries]


def _final_fit(chosen: Entry, budget: TimeBudget) -> tuple[Candidate, float]:
    """What to fit, and for how long. One that was cut short is cut again, or its scores would be wrong."""
    seconds, scored = chosen.fit_seconds or 0.0, chosen.estimator
    if not chosen.was_cut_short or scored is None:
        is_hurried = budget.left_for_fits < budget.n_final_fits * _SEVERAL_SPLITS * MORE_ROWS * seconds
        return replace(chosen.candidate, one_split=is_hurried), budget.for_final_fit(seconds)
    steps = scored._family.same_steps(scored)
    candidate = replace(chosen.candidate, estimator=clone(chosen.candidate.estimator).set_params(**steps))
    return candidate, budget.for_final_fit(seconds) if steps else MORE_ROWS * seconds


def _short_cuts(candidates: list[Candidate], n_rows: int, is_limited: bool) -> list[str]:
    return [
        f"To save time, the folds fit {each.name} with {name}={value}. A final fit may be larger and better."
        for each in candidates
        for name, value in each.short_cuts(n_rows, is_limited).items()
    ]


def _note_on(entry: Entry, leaderboard: Leaderboard) -> str | None:
    if entry.candidate.sits_out:
        return f"{entry.candidate.sits_out.rstrip('.')}, so it sits out."
    if isinstance(entry.candidate, Baseline):
        return None
    if entry.fault:
        return f"Left out {entry.name}: {entry.fault.rstrip('.')}."
    if entry.dropout:
        return f"The {entry.name} model was {leaderboard.why_dropped(entry.dropout)}."
    if entry.was_cut_short:
        return f"The time limit cut the fits of {entry.name} short."
    return f"The {entry.name} model is {entry.candidate.note}." if entry.candidate.note else None
