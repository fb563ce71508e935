"""The rows that a metric is learned from, and those that judge it."""

from typing import NamedTuple

import numpy as np

from glassfit.engines.kernel.ridge.held_out import held_weight
from glassfit.engines.kernel.rows import Batch, KernelRows
from glassfit.runtime.arrays import Floats
from glassfit.runtime.hashing import permutations, stream

LEAST_ROWS = 30

_SAMPLE_ROWS, _VALIDATION_ROWS = 5000, 1000
_VALIDATION_PERIOD = 5  # every fifth observation validates


class Observations(NamedTuple):
    """Distinct rows in random order, and the weight of one independent observation of each."""

    rows: Batch
    unit_weight: Floats

    def with_weight(self, weight: Floats, most: int | None = None) -> "Observations":
        kept = np.flatnonzero(weight > 0)[:most]
        return Observations(self.rows._replace(weight=weight).take(kept), self.unit_weight[kept])


def training_and_validation(rows: KernelRows) -> tuple[Observations, Observations]:
    """The caller's validation rows, or else a share of the observations. A tiny table has none."""
    sample = _distinct(rows.redrawn("metric").gather(_SAMPLE_ROWS), rows.seed)
    weight, is_marked = sample.rows.weight, sample.rows.validation
    counts = np.ceil(weight / sample.unit_weight - 1e-9)
    if counts.sum() < LEAST_ROWS:
        shares = np.zeros(len(weight))
    elif is_marked.any() and not is_marked.all():
        shares = is_marked.astype(np.float64)
    else:
        shares = np.diff(np.cumsum(counts) // _VALIDATION_PERIOD, prepend=0) / counts
    return sample.with_weight(weight * (1 - shares)), sample.with_weight(weight * shares, _VALIDATION_ROWS)


def _distinct(batch: Batch, seed: int) -> Observations:
    """Copies are merged and rows sorted before the shuffle, so that weights act as repeats do."""
    cells = np.column_stack([batch.features, batch.targets, batch.validation])
    order = np.lexsort(cells.T)
    starts = np.flatnonzero(np.append(True, (cells[order[1:]] != cells[order[:-1]]).any(axis=1)))
    merged = batch.take(order[starts])._replace(weight=np.add.reduceat(batch.weight[order], starts))
    merged = merged.take(permutations(stream(seed, "metric order"), 1, len(starts))[0])
    return Observations(merged, np.minimum(held_weight(merged), merged.weight))
