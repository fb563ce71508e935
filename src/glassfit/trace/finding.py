"""A finding: one thing that a user should know before trusting a model."""

from dataclasses import dataclass, field
from typing import Any, Literal

from glassfit.runtime.storable import storable

Severity = Literal["info", "warning", "critical"]


@storable("Finding")
@dataclass(frozen=True)
class Finding:
    """One thing to know before trusting a model. `str(finding)` is the message and then the remedy.

    Args:
        code: The kind of finding. It never changes, so programs may test for it.
        severity: `"info"`, `"warning"` or `"critical"`.
        message: What was seen.
        remedy: What to do about it.
        columns: The columns concerned, if any.
        evidence: The numbers behind the message, by name.
        loss_share: The share of the loss at stake, where that can be measured.

    Examples:
        >>> import glassfit as gf
        >>> X = [[1.0, 2.0], [2.0, 4.0], [3.0, 6.0], [4.0, 8.0]]  # one column is twice the other
        >>> [finding] = gf.LinearRegressor().fit(X, [1.0, 3.0, 2.0, 5.0]).trace_.findings
        >>> finding.code, finding.severity, finding.columns
        ('dependent-columns', 'warning', ('x0', 'x1'))
    """

    code: str
    severity: Severity
    message: str
    remedy: str
    columns: tuple[str, ...] = ()
    evidence: dict[str, Any] = field(default_factory=dict)
    loss_share: float | None = None

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"


def check_beats_constant(loss: float, constant_loss: float, cause: str) -> list[Finding]:
    """A finding if a fit is no better than a constant on its own training rows."""
    if loss < constant_loss * (1 - 1e-9) or constant_loss == 0:
        return []
    message = (
        f"The model is no better than a constant on its own training rows "
        f"(loss {loss:.4g} against {constant_loss:.4g})."
    )
    evidence = {"train_loss": loss, "constant_loss": constant_loss}
    return [Finding("no-better-than-constant", "critical", message, cause, evidence=evidence)]
