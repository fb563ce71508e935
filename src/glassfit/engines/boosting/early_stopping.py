"""Early stopping: whether a fit uses it, which rows it holds out, and the loop that applies it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from glassfit.engines.boosting.booster import Step
from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.problem import BoostingProblem, BoostingRun, Recipe
from glassfit.engines.boosting.settings import BoostingSettings, Stopping
from glassfit.runtime import progress
from glassfit.runtime.arrays import Flags
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.threads import map_tasks

STOPPING_PARAMETERS = ("n_iter_no_change", "tol", "validation_fraction", "refit")
_SECONDS_PER_CHECK = 0.03  # of boosting between checks of the validation loss and the time limit


def decide_stopping(
    preset: str, given: dict[str, Any], n_rows: float, has_validation: bool, min_rows: int = 30
) -> tuple[bool, str]:
    """Whether a fit stops early, and the reason. `given` holds the parameters that the user set."""
    if "early_stopping" in given:
        return bool(given["early_stopping"]), "it was set"
    if any(given.get(name) for name in STOPPING_PARAMETERS):
        return True, "one of its parameters was set"
    if preset == "plain":
        return False, "the plain preset's value"
    if has_validation:
        return True, "X_val was given"
    if "n_estimators" in given:
        return False, "n_estimators was set"
    if n_rows < min_rows:
        return False, f"{n_rows} rows are too few to hold any out"
    return True, "held-out rows decide the number of stages"


def stops_early(preset: str, given: dict[str, Any]) -> bool:
    """Whether these parameters stop early when the table is large enough and there is no `X_val`."""
    return decide_stopping(preset, given, math.inf, has_validation=False)[0]


def draw_folds(problem: BoostingProblem, fraction: float, n_folds: int) -> list[Flags]:
    """Disjoint sets of rows to hold out, each that `fraction` of every class. A class's first row, or
    the largest number, always stays in training."""
    target = problem.rows.target
    order = uniforms(stream(problem.seed, "folds"), len(target)).argsort()
    kept = target.argmax(axis=0, keepdims=True)
    if problem.n_classes:
        order = order[target[order].argsort(kind="stable")]
        kept = order[np.flatnonzero(np.diff(target[order], prepend=-1))]
    # Each fold takes rows at even intervals along that order.
    positions = np.arange(len(target)) * fraction % 1 + 1e-9
    fold = np.empty(len(target), np.int64)
    fold[order] = positions % 1 / fraction
    fold[kept] = -1
    return [held for k in range(n_folds) if (held := fold == k).any()]


def start_runs(
    problem: BoostingProblem, recipe: Recipe, settings: BoostingSettings, folds: Sequence[Flags | None]
) -> list[BoostingRun]:
    """A run for each fold, on the other rows. For `None`, that is all rows."""

    def start(k: int) -> BoostingRun:
        fold, n_threads = folds[k], max(1, (problem.n_threads + k) // len(folds))
        if fold is None:
            return BoostingRun(replace(problem, n_threads=n_threads), recipe, settings)
        kept, held = problem.on_rows(np.flatnonzero(~fold)), problem.rows.take(np.flatnonzero(fold))
        return BoostingRun(replace(kept, seed=problem.seed + k, n_threads=n_threads), recipe, settings, held)

    return map_tasks(start, range(len(folds)), problem.n_threads)


class Staged(Protocol):
    """A booster, on one machine or on a cluster."""

    stages: list[list[FittedTree]]
    steps: list[Step]

    def advance(self, n_stages: int) -> None: ...


@dataclass
class TrainingHistory:
    """How a fit went: a step for each stage, and why it ended."""

    steps: list[Step]
    best_stage: int = 0
    stop_reason: str = "n_estimators"


def run_stages(
    boosters: Sequence[Staged], n_stages: int, stopping: Stopping | None, activity: str, n_threads: int = 1
) -> TrainingHistory:
    """Advance the boosters together until `n_stages`, or until `stopping` or the time limit ends them.

    The steps are the last booster's, except that the validation loss is the mean over all that have one.
    """
    history, last_gain, to_beat = TrainingHistory([]), 0, np.inf
    validated = [booster for booster in boosters if not math.isnan(booster.steps[0].validation_loss)]
    for stage in range(n_stages + 1):
        progress.report(activity, stage, n_stages)
        if stage > len(boosters[0].stages):
            earliest_end = min(n_stages, last_gain + stopping.patience) if stopping else n_stages
            _advance_all(boosters, earliest_end + 1 - stage, n_threads)
        losses = [booster.steps[stage].validation_loss for booster in validated]
        loss = sum(losses) / len(losses) if losses else math.nan
        history.steps.append(boosters[-1].steps[stage]._replace(validation_loss=loss))
        if stopping is None or loss < history.steps[history.best_stage].validation_loss:
            history.best_stage = stage
        if stopping and loss < to_beat:
            last_gain, to_beat = stage, loss - stopping.tol
        if stopping and stage - last_gain >= stopping.patience:
            return replace(history, stop_reason="early_stopping")
        if 0 < stage < n_stages and progress.out_of_time():
            return replace(history, stop_reason="time_limit")
    return history


def _advance_all(boosters: Sequence[Staged], max_stages: int, n_threads: int) -> None:
    seconds = max(booster.steps[-1].seconds for booster in boosters)
    n_stages = max(1, min(max_stages, int(_SECONDS_PER_CHECK / (seconds or _SECONDS_PER_CHECK))))
    map_tasks(lambda booster: booster.advance(n_stages), boosters, n_threads)
