"""The score within parts of the table."""

import polars as pl

from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section
from glassfit.report.links import slice_anchor, weak_anchor
from glassfit.report.phrases import LABELS, score_text
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.evaluation.slices import FEWEST_ROWS
from glassfit.study.study import Study
from glassfit.study.wording import figure
from glassfit.trace.finding import Finding

_MOST_COLUMNS, _MOST_VALUES = 24, 16


def slices_section(study: Study) -> Section:
    overall = study.metrics.filter(pl.col("metric") == study.metric)["value"].item()
    columns = study.slices.drop_nulls("score").partition_by("column")[:_MOST_COLUMNS]
    blocks: list[Block] = [_column_chart(study, own, overall) for own in columns]
    blocks += [
        _weak_chart(at, finding) for at, finding in enumerate(study.findings) if finding.code == "weak-slice"
    ]
    lead = (
        f"The held-out {LABELS[study.metric]} within parts of the table. The dotted line is all rows, "
        f"{score_text(study.metric, overall)}. Pale bars rest on fewer than {FEWEST_ROWS} rows."
    )
    if study._task.is_regression:
        lead += " “Covers” is the share of rows inside their prediction intervals."
    return Section("slices", "Slices", lead, blocks)


def _column_chart(study: Study, slices: pl.DataFrame, overall: float) -> Chart:
    column, caption = slices["column"][0], ""
    if slices.height > _MOST_VALUES:
        caption = f"The weakest {_MOST_VALUES} of {slices.height} slices, small ones last."
        order = [False, not METRICS[study.metric].higher_is_better]
        slices = slices.sort(pl.col("rows") < FEWEST_ROWS, "score", descending=order).head(_MOST_VALUES)
    hover = [
        f"{value}: {score_text(study.metric, score)} in {rows:,} rows"
        + ("" if coverage is None else f"; intervals cover {coverage:.0%}")
        for _, value, rows, score, coverage in slices.iter_rows()
    ]
    colours = [charts.BLUE if rows >= FEWEST_ROWS else charts.PALE_BLUE for rows in slices["rows"]]
    trace = charts.bars(slices["score"], "", colours, hover, across=True)
    if slices["coverage"].is_not_null().all():
        trace["text"] = [charts.label(f"covers {coverage:.0%}") for coverage in slices["coverage"]]
        trace |= {"insidetextanchor": "start", "textangle": 0, "textfont": {"size": 11}}
    names = charts.named_axis(slices["value"].to_list(), down=True)
    rule = charts.rule(x=overall, colour=charts.INK)
    chart = charts.figure([trace], charts.axis(LABELS[study.metric]), names, shapes=[rule])
    return Chart(
        slice_anchor(study, column), column, chart, caption, "third", charts.list_height(slices.height)
    )


def _weak_chart(position: int, finding: Finding) -> Chart:
    """Drawn from the finding's evidence, since its slice may not be in `study.slices`."""
    evidence = finding.evidence
    errors = [evidence["loss"], evidence["loss_elsewhere"]]
    trace = charts.bars(errors, "", [charts.RED, charts.GREY], across=True)
    trace |= {"text": [figure(error, 3) for error in errors], "hoverinfo": "skip"}
    names = charts.named_axis(["in the slice", "other rows"], down=True)
    chart = charts.figure([trace], charts.axis("mean loss"), names)
    title = f"{finding.columns[0]}: {evidence['slice']}"
    return Chart(weak_anchor(position), title, chart, finding.message, "third", 170)
