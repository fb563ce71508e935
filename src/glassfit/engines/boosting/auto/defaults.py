"""How each preset fills in the settings that the user left open."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from glassfit.engines.boosting.early_stopping import decide_stopping
from glassfit.engines.boosting.problem import BoostingProblem
from glassfit.engines.boosting.settings import BoostingSettings, Stopping
from glassfit.losses.choosing import is_built_in
from glassfit.losses.regression import Poisson, Quantiles, Tweedie
from glassfit.trace.record import Choice

Default = tuple[Any, str]  # a value and the reason for it

_MIN_ROWS_TO_RANDOMISE = 100
_MIN_ROWS_FOR_TRIALS = 200
_MIN_ROWS_FOR_ONE_RUN = 3000
_MIN_ROWS_FOR_TWO_FOLDS, _MIN_ROWS_FOR_ONE_FOLD = 10_000, 60_000
_PLAIN = {
    name: getattr(BoostingSettings(), name)
    for name in (
        "n_estimators",
        "learning_rate",
        "max_leaf_nodes",
        "min_samples_leaf",
        "l2_regularization",
        "max_bins",
        "subsample",
        "max_features",
    )
} | {
    "derived_features": False,
    "n_iter_no_change": 10,
    "tol": 0.0,
    "validation_fraction": 0.1,
    "refit": False,
}
_LIGHTGBM = {"category_l2": 10.0, "min_samples_category": 100, "lightgbm_rules": True}
_PENALTIES = ("l1_regularization", "l2_regularization", "category_l2", "min_split_gain", "min_child_weight")


@dataclass(frozen=True)
class Plan:
    """Everything that a fit will do. Without `stopping`, no rows are held out.

    `tunable` names the settings that trial fits may still change, and `trial_tol` is their `tol`. With
    `refit`, `n_validation_runs` boosters with held-out rows run in step with the one that uses all rows.
    """

    settings: BoostingSettings
    stopping: Stopping | None
    validation_fraction: float
    n_folds: int
    n_validation_runs: int
    refit: bool
    derived_features: bool
    choices: tuple[Choice, ...]
    tunable: frozenset[str]
    trial_tol: float
    smoothing: float | None = None  # the user's, which takes the place of a search


def make_plan(problem: BoostingProblem, preset: str, given: dict[str, Any], has_validation: bool) -> Plan:
    """`given` holds the parameters that the user set."""
    n_rows, automatic = len(problem.rows.target), preset == "auto"
    stopping = decide_stopping(preset, given, n_rows, has_validation)
    stops = stopping[0]
    if automatic:
        defaults = tree_defaults(problem, n_rows, given) | _schedule_defaults(problem, given, stops)
    else:
        defaults = {name: (value, "the plain preset's value") for name, value in _PLAIN.items()}
    trial_tol = defaults["tol"][0]
    if preset == "lightgbm":
        defaults |= {name: (value, "as in LightGBM") for name, value in _LIGHTGBM.items()}
    defaults = {"early_stopping": stopping} | defaults
    value = {name: default for name, (default, _) in defaults.items()} | given
    smoothing = value.pop("smoothing", None)  # the trials set it, with the target's spread
    if "scoring" in given and "tol" not in given:
        defaults["tol"], value["tol"] = (0.0, "any rise in the score counts"), 0.0
    for name in (given if automatic else value).keys() & _PENALTIES:
        value[name] *= problem.penalty_factor
    value["penalty_factor"] = problem.penalty_factor

    tunable = (
        {"learning_rate", "max_leaf_nodes", "n_iter_no_change"} - given.keys()
        if automatic and stops
        else set()
    )
    if value["derived_features"] and (stops or "derived_features" in given):
        tunable.add("derived_features")
    has_band = problem.rows.margin is None or problem.earlier_base is not None  # a margin may have no width
    if automatic and stops and isinstance(problem.loss, Quantiles) and has_band:
        tunable.add("smoothing")
    unused = ["validation_fraction", "n_folds", "refit"] * (has_validation or not stops)
    unused += ["n_iter_no_change", "tol"] * (not stops) + ["vector_leaves"] * (problem.loss.n_outputs == 1)
    return Plan(
        settings=BoostingSettings(
            **{field.name: value[field.name] for field in fields(BoostingSettings) if field.name in value}
        ),
        stopping=Stopping(value["n_iter_no_change"], value["tol"]) if stops else None,
        validation_fraction=value["validation_fraction"],
        n_folds=min(value.get("n_folds", 1), int(1 / value["validation_fraction"])),
        n_validation_runs=3 if n_rows < _MIN_ROWS_FOR_ONE_RUN else 1,
        refit=stops and value["refit"] and not has_validation,
        derived_features=value["derived_features"],
        choices=tuple(Choice(name, *defaults[name]) for name in defaults if name not in (*given, *unused)),
        tunable=frozenset(tunable if n_rows >= _MIN_ROWS_FOR_TRIALS else ()),
        trial_tol=trial_tol,
        smoothing=smoothing,
    )


def tree_defaults(problem: BoostingProblem, n_rows: int, given: dict[str, Any]) -> dict[str, Default]:
    n_columns = problem.rows.values.shape[1]
    size = f"for {n_rows:,} rows"
    leaves = 31 if n_rows < 60_000 else 63 if n_rows < 150_000 else 127
    defaults: dict[str, Default] = {
        "max_leaf_nodes": (leaves // 2 if isinstance(problem.loss, Quantiles) else leaves, size),
        "min_samples_leaf": (max(1, min(_leaf_rows(problem), n_rows // 30), min(20, n_rows // 4000)), size),
        "max_bins": (63 if n_columns > 100 and n_rows < 20_000 else 255, f"{size} and {n_columns:,} columns"),
    }
    if problem.columns.directions.any():
        output = "class" if problem.n_classes else "quantile"
        defaults["vector_leaves"] = False, f"a constraint needs a tree for each {output}"
    else:
        outputs = "classes" if problem.n_classes else "quantiles"
        reason = f"one tree for all {outputs} is quicker and generalises better"
        defaults["vector_leaves"] = problem.loss.n_outputs > 1, reason
    if n_rows < _MIN_ROWS_TO_RANDOMISE:
        textbook = {
            "l2_regularization": 0.0,
            "subsample": 1.0,
            "max_features": 1.0,
            "derived_features": False,
        }
        return defaults | {
            name: (value, f"{n_rows} rows are too few for more") for name, value in textbook.items()
        }
    if "max_features" not in given:
        defaults["thin_trees"] = True, "each tree sees 2.5 sqrt(n) of n features, or 35% if that is more"
    return defaults | {
        "l2_regularization": (_default_l2(problem), "it steadies small leaves"),
        "subsample": (0.98, "leaving out a few rows lets trees find a way into an exactly balanced design"),
        "random_thresholds": (2, "random cuts give smoother fits"),
        "split_noise": (1.0, "each feature's gain is scaled at random, so that near ties take turns"),
        "derived_features": (True, "parts of dates, statistics of categories, and what trials show to help"),
    }


def _leaf_rows(problem: BoostingProblem) -> int:
    """The default `min_samples_leaf`: five, or enough to put five in a quantile's smaller tail. Several
    quantiles are smoothed, and need only one there."""
    if isinstance(loss := problem.loss, Quantiles):
        return max(5, round(1 / min(loss.quantiles[0], 1 - loss.quantiles[-1])))
    quantile = getattr(loss, "quantile", None)
    return 5 if quantile is None else round(5 / min(quantile, 1 - quantile))


def _default_l2(problem: BoostingProblem) -> float:
    l2 = 1.5 * _hessian_unit(problem)
    return l2 if isinstance(problem.loss, Tweedie) else float(f"{l2:.2g}")


def _hessian_unit(problem: BoostingProblem) -> float:
    """The scale of the default L2 penalty: below 1 where the loss's hessians are small."""
    rows = problem.rows
    if isinstance(problem.loss, Poisson | Tweedie):
        totals = rows.target if rows.exposure is None else rows.target * rows.exposure
        typical = float(totals.sum()) / max(1, int(np.count_nonzero(totals)))
        if isinstance(problem.loss, Poisson):
            return min(1.0, typical)
        mean = np.exp(problem.best_constant()[0])
        return float(typical * mean ** (1 - problem.loss.power))
    return min(1.0, 4 / max(problem.n_classes, 1)) if is_built_in(problem.loss) else 0.0


def patience_for(rate: float) -> Default:
    return max(10, min(200, round(3 / rate))), f"for a rate of {rate:g}"


def _schedule_defaults(problem: BoostingProblem, given: dict[str, Any], stops: bool) -> dict[str, Default]:
    n_rows = len(problem.rows.target)
    if stops:
        n_stages, rate = (2500, "an upper limit"), (0.06, f"for {n_rows:,} rows")
    else:
        n_stages = 100, "nothing is held out to choose by"
        count = given.get("n_estimators", 100)
        rate = round(min(0.3, max(0.02, 1 / count**0.5)), 3), f"for {count:,} stages"
    fraction = 0.2 if n_rows < 200_000 else max(0.05, round(40_000 / n_rows, 2))
    n_folds = 4 if n_rows < _MIN_ROWS_FOR_TWO_FOLDS else 2 if n_rows < _MIN_ROWS_FOR_ONE_FOLD else 1
    return {
        "n_estimators": n_stages,
        "learning_rate": rate,
        "n_iter_no_change": patience_for(given.get("learning_rate", rate[0])),
        "tol": (float(f"{1e-6 * _constant_loss(problem):.2g}"), "a millionth of a constant's loss"),
        "validation_fraction": (fraction, f"for {n_rows:,} rows"),
        "n_folds": (n_folds, "trials are judged on this many sets of held-out rows"),
        "refit": (True, "so that the model learns from every row"),
    }


def _constant_loss(problem: BoostingProblem) -> float:
    rows, loss = problem.rows, problem.loss
    some = slice(None, None, len(rows.target) // 10_000 + 1)
    y, exposure = rows.target[some], None if rows.exposure is None else rows.exposure[some]
    raw = np.tile(problem.best_constant(), (len(y), 1))
    return abs(loss.mean(y, raw if loss.n_outputs > 1 else raw[:, 0], exposure))
