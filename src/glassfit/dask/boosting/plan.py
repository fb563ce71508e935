"""Which of boosting's options a cluster has, and how it fills in those left open."""

from dataclasses import replace
from typing import Any

from glassfit.engines.boosting.auto.defaults import Default, Plan, make_plan, patience_for, tree_defaults
from glassfit.engines.boosting.early_stopping import decide_stopping
from glassfit.engines.boosting.problem import BoostingProblem
from glassfit.estimators.boosting.base import Boosting
from glassfit.estimators.objective import loss_named_by
from glassfit.losses.choosing import is_built_in
from glassfit.losses.classification import BinaryLogLoss
from glassfit.losses.regression import REGRESSION_LOSSES
from glassfit.runtime.errors import InputError, listing
from glassfit.trace.record import Choice

_LACKING = ("derived_features", "vector_leaves")
_LOCAL = {"scoring": "loss", "warm_start": False, "interaction_cst": None}
_MIN_ROWS_TO_VALIDATE, _LARGE_TABLE, _ENOUGH_TO_VALIDATE = 100, 100_000, 500_000


def refuse_lacking(estimator: Boosting) -> None:
    parameters = estimator._parameters()
    loss = loss_named_by(parameters) if "quantile" in parameters else estimator.loss
    names = [*(name for name, kind in REGRESSION_LOSSES.items() if kind._fits_from_sums), BinaryLogLoss.name]
    if not (loss in names if isinstance(loss, str) else is_built_in(loss) and loss._fits_from_sums):
        shown = repr(loss) if isinstance(loss, str) else type(loss).__name__
        raise InputError(f"loss={shown} is not available on a cluster, which has {listing(names)}.")
    for name in _LACKING:
        if estimator._given().get(name):
            raise InputError(f"{name}=True is not available on a cluster. Leave it out.")
    for name, default in _LOCAL.items():
        if not (type(parameters[name]) is type(default) and parameters[name] == default):
            raise InputError(f"{name} is not available on a cluster. Leave it out.")


def plan_fit(estimator: Boosting, sample: BoostingProblem, n_rows: int, has_validation: bool) -> Plan:
    """The automatic preset grows the trees that one machine would, on a shorter schedule."""
    given = estimator._given()
    if estimator.preset != "auto":
        return make_plan(sample, estimator.preset, given, has_validation)
    defaults = tree_defaults(sample, n_rows, given) | _schedule_defaults(given, n_rows, has_validation)
    choices = [
        Choice(name, *default) for name, default in defaults.items() if name not in (*given, *_LACKING)
    ]
    plan = make_plan(sample, "plain", {each.name: each.value for each in choices} | given, has_validation)
    preset = Choice("preset", "cluster", "a cluster has no trial fits, derived features or vector leaves")
    return replace(plan, choices=(preset, *choices))


def _schedule_defaults(given: dict[str, Any], n_rows: int, has_validation: bool) -> dict[str, Default]:
    stops, _ = decide_stopping("auto", given, n_rows, has_validation, _MIN_ROWS_TO_VALIDATE)
    large = n_rows >= _LARGE_TABLE
    defaults: dict[str, Default] = {
        "early_stopping": (stops, "validation decides the stages" if stops else "the stages are fixed"),
        "n_estimators": (1000, "an upper limit") if stops else (100, "nothing is held out to choose by"),
        "learning_rate": (0.1, "each stage costs round trips, so there should be few"),
    }
    if stops:
        defaults["n_iter_no_change"] = patience_for(given.get("learning_rate", 0.1))
    if stops and not has_validation:
        fraction = min(0.1 if large else 0.2, _ENOUGH_TO_VALIDATE / n_rows)
        defaults["validation_fraction"] = fraction, f"for {n_rows:,} rows"
        defaults["refit"] = not large, "the held-out rows would add little" if large else "every row counts"
    return defaults
