"""The loss of a study of a number: the one that was asked for, or a hint at the one to try."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glassfit.estimators.objective import LOSS_RULES
from glassfit.losses.base import Loss
from glassfit.losses.choosing import as_loss, is_loss_like
from glassfit.losses.regression import REGRESSION_LOSSES
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError, suggestion
from glassfit.runtime.keywords import keyword

_DEFAULTS = {"quantile": None, "huber_delta": "auto", "power": 1.5}
_MANY_ZEROS = 0.1
_SKEWED, _LONG_TAIL = 0.5, 1.0


def names_regression_loss(settings: Mapping[str, Any]) -> bool:
    return LOSS_RULES["loss"].allows(settings.get("loss"))


def loss_of(settings: Mapping[str, Any]) -> Loss | None:
    """The loss that estimators' settings describe. A parameter that depends on the rows is a stand-in."""
    given = settings.get("loss")
    if given is None or is_loss_like(given):
        return given and as_loss(given)
    if not names_regression_loss(settings):
        known = [name.removesuffix("_error") for name in REGRESSION_LOSSES]
        raise InputError(f"There is no loss {given!r} for a number. {suggestion(str(given), known)}")
    parameters = _DEFAULTS | dict(settings)
    for name in _DEFAULTS:
        if not LOSS_RULES[name].allows(parameters[name]):
            raise InputError(f"{name} must be {LOSS_RULES[name].wanted}, not {parameters[name]!r}.")
    return REGRESSION_LOSSES[given]._from_parameters(parameters, np.array([0.0, 1.0]), None)[0]


def loss_hint(y: Floats, name: str) -> str | None:
    """For a target that is plainly a count, or zeros and a long tail, on which squared error misleads."""
    positive = y[y > 0]
    if y.min() < 0 or len(positive) < 2:
        return None
    starts_small = np.count_nonzero(np.isin([0, 1, 2], y)) > 1 and positive.min() <= 2
    if (y == y.round()).all() and starts_small and _skewness(y) > _SKEWED:
        kind, loss = "looks like a count", "poisson"
    elif len(positive) <= (1 - _MANY_ZEROS) * len(y) and _skewness(positive) > _LONG_TAIL:
        kind, loss = f"is 0 in {1 - len(positive) / len(y):.0%} of the rows and has a long tail", "tweedie"
    else:
        return None
    return f"{name!r} {kind}. Try {keyword('loss', loss)}, which suits that and never predicts below zero."


def _skewness(values: Floats) -> float:
    deviations = values / values.max() - np.mean(values / values.max())
    return float(np.mean(deviations**3) / max(np.mean(deviations**2) ** 1.5, 1e-300))
