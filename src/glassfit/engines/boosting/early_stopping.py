"""Early stopping: whether a fit uses it, which rows it holds out, and the loop that applies it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from glassfit.engines.boosting.booster import Step
from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.problem import BoostingProblem, BoostingRun, Recipe
from glassfit.engines.boosting.settings import BoostingSettings, Stopping
from glassfit.runtime import progress
from glassfit.runtime.arrays import Flags
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.threads import map_tasks

STOPPING_PARAMETERS = ("n_iter_no_change", "tol", "validation_fraction", "refit", "scoring")
_SECONDS_PER_CHECK = 0.03  # of boosting between checks of the validation loss and the time limit


def decide_stopping(
    preset: str, given: dict[str, Any], n_rows: float, has_validation: bool, min_rows: int = 30
) -> tuple[bool, str]:
    """Whether a fit stops early, and the reason. `given` holds the parameters that the user set."""
    if "early_stopping" in given:
        return bool(given["early_stopping"]), "it was set"
    if any(given.get(name) for name in STOPPING_PARAMETERS):
        return True, "one of its parameters was set"
    if preset != "auto":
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
    problems: Sequence[BoostingProblem],
    recipe: Recipe,
    settings: BoostingSettings,
    folds: Sequence[Flags | None],
) -> list[BoostingRun]:
    """A run for each fold, on the other rows of its problem. For `None`, that is all rows."""

    def start(k: int) -> BoostingRun:
        problem, fold = problems[k], folds[k]
        n_threads = max(1, (problem.n_threads + k) // len(folds))
        if fold is None:
            return BoostingRun(replace(problem, n_threads=n_threads), recipe, settings)
        kept, held = problem.on_rows(np.flatnonzero(~fold)), problem.rows.take(np.flatnonzero(fold))
        return BoostingRun(replace(kept, seed=problem.seed + k, n_threads=n_threads), recipe, settings, held)

    return map_tasks(start, range(len(folds)), problems[0].n_threads)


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


class Monitor(NamedTuple):
    """What the caller adds to each stage.

    Attributes:
        score: The validation score of the boosters as they stand. Higher is better.
        callbacks: Each gets the stage's row of the trace, and returns true to stop.
    """

    score: Callable[[], float] | None = None
    callbacks: Sequence[Callable[[dict[str, Any]], Any]] = ()

    def asks_to_stop(self, history: TrainingHistory) -> bool:
        stage = len(history.steps) - 1
        row = {name: None if math.isnan(cell) else cell for name, cell in history.steps[-1]._asdict().items()}
        if not self.score:
            del row["validation_score"]
        row = {"step": stage, **row, "kept": history.best_stage == stage}
        answers = [callback(dict(row)) for callback in self.callbacks]  # each hears of the last stage too
        return any(answers)


_UNMONITORED = Monitor()


def run_stages(
    boosters: Sequence[Staged],
    n_stages: int,
    stopping: Stopping | None,
    activity: str,
    n_threads: int = 1,
    monitor: Monitor = _UNMONITORED,
    earlier: Sequence[Step] = (),
) -> TrainingHistory:
    """Advance the boosters together until `n_stages`, or until `stopping`, a callback or time ends them.

    The steps are the last booster's, except that the validation loss is the mean over all that have one.
    A warm start goes on from the last of its `earlier` steps, and keeps at least that stage.
    """
    first = max(len(earlier) - 1, 0)
    history, last_gain, to_beat, best = TrainingHistory([], first), first, np.inf, np.inf
    _advance_all(boosters, first, n_threads)
    earlier = _still_true(earlier, _step_of(boosters, first, monitor))
    for stage in range(n_stages + 1):
        progress.report(activity, stage, n_stages)
        if stage > len(boosters[0].stages):
            earliest_end = min(n_stages, last_gain + stopping.patience) if stopping else n_stages
            ahead = 0 if monitor.score else _stages_between_checks(boosters) - 1
            _advance_all(boosters, max(stage, min(earliest_end, stage + ahead)), n_threads)
        step = earlier[stage] if stage <= first else _step_of(boosters, stage, monitor)
        history.steps.append(step)
        loss = -step.validation_score if monitor.score else step.validation_loss
        if stage >= first and (stopping is None or loss < best):
            history.best_stage, best = stage, loss
        if stopping and loss < to_beat:
            last_gain, to_beat = stage, loss - stopping.tol
        if stage > first and monitor.callbacks and monitor.asks_to_stop(history):
            return replace(history, stop_reason="callback")
        if stage > first and stopping and stage - last_gain >= stopping.patience:
            return replace(history, stop_reason="early_stopping")
        if first < stage < n_stages and progress.out_of_time():
            return replace(history, stop_reason="time_limit")
    return history


def _step_of(boosters: Sequence[Staged], stage: int, monitor: Monitor) -> Step:
    losses = [each.steps[stage].validation_loss for each in boosters if _is_validated(each)]
    loss = sum(losses) / len(losses) if losses else math.nan
    score = monitor.score() if monitor.score else math.nan
    return boosters[-1].steps[stage]._replace(validation_loss=loss, validation_score=score)


def _is_validated(booster: Staged) -> bool:
    return not math.isnan(booster.steps[0].validation_loss)


def _still_true(earlier: Sequence[Step], now: Step) -> list[Step]:
    """The earlier steps, less any figure that other rows or another score have made incomparable."""
    steps = list(earlier) or [now]
    for name in ("train_loss", "validation_loss", "validation_score"):
        if not math.isclose(getattr(steps[-1], name), getattr(now, name), rel_tol=1e-9):
            figures: list[Any] = [math.nan] * (len(steps) - 1) + [getattr(now, name)]
            steps = [step._replace(**{name: figure}) for step, figure in zip(steps, figures, strict=True)]
    return steps


def _stages_between_checks(boosters: Sequence[Staged]) -> int:
    seconds = max(booster.steps[-1].seconds for booster in boosters)
    return max(1, int(_SECONDS_PER_CHECK / (seconds or _SECONDS_PER_CHECK)))


def _advance_all(boosters: Sequence[Staged], stage: int, n_threads: int) -> None:
    behind = [booster for booster in boosters if len(booster.stages) < stage]
    map_tasks(lambda booster: booster.advance(stage - len(booster.stages)), behind, n_threads)
