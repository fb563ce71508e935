"""The verdict: one word on whether to trust a model, and the finding that decided it."""

from collections.abc import Sequence

from glassfit.trace.finding import Finding

FAILING = ("do-not-use", "too-little-data")

# In order of precedence. A handful of rows can show a leak, but not that a model has no skill.
_DECISIVE = {
    "target-leak": "do-not-use",
    "too-little-data": "too-little-data",
    "no-better-than-baseline": "do-not-use",
}


def judge(findings: Sequence[Finding]) -> tuple[str, str]:
    """The verdict and its reason, from findings in order of importance."""
    for code, verdict in _DECISIVE.items():
        for finding in findings:
            if finding.code == code:
                return verdict, finding.message
    if serious := [finding for finding in findings if finding.severity != "info"]:
        more = {1: "", 2: " There is 1 more warning."}.get(len(serious))
        return "caution", serious[0].message + (
            f" There are {len(serious) - 1} more warnings." if more is None else more
        )
    return (
        "usable",
        "The model beats the baseline on rows it did not learn from, and no check raised a warning.",
    )
