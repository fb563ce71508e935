"""Which features are worth deriving, or worth a trial. No constrained column takes part in any."""

from itertools import combinations, product

import numpy as np

from glassfit.engines.boosting.features.derived import CALENDAR_PARTS, CalendarPart, Combination
from glassfit.engines.boosting.features.target_statistics import COUNT
from glassfit.engines.boosting.problem import BoostingProblem, Recipe
from glassfit.runtime.arrays import Floats

_FEW_LEVELS = 12  # up to here, a category split finds all there is
_MANY_LEVELS = 40  # from here, it mostly finds noise
_MAX_OUTCOMES = 8
_MAX_PAIRED_CATEGORIES = 8
_MAX_COMBINED_NUMBERS = 10
_MAX_PROJECTED_TERMS = 400
_MAX_PROJECTED_CELLS = 10**7


def _outcomes(problem: BoostingProblem) -> tuple[int, ...]:
    """The target itself, the second of two classes, or the commonest of several."""
    if problem.n_classes <= 2:
        return (problem.n_classes // 2,)
    counts = np.bincount(problem.rows.target.astype(np.int64))
    return tuple(sorted(np.argsort(-counts, kind="stable")[:_MAX_OUTCOMES].tolist()))


def _statistics(
    problem: BoostingProblem, groups: list[tuple[int, ...]]
) -> tuple[tuple[tuple[int, ...], int], ...]:
    outcomes = (*_outcomes(problem), COUNT)
    return tuple((columns, outcome) for columns in groups for outcome in outcomes)


def _strongest(problem: BoostingProblem, importances: Floats) -> list[int]:
    """The unconstrained columns that trees have used, the most useful first."""
    order = np.argsort(-importances, kind="stable").tolist()
    return [column for column in order if importances[column] > 0 and not problem.columns.directions[column]]


def first_recipe(problem: BoostingProblem) -> Recipe:
    """What needs no trial: the parts of dates, and statistics of categories with many levels."""
    columns, parts = problem.columns, []
    sample = problem.rows.values[:: len(problem.rows.values) // 5000 + 1]
    for column, name in product(columns.dates, CALENDAR_PARTS):
        part = CalendarPart((column,), name)
        values = part.compute(sample)
        if not columns.directions[column] and len(np.unique(values[~np.isnan(values)])) > 1:
            parts.append(part)
    coded = np.flatnonzero(columns.n_levels > _FEW_LEVELS).tolist()
    hidden = [column for column in coded if columns.n_levels[column] > _MANY_LEVELS]
    return Recipe(
        formulas=tuple(parts),
        statistics=_statistics(problem, [(column,) for column in coded]),
        hidden=tuple(hidden) if problem.n_classes <= _MAX_OUTCOMES else (),
    )


def with_category_pairs(problem: BoostingProblem, recipe: Recipe, importances: Floats) -> Recipe:
    """Statistics of pairs in which at least one category has many levels."""
    n_levels = problem.columns.n_levels
    most = _MAX_PAIRED_CATEGORIES if problem.n_classes <= 2 else _MAX_PAIRED_CATEGORIES // 2
    coded = [column for column in _strongest(problem, importances) if n_levels[column] > 1][:most]
    pairs = [pair for pair in combinations(sorted(coded), 2) if n_levels[list(pair)].max() > _MANY_LEVELS]
    return recipe._replace(statistics=recipe.statistics + _statistics(problem, list(pairs)))


def candidate_combinations(problem: BoostingProblem, importances: Floats) -> list[Combination]:
    """The sum, difference, product and ratio of each two of the strongest numbers."""
    spreads = {}
    for column in _strongest(problem, importances):
        cells = np.asarray(problem.rows.values[:, column], np.float64)
        cells = cells[np.abs(cells) < 1e150]
        if problem.columns.n_levels[column] < 0 and len(np.unique(cells[:2000])) > 4:
            spreads[column] = float(cells.std())
        if len(spreads) == _MAX_COMBINED_NUMBERS:
            break
    candidates = []
    for a, b in combinations(spreads, 2):
        # Columns of similar spread are probably in one unit, and are best added as they are.
        ratio = spreads[a] / (spreads[b] or 1.0)
        factor = 1.0 if 0.5 < ratio < 2 else float(f"{ratio:.2g}")
        candidates += [Combination((a, b), sign, factor) for sign in "+-"]
        if a not in problem.columns.dates and b not in problem.columns.dates:
            candidates += [Combination((a, b), sign) for sign in "*/"]
    return candidates


def with_projection(problem: BoostingProblem, recipe: Recipe, importances: Floats, n_rows: int) -> Recipe:
    """A linear estimate from as many of the strongest columns as is cheap for `n_rows`."""
    n_levels = problem.columns.n_levels
    columns = [
        column for column in _strongest(problem, importances + 1e-300) if n_levels[column] <= _MANY_LEVELS
    ]
    n_terms = np.cumsum(np.maximum(n_levels[columns], 1))
    most_terms = min(_MAX_PROJECTED_TERMS, _MAX_PROJECTED_CELLS // n_rows)
    columns = columns[: np.searchsorted(n_terms, most_terms, "right")]
    if len(columns) < 2 or problem.n_classes > _MAX_OUTCOMES:
        return recipe
    return recipe._replace(projected=tuple(sorted(columns)), outcomes=_outcomes(problem))
