"""Boosting on a cluster: bin the partitions alike, and run the stages on what they add up to."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed
from distributed import Future

from glassfit.dask.boosting.booster import ClusterBooster
from glassfit.dask.boosting.crew import Crew
from glassfit.dask.boosting.plan import plan_fit
from glassfit.dask.boosting.shard import Binned, Blueprint, Shard
from glassfit.dask.reader import Part
from glassfit.dask.table import Table
from glassfit.engines.boosting import binning
from glassfit.engines.boosting.assembly import assemble
from glassfit.engines.boosting.booster import kind_of_weights, plan_precision
from glassfit.engines.boosting.features import Features, Outcomes, binning_rows
from glassfit.engines.boosting.fit import make_trace
from glassfit.engines.boosting.grower import most_splits
from glassfit.engines.boosting.model import Forest
from glassfit.engines.boosting.problem import Problem
from glassfit.engines.boosting.scores import Rows
from glassfit.engines.boosting.settings import Settings
from glassfit.engines.boosting.validation import run_stages
from glassfit.estimators.boosting_base import Boosting, check_domain
from glassfit.estimators.training import Training
from glassfit.losses.base import UNWEIGHTED, Loss
from glassfit.runtime import progress
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.errors import DataWarning, InputError, warn
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.limits import size_text
from glassfit.runtime.sums import total_weight, weighted_sum
from glassfit.runtime.threads import map_tasks
from glassfit.trace.record import Choice, Trace

_MOST_RECORDED_ROWS = 2**27  # a replay needs the table on one machine anyway


class _Measures(NamedTuple):
    """Sums over the partitions. `level_totals` has an entry for each category column."""

    samples: list[Rows]
    level_totals: tuple[Floats, ...]
    target_sum: Fraction
    total_weight: Fraction
    kinds_of_weights: list[str]
    class_firsts: list[tuple[float, int]]


class _Holdout(NamedTuple):
    """Each row is held out by chance, but for those that `stay`: the first of each class."""

    seed: int
    fraction: float
    stay: Ints

    def rows(self, first_row: int, n_rows: int) -> Flags:
        held = uniforms(stream(self.seed, "folds"), n_rows, first_row) < self.fraction
        held[self.stay[(self.stay >= first_row) & (self.stay < first_row + n_rows)] - first_row] = False
        return held


def fit_boosting(
    estimator: Boosting, table: Table, seed: int, validation_pieces: list[Delayed]
) -> tuple[Training, Forest, Trace]:
    columns, classes = estimator._columns(table.reader.schema), table.reader.classes
    outcomes = Outcomes(0, *table.contents.targets.tolist()) if classes is None else Outcomes(len(classes))
    measure = partial(_measure, columns.n_levels, outcomes, seed, table.n_rows)
    training, sums = table.learn(estimator, seed, measure)
    measures, (loss, choices) = _Measures(*sums), estimator._make_loss(training)
    if classes is None and not loss.accepts(table.contents.targets).all():
        table.total(partial(_check_targets, loss))
    sample = Rows(
        *(
            None if parts[0] is None else np.concatenate(parts)
            for parts in zip(*measures.samples, strict=True)
        )
    )  # type: ignore[arg-type]
    problem = Problem(sample, columns, loss, outcomes.n_classes, seed, training.n_threads)
    plan = plan_fit(estimator, problem, table.n_rows, bool(validation_pieces))
    settings, features = plan.settings, _bin(problem, measures, plan.settings)
    blueprint = Blueprint(
        features.records(), _start(loss, training, measures), loss, settings.subsample, seed
    )
    del sample, problem, measures.samples[:]

    _require_room(table, blueprint)
    scored = _validation_shards(estimator, table, validation_pieces, features, blueprint)
    holdout = None
    if plan.stopping and not scored:
        firsts = {label: row for label, row in reversed(measures.class_firsts)}
        holdout = _Holdout(seed, plan.validation_fraction, np.array(list(firsts.values())))
        choices += (Choice("validation_rows", "by chance", "a cluster does not balance them by class"),)
    run = partial(_start_booster, table, features, blueprint, settings, measures)
    booster = run(holdout, scored)
    stopping = plan.stopping if np.isfinite(booster.steps[0].validation_loss) else None
    course = run_stages([booster], settings.n_estimators, stopping, "Boosting")

    refits = bool(holdout and stopping and plan.refit and course.stop_reason != "time_limit")
    if refits:
        booster.crew.dismiss()
        booster = run(None, {})
        with progress.time_limit(None):
            again = run_stages([booster], course.best_stage, None, "Refitting on all rows")
        for stage, step in enumerate(again.steps):
            course.steps[stage] = step._replace(validation_loss=course.steps[stage].validation_loss)
    booster.crew.dismiss()

    fitted = [tree for stage in booster.stages[: course.best_stage] for tree in stage]
    forest = assemble(
        fitted,
        len(columns.n_levels),
        [],
        features.binnings,
        blueprint.base,
        settings.learning_rate,
        loss.link,
    )
    trace = make_trace(course, replace(plan, stopping=stopping, choices=(*choices, *plan.choices)), loss)
    details = trace.details | {"refitted": refits, "loss": loss, "cluster": booster.crew.traffic}
    if holdout and not refits and table.n_rows <= _MOST_RECORDED_ROWS:
        details["held_out"] = np.packbits(np.concatenate(list(_held_by_partition(table, holdout))))
    idle = estimator._idle_with(training, bool(validation_pieces), plan.stopping is not None)
    return training, forest, replace(trace, details=details, findings=(*trace.findings, *idle))


def _measure(n_levels: Ints, outcomes: Outcomes, seed: int, n_rows: int, part: Part) -> _Measures:
    rows, first_row = Rows(part.values, part.target, part.weight), part.place.first_row
    level_totals = tuple(
        outcomes.totals(binning.level_places(part.values[:, at]), n + binning.LEVEL_OFFSET, *rows[1:3])
        for at, n in enumerate(n_levels.tolist())
        if n >= 0
    )
    labels, firsts = np.unique(part.target if outcomes.n_classes else [0.0], return_index=True)
    return _Measures(
        [rows.take(binning_rows(seed, len(part.target), first_row, n_rows))],
        level_totals,
        weighted_sum(part.target, part.weight),
        total_weight(len(part.target), part.weight),
        [kind_of_weights(UNWEIGHTED if part.weight is None else part.weight)],
        list(zip(labels.tolist(), (first_row + firsts).tolist(), strict=True)),
    )


def _check_targets(loss: Loss, part: Part) -> list[str]:
    check_domain(loss, part.target, part.rows)
    return part.notices


def _bin(sample: Problem, measures: _Measures, settings: Settings) -> Features:
    n_levels = sample.columns.n_levels
    totals = dict(zip(np.flatnonzero(n_levels >= 0).tolist(), measures.level_totals, strict=True))

    def bin_column(at: int) -> binning.Binning:
        if at in totals:
            return binning.bin_levels(at, totals[at], settings.max_bins, settings.min_category_rows)
        return binning.bin_numbers(at, sample.rows.values[:, at], sample.rows.weight, settings.max_bins)

    return Features(sample.columns, map_tasks(bin_column, range(len(n_levels)), sample.n_threads))


def _start(loss: Loss, training: Training, measures: _Measures) -> Floats:
    """The best constant depends only on the classes' weights, or on the mean."""
    if training.classes is not None:
        return loss.best_constant(training.target, training.weight)
    return loss.best_constant(np.array([float(measures.target_sum / measures.total_weight)]))


def _require_room(table: Table, blueprint: Blueprint) -> None:
    """Every exchange reads every shard, so a fit that spilled them would hardly move."""
    needed, room = table.n_rows * blueprint.bytes_a_row, table.tasks.room()
    if needed > room:
        raise InputError(
            f"Boosting on {table.n_rows:,} rows needs about {size_text(needed)} on the workers, which hold "
            f"{size_text(room)} before they spill to disk. Add workers, or raise their memory limit."
        )


def _held_by_partition(table: Table, holdout: _Holdout) -> Iterator[Flags]:
    return (holdout.rows(place.first_row, n) for place, n in zip(table.places, table.sizes, strict=True))


def _start_booster(
    table: Table,
    features: Features,
    blueprint: Blueprint,
    settings: Settings,
    measures: _Measures,
    holdout: _Holdout | None,
    scored: dict[Future, int],
) -> ClusterBooster:
    n_held = [int(held.sum()) for held in _held_by_partition(table, holdout)] if holdout else 0
    n_trained = np.subtract(table.sizes, n_held)
    firsts = [(first,) for first in (np.cumsum(n_trained) - n_trained).tolist()]
    shards = table.hold(partial(_training_shard, features, blueprint, holdout), firsts)
    weight, kind = float(measures.total_weight), min(measures.kinds_of_weights)  # fractional, if any is
    precision = plan_precision(table.n_rows, weight, kind, blueprint.loss, settings)
    crew = Crew(table.tasks, [*shards, *scored], [*table.sizes, *scored.values()])
    scored.clear()  # the crew may move them, and the old copies must then go
    return ClusterBooster(crew, blueprint, settings, precision, most_splits(settings, table.n_rows, weight))


def _validation_shards(
    estimator: Boosting, table: Table, pieces: list[Delayed], features: Features, blueprint: Blueprint
) -> dict[Future, int]:
    """Each with its number of rows."""
    if not pieces:
        return {}
    validation = Table.open(table.tasks, pieces, estimator, "y_val", like=table)
    warn(DataWarning, dict.fromkeys(validation.total(partial(_check_targets, blueprint.loss))))
    shards = validation.hold(partial(_validation_shard, features, blueprint))
    return dict(zip(shards, validation.sizes, strict=True))


def _binned(features: Features, part: Part, chosen: Flags | None = None) -> Binned | None:
    rows = Rows(part.values, part.target, part.weight)
    rows = rows if chosen is None else rows.take(np.flatnonzero(chosen))
    return Binned(features.encode(rows.values, 1), rows.target, rows.weight) if len(rows.target) else None


def _training_shard(
    features: Features, blueprint: Blueprint, holdout: _Holdout | None, part: Part, first_row: int
) -> Shard:
    if holdout is None:
        return Shard(blueprint, _binned(features, part), None, first_row)
    held = holdout.rows(part.place.first_row, len(part.target))
    return Shard(blueprint, _binned(features, part, ~held), _binned(features, part, held), first_row)


def _validation_shard(features: Features, blueprint: Blueprint, part: Part) -> Shard:
    return Shard(blueprint, None, _binned(features, part), 0)
