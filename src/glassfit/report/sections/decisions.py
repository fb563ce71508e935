"""What a classifier decides at its threshold, and what any other threshold would give."""

import numpy as np
import polars as pl

from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section, Table
from glassfit.report.decisions import decision_table, rule_text
from glassfit.report.labels import distinct_labels
from glassfit.report.phrases import class_label, score_text
from glassfit.runtime.keywords import keyword
from glassfit.study.study import Study
from glassfit.study.wording import count

_MOST_CLASSES, _LONGEST_NAME = 30, 80
_AXES = {
    "selection_rate": "rows selected",
    "false_positive_rate": "false alarm rate",
    "precision": "precision",
    "recall": "recall",
    "lift": "lift",
}
_SHARE = {"range": [-0.03, 1.03], "tickformat": ".0%"}


def decisions_section(study: Study) -> Section:
    if study._task.is_regression:
        return Section("decisions", "Decisions")
    blocks: list[Block] = [_confusion(study), *_cost(study)]
    blocks += _by_class(study) if study.task == "multiclass" else []
    tables = _mistakes(study) + _costs_entered(study)
    if len(tables) % 2:
        tables[-1].width = "full"
    blocks += tables
    if study.threshold_curve is not None:
        blocks += _curves(study, study.threshold_curve)
    lead = f"It decides the likeliest class; {keyword('cost', ...)} can weigh the mistakes."
    if study.policy is not None:
        positive = class_label(study, study.positive) if study.task == "binary" else ""
        lead = f"It decides {rule_text(study, f'“{positive}”')}."
    lead += " Each row was decided by a model that had not seen it."
    if study._design.weight:
        lead += " Counts are of rows; rates and costs use the weights."
    return Section("decisions", "Decisions", lead, blocks)


def _confusion(study: Study) -> Chart:
    assert study.confusion is not None
    wrong = study.confusion.filter(pl.col("actual") != pl.col("decided"))
    wrong = wrong.sort("rows", descending=True, maintain_order=True)
    involved = [label for pair in wrong.select("actual", "decided").iter_rows() for label in pair]
    kept = set(list(dict.fromkeys(involved + study._task.labels))[:_MOST_CLASSES])
    classes = [label for label in study._task.labels if label in kept]
    counts = np.zeros((len(classes), len(classes) + 1), np.int64)  # the last column is for classes not shown
    for actual, decided, n_rows in study.confusion.iter_rows():
        if actual in kept:
            counts[classes.index(actual), classes.index(decided) if decided in kept else -1] += n_rows
    shares = counts[:, :-1] / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = distinct_labels(classes, _LONGEST_NAME)
    hover = [
        [
            charts.label(f"{actual} taken for {decided}: {n:,} rows")
            for decided, n in zip(names, row, strict=False)
        ]
        for actual, row in zip(names, counts, strict=True)
    ]
    # The square root lets rare mistakes show beside a strong diagonal.
    trace = charts.heatmap(np.sqrt(shares), zmin=0, zmax=1, xgap=1, ygap=1, hovertext=hover, hoverinfo="text")
    if len(classes) <= 10:
        trace |= {"text": [[f"{n:,}" for n in row[:-1]] for row in counts], "texttemplate": "%{text}"}
    across = charts.named_axis(classes, "decided")
    chart = charts.figure([trace], across, charts.named_axis(classes, "actual", down=True))
    caption = "Rows, shaded by their share of the actual class."
    if len(classes) < study._task.n_classes:
        caption += f" The {len(classes)} most confused of {study._task.n_classes:,} classes."
    if study.decisions is not None and (reviewed := study.decisions["reviewed"][0]):
        caption += f" Not counted: {count(reviewed, 'row')} sent to review."
    return Chart("confusion", "Confusion", chart, caption, height=max(300, 70 + 15 * len(classes)))


def _cost(study: Study) -> list[Chart]:
    if study.cost_curve is None:
        return []
    policy = study.policy
    threshold = 0.5 if policy is None or policy.threshold is None else policy.threshold
    layout = charts.mark(threshold, f"in use: {threshold:.3g}", leftward=threshold > 0.6)
    caption = "At your costs, with no reviews."
    if policy is None:
        caption = f"Each mistake costs 1 here; {keyword('cost', ...)} sets your own."
    if policy is not None and policy.review_band:
        layout["shapes"].append(charts.band(*policy.review_band, charts.translucent(charts.ORANGE, 0.15)))
        caption += " The shaded band goes to review."
    trace = charts.line(study.cost_curve["threshold"], study.cost_curve["cost"])
    chart = charts.figure(
        [trace], charts.axis("threshold"), charts.axis("cost a row", rangemode="tozero"), **layout
    )
    return [Chart("cost", "Cost against threshold", chart, caption)]


def _by_class(study: Study) -> list[Block]:
    """From the counts of `confusion`, so that the two agree."""
    assert study.confusion is not None
    right = study.confusion.filter(pl.col("actual") == pl.col("decided"))
    caught, actual, decided = (
        dict(frame.group_by(key).agg(pl.col("rows").sum()).rows())
        for frame, key in ((right, "actual"), (study.confusion, "actual"), (study.confusion, "decided"))
    )
    labels = [label for label in study._task.labels if label in actual]
    labels.sort(key=lambda label: caught.get(label, 0) / actual[label])
    names = dict(zip(labels, distinct_labels(labels, _LONGEST_NAME), strict=True))
    rows = [
        (
            names[label],
            actual[label],
            (hits := caught.get(label, 0)),
            score_text("recall", hits / actual[label]),
            score_text("precision", hits / decided[label] if label in decided else None),
        )
        for label in labels
    ]
    headers = ("class", "rows", "caught", "recall", "precision")
    return [
        Table(
            "classes", "By class", headers, rows, "The most often missed first.", "half", figures=headers[1:]
        )
    ]


def _mistakes(study: Study) -> list[Block]:
    tested = None if study.test_result is None else study.test_result.decisions
    frames = {
        "mistakes": ("on held-out rows", study.decisions),
        "test-mistakes": ("on the test rows", tested),
    }
    caption = "The constant decides the same for every row, at the least cost."
    blocks: list[Block] = []
    for anchor, (where, frame) in frames.items():
        if frame is not None:
            headers, lines = decision_table(frame, study.policy is not None)
            title = f"Mistakes {where}"
            blocks.append(
                Table(anchor, title, headers, lines, caption, "half", highlight=0, figures=headers[1:])
            )
    return blocks


def _costs_entered(study: Study) -> list[Block]:
    if (policy := study.policy) is None:
        return []
    names = study._task.class_names[:_MOST_CLASSES]
    headers = ["actual", *(f"decided {name}" for name in names)]
    rows = [
        [name, *(f"{cost:,.10g}" for cost in costs[: len(names)])]
        for name, costs in zip(names, policy.costs, strict=False)
    ]
    caption = (
        ""
        if policy.review_cost is None
        else f"A review costs {policy.review_cost:,.10g}, and settles its row."
    )
    if len(names) < study._task.n_classes:
        caption += f" The first {len(names)} of {study._task.n_classes:,} classes."
    return [Table("costs", "The costs entered", headers, rows, caption, "half", figures=headers[1:])]


def _curves(study: Study, curve: pl.DataFrame) -> list[Block]:
    assert study.decisions is not None
    threshold, base_rate = study.decisions["threshold"][0], curve["precision"][-1]
    metrics = dict(study.metrics.select("metric", "value").rows())
    hover = [
        f"p ≥ {row['threshold']:.3g}: selects {row['selection_rate']:.1%}, recall {row['recall']:.1%}, "
        f"precision {row['precision']:.1%}, lift {row['lift']:.3g}"
        for row in curve.to_dicts()
    ]
    in_use = curve.filter(pl.col("threshold") > threshold).tail(1)
    marked = ""
    if in_use.height:
        marked = (
            f" The dot is p = {threshold:.3g}{', with no reviews' if study.decisions['reviewed'][0] else ''}."
        )

    def chart(anchor: str, title: str, x: str, y: str, chance: list[float], caption: str) -> Chart:
        line = charts.line(curve[x], curve[y]) | {"hovertext": [charts.label(text) for text in hover]}
        traces = [
            charts.line([0, 1], chance, "", charts.GREY, dash="dot", width=1.5) | {"hoverinfo": "skip"},
            line | {"hoverinfo": "text"},
            charts.points(in_use[x], in_use[y], "", charts.ORANGE, [f"in use: p = {threshold:.3g}"], size=10)
            | {"cliponaxis": False},
        ]
        across, up = (
            charts.axis(_AXES[key], **({"rangemode": "tozero"} if key == "lift" else _SHARE))
            for key in (x, y)
        )
        return Chart(anchor, title, charts.figure(traces, across, up), f"{caption}{marked}")

    def said(name: str, label: str) -> str:
        return f"{label} {score_text(name, metrics.get(name))}. The dotted line is chance."

    gain = "The share of the class that is caught by selecting the likeliest rows first."
    lift = "How many times commoner the class is among the selected rows than among all."
    return [
        chart(
            "precision-recall",
            "Precision and recall",
            "recall",
            "precision",
            [base_rate] * 2,
            said("average_precision", "Average precision"),
        ),
        chart(
            "roc", "ROC curve", "false_positive_rate", "recall", [0, 1], said("auc", "AUC within the folds")
        ),
        chart("gain", "Gain", "selection_rate", "recall", [0, 1], gain),
        chart("lift", "Lift", "selection_rate", "lift", [1, 1], lift),
    ]
