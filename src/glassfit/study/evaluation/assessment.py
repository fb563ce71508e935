"""What the chosen model's held-out predictions show: its scores, its intervals and its findings."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.base import Estimator
from glassfit.inspection.checks.findings import Findings
from glassfit.inspection.diagnose import examine
from glassfit.runtime import progress
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import DataWarning, collecting_warnings, warn
from glassfit.runtime.keywords import keyword
from glassfit.study.data.prepare import named_columns
from glassfit.study.data.problem import TRAINING, Problem
from glassfit.study.data.splits import Fold
from glassfit.study.evaluation import summaries
from glassfit.study.evaluation.baselines import Baselines
from glassfit.study.evaluation.classification import frames
from glassfit.study.evaluation.classification.checks import check_cost, check_recall, tied_decisions
from glassfit.study.evaluation.dependence import check_dependence
from glassfit.study.evaluation.forecasts import check_forecast
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.importance import importance_frame
from glassfit.study.evaluation.metrics import Metric
from glassfit.study.evaluation.slices import coverage_findings, find_slices, slice_frame
from glassfit.study.evaluation.totals import actual_expected_frame, has_lorenz_curve, lorenz_frame
from glassfit.study.options import Options
from glassfit.study.postprocess.calibration import after_rescaling, calibrate
from glassfit.study.postprocess.conformal import conformal_intervals
from glassfit.study.postprocess.quantiles import (
    calibrate_quantiles,
    promised_coverage,
    quantile_reliability,
    within_quantiles,
)
from glassfit.study.selection.cross_validation import Entry
from glassfit.study.selection.leaderboard import Leaderboard
from glassfit.tables.metadata import RowMetadata
from glassfit.trace.finding import Finding

_NO_SKILL = ("no-better-than-baseline", "too-little-data")
_LEADING_COLUMNS = 6


def assess(
    leaderboard: Leaderboard,
    model: Estimator,
    problem: Problem,
    folds: list[Fold],
    held: HeldOut,
    metric: Metric,
    options: Options,
    notes: list[str],
) -> tuple[dict[str, Any], Findings]:
    """Attributes of the study by name, and its findings."""
    predicted, target = leaderboard.chosen.predicted, problem.target
    assert predicted is not None
    slices, baselines = find_slices(problem, held), Baselines(problem.task, problem.metadata, folds)
    found: dict[str, Any] = {}
    covered: Flags | None = None
    more: list[Finding] = []
    if problem.task.is_regression:
        found, predicted, covered = _calibrated_numbers(
            problem, folds, held, leaderboard.chosen, options, notes
        )
        wanted = promised_coverage(found.get("intervals"), held.loss)
        more = coverage_findings(slices, held, covered, wanted, named=bool(options.slice))
        more += check_forecast(leaderboard, problem, folds, held, metric)
    else:
        found["calibration"], predicted, why = calibrate(held, predicted)
        notes.append(why)
        constant = baselines.predictions()
        found["reliability"] = frames.reliability_frame(held, predicted)
        found["confusion"] = frames.confusion_frame(held, predicted, target)
        found |= frames.decision_frames(held, predicted, constant, target, slices if options.slice else [])
        if target.positive is not None:
            found["cost_curve"] = frames.cost_frame(held, predicted, target.positive)
            found["threshold_curve"] = frames.threshold_frame(held, predicted, target.positive)
        more = check_cost(held, predicted, constant, problem.task) + check_recall(
            held, predicted, problem.task
        )
    found["metrics"] = summaries.metric_frame(held, predicted, baselines, metric, covered)
    found["slices"] = slice_frame(slices, held, metric, predicted, covered)
    found["validation"], found["worst_rows"] = summaries.row_frames(held, predicted, target)
    last_fold = held.part(held.by_fold()[-1])
    found["importance"] = importance_frame(
        leaderboard.chosen.estimator, problem, last_fold, found.get("calibration")
    )
    if held.predicts_totals:
        leading = found["importance"]["column"].to_list() or problem.design.features
        columns = list(dict.fromkeys([*problem.design.slices, *leading[:_LEADING_COLUMNS]]))
        found["actual_expected"] = actual_expected_frame(
            held, predicted, find_slices(problem, held, columns, 10)
        )
        found["lorenz_curve"] = lorenz_frame(held, predicted) if has_lorenz_curve(held) else None
    # Decisions can tie with a constant's where the probabilities are far better, so the checks judge those.
    tied_in_decisions = metric.rates is not None and not leaderboard.beats_baseline
    # So can probabilities that calibration, which comes after the comparison, has since mended.
    is_ahead = leaderboard.beats_baseline or tied_in_decisions or found.get("calibration") is not None
    known = named_columns(problem.table.columns, options)["use"]
    findings = _examine(model, problem, held, predicted, baselines.predictions(), is_ahead, known)
    if tied_in_decisions and not any(finding.code in _NO_SKILL for finding in findings):
        more.append(tied_decisions(held, predicted, baselines.predictions(), metric))
    dependence = check_dependence(leaderboard.chosen, problem, held, metric, options.n_jobs)
    return found, Findings(
        [*map(after_rescaling, findings), *more, *dependence], findings.not_run | dependence.not_run
    )


def _calibrated_numbers(
    problem: Problem, folds: list[Fold], held: HeldOut, entry: Entry, options: Options, notes: list[str]
) -> tuple[dict[str, Any], Floats, Flags]:
    """Calibrated quantiles and prediction intervals; then the predictions, and which rows are covered."""
    assert entry.predicted is not None
    transform, predicted = problem.target.transform, entry.predicted
    found: dict[str, Any] = {}
    periods = _forward_predictions(problem, folds, held, entry) if problem.design.time else []
    output, y = transform.forward(predicted), transform.forward(held.totals.y)
    if held.loss._quantiles:
        calibration, output = calibrate_quantiles(held, transform.forward(held.y), output)
        periods, predicted = (
            [(rows, calibration.apply(own)) for rows, own in periods],
            transform.inverse(output),
        )
        found = {"calibration": calibration, "reliability": quantile_reliability(held, predicted)}
    output = held.metadata.totals(output)
    if held.loss.n_outputs > 1:
        return found, predicted, within_quantiles(y, output)
    totals = [(rows.target, rows.totals(own), rows.weights) for rows, own in periods]
    found["intervals"], covered = conformal_intervals(held.totals, y, output, options.coverage, totals)
    if found["intervals"].coverage < options.coverage:
        notes.append(_too_few_to_cover(len(held.y), options.coverage))
        warn(DataWarning, notes[-1:])
    return found, predicted, covered


def _forward_predictions(
    problem: Problem, folds: list[Fold], held: HeldOut, entry: Entry
) -> list[tuple[RowMetadata, Floats]]:
    """Each fold's held-out rows and those after them, with what its model predicted; on the model's scale."""
    assert entry.predicted is not None
    periods, scaled = [], problem.target.transform.forward
    for fold, own, later in zip(folds, held.by_fold(), entry.predicted_later, strict=True):
        rows = problem.metadata.take(np.append(fold.held, fold.later))
        predicted = entry.predicted[own] if later is None else np.concatenate([entry.predicted[own], later])
        periods.append((replace(rows, target=scaled(rows.target)), scaled(predicted)))
    return periods


def _too_few_to_cover(n_rows: int, coverage: float) -> str:
    return (
        f"{n_rows:,} held-out rows cannot promise {keyword('coverage', coverage)}, which takes "
        f"{math.ceil(coverage / (1 - coverage) - 1e-6):,}. The intervals promise {n_rows / (n_rows + 1):.1%}."
    )


def _examine(
    model: Estimator,
    problem: Problem,
    held: HeldOut,
    predicted: Floats,
    constant: Floats,
    beats_baseline: bool,
    known: list[str],
) -> Findings:
    rows, target = problem.design.rows(TRAINING), problem.target

    def spread_out(values: Floats) -> Floats:
        """One entry for each training row, NaN where no fold scored it; for the model's own classes."""
        if problem.task.is_classification:
            values = values[:, problem.task.places_of(model)]
            values = values / values.sum(axis=1, keepdims=True)
        full = np.full((len(rows), *values.shape[1:]), np.nan)
        full[rows.searchsorted(held.rows)] = values
        return full

    transform = target.transform
    y = pl.Series(target.name, problem.y[rows]) if problem.task.is_regression else problem.fitted_target(rows)
    with collecting_warnings(), progress.watching(None):
        return examine(
            model,
            problem.frame(rows),
            y,
            spread_out(predicted),
            baseline=spread_out(constant),
            sample_weight=problem.weights(rows),
            exposure=problem.metadata.take(rows).exposure,
            row_numbers=rows,
            slices={name: problem.column(name, rows) for name in problem.design.slices} or None,
            transform=None if transform.kind == "identity" else (transform.forward, transform.inverse),
            tied_with_baseline=not beats_baseline,
            n_independent=len(np.unique(held.cluster)),
            target_name=target.name,
            time=problem.design.time,
            known=known,
        )
