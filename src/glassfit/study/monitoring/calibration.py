"""Whether probabilities, quantiles and totals still come true as often as they say."""

import numpy as np
import polars as pl
from scipy.special import chdtrc

from glassfit.inspection.checks.grouping import bins, levels
from glassfit.runtime.arrays import Floats
from glassfit.study.evaluation.classification.frames import reliability_frame
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.totals import BY_PREDICTION
from glassfit.study.monitoring.inputs import LARGE, cohens_h, share_p_values
from glassfit.study.monitoring.performance import MATERIAL, Promise, one_sided
from glassfit.study.monitoring.rows import NewRows
from glassfit.study.postprocess.quantiles import quantile_reliability
from glassfit.study.serving.ranges import variance_ratio
from glassfit.study.wording import figure
from glassfit.trace.finding import Finding

_LEAST_GAP = 0.03


def calibration_frame(rows: NewRows, held: HeldOut) -> pl.DataFrame:
    """What was predicted and what was observed: by bin of the prediction, or for each quantile."""
    predicted = rows.predicted(rows.outcomes)
    if rows.study._task.is_classification:
        return reliability_frame(held, predicted)
    if held.loss._quantiles:
        return quantile_reliability(held, predicted)
    groups = levels(bins(predicted, int(np.clip(len(predicted) // 30, 2, 10))))
    means = (
        np.bincount(groups, held.weight * own) / np.bincount(groups, held.weight)
        for own in (predicted, held.y)
    )
    return pl.DataFrame(
        dict(zip(("predicted", "observed"), means, strict=True)) | {"rows": np.bincount(groups)}
    )


def check_calibration(
    rows: NewRows, held: HeldOut, frame: pl.DataFrame, promise: Promise, level: float, remedy: str
) -> list[Finding]:
    """Quantiles and totals are promises in themselves. Of probabilities and means, the loss is the judge."""
    if rows.study._task.is_classification:
        return _of_probabilities(rows, held, frame, level)
    if held.loss._quantiles:
        return _of_quantiles(rows, held, frame, promise, level, remedy)
    if rows.study.actual_expected is not None:
        return _of_totals(rows, held, rows.study.actual_expected, promise, level, remedy)
    return _of_means(rows, held, level) if rows.study.loss == "squared_error" else []


def _inflation(held: HeldOut, values: Floats) -> float:
    """How many of these rows are worth one that is independent and of the mean weight."""
    return variance_ratio(values, held.cluster) * float(np.mean(held.weight**2) / held.weight.mean() ** 2)


def _mean_gap(frame: pl.DataFrame) -> float:
    return float(np.average((frame["observed"] - frame["predicted"]).abs(), weights=frame["rows"]))


def _of_probabilities(rows: NewRows, held: HeldOut, frame: pl.DataFrame, level: float) -> list[Finding]:
    study, probabilities = rows.study, rows.predicted(rows.outcomes)
    stated, observed, sizes = frame.to_numpy().T
    judged = probabilities.argmax(axis=1) if held.positive is None else np.full(len(held.y), held.positive)
    inflation = _inflation(held, (held.labels == judged) - probabilities[np.arange(len(judged)), judged])
    variance, gaps = inflation * (stated * (1 - stated) / sizes + sizes**-2.0), observed - stated
    by_chance = float(np.average(np.sqrt(2 / np.pi * variance), weights=sizes))
    rate = 0.5 if held.positive is None else float(np.average(stated, weights=sizes))
    gap, before = _mean_gap(frame), 0.0 if study.reliability is None else _mean_gap(study.reliability)
    is_large = gap - by_chance > before + min(_LEAST_GAP, rate / 3, (1 - rate) / 3)
    if not is_large or chdtrc(len(gaps), (gaps**2 / variance).sum()) > level:
        return []
    worst = int((sizes * gaps**2).argmax())
    event = "its first choice" if held.positive is None else repr(study.positive)
    message = (
        f"The probabilities are off by {gap:.3f} on average, against {before:.3f} on held-out rows: where "
        "the "
        f"model gives {event} {stated[worst]:.1%}, the rate is {observed[worst]:.1%}."
    )
    remedy = "Do not set thresholds or costs by them until the model is fitted again on recent rows."
    return [Finding("miscalibrated", "warning", message, remedy, (), {"gap": gap, "held_out_gap": before})]


def _of_quantiles(
    rows: NewRows, held: HeldOut, frame: pl.DataFrame, promise: Promise, level: float, remedy: str
) -> list[Finding]:
    stated, observed, sizes = frame.to_numpy().T
    inflation = _inflation(
        held, (held.y < rows.study._task.middle(rows.predicted(rows.outcomes))).astype(float)
    )
    p_values = share_p_values(stated, observed, np.array(promise.n_rows / inflation), sizes / inflation)
    distance = cohens_h(stated, observed) * (p_values < level / len(stated))
    if distance[worst := int(distance.argmax())] < LARGE:
        return []
    message = (
        f"{observed[worst]:.1%} of the outcomes lie below q_{stated[worst]}, where {stated[worst]:.1%} "
        "should."
    )
    evidence = {"quantile": float(stated[worst]), "observed": float(observed[worst])}
    return [Finding("miscalibrated", "critical", message, remedy, (), evidence)]


def _of_totals(
    rows: NewRows, held: HeldOut, before: pl.DataFrame, promise: Promise, level: float, remedy: str
) -> list[Finding]:
    predicted, tenths = rows.predicted(rows.outcomes), before.filter(column=BY_PREDICTION)
    exposure, seen, high, foreseen = tenths.select("exposure", "actual", "high", "expected").to_numpy().T
    actual, expected = held.mean(held.y), held.mean(predicted)
    if not (expected > 0 and exposure @ seen > 0 and exposure @ foreseen > 0):
        return []
    ratio, promised = actual / expected, float(exposure @ seen / (exposure @ foreseen))
    reaches = np.where(np.isnan(high), 2 * seen, high - seen)
    margin_before = float(np.linalg.norm(exposure * reaches) / (exposure @ foreseen))
    # Rows with few claims show little variance, so theirs is at least what the held-out rows had.
    margin = held.margin(held.y - ratio * predicted) / expected
    margin = max(margin, margin_before * np.sqrt(promise.n_rows / len(predicted)))
    is_material = ratio > MATERIAL * max(1, promised) or ratio < min(1, promised) / MATERIAL
    if not is_material or abs(ratio - promised) <= one_sided(level / 2) * np.hypot(margin, margin_before):
        return []
    actual, expected = actual * held.weight.sum(), expected * held.weight.sum()
    message = (
        f"{rows.study.target!r} comes to {figure(actual)}, which is {abs(ratio - 1):.0%} "
        f"{'more' if ratio > 1 else 'less'} than the {figure(expected)} that the model expected."
    )
    evidence = {"actual": float(actual), "expected": float(expected), "held_out_ratio": promised}
    return [Finding("miscalibrated", "critical", message, remedy, (), evidence)]


def _of_means(rows: NewRows, held: HeldOut, level: float) -> list[Finding]:
    transform = rows.study.transform
    if transform.kind != "identity" and held.y.min() <= 0:
        return []
    errors = transform.forward(held.y) - rows.output[rows.outcomes]
    bias = held.mean(errors)
    # A bias of this size alone makes the RMSE 3% worse.
    if abs(bias) <= max(held.margin(errors, 1 - level), 0.25 * np.sqrt(held.mean(errors**2))):
        return []
    size = figure(abs(bias), 3) if transform.kind == "identity" else f"{abs(np.expm1(bias)):.0%}"
    message = f"The outcomes run {size} {'above' if bias > 0 else 'below'} the predictions on average."
    remedy = "Look for a change of level, such as in prices or units, and fit again on recent rows."
    return [Finding("miscalibrated", "warning", message, remedy, (), {"bias": bias})]
