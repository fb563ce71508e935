"""A leak: a column that was made from the target, and so will not be there when it is needed.

Strength alone cannot tell a leak from an honest predictor, unless the column is all but a copy.
A weaker one must also show that it came from the target: by being an exact function of it, or by
echoing it. `likeness.py` measures each column, `echo.py` finds its role, and this file judges.
"""

from collections.abc import Iterator

import numpy as np

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.data.duplicates import row_digests
from glassfit.inspection.checks.leakage.association import (
    Association,
    are_equal,
    likeness,
    likeness_of_flag,
    likeness_where,
)
from glassfit.inspection.checks.leakage.noisy_copy import role_of
from glassfit.runtime.arrays import Floats
from glassfit.runtime.keywords import keyword
from glassfit.tables.columns import Column
from glassfit.trace.finding import Finding, Severity

COPY = 0.985  # a copy with noise of an eighth of the target's spread
_EXACT_COPY = 0.9995
SUSPICIOUS = 0.95
_CLEAR_ECHO = 0.9
_SAMPLE = 6000
_MOST_JUDGED = 10
_LONGEST_LAG = 400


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
    judged = ((column, _excused(case, column, seen)) for column, seen in ranked[:_MOST_JUDGED])
    findings = (_judge(sample, column, seen, set(suspects)) for column, seen in judged)
    return [finding for finding in findings if finding]


def _sample(case: Case) -> Case:
    """Distinct rows, shuffled, with the classes near balance so that a rare one counts."""
    size = case.sample_size(_SAMPLE)
    if case.task.is_regression:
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


def _likenesses(sample: Case, column: Column, values: Floats) -> Iterator[Association]:
    """The column's values, its gaps, and a commonest value that may stand for a gap."""
    filled = np.isfinite(values)
    blank = likeness_of_flag(sample, np.isnan(values), "missing")
    found = [blank and blank._replace(pattern="missing"), likeness(sample, column, values)]
    if not filled.all():
        found.append(likeness_where(sample, column, values, filled, "where it is filled in"))
    distinct, counts = np.unique(values[filled], return_counts=True)
    if len(distinct) > 2 and counts.max() >= 10:
        at = counts.argmax()
        is_usual, shown = values == distinct[at], column.show(distinct[at])
        usual = likeness_of_flag(sample, is_usual, shown)
        found.append(usual and usual._replace(pattern="zero" if shown == "0" else ""))
        if column.kind == "number" and len(distinct) > 20 and at in (0, len(distinct) - 1):
            rest = likeness_where(sample, column, values, filled & ~is_usual, f"where it is not {shown}")
            found.append(rest if rest and not rest.discrete and rest.strength >= COPY else None)
    return (seen for seen in found if seen)


def _excused(case: Case, column: Column, seen: Association) -> Association:
    """Time, and the target's own past, can follow it closely and yet be known beforehand."""
    if column.kind == "date" or column.name == case.time:
        hint = "" if case.time else f" (see {keyword('time', ...)})"
        return seen._replace(derived=False, doubt=f", or the target follows a trend in time{hint}")
    if case.task.is_regression and (lag := _lag(case, column)):
        description = f"is {case.target_name!r} from {lag} {'row' if lag == 1 else 'rows'} earlier"
        doubt = ", unless that is known by the time of the prediction"
        return seen._replace(description=description, derived=False, doubt=doubt)
    return seen


def _lag(case: Case, column: Column) -> int | None:
    """How many rows earlier the target had the column's value, if it nearly always did."""
    values, rows = case.values[:, case.schema.names.index(column.name)], case.rows
    if _runs_backwards(case):
        rows = rows.max() - rows
    differing = np.flatnonzero(np.isfinite(values) & ~are_equal(values, case.target))
    asked = differing[:: max(1, len(differing) // 500)]
    by_row = np.full(rows.max() + 1, np.nan)
    by_row[rows] = case.target
    for lag in range(1, _LONGEST_LAG + 1):
        at = asked[rows[asked] >= lag]
        earlier = by_row[rows[at] - lag]
        n_known = np.count_nonzero(~np.isnan(earlier))
        if n_known >= 20 and are_equal(values[at], earlier).sum() >= 0.9 * n_known:
            return lag
    return None


def _runs_backwards(case: Case) -> bool:
    """Whether the newest rows come first, so that the row above is the future."""
    clocks = [values for column, values in case.columns() if column.name == case.time]
    clocks += [values for _, values in case.columns("date")]
    return bool(clocks and np.nansum(np.sign(np.diff(clocks[0]))) < 0)


def _weight_of_evidence(seen: Association) -> tuple[bool, float]:
    return seen.derived or seen.strength >= COPY, seen.strength


def _judge(sample: Case, column: Column, seen: Association, suspects: set[str]) -> Finding | None:
    evidence = {"explained": seen.strength, "rows_examined": len(sample), "pattern": seen.pattern}
    message = f"Column {column.name!r} {seen.description}"
    alone, in_units = len(sample.schema.columns) == 1, _is_in_the_targets_units(sample, seen)
    is_copy = seen.strength >= COPY and not seen.doubt
    needs_no_witness = in_units or seen.strength >= _EXACT_COPY or sample.task.is_classification
    certain = seen.derived or (is_copy and needs_no_witness)
    is_echo = False
    if not certain and not seen.doubt:
        role = role_of(sample, seen, suspects)
        if is_echo := role == "echo":
            message = f"{message}, and is tied to the other columns only through the target"
            # A faint echo in units of its own may be an honest gauge of the same thing.
            is_faint = sample.task.is_regression and seen.strength < _CLEAR_ECHO
            certain = not is_faint or _is_in_the_targets_units(sample, seen, within=0.6)
        else:
            certain = (is_copy or seen.like_labels) and role == "unknown"
    if certain and not alone:
        message = f"{message}: it leaks the target."
        return Finding("target-leak", "critical", message, _remedy(), (column.name,), evidence, seen.strength)
    is_telling = is_echo or (seen.like_labels and not alone)
    if not certain and not is_telling and seen.strength < SUSPICIOUS:
        return None
    severity: Severity = (
        "warning" if is_telling or in_units or seen.derived or (is_copy and not alone) else "info"
    )
    message = f"{message}. It may leak the target{seen.doubt}."
    return Finding("possible-leak", severity, message, _remedy(), (column.name,), evidence, seen.strength)


def _is_in_the_targets_units(sample: Case, seen: Association, within: float = 0.25) -> bool:
    if seen.discrete or sample.task.is_classification:
        return False
    present = np.isfinite(seen.values)
    target = sample.target[present]
    return bool(np.abs(seen.values[present] - target).mean() < within * target.std())


def _remedy() -> str:
    drop = keyword("drop", ...)
    return f"If it is not known at the moment of prediction, leave it out ({drop}) and fit again."
