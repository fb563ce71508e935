"""Scouting: short trial fits that decide which features to derive."""

from glassfit.engines.boosting.problem import Problem, Recipe
from glassfit.engines.boosting.settings import Settings
from glassfit.runtime.arrays import Flags
from glassfit.trace.record import Choice


def scout(problem: Problem, settings: Settings, folds: list[Flags]) -> tuple[Recipe, list[Choice]]:
    return Recipe(), []
