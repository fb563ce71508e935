"""Charts for the leaks that a plain chart of the column would not show."""

from typing import Any

import numpy as np

from glassfit.report import charts
from glassfit.report.blocks import Chart
from glassfit.report.links import LEAK_CODES, leak_anchor
from glassfit.report.relations import MOST_POINTS, relation
from glassfit.report.variables import TrainingRows, Variable, sample
from glassfit.study.study import Study
from glassfit.study.wording import count

_STATES = {"missing": ("filled", "blank"), "zero": ("not zero", "zero")}
_MOST_CHARTS = 12


def leak_charts(study: Study, rows: TrainingRows) -> list[Chart]:
    found = []
    for position, finding in enumerate(study.findings):
        evidence, anchor = finding.evidence, leak_anchor(position)
        if (
            finding.code not in LEAK_CODES
            or not finding.columns
            or not set(finding.columns) <= set(study.features)
        ):
            continue
        if "formula" in evidence:
            found.append(_formula(anchor, evidence, rows))
        elif pattern := evidence.get("pattern", _pattern_in(finding.message)):
            found += [_state(anchor, finding.columns[0], pattern, rows)] if pattern in _STATES else []
    return found[:_MOST_CHARTS]


def _pattern_in(message: str) -> str | None:
    """A finding that was saved without its pattern has it only in words."""
    phrases = (" is missing for ", " is missing only ", " is filled in only ", " has gaps that ")
    return "missing" if any(phrase in message for phrase in phrases) else None


def _state(anchor: str, name: str, pattern: str, rows: TrainingRows) -> Chart:
    """The target where the column is blank, or zero, against the target in the other rows."""
    values, (other, state) = rows.encoded(name), _STATES[pattern]
    flags = (np.isnan(values) if pattern == "missing" else values == 0).astype(np.float64)
    figure, guide = relation(Variable(name, flags, (other, state), numbers=flags), rows.target, rows.weights)
    caption = f"It is {state} in {count(int(flags.sum()), 'row')} of {len(flags):,}. {guide}."
    return Chart(anchor, f"{name}: {state} against {other}", figure, caption, "third", 250)


def _formula(anchor: str, evidence: dict[str, Any], rows: TrainingRows) -> Chart:
    """On the log scale the terms are powers, and the intercept is the logarithm of a factor."""
    terms, is_log = evidence["terms"], evidence["scale"] == "log"
    parts = np.column_stack([rows.encoded(name) for name in terms])
    with np.errstate(all="ignore"):
        total = evidence["intercept"] + (np.log(parts) if is_log else parts) @ list(terms.values())
        values = np.exp(total) if is_log else total
    known = np.flatnonzero(np.isfinite(values))
    at = known[sample(len(known), MOST_POINTS)]
    x, y = values[at], rows.target.values[at]
    ends = [y.min(), y.max()] if len(at) else []
    traces = [charts.cloud(x, y), charts.line(ends, ends, "", charts.INK, dash="dot", width=1)]
    figure = charts.figure(traces, charts.axis(evidence["formula"]), charts.axis(rows.target.name))
    drawn = f"; {len(at):,} of {len(values):,} rows drawn" if len(at) < len(values) else ""
    caption = f"On the dotted line, {evidence['formula']} equals the target{drawn}."
    return Chart(anchor, f"{rows.target.name} against its formula", figure, caption, "third", 250)
