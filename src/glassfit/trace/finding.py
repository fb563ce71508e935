"""A finding: one thing that a user should know before trusting a model."""

from dataclasses import dataclass, field
from typing import Any, Literal

from glassfit.runtime.storable import storable

Severity = Literal["info", "warning", "critical"]


@storable("Finding")
@dataclass(frozen=True)
class Finding:
    """What was seen (`message`, `evidence`), where (`columns`) and what to do (`remedy`).

    `code` never changes, so programs may test for it. `loss_share` is the share of the loss at
    stake, where that can be measured.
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
