"""A strong relation with the target that Pearson's r misses, because it is not a straight line."""

import numpy as np

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.grouping import bins, correlation, explained, winsorised
from glassfit.trace.finding import Finding

_STRONG = 0.2
_MOST_REPORTED = 3


def check(case: Case) -> list[Finding]:
    if case.task.name == "multiclass":
        raise NotRun("Pearson's r has no meaning for more than two classes.")
    case.require_rows(40)
    sample = case.sample(10_000)
    columns = sample.columns("number", "date")
    clipped = sample.target if case.task.is_classification else winsorised(sample.target)
    findings = []
    for column, values in columns:
        present = np.isfinite(values)
        if present.sum() < max(40, 0.2 * len(values)):
            continue
        values, target = values[present], clipped[present]
        share, p_value = explained(bins(values, int(np.clip(len(values) // 15, 5, 32))), target)
        if share < _STRONG or p_value > 1e-3 / len(columns):
            continue
        r = correlation(values, sample.target[present])
        if max(r**2, correlation(values, target) ** 2) < share / 3:
            findings.append(
                Finding(
                    "nonlinear-relation",
                    "info",
                    f"Column {column.name!r} explains {share:.0%} of the variation in {case.target_name!r} "
                    f"along a curve, though Pearson's r is only {r:.2f}.",
                    "Do not drop it for its low correlation. A linear model needs it transformed; "
                    "boosting and kernels follow the curve.",
                    (column.name,),
                    {"explained": share, "pearson_r": r},
                )
            )
    return sorted(findings, key=lambda finding: -finding.evidence["explained"])[:_MOST_REPORTED]
