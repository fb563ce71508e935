"""The page of `monitor`."""

from typing import Any

import numpy as np
import polars as pl

from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section, Table, Text, list_chart
from glassfit.report.labels import clipped
from glassfit.report.phrases import LABELS, Row, class_label, interval_text, percent, rate_name, score_text
from glassfit.report.summary import Fact, Summary
from glassfit.study.monitoring.periods import heading_of
from glassfit.study.monitoring.result import Monitoring
from glassfit.study.study import Study
from glassfit.study.wording import count, figure
from glassfit.trace.finding import Finding

_TONES = {"steady": "good", "drifted": "warning", "degraded": "critical"}
_COLOURS = {"steady": charts.BLUE, "drifted": charts.ORANGE, "degraded": charts.RED}
_MOST_BARS, _MOST_TICKS = 15, 12
_ANCHORS = {
    **dict.fromkeys(("worse-than-promised", "low-coverage", "lost-its-lead"), "metrics"),
    **dict.fromkeys(("broke-in-period", "bad-period"), "period-scores"),
    **dict.fromkeys(("input-drift", "harmless-shift"), "drift"),
    "prediction-drift": "prediction-shares",
    "miscalibrated": "calibration",
    "worse-slice": "slice-scores",
}


def monitoring_summary(study: Study, result: Monitoring) -> Summary:
    n_new, shifts = result.n_rows - result.n_training_rows, result.drift.filter("shifted")
    rows = [f"{result.n_outcomes:,} have outcomes." if result.n_outcomes else "None has an outcome."]
    rows += [f"{result.n_training_rows:,} more were in training."] * bool(result.n_training_rows)
    inputs = Fact("Inputs", "Not compared", [])
    if result.drift.height:
        mattering = [clipped(name, 40) for name in shifts.filter("matters")["column"].head(3)]
        line = f"Most telling: {', '.join(mattering)}." if mattering else "None that moves the prediction."
        value = f"{shifts.height:,} of {result.drift.height:,} shifted"
        inputs = Fact("Inputs", value, [line], "warning" * bool(mattering))
    facts = [
        Fact("New rows", f"{n_new:,}", rows),
        _score(study, result),
        inputs,
        Fact("Next", "", [result.next_step]),
    ]
    tone = _TONES[result.status] if n_new else "warning"
    return Summary(
        f"Monitoring {study.target}", result.status.capitalize(), tone, result.reason, facts, result.findings
    )


def _score(study: Study, result: Monitoring) -> Fact:
    rows = result.metrics.sort(
        ~pl.col("worse").fill_null(False), pl.col("metric") != study.metric, maintain_order=True
    )
    if rows.height:
        row = rows.row(0, named=True)
        name = row["metric"]
        line = (
            f"95% interval {interval_text(name, row['low'], row['high'])}. The study promised "
            f"{score_text(name, row['promised'])}."
        )
        line += f" A constant gets {score_text(name, row['baseline'])}." * (row["baseline"] is not None)
        return Fact(
            "Score now",
            f"{score_text(name, row['value'])} {LABELS[name]}",
            [line],
            "critical" * bool(row["worse"]),
        )
    if result.estimated_accuracy is not None:
        line = "What the probabilities imply, if they are still calibrated. Only outcomes can show that."
        return Fact("Estimated accuracy", percent(result.estimated_accuracy), [line])
    return Fact(
        "Score now", "Unknown", [f"It needs the column {clipped(study.target, 60)} for some new rows."]
    )


def monitoring_anchor(finding: Finding, present: set[str]) -> str:
    anchor = _ANCHORS.get(finding.code, "")
    return anchor if anchor in present else ""


def monitoring_sections(study: Study, result: Monitoring) -> list[Section]:
    skipped = [f"{code}: {why}" for code, why in result.skipped_checks.items()]
    record = [Text("not-run", "What could not be compared", skipped), Text("notes", "Notes", result.notes)]
    sections = [
        _periods(study, result),
        _outcomes(study, result),
        _inputs(study, result),
        Section("record", "Notes", "", [block for block in record if block.lines]),
    ]
    return [section for section in sections if section.blocks]


def effect_cell(study: Study, row: Row) -> str:
    """With a sign where the predictions mostly move one way."""
    size, signed = row["prediction_change"], row["prediction_shift"]
    if size is None:
        return ""
    scale, unit = (1, "") if study._task.is_regression else (100, " points")
    is_one_way = signed is not None and abs(signed) > 0.8 * size
    return (figure(scale * signed, 3, sign=True) if is_one_way else figure(scale * size, 3)) + unit


def period_table(study: Study, result: Monitoring) -> tuple[list[str], list[list[Any]]]:
    """The headers and the cells, less the columns that would be empty."""
    name, rows = study.metric, result.periods.to_dicts()
    columns = {
        "rows": [f"{row['rows']:,}" for row in rows],
        LABELS[name]: ["" if row["score"] is None else score_text(name, row["score"]) for row in rows],
        "95% interval": [
            "" if row["score"] is None else interval_text(name, row["low"], row["high"]) for row in rows
        ],
        "estimated accuracy": [percent(row["estimated_accuracy"]) * (not row["outcomes"]) for row in rows],
        "mean prediction": [
            figure(row["prediction"]) * (study._task.is_regression and not row["outcomes"]) for row in rows
        ],
        "status": [row["status"] for row in rows],
        "shifted": [", ".join(row["shifted"][:3]) + " ..." * bool(row["shifted"][3:]) for row in rows],
    }
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    first = heading_of(str(result.period), rows[0]["period"])
    return [first, *columns], list(map(list, zip(result.periods["period"], *columns.values(), strict=True)))


def _periods(study: Study, result: Monitoring) -> Section:
    frame, name = result.periods, study.metric
    if not frame.height:
        return Section("periods", "")
    headers, cells = period_table(study, result)
    step, at = 1 + (frame.height - 1) // _MOST_TICKS, np.arange(frame.height)
    across = charts.named_axis(frame["period"].to_list(), headers[0])
    across |= {key: across[key][::step] for key in ("tickvals", "ticktext")}
    hover = [
        "; ".join(f"{header}: {cell}" for header, cell in zip(headers, own, strict=True) if cell)
        for own in cells
    ]

    def chart(anchor: str, title: str, key: str, up: charts.Spec, caption: str, usual: float | None) -> Chart:
        values, low, high = (frame[own].to_numpy() for own in (key, "low", "high"))
        traces = [charts.line(at, values, colour=charts.PALE_BLUE) | {"hoverinfo": "skip"}]
        for status, colour in _COLOURS.items():
            if len(own := np.flatnonzero((frame["status"] == status).to_numpy())):
                trace = charts.points(
                    at[own], values[own], status, colour, [hover[each] for each in own], size=9
                )
                bars = {"error_y": charts.error_bars(values[own], low[own], high[own], colour)}
                traces.append(trace | bars if key == "score" else trace)
        shapes = [] if usual is None else [charts.rule(y=usual, colour=charts.INK)]
        return Chart(anchor, title, charts.figure(traces, across, up, shapes=shapes), caption, "full", 320)

    blocks: list[Block] = []
    if frame["score"].count():
        promised = dict(result.metrics.select("metric", "promised").iter_rows()).get(name)
        caption = "Lines are 95% intervals. The dotted line is the promise."
        blocks.append(
            chart(
                "period-scores",
                f"{LABELS[name]} by {result.period}",
                "score",
                charts.axis(LABELS[name]),
                caption,
                promised,
            )
        )
    if frame["prediction"].count() and result.predictions.height:
        up, usual = charts.axis(_output_name(study, result)), result.predictions["held_out"][0]
        blocks.append(
            chart(
                "period-means",
                "The mean prediction",
                "prediction",
                up,
                "The dotted line is that of held-out rows.",
                usual,
            )
        )
    elif frame["estimated_accuracy"].count():
        up, caption = (
            charts.axis("estimated accuracy", tickformat="~%"),
            "It holds only while the probabilities are calibrated.",
        )
        blocks.append(
            chart("period-accuracy", "The accuracy to expect", "estimated_accuracy", up, caption, None)
        )
    blocks.append(
        Table(
            "period-table",
            f"Each {result.period}",
            headers,
            cells,
            figures=headers[1:4][: headers.index("status") - 1],
        )
    )
    lead = (
        f"The rows by {clipped(result.time, 60)}. Each period is judged alone, so a small one shows only a "
        "large change."
    )
    return Section("periods", "By period", lead, blocks)


def _output_name(study: Study, result: Monitoring) -> str:
    output = result.predictions["output"][0]
    if study._task.is_regression:
        return f"predicted {rate_name(study)}"
    label = study._task.labels[study._task.class_names.index(output.removeprefix("p_"))]
    return f"probability of “{class_label(study, label)}”"


def _outcomes(study: Study, result: Monitoring) -> Section:
    if not (rows := result.metrics.to_dicts()):
        return Section("outcomes", "")
    headers = ["metric", "now", "95% interval", "promised", "its 95% interval", "constant", "judged"]
    cells = [
        [
            LABELS[name := row["metric"]],
            score_text(name, row["value"]),
            interval_text(name, row["low"], row["high"]),
            score_text(name, row["promised"]),
            "" if row["promised"] is None else interval_text(name, row["promised_low"], row["promised_high"]),
            score_text(name, row["baseline"]),
            {True: "worse", False: "not worse", None: ""}[row["worse"]],
        ]
        for row in rows
    ]
    deciding = next((at for at, row in enumerate(rows) if row["metric"] == study.metric), None)
    caption = (
        "The promise is the score on the study's held-out rows. Worse means both measurably and materially."
    )
    blocks: list[Block] = [
        Table(
            "metrics",
            "Against the promise",
            headers,
            cells,
            caption,
            highlight=deciding,
            figures=headers[1:6],
        )
    ]
    if result.calibration is not None:
        blocks.append(_calibration(study, result.calibration))
    if (slices := result.slices.drop_nulls(["score", "promised"])).height:
        blocks += _slices(study, slices)
    return Section(
        "outcomes", "Outcomes", f"From {count(result.n_outcomes, 'new row')} with outcomes.", blocks
    )


def _calibration(study: Study, frame: pl.DataFrame) -> Chart:
    is_share = study._task.is_classification or bool(study.quantiles)
    ends = [
        min(frame[key].to_numpy().min() for key in ("predicted", "observed")),
        frame.select("predicted", "observed").to_numpy().max(),
    ]
    traces = [charts.line(ends, ends, "", charts.GREY, dash="dot", width=1.5) | {"hoverinfo": "skip"}]
    if study.reliability is not None:
        traces.append(
            charts.line(
                study.reliability["predicted"],
                study.reliability["observed"],
                "held out",
                charts.GREY,
                dots=True,
            )
        )
    traces.append(charts.line(frame["predicted"], frame["observed"], "now", dots=True))
    titles = [f"{word} {rate_name(study)}" for word in ("predicted", "actual")]
    if is_share:
        titles = (
            ["quantile", "share of outcomes below it"]
            if study.quantiles
            else ["predicted probability", "share that came true"]
        )
    axes = (charts.axis(title, **{"tickformat": "~%"} if is_share else {}) for title in titles)
    return Chart(
        "calibration",
        "Calibration",
        charts.figure(traces, *axes),
        "Predictions that come true lie on the dotted line.",
        height=380,
    )


def _slices(study: Study, slices: pl.DataFrame) -> list[Block]:
    name, label = study.metric, LABELS[study.metric]
    names = [f"{column} = {value}" for column, value in slices.select("column", "value").iter_rows()]
    top = slices.with_columns(
        name=pl.Series(names), gap=(pl.col("score") - pl.col("promised")).abs() * pl.col("rows").sqrt()
    )
    top = top.sort(pl.col("worse").fill_null(False), "gap", descending=True).head(_MOST_BARS - 3)
    traces = [
        charts.points(top["promised"], range(top.height), "promised", charts.GREY, symbol="diamond", size=8)
    ]
    for is_worse, legend, colour in ((False, "now", charts.BLUE), (True, "worse", charts.RED)):
        if len(at := np.flatnonzero(top["worse"].fill_null(False).to_numpy() == is_worse)):
            score, low, high = (top[key].to_numpy()[at] for key in ("score", "low", "high"))
            traces.append(charts.spans(score, low, high, at, legend, colour))
    chart = list_chart(
        "slice-scores",
        "The slices that changed most",
        traces,
        label,
        top["name"].to_list(),
        "Lines are 95% intervals.",
    )
    chart.height = 380
    headers = ["slice", "rows", label, "95% interval", "promised", LABELS["coverage"], "judged"]
    cells = [
        [
            own,
            row["rows"],
            score_text(name, row["score"]),
            interval_text(name, row["low"], row["high"]),
            score_text(name, row["promised"]),
            percent(row["coverage"]),
            {True: "worse", False: "not worse", None: "too few rows"}[row["worse"]],
        ]
        for own, row in zip(names, slices.to_dicts(), strict=True)
    ]
    if study._task.is_classification:
        for line in (headers, *cells):
            del line[5]
    return [chart, Table("slices", "Every slice", headers, cells, figures=headers[2:-1])]


def _inputs(study: Study, result: Monitoring) -> Section:
    blocks: list[Block] = []
    if (shifts := result.drift.filter("shifted").head(_MOST_BARS)).height:
        scale, unit = (1, rate_name(study)) if study._task.is_regression else (100, "points of probability")
        colours = [charts.ORANGE if matters else charts.GREY for matters in shifts["matters"]]
        bars = charts.bars(scale * shifts["prediction_change"], "", colours, shifts["change"], across=True)
        caption = "The mean change in a row's prediction if the column is moved back to how training had it."
        blocks.append(
            list_chart(
                "effects",
                "How far each shift moves the prediction",
                [bars],
                unit,
                shifts["column"].to_list(),
                caption,
            )
        )
        blocks[0].width = "full"
    if (shares := result._prediction_histogram) is not None:
        traces = [
            charts.bars(shares[key], name, colour, at=shares["value"])
            for key, name, colour in _sides("held out")
        ]
        across = charts.axis(
            _output_name(study, result), **{"tickformat": "~%"} if study._task.is_classification else {}
        )
        chart = charts.figure(traces, across, charts.axis("share of rows", tickformat="~%"))
        blocks.append(Chart("prediction-shares", "The predictions", chart, width="full"))
    drift = result.drift.to_dicts()
    blocks += [
        _histogram(at, row, result._histograms[row["column"]])
        for at, row in enumerate(drift[: len(result._histograms)])
    ]
    if drift:
        headers = ["column", "shifted", "effect on the prediction", "size", "the largest change"]
        cells = [
            [row["column"], row["shifted"], effect_cell(study, row), f"{row['size']:.2f}", row["change"]]
            for row in drift
        ]
        caption = "The size is Cohen's h. A shift is one of at least 0.2 that chance does not explain."
        blocks.append(Table("drift", "Every input", headers, cells, caption, figures=headers[2:4]))
    return Section(
        "inputs", "Inputs and predictions", "The new rows beside the summaries that the study kept.", blocks
    )


def _sides(before: str) -> list[tuple[str, str, str]]:
    return [("training", before, charts.GREY), ("now", "now", charts.BLUE)]


def _histogram(position: int, row: Row, shares: pl.DataFrame) -> Chart:
    traces = [charts.bars(shares[key], name, colour, across=True) for key, name, colour in _sides("training")]
    names = charts.named_axis(shares["value"].to_list(), down=True)
    chart = charts.figure(traces, charts.axis("share of rows", tickformat="~%"), names)
    caption = f"Shifted: {row['change']}." if row["shifted"] else "No shift."
    return Chart(f"shares-{position}", row["column"], chart, caption, "third", 340)
