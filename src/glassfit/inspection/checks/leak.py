"""A leak: a column that was made from the target, and so will not be there when it is needed.

Strength alone cannot tell a leak from an honest predictor, unless the column is all but a copy.
A weaker one must also show that it came from the target: by being an exact function of it, or by
echoing it. `likeness.py` measures each column, `echo.py` finds its role, and this file judges.
"""

from collections.abc import Iterator

import numpy as np

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.duplicates import row_digests
from glassfit.inspection.checks.echo import role_of
from glassfit.inspection.checks.likeness import Likeness, likeness, likeness_of_flag
from glassfit.runtime.arrays import Floats
from glassfit.tables.columns import Column
from glassfit.trace.finding import Finding, Severity

COPY = 0.985  # a copy with noise of an eighth of the target's spread
_EXACT_COPY = 0.9995
SUSPICIOUS = 0.95
_SAMPLE = 6000
_MOST_JUDGED = 10
REMEDY = "If it is not known at the moment of prediction, leave it out (--drop) and fit again."


def check(case: Case) -> list[Finding]:
    case.require_rows(20)
    sample = _sample(case)
    if np.ptp(sample.target) == 0:
        return []
    suspects = {}
    for column, values in sample.columns():
        if seen := max(_likenesses(sample, column, values), key=_weight_of_evidence, default=None):
            suspects[column.name] = column, seen
    ranked = sorted(suspects.values(), key=lambda suspect: _weight_of_evidence(suspect[1]), reverse=True)
    findings = (_judge(sample, column, seen, set(suspects)) for column, seen in ranked[:_MOST_JUDGED])
    return [finding for finding in findings if finding]


def _sample(case: Case) -> Case:
    """Distinct rows, shuffled, with the classes near balance so that a rare one counts."""
    size = case.sample_size(_SAMPLE)
    if case.classes is None:
        sample = case.sample(size)
    else:
        order = np.random.default_rng(0).permutation(len(case))
        labels = case.target[order].astype(np.intp)
        counts = np.bincount(labels, minlength=2)
        most = min(max(20, size // int(np.count_nonzero(counts))), max(100, 2 * int(np.sort(counts)[-2])))
        class_starts = (counts.cumsum() - counts).repeat(counts)
        place = np.empty(len(case), np.intp)  # each row's, among those of its class
        place[np.argsort(labels, kind="stable")] = np.arange(len(case)) - class_starts
        sample = case.take(order[place < most])
    distinct = np.sort(np.unique(row_digests(sample.values, sample.target), return_index=True)[1])
    # In a table of few possible rows, repeats are ordinary and are evidence like any other row.
    return sample.take(distinct) if len(distinct) >= 0.3 * len(sample) else sample


def _likenesses(sample: Case, column: Column, values: Floats) -> Iterator[Likeness]:
    """The column's values, its gaps, and a commonest value that may stand for a gap."""
    gaps = np.isnan(values)
    found = [likeness(sample, column, values), likeness_of_flag(sample, gaps, "missing")]
    if column.kind != "boolean":
        distinct, counts = np.unique(values[~gaps], return_counts=True)
        if len(distinct) > 2 and counts.max() >= 10:
            usual = distinct[counts.argmax()]
            found.append(likeness_of_flag(sample, values == usual, column.show(usual)))
    return (seen for seen in found if seen)


def _weight_of_evidence(seen: Likeness) -> tuple[bool, float]:
    return seen.derived or seen.strength >= COPY, seen.strength


def _judge(sample: Case, column: Column, seen: Likeness, suspects: set[str]) -> Finding | None:
    evidence = {"explained": seen.strength, "rows_examined": len(sample)}
    message = f"Column {column.name!r} {seen.description}"
    alone, in_units = len(sample.schema.columns) == 1, _is_in_the_targets_units(sample, seen)
    is_copy = seen.strength >= COPY and not seen.doubt
    needs_no_witness = in_units or seen.strength >= _EXACT_COPY or sample.classes is not None
    certain = seen.derived or (is_copy and needs_no_witness)
    if not certain and not seen.doubt:
        role = role_of(sample, seen, suspects)
        certain = role == "echo" or (is_copy and role == "unknown")
        if role == "echo":
            message = f"{message}, and is tied to the other columns only through the target"
    if certain and not alone:
        message = f"{message}: it leaks the target."
        return Finding("target-leak", "critical", message, REMEDY, (column.name,), evidence, seen.strength)
    if not certain and seen.strength < SUSPICIOUS:
        return None
    severity: Severity = "warning" if in_units or seen.derived or (is_copy and not alone) else "info"
    message = f"{message}. It may leak the target{seen.doubt}."
    return Finding("possible-leak", severity, message, REMEDY, (column.name,), evidence, seen.strength)


def _is_in_the_targets_units(sample: Case, seen: Likeness) -> bool:
    if seen.discrete or sample.classes is not None:
        return False
    present = np.isfinite(seen.values)
    target = sample.target[present]
    return bool(np.abs(seen.values[present] - target).mean() < 0.25 * target.std())
