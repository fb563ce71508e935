"""Quick trial fits on held-out rows, which choose the tree size, the derived features and the rate."""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.auto import proposals
from glassfit.engines.boosting.auto.defaults import Plan, patience_for
from glassfit.engines.boosting.early_stopping import run_stages, start_runs
from glassfit.engines.boosting.model.trees import FEATURE
from glassfit.engines.boosting.problem import BoostingProblem, BoostingRun, Recipe
from glassfit.engines.boosting.settings import BoostingSettings, Stopping
from glassfit.losses.regression import Quantiles, Tweedie
from glassfit.losses.working import band_spread
from glassfit.runtime import progress
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.hashing import sample_rows, stream
from glassfit.trace.record import Choice

_MAX_ROWS = 50_000
_RATE, _STAGES, _PATIENCE = 0.2, 220, 15
_RANKING_ROWS, _RANKING_STAGES = 15_000, 60
_KEPT_COMBINATIONS = 16
_MIN_IMPROVEMENT = 0.01  # the share of validation loss that a change must save
_SLOW_STAGES = 160  # a trial that needs more may do better with larger trees
_FEW_LEAVES = 5
_TARGET_STAGES = 1000
_SMOOTHING, _LEAST_SMOOTHING, _MOST_SMOOTHING = 0.45, 0.12, 0.75
_SKETCH_STAGE_FACTOR = 1.6  # trees grown on sketched gradients are noisier, and need more stages


class TrialFit(NamedTuple):
    recipe: Recipe
    settings: BoostingSettings
    loss: float
    n_stages: int
    importances: Floats
    stage_seconds: float
    finished: bool
    coverage: float  # with smoothing, the share of held-out rows within the outermost quantiles

    @property
    def converged(self) -> bool:
        """Whether its validation loss had stopped falling."""
        return self.finished and self.n_stages <= _STAGES - _PATIENCE


class TrialRunner:
    """Holds the best trial so far, and a `Choice` for each one tried against it."""

    def __init__(self, problem: BoostingProblem, plan: Plan, recipe: Recipe, folds: list[Flags]) -> None:
        self.n_rows = len(problem.rows.target)
        rows = _sample(problem, _MAX_ROWS, np.logical_or.reduce(folds))
        self.problem, self._folds = problem.on_rows(rows), [fold[rows] for fold in folds]
        self._tol = plan.trial_tol
        self.choices: list[Choice] = []
        settings, loss = replace(plan.settings, learning_rate=_RATE), problem.loss
        if isinstance(loss, Quantiles) and "smoothing" in plan.tunable:
            spread = band_spread(loss, problem.best_constant())
            smoothing = (plan.smoothing or _SMOOTHING) if spread else 0.0
            settings = replace(settings, smoothing=smoothing, target_spread=spread)
        self.best = self._run(recipe, settings)

    def _run(self, recipe: Recipe, settings: BoostingSettings) -> TrialFit:
        runs = start_runs([self.problem] * len(self._folds), recipe, settings, self._folds)
        boosters, stopping = [run.booster for run in runs], Stopping(_PATIENCE, self._tol)
        history = run_stages(boosters, _STAGES, stopping, "Trying features", self.problem.n_threads)
        loss = history.steps[history.best_stage].validation_loss
        forest = runs[0].forest(max(history.best_stage, 1))
        stage_seconds = float(np.median([step.seconds for step in history.steps]))
        finished = history.stop_reason != "time_limit"
        importances = forest.by_column(forest.feature_gains)  # rough, but enough to rank the columns
        coverage = self._coverage(runs, history.best_stage) if settings.smoothing else math.nan
        return TrialFit(
            recipe, settings, loss, history.best_stage, importances, stage_seconds, finished, coverage
        )

    def _coverage(self, runs: list[BoostingRun], n_stages: int) -> float:
        shares = []
        for run, fold in zip(runs, self._folds, strict=True):
            held = self.problem.rows.take(np.flatnonzero(fold))
            raw = run.forest(max(n_stages, 1)).predict_raw(held.values, held.margin)
            inside = (raw.min(axis=1) <= held.target) & (held.target <= raw.max(axis=1))
            shares.append(np.average(inside, weights=held.loss_weight))
        return float(np.mean(shares))

    def try_smoothing(self, quantiles: tuple[float, ...]) -> None:
        """Overfitting narrows the band and smoothing widens it: find the smoothing at which they cancel.

        For a normal target, a smoothing of s widens it by the factor 1 / sqrt(1 - s^2).
        """
        first, wanted, z = self.best, quantiles[-1] - quantiles[0], NormalDist().inv_cdf
        excess = z(0.5 + min(first.coverage, 0.9999) / 2) / z(0.5 + wanted / 2)
        balanced = math.sqrt(max(1 - (1 - first.settings.smoothing**2) * excess**2, 0.0))
        smoothing = round(min(max(balanced, _LEAST_SMOOTHING), _MOST_SMOOTHING), 2)
        if abs(smoothing - first.settings.smoothing) > 0.05 and not progress.out_of_time():
            trial = self._run(first.recipe, replace(first.settings, smoothing=smoothing))
            if trial.finished and trial.loss < first.loss * (1 + _MIN_IMPROVEMENT):
                self.best = trial
        reason = f"in a trial, the {wanted:.0%} band then held {self.best.coverage:.0%} of held-out rows"
        self.choices.append(Choice("smoothing", self.best.settings.smoothing, reason))

    def attempt(
        self, name: str, value: object, recipe: Recipe, settings: BoostingSettings | None = None
    ) -> None:
        """Keep a change if it lowers validation loss."""
        is_change = recipe != self.best.recipe or settings is not None
        if not is_change or self.best.loss <= self._tol or progress.out_of_time():
            return
        trial = self._run(recipe, settings or self.best.settings)
        if not trial.finished:
            return
        change = trial.loss / self.best.loss - 1
        kept = change < -_MIN_IMPROVEMENT
        tried = "they" if settings is None else f"{value} leaves"
        reason = f"in a trial, {tried} changed validation loss by {change:+.1%}"
        if kept or settings is None:
            self.choices.append(Choice(name, value if kept else 0, reason))
        self.best = trial if kept else self.best

    def try_features(self) -> None:
        recipe = proposals.with_category_pairs(self.problem, self.best.recipe, self.best.importances)
        self.attempt(
            "category_pairs", len({columns for columns, _ in recipe.statistics if len(columns) > 1}), recipe
        )
        recipe = self._with_best_combinations()
        self.attempt("combinations", len(recipe.formulas) - len(self.best.recipe.formulas), recipe)
        recipe = proposals.with_projection(self.problem, self.best.recipe, self.best.importances, self.n_rows)
        self.attempt("linear_estimates", len(recipe.outcomes), recipe)

    def _with_best_combinations(self) -> Recipe:
        """Offer every candidate to one coarse fit, and keep those that it gains most from."""
        recipe = self.best.recipe
        candidates = proposals.candidate_combinations(self.problem, self.best.importances)
        if len(candidates) > _KEPT_COMBINATIONS and not progress.out_of_time():
            problem = self.problem.on_rows(np.flatnonzero(~self._folds[0]))
            problem = problem.on_rows(_sample(problem, _RANKING_ROWS))
            coarse = replace(
                self.best.settings, thin_trees=False, max_features=0.4, max_bins=63, max_leaf_nodes=24
            )
            run = BoostingRun(problem, recipe._replace(formulas=(*candidates, *recipe.formulas)), coarse)
            run_stages([run.booster], _RANKING_STAGES, None, "Ranking features")
            sources = np.array([binning.source for binning in run.features.binnings])
            first, gains = problem.rows.values.shape[1], np.zeros(sources.max() + 1)
            for tree, _, _ in (fitted for stage in run.booster.stages for fitted in stage):
                np.add.at(gains, sources[tree.splits[:, FEATURE]], tree.gains / (tree.gains.sum() or 1.0))
            ranked = np.argsort(-gains[first : first + len(candidates)], kind="stable")
            candidates = [candidates[at] for at in ranked[:_KEPT_COMBINATIONS]]
        return recipe._replace(formulas=(*recipe.formulas, *candidates))

    def try_larger_trees(self) -> None:
        settings = self.best.settings
        leaves = min(255, 3 * (settings.max_leaf_nodes or 255))
        could_help = self.best.n_stages > _SLOW_STAGES and self.n_rows > 40 * leaves
        if could_help and settings.max_leaf_nodes != leaves:
            self.attempt("max_leaf_nodes", leaves, self.best.recipe, replace(settings, max_leaf_nodes=leaves))

    def try_smaller_trees(self) -> None:
        """Claims are mostly chance, and large trees learn more of that than of the few real effects."""
        first = self.best
        if first.n_stages <= _SLOW_STAGES and not progress.out_of_time():
            trial = self._run(first.recipe, replace(first.settings, max_leaf_nodes=_FEW_LEAVES))
            if trial.finished and trial.loss < first.loss:
                change = f"changed validation loss by {trial.loss / first.loss - 1:+.2%}"
                self.choices.append(
                    Choice("max_leaf_nodes", _FEW_LEAVES, f"in a trial, {_FEW_LEAVES} leaves {change}")
                )
                self.best = trial

    def rate(self) -> Choice:
        """The rate at which about `_TARGET_STAGES` stages match the best trial's rate times stages."""
        distance = self.best.n_stages * _RATE * math.sqrt(self.n_rows / len(self.problem.rows.target))
        if not self.best.converged:
            distance *= 1.5
        stage_factor = _SKETCH_STAGE_FACTOR if self.best.settings.vector_leaves else 1.0
        lowest = _lowest_rate(self.n_rows) / stage_factor if self.best.finished else _RATE
        target = _TARGET_STAGES * stage_factor
        # Under a time limit, a stage takes time in the validation runs and in the model itself.
        cost = self.best.stage_seconds * (len(self._folds) + 1) * self.n_rows / len(self.problem.rows.target)
        affordable = max(1.0, progress.time_left() / max(cost, 1e-9))
        n_stages = min(target, self.best.settings.n_estimators, affordable)
        rate = round(min(max(distance / n_stages, lowest), _RATE if n_stages == target else 0.3), 3)
        return Choice("learning_rate", rate, f"a trial at {_RATE} needed {self.best.n_stages} stages")


def _lowest_rate(n_rows: int) -> float:
    return 0.08 if n_rows < 500 else 0.04 if n_rows < 100_000 else 0.05


def _sample(problem: BoostingProblem, size: int, held_out: Flags | None = None) -> Ints:
    """About `size` rows, with a training row of every class, and a held-out row, among them."""
    target = problem.rows.target
    rows = [sample_rows(stream(problem.seed, "scouting"), len(target), size)]
    kept = np.arange(len(target)) if held_out is None else np.flatnonzero(~held_out)
    if problem.n_classes:
        rows.append(kept[np.unique(target[kept], return_index=True)[1]])
    if held_out is not None:
        rows += [kept[:1], np.flatnonzero(held_out)[:1]]
    return np.unique(np.concatenate(rows))


def run_trials(problem: BoostingProblem, plan: Plan, folds: list[Flags]) -> tuple[Recipe, Plan]:
    """The features to derive, and the plan with what the trials have chosen."""
    recipe = proposals.first_recipe(problem) if plan.derived_features else Recipe()
    if not (plan.tunable and folds):
        return recipe, plan
    with progress.time_limit(progress.time_left() / 3):
        trials = TrialRunner(problem, plan, recipe, folds)
        # Tree size comes first: derived features speed up a slow trial, and would be kept for that alone.
        if "max_leaf_nodes" in plan.tunable:
            trials.try_larger_trees()
            if problem.rows.exposure is not None or isinstance(problem.loss, Tweedie):
                trials.try_smaller_trees()
        if "derived_features" in plan.tunable:
            trials.try_features()
        if trials.best.settings.smoothing and plan.smoothing is None:
            trials.try_smoothing(problem.loss._quantiles)
    settings = replace(trials.best.settings, learning_rate=plan.settings.learning_rate)
    stopping, choices = plan.stopping, trials.choices
    if "learning_rate" in plan.tunable:
        choices.append(trials.rate())
        settings = replace(settings, learning_rate=choices[-1].value)
    if stopping and "n_iter_no_change" in plan.tunable:
        choices.append(Choice("n_iter_no_change", *patience_for(settings.learning_rate)))
        stopping = replace(stopping, patience=choices[-1].value)
    by_name = {choice.name: choice for choice in (*plan.choices, *choices)}
    plan = replace(plan, settings=settings, stopping=stopping, choices=tuple(by_name.values()))
    return trials.best.recipe, plan
