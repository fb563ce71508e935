"""A regressor's `loss` parameter and those that go with it, for every family that takes one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glassfit.estimators import parameters as rule
from glassfit.estimators.training import Training
from glassfit.losses.base import Loss
from glassfit.losses.choosing import as_loss
from glassfit.losses.regression import REGRESSION_LOSSES, Quantile, SquaredError
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError
from glassfit.tables.targets import refuse_rows
from glassfit.trace.record import Choice

LOSS_RULES = {
    "loss": rule.named_in(REGRESSION_LOSSES),
    "quantile": rule.PROPER_SHARE | rule.RISING_SHARES | rule.NONE,
    "huber_delta": rule.POSITIVE | rule.AUTO,
    "power": rule.TWEEDIE_POWER,
}


def loss_named_by(parameters: Mapping[str, Any]) -> Any:
    """The `loss` parameter. A list of quantiles can mean only one loss, which it therefore need not name."""
    implied = parameters["loss"] == SquaredError.name and np.ndim(parameters["quantile"])
    return Quantile.name if implied else parameters["loss"]


def make_loss(parameters: Mapping[str, Any], training: Training) -> tuple[Loss, tuple[Choice, ...]]:
    given = loss_named_by(parameters)
    if isinstance(given, str):
        rates = training.metadata.per_unit()
        loss, chosen = REGRESSION_LOSSES[given]._from_parameters(parameters, rates.target, rates.weight)
        return loss, tuple(Choice(name, *choice) for name, choice in chosen.items())
    loss = as_loss(given)
    if loss.n_outputs != 1 and loss.link != "sort":
        raise InputError(f"A regressor needs a loss with one output, not {loss.n_outputs}.")
    return loss, ()


def unused_loss_parameters(parameters: Mapping[str, Any]) -> dict[str, str]:
    others = (kind for kind in REGRESSION_LOSSES.values() if loss_named_by(parameters) != kind.name)
    return {name: f"unless loss={kind.name!r}" for kind in others for name in kind._parameter_names}


def default_score(y: Any, predicted: Floats, weight: Any, quantiles: tuple[float, ...]) -> float:
    """R squared; for a list of quantiles, the mean share of a constant's pinball loss that each saves."""
    from sklearn.metrics import d2_pinball_score, r2_score

    if not quantiles:
        return float(r2_score(y, predicted, sample_weight=weight))
    columns = zip(quantiles, predicted.T, strict=True)
    return float(np.mean([d2_pinball_score(y, own, sample_weight=weight, alpha=q) for q, own in columns]))


def check_domain(loss: Loss, target: Floats, rows: Ints | None) -> None:
    what = f"The {loss.name} loss needs a target that is {loss.domain}, but it is not"
    refuse_rows(~np.asarray(loss.accepts(target), bool), what, rows, target)
