"""The table: the target, its main features, and the range of input that the model has seen."""

import numpy as np
import polars as pl

from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section, Table
from glassfit.report.links import PAIR_CODES, RELATION_CODES, feature_anchor, pair_anchor
from glassfit.report.relations import correlation_text, relation
from glassfit.report.sections.leaks import leak_charts
from glassfit.report.variables import TrainingRows, Variable
from glassfit.study.study import Study

_MAIN_FEATURES, _MOST_FEATURES, _MOST_PAIRS = 5, 14, 4
_MOST_CLASSES, _LEVELS_LISTED = 30, 8


def ranked_features(study: Study) -> list[str]:
    """By importance; in the table's order where it is too wide for that to be measured."""
    return study.importance["column"].to_list() or study.features


def _main_features(study: Study, n_other_charts: int) -> list[str]:
    """Those that matter most and those that a finding is about; then more, to fill the last row of charts."""
    free = [column.name for column in study.model.schema_.columns if column.content == "free text"]
    ranked = [name for name in ranked_features(study) if name not in free]
    named = [each.columns[0] for each in study.findings if each.code in RELATION_CODES and each.columns]
    wanted = dict.fromkeys(ranked[:_MAIN_FEATURES] + named)
    main = [name for name in wanted if name in ranked][:_MOST_FEATURES]
    spare = [name for name in ranked if name not in main]
    return main + spare[: -(len(main) + n_other_charts) % 3]


def data_section(study: Study, rows: TrainingRows) -> Section:
    leaks = leak_charts(study, rows)
    others: list[Block] = [_distribution(rows.totals if study.exposure else rows.target)]
    pairs = [each.columns[:2] for each in study.findings if each.code in PAIR_CODES and len(each.columns) > 1]
    for first, second in list(dict.fromkeys(pairs))[:_MOST_PAIRS]:
        anchor, title = pair_anchor(study, first, second), f"{second} against {first}"
        others.append(_against(anchor, title, rows.feature(first), rows.feature(second), rows))
    if any(finding.code == "duplicate-rows" for finding in study.findings):
        others.append(_copies(rows))
    main = [
        _against(feature_anchor(study, name), name, rows.feature(name), rows.target, rows)
        for name in _main_features(study, len(leaks) + len(others))
    ]
    lead = (
        f"The target against its main features, in the {len(rows.numbers):,} training rows. "
        "Pearson's r measures only a straight-line relation: near 0, there may still be a curved one."
    )
    return Section("data", "Data", lead, [*leaks, *main, *others])


def _height(figure: charts.Spec) -> int:
    return max(250, 70 + 15 * len(figure["layout"]["yaxis"].get("ticktext", ())))


def _against(anchor: str, title: str, x: Variable, y: Variable, rows: TrainingRows) -> Chart:
    figure, guide = relation(x, y, rows.weights)
    caption = f"{correlation_text(x, y, rows.weights)}. {guide}."
    return Chart(anchor, title, figure, caption, "third", _height(figure))


def _distribution(target: Variable) -> Chart:
    if target.levels:
        counts = np.bincount(target.values.astype(np.intp), minlength=len(target.levels))
        shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
        names = [target.levels[at] for at in shown]
        hover = [f"{name}: {n:,} rows" for name, n in zip(names, counts[shown], strict=True)]
        trace = charts.bars(counts[shown], "", charts.GREY, hover, across=True)
        figure = charts.figure([trace], charts.axis("rows"), charts.named_axis(names, down=True))
        caption = f"{len(counts):,} classes; the rarest has {counts.min():,} of the rows."
    else:
        low, middle, high = np.quantile(target.values, [0, 0.5, 1])
        n_bins = int(np.clip(len(target.values) ** 0.5, 5, 40))
        counts = np.histogram(target.values - low, n_bins)[0]
        centres = low + (np.arange(n_bins) + 0.5) * (high - low) / n_bins
        trace = charts.bars(counts, "", charts.GREY, at=centres)
        figure = charts.figure([trace], charts.axis(target.name), charts.axis("rows"), bargap=0.06)
        caption = "From {} to {}; the median is {}.".format(*map(_number, (low, high, middle)))
    return Chart("target", "The target itself", figure, caption, "third", _height(figure))


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"


def _copies(rows: TrainingRows) -> Chart:
    digests = pl.DataFrame([*rows.X, rows.y]).hash_rows().to_numpy()
    copies = np.unique(digests, return_counts=True)[1]
    totals = np.bincount(np.minimum(copies, 5), copies, 6)[1:]
    trace = charts.bars(totals, "", [charts.GREY] + [charts.RED] * 4)
    names = charts.named_axis(["once", "twice", "3", "4", "5 or more"], "times that the row appears")
    figure = charts.figure([trace], names, charts.axis("rows"))
    return Chart("copies", "Repeated rows", figure, "Rows that are alike in every column.", "third", 250)


def range_section(study: Study) -> Section:
    levels = {column.name: column.levels for column in study.model.schema_.columns}
    words = {study.features[text.position]: len(text.vocabulary) for text in study.model.schema_.text}
    ranges, rows = study.input_range.select("column", "kind", "low", "high", "missing"), []
    for name, kind, low, high, missing in ranges.rows():
        values = _seen(levels[name]) if low is None else f"{low} to {high}"
        values = f"{words[name]:,} words, pairs and pieces of words" if name in words else values
        rows.append((name, kind, values, f"{missing:.1%}" if missing else "none"))
    lead = "What the model has seen. Beyond this it guesses, and predictions for such rows are flagged."
    headers = "column", "kind", "values", "missing"
    table = Table("range-table", "", headers, rows, figures=["missing"], most=1_000)
    return Section("range", "Input range", lead, [table])


def _seen(levels: tuple[str, ...]) -> str:
    more = f" and {len(levels) - _LEVELS_LISTED:,} more" if len(levels) > _LEVELS_LISTED else ""
    return ", ".join(levels[:_LEVELS_LISTED]) + more
