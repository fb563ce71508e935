"""Small tables that describe a classifier's held-out probabilities and decisions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Floats
from glassfit.study.data.target import Target
from glassfit.study.evaluation.classification.ranking import weights_by_rank
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.slices import Slice
from glassfit.study.evaluation.uncertainty import share_interval

RATES = ("base_rate", "selection_rate", "false_negative_rate", "false_positive_rate")
IN_USE, LIKELIEST, CONSTANT = "in use", "likeliest class", "constant"

_CURVE_STEPS = 150
_MOST_CLASSES = 10
_DECISION_COLUMNS = pl.Schema(
    {"rule": pl.String(), "threshold": pl.Float64()}
    | dict.fromkeys(
        ("right", "wrong", "reviewed", "positives", "caught", "missed", "false_alarms"), pl.Int64()
    )
    | {"cost": pl.Float64()}
)
_RATE_COLUMNS = pl.Schema(
    {"column": pl.String(), "value": pl.String(), "class": pl.String(), "rows": pl.Int64()}
    | {rate + end: pl.Float64() for rate in RATES for end in ("", "_low", "_high")}
    | {"review_share": pl.Float64()}
)


def reliability_frame(held: HeldOut, probabilities: Floats) -> pl.DataFrame:
    """How often the positive class (of several, the likeliest) came true, by its predicted probability."""
    judged = probabilities.argmax(axis=1) if held.positive is None else np.full(len(held.y), held.positive)
    stated = probabilities[np.arange(len(judged)), judged]
    n_bins = int(np.clip(len(stated) // 30, 2, 10))
    edges = np.quantile(stated, np.arange(1, n_bins) / n_bins)
    bins = np.unique(edges.searchsorted(stated), return_inverse=True)[1]
    totals = np.bincount(bins, held.weight)
    return pl.DataFrame(
        {
            "predicted": np.bincount(bins, held.weight * stated) / totals,
            "observed": np.bincount(bins, held.weight * (held.labels == judged)) / totals,
            "rows": np.bincount(bins),
        }
    )


def confusion_frame(held: HeldOut, probabilities: Floats, target: Target) -> pl.DataFrame:
    """The pairs of true and decided class that occur. A row sent to review was not decided."""
    n_classes, (decided, reviewed) = probabilities.shape[1], held.decide(probabilities)
    pairs, counts = np.unique((held.labels * n_classes + decided)[~reviewed], return_counts=True)
    labels = target.labels(pairs // n_classes, "actual"), target.labels(pairs % n_classes, "decided")
    return pl.DataFrame([*labels, pl.Series("rows", counts)])


def _costs(held: HeldOut, n_classes: int) -> Floats:
    """Without a policy each mistake costs 1."""
    return 1 - np.eye(n_classes) if held.policy is None else held.policy.costs


def _threshold(held: HeldOut) -> float | None:
    if held.positive is None:
        return None
    return 0.5 if held.policy is None else held.policy.threshold


def cost_frame(held: HeldOut, probabilities: Floats, positive: int) -> pl.DataFrame:
    """The mean cost at each threshold, with no reviews."""
    costs, thresholds, stated = _costs(held, 2), np.linspace(0, 1, 101), probabilities[:, positive]
    if_yes, if_no = costs[held.labels, positive], costs[held.labels, 1 - positive]
    means = [held.mean(np.where(stated > threshold, if_yes, if_no)) for threshold in thresholds]
    return pl.DataFrame({"threshold": thresholds, "cost": means})


def threshold_frame(held: HeldOut, probabilities: Floats, positive: int) -> pl.DataFrame | None:
    """The precision-recall, ROC and gain curves: the rates of selecting the rows from each threshold up."""
    if not np.ptp(held.labels):
        return None
    scores, _, members, others = weights_by_rank(
        held.labels == positive, probabilities[:, positive], held.weight
    )
    caught, alarms = members.cumsum(), others.cumsum()
    # Even steps in each class's share, so that a rare class's curve keeps its detail.
    steps = np.linspace(0, 1, _CURVE_STEPS + 1)
    in_use = max(0, int((scores > (_threshold(held) or 0.0)).sum()) - 1)
    at = np.union1d([own.searchsorted(steps * own[-1]) for own in (caught, alarms)], [in_use])
    selection_rate, recall = (caught + alarms)[at] / (caught + alarms)[-1], caught[at] / caught[-1]
    return pl.DataFrame(
        {
            "threshold": scores[at],
            "selection_rate": selection_rate,
            "precision": caught[at] / (caught + alarms)[at],
            "recall": recall,
            "false_positive_rate": alarms[at] / alarms[-1],
            "lift": recall / selection_rate,
        }
    )


def decision_frames(
    held: HeldOut, probabilities: Floats, constant: Floats, target: Target, named: list[Slice]
) -> dict[str, Any]:
    """The attributes that a study and its test share. `named` are the slices that the user asked for."""
    rates = _slice_rate_frame(named, held, probabilities, target) if named else None
    return {"decisions": _decision_frame(held, probabilities, constant), "slice_rates": rates}


def _decision_frame(held: HeldOut, probabilities: Floats, constant: Floats) -> pl.DataFrame:
    """What the rule in use did, beside what the likeliest class and the best constant would have done."""
    policy, costs = held.policy, _costs(held, probabilities.shape[1])

    def row(rule: str, deciding: HeldOut, predicted: Floats) -> dict[str, Any]:
        decided, reviewed = deciding.decide(predicted)
        right, wrong = (decided == held.labels) & ~reviewed, (decided != held.labels) & ~reviewed
        counts = {"right": right, "wrong": wrong, "reviewed": reviewed}
        if held.positive is not None:
            actual = held.labels == held.positive
            counts |= {"positives": actual, "caught": right & actual, "missed": wrong & actual}
            counts["false_alarms"] = wrong & ~actual
        cost = np.where(reviewed, (policy and policy.review_cost) or 0.0, costs[held.labels, decided])
        totals = {name: int(flags.sum()) for name, flags in counts.items()}
        return {
            "rule": rule,
            "threshold": None if rule == CONSTANT else _threshold(deciding),
            **totals,
            "cost": held.mean(cost),
        }

    rows = [row(IN_USE, held, probabilities)]
    if policy is not None:
        rows.append(row(LIKELIEST, replace(held, policy=None), probabilities))
    return pl.DataFrame([*rows, row(CONSTANT, held, constant)], _DECISION_COLUMNS)


def _slice_rate_frame(
    slices: list[Slice], held: HeldOut, probabilities: Floats, target: Target
) -> pl.DataFrame:
    """Each slice's rates for the positive class, or for each of the commonest classes against the rest."""
    commonest = np.argsort(-np.bincount(held.labels), kind="stable")[:_MOST_CLASSES]
    classes = np.sort(commonest).tolist() if held.positive is None else [held.positive]
    rows = []
    for column, value, at in slices:
        part = held.part(at)
        decided, reviewed = part.decide(probabilities[at])
        for label in classes:
            actual, selected = part.labels == label, decided == label
            intervals = (
                share_interval(replace(part, overlap=1.0), actual, np.ones(len(at), bool)),  # needs no model
                share_interval(part, selected, ~reviewed),
                share_interval(part, ~selected, ~reviewed & actual),
                share_interval(part, selected, ~reviewed & ~actual),
            )
            ends = [None if math.isnan(own.value) else end for own in intervals for end in own]
            rows.append((column, value, target.task.class_names[label], len(at), *ends, part.mean(reviewed)))
    return pl.DataFrame(rows, _RATE_COLUMNS, orient="row")
