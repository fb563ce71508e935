"""The `warm_start` parameter: what an estimator keeps for its next fit, and what it refuses to change."""

from dataclasses import replace
from typing import Any

from glassfit.engines.boosting.auto.defaults import Plan
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.warm_start import Earlier, Inherited
from glassfit.estimators.base import EXPOSURE_KEY
from glassfit.estimators.training import Training, vector_digest
from glassfit.losses.base import Loss
from glassfit.runtime.errors import InputError
from glassfit.trace.finding import Finding
from glassfit.trace.record import Choice, Trace

# The stored trees would not obey a change of these.
_FIXED = ("monotonic_cst", "interaction_cst", "categorical_features", "text_features")
_OF_NO_EFFECT = ("n_estimators", "warm_start", "n_jobs", "random_state")  # on a stage, once the seed is known
_REMEDY = "Set warm_start=False to start again."


def margin_digest(training: Training) -> str | None:
    return None if training.metadata.offset is None else vector_digest(training.metadata.offset)


def earlier_fit(forest: Forest, trace: Trace, training: Training, loss: Loss, now: dict[str, Any]) -> Earlier:
    """`now` has the parameters as a trace records them."""
    for name in _FIXED:
        if trace.settings.get(name, "auto" if name == "text_features" else None) != now[name]:
            raise InputError(f"warm_start cannot change {name}. {_REMEDY}")
    quantiles = getattr(trace.details.get("loss"), "quantiles", ())
    if loss.link != forest.link or getattr(loss, "quantiles", ()) != quantiles:
        raise InputError(
            f"warm_start cannot change what the raw score means: {trace.loss['raw_score']}. {_REMEDY}"
        )
    had = {"an exposure": EXPOSURE_KEY in trace.fingerprint, "a base_margin": forest.fitted_with_margin}
    for (what, then), given in zip(
        had.items(), (training.metadata.exposure, training.metadata.offset), strict=True
    ):
        if then != (given is not None):
            raise InputError(f"warm_start needs {what} in both fits or in neither. {_REMEDY}")
    if now["n_estimators"] != "auto" and now["n_estimators"] < forest.n_stages:
        raise InputError(
            f"With warm_start, n_estimators counts all stages, but it is {now['n_estimators']:,} and the "
            f"model already has {forest.n_stages:,}."
        )
    inherited = Inherited.of(trace)
    if (trace.fingerprint, trace.details.get("base_margin")) != (
        training.fingerprint,
        margin_digest(training),
    ):
        inherited = Inherited(forest.n_stages, forest.n_stages, len(forest.derived))
    elif trace.seed != training.seed:
        inherited = inherited._replace(n_stages=forest.n_stages)
    return Earlier(forest, trace, inherited)


def plan_after(earlier: Earlier, plan: Plan, given: dict[str, Any]) -> Plan:
    """Leaves keep their width, and a number of stages that was left open counts from those of other rows."""
    forest, settings = earlier.forest, plan.settings
    if len(forest.base) > 1:
        settings = replace(settings, vector_leaves=forest.trees_per_stage == 1)
        if given.get("vector_leaves", settings.vector_leaves) != settings.vector_leaves:
            raise InputError(f"warm_start cannot change vector_leaves. {_REMEDY}")
    if "n_estimators" not in given:
        n_stages = max(earlier.inherited.n_foreign + settings.n_estimators, forest.n_stages)
        settings = replace(settings, n_estimators=n_stages)
    chosen = {"n_estimators": settings.n_estimators, "vector_leaves": settings.vector_leaves}
    choices = tuple(replace(each, value=chosen.get(each.name, each.value)) for each in plan.choices)
    return replace(plan, settings=settings, choices=choices)


def must_grow_again(earlier: Earlier, plan: Plan, now: dict[str, Any]) -> bool:
    """Whether only `n_estimators` was raised, but a setting follows from it: the automatic learning rate."""
    then = earlier.trace.settings
    unchanged = all(then.get(name, now[name]) == now[name] for name in now.keys() - _OF_NO_EFFECT)
    counted = "auto" not in (then["n_estimators"], now["n_estimators"])
    return unchanged and counted and not earlier.inherited.n_stages and not earlier.grew_by(plan.settings)


def kept_stages(earlier: Earlier | None) -> Choice:
    if earlier is None:
        reason = "the automatic learning_rate follows n_estimators, so all grew again; set it to keep them"
        return Choice("kept_stages", 0, reason)
    rows = "other rows" if earlier.inherited.n_foreign == earlier.forest.n_stages else "the same rows"
    return Choice("kept_stages", earlier.forest.n_stages, f"warm_start went on from a fit on {rows}")


def check_room(earlier: Earlier, plan: Plan) -> list[Finding]:
    """A finding if there are new rows, but no stage to learn from them."""
    n_stages = earlier.forest.n_stages
    if not earlier.inherited.n_foreign == plan.settings.n_estimators == n_stages:
        return []
    message = f"warm_start added no stage for these rows: the model already has n_estimators={n_stages:,}."
    return [
        Finding("unused-parameter", "warning", message, "Raise it.", evidence={"parameter": "warm_start"})
    ]
