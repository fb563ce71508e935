"""Time, the target's own past and a series that shares its trend all follow it, and yet are no leaks."""

import numpy as np

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.grouping import correlation, ranks
from glassfit.inspection.checks.leakage.association import are_equal
from glassfit.inspection.checks.leakage.suspicion import CLOSE, LEAST_ROWS, STRONG, Suspicion
from glassfit.runtime.arrays import Floats
from glassfit.runtime.keywords import keyword
from glassfit.tables.columns import Column

_LONGEST_LAG = 400
_SERIES_ROWS = 20_000


def in_row_order(case: Case, column: Column, values: Floats, seen: Suspicion) -> Suspicion:
    """The suspicion as it stands once the order of the rows is heard."""
    if column.kind == "date" or column.name == case.time:
        hint = "" if case.time else f" (see {keyword('time', ...)})"
        return seen._replace(severity="info", description=f"{seen.description}, as a trend would{hint}")
    if case.task.is_classification or column.kind == "category":
        return seen
    if lag := _lag(case, values):
        clocks = [v for c, v in case.columns() if c.name == case.time] + [v for _, v in case.columns("date")]
        is_past = (lag > 0) != bool(clocks and np.nansum(np.sign(np.diff(clocks[0]))) < 0)
        rows = f"{abs(lag)} {'row' if abs(lag) == 1 else 'rows'} {'earlier' if is_past else 'later'}"
        seen = seen._replace(pattern="lag", description=f"is {case.target_name!r} from {rows}")
        return seen._replace(severity="info" if is_past else "critical" if clocks else "warning")
    if seen.pattern == "copy" and seen.severity != "info" and _shares_a_trend(values, case.target):
        description = f"follows the trend of {case.target_name!r}, but less so its changes from row to row"
        return seen._replace(severity="info", description=description)
    return seen


def _lag(case: Case, values: Floats) -> int:
    """How many rows earlier the target nearly always had the column's value; 0 if there is no such number."""
    differing = np.flatnonzero(np.isfinite(values) & ~are_equal(values, case.target))
    asked, lags = differing[:: 1 + len(differing) // 100], np.arange(-_LONGEST_LAG, _LONGEST_LAG + 1)
    by_row = np.full(case.rows.max() + 1 + _LONGEST_LAG, np.nan)  # a step past either end finds a blank
    by_row[case.rows] = case.target
    shifted = by_row[case.rows[asked] - lags[:, None]]
    matches, known = are_equal(values[asked], shifted).sum(axis=1), np.isfinite(shifted).sum(axis=1)
    best = matches.argmax()
    return int(lags[best]) if matches[best] >= max(LEAST_ROWS, STRONG * known[best]) else 0


def _shares_a_trend(values: Floats, target: Floats) -> bool:
    """A copy agrees in its first differences too, on some scale. Two series that drift alike do not."""
    rows = np.flatnonzero(np.isfinite(values))[:_SERIES_ROWS]
    if correlation((order := ranks(target[rows]))[1:], order[:-1]) < CLOSE:
        return False
    with np.errstate(all="ignore"):
        own, its = ([np.diff(f(v[rows])) for f in (ranks, np.positive, np.log)] for v in (values, target))
    return max(correlation(first, second) ** 2 for first in own for second in its) < STRONG
