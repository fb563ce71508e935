"""A problem is what is to be fitted; a recipe says which features to derive for it."""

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
from glassfit.engines.boosting.features.projection import learn_projections
from glassfit.engines.boosting.features.target_statistics import Statistics
from glassfit.engines.boosting.model.assembly import assemble
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.scores import Dataset, Scores
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree.rules import BoosterSetup
from glassfit.losses.base import Loss
from glassfit.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class BoostingProblem:
    """`n_classes` is 0 for a numeric target."""

    rows: Dataset
    columns: Columns
    loss: Loss
    n_classes: int
    seed: int
    n_threads: int

    def on_rows(self, rows: Ints) -> "BoostingProblem":
        return replace(self, rows=self.rows.take(rows))


class Recipe(NamedTuple):
    """Which features to derive. `formulas` need no fitting. Each of `statistics` is a target statistic's
    columns and outcome. The `projected` columns give a linear estimate for each of `outcomes`. Trees see
    the `hidden` columns only through derived features."""

    formulas: tuple[Combination | CalendarPart, ...] = ()
    statistics: tuple[tuple[tuple[int, ...], int], ...] = ()
    projected: tuple[int, ...] = ()
    outcomes: tuple[int, ...] = ()
    hidden: tuple[int, ...] = ()

    @classmethod
    def of(cls, derived: tuple[Derived, ...] | list[Derived]) -> "Recipe":
        """The recipe that gives these features again, in the same order."""
        projections = [each for each in derived if isinstance(each, Projection)]
        return cls(
            tuple(each for each in derived if isinstance(each, Combination | CalendarPart)),
            tuple((each.columns, each.outcome) for each in derived if isinstance(each, CategoryLookup)),
            projections[0].columns if projections else (),
            tuple(each.outcome for each in projections),
        )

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


class BoostingRun:
    """One booster on a problem's rows, with the features and the start that it was given."""

    def __init__(
        self,
        problem: BoostingProblem,
        recipe: Recipe,
        settings: BoostingSettings,
        validation: Dataset | None = None,
    ) -> None:
        rows, loss, n_threads = problem.rows, problem.loss, problem.n_threads
        how = problem.n_classes, settings, problem.seed, n_threads
        binnings = bin_columns(rows, problem.columns.n_levels, *how)
        derived, derived_values = recipe.derive(problem)
        if derived:
            more = bin_columns(rows._replace(values=derived_values), np.full(len(derived), -1), *how)
            binnings += [replace(each, source=len(binnings) + each.source) for each in more]
        binnings = [each for each in binnings if each.source not in recipe.hidden]
        self.problem, self.features = problem, Features(problem.columns, binnings, derived)
        # A margin takes the place of the starting constant.
        base = np.zeros(loss.n_outputs)
        if rows.margin is None:
            base = loss.best_constant(rows.target, rows.loss_weight)

        codes = self.features.hold(rows.values, n_threads, derived_values if derived else None)
        train, held_out = Scores(codes, rows, base, loss, n_threads), None
        if validation:
            held_out = Scores(
                self.features.hold(validation.values, n_threads), validation, base, loss, n_threads
            )
        self.setup = BoosterSetup(
            self.features.records(), base, loss, settings, problem.seed, rows.mean_exposure
        )
        self.booster = Booster(train, held_out, self.setup, n_threads)

    def forest(self, n_stages: int) -> Forest:
        fitted = [tree for stage in self.booster.stages[:n_stages] for tree in stage]
        forest = assemble(fitted, self.features, self.setup)
        return forest if self.problem.rows.margin is None else replace(forest, fitted_with_margin=True)
