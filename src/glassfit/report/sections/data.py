"""The table: the target, its main features, and the range of input that the model has seen."""

from dataclasses import replace

import numpy as np
import polars as pl

from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section, Table
from glassfit.report.links import PAIR_CODES, RELATION_CODES, feature_anchor, pair_anchor
from glassfit.report.relations import correlation_text, relation
from glassfit.report.variables import TrainingRows, Variable
from glassfit.study.study import Study

_MAIN_FEATURES, _MOST_FEATURES, _MOST_PAIRS = 5, 14, 4
_MOST_CLASSES = 30


def main_features(study: Study) -> list[str]:
    """The columns that matter most to the model, and those that a finding is about."""
    ranked = study.importance["column"].to_list() or study.features
    named = [each.columns[0] for each in study.findings if each.code in RELATION_CODES and each.columns]
    return [name for name in dict.fromkeys(ranked[:_MAIN_FEATURES] + named) if name in study.features][
        :_MOST_FEATURES
    ]


def data_section(study: Study, rows: TrainingRows) -> Section:
    blocks: list[Block] = []
    for name in main_features(study):
        chart = _against(rows.feature(name), rows.target, rows)
        blocks.append(replace(chart, anchor=feature_anchor(study, name)))
    blocks.append(_distribution(rows.target))
    pairs = [each.columns for each in study.findings if each.code in PAIR_CODES and len(each.columns) > 1]
    for first, second in list(dict.fromkeys(columns[:2] for columns in pairs))[:_MOST_PAIRS]:
        chart = _against(rows.feature(first), rows.feature(second), rows)
        blocks.append(
            replace(chart, anchor=pair_anchor(study, first, second), title=f"{second} against {first}")
        )
    if any(finding.code == "duplicate-rows" for finding in study.findings):
        blocks.append(_copies(rows))
    lead = (
        f"The target against its main features, in the {len(rows.numbers):,} training rows. "
        "Pearson's r measures only a straight-line relation: near 0, there may still be a curved one."
    )
    return Section("data", "Data", lead, blocks)


def _against(x: Variable, y: Variable, rows: TrainingRows) -> Chart:
    weight = np.ones(len(x.values)) if rows.weight is None else rows.weight
    figure, guide = relation(x, y, weight)
    many = len(y.levels) > 14
    return Chart(
        "", x.name, figure, f"{correlation_text(x, y, weight)}. {guide}.", "third", 420 if many else 250
    )


def _distribution(target: Variable) -> Chart:
    if target.levels:
        counts = np.bincount(target.values.astype(np.intp), minlength=len(target.levels))
        shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
        names = [target.levels[at] for at in shown]
        hover = [f"{name}: {n:,} rows" for name, n in zip(names, counts[shown], strict=True)]
        trace = charts.bars(counts[shown], "", charts.GREY, hover, across=True)
        figure = charts.figure([trace], charts.axis("rows"), charts.named_axis(names, down=True, most=16))
        caption = f"{len(counts):,} classes; the rarest has {counts.min():,} of the rows."
    else:
        low, middle, high = np.quantile(target.values, [0, 0.5, 1])
        n_bins = int(np.clip(len(target.values) ** 0.5, 5, 40))
        counts = np.histogram(target.values - low, n_bins)[0]
        centres = low + (np.arange(n_bins) + 0.5) * (high - low) / n_bins
        trace = charts.bars(counts, "", charts.GREY, at=centres)
        figure = charts.figure([trace], charts.axis(target.name), charts.axis("rows"), bargap=0.06)
        caption = f"From {low:,.6g} to {high:,.6g}; the median is {middle:,.6g}."
    return Chart(
        "target", "The target itself", figure, caption, "third", 420 if len(target.levels) > 14 else 250
    )


def _copies(rows: TrainingRows) -> Chart:
    digests = pl.DataFrame([*rows.X, rows.y]).hash_rows().to_numpy()
    copies = np.unique(digests, return_counts=True)[1]
    totals = np.bincount(np.minimum(copies, 5), copies, 6)[1:]
    trace = charts.bars(totals, "", [charts.GREY] + [charts.RED] * 4)
    names = charts.named_axis(["once", "twice", "3", "4", "5 or more"], "times that the row appears")
    figure = charts.figure([trace], names, charts.axis("rows"))
    return Chart("copies", "Repeated rows", figure, "Rows that are alike in every column.", "third", 250)


def range_section(study: Study) -> Section:
    rows = [
        (name, kind, low, high, levels, f"{missing:.1%}" if missing else "none")
        for name, kind, low, high, levels, missing in study.input_range.iter_rows()
    ]
    headers = ("column", "kind", "lowest", "highest", "categories", "missing")
    lead = "What the model has seen. Beyond this it guesses, and predictions for such rows are flagged."
    table = Table("range-table", "", headers, rows, figures=headers[2:], most=1_000)
    return Section("range", "Input range", lead, [table])
