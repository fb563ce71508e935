"""`compare`: a few settings, each under several seeds, on one split."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.families import BLEND, FAMILIES
from glassfit.estimators.parameters import named_in
from glassfit.runtime import progress
from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.keywords import keyword
from glassfit.runtime.storable import storable
from glassfit.runtime.threads import thread_count
from glassfit.study.compare.results import SeedResults, SeedRun, describe_run
from glassfit.study.data.problem import Problem
from glassfit.study.data.splits import Fold
from glassfit.study.evaluation.metrics import find_metric
from glassfit.study.options import Options, options_of, plain_value, split_keywords, taking_options
from glassfit.study.pipeline import make_folds, open_problem
from glassfit.study.postprocess.policy import Policy, make_policy
from glassfit.study.selection.candidates import Candidate, own_estimator, reseeded
from glassfit.study.selection.challengers import Challenger, challengers_of
from glassfit.study.selection.cross_validation import fit_challenger, fit_fold, measure
from glassfit.study.selection.settings import family_candidates, family_for

_MOST_RUNS = 1_000
_BRIEF = ("setting", "status", "score", "spread", "difference_low", "difference_high", "changed_share")


@storable("Variation")
@dataclass(frozen=True, eq=False, repr=False)
class Variation:
    """What `compare` returns. docs/study.md describes the frames' columns.

    Attributes:
        summary: A row for each setting.
        runs: A row for each setting and seed.
        curves: A row for each step of each run.
        slices: Each setting's score within each slice.
        regressions: Slices in which a setting with a better mean does measurably worse.
        best: The setting with the best mean; `tied` lists it with those that cannot be told from it.
        families: The family of each setting. A challenger has none.
        settings: The options that `compare` was given, with `vary`.
        policy: The decision rule that follows from the costs, if any were given.
        constant_cost: What the best constant decision costs a row at those costs.
    """

    target: str
    task: str
    metric: str
    best: str
    tied: list[str]
    reason: str
    summary: pl.DataFrame
    runs: pl.DataFrame
    curves: pl.DataFrame
    slices: pl.DataFrame
    regressions: pl.DataFrame
    seeds: list[int]
    n_training_rows: int
    n_validation_rows: int
    notes: list[str]
    families: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    policy: Policy | None = None
    constant_cost: float | None = None
    _positive: int | None = None

    def __repr__(self) -> str:
        return f"{self.reason}\n{self.summary.select(*_BRIEF, *['cost'] * bool(self.policy))}"


@taking_options
def compare(
    table: Any,
    target: str,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | Sequence[int] = 5,
    challengers: Any = None,
    **keywords: Any,
) -> Variation:
    """Fit each setting under each seed on one split. The test set of `fit` stays unseen.

    With `model="auto"` the family is boosting, or else the first that has all the settings.

    Args:
        table: A file's path, or a pandas, Polars or Arrow table.
        target: The column to predict.
        vary: Values by setting, such as `{"learning_rate": [0.1, 0.05]}`; every combination runs.
            `model` may be varied too.
        seeds: How many seeds, counted from `seed`, or a list of them. The split follows `seed` alone.
        challengers: scikit-learn estimators, in a list or by name, to run beside the settings.
        {options}
        reading: Keywords of `read_table`, such as `categorical` or `sheet`.

    Returns:
        A `Variation`, which says which settings are tied and holds each run's scores.

    Examples:
        >>> import glassfit as gf
        >>> result = gf.compare("examples/penguins.csv", "body_mass_g", vary={"alpha": [1, 1e4]}, seeds=2)
        >>> result.best
        'alpha=1'
    """
    options, read_options = split_keywords(compare, target, keywords)
    grid, seed_list = _grid(vary), _seeds(seeds, options.seed)
    if len(grid) * len(seed_list) > _MOST_RUNS:
        raise InputError(f"That is {len(grid) * len(seed_list):,} fits; compare runs at most {_MOST_RUNS:,}.")

    problem, _, notes = open_problem(table, options, read_options)
    chosen_metric = find_metric(options.metric, problem.task)
    policy = make_policy(options.cost, options.review_cost, problem.target)
    (fold,) = make_folds(problem, 1, notes)
    candidates = [_candidate(settings, options, problem, fold) for settings in grid]
    families = {candidate.name: candidate.estimator._family.name for candidate in candidates}
    candidates += challengers_of(challengers, problem)
    names = [candidate.name for candidate in candidates]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"More than one setting or challenger is called {repeated[0]!r}.")
    runs = _run_all(candidates, seed_list, problem, fold, thread_count(options.n_jobs), notes)
    results = SeedResults(runs, problem, fold, chosen_metric, policy)
    return Variation(
        target=problem.target.name,
        task=problem.task.name,
        metric=chosen_metric.name,
        best=results.best,
        tied=results.tied if len(results.tied) > 1 else [],
        reason=results.reason(),
        summary=results.summary(),
        runs=results.run_frame(),
        curves=results.curves(),
        slices=results.slice_scores,
        regressions=results.regressions(),
        seeds=seed_list,
        n_training_rows=len(fold.training),
        n_validation_rows=len(fold.held),
        notes=notes,
        families=families,
        settings=_recorded(options, grid),
        policy=policy,
        constant_cost=results.constant_cost,
        _positive=problem.target.positive,
    )


def _recorded(options: Options, grid: list[dict[str, Any]]) -> dict[str, Any]:
    given = options.as_plain()
    varied = {name: {repr(point[name]): point[name] for point in grid} for name in grid[0]}
    vary = {name: plain_value(list(values.values())) for name, values in varied.items()}
    return {"vary": vary} | {option.name: given[option.name] for option in options_of("compare")}


def _grid(vary: Mapping[str, Sequence[Any]] | None) -> list[dict[str, Any]]:
    if not isinstance(vary, Mapping | None):
        raise InputError(f"vary must be a dict such as {{'learning_rate': [0.1, 0.05]}}, not {vary!r}.")
    choices = {}
    for name, values in (vary or {}).items():
        values = values.tolist() if isinstance(values, np.ndarray) else values
        choices[name] = list(values) if isinstance(values, list | tuple | range) else [values]
        if not choices[name] or len({repr(value) for value in choices[name]}) < len(choices[name]):
            raise InputError(f"{keyword('vary')} {name} needs distinct values, not {values!r}.")
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def _seeds(seeds: Any, first: int) -> list[int]:
    counted = isinstance(seeds, int | np.integer) and seeds <= _MOST_RUNS
    listed = list(range(first, first + seeds)) if counted else list(seeds) if np.iterable(seeds) else []
    if not listed or not all(isinstance(seed, int | np.integer) and seed >= 0 for seed in listed):
        raise InputError(
            f"{keyword('seeds')} must be a count from 1 to {_MOST_RUNS:,}, or a list of seeds, not {seeds!r}."
        )
    return list(dict.fromkeys(int(seed) for seed in listed))


def _candidate(varied: dict[str, Any], options: Options, problem: Problem, fold: Fold) -> Candidate:
    settings, task = {**options.settings, **varied}, problem.task
    family = settings.pop("model", options.model)
    if family == "auto":
        family = family_for(list(settings), task)
    if family == BLEND.name:
        raise InputError(
            f"compare varies one family's fit, so it has no blend. Use fit with {keyword('model', family)}."
        )
    if not named_in(FAMILIES).allows(family):
        raise InputError(f"model must be one of {listing(FAMILIES)}, not {family!r}.")
    (candidate,) = family_candidates([family], settings, task, len(fold.training), options.seed)
    name = ", ".join(f"{name}={value}" for name, value in varied.items()) or family
    return replace(candidate, name=name, eval_rows=fold.held if FAMILIES[family].is_staged else None)


def _run_all(
    candidates: list[Candidate],
    seeds: list[int],
    problem: Problem,
    fold: Fold,
    n_threads: int,
    notes: list[str],
) -> dict[str, list[SeedRun]]:
    """One fit at a time, so that the wall times can be compared."""
    runs: dict[str, list[SeedRun]] = {candidate.name: [] for candidate in candidates}
    for position, candidate in enumerate(candidates):
        candidate.check(problem)
        for done, seed in enumerate(seeds, position * len(seeds)):
            progress.report(f"fitting {candidate.name}", done, len(candidates) * len(seeds))
            candidate = replace(candidate, estimator=reseeded(candidate.estimator, seed))
            with progress.watching(None):
                if isinstance(candidate, Challenger):
                    candidate, (fit,) = fit_challenger(candidate, problem, [fold])
                else:
                    fit = fit_fold(candidate, problem, fold, n_threads)
            runs[candidate.name].append(describe_run(seed, fit, *measure(candidate, fit.model, problem)))
        if candidate.note:
            notes.append(f"{candidate.name}: {candidate.note}.")
        trouble = () if (model := own_estimator(fit.model)) is None else model.trace_.findings
        notes.extend(f"{candidate.name}: {found.message}" for found in trouble if found.severity != "info")
    return runs
