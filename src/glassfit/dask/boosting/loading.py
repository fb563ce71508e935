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
from glassfit.engines.boosting.tree.rules import BoosterSetup
from glassfit.estimators.boosting.base import dataset_of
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


class Binner(NamedTuple):
    """What turns a partition into a shard."""

    features: Features
    setup: BoosterSetup
    exposure_unit: float

    def binned(self, part: Part, chosen: Flags | None = None) -> Binned | None:
        rows = dataset_of(part.values, part.metadata).in_units_of(self.exposure_unit)
        rows = rows if chosen is None else rows.take(np.flatnonzero(chosen))
        if not len(rows.target):
            return None
        return Binned(self.features.encode(rows.values, 1), rows.target, rows.weight, rows.exposure)

    def training_shard(self, holdout: Holdout | None, part: Part, first_row: int) -> Shard:
        if holdout is None:
            return Shard(self.setup, self.binned(part), None, first_row)
        held = holdout.rows(part.place.first_row, len(part.target))
        return Shard(self.setup, self.binned(part, ~held), self.binned(part, held), first_row)

    def validation_shard(self, part: Part) -> Shard:
        return Shard(self.setup, None, self.binned(part), 0)


def load(table: ClusterTable, binner: Binner, scored: ClusterTable | Holdout | None) -> WorkerPool:
    """A worker pool that trains on the table, and scores another, or some rows of this one."""
    sizes = table.sizes + (scored.sizes if isinstance(scored, ClusterTable) else [])
    _require_worker_memory(sum(sizes), binner.setup, table.tasks.capacity())
    holdout = scored if isinstance(scored, Holdout) else None
    n_trained = np.subtract(
        table.sizes, [held.sum() for held in holdout.by_partition(table)] if holdout else 0
    )
    firsts = [(first,) for first in (np.cumsum(n_trained) - n_trained).tolist()]
    shards: list[Future] = table.hold(partial(binner.training_shard, holdout), firsts)
    if isinstance(scored, ClusterTable):
        shards += scored.hold(binner.validation_shard)
    return WorkerPool(table.tasks, shards, sizes)


def _require_worker_memory(n_rows: int, setup: BoosterSetup, capacity: float) -> None:
    """Every round trip reads every shard, so a fit that spilled them would hardly move."""
    if (needed := n_rows * bytes_a_row(setup)) > capacity:
        raise InputError(
            f"Boosting on {n_rows:,} rows needs about {size_text(needed)} on the workers, which hold "
            f"{size_text(capacity)} before they spill to disk. Add workers, or raise their memory limit."
        )
