"""Too little data: so few rows that a score says more about luck than about the model."""

import numpy as np

from glassfit.inspection.checks.case import Case
from glassfit.trace.finding import Finding

LEAST_ROWS = 40
_LEAST_OUTSIDE_ONE_CLASS = 10
REMEDY = "Collect more rows. Until then, take every score as a rough guess."


def check(case: Case) -> list[Finding]:
    if len(case) < LEAST_ROWS:
        message = f"{len(case)} rows are too few to judge a model by; it takes at least {LEAST_ROWS}."
        return [Finding("too-little-data", "critical", message, REMEDY, evidence={"rows_given": len(case)})]
    if case.task.is_classification:
        counts = np.bincount(case.target.astype(np.intp))
        if (others := int(len(case) - counts.max())) < _LEAST_OUTSIDE_ONE_CLASS:
            message = (
                f"All but {others} rows are of class {case.task.labels[counts.argmax()]!r}; it takes "
                f"at least {_LEAST_OUTSIDE_ONE_CLASS} others to judge a model by."
            )
            evidence = {"rows_given": len(case), "rows_of_other_classes": others}
            return [Finding("too-little-data", "critical", message, REMEDY, evidence=evidence)]
    return []
