"""The first screen: what someone needs who reads nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

from glassfit.report.decisions import catch_text, rule_text
from glassfit.report.labels import clipped
from glassfit.report.phrases import (
    LABELS,
    class_label,
    interval_text,
    number_kind,
    quantile_text,
    rate_name,
    score_text,
)
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.study import Study
from glassfit.study.wording import count
from glassfit.trace.finding import Finding

_VERDICTS = {
    "usable": ("Usable", "good"),
    "caution": ("Caution", "warning"),
    "do-not-use": ("Do not use", "critical"),
    "too-little-data": ("Too little data", "critical"),
}
_PLAIN_WORDS = {"mae": "Off by {} on average", "accuracy": "Right in {} of rows", "cost": "Costs {} a row"}


class Fact(NamedTuple):
    heading: str
    value: str
    lines: Sequence[str]
    tone: str = ""


class Summary(NamedTuple):
    title: str
    verdict: str
    tone: str
    reason: str
    facts: list[Fact]
    findings: Sequence[Finding] = ()


def summarise(study: Study) -> Summary:
    chosen = Fact("Chosen model", study.chosen.capitalize(), [study.choice_reason])
    facts = [_predicts(study), _expected(study), chosen]
    facts.insert(0 if study.test_result else len(facts), _test(study))  # once known, it outranks an estimate
    return Summary(
        f"Predicting {study.target}", *_VERDICTS[study.verdict], study.reason, facts, study.findings
    )


def _predicts(study: Study) -> Fact:
    if study._task.is_regression:
        kind = number_kind(study)
        kind = kind[0].upper() + kind[1:]
    elif study.task == "binary":
        kind = f"One of 2 classes (positive: {class_label(study, study.positive)})"
    else:
        kind = f"One of {study._task.n_classes:,} classes"
    lines = [
        f"{kind}, from {count(len(study.features), 'column')}. "
        f"Learned on {count(study.n_training_rows, 'row')}."
    ]
    if study.policy is not None:
        lines.append(f"Decides {rule_text(study, 'positive')}.")
    if study.task == "binary" and study.decisions is not None:
        lines.append(f"Catches {catch_text(study.decisions.row(0, named=True), 'held-out positive')}.")
    return Fact("Predicts", study.target, lines)


def _expected(study: Study) -> Fact:
    """The study's own metric, and beside it one that needs no explaining."""
    rows = {row["metric"]: row for row in study.metrics.iter_rows(named=True)}
    name, own = study.metric, rows[study.metric]
    units = f" (in units of {clipped(rate_name(study), 60)})" if name in ("rmse", "mae", "pinball") else ""
    lines = [
        f"95% interval {interval_text(name, own['low'], own['high'])}{units}. "
        f"A constant baseline gets {score_text(name, own['baseline'])}."
    ]
    plain = "cost" if "cost" in rows else "mae" if study._task.is_regression else "accuracy"
    if "gini" in rows:
        gini = rows["gini"]
        interval = interval_text("gini", gini["low"], gini["high"])
        lines.append(f"Its Gini is {score_text('gini', gini['value'])} ({interval}); a constant has 0.")
    elif study.quantiles:
        lines.append(f"Calibrated: {quantile_text(study)}.")
    elif plain != name:
        row = rows[plain]
        value, baseline = score_text(plain, row["value"]), score_text(plain, row["baseline"])
        interval = interval_text(plain, row["low"], row["high"])
        lines.append(f"{_PLAIN_WORDS[plain].format(value)} ({interval}); the baseline, {baseline}.")
    return Fact(
        f"Expected {'score' if METRICS[name].higher_is_better else 'error'}",
        f"{score_text(name, own['value'])} {LABELS[name]}",
        lines,
    )


def _test(study: Study) -> Fact:
    rows, result = count(study.n_test_rows, "row"), study.test_result
    if not study.n_test_rows:
        return Fact("Test rows", "None", ["The table has too few rows to seal any."], "warning")
    if not study.test_looks:
        looks = study.validation_looks
        again = [f"This is look {looks} at the validation rows."] if looks > 1 else []
        unused = f"{rows}, used for nothing here. Open them once, with “glassfit test”."
        return Fact("Test rows", "Still sealed", [unused, *again])
    opened = "Opened once" if study.test_looks == 1 else f"Opened {study.test_looks} times"
    if result is None:
        return Fact(
            "Test rows", opened, [f"These {rows} were already scored for an earlier model."], "warning"
        )
    name = result.metric
    interval = interval_text(name, result.low, result.high)
    constant = dict(result.metrics.select("metric", "baseline").iter_rows()).get(name)
    lines = [f"95% interval {interval}, on {rows}. A constant baseline gets {score_text(name, constant)}."]
    if result.stamp:
        lines.append(result.stamp)
    lines += [result._refit_note] if result._refit_note else []
    score, doubts = f"{score_text(name, result.score)} {LABELS[name]}", result.stamp or result.findings
    return Fact(f"Test rows: {opened.lower()}", score, lines, "warning" if doubts else "")
