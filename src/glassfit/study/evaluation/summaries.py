"""Small tables that describe held-out predictions, so that a study need not keep its rows."""

from typing import Any

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.study.data.target import Target
from glassfit.study.evaluation.baselines import Baselines
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import metrics_for
from glassfit.study.evaluation.uncertainty import mean_interval, score_interval
from glassfit.study.postprocess.policy import Policy, decisions, prediction_columns

_SAMPLE_ROWS, _SAMPLE_CELLS = 5_000, 40_000
_WORST_ROWS = 20
_METRIC_COLUMNS = pl.Schema(
    {"metric": pl.String()} | dict.fromkeys(("value", "low", "high", "baseline"), pl.Float64())
)


def metric_frame(
    held: HeldOut,
    predicted: Floats,
    baselines: Baselines,
    policy: Policy | None = None,
    covered: Flags | None = None,
) -> pl.DataFrame:
    """Every metric with its interval and the baseline's score; then cost, reviews or coverage."""
    rows: list[tuple[Any, ...]] = []
    for metric in metrics_for(baselines.task):
        baseline = metric.score(held, baselines.predictions(metric.baseline_loss))
        if not np.isnan(baseline):
            rows.append((metric.name, *score_interval(metric, held, predicted), baseline))
    if policy is not None:
        baseline = held.mean(policy.incurred(held.labels, baselines.predictions()))
        rows.append(("cost", *mean_interval(held, policy.incurred(held.labels, predicted)), baseline))
        if policy.review_cost is not None:
            rows.append(("review_share", *mean_interval(held, policy.decide(predicted)[1] * 1.0, True), None))
    if covered is not None:
        rows.append(("coverage", *mean_interval(held, covered * 1.0, share=True), None))
    return pl.DataFrame(rows, _METRIC_COLUMNS, orient="row")


def row_frames(
    held: HeldOut, predicted: Floats, target: Target, policy: Policy | None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A sample of the predictions, and those with the largest loss."""
    losses = target.task.loss._row_losses(held.y, predicted)

    def frame(at: Ints) -> pl.DataFrame:
        columns = prediction_columns(target, policy, predicted[at])
        return pl.DataFrame({"row": held.rows[at], "fold": held.fold[at], **columns, "loss": losses[at]})

    size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // predicted[0].size)
    sample = np.random.default_rng(0).permutation(len(losses))[:size]
    return frame(sample).sort("row"), frame(np.argsort(-losses, kind="stable")[:_WORST_ROWS])


def reliability_frame(held: HeldOut, probabilities: Floats, target: Target) -> pl.DataFrame:
    """How often the positive class (of several, the likeliest) came true, by its predicted probability."""
    if target.positive is None:
        judged = probabilities.argmax(axis=1)
    else:
        judged = np.full(len(held.y), target.positive)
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


def confusion_frame(
    held: HeldOut, probabilities: Floats, target: Target, policy: Policy | None
) -> pl.DataFrame:
    """The pairs of true and decided class that occur."""
    n_classes = probabilities.shape[1]
    pairs, counts = np.unique(held.labels * n_classes + decisions(policy, probabilities), return_counts=True)
    actual, decided = target.labels(pairs // n_classes, "actual"), target.labels(pairs % n_classes, "decided")
    return pl.DataFrame([actual, decided, pl.Series("rows", counts)])


def cost_frame(held: HeldOut, probabilities: Floats, positive: int, policy: Policy | None) -> pl.DataFrame:
    """The mean cost at each threshold, with no reviews. Without a policy each mistake costs 1."""
    costs = 1 - np.eye(2) if policy is None else policy.costs
    thresholds, stated = np.linspace(0, 1, 101), probabilities[:, positive]
    if_yes, if_no = costs[held.labels, positive], costs[held.labels, 1 - positive]
    means = [held.mean(np.where(stated > threshold, if_yes, if_no)) for threshold in thresholds]
    return pl.DataFrame({"threshold": thresholds, "cost": means})
