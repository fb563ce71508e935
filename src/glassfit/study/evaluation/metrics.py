"""The metrics. Each is the mean of one loss a row, shown on its own scale.

That one form gives every metric its intervals and paired comparisons. R², AUC, F1 and their like are not
means, so their rows carry pseudo-values: the metric's loss plus the row's influence on it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glassfit.estimators.task import Task
from glassfit.losses.base import Loss
from glassfit.losses.classification import log_losses
from glassfit.losses.regression import AbsoluteError, SquaredError
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError, listing, suggestion
from glassfit.runtime.keywords import keyword
from glassfit.study.evaluation.classification import ranking, rates
from glassfit.study.evaluation.classification.rates import Rates
from glassfit.study.evaluation.held_out import HeldOut


class Metric(NamedTuple):
    """`show` turns a mean loss into the figure that people know. A `share` is a loss from 0 to 1.

    The baseline is the best constant by `baseline_loss`, or else by the task's own loss. A metric of the
    decisions, which depends on the threshold, has `rates`: the shares from which its interval is built.

    The few rows of a rare class can all be alike by luck, and then the losses show too little variance. So
    a metric that rests on them has at least `least_variance` times the variance of a share of those rows.
    """

    name: str
    label: str
    losses: Callable[[HeldOut, Floats], Floats]
    show: Callable[[float], float] = float
    share: bool = False
    baseline_loss: Loss | None = None
    rates: Callable[[HeldOut, Floats], Rates | None] | None = None
    least_variance: float = 0.0

    @property
    def higher_is_better(self) -> bool:
        return self.show(0.0) > self.show(1.0)

    def applies(self, held: HeldOut, predicted: Floats) -> bool:
        """Where every row goes to review, there are no decisions to score."""
        return self.rates is None or not held.decide(predicted)[1].all()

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


def _complement(loss: float) -> float:
    return 1 - loss


def _of_rates(name: str, rates_of: Callable[[HeldOut, Floats], Rates]) -> Metric:
    def losses(held: HeldOut, probabilities: Floats) -> Floats:
        return rates_of(held, probabilities).losses(held)

    return Metric(name, name.replace("_", " "), losses, _complement, share=True, rates=rates_of)


_REGRESSION = (
    Metric("rmse", "RMSE", _squared_errors, lambda loss: float(np.sqrt(loss)), baseline_loss=SquaredError()),
    Metric("mae", "MAE", _by(AbsoluteError()), baseline_loss=AbsoluteError()),
    Metric("mse", "MSE", _squared_errors, baseline_loss=SquaredError()),
    Metric("r2", "R²", _unexplained, _complement, baseline_loss=SquaredError()),
)
# Each is the mean of the study's own loss, under the name that the loss gives.
_OF_THE_LOSS = tuple(
    Metric(name, label, lambda held, predicted: held.loss._row_losses(held.y, predicted))
    for name, label in (("deviance", "deviance"), ("pinball", "pinball loss"), ("loss", "loss"))
)
_CLASSIFICATION = (
    Metric("log_loss", "log loss", lambda held, probabilities: log_losses(held.y, probabilities)),
    Metric("auc", "AUC", ranking.auc_losses, _complement, share=True, least_variance=1 / 3),
    Metric("brier", "Brier score", _brier),
    _of_rates("accuracy", rates.accuracy),
    _of_rates("balanced_accuracy", rates.balanced_accuracy),
    Metric("f1", "F1", rates.f1_losses, _complement, share=True, rates=rates.f1, least_variance=1.0),
    Metric(
        "average_precision",
        "average precision",
        ranking.average_precision_losses,
        _complement,
        share=True,
        least_variance=1.0,
    ),
)
# Reported, but never used to choose: a model can score perfectly on either by giving up the other.
PRECISION, RECALL = _of_rates("precision", rates.precision), _of_rates("recall", rates.recall)
METRICS = {metric.name: metric for metric in (*_REGRESSION, *_OF_THE_LOSS, *_CLASSIFICATION)}
_SPELLINGS = {"logloss": "log_loss", "roc_auc": "auc", "r^2": "r2", "r²": "r2", "brier_score": "brier"}
_SPELLINGS |= {"pr_auc": "average_precision", "f1_score": "f1"}


def metrics_for(task: Task) -> tuple[Metric, ...]:
    """A task's metrics, the default first."""
    if task.is_classification:
        return _CLASSIFICATION
    own = METRICS[task.loss._metric_name]
    return (own, *(metric for metric in _REGRESSION if metric is not own and task.loss.n_outputs == 1))


def find_metric(name: str | None, task: Task) -> Metric:
    if name is None:
        return metrics_for(task)[0]
    key = name.casefold().replace("-", "_").replace(" ", "_")
    key, fitting = _SPELLINGS.get(key, key), [metric.name for metric in metrics_for(task)]
    if key in (PRECISION.name, RECALL.name) and task.is_classification:
        raise InputError(
            f"{name!r} is always reported, but cannot choose a model: the threshold moves it at will. "
            f"Choose 'f1' or 'average_precision', and set the threshold with {keyword('cost', ...)}."
        )
    if key not in METRICS:
        raise InputError(f"There is no metric {name!r}. {suggestion(name, fitting)}")
    if key not in fitting and task.is_regression and METRICS[key] not in _CLASSIFICATION:
        raise InputError(
            f"The metric {name!r} does not go with {task.loss._label}. Choose from {listing(fitting)}, or "
            f"see {keyword('loss', ...)} and {keyword('quantiles', ...)}."
        )
    if key not in fitting:
        raise InputError(
            f"The metric {name!r} does not fit a {task.name} task. Choose from {listing(fitting)}."
        )
    return METRICS[key]
