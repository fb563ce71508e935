"""The screen of `monitor`."""

import polars as pl

from glassfit.cli import console
from glassfit.cli.screens.layout import MOST_SLICES, fact, metric_cells, number_text
from glassfit.report.phrases import LABELS, percent
from glassfit.report.sections.monitoring import effect_cell, period_table
from glassfit.study.monitoring.result import Monitoring
from glassfit.study.study import Study
from glassfit.study.wording import count

_COLOURS = {"steady": "green", "drifted": "yellow", "degraded": "red"}
_COLOURS |= {"info": "cyan", "warning": "yellow", "critical": "red"}
_MOST_FINDINGS, _MOST_SHIFTS, _MOST_PERIODS = 4, 6, 16


def show_monitoring(study: Study, result: Monitoring) -> None:
    console.say()
    fact(result.status, result.reason, f"bold {_COLOURS[result.status] if result.drift.height else 'yellow'}")
    console.say()
    fact("Rows", result._rows_text)
    if result.drift.height:
        fact("Inputs", f"{result.drift['shifted'].sum():,} of {count(result.drift.height, 'column')} shifted")
    if result.estimated_accuracy is not None and not result.metrics.height:
        fact("Expect", f"accuracy {percent(result.estimated_accuracy)}, if the probabilities still hold")
    fact("Next", result.next_step)
    _show_metrics(study, result.metrics)
    _show_shifts(study, result.drift.filter("shifted"))
    _show_slices(study, result.slices.filter("worse"))
    _show_periods(study, result)
    _show_findings(result)


def _show_metrics(study: Study, metrics: pl.DataFrame) -> None:
    if not (rows := metrics.to_dicts()):
        return
    lines = []
    for row in rows:
        *now, baseline = metric_cells(row)
        lines.append(
            [*now, number_text(row["metric"], row["promised"]), baseline, "worse" * bool(row["worse"])]
        )
    deciding = next((at for at, row in enumerate(rows) if row["metric"] == study.metric), None)
    console.say()
    console.table(["metric", "now", "95% interval", "promised", "constant", ""], lines, highlight=deciding)


def _show_shifts(study: Study, shifts: pl.DataFrame) -> None:
    if shifts.height:
        lines = [[row["column"], effect_cell(study, row), row["change"]] for row in shifts.to_dicts()]
        console.say()
        console.table(["shifted", "effect", "what changed"], lines[:_MOST_SHIFTS])
    if (more := shifts.height - _MOST_SHIFTS) > 0:
        console.say(f"{count(more, 'more is', 'more are')} on the page.", style="dim")


def _show_slices(study: Study, slices: pl.DataFrame) -> None:
    lines = [
        [f"{row['column']} = {row['value']}", f"{row['rows']:,}"]
        + [number_text("", row[key]) for key in ("score", "promised")]
        for row in slices.head(MOST_SLICES).to_dicts()
    ]
    if lines:
        console.say()
        console.table(["worse slices", "rows", LABELS[study.metric], "promised"], lines)


def _show_periods(study: Study, result: Monitoring) -> None:
    """Of many periods, the latest, and those around the last change of status."""
    if not result.periods.height:
        return
    headers, lines = period_table(study, result)
    statuses = result.periods["status"].to_list()
    change = max((at for at, status in enumerate(statuses) if status != statuses[-1]), default=len(lines))
    shown = set(range(max(0, change - 2), min(len(lines), change + 4)))
    shown |= set([at for at in range(len(lines)) if at not in shown][len(shown) - _MOST_PERIODS :])
    kept = [line if at in shown else ["..."] + [""] * (len(line) - 1) for at, line in enumerate(lines)]
    console.say()
    console.table(headers, [line for at, line in enumerate(kept) if at in shown or at + 1 in shown])


def _show_findings(result: Monitoring) -> None:
    """Those that neither the reason nor a table has told."""
    told = ("worse-than-promised", "low-coverage", "input-drift", "worse-slice", "harmless-shift")
    rest = [
        finding
        for finding in result.findings
        if finding.message not in result.reason and (finding.code not in told or "since" in finding.evidence)
    ]
    lacking = {code: why for code, why in result.skipped_checks.items() if code != "worse-than-promised"}
    if rest or lacking:
        console.say()
    for finding in rest[:_MOST_FINDINGS]:
        fact(finding.severity, finding.message, _COLOURS[finding.severity])
        if finding.remedy != result.next_step and finding.code != "training-rows":
            fact("", finding.remedy, style="dim")
    if (more := len(rest) - _MOST_FINDINGS) > 0:
        fact("", f"{count(more, 'more finding is', 'more findings are')} on the page.", style="dim")
    for why in lacking.values():
        fact("not run", why, "dim", "dim")
