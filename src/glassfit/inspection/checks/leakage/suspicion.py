"""What is held against a column, and how it is put to the user."""

from typing import Any, NamedTuple

from glassfit.inspection.checks.case import Case
from glassfit.runtime.keywords import keyword
from glassfit.trace.finding import Finding, Severity

EXACT = 0.9995  # of a variance: closer than two measurements of one thing come
NEARLY_ALL = 0.97  # of the rows: a rule, but for slips in the records
STRONG = 0.95  # of the target's variation: worth a question, whatever the reason
CLOSE = 0.75  # of a class: what is left of a copy of two classes once a fifteenth of its labels are flipped
LEAST_ROWS = 20  # on which a rule must hold
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")  # strength, doubt and proof


class Suspicion(NamedTuple):
    """`explained` is a share of the target's variation, and `pattern` names the kind of evidence."""

    severity: Severity
    explained: float
    pattern: str
    description: str

    @property
    def weight(self) -> tuple[int, float]:
        return SEVERITIES.index(self.severity), round(self.explained, 2)


def finding(case: Case, subject: str, names: tuple[str, ...], seen: Suspicion, **evidence: Any) -> Finding:
    """The user's word that the columns are known in time settles it, unless they are the target itself."""
    they, them, ask = ("it is", "it", "Is it") if len(names) == 1 else ("they are", "them", "Are they")
    drop, use, severity = keyword("drop", ...), keyword("use", ...), seen.severity
    end, otherwise = f". {ask} known before the target is?", f" If {they}, say so ({use})."
    if severity == "critical":
        end = ": it leaks the target." if len(names) == 1 else ": together they leak the target."
    if severity == "critical" and seen.explained >= EXACT:
        otherwise = f" If {they}, the target follows from {them} and needs no model."
    elif case.known is None:
        otherwise = ""
    elif case.known.issuperset(names):
        severity, end, otherwise = "info", f". You have said that {they} known in time ({use}).", ""
    remedy = f"If {they} not known at the moment of prediction, leave {them} out ({drop}) and fit again."
    evidence = {"explained": seen.explained, "pattern": seen.pattern, **evidence}
    rest = f"{subject} {seen.description}{end}", remedy + otherwise, names, evidence, seen.explained
    if severity == "critical":
        return Finding("target-leak", severity, *rest)
    return Finding("possible-leak", severity, *rest)
