"""From a table's partitions to shards on the workers, with any rows held out for early stopping."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from distributed import Future

from glassfit.dask.boosting.shard import Binned, Shard, bytes_a_row
from glassfit.dask.boosting.worker_pool import WorkerPool
from glassfit.dask.reader import Part
from glassfit.dask.table import ClusterTable
from glassfit.engines.boosting.features.binned import Features
from glassfit.engines.boosting.scores import Dataset
from glassfit.engines.boosting.tree.rules import BoosterSetup
from glassfit.runtime.arrays import Flags, Ints
from glassfit.runtime.errors import InputError
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.limits import size_text


class Holdout(NamedTuple):
    """Each row is held out at random, except those that `stay`: the first of each class."""

    seed: int
    fraction: float
    stay: Ints

    def rows(self, first_row: int, n_rows: int) -> Flags:
        held = uniforms(stream(self.seed, "folds"), n_rows, first_row) < self.fraction
        held[self.stay[(self.stay >= first_row) & (self.stay < first_row + n_rows)] - first_row] = False
        return held

    def by_partition(self, table: ClusterTable) -> Iterator[Flags]:
        return (self.rows(place.first_row, n) for place, n in zip(table.places, table.sizes, strict=True))


def load(
    table: ClusterTable, features: Features, setup: BoosterSetup, scored: ClusterTable | Holdout | None
) -> WorkerPool:
    """A worker pool that trains on the table, and scores another, or some rows of this one."""
    sizes = table.sizes + (scored.sizes if isinstance(scored, ClusterTable) else [])
    _require_worker_memory(sum(sizes), setup, table.tasks.capacity())
    holdout = scored if isinstance(scored, Holdout) else None
    n_trained = np.subtract(
        table.sizes, [held.sum() for held in holdout.by_partition(table)] if holdout else 0
    )
    firsts = [(first,) for first in (np.cumsum(n_trained) - n_trained).tolist()]
    shards: list[Future] = table.hold(partial(_training_shard, features, setup, holdout), firsts)
    if isinstance(scored, ClusterTable):
        shards += scored.hold(partial(_validation_shard, features, setup))
    return WorkerPool(table.tasks, shards, sizes)


def _require_worker_memory(n_rows: int, setup: BoosterSetup, capacity: float) -> None:
    """Every round trip reads every shard, so a fit that spilled them would hardly move."""
    if (needed := n_rows * bytes_a_row(setup)) > capacity:
        raise InputError(
            f"Boosting on {n_rows:,} rows needs about {size_text(needed)} on the workers, which hold "
            f"{size_text(capacity)} before they spill to disk. Add workers, or raise their memory limit."
        )


def _binned(features: Features, part: Part, chosen: Flags | None = None) -> Binned | None:
    rows = Dataset(part.values, part.target, part.weight)
    rows = rows if chosen is None else rows.take(np.flatnonzero(chosen))
    return Binned(features.encode(rows.values, 1), rows.target, rows.weight) if len(rows.target) else None


def _training_shard(
    features: Features, setup: BoosterSetup, holdout: Holdout | None, part: Part, first_row: int
) -> Shard:
    if holdout is None:
        return Shard(setup, _binned(features, part), None, first_row)
    held = holdout.rows(part.place.first_row, len(part.target))
    return Shard(setup, _binned(features, part, ~held), _binned(features, part, held), first_row)


def _validation_shard(features: Features, setup: BoosterSetup, part: Part) -> Shard:
    return Shard(setup, None, _binned(features, part), 0)
