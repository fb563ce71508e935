"""Whether the test set bears out what cross-validation promised."""

from typing import Any

import polars as pl

from glassfit.losses.base import Loss
from glassfit.runtime.keywords import keyword
from glassfit.study.data.problem import Design
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.evaluation.slices import narrowness_remedy
from glassfit.study.wording import figure
from glassfit.trace.finding import Finding

TEST_CODES = ("failed-test", "worse-on-test", "low-test-coverage")

_MATERIAL = 1.1  # times the expected loss
_COVERAGE_GAP = 0.05

Row = dict[str, Any]


def check_test(
    metric: str, expected: pl.DataFrame, tested: pl.DataFrame, coverage: float, loss: Loss, design: Design
) -> list[Finding]:
    """From the two frames of metrics, so that a repeated look gives the same findings as the first."""
    promised, found = ({row["metric"]: row for row in frame.to_dicts()} for frame in (expected, tested))
    judged = [
        _judge(promised[name], found[name], design)
        for name in (metric, "cost")
        if name in found and name in promised
    ]
    findings = sorted(filter(None, judged), key=lambda finding: finding.severity != "critical")[:1]
    if (row := found.get("coverage")) and row["high"] < coverage and row["value"] < coverage - _COVERAGE_GAP:
        message = f"The {coverage:.0%} prediction intervals cover only {row['value']:.0%} of the test rows."
        remedy = narrowness_remedy(loss)
        evidence = {"coverage": row["value"], "wanted": coverage}
        findings.append(
            Finding("low-test-coverage", "warning", message, remedy, (), evidence, 1 - row["value"])
        )
    return findings


def _as_losses(row: Row) -> tuple[float, float, float, float]:
    """The value, the interval's two ends and the constant's value, such that lower is better."""
    figures = [row[key] for key in ("value", "low", "high", "baseline")]
    if row["metric"] in METRICS and METRICS[row["metric"]].higher_is_better:
        return 1 - figures[0], 1 - figures[2], 1 - figures[1], 1 - figures[3]
    return figures[0], figures[1], figures[2], figures[3]


def _likely_cause(design: Design) -> str:
    """It never names an option that was given."""
    if design.time:
        return "The latest rows are unlike the earlier ones: look for what changed."
    if design.group:
        return f"Look for a change over time ({keyword('time', ...)}), or for groups unlike the others."
    options = f"{keyword('time', ...)}, {keyword('group', ...)}"
    return f"Look for a change over time, or for related rows ({options})."


def _judge(promised: Row, found: Row, design: Design) -> Finding | None:
    loss, low, _, constant = _as_losses(found)
    expected, _, expected_high, _ = _as_losses(promised)
    # Two 95% intervals that do not overlap differ by chance in fewer than one study in a hundred.
    breaks_promise = low > expected_high and loss > _MATERIAL * expected
    if loss < constant and not breaks_promise:
        return None
    name = found["metric"]
    figures = (
        f"{METRICS[name].label if name in METRICS else name} {figure(found['value'])} against "
        f"{figure(found['baseline'])} for a constant, where {figure(promised['value'])} was expected"
    )
    evidence = {"metric": name, "expected": promised["value"]} | {
        key: found[key] for key in ("value", "low", "high", "baseline")
    }
    remedy = f"Plan on the test's figure. {_likely_cause(design)}"
    if loss < constant:
        message = f"On the test rows the model is measurably worse than expected: {figures}."
    else:
        message = f"On the test rows the model is no better than a constant: {figures}."
        if breaks_promise or low > constant:
            return Finding("failed-test", "critical", message, remedy, (), evidence, 1.0)
        remedy = "So few test rows may be unlucky. Collect more before relying on the model."
    return Finding("worse-on-test", "warning", message, remedy, (), evidence, 1.0)
