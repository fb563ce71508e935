"""Where the chosen model is wrong, on rows that it did not learn from."""

from itertools import cycle

import numpy as np
import polars as pl

from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section, Table
from glassfit.report.phrases import class_label
from glassfit.report.relations import trend
from glassfit.report.sections.data import ranked_features
from glassfit.report.variables import TrainingRows, sample
from glassfit.study.study import Study
from glassfit.study.wording import figure

_MOST_POINTS = 2_000
_WORST_SHOWN = 10


def errors_section(study: Study, rows: TrainingRows) -> Section:
    blocks: list[Block] = []
    if study.quantiles:
        blocks += [_quantile_bands(study, rows), _quantile_calibration(study)]
    elif study._task.is_regression:
        blocks += _residual_charts(study, rows)
    else:
        blocks.append(_calibration(study))
    largest, worst = _largest_losses(study), _worst_rows(study, rows)
    if study._task.is_classification:
        largest.width, largest.height, worst.width = "half", 300, "full"
    blocks += [largest, worst]
    return Section("errors", "Errors", "Each row was predicted by a model that had not seen it.", blocks)


def _residual_charts(study: Study, rows: TrainingRows) -> list[Block]:
    # The worst rows are always drawn, because a sample would hide just what a finding may point at.
    pool = study.validation[sample(study.validation.height, _MOST_POINTS)]
    shown = pl.concat([pool, study.worst_rows]).unique("row", maintain_order=True)
    predicted, actual = shown["prediction"].to_numpy(), rows.totals.values[rows.positions(shown["row"])]
    residuals, typical = actual - predicted, slice(pool.height)
    hover = [
        f"row {row}: {figure(y)}, predicted {figure(p)}"
        for row, y, p in zip(shown["row"], actual, predicted, strict=True)
    ]
    mean = trend(predicted[typical], residuals[typical], np.ones(pool.height), "mean residual")
    across = charts.axis(f"predicted {study.target}")
    scatter = charts.figure(
        [charts.cloud(predicted, residuals, hover), mean],
        across,
        charts.axis("actual less predicted"),
        shapes=[charts.rule(y=0)],
    )
    ends = [min(predicted.min(), actual.min()), max(predicted.max(), actual.max())]
    diagonal = charts.line(ends, ends, "", charts.GREY, dash="dot", width=1.5)
    agreement = charts.figure(
        [charts.cloud(predicted, actual, hover), diagonal], across, charts.axis("actual")
    )
    guide = "The line should lie flat at 0. A bend is missed structure; a funnel is growing spread."
    if study.actual_expected is not None:
        guide = "The line should lie flat at 0, though counts and amounts spread more as they grow."
    ideal = "Perfect predictions would lie on the dotted line."
    return [
        Chart("residuals", "Residuals against predictions", scatter, guide),
        Chart("agreement", "Actual against predicted", agreement, ideal),
    ]


def _quantile_bands(study: Study, rows: TrainingRows) -> Chart:
    """Rows in order of their middle quantile, with each quantile's mean along them."""
    shown = study.validation[sample(study.validation.height, _MOST_POINTS)]
    names = [f"q_{level}" for level in study.quantiles or ()]
    middle, actual = (
        shown[names[study._task.loss._middle]].to_numpy(),
        rows.totals.values[rows.positions(shown["row"])],
    )
    hover = [f"row {row}: {figure(y)}" for row, y in zip(shown["row"], actual, strict=True)]
    traces = [charts.cloud(middle, actual, hover)]
    for name, colour in zip(names, cycle(charts.SERIES[1:]), strict=False):
        line = trend(middle, shown[name].to_numpy(), np.ones(shown.height), name)
        traces.append(charts.line(line["x"], line["y"], name, colour))
    chart = charts.figure(
        traces, charts.axis(names[study._task.loss._middle]), charts.axis(f"actual {study.target}")
    )
    return Chart(
        "residuals",
        "Actual against the quantiles",
        chart,
        "Each line should have its share of the dots below it.",
    )


def _quantile_calibration(study: Study) -> Chart:
    assert study.reliability is not None
    levels, observed = study.reliability["predicted"], study.reliability["observed"]
    hover = [
        f"{share:.1%} of the rows lie below q_{level}" for level, share in zip(levels, observed, strict=True)
    ]
    traces = [
        charts.line([0, 1], [0, 1], "", charts.GREY, dash="dot", width=1.5),
        charts.points(levels, observed, hover=hover, size=9),
    ]
    chart = charts.figure(traces, charts.share_axis("quantile"), charts.share_axis("rows below it"))
    caption = "Honest quantiles lie on the dotted line. Each row's were calibrated on other rows."
    return Chart("calibration", "Calibration", chart, caption)


def _calibration(study: Study) -> Chart:
    assert study.reliability is not None
    predicted, observed = study.reliability["predicted"], study.reliability["observed"]
    hover = [f"said {p:.1%}, came true {o:.1%}, in {n:,} rows" for p, o, n in study.reliability.iter_rows()]
    traces = [
        charts.line([0, 1], [0, 1], "", charts.GREY, dash="dot", width=1.5),
        charts.line(predicted, observed),
        charts.points(predicted, observed, hover=hover, size=8),
    ]
    which = "the likeliest class" if study.positive is None else f"“{class_label(study, study.positive)}”"
    share = {"range": [-0.03, 1.03], "tickformat": ".0%"}
    chart = charts.figure(
        traces, charts.axis(f"probability of {which}", **share), charts.axis("came true", **share)
    )
    after = " These are after calibration." if study.calibration else ""
    return Chart("calibration", "Calibration", chart, f"Honest probabilities lie on the dotted line.{after}")


def _largest_losses(study: Study) -> Chart:
    worst = study.worst_rows.head(_WORST_SHOWN)
    loss = study._task.loss._label
    trace = charts.bars(worst["loss"], "", charts.RED, across=True) | {"hoverinfo": "x"}
    names = charts.named_axis([f"row {row}" for row in worst["row"]], down=True)
    typical = float(np.median(study.validation["loss"].to_numpy()))
    chart = charts.figure([trace], charts.axis(loss), names)
    return Chart("worst", "The worst rows", chart, f"The median row has {figure(typical, 3)}.", "third", 330)


def _worst_rows(study: Study, rows: TrainingRows) -> Table:
    worst, features = study.worst_rows.head(_WORST_SHOWN), ranked_features(study)[:3]
    at = rows.positions(worst["row"])
    if study._task.is_regression:
        predicted = {f"q_{level}": f"q_{level}" for level in study.quantiles or ()} or {
            "predicted": "prediction"
        }
        columns = {"actual": rows.totals.values[at].tolist()}
        columns |= {header: worst[name].to_list() for header, name in predicted.items()}
    else:
        columns = {
            "actual": [rows.target.levels[int(code)] for code in rows.target.values[at]],
            "decided": list(map(str, worst["prediction"])),
            "p(actual)": np.exp(-worst["loss"].to_numpy()).tolist(),
        }
    inputs = [[_as_given(value) for value in rows.X[name].alias("").gather(at)] for name in features]
    cells = list(zip(map(str, worst["row"]), *columns.values(), *inputs, strict=True))
    caption = "Rows count from 0. Look for wrong labels and typing errors."
    numeric = ["row", *(name for name in features if rows.X[name].dtype.is_numeric())]
    headers = ["row", *columns, *features]
    return Table("worst-rows", "What they hold", headers, cells, caption, "two-thirds", figures=numeric)


def _as_given(value: object) -> str:
    if value is None or value != value:
        return "missing"
    return f"{value:.7g}" if isinstance(value, float) else str(value)
