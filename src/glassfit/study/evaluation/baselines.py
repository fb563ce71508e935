"""What a constant predicts for held-out rows: the yardstick of every score."""

from dataclasses import dataclass

import numpy as np

from glassfit.estimators.task import Task
from glassfit.losses.base import Loss
from glassfit.runtime.arrays import Floats
from glassfit.study.data.splits import Fold
from glassfit.tables.metadata import RowMetadata


@dataclass(frozen=True)
class Baselines:
    task: Task
    metadata: RowMetadata
    folds: list[Fold]

    def predictions(self, loss: Loss | None = None) -> Floats:
        """For each fold's held-out rows in turn, the best constant by `loss` on its training rows."""
        constants = [self.task.baseline(self.metadata.take(fold.training), loss) for fold in self.folds]
        return np.repeat(constants, [len(fold.held) for fold in self.folds], axis=0)
