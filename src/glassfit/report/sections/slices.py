"""The score within parts of the table."""

import numpy as np
import polars as pl

from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section, Table
from glassfit.report.decisions import RATE_HEADERS, rate_cells
from glassfit.report.links import slice_anchor, weak_anchor
from glassfit.report.phrases import LABELS, percent, score_text
from glassfit.study.evaluation.classification.frames import RATES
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
        band = "inside their prediction intervals" if study.intervals else "between their outermost quantiles"
        lead += f" “Covers” is the share of rows {band}."
    return Section("slices", "Slices", lead, _rate_blocks(study) + blocks)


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


def _rate_blocks(study: Study) -> list[Block]:
    """For a review of fairness: who has the outcome, who is selected, and who bears the mistakes."""
    if study.slice_rates is None:
        return []
    blocks: list[Block] = []
    if study.task == "binary":
        columns = study.slice_rates.partition_by("column")[:_MOST_COLUMNS]
        blocks += [chart for at, own in enumerate(columns) for chart in _rate_charts(own, at)]
    blocks.append(_rate_table("slice-rates", "on held-out rows", study.slice_rates))
    if study.test_result is not None and study.test_result.slice_rates is not None:
        blocks.append(_rate_table("test-slice-rates", "on the test rows", study.test_result.slice_rates))
    return blocks


def _rate_charts(rates: pl.DataFrame, position: int) -> list[Chart]:
    column, caption = rates["column"][0], "Lines are 95% intervals."
    if rates.height > _MOST_VALUES:
        caption += f" The largest {_MOST_VALUES} of {rates.height} slices."
        rates = rates.filter(pl.col("rows").rank("ordinal", descending=True) <= _MOST_VALUES)
    cells, found = [rate_cells(row) for row in rates.to_dicts()], []
    for pair in ((0, 1), (2, 3)):
        traces = []
        for at, shift, colour in zip(pair, (-0.16, 0.16), (charts.BLUE, charts.ORANGE), strict=True):
            middle, low, high = (rates[RATES[at] + end].to_numpy() for end in ("", "_low", "_high"))
            hover = [f"{value}: {own[at]}" for value, own in zip(rates["value"], cells, strict=True)]
            places = np.arange(rates.height) + shift
            traces.append(
                charts.spans(middle, low, high, places, RATE_HEADERS[at], colour, hover)
                | {"cliponaxis": False}
            )
        names = charts.named_axis(rates["value"].to_list(), down=True)
        chart = charts.figure(traces, charts.axis(tickformat="~%", rangemode="tozero"), names)
        title = f"{column}: {RATE_HEADERS[pair[0]]} and {RATE_HEADERS[pair[1]]}"
        height = charts.list_height(rates.height * 3 // 2 + 2)
        found.append(Chart(f"rates-{position}-{pair[0]}", title, chart, caption, height=height))
    return found


def _rate_table(anchor: str, where: str, rates: pl.DataFrame) -> Table:
    reviews = bool(rates["review_share"].sum())
    rows = [
        [f"{row['column']} = {row['value']}", row["class"], row["rows"], *rate_cells(row)]
        + [percent(row["review_share"])] * reviews
        for row in rates.to_dicts()
    ]
    headers = ["slice", "class", "rows", *RATE_HEADERS, *[LABELS["review_share"]] * reviews]
    caption = (
        "The base rate is the share that has the class, and the selection rate the share decided for it. "
        "Misses are a share of those that have it, and false alarms of those that do not. "
        "In brackets are 95% intervals."
    )
    caption += " Rows sent to review count in the base rate alone." * reviews
    return Table(anchor, f"Rates by slice, {where}", headers, rows, caption, figures=headers[2:])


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
