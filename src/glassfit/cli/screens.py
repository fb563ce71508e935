"""The terminal screens of `fit`, `test` and `compare`. Each fits 80 columns."""

import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import polars as pl

from glassfit.cli import console
from glassfit.runtime import progress
from glassfit.study.metrics import METRICS
from glassfit.study.sealed import TestResult
from glassfit.study.slices import FEWEST_ROWS
from glassfit.study.study import Study
from glassfit.study.wording import count, figure, size_text

if TYPE_CHECKING:
    from glassfit.study.variation import Variation

_COLOURS = {"usable": "green", "caution": "yellow", "do-not-use": "red", "too-little-data": "red"}
_COLOURS |= {"info": "cyan", "warning": "yellow", "critical": "red"}
_LABELS = {name: metric.label for name, metric in METRICS.items()} | {
    "cost": "cost a row",
    "review_share": "sent to review",
    "coverage": "intervals cover",
}
_MARGIN = 10
_TOP_FINDINGS = 3
_MOST_SLICES = 3


def _fact(label: str, text: str, label_style: str = "bold", style: str = "") -> None:
    """A label, and text that wraps clear of it on a terminal."""
    margin = max(_MARGIN, len(label) + 2)
    width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else 10_000
    lines = textwrap.wrap(console.plain(text), max(20, width - margin), break_on_hyphens=False)
    for at, line in enumerate(lines):
        console.say(((label if at == 0 else "").ljust(margin), label_style), (line, style))


def _number(metric: str, value: float | None) -> str:
    if value is not None and metric in ("review_share", "coverage"):
        return f"{value:.1%}"
    return figure(value, 3 if value is not None and abs(value) < 0.1 else 4)


def _span(row: dict[str, Any]) -> str:
    return f"{_number(row['metric'], row['low'])} to {_number(row['metric'], row['high'])}"


def _score(row: dict[str, Any]) -> str:
    spread = "" if row["spread"] is None else f" ±{figure(row['spread'], 2)}"
    return "-" if row["score"] is None else _number("", row["score"]) + spread


def _gap(row: dict[str, Any]) -> str:
    ends = (row["difference_low"], row["difference_high"])
    return "" if ends in ((None, None), (0, 0)) else " to ".join(figure(end, 2, sign=True) for end in ends)


def _size(n_bytes: float | None) -> str:
    return "" if n_bytes is None else size_text(n_bytes)


def _shape(row: dict[str, Any]) -> str:
    if row["trees"] is not None:
        return f"{row['trees']:,.0f} trees d{row['mean_depth']:.0f}"
    return "" if row["support_vectors"] is None else f"{row['support_vectors']:,.0f} vectors"


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        console.notice(note, "dim")


def write_study_report(study: Study, path: str) -> None:
    progress.report("writing the report", 0, 1)
    from glassfit.report.page import write_report

    write_report(study, path, study.read())


def show_study(study: Study, path: str) -> None:
    console.say()
    _fact(study.verdict, study.reason, f"bold {_COLOURS[study.verdict]}")
    console.say()
    _fact("Predicts", f"{study.target} ({_kind(study)}) from {count(len(study.features), 'column')}")
    _fact("Chosen", f"{study.chosen}. {study.choice_reason}")
    _show_expected(study)
    _show_policy(study)
    _fact("Test", _test_state(study, path))
    console.say()
    _show_comparison(study)
    _show_findings(study)


def _kind(study: Study) -> str:
    if study.classes is None:
        return "a number" if study.transform.kind == "identity" else "a number, fitted as its logarithm"
    return f"{len(study.classes)} classes" + (
        f"; positive: {study.positive}" if study.task == "binary" else ""
    )


def _show_expected(study: Study) -> None:
    rows = {row["metric"]: row for row in study.metrics.iter_rows(named=True)}
    own, label = rows.pop(study.metric), _LABELS[study.metric]
    value, baseline = _number("", own["value"]), _number("", own["baseline"])
    calibrated = ", calibrated" if study.calibration else ""
    _fact("Expect", f"{label} {value} (95%: {_span(own)}){calibrated}; a constant gets {baseline}")
    others = [name for name in rows if name not in ("mse", "cost", "review_share")]
    _fact(
        "", ", ".join(f"{_LABELS[name]} {_number(name, rows[name]['value'])}" for name in others), style="dim"
    )


def _show_policy(study: Study) -> None:
    if (policy := study.policy) is None:
        return
    values = dict(study.metrics.select("metric", "value").iter_rows())
    parts = ["the class with the least expected cost"]
    if policy.threshold is not None:
        parts = [f"{study.positive} above p = {policy.threshold:.3g}"]
    if policy.review_cost is not None:
        band = " from {:.3g} to {:.3g}".format(*policy.review_band) if policy.review_band else ""
        parts.append(f"review{band} ({values['review_share']:.0%} of rows)")
    _fact("Decides", f"{'; '.join(parts)}; cost {figure(values['cost'], 3)} a row")


def _test_state(study: Study, path: str) -> str:
    if not study.n_test_rows:
        return "none: too few rows to seal any"
    rows = count(study.n_test_rows, "row")
    if study.test_looks:
        return f"{rows}, but this table's test rows were already opened {count(study.test_looks, 'time')}"
    again = f"; validation look {study.validation_looks}" if study.validation_looks > 1 else ""
    return f"{rows} sealed{again}. To open them: glassfit test {shlex.quote(path)}"


def _show_comparison(study: Study) -> None:
    rows = study.comparison.to_dicts()
    folds = "one validation split" if study.n_folds == 1 else f"{study.n_folds} folds"
    console.say(f"Compared on {folds}, with {rows[0]['training_rows']:,} training rows each", style="dim")
    console.table(
        ["model", _LABELS[study.metric], "gap to best", "", "shape", "ms/row", "size"],
        [
            [
                row["model"],
                _score(row),
                _gap(row),
                row["status"],
                _shape(row),
                "" if row["latency_ms"] is None else figure(row["latency_ms"], 2),
                _size(row["size_bytes"]),
            ]
            for row in rows
        ],
        highlight=next(at for at, row in enumerate(rows) if row["chosen"]),
    )


def _show_findings(study: Study) -> None:
    if study.findings:
        console.say()
    for finding in study.findings[:_TOP_FINDINGS]:
        _fact(finding.severity, finding.message, _COLOURS[finding.severity])
        _fact("", finding.remedy, style="dim")
    if (more := len(study.findings) - _TOP_FINDINGS) > 0:
        _fact("", f"{count(more, 'more finding is', 'more findings are')} in the report.", style="dim")


def show_test(study: Study, result: TestResult) -> None:
    console.say()
    _fact("Test", f"{study.chosen} on {count(result.n_rows, 'sealed row')} of {study.target}")
    if result.stamp:
        _fact("Warning", result.stamp, "bold yellow")
    else:
        _fact("Look", f"the first at these rows, after {count(study.validation_looks, 'look')} at validation")
    console.say()
    expected = dict(study.metrics.select("metric", "value").iter_rows())
    rows = result.metrics.to_dicts()
    console.table(
        ["metric", "test", "95% interval", "expected", "constant"],
        [
            [
                _LABELS[row["metric"]],
                _number(row["metric"], row["value"]),
                _span(row),
                _number(row["metric"], expected.get(row["metric"])),
                _number(row["metric"], row["baseline"]),
            ]
            for row in rows
        ],
        highlight=next((at for at, row in enumerate(rows) if row["metric"] == study.metric), None),
    )
    _show_weakest_slices(result)
    if result.refitted:
        console.say()
        _fact("Refitted", f"on all {study.n_training_rows:,} rows. The scores above are from before that.")


def _show_weakest_slices(result: TestResult) -> None:
    slices = result.slices.drop_nulls("score").filter(pl.col("rows") >= FEWEST_ROWS)
    if not slices.height:
        return
    weakest = slices.sort("score", descending=not METRICS[result.metric].higher_is_better).head(_MOST_SLICES)
    covered = result.coverage is not None
    console.say()
    console.table(
        ["weakest slices", "rows", _LABELS[result.metric], *["intervals cover"] * covered],
        [
            [
                f"{column} = {value}",
                f"{rows:,}",
                _number("", score),
                *[_number("coverage", coverage)] * covered,
            ]
            for column, value, rows, score, coverage in weakest.iter_rows()
        ],
    )


def show_variation(variation: "Variation") -> None:
    label, rows = _LABELS[variation.metric], variation.summary.to_dicts()
    console.say()
    _fact("Result", variation.reason)
    _fact(
        "Split",
        f"{variation.n_training_rows:,} training and {variation.n_validation_rows:,} validation rows, "
        f"{count(len(variation.seeds), 'seed')}; the test rows stay sealed",
    )
    changed = "seed moves" if variation.task == "regression" else "seed flips"
    console.say()
    console.table(
        ["setting", label, "gap to best", "", changed],
        [
            [row["setting"], _score(row), _gap(row), row["status"], _share(row["changed_share"])]
            for row in rows
        ],
        highlight=next(at for at, row in enumerate(rows) if row["setting"] == variation.best),
    )
    console.say()
    _show_costs(variation)
    console.say()
    for at, row in enumerate(row for row in rows if row["worst_slice"]):
        text = f"{row['setting']}: {_number('', row['worst_slice_score'])} where {row['worst_slice']}"
        _fact("" if at else "Worst", text)
    _show_regressions(variation, label)


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _show_costs(variation: "Variation") -> None:
    def stages(setting: str) -> str:
        own = variation.runs.filter(pl.col("setting") == setting).drop_nulls("best_step")["best_step"]
        return " ".join(map(str, own)) if len(own) <= 5 else f"{min(own)} to {max(own)}"

    console.table(
        ["setting", "best stage by seed", "leaves", "fit s", "ms/row", "size"],
        [
            [
                row["setting"],
                stages(row["setting"]),
                *(figure(row[name], 2) for name in ("mean_leaves", "fit_seconds", "latency_ms")),
                _size(row["size_bytes"]),
            ]
            for row in variation.summary.iter_rows(named=True)
        ],
    )


def _show_regressions(variation: "Variation", label: str) -> None:
    if variation.summary.height > 1 and variation.regressions.is_empty():
        _fact("Slices", "none measurably regresses behind a better mean")
    for at, row in enumerate(variation.regressions.head(_MOST_SLICES).iter_rows(named=True)):
        _fact(
            "" if at else "Regress",
            f"{row['setting']} has a better mean than {row['against']}, but where {row['column']} = "
            f"{row['value']} its {label} is {figure(abs(row['difference']), 3)} worse.",
            "bold yellow",
        )
    if (more := variation.regressions.height - _MOST_SLICES) > 0:
        _fact("", f"{count(more, 'more is', 'more are')} in the report.", style="dim")
