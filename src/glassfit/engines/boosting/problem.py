"""A problem is what is to be fitted; a recipe says which features to derive for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.booster import Booster
from glassfit.engines.boosting.features.binned import Columns, Features, bin_columns
from glassfit.engines.boosting.features.derived import (
    CalendarPart,
    CategoryLookup,
    Combination,
    Derived,
    Projection,
    compute_derived,
)
from glassfit.engines.boosting.features.interactions import UNCONSTRAINED, group_bits
from glassfit.engines.boosting.features.projection import learn_projections
from glassfit.engines.boosting.features.target_statistics import Statistics
from glassfit.engines.boosting.model.assembly import assemble
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.scores import Dataset, Scores
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree.rules import BoosterSetup
from glassfit.losses.base import Loss
from glassfit.losses.regression import LogMeanLoss, Quantiles
from glassfit.losses.working import NewtonLogMean, SmoothedQuantiles
from glassfit.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class BoostingProblem:
    """`n_classes` is 0 for a numeric target.

    Attributes:
        interactions: The groups of columns that may share a path; none for no limit.
        penalty_factor: What the weights were multiplied by, if the user's penalties are for those given.
        earlier_base: The starting constant of the forest whose scores are the rows' margin, if there is one.
        earlier_stages: How many stages it has.
    """

    rows: Dataset
    columns: Columns
    loss: Loss
    n_classes: int
    seed: int
    n_threads: int
    interactions: tuple[tuple[int, ...], ...] = ()
    penalty_factor: float = 1.0
    earlier_base: Floats | None = None
    earlier_stages: int = 0

    def on_rows(self, rows: Ints) -> "BoostingProblem":
        return replace(self, rows=self.rows.take(rows))

    def best_constant(self) -> Floats:
        if self.earlier_base is not None:  # further rows need not have every class
            return self.earlier_base
        return self.loss.best_constant(self.rows.target, self.rows.loss_weight)


class Recipe(NamedTuple):
    """Which features to derive. `formulas` need no fitting. Each of `statistics` is a target statistic's
    columns and outcome. The `projected` columns give a linear estimate for each of `outcomes`. Trees see
    the `hidden` columns only through derived features."""

    formulas: tuple[Combination | CalendarPart, ...] = ()
    statistics: tuple[tuple[tuple[int, ...], int], ...] = ()
    projected: tuple[int, ...] = ()
    outcomes: tuple[int, ...] = ()
    hidden: tuple[int, ...] = ()

    def derive(self, problem: BoostingProblem) -> tuple[list[Derived], Floats]:
        """The features, and their values for the problem's own rows."""
        rows, n_levels = problem.rows, problem.columns.n_levels
        learned: list[tuple[Derived, Floats]] = []
        if self.statistics:
            statistics = Statistics(rows, n_levels, problem.n_classes, problem.seed)
            learned += [statistics.learn(*statistic) for statistic in self.statistics]
        if self.projected:
            learned += learn_projections(
                rows, self.projected, n_levels, problem.n_classes, list(self.outcomes)
            )
        values = np.vstack([compute_derived(self.formulas, rows.values).T, *(own for _, own in learned)])
        return [*self.formulas, *(feature for feature, _ in learned)], values.T


def training_values(derived: Sequence[Derived], problem: BoostingProblem) -> Floats:
    """(row, feature): features that were learned from the problem's rows, as training saw them."""
    rows, n_levels = problem.rows, problem.columns.n_levels
    values = compute_derived(derived, rows.values)
    statistics = Statistics(rows, n_levels, problem.n_classes, problem.seed)
    projections: dict[tuple[int, ...], dict[int, int]] = {}
    for at, feature in enumerate(derived):
        if isinstance(feature, CategoryLookup):
            values[:, at] = statistics.learn(feature.columns, feature.outcome)[1]
        elif isinstance(feature, Projection):
            projections.setdefault(feature.columns, {})[at] = feature.outcome
    for columns, outcomes in projections.items():
        learned = learn_projections(rows, columns, n_levels, problem.n_classes, list(outcomes.values()))
        values[:, list(outcomes)] = np.transpose([own for _, own in learned])
    return values


def working_loss(loss: Loss, settings: BoostingSettings) -> Loss:
    """The loss whose derivatives the trees follow."""
    if isinstance(loss, Quantiles) and settings.smoothing:
        return SmoothedQuantiles(loss, settings.smoothing, settings.target_spread)
    return NewtonLogMean(loss) if isinstance(loss, LogMeanLoss) and settings.lightgbm_rules else loss


class BoostingRun:
    """One booster on a problem's rows, with the features and the start that it was given."""

    def __init__(
        self,
        problem: BoostingProblem,
        recipe: Recipe,
        settings: BoostingSettings,
        validation: Dataset | None = None,
    ) -> None:
        rows, loss, n_threads = problem.rows, working_loss(problem.loss, settings), problem.n_threads
        how = problem.n_classes, settings, problem.seed, n_threads
        binnings = bin_columns(rows, problem.columns.n_levels, *how)
        derived, derived_values = recipe.derive(problem)
        if derived:
            more = bin_columns(rows._replace(values=derived_values), np.full(len(derived), -1), *how)
            binnings += [replace(each, source=len(binnings) + each.source) for each in more]
        binnings = [each for each in binnings if each.source not in recipe.hidden]
        self.problem, self.features = problem, Features(problem.columns, binnings, derived)
        # A margin takes the place of the starting constant.
        base = problem.best_constant() if rows.margin is None else np.zeros(loss.n_outputs)

        codes = self.features.hold(rows.values, n_threads, derived_values if derived else None)
        train, held_out = Scores(codes, rows, base, loss, n_threads), None
        if validation:
            held_out = Scores(
                self.features.hold(validation.values, n_threads), validation, base, loss, n_threads
            )
        base = base if problem.earlier_base is None else problem.earlier_base
        self.setup = BoosterSetup(
            self.features.records(), base, loss, settings, problem.seed, rows.mean_exposure, self._groups()
        )
        self.booster = Booster(train, held_out, self.setup, n_threads)

    def _groups(self) -> Ints:
        if not self.problem.interactions:
            return UNCONSTRAINED
        n_columns = self.problem.rows.values.shape[1]
        columns = [*((at,) for at in range(n_columns)), *(each.columns for each in self.features.derived)]
        reads = [columns[each.source] for each in self.features.binnings]
        return group_bits(self.problem.interactions, n_columns, reads)

    def forest(self, n_stages: int) -> Forest:
        fitted = [tree for stage in self.booster.stages[:n_stages] for tree in stage]
        forest = assemble(fitted, self.features, self.setup)
        return forest if self.problem.rows.margin is None else replace(forest, fitted_with_margin=True)
