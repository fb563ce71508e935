"""How a user's settings reach the families that a study compares."""

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import clone

from glassfit.estimators.families import BOOSTING, FAMILIES
from glassfit.estimators.objective import LOSS_RULES
from glassfit.estimators.task import Task
from glassfit.runtime.errors import InputError, suggestion
from glassfit.runtime.keywords import keyword
from glassfit.study.data.objective import loss_of
from glassfit.study.selection.candidates import Candidate, reseeded

_OWN_OPTIONS = {
    "random_state": "seed",
    "n_jobs": "n_jobs",
    "categorical_features": "categorical",
    "text_features": "text",
}


def family_candidates(
    families: Sequence[str], settings: Mapping[str, Any], task: Task, n_rows: int, seed: int
) -> list[Candidate]:
    estimators = {name: reseeded(FAMILIES[name].default_estimator(task, n_rows), seed) for name in families}
    own: dict[str, dict[str, Any]] = {family: {} for family in families}
    loss, sitting_out = loss_of(settings) if task.is_regression else None, {}
    if loss is not None:
        for name, estimator in estimators.items():
            if FAMILIES[name].minimises(loss):
                own[name] = {
                    key: settings[key]
                    for key in LOSS_RULES
                    if key in settings and key in estimator.get_params()
                }
            else:
                sitting_out[name] = f"The {name} family cannot minimise the {loss._label}."
        settings = {key: value for key, value in settings.items() if key not in LOSS_RULES}
    for key, value in settings.items():
        name, accepting = _accepting_families(str(key), value, estimators)
        for family in accepting:
            own[family][name] = value
    _drop_unused(own, estimators)
    for name, estimator in estimators.items():
        FAMILIES[name].configure(estimator, own[name])
    return [
        Candidate(name, each, FAMILIES[name].note(each, n_rows), sits_out=sitting_out.get(name, ""))
        for name, each in estimators.items()
    ]


def _configured(family: str, estimator: Any, settings: Mapping[str, Any]) -> Any:
    FAMILIES[family].configure(copy := clone(estimator), settings)
    return copy


def _accepting_families(key: str, value: Any, estimators: dict[str, Any]) -> tuple[str, list[str]]:
    """A setting's name and the families that accept it. `boosting.tol` is for that family alone."""
    family, _, name = key.rpartition(".")
    if family and family not in estimators:
        cause = f"{keyword('model')} leaves that out" if family in FAMILIES else "there is no such family"
        raise InputError(f"The setting {key!r} is for {family!r}, but {cause}.")
    if name in _OWN_OPTIONS:
        raise InputError(f"{name} is not a setting here: use {keyword(_OWN_OPTIONS[name], ...)}.")
    asked = {family: estimators[family]} if family else estimators
    having = [family for family, estimator in asked.items() if name in estimator.get_params()]
    if not having:
        known = {known for estimator in asked.values() for known in estimator.get_params()} - set(
            _OWN_OPTIONS
        )
        raise InputError(
            f"There is no setting {name!r} for {' or '.join(asked)}. {suggestion(name, sorted(known))}"
        )
    accepting, refusals = [], []
    for family in having:
        try:
            _configured(family, estimators[family], {name: value})._check_parameters()
            accepting.append(family)
        except InputError as error:
            refusals.append(f"For {family}, {error}")
    if not accepting:
        raise InputError(" ".join(refusals))
    return name, accepting


def _drop_unused(own: dict[str, dict[str, Any]], estimators: dict[str, Any]) -> None:
    """`learning_rate` is meant for boosting, not for an exact linear solve that would only warn of it."""
    unused = {
        family: _configured(family, estimator, own[family])._unused_parameters()
        for family, estimator in estimators.items()
    }
    working = {name for family, settings in own.items() for name in settings if name not in unused[family]}
    for family, settings in own.items():
        for name in working & unused[family].keys():
            settings.pop(name, None)


def family_for(names: Sequence[str], task: Task) -> str:
    """Boosting, unless only another family has all of these settings."""
    for family in (BOOSTING, *FAMILIES.values()):
        known = family.default_estimator(task, 0).get_params()
        if all(name.removeprefix(f"{family.name}.") in known for name in names):
            return family.name
    return BOOSTING.name
