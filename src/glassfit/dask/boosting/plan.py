"""Which of boosting's options a cluster has, and how it fills in those left open."""

from dataclasses import replace
from typing import Any

from glassfit.engines.boosting.defaults import Plan, make_plan
from glassfit.engines.boosting.problem import Problem
from glassfit.estimators.boosting_base import Boosting
from glassfit.losses.classification import BinaryLogLoss, MultinomialLogLoss
from glassfit.losses.regression import Gamma, Poisson, SquaredError
from glassfit.runtime.errors import InputError, listing
from glassfit.trace.record import Choice

# Sums alone give these losses' starting constant and leaves.
_LOSSES = (SquaredError, Poisson, Gamma, BinaryLogLoss, MultinomialLogLoss)
_LOSS_NAMES = list(dict.fromkeys(loss.name for loss in _LOSSES))
_STOPPING = ("validation_fraction", "n_iter_no_change", "tol", "refit")
_FEWEST_TO_VALIDATE, _LARGE_TABLE, _ENOUGH_TO_VALIDATE = 100, 100_000, 500_000


def refuse_lacking(estimator: Boosting) -> None:
    loss = estimator.loss
    if not (loss in _LOSS_NAMES if isinstance(loss, str) else type(loss) in _LOSSES):
        shown = repr(loss) if isinstance(loss, str) else type(loss).__name__
        raise InputError(f"loss={shown} is not available on a cluster, which has {listing(_LOSS_NAMES)}.")
    for name in ("derived_features", "vector_leaves"):
        if estimator._given().get(name):
            raise InputError(f"{name}=True is not available on a cluster. Leave it out.")


def plan_fit(estimator: Boosting, sample: Problem, n_rows: int, has_validation: bool) -> Plan:
    given = estimator._given()
    if estimator.preset == "plain":
        return make_plan(sample, "plain", given, has_validation)
    offers = {
        name: offer for name, offer in _automatic(given, n_rows, has_validation).items() if name not in given
    }
    plan = make_plan(
        sample, "plain", {name: value for name, (value, _) in offers.items()} | given, has_validation
    )
    preset = Choice("preset", "cluster", "a cluster has no derived features, vector leaves or temperature")
    return replace(plan, choices=(preset, *(Choice(name, *offer) for name, offer in offers.items())))


def _automatic(given: dict[str, Any], n_rows: int, has_validation: bool) -> dict[str, tuple[Any, str]]:
    """Each stage costs round trips, so these settings aim at a few hundred stages."""
    asked = has_validation or any(given.get(name) for name in _STOPPING)
    stops = given.get(
        "early_stopping", asked or ("n_estimators" not in given and n_rows >= _FEWEST_TO_VALIDATE)
    )
    large, by_size = n_rows >= _LARGE_TABLE, "for this many rows"
    offers: dict[str, tuple[Any, str]] = {
        "early_stopping": (
            stops,
            "validation decides the number of stages" if stops else "the stages are fixed",
        ),
        "n_estimators": (1000, "an upper limit") if stops else (100, "the usual number"),
        "learning_rate": (0.1, "each stage costs round trips, so there should be few"),
        "max_leaf_nodes": (127 if n_rows >= 10 * _LARGE_TABLE else 63 if large else 31, by_size),
        "min_samples_leaf": (max(1, min(20, n_rows // 50)), by_size),
        "l2_regularization": (1.0, "it steadies small leaves"),
        "subsample": (0.8 if n_rows >= _FEWEST_TO_VALIDATE else 1.0, by_size),
    }
    if stops:
        offers["n_iter_no_change"] = 20, "for this rate"
    if stops and not has_validation:
        offers["validation_fraction"] = min(0.1 if large else 0.2, _ENOUGH_TO_VALIDATE / n_rows), by_size
        offers["refit"] = not large, "the held-out rows would add little" if large else "every row counts"
    return offers
