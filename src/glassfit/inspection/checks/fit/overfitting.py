"""Overfitting: the training loss falls while the loss on other rows rises, or stays far above it."""

import numpy as np

from glassfit.inspection.checks.case import Case, Curve, NotRun
from glassfit.trace.finding import Finding

_RISE = 0.05
_REMEDY = (
    "Look at the split and for leakage first: are the two sets of rows alike, and does a column "
    "identify training rows? Then lower the capacity: stop earlier, or penalise more."
)


def check(case: Case) -> list[Finding]:
    if case.curve is not None and (findings := _rising(case.curve)):
        return findings
    if case.train_loss is None:
        if case.curve is None:
            raise NotRun("It needs a validation curve, or the loss on both training and other rows.")
        return []
    scored = case.scored
    # Flexible models always do better on their own rows. That matters only if they generalise badly.
    if scored.loss <= 0.8 * scored.baseline_loss or case.train_loss >= 0.25 * scored.baseline_loss:
        return []
    message = (
        f"The model has memorised its training rows: its {case.metric._label} is {case.train_loss:.4g} on "
        f"them and {scored.loss:.4g} on others, where a constant has {scored.baseline_loss:.4g}."
    )
    evidence = {"train_loss": case.train_loss, "validation_loss": scored.loss}
    return [Finding("overfitting", "warning", message, _REMEDY, evidence=evidence)]


def _rising(curve: Curve) -> list[Finding]:
    validation = np.nan_to_num(curve.validation[: curve.kept + 1], nan=np.inf, posinf=np.inf)
    best, kept = int(validation.argmin()), curve.kept
    lowest, last = float(validation[best]), float(validation[kept])
    has_risen = np.isfinite(last) and last - lowest > _RISE * abs(lowest)
    if not has_risen or curve.train[kept] >= curve.train[best]:
        return []
    if last - lowest < 0.005 * abs(validation[np.isfinite(validation)][0]):
        return []
    message = (
        f"From step {curve.steps[best]} to step {curve.steps[kept]}, which the model holds, the validation "
        f"loss rose from {lowest:.4g} to {last:.4g} while the training loss fell from "
        f"{curve.train[best]:.4g} to {curve.train[kept]:.4g}."
    )
    evidence = {
        "best_step": int(curve.steps[best]),
        "kept_step": int(curve.steps[kept]),
        "best_validation_loss": lowest,
        "validation_loss": last,
        "train_loss": float(curve.train[kept]),
    }
    share = min(1.0, (last - lowest) / max(abs(last), abs(lowest)))
    return [Finding("overfitting", "warning", message, _REMEDY, evidence=evidence, loss_share=share)]
