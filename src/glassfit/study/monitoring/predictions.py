"""What the predictions say by themselves: whether they have moved, and how often they should be right."""

import numpy as np
import polars as pl
from scipy.special import ndtri

from glassfit.runtime.arrays import Floats, Ints
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.slices import FEWEST_ROWS
from glassfit.study.monitoring.inputs import LARGE, held_out_outputs, output_names, outputs_of
from glassfit.study.monitoring.rows import NewRows
from glassfit.study.serving.ranges import variance_ratio
from glassfit.study.wording import figure
from glassfit.tables.metadata import RowMetadata
from glassfit.trace.finding import Finding

_NEGLIGIBLE = 0.02  # of the error that a prediction has anyway
_N_BARS = 20
PREDICTION_COLUMNS = pl.Schema(
    {"output": pl.String()}
    | dict.fromkeys(("held_out", "now", "size"), pl.Float64())
    | {"shifted": pl.Boolean()}
)


def compare_predictions(rows: NewRows, at: Ints, level: float) -> pl.DataFrame:
    """Each output's mean against that on held-out rows, with the change in standard deviations.

    Only means are compared: the held-out predictions are the folds' models', which differ in finer points.
    """
    study, names, clusters = rows.study, output_names(rows), rows.clusters(at)
    folds, level = study.validation["fold"].to_numpy().astype(np.int64), level / len(names)
    held = HeldOut(np.arange(len(folds)), RowMetadata(np.zeros(len(folds))), folds)
    errors = dict(study.metrics.select("metric", "value").iter_rows())
    related = max(known.design_effect or 1.0 for known in study._domain.ranges)
    lacks_group = study._design.group is not None and study._design.group not in rows.table.columns
    found = []
    for name, before, now in zip(
        names, held_out_outputs(rows).T, outputs_of(rows, rows.predicted(at)).T, strict=True
    ):
        if study.exposure and name.startswith("q_"):  # these were stored as totals
            continue
        change, spread = now.mean() - before.mean(), before.std()
        ratio = max(variance_ratio(now, clusters), related if lacks_group else 1.0)
        sampling = max(spread, now.std()) * np.sqrt(ratio / len(now) + ratio / len(before))
        margin = np.hypot(-ndtri(level / 2) * sampling, _between_folds(held, before, level))
        error = (
            errors.get("rmse", 0.0)
            if study._task.is_regression
            else np.sqrt(before.mean() * (1 - before.mean()))
        )
        is_shift = len(now) >= FEWEST_ROWS and abs(change) > max(margin, LARGE * spread, _NEGLIGIBLE * error)
        found.append((name, before.mean(), now.mean(), abs(change) / max(spread, 1e-300), bool(is_shift)))
    frame = pl.DataFrame(found, PREDICTION_COLUMNS, orient="row")
    return frame.sort("shifted", "size", descending=True, maintain_order=True)


def _between_folds(held: HeldOut, values: Floats, level: float) -> float:
    """The part of the margin that comes from the folds' models differing."""
    pooled = HeldOut(held.rows, held.metadata, 0 * held.fold)
    return float(np.sqrt(max(0.0, held.margin(values, level) ** 2 - pooled.margin(values, level) ** 2)))


def prediction_text(rows: NewRows, output: str, before: float, now: float) -> str:
    if rows.study._task.is_regression:
        return f"The mean {output} is {figure(now)}, against {figure(before)} on held-out rows."
    return f"The mean probability of {output[2:]!r} is {now:.1%}, against {before:.1%} on held-out rows."


def prediction_histogram(rows: NewRows, output: str) -> pl.DataFrame:
    """For a chart: the shares of the held-out and of the new predictions in even steps."""
    at = output_names(rows).index(output)
    before, now = held_out_outputs(rows)[:, at], outputs_of(rows, rows.predicted(rows.inputs))[:, at]
    ends = np.array([np.quantile(own, [0.005, 0.995]) for own in (before, now)])
    edges = np.linspace(ends.min(), ends.max(), _N_BARS + 1)
    before, now = (
        np.bincount(edges[1:-1].searchsorted(own), None, _N_BARS) / len(own) for own in (before, now)
    )
    return pl.DataFrame({"value": edges[:-1] / 2 + edges[1:] / 2, "training": before, "now": now})


def _stated_accuracy(rows: NewRows, probabilities: Floats, weight: Floats) -> float | None:
    """The mean probability of the class decided, over the rows that do not go to review."""
    decided, policy = probabilities.argmax(axis=1), rows.study.policy
    if policy is not None:
        decided, reviewed = policy.decide(probabilities)
        weight = weight * ~reviewed
    stated = probabilities[np.arange(len(decided)), decided]
    return float(np.average(stated, weights=weight)) if weight.any() else None


def estimated_accuracy(rows: NewRows, at: Ints) -> float | None:
    if rows.study._task.is_regression or not len(at):
        return None
    return _stated_accuracy(rows, rows.output[at], rows.metadata.weights[at])


def accuracy_finding(rows: NewRows, estimate: float, promised: float | None) -> Finding:
    study = rows.study
    held_out = np.column_stack([study.validation[f"p_{name}"].to_numpy() for name in study._task.class_names])
    stated, message = _stated_accuracy(rows, held_out, np.ones(len(held_out))), ""
    if stated is not None and promised is not None and study._design.weight is None:
        message = f" On held-out rows they implied {stated:.1%}, where the truth was {promised:.1%}."
    return Finding(
        "estimated-accuracy",
        "info",
        f"The probabilities imply an accuracy of {estimate:.1%} on these rows.{message}",
        "That assumes that they are still calibrated: that the same inputs mean what they did in training. "
        "If that has changed, only outcomes can show it.",
        evidence={"estimate": estimate, "held_out_estimate": stated, "promised": promised},
    )
