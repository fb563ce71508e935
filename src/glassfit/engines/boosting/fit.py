"""Gradient boosting: start from the best constant, and add trees that each correct what remains."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from glassfit.engines.boosting.auto.defaults import Plan
from glassfit.engines.boosting.auto.trials import run_trials
from glassfit.engines.boosting.booster import Step
from glassfit.engines.boosting.early_stopping import (
    Monitor,
    TrainingHistory,
    draw_folds,
    run_stages,
    start_runs,
)
from glassfit.engines.boosting.features.background import column_quantiles
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.model.joining import join
from glassfit.engines.boosting.problem import BoostingProblem, BoostingRun, Recipe
from glassfit.engines.boosting.scores import Dataset
from glassfit.engines.boosting.warm_start import Earlier
from glassfit.losses.base import Loss
from glassfit.runtime.arrays import Flags, Floats, Matrix
from glassfit.trace.finding import check_beats_constant
from glassfit.trace.record import Trace

# The score of validation rows from their raw scores, as (row, output), and a way to get those of other rows.
Score = Callable[[Floats, Callable[[Matrix], Floats]], float]


class ValidationSetup(NamedTuple):
    """What a fit is judged on: the caller's `table`, or else the `held_out` rows of the problem's own, or
    else rows drawn at random. `scoring` makes the score of some held-out rows, or for `None` of the table."""

    table: Dataset | None = None
    held_out: Flags | None = None
    scoring: Callable[[Flags | None], Score] | None = None


class Schedule(NamedTuple):
    """A plan that trial fits have completed, with the features to derive and the rows to hold out."""

    plan: Plan
    recipe: Recipe
    folds: list[Flags]


def make_schedule(problem: BoostingProblem, plan: Plan, validation: ValidationSetup) -> Schedule:
    folds = [] if validation.held_out is None else [validation.held_out]
    if not folds and (plan.tunable or (plan.stopping and not validation.table)):
        folds = draw_folds(problem, plan.validation_fraction, plan.n_folds)
    recipe, plan = run_trials(problem, plan, folds)
    if validation.table:
        return Schedule(plan, recipe, [])
    if not (plan.stopping and folds):
        return Schedule(replace(plan, stopping=None, refit=False), recipe, [])
    return Schedule(plan, recipe, folds[: plan.n_validation_runs if plan.refit else 1])


def fit(
    problem: BoostingProblem,
    schedule: Schedule,
    validation: ValidationSetup,
    callbacks: Sequence[Callable[[dict[str, Any]], Any]] = (),
    earlier: Earlier | None = None,
) -> tuple[Forest, Trace]:
    """The model and its trace. With an `earlier` fit, the model is that one and more stages."""
    plan, recipe, folds = schedule
    # With a refit, the model learns from all rows, in step with validation runs that say when to stop.
    held: list[Flags | None] = [*folds, None] if plan.refit or not folds else [*folds]
    left_out = None if held[-1] is None else np.packbits(held[-1])
    problems, table = [problem] * len(held), validation.table
    if earlier:
        earlier = earlier.before(plan.settings, left_out)
        beside = [earlier.for_validation(problem)] * len(folds) if plan.refit else []
        problems = [*beside, earlier.continuing(problem)]
        table = table and earlier.under(table, problem.n_threads)
    if table:
        runs = [BoostingRun(problems[0], recipe, plan.settings, table)]
    else:
        runs = start_runs(problems, recipe, plan.settings, held)
    for run in runs:
        run.booster.count_from(run.problem.earlier_stages)

    monitor = Monitor(_mean_score(runs, held, validation, earlier), callbacks)
    boosters, steps = [run.booster for run in runs], earlier.steps if earlier else []
    history = run_stages(
        boosters, plan.settings.n_estimators, plan.stopping, "Boosting", problem.n_threads, monitor, steps
    )

    trace, forest = make_trace(history, plan, runs[-1].setup.loss), runs[-1].forest(history.best_stage)
    trace.details["refitted"] = plan.refit
    if left_out is not None:
        trace.details["held_out"] = left_out
    if earlier:
        forest, trace.details["inherited"] = join(earlier.forest, forest), list(earlier.inherited)
    if forest.joint_features:
        forest = replace(forest, quantiles=column_quantiles(runs[-1].problem.rows))
    return forest, trace


def _mean_score(
    runs: list[BoostingRun], held: list[Flags | None], validation: ValidationSetup, earlier: Earlier | None
) -> Callable[[], float] | None:
    def predict_raw(run: BoostingRun, values: Matrix) -> Floats:
        forest, margin = run.forest(len(run.booster.stages)), None
        if earlier and (n_stages := run.problem.earlier_stages):
            margin = earlier.forest.predict_raw(values, n_stages=n_stages) - forest.base
        return forest.predict_raw(values, margin)

    scores = [
        partial(validation.scoring(rows), run.booster.validation.raw.T, partial(predict_raw, run))
        for run, rows in zip(runs, held, strict=True)
        if validation.scoring and run.booster.validation
    ]
    return (lambda: fmean(score() for score in scores)) if scores else None


def make_trace(history: TrainingHistory, plan: Plan, loss: Loss) -> Trace:
    settings, stopping, best = plan.settings, plan.stopping, history.best_stage
    columns = dict(zip(Step._fields, map(np.array, zip(*history.steps, strict=True)), strict=True))
    stages, judged = np.arange(len(history.steps)), "score"
    if np.isnan(columns["validation_score"][-1]):
        del columns["validation_score"]
        judged = "loss"
    messages = {
        "n_estimators": f"It ran all {settings.n_estimators:,} stages",
        "early_stopping": f"Validation {judged} had not improved for {stopping and stopping.patience} stages",
        "time_limit": f"Time ran out after {stages[-1]:,} stages",
        "callback": f"A callback ended it after {stages[-1]:,} stages",
    }
    start, end = history.steps[0].train_loss, history.steps[best].train_loss
    # After a warm start on other rows, the constant's loss is not known.
    findings = [] if np.isnan(start) else check_beats_constant(end, start, _cause(history, plan, judged))
    return Trace(
        solver="gradient boosting",
        history={"step": stages, **columns, "kept": stages <= best},
        best_step=best,
        stop_reason=history.stop_reason,
        stop_message=messages[history.stop_reason] + (f"; stage {best:,} is kept." if stopping else "."),
        loss=loss.describe(),
        choices=plan.choices,
        findings=tuple(findings),
        details={"settings": vars(settings).copy()},
        patience=stopping.patience if stopping else None,
        min_improvement=stopping.tol if stopping else None,
        validation_looks=int(np.isfinite(columns["validation_loss"]).sum()),
    )


def _cause(history: TrainingHistory, plan: Plan, judged: str) -> str:
    """The likely reason, should the fit be no better than a constant."""
    if history.stop_reason == "time_limit":
        return "Time ran out: allow more."
    if all(step.leaves <= 1 for step in history.steps):
        return (
            f"No tree could split: the columns may be constant or unrelated to the target, or there are too "
            f"few rows for two leaves of min_samples_leaf={plan.settings.min_samples_leaf}."
        )
    if history.best_stage == 0 and judged == "score":
        return "No stage raised the validation score: raise n_iter_no_change, or stop by a smoother score."
    if history.best_stage == 0:
        return "No stage lowered the validation loss: the columns seem to say nothing about the target."
    return "The loss rose: lower learning_rate."
