"""What boosting learns of a table before its first tree: its bins and its starting constant."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from glassfit.dask.reader import Part
from glassfit.engines.boosting.features import binning
from glassfit.engines.boosting.features.binned import Features, Outcomes, bin_sample, binning_rows
from glassfit.engines.boosting.problem import BoostingProblem
from glassfit.engines.boosting.scores import Dataset
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree.quantisation import kind_of_weights
from glassfit.estimators.boosting.base import dataset_of
from glassfit.estimators.training import Training
from glassfit.losses.base import UNWEIGHTED, Loss
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.sums import total_weight, weighted_sum
from glassfit.runtime.threads import map_tasks


class Measures(NamedTuple):
    """Sums over the partitions. `level_totals` has an entry for each category column."""

    samples: list[Dataset]
    level_totals: tuple[Floats, ...]
    target_sum: Fraction
    total_weight: Fraction
    total_loss_weight: Fraction
    kinds_of_weights: list[str]
    class_firsts: list[tuple[float, int]]

    @property
    def mean_exposure(self) -> float | None:
        return None if self.samples[0].exposure is None else float(self.total_loss_weight / self.total_weight)

    def sample(self) -> Dataset:
        """The rows from which a single machine would learn its bins."""
        columns: list[Any] = [
            None if parts[0] is None else np.concatenate(parts) for parts in zip(*self.samples, strict=True)
        ]
        return Dataset(*columns)


def measure(n_levels: Ints, outcomes: Outcomes, seed: int, n_rows: int, part: Part) -> Measures:
    rows, first_row = dataset_of(part.values, part.metadata), part.place.first_row
    level_totals = tuple(
        outcomes.totals(binning.level_places(part.values[:, at]), n + binning.LEVEL_OFFSET, *rows[1:3])
        for at, n in enumerate(n_levels.tolist())
        if n >= 0
    )
    labels, firsts = np.unique(part.target if outcomes.n_classes else [0.0], return_index=True)
    return Measures(
        [rows.take(binning_rows(seed, len(part.target), first_row, n_rows))],
        level_totals,
        weighted_sum(rows.target, rows.loss_weight),
        total_weight(len(rows.target), rows.weight),
        total_weight(len(rows.target), rows.loss_weight),
        [kind_of_weights(UNWEIGHTED if part.weight is None else part.weight)],
        list(zip(labels.tolist(), (first_row + firsts).tolist(), strict=True)),
    )


def learn_bins(sample: BoostingProblem, measures: Measures, settings: BoostingSettings) -> Features:
    n_levels = sample.columns.n_levels
    totals = dict(zip(np.flatnonzero(n_levels >= 0).tolist(), measures.level_totals, strict=True))

    def bin_column(at: int) -> binning.Binning:
        if at in totals:
            return binning.bin_levels(at, totals[at], settings)
        cells = np.array(sample.rows.values[:, at], np.float64)
        return bin_sample(at, cells, sample.rows.weight, settings)

    return Features(sample.columns, map_tasks(bin_column, range(len(n_levels)), sample.n_threads))


def starting_constant(loss: Loss, training: Training, measures: Measures) -> Floats:
    """The best constant depends only on the classes' weights, or on the mean."""
    if training.task.is_classification:
        return loss.best_constant(training.target, training.weight)
    return loss.best_constant(np.array([float(measures.target_sum / measures.total_loss_weight)]))
