"""Decision metrics. Each is the mean of one loss a row, shown on its own scale.

That one form gives every metric its intervals and paired comparisons. AUC and R² are not means, so
their rows carry pseudo-values: the metric's loss plus the row's influence on it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glassfit.estimators.task import Task
from glassfit.losses.base import Loss
from glassfit.losses.classification import ZeroOneLoss, log_losses
from glassfit.losses.regression import AbsoluteError, SquaredError
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError, listing, suggestion
from glassfit.study.evaluation.held_out import HeldOut


class Metric(NamedTuple):
    """`show` turns a mean loss into the figure that people know. A `share` is a loss from 0 to 1.

    The baseline is the best constant by `baseline_loss`, or else by the task's own loss.
    """

    name: str
    label: str
    losses: Callable[[HeldOut, Floats], Floats]
    show: Callable[[float], float] = float
    share: bool = False
    baseline_loss: Loss | None = None

    @property
    def higher_is_better(self) -> bool:
        return self.show(0.0) > self.show(1.0)

    def score(self, held: HeldOut, predicted: Floats) -> float:
        return self.show(held.mean(self.losses(held, predicted)))


def _by(loss: Loss) -> Callable[[HeldOut, Floats], Floats]:
    return lambda held, predicted: loss._row_losses(held.y, predicted)


_squared_errors = _by(SquaredError())


def _unexplained(held: HeldOut, predicted: Floats) -> Floats:
    errors, deviations = _squared_errors(held, predicted), (held.y - held.mean(held.y)) ** 2
    if np.ptp(held.y) == 0:
        return np.full(len(errors), np.nan)
    variance = held.mean(deviations)
    share = held.mean(errors) / variance
    return share + (errors - share * deviations) / variance


def _brier(held: HeldOut, probabilities: Floats) -> Floats:
    """As scikit-learn has it: summed over the classes, and halved where there are two."""
    total: Floats = (
        (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(held.y)), held.labels] + 1
    )
    return np.maximum(total, 0.0) / (2 if probabilities.shape[1] == 2 else 1)


def _misranked(is_class: Ints, scores: Floats, weight: Floats) -> Floats:
    """Pseudo-values of 1 - AUC (DeLong et al. 1988): each row's share of pairs in the wrong order."""
    rank = np.unique(scores, return_inverse=True)[1]
    members, others = np.bincount(rank, weight * is_class), np.bincount(rank, weight * (1 - is_class))
    others_above = 1 - (others.cumsum() - others / 2) / others.sum()
    members_below = (members.cumsum() - members / 2) / members.sum()
    loss = max(0.0, members @ others_above / members.sum())
    influence = np.where(
        is_class, (others_above[rank] - loss) / members.sum(), (members_below[rank] - loss) / others.sum()
    )
    values: Floats = loss + influence * weight.sum()
    return values


def _auc_losses(held: HeldOut, probabilities: Floats) -> Floats:
    """Ranks mean nothing between folds, whose models differ. Several classes: each against the rest."""
    losses = np.full(len(held.y), np.nan)
    for rows in held.by_fold():
        labels, weight = held.labels[rows], held.weight[rows]
        present = np.unique(labels)
        if len(present) > 1:
            counted = present[1:] if probabilities.shape[1] == 2 else present
            parts = [_misranked((labels == k) * 1, probabilities[rows, k], weight) for k in counted]
            losses[rows] = np.mean(parts, axis=0)
    ranked = ~np.isnan(losses)
    if ranked.any():
        losses[~ranked] = np.average(losses[ranked], weights=held.weight[ranked])
    return losses


def _complement(loss: float) -> float:
    return 1 - loss


_REGRESSION = (
    Metric("rmse", "RMSE", _squared_errors, lambda loss: float(np.sqrt(loss))),
    Metric("mae", "MAE", _by(AbsoluteError()), baseline_loss=AbsoluteError()),
    Metric("mse", "MSE", _squared_errors),
    Metric("r2", "R²", _unexplained, _complement),
)
_CLASSIFICATION = (
    Metric("log_loss", "log loss", lambda held, probabilities: log_losses(held.y, probabilities)),
    Metric("auc", "AUC", _auc_losses, _complement, share=True),
    Metric("brier", "Brier score", _brier),
    Metric("accuracy", "accuracy", _by(ZeroOneLoss()), _complement, share=True),
)
METRICS = {metric.name: metric for metric in (*_REGRESSION, *_CLASSIFICATION)}
_SPELLINGS = {"logloss": "log_loss", "roc_auc": "auc", "r^2": "r2", "r²": "r2", "brier_score": "brier"}


def metrics_for(task: Task) -> tuple[Metric, ...]:
    """A task's metrics, the default first."""
    return _REGRESSION if task.is_regression else _CLASSIFICATION


def find_metric(name: str | None, task: Task) -> Metric:
    if name is None:
        return metrics_for(task)[0]
    key = name.casefold().replace("-", "_").replace(" ", "_")
    key, fitting = _SPELLINGS.get(key, key), [metric.name for metric in metrics_for(task)]
    if key not in METRICS:
        raise InputError(f"There is no metric {name!r}. {suggestion(name, fitting)}")
    if key not in fitting:
        raise InputError(
            f"The metric {name!r} does not fit a {task.name} task. Choose from {listing(fitting)}."
        )
    return METRICS[key]
