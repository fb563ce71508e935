"""The three families as a study sets them up, and how a user's settings reach them."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from sklearn.base import clone

from glassfit.runtime.errors import InputError, suggestion
from glassfit.study.options import FAMILIES
from glassfit.study.selection.candidates import Candidate

_HOMES = {
    "linear": ("linear", "Linear"),
    "boosting": ("boosting", "Boosting"),
    "kernel": ("kernel_ridge", "KernelRidge"),
}
_EXACT_KERNEL_ROWS = 2_000
_OWN_FLAGS = {"random_state": "--seed", "n_jobs": "--n-jobs", "categorical_features": "--categorical"}


def default_estimator(family: str, task: str, n_rows: int, seed: int) -> Any:
    module, stem = _HOMES[family]
    kind = "Regressor" if task == "regression" else "Classifier"
    estimator = getattr(import_module(f"glassfit.estimators.{module}"), stem + kind)(random_state=seed)
    if family == "linear":
        estimator.set_params(alpha="auto", **({} if task == "regression" else {"max_categories": 5_000}))
    if family == "kernel":
        estimator.set_params(gamma="search", alpha="auto", n_centers=_centre_count(n_rows))
    return estimator


def _centre_count(n_rows: int) -> int | None:
    return None if n_rows <= _EXACT_KERNEL_ROWS else 1000 if n_rows <= 20_000 else 500


def family_candidates(
    families: Sequence[str], settings: Mapping[str, Any], task: str, n_rows: int, seed: int
) -> list[Candidate]:
    estimators = {family: default_estimator(family, task, n_rows, seed) for family in families}
    own: dict[str, dict[str, Any]] = {family: {} for family in families}
    for key, value in settings.items():
        name, takers = _takers(str(key), value, estimators)
        for family in takers:
            own[family][name] = value
    _withdraw_idle(own, estimators)
    candidates = []
    for family, estimator in estimators.items():
        if "C" in own[family] and family == "linear":
            estimator.set_params(alpha=None)  # the user's penalty takes the place of the search
        estimator.set_params(**own[family])
        centres = getattr(estimator, "n_centers", None)
        note = f"approximated by up to {centres:,} centres" if centres and centres < n_rows else ""
        candidates.append(Candidate(family, estimator, note))
    return candidates


def _takers(key: str, value: Any, estimators: dict[str, Any]) -> tuple[str, list[str]]:
    """A setting's name and the families that accept it. `boosting.tol` is for that family alone."""
    family, _, name = key.rpartition(".")
    if family and family not in estimators:
        cause = "--model leaves that out" if family in FAMILIES else "there is no such family"
        raise InputError(f"The setting {key!r} is for {family!r}, but {cause}.")
    if name in _OWN_FLAGS:
        raise InputError(f"{name} is not a setting here: use {_OWN_FLAGS[name]}.")
    asked = {family: estimators[family]} if family else estimators
    having = [family for family, estimator in asked.items() if name in estimator.get_params()]
    if not having:
        known = {known for estimator in asked.values() for known in estimator.get_params()} - set(_OWN_FLAGS)
        raise InputError(
            f"There is no setting {name!r} for {' or '.join(asked)}. {suggestion(name, sorted(known))}"
        )
    takers, refusals = [], []
    for family in having:
        try:
            clone(estimators[family]).set_params(**{name: value})._check_parameters()
            takers.append(family)
        except InputError as error:
            refusals.append(f"For {family}, {error}")
    if not takers:
        raise InputError(" ".join(refusals))
    return name, takers


def _withdraw_idle(own: dict[str, dict[str, Any]], estimators: dict[str, Any]) -> None:
    """`learning_rate` is meant for boosting, not for an exact linear solve that would only warn of it."""
    idle = {
        family: clone(estimator).set_params(**own[family])._unused_parameters()
        for family, estimator in estimators.items()
    }
    working = {name for family, settings in own.items() for name in settings if name not in idle[family]}
    for family, settings in own.items():
        for name in working & idle[family].keys():
            settings.pop(name, None)


def shape_of(model: Any) -> dict[str, Any]:
    """What makes a fitted model large, and what it minimised."""
    shape: dict[str, Any] = dict.fromkeys(("trees", "mean_depth", "support_vectors", "objective"))
    if (trace := getattr(model, "trace_", None)) is None:
        return shape
    shape["objective"] = trace.loss.get("name")
    if "depth" in trace.history:
        kept = (trace.history["step"] > 0) & (trace.history["step"] <= trace.best_step)
        shape["trees"] = int(model.model_.n_trees)
        shape["mean_depth"] = float(trace.history["depth"][kept].mean()) if kept.any() else 0.0
    if hasattr(model, "support_"):
        shape["support_vectors"] = len(model.support_)
    return shape


def family_for(names: Sequence[str], task: str) -> str:
    """Boosting, unless only another family has all of these settings."""
    for family in ("boosting", "linear", "kernel"):
        known = default_estimator(family, task, 0, 0).get_params()
        if all(name.removeprefix(f"{family}.") in known for name in names):
            return family
    return "boosting"
