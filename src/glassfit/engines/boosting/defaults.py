"""How each preset fills in the settings that the user left open."""

from dataclasses import dataclass, fields, replace
from typing import Any

from glassfit.engines.boosting.problem import Problem
from glassfit.engines.boosting.settings import Settings, Stopping
from glassfit.trace.record import Choice

_FEWEST_TO_VALIDATE = 30


@dataclass(frozen=True)
class Plan:
    """Everything that a fit will do. Without `stopping`, no rows are held out."""

    settings: Settings
    stopping: Stopping | None
    validation_fraction: float
    n_folds: int
    refit: bool
    derived_features: bool
    fit_temperature: bool
    choices: tuple[Choice, ...]


def make_plan(problem: Problem, preset: str, given: dict[str, Any], has_validation: bool) -> Plan:
    """`given` holds the parameters that the user set."""
    asked = (
        "n_iter_no_change" in given
        or "validation_fraction" in given
        or given.get("tol")
        or given.get("refit")
    )
    offers = (
        _plain(bool(asked)) if preset == "plain" else _automatic(problem, given, bool(asked), has_validation)
    )
    value = {name: offer for name, (offer, _) in offers.items()} | given
    stops = value["early_stopping"]
    idle = () if stops else ("n_iter_no_change", "validation_fraction", "n_folds", "refit")
    idle += ("validation_fraction", "n_folds", "refit") if has_validation else ()
    idle += () if problem.n_classes > 2 else ("vector_leaves",)
    return Plan(
        settings=replace(Settings(), **{f.name: value[f.name] for f in fields(Settings) if f.name in value}),
        stopping=Stopping(value["n_iter_no_change"], value.get("tol", 0.0)) if stops else None,
        validation_fraction=value["validation_fraction"],
        n_folds=value.get("n_folds", 1),
        refit=stops and value["refit"] and not has_validation,
        derived_features=value["derived_features"],
        fit_temperature=preset == "auto" and problem.n_classes > 0 and problem.rows.margin is None,
        choices=tuple(Choice(name, *offer) for name, offer in offers.items() if name not in (*given, *idle)),
    )


def _plain(asked_to_stop: bool) -> dict[str, tuple[Any, str]]:
    usual = {
        name: getattr(Settings(), name)
        for name in (
            "n_estimators",
            "learning_rate",
            "max_leaf_nodes",
            "min_samples_leaf",
            "l2_regularization",
            "subsample",
            "max_features",
        )
    }
    usual |= {"derived_features": False, "n_iter_no_change": 10, "validation_fraction": 0.1, "refit": False}
    offers = {name: (value, "the plain preset's value") for name, value in usual.items()}
    why = "a parameter of early stopping was set" if asked_to_stop else "the plain preset's value"
    return offers | {"early_stopping": (asked_to_stop, why)}


def _automatic(
    problem: Problem, given: dict[str, Any], asked_to_stop: bool, has_validation: bool
) -> dict[str, tuple[Any, str]]:
    n_rows = len(problem.rows.target)
    stops = given.get(
        "early_stopping",
        asked_to_stop or has_validation or ("n_estimators" not in given and n_rows >= _FEWEST_TO_VALIDATE),
    )
    small = n_rows < 100
    return {
        "early_stopping": (stops, "validation decides the number of stages"),
        "n_estimators": (2000 if stops else 100, "an upper limit"),
        "learning_rate": (0.05 if stops else 0.1, "for this many rows"),
        "max_leaf_nodes": (31, "for this many rows"),
        "min_samples_leaf": (max(1, min(10, n_rows // 50)), "for this many rows"),
        "l2_regularization": (0.0 if small else 1.0, "for this many rows"),
        "subsample": (1.0 if small else 0.8, "for this many rows"),
        "max_features": (1.0, "for this many rows"),
        "vector_leaves": (problem.n_classes > 2 and not problem.columns.directions.any(), "many classes"),
        "derived_features": (not small, "for this many rows"),
        "n_iter_no_change": (50, "for this rate"),
        "validation_fraction": (0.2, "for this many rows"),
        "n_folds": (1, "for this many rows"),
        "refit": (True, "so that the model learns from every row"),
    }
