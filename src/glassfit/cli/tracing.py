"""The result of `glassfit trace`, as one dict that is printed as JSON or drawn on the screen."""

import re
from typing import Any, cast

import numpy as np
import polars as pl

from glassfit.cli import console
from glassfit.cli.trace_data import ReplayData
from glassfit.estimators.base import Estimator
from glassfit.estimators.blend import Blend, members_of, traced_member
from glassfit.estimators.families import BOOSTING, KERNEL_RIDGE, LINEAR
from glassfit.inspection.replay.steps import first_steps, replay
from glassfit.runtime.arrays import Ints
from glassfit.runtime.errors import InputError, listing

_FEW_ROWS = 10
_TRACE_FACTS = ("solver", "n_rows", "best_step", "stop_reason", "stop_message", "loss", "choices", "findings")


def overview(model: Estimator) -> dict[str, Any]:
    facts = {name: getattr(model.trace_, name) for name in _TRACE_FACTS}
    if isinstance(model, Blend):
        facts["weights"] = model.weights_
        facts["members"] = {name: overview(member) for name, member in members_of(model).items()}
    if model._family is KERNEL_RIDGE and hasattr(model, "feature_importances_"):
        facts["feature_importances"] = dict(
            zip(model.schema_.names, model.feature_importances_.tolist(), strict=True)
        )
    return {"model": type(model).__name__, **facts, "steps": model.trace_.steps}


def asked_for(model: Estimator, member: str | None, replays: bool) -> Estimator:
    """The model or its member. A blend has no arithmetic of its own, so a replay is always of a member."""
    members = members_of(model)
    if member in members:
        return cast(Estimator, members[member])
    if member is not None:
        own = f"its members are {listing(members)}" if isinstance(model, Blend) else "the model is no blend"
        raise InputError(f"--member asks for {member!r}, but {own}.")
    if replays and isinstance(model, Blend):
        model = traced_member(model)
        console.notice(
            f"This is the blend's {model._family.name} member. --member picks from {listing(members)}."
        )
    return model


def further_flags(model: Estimator) -> str:
    if isinstance(model, Blend):
        return f"Add --member {traced_member(model)._family.name} for one member, or --json for every step."
    if not model._family.can_replay:
        return "Add --json for every step."
    return "Add --steps 1,2 for the arithmetic of those steps, or --json for every step."


def numbers_of(text: str, flag: str, last: int) -> list[int]:
    """The numbers in `1,3,10-12` or `5-last`. A range ends at `last` at the latest."""
    found: set[int] = set()
    for part in text.casefold().replace("all", "0-last").replace("last", str(last)).split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise InputError(f"{flag} must be numbers or ranges, such as 1,2 or 0-9, not {text!r}.")
        first = int(match[1])
        if first > last:
            raise InputError(f"{flag} asks for {first}, but the last is {last}.")
        found.update(range(first, min(int(match[2] or first), last) + 1))
    return sorted(found)


def _positions(text: str | None, training: ReplayData, few_rows: bool) -> Ints:
    """Where the table's rows that were asked for lie among the training rows."""
    if text is None:
        return np.arange(min(len(training.numbers), _FEW_ROWS) if few_rows else len(training.numbers))
    wanted = numbers_of(text, "--rows", training.n_table_rows - 1)
    positions = np.flatnonzero(np.isin(training.numbers, wanted))
    absent = listing(np.setdiff1d(wanted, training.numbers).tolist())
    if not len(positions):
        nearby = listing(np.sort(training.numbers)[:5].tolist())
        raise InputError(f"The model was not fitted on row {absent}: sealed or set aside. Try rows {nearby}.")
    if absent:
        console.notice(f"Left out, because the model was not fitted on them: rows {absent}.")
    return positions


def replayed(
    model: Any, training: ReplayData, steps: str | None, rows: str | None, h: float | None, few_rows: bool
) -> dict[str, Any]:
    family, best = model._family, model.trace_.best_step
    last = best if family is BOOSTING else int(model.trace_.history["step"][-1])
    chosen = first_steps(model) if steps is None else numbers_of(steps, "--steps", last)
    fit = {"model": model, "X": training.X, "y": training.y, "sample_weight": training.weight}
    fit |= {"base_margin": training.base_margin, "exposure": training.exposure, "h": h}
    result: dict[str, Any] = {}
    if training.groups is None or steps is not None or rows is not None:
        frame = replay(**fit, steps=chosen, rows=_positions(rows, training, few_rows))
        result["replay"] = frame.with_columns(row=pl.Series(training.numbers[frame["row"].to_numpy()]))
        if family is LINEAR:
            result["term_names"] = model.term_names_
        elif family is BOOSTING:
            result["rules"] = {step: model.rules(step) for step in chosen if 0 < step <= best}
    if training.groups is not None:
        counts = replay(**fit, groups=training.groups)
        result["groups"] = counts if steps is None else counts.filter(pl.col("step").is_in(chosen))
        result["missed"] = counts.group_by("group", maintain_order=True).agg(
            pl.col("rows").first(),
            fewest_sampled=pl.col("sampled").min(),
            mean_sampled=pl.col("sampled").mean(),
            missed_steps=pl.col("step").filter("missed"),
        )
    return result
