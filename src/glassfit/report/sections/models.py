"""Cross-validation: the leaderboard, the chosen model's metrics, and the training curves."""

from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.blend import Blend, members_of
from glassfit.estimators.families import KERNEL_RIDGE
from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section, Table, list_chart
from glassfit.report.curves import trace_curve, training_curve
from glassfit.report.decisions import basis_text
from glassfit.report.phrases import (
    COST_HEADERS,
    LABELS,
    Row,
    cost_cells,
    interval_text,
    rate_name,
    raw_score_name,
    score_text,
    spread_text,
)
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.selection.forecasts import BASELINES
from glassfit.study.study import Study
from glassfit.study.wording import gap_text

_MOST_BARS = 12


def difference_chart(rows: list[Row], key: str, picked: str, metric: str, caption: str) -> Chart:
    """Each row's paired difference to the best, with its interval. `key` is the column of names."""
    traces = []
    for at, row in enumerate(rows):
        middle, low, high = ([row[name]] for name in ("difference", "difference_low", "difference_high"))
        colour = charts.BLUE if row[key] == picked else charts.GREY
        hover = f"{row[key]}: {spread_text(metric, row)} ({row['status']})"
        traces.append(charts.spans(middle, low, high, [at], "", colour, [hover]))
    names, across = [row[key] for row in rows], f"difference in {LABELS[metric]} to the best"
    zero = [charts.rule(x=0)]
    return list_chart("gaps", "Gap to the best", traces, across, names, caption, shapes=zero)


def comparison_section(study: Study) -> Section:
    scored = study.comparison.drop_nulls("score").to_dicts()
    # The baseline is usually so far behind that it would squeeze the other intervals into dots.
    rivals = [row for row in scored if row["model"] not in BASELINES or row["status"] != "worse"]
    caption = "Paired on the same rows. A model whose interval reaches 0 cannot be told from the best."
    shown = rivals if len(rivals) > 1 else scored
    differences = difference_chart(shown, "model", study.chosen, study.metric, caption)
    folds = "one validation split" if study.n_folds == 1 else f"the same {study.n_folds} folds"
    lead = f"The models met on {folds}. {study.choice_reason}"
    blocks: list[Block] = [_scores(study, scored), differences, _leaderboard(study), _metrics(study)]
    if isinstance(study.model, Blend):
        blocks.insert(3, _weights(study, study.model))
    return Section("comparison", "Comparison", lead, blocks)


def _weights(study: Study, blend: Blend) -> Table:
    rows = [(name, f"{blend.weights_[name]:.0%}") for name in members_of(blend)]
    caption = (
        f"What is averaged: {raw_score_name(study)}. These weights suit the held-out rows best. "
        "For the blend's score, each row's weights were chosen without that row's fold."
    )
    return Table("weights", "The blend's members", ("member", "weight"), rows, caption, figures=["weight"])


def _scores(study: Study, rows: list[Row]) -> Chart:
    colours = [charts.BLUE if row["chosen"] else "#b9c3ce" for row in rows]
    texts = [score_text(study.metric, row["score"]) for row in rows]
    scores = [row["score"] for row in rows]
    trace = (
        charts.bars(scores, "", colours, across=True) | charts.bar_text(scores, texts) | {"hoverinfo": "skip"}
    )
    names = [row["model"] for row in rows]
    better = "Higher" if METRICS[study.metric].higher_is_better else "Lower"
    caption = f"{better} is better. The baseline always predicts one constant."
    caption += "".join(
        f" “{row['model']}” is {row['note']}." for row in rows if row["model"] in BASELINES[1:]
    )
    caption += " These scores are from before calibration." if study.calibration else ""
    return list_chart("scores", "Score on held-out rows", [trace], LABELS[study.metric], names, caption)


def _shape(row: Row) -> str:
    trees = "" if row["trees"] is None else f"{row['trees']:,} trees, depth {row['mean_depth'] or 0:.1f}"
    kept = "" if row["support_vectors"] is None else f"{row['support_vectors']:,} kept rows"
    return "; ".join(filter(None, (trees, kept)))


def _leaderboard(study: Study) -> Table:
    rows = study.comparison.to_dicts()
    figures = (LABELS[study.metric], "gap to best", *COST_HEADERS)
    cells = [
        [
            row["model"],
            "chosen" if row["chosen"] else row["status"],
            spread_text(study.metric, row),
            gap_text(row),
            *(cost_cells(row) if row["model"] not in BASELINES else [""] * 3),
            _shape(row),
            "; ".join(filter(None, ((row["objective"] or "").replace("_", " "), row["note"]))),
        ]
        for row in rows
    ]
    chosen = next(at for at, row in enumerate(rows) if row["chosen"])
    headers = ("model", "standing", *figures, "shape", "minimises")
    caption = f"Each fit had about {rows[chosen]['training_rows']:,} rows."
    caption += " ± is the spread between folds." if study.n_folds > 1 else ""
    caption += " These scores are from before calibration." if study.calibration else ""
    return Table(
        "leaderboard", "Scores and costs", headers, cells, caption, highlight=chosen, figures=figures
    )


def _metrics(study: Study) -> Table:
    result = study.test_result
    tested = {} if result is None else {row["metric"]: row for row in result.metrics.to_dicts()}
    rows = []
    headers = ["measure", "expected", "95% interval", "baseline"]
    if tested:
        headers += ["test rows", "95% interval"]
    for name, value, low, high, baseline in study.metrics.iter_rows():
        interval = interval_text(name, low, high)
        cells = [LABELS[name], score_text(name, value), interval, score_text(name, baseline)]
        if test := tested.get(name):
            cells += [score_text(name, test["value"]), interval_text(name, test["low"], test["high"])]
        rows.append(cells + [""] * (len(headers) - len(cells)))
    own = study.metrics["metric"].index_of(study.metric)
    notes = [result.stamp, result._refit_note] if result else []
    rates = study.exposure and f"Errors are of {rate_name(study)}, weighted by {study.exposure}."
    caption = " ".join(filter(None, [basis_text(study), rates, *notes]))
    title = f"Every measure of {study.chosen}"
    return Table("measures", title, headers, rows, caption, highlight=own, figures=headers[1:])


def curves_section(study: Study) -> Section:
    members, blocks = members_of(study.model), list[Block]()
    for name, member in members.items():
        anchor, trace = f"curve-{name}" if blocks else "curve", member.trace_
        blocks.append(
            Chart(anchor, f"{name}: the final fit", trace_curve(trace), trace.stop_message, "third", 270)
        )
    objectives = dict(study.comparison.select("model", "objective").iter_rows())
    for at, (name, steps) in enumerate(study.curves.items()):
        if name not in (study.chosen, *members):
            step_name = "stage" if "leaves" in steps.columns else "step"
            chart = training_curve(steps, _kept(steps), objectives.get(name) or "loss", step_name=step_name)
            blocks.append(Chart(f"curve-{at}", f"{name}: one fold", chart, "", "third", 270))
    if len(blocks) < 3:
        blocks[0].width = blocks[-1].width = "half" if len(blocks) == 2 else "full"
    blocks += [chart for member in members.values() for chart in _learned_metric(member)]
    lead = "The loss after each step of a fit. A direct solver needs only a step or two."
    if study.transform.kind != "identity":
        lead += " Losses are on the logarithm of the target."
    return Section("curves", "Training", lead, blocks)


def _learned_metric(model: Any) -> list[Block]:
    if model._family is not KERNEL_RIDGE or not hasattr(model, "feature_importances_"):
        return []
    top = np.argsort(-model.feature_importances_, kind="stable")[:_MOST_BARS]
    shares, names = 100 * model.feature_importances_[top], [model.schema_.names[at] for at in top]
    texts = [f"{share:.1f}%" for share in shares]
    bars = charts.bars(shares, "", charts.BLUE, across=True) | charts.bar_text(shares, texts)
    caption = "The kernel predicts from similar rows. This is how much each column counts in being similar."
    across = "share of the distance between rows, %"
    chart = list_chart("metric", "kernel: the learned metric", [bars], across, names, caption)
    chart.width = "full"
    return [chart]


def _kept(steps: pl.DataFrame) -> int:
    held = steps.filter(pl.col("kept").cast(pl.Boolean)) if "kept" in steps.columns else steps
    return int(held["step"][-1]) if held.height else 0
