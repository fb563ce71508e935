"""Boosting on a cluster: bin the partitions alike, and run the stages on what they add up to."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from dask.delayed import Delayed

from glassfit.dask.boosting.booster import ClusterBooster
from glassfit.dask.boosting.loading import Binner, Holdout, load
from glassfit.dask.boosting.measures import Measures, learn_bins, measure, starting_constant
from glassfit.dask.boosting.plan import plan_fit
from glassfit.dask.reader import Part
from glassfit.dask.table import ClusterTable
from glassfit.engines.boosting.auto.defaults import Plan
from glassfit.engines.boosting.early_stopping import run_stages
from glassfit.engines.boosting.features.binned import Outcomes
from glassfit.engines.boosting.fit import make_trace
from glassfit.engines.boosting.model.assembly import FittedTree, assemble
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.problem import BoostingProblem, working_loss
from glassfit.engines.boosting.tree.rules import BoosterSetup, make_rules, split_limit
from glassfit.estimators.boosting.base import Boosting
from glassfit.estimators.objective import check_domain
from glassfit.estimators.training import Training
from glassfit.losses.base import Loss
from glassfit.runtime import progress
from glassfit.runtime.errors import DataWarning, warn
from glassfit.trace.record import Choice, Trace

Scored = ClusterTable | Holdout | None

_MAX_RECORDED_ROWS = 2**27  # a replay needs the table on one machine anyway
_BY_CHANCE = Choice("validation_rows", "by chance", "a cluster draws each row alone, not class by class")


def fit_boosting(
    estimator: Boosting, table: ClusterTable, seed: int, validation_pieces: list[Delayed]
) -> tuple[Training, Forest, Trace]:
    columns, task, n_rows = estimator._columns(table.reader.schema), table.reader.task, table.n_rows
    outcomes = (
        Outcomes(0, *table.contents.targets.tolist()) if task.is_regression else Outcomes(task.n_classes)
    )
    training, sums = table.learn(estimator, seed, partial(measure, columns.n_levels, outcomes, seed, n_rows))
    measures, loss = Measures(*sums), estimator._make_loss(training)[0]
    if task.is_regression and not loss.accepts(table.contents.targets).all():
        table.total(partial(_check_targets, loss))  # to name the row

    unit = loss._exposure_unit(measures.mean_exposure or 1.0)
    rows = measures.sample().in_units_of(unit)
    sample = BoostingProblem(rows, columns, loss, outcomes.n_classes, seed, training.n_threads)
    sample = replace(sample, penalty_factor=estimator._penalty_factor(training))
    plan = plan_fit(estimator, sample, n_rows, bool(validation_pieces))
    settings, features = plan.settings, learn_bins(sample, measures, plan.settings)
    base, weight = starting_constant(loss, training, measures), float(measures.total_weight)
    setup = BoosterSetup(
        features.records(),
        base,
        working_loss(loss, settings),
        settings,
        seed,
        measures.mean_exposure and measures.mean_exposure / unit,
    )
    kind = min(measures.kinds_of_weights)  # "fractional" comes before "whole"
    rules = make_rules(setup, n_rows, weight, kind)

    def start(scored: Scored) -> ClusterBooster:
        pool = load(table, Binner(features, setup, unit), scored)
        return ClusterBooster(pool, setup, rules, split_limit(settings, n_rows, weight))

    scored: Scored = None
    if validation_pieces:
        scored = ClusterTable.open(table.tasks, validation_pieces, estimator, "y_val", like=table)
        warn(DataWarning, dict.fromkeys(scored.total(partial(_check_targets, loss))))
    elif plan.stopping:
        firsts = dict(reversed(measures.class_firsts))
        scored = Holdout(seed, plan.validation_fraction, np.array([*firsts.values()]))
        plan = replace(plan, choices=(*plan.choices, _BY_CHANCE))
    fitted, trace = _run(start, scored, plan, setup.loss)
    trace.details["loss"] = loss
    if isinstance(scored, Holdout) and not trace.details["refitted"] and n_rows <= _MAX_RECORDED_ROWS:
        trace.details["held_out"] = np.packbits(np.concatenate([*scored.by_partition(table)]))
    unused = estimator._unused_in_fit(training, bool(validation_pieces), plan.stopping is not None)
    forest = assemble(fitted, features, setup)
    return training, forest, replace(trace, findings=(*trace.findings, *unused))


def _run(
    start: Callable[[Scored], ClusterBooster], scored: Scored, plan: Plan, loss: Loss
) -> tuple[list[FittedTree], Trace]:
    """The trees that are kept, and the trace."""
    booster = start(scored)
    stopping = plan.stopping if np.isfinite(booster.steps[0].validation_loss) else None
    history = run_stages([booster], plan.settings.n_estimators, stopping, "Boosting")
    refits = bool(stopping and plan.refit and history.stop_reason != "time_limit")
    if refits:
        del booster  # the workers need its memory
        booster = start(None)
        with progress.time_limit(None):
            again = run_stages([booster], history.best_stage, None, "Refitting on all rows")
        for stage, step in enumerate(again.steps):
            history.steps[stage] = step._replace(validation_loss=history.steps[stage].validation_loss)
    trace = make_trace(history, replace(plan, stopping=stopping), loss)
    details = trace.details | {"refitted": refits, "cluster": booster.pool.traffic}
    kept = [tree for stage in booster.stages[: history.best_stage] for tree in stage]
    return kept, replace(trace, details=details)


def _check_targets(loss: Loss, part: Part) -> list[str]:
    """Returns the notices from reading the part."""
    check_domain(loss, part.target, part.rows)
    return part.notices
