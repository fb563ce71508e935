"""What the fit itself noticed: divergence, an unfinished solver, dependent columns and the like."""

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.trace.finding import Finding


def check(case: Case) -> list[Finding]:
    if case.model is None:
        raise NotRun("It needs the model's trace.")
    return list(case.model.trace_.findings)
