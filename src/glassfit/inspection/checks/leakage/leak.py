"""A leak: a column that was made from the target, and so will not be there when it is needed.

Measurements have errors, and records that were worked out from one another have none. So only a rule
without exceptions is proof: the column is a copy of the target, one of the two is the other cut into
ranges, or a state of the column gives a class away. Anything less is put to the user as a question.
"""

import numpy as np

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.data.duplicates import row_digests
from glassfit.inspection.checks.leakage import copies, series, states
from glassfit.inspection.checks.leakage.suspicion import LEAST_ROWS, finding
from glassfit.trace.finding import Finding

_SAMPLE = 6000
_MOST_FINDINGS = 10


def check(case: Case) -> list[Finding]:
    case.require_rows(LEAST_ROWS)
    sample = _sample(case)
    first = np.sort(np.unique(row_digests(sample.values, sample.target), return_index=True)[1])
    # Copies of a row would make any column foretell it; but where few rows are possible, they are evidence.
    distinct = sample.take(first) if 0.3 * len(sample) <= len(first) < len(sample) else sample
    paired, suspects = list(states.of_pairs(case, sample)), {}
    for at, (column, values) in enumerate(case.columns()):
        found = [*states.of_column(case, sample, at), *(seen for name, seen in paired if name == column.name)]
        if copied := list(copies.of_column(distinct, column, distinct.values[:, at])):
            found.append(series.in_row_order(case, column, values, max(copied, key=lambda s: s.weight)))
        if found:
            suspects[column.name] = max(found, key=lambda seen: seen.weight)
    worst = sorted(suspects, key=lambda name: suspects[name].weight, reverse=True)[:_MOST_FINDINGS]
    return [finding(case, f"Column {n!r}", (n,), suspects[n], rows_examined=len(sample)) for n in worst]


def _sample(case: Case) -> Case:
    """Some rows, shuffled, with the classes near balance so that a rare one counts."""
    if case.task.is_regression:
        return case.sample(_SAMPLE)
    rng, counts = np.random.default_rng(0), np.bincount(case.target.astype(np.intp), minlength=2)
    fair_share = max(LEAST_ROWS, case.sample_size(_SAMPLE) // np.count_nonzero(counts))
    most = min(fair_share, max(100, 2 * np.sort(counts)[-2]))
    by_class = np.split(np.argsort(case.target, kind="stable"), counts.cumsum()[:-1])
    return case.take(rng.permutation(np.concatenate([rng.permutation(rows)[:most] for rows in by_class])))
