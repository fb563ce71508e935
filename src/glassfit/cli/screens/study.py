"""The screens of `fit` and `test`."""

import shlex

import polars as pl

from glassfit.cli import console
from glassfit.cli.screens.decisions import show_decisions, show_slice_rates, show_test_decisions
from glassfit.cli.screens.layout import (
    MOST_SLICES,
    fact,
    leaderboard_cells,
    metric_cells,
    number_text,
    screen_width,
)
from glassfit.report.phrases import LABELS, Row, cost_cells, number_kind, quantile_text
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.evaluation.slices import FEWEST_ROWS
from glassfit.study.evaluation.test_set import TestResult
from glassfit.study.evaluation.verdict import FAILING
from glassfit.study.selection.forecasts import BASELINES
from glassfit.study.study import Study
from glassfit.study.wording import count

_COLOURS = {"usable": "green", "caution": "yellow", "do-not-use": "red", "too-little-data": "red"}
_COLOURS |= {"info": "cyan", "warning": "yellow", "critical": "red"}
_TOP_FINDINGS = 3
_SHOWN_ELSEWHERE = ("mse", "cost", "review_share", "precision", "recall")


def _shape(row: Row, brief: bool) -> str:
    if row["trees"] is not None and row["support_vectors"] is not None:  # a blend
        return f"{row['trees']:,} trees{'+' if brief else ', '}{row['support_vectors']:,} vectors"
    if row["trees"] is not None:
        return f"{row['trees']:,} trees{' d' if brief else ', depth '}{row['mean_depth']:.0f}"
    return "" if row["support_vectors"] is None else f"{row['support_vectors']:,} vectors"


def show_study(study: Study, path: str) -> None:
    console.say()
    _show_verdict(study)
    console.say()
    fact("Predicts", f"{study.target} ({_kind(study)}) from {count(len(study.features), 'column')}")
    fact("Chosen", f"{study.chosen}. {study.choice_reason}")
    _show_expected(study)
    show_decisions(study)
    fact("Test", _test_state(study))
    if study.validation_looks > 1:
        fact("Looks", f"study {study.validation_looks} of this table; tuning on its scores flatters them")
    fact("Next", _next_step(study, path))
    console.say()
    _show_leaderboard(study)
    show_slice_rates(study.slice_rates)
    _show_findings(study)


def _kind(study: Study) -> str:
    if study._task.is_regression:
        return number_kind(study)
    positive = f"; positive: {study.positive}" if study.task == "binary" else ""
    return f"{study._task.n_classes} classes{positive}"


def _show_expected(study: Study) -> None:
    rows = {row["metric"]: row for row in study.metrics.iter_rows(named=True)}
    label, value, interval, baseline = metric_cells(rows.pop(study.metric))
    calibrated = ", calibrated" if study.calibration else ""
    fact("Expect", f"{label} {value} (95%: {interval}){calibrated}; a constant gets {baseline}")
    if study.quantiles:
        fact("", quantile_text(study), style="dim")
        return
    others = [name for name in rows if name not in _SHOWN_ELSEWHERE]
    figures = [f"{LABELS[name]} {number_text(name, rows[name]['value'])}" for name in others]
    fact("", ", ".join(figures), style="dim")


def _test_state(study: Study) -> str:
    if not study.n_test_rows:
        return "none: too few rows to seal any"
    rows = count(study.n_test_rows, "row")
    if (result := study.test_result) is not None:
        return " ".join(filter(None, [f"on {rows}: {result._score_text}.", result.stamp]))
    if study.test_looks:
        return f"{rows}, but this table's test rows were already opened {count(study.test_looks, 'time')}"
    return f"{rows} sealed"


def _next_step(study: Study, path: str) -> str:
    path, result = shlex.quote(path), study.test_result
    if study.verdict in FAILING:
        return "Do not ship this model. Follow the advice under the verdict, and fit again."
    if not study.n_test_rows or (result is not None and result.refitted):
        rows = count(study.n_training_rows, "row")
        return f"The model has learned from all {rows}. Score new ones: glassfit predict {path} TABLE"
    unseen = f"the {'latest' if study._design.time else 'sealed'} {count(study.n_test_rows, 'row')}"
    steps = "Refit on all rows" if result else "Test once, then refit on all rows"
    return f"The model has not learned from {unseen}. {steps}: glassfit test {path} --refit"


def _show_leaderboard(study: Study) -> None:
    rows = study.comparison.to_dicts()
    folds = "one validation split" if study.n_folds == 1 else f"{study.n_folds} folds (± their spread)"
    console.say(f"Compared on {folds}, with {rows[0]['training_rows']:,} training rows each", style="dim")
    headers = ["model", LABELS[study.metric], "gap to best", "", "made of", "ms/row", "size"]
    chosen = next(at for at, row in enumerate(rows) if row["chosen"])

    def cells(row: Row, brief: bool) -> list[str]:
        return [row["model"], *leaderboard_cells(row), _shape(row, brief), *cost_cells(row)[1:]]

    for brief in (False, True):
        table = [cells(row, brief) for row in rows]
        widths = [max(map(len, column)) for column in zip(headers, *table, strict=True)]
        if sum(widths) + 2 * (len(widths) - 1) <= screen_width():
            console.table(headers, table, highlight=chosen)
            return
    console.table(headers[:4], [own[:4] for own in table], highlight=chosen)
    n_baselines = sum(row["model"] in BASELINES for row in rows)
    costs = [[own[0], *own[4:]] for own in (cells(row, brief=False) for row in rows[n_baselines:])]
    console.table([headers[0], *headers[4:]], costs, highlight=chosen - n_baselines)


def _show_verdict(study: Study) -> None:
    label = study.verdict
    fact(label, study.reason, f"bold {_COLOURS[label]}")
    for finding in study.findings:
        if finding.message in study.reason:
            fact(" " * len(label), finding.remedy, style="dim")


def _show_findings(study: Study) -> None:
    """The top findings, but for the one already shown as the reason for the verdict."""
    top = [finding for finding in study.findings[:_TOP_FINDINGS] if finding.message not in study.reason]
    if top:
        console.say()
    for finding in top:
        fact(finding.severity, finding.message, _COLOURS[finding.severity])
        if finding.severity != "info":
            fact("", finding.remedy, style="dim")
    if (more := len(study.findings) - _TOP_FINDINGS) > 0:
        fact("", f"{count(more, 'more finding is', 'more findings are')} in the report.", style="dim")


def show_test(study: Study, result: TestResult, path: str) -> None:
    console.say()
    _show_verdict(study)
    for finding in result.findings:
        if finding.message not in study.reason:
            fact(finding.severity, finding.message, _COLOURS[finding.severity])
    console.say()
    fact("Test", f"{study.chosen} on {count(result.n_rows, 'sealed row')} of {study.target}")
    if result.stamp:
        fact("Warning", result.stamp, "bold yellow")
    else:
        fact("Look", f"the first at these rows, after {count(study.validation_looks, 'look')} at validation")
    console.say()
    expected = dict(study.metrics.select("metric", "value").iter_rows())
    rows = result.metrics.to_dicts()
    lines = []
    for row in rows:
        *tested, baseline = metric_cells(row)
        lines.append([*tested, number_text(row["metric"], expected.get(row["metric"])), baseline])
    deciding = next((at for at, row in enumerate(rows) if row["metric"] == study.metric), None)
    console.table(["metric", "test", "95% interval", "expected", "constant"], lines, highlight=deciding)
    show_test_decisions(study, result.decisions)
    show_slice_rates(result.slice_rates)
    _show_weakest_slices(result)
    console.say()
    if result.refitted:
        fact("Refitted", f"on all {study.n_training_rows:,} rows. The scores above are from before that.")
    fact("Next", _next_step(study, path))


def _show_weakest_slices(result: TestResult) -> None:
    slices = result.slices.drop_nulls("score").filter(pl.col("rows") >= FEWEST_ROWS)
    if not slices.height:
        return
    weakest = slices.sort("score", descending=not METRICS[result.metric].higher_is_better).head(MOST_SLICES)
    headers = ["weakest slices", "rows", LABELS[result.metric], LABELS["coverage"]]
    lines = [
        [f"{column} = {value}", f"{rows:,}", number_text("", score), number_text("coverage", coverage)]
        for column, value, rows, score, coverage in weakest.iter_rows()
    ]
    width = 3 if result.coverage is None else 4
    console.say()
    console.table(headers[:width], [line[:width] for line in lines])
