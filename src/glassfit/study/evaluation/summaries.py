"""Small tables that describe held-out predictions, so that a study need not keep its rows."""

from typing import Any

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.study.data.target import Target
from glassfit.study.evaluation.baselines import Baselines
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import PRECISION, RECALL, Metric, metrics_for
from glassfit.study.evaluation.totals import gini_interval, has_lorenz_curve
from glassfit.study.evaluation.uncertainty import lift_interval, mean_interval, score_interval
from glassfit.study.postprocess.policy import prediction_columns

_SAMPLE_ROWS, _SAMPLE_CELLS = 5_000, 40_000
_WORST_ROWS = 20
_METRIC_COLUMNS = pl.Schema(
    {"metric": pl.String()} | dict.fromkeys(("value", "low", "high", "baseline"), pl.Float64())
)


def metric_frame(
    held: HeldOut,
    predicted: Floats,
    baselines: Baselines,
    own: Metric | None = None,
    covered: Flags | None = None,
) -> pl.DataFrame:
    """Each metric that the rows define, with its interval and the baseline's score. `own` is the study's."""
    rows: list[tuple[Any, ...]] = []
    reported = (PRECISION, RECALL) if baselines.task.is_classification else ()
    for metric in (*metrics_for(baselines.task), *reported):
        constant = baselines.predictions(metric.baseline_loss)
        if metric is own or metric.applies(held, predicted):
            baseline = (
                metric.score(held, constant) if metric is own or metric.applies(held, constant) else None
            )
            rows.append((metric.name, *score_interval(metric, held, predicted), baseline))
    if held.positive is not None and PRECISION.applies(held, predicted):
        rows.append(("lift", *lift_interval(held, predicted), 1.0))
    if (policy := held.policy) is not None:
        baseline = held.mean(policy.incurred(held.labels, baselines.predictions()))
        rows.append(("cost", *mean_interval(held, policy.incurred(held.labels, predicted)), baseline))
        if policy.review_cost is not None:
            rows.append(("review_share", *mean_interval(held, policy.decide(predicted)[1] * 1.0, True), None))
    if has_lorenz_curve(held):
        rows.append(("gini", *gini_interval(held, predicted), 0.0))
    if covered is not None:
        rows.append(("coverage", *mean_interval(held.totals, covered * 1.0, share=True), None))
    return pl.DataFrame(rows, _METRIC_COLUMNS, orient="row").fill_nan(None).drop_nulls("value")


def row_frames(held: HeldOut, predicted: Floats, target: Target) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A sample of the predictions, and those with the largest loss. Both are of a row's whole exposure."""
    losses = target.task.loss._row_losses(held.y, predicted) * (held.weight / held.totals.weight)

    def frame(at: Ints) -> pl.DataFrame:
        columns = prediction_columns(target, held.policy, predicted[at], held.metadata.take(at).exposure)
        return pl.DataFrame({"row": held.rows[at], "fold": held.fold[at], **columns, "loss": losses[at]})

    size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // predicted[0].size)
    sample = np.random.default_rng(0).permutation(len(losses))[:size]
    return frame(sample).sort("row"), frame(np.argsort(-losses, kind="stable")[:_WORST_ROWS])
