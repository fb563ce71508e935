"""Whether a model of rows in time beats the naive forecasts."""

from dataclasses import replace

import numpy as np

from glassfit.study.data.problem import Problem
from glassfit.study.data.splits import Fold
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import Metric
from glassfit.study.selection.cross_validation import fit_fold
from glassfit.study.selection.forecasts import NaiveForecast
from glassfit.study.selection.leaderboard import Leaderboard
from glassfit.study.wording import figure
from glassfit.trace.finding import Finding


def check_forecast(
    leaderboard: Leaderboard, problem: Problem, folds: list[Fold], held: HeldOut, metric: Metric
) -> list[Finding]:
    """A naive forecast knows the latest values, which a forecast far ahead could not. So losing to it is
    only a warning, unless the model also loses to one that is made once, when training ends."""
    chosen, losses = leaderboard.chosen.name, leaderboard.mean_loss
    unbeaten = {
        entry.name: entry.candidate
        for entry in leaderboard.entries
        if isinstance(entry.candidate, NaiveForecast)
        and not leaderboard.difference(chosen, entry.name).better
    }
    if not unbeaten:
        return []
    best = unbeaten[min(unbeaten, key=losses)]
    once = [fit_fold(replace(best, frozen=True), problem, fold, 1).predicted for fold in folds]
    frozen = held.mean(metric.losses(held, np.concatenate(once)))
    own, naive, far = map(metric.show, (losses(chosen), losses(best.name), frozen))
    verb = "is not measurably better" if losses(chosen) < losses(best.name) else "is no better"
    message = (
        f"The model {verb} than the naive forecast {best.name!r}, which is {best.note} "
        f"({metric.label} {figure(own)} against {figure(naive)})."
    )
    remedy = "If earlier values are known when you predict, add them as columns, or use them as they are."
    is_useless = losses(chosen) >= max(frozen, losses(best.name))
    if not is_useless and losses(chosen) < frozen:
        remedy += (
            f" The model is ahead only further out: with no new values, that forecast gets {figure(far)}."
        )
    evidence = {"baseline": best.name, "score": own, "naive_score": naive, "frozen_naive_score": far}
    return [
        Finding(
            "no-better-than-naive",
            "critical" if is_useless else "warning",
            message,
            remedy,
            (),
            evidence,
            1.0,
        )
    ]
