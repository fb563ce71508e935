"""Racing: a family that the first folds show to be far behind is not fitted on the others."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from glassfit.estimators.families import FAMILIES
from glassfit.estimators.task import Task
from glassfit.runtime.arrays import Floats
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import Metric
from glassfit.study.evaluation.uncertainty import negligible_loss, paired_difference

_FAR = 1.1  # times the leader's mean loss
_LEVEL = 0.99  # stricter than the comparison's, because the race looks more than once


class Dropout(NamedTuple):
    """Why a family left the race, and its predictions for the last `n_folds` folds, which ran first."""

    leader: str
    n_folds: int
    predicted: Floats


def rounds(n_folds: int) -> list[int]:
    """How many folds have run after each round."""
    return sorted({1, 3 if n_folds > 4 else n_folds, n_folds})


def far_behind(
    predictions: Mapping[str, Floats], held: HeldOut, metric: Metric, task: Task
) -> dict[str, Dropout]:
    """The families to drop. The simplest stays: it is quick, and shows what the others add to it."""
    losses = {name: metric.losses(held, predicted) for name, predicted in predictions.items()}
    families = [name for name in FAMILIES if name in losses]
    if not families or any(np.isnan(own).any() for own in losses.values()):
        return {}
    negligible = negligible_loss(metric, held, losses["baseline"], task)
    leader = min(families, key=lambda name: held.mean(losses[name]))
    return {
        name: Dropout(leader, len(held.by_fold()), predictions[name])
        for name in families[1:]
        if held.mean(losses[name]) > _FAR * held.mean(losses[leader])
        and paired_difference(metric, held, losses[name], losses[leader], negligible, _LEVEL).worse
    }
