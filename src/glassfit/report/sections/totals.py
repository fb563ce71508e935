"""Counts and amounts: actual against expected, and the Lorenz curve."""

import numpy as np
import polars as pl

from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section
from glassfit.report.phrases import interval_text, rate_name, score_text
from glassfit.study.evaluation.totals import BY_PREDICTION
from glassfit.study.study import Study
from glassfit.study.wording import count, figure

_MOST_VALUES = 14


def totals_section(study: Study) -> Section:
    if study.actual_expected is None:
        return Section("totals", "")
    tenths, *columns = study.actual_expected.partition_by("column")
    blocks: list[Block] = [_tenths(study, tenths)]
    if study.lorenz_curve is not None:
        blocks.append(_lorenz(study, study.lorenz_curve))
    blocks += [_by_column(study, own, at) for at, own in enumerate(columns)]
    actual, expected = (float(tenths[name].dot(tenths["exposure"]) or 0.0) for name in ("actual", "expected"))
    lead = (
        f"On {count(int(tenths['rows'].sum()), 'held-out row')}, {study.target} comes to {figure(actual)}, "
        f"and the model expected {figure(expected)}. The lines through the actual rates are 95% intervals."
    )
    return Section("totals", "Actual against expected", lead, blocks)


def _hover(parts: pl.DataFrame) -> list[str]:
    return [
        f"{'tenth ' * (row['column'] == BY_PREDICTION)}{row['value']}: actual {figure(row['actual'], 3)}, "
        f"expected {figure(row['expected'], 3)}, in {count(row['rows'], 'row')}"
        for row in parts.to_dicts()
    ]


def _tenths(study: Study, parts: pl.DataFrame) -> Chart:
    at, (actual, low, high) = (
        np.arange(parts.height),
        (parts[name].to_numpy() for name in ("actual", "low", "high")),
    )
    traces = [
        charts.line(at, parts["expected"], "expected", charts.ORANGE, dots=True),
        charts.points(at, actual, "actual", hover=_hover(parts), size=8)
        | {"error_y": charts.error_bars(actual, low, high, charts.BLUE)},
    ]
    across = charts.named_axis(parts["value"].to_list(), f"tenth of {_amount(study)}, by prediction")
    chart = charts.figure(traces, across, charts.axis(rate_name(study), rangemode="tozero"))
    caption = "The two should agree. The steeper they rise, the better the model tells rows apart."
    return Chart("tenths", "By tenth of the prediction", chart, caption)


def _amount(study: Study) -> str:
    return study.exposure or "the rows"


def _lorenz(study: Study, curve: pl.DataFrame) -> Chart:
    gini = study.metrics.filter(metric="gini").row(0, named=True)
    traces = [
        charts.line([0, 1], [0, 1], "", charts.GREY, dash="dot", width=1.5),
        charts.line(curve["exposure_share"], curve["target_share"]),
    ]
    across = charts.share_axis(f"share of {_amount(study)}, by prediction")
    chart = charts.figure(traces, across, charts.share_axis(f"share of {study.target}"))
    top = 1 - float(np.interp(0.9, curve["exposure_share"], curve["target_share"]))
    interval = interval_text("gini", gini["low"], gini["high"])
    caption = (
        f"The top tenth holds {top:.0%} of {study.target}. The Gini index is twice the area between the "
        f"curve and a constant's dotted line; its 95% interval is {interval}."
    )
    return Chart("lorenz", f"Lorenz curve: Gini {score_text('gini', gini['value'])}", chart, caption)


def _by_column(study: Study, parts: pl.DataFrame, position: int) -> Chart:
    caption = f"The largest {_MOST_VALUES} of {parts.height} values." * (parts.height > _MOST_VALUES)
    parts = parts.filter(pl.col("exposure").rank("ordinal", descending=True) <= _MOST_VALUES)
    at, hover = np.arange(parts.height), _hover(parts)
    traces = [
        charts.spans(
            parts["actual"], parts["low"].to_numpy(), parts["high"].to_numpy(), at, "actual", hover=hover
        ),
        charts.points(parts["expected"], at, "expected", charts.ORANGE, hover, symbol="diamond", size=8),
    ]
    names = charts.named_axis(parts["value"].to_list(), down=True)
    chart = charts.figure(traces, charts.axis(rate_name(study), rangemode="tozero"), names)
    title, height = f"By {parts['column'][0]}", charts.list_height(parts.height + 2)
    return Chart(f"expected-{position}", title, chart, caption, "third", height)
