"""How each preset fills in the settings that the user left open."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from glassfit.engines.boosting.early_stopping import decide_stopping
from glassfit.engines.boosting.problem import BoostingProblem
from glassfit.engines.boosting.settings import BoostingSettings, Stopping
from glassfit.losses.choosing import is_built_in
from glassfit.losses.regression import Poisson
from glassfit.trace.record import Choice

Offer = tuple[Any, str]  # a value and the reason for it

_FEWEST_TO_RANDOMISE = 100
_FEWEST_TO_SCOUT = 200
_FEWEST_FOR_ONE_PILOT = 3000
_FEWEST_FOR_TWO_FOLDS, _FEWEST_FOR_ONE_FOLD = 10_000, 60_000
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


@dataclass(frozen=True)
class Plan:
    """Everything that a fit will do. Without `stopping`, no rows are held out.

    `scouted` names the settings that trial fits may still change. A fall in loss below `noticeable`
    means nothing to them.
    """

    settings: BoostingSettings
    stopping: Stopping | None
    validation_fraction: float
    n_folds: int
    n_pilots: int
    refit: bool
    derived_features: bool
    choices: tuple[Choice, ...]
    scouted: frozenset[str]
    noticeable: float


def make_plan(problem: BoostingProblem, preset: str, given: dict[str, Any], has_validation: bool) -> Plan:
    """`given` holds the parameters that the user set."""
    n_rows, automatic = len(problem.rows.target), preset == "auto"
    stopping = decide_stopping(preset, given, n_rows, has_validation)
    stops = stopping[0]
    if automatic:
        offers = tree_offers(problem, n_rows, given) | _schedule_offers(problem, given, stops)
    else:
        offers = {name: (value, "the plain preset's value") for name, value in _PLAIN.items()}
    offers = {"early_stopping": stopping} | offers
    value = {name: offer for name, (offer, _) in offers.items()} | given

    scouted = (
        {"learning_rate", "max_leaf_nodes", "n_iter_no_change"} - given.keys()
        if automatic and stops
        else set()
    )
    if value["derived_features"] and (stops or "derived_features" in given):
        scouted.add("derived_features")
    idle = ["validation_fraction", "n_folds", "refit"] * (has_validation or not stops)
    idle += ["n_iter_no_change", "tol"] * (not stops) + ["vector_leaves"] * (problem.n_classes <= 2)
    return Plan(
        settings=BoostingSettings(
            **{field.name: value[field.name] for field in fields(BoostingSettings) if field.name in value}
        ),
        stopping=Stopping(value["n_iter_no_change"], value["tol"]) if stops else None,
        validation_fraction=value["validation_fraction"],
        n_folds=min(value.get("n_folds", 1), int(1 / value["validation_fraction"])),
        n_pilots=3 if n_rows < _FEWEST_FOR_ONE_PILOT else 1,
        refit=stops and value["refit"] and not has_validation,
        derived_features=value["derived_features"],
        choices=tuple(Choice(name, *offer) for name, offer in offers.items() if name not in (*given, *idle)),
        scouted=frozenset(scouted if n_rows >= _FEWEST_TO_SCOUT else ()),
        noticeable=offers["tol"][0],
    )


def tree_offers(problem: BoostingProblem, n_rows: int, given: dict[str, Any]) -> dict[str, Offer]:
    n_columns = problem.rows.values.shape[1]
    size = f"for {n_rows:,} rows"
    offers: dict[str, Offer] = {
        "max_leaf_nodes": (31 if n_rows < 60_000 else 63 if n_rows < 150_000 else 127, size),
        "min_samples_leaf": (max(1, min(_leaf_rows(problem), n_rows // 30), min(20, n_rows // 4000)), size),
        "max_bins": (63 if n_columns > 100 and n_rows < 20_000 else 255, f"{size} and {n_columns:,} columns"),
    }
    if problem.columns.directions.any():
        offers["vector_leaves"] = False, "a constraint needs a tree for each class"
    else:
        offers["vector_leaves"] = (
            problem.n_classes > 2,
            "one tree for all classes is quicker and generalises better",
        )
    if n_rows < _FEWEST_TO_RANDOMISE:
        textbook = {
            "l2_regularization": 0.0,
            "subsample": 1.0,
            "max_features": 1.0,
            "derived_features": False,
        }
        return offers | {
            name: (value, f"{n_rows} rows are too few for more") for name, value in textbook.items()
        }
    if "max_features" not in given:
        offers["thin_trees"] = True, "each tree sees 2.5 sqrt(n) of n features, or 35% if that is more"
    return offers | {
        "l2_regularization": (float(f"{1.5 * _hessian_unit(problem):.2g}"), "it steadies small leaves"),
        "subsample": (0.98, "leaving out a few rows lets trees find a way into an exactly balanced design"),
        "random_thresholds": (2, "random cuts give smoother fits"),
        "split_noise": (1.0, "each feature's gain is scaled at random, so that near ties take turns"),
        "derived_features": (True, "parts of dates, statistics of categories, and what trials show to help"),
    }


def _leaf_rows(problem: BoostingProblem) -> int:
    """Five; or for a quantile, as many as put five on its thinner side."""
    quantile = getattr(problem.loss, "quantile", None)
    return 5 if quantile is None else round(5 / min(quantile, 1 - quantile))


def _hessian_unit(problem: BoostingProblem) -> float:
    """Below 1 where rows' hessians are small by nature, so that a penalty must be too."""
    if isinstance(problem.loss, Poisson):
        return min(1.0, float(problem.rows.target.sum()) / max(1, int(np.count_nonzero(problem.rows.target))))
    return min(1.0, 4 / max(problem.n_classes, 1)) if is_built_in(problem.loss) else 0.0


def patience_for(rate: float) -> Offer:
    return max(10, min(200, round(3 / rate))), f"for a rate of {rate:g}"


def _schedule_offers(problem: BoostingProblem, given: dict[str, Any], stops: bool) -> dict[str, Offer]:
    n_rows = len(problem.rows.target)
    if stops:
        n_stages, rate = (2500, "an upper limit"), (0.06, f"for {n_rows:,} rows")
    else:
        n_stages = 100, "nothing is held out to choose by"
        count = given.get("n_estimators", 100)
        rate = round(min(0.3, max(0.02, 1 / count**0.5)), 3), f"for {count:,} stages"
    fraction = 0.2 if n_rows < 200_000 else max(0.05, round(40_000 / n_rows, 2))
    n_folds = 4 if n_rows < _FEWEST_FOR_TWO_FOLDS else 2 if n_rows < _FEWEST_FOR_ONE_FOLD else 1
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
    some = rows.target[:: len(rows.target) // 10_000 + 1]
    raw = np.tile(loss.best_constant(rows.target, rows.weight), (len(some), 1))
    return abs(loss.mean(some, raw if loss.n_outputs > 1 else raw[:, 0]))
