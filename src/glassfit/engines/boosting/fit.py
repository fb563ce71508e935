"""Gradient boosting: start from the best constant, and add trees that each correct what remains."""

from dataclasses import replace

import numpy as np

from glassfit.engines.boosting.auto.defaults import Plan
from glassfit.engines.boosting.auto.trials import run_trials
from glassfit.engines.boosting.booster import Step
from glassfit.engines.boosting.early_stopping import TrainingHistory, draw_folds, run_stages, start_runs
from glassfit.engines.boosting.features.background import column_quantiles
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.problem import BoostingProblem, BoostingRun
from glassfit.engines.boosting.scores import Dataset
from glassfit.losses.base import Loss
from glassfit.runtime.arrays import Flags
from glassfit.trace.finding import check_beats_constant
from glassfit.trace.record import Trace


def fit(
    problem: BoostingProblem, plan: Plan, validation: Dataset | None, held_out: Flags | None
) -> tuple[Forest, Trace, Flags | None]:
    """The model, its trace, and the rows that it did not train on, if any.

    Validation uses the caller's `validation` table, or else the `held_out` rows of the problem's
    own, or else rows drawn at random.
    """
    folds = [held_out] if held_out is not None else []
    if not folds and (plan.tunable or (plan.stopping and not validation)):
        folds = draw_folds(problem, plan.validation_fraction, plan.n_folds)
    recipe, plan = run_trials(problem, plan, folds)
    settings = plan.settings

    on_folds = bool(plan.stopping and folds and not validation)
    refits = on_folds and plan.refit
    if refits:  # the model learns from all rows, in step with validation runs that say when to stop
        runs = start_runs(problem, recipe, settings, [*folds[: plan.n_validation_runs], None])
    elif on_folds:
        runs = start_runs(problem, recipe, settings, folds[:1])
    else:
        runs = [BoostingRun(problem, recipe, settings, validation)]
    stopping = plan.stopping if on_folds or validation else None
    boosters = [run.booster for run in runs]
    history = run_stages(boosters, settings.n_estimators, stopping, "Boosting", problem.n_threads)

    trace = make_trace(history, replace(plan, stopping=stopping), problem.loss)
    trace = replace(trace, details=trace.details | {"refitted": refits})
    forest = runs[-1].forest(history.best_stage)
    if forest.joint_features:
        forest = replace(forest, quantiles=column_quantiles(runs[-1].problem.rows))
    return forest, trace, folds[0] if on_folds and not refits else None


def make_trace(history: TrainingHistory, plan: Plan, loss: Loss) -> Trace:
    settings, stopping, best = plan.settings, plan.stopping, history.best_stage
    columns = dict(zip(Step._fields, map(np.array, zip(*history.steps, strict=True)), strict=True))
    stages = np.arange(len(history.steps))
    messages = {
        "n_estimators": f"It ran all {settings.n_estimators:,} stages",
        "early_stopping": f"Validation loss had not improved for {stopping and stopping.patience} stages",
        "time_limit": f"Time ran out after {stages[-1]:,} stages",
    }
    return Trace(
        solver="gradient boosting",
        history={"step": stages, **columns, "kept": stages <= best},
        best_step=best,
        stop_reason=history.stop_reason,
        stop_message=messages[history.stop_reason] + (f"; stage {best:,} is kept." if stopping else "."),
        loss=loss.describe(),
        choices=plan.choices,
        findings=tuple(
            check_beats_constant(
                history.steps[best].train_loss, history.steps[0].train_loss, _cause(history, plan)
            )
        ),
        details={"settings": vars(settings).copy()},
        patience=stopping.patience if stopping else None,
        min_improvement=stopping.tol if stopping else None,
        validation_looks=int(np.isfinite(columns["validation_loss"]).sum()),
    )


def _cause(history: TrainingHistory, plan: Plan) -> str:
    """The likely reason, should the fit be no better than a constant."""
    if history.stop_reason == "time_limit":
        return "Time ran out: allow more."
    if all(step.leaves <= 1 for step in history.steps):
        return (
            f"No tree could split: the columns may be constant or unrelated to the target, or there are too "
            f"few rows for two leaves of min_samples_leaf={plan.settings.min_samples_leaf}."
        )
    if history.best_stage == 0:
        return "No stage lowered the validation loss: the columns seem to say nothing about the target."
    return "The loss rose: lower learning_rate."
