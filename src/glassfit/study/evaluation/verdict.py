"""The verdict: one word on whether to trust a model, and the finding that decided it."""

from collections.abc import Sequence

from glassfit.study.wording import count
from glassfit.trace.finding import Finding

FAILING = ("do-not-use", "too-little-data")
_ALL_CLEAR = "The model beats the baseline on rows it did not learn from, and no check raised a warning."

# In order of precedence. A handful of rows can show a leak, but not that a model has no skill.
_DECISIVE = {
    "target-leak": "do-not-use",
    "too-little-data": "too-little-data",
    "failed-test": "do-not-use",
    "no-better-than-baseline": "do-not-use",
    "no-better-than-naive": "do-not-use",
    "no-cheaper-than-constant": "do-not-use",
}


def judge(findings: Sequence[Finding]) -> tuple[str, str]:
    """The verdict and its reason, from findings in order of importance."""
    for code, verdict in _DECISIVE.items():
        for finding in findings:
            if finding.code == code and finding.severity == "critical":
                return verdict, finding.message
    serious = [finding for finding in findings if finding.severity != "info"]
    if not serious:
        return "usable", _ALL_CLEAR
    first, *rest = serious
    more = f" There {'is' if len(rest) == 1 else 'are'} {count(len(rest), 'more warning')}." if rest else ""
    return "caution", first.message + more
