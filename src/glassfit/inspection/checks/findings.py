"""The outcome of all the checks: what they found, in order of importance, and which did not run."""

from collections.abc import Iterable
from typing import Any, Self

from glassfit.runtime.storable import require, storable
from glassfit.trace.finding import Finding


def _rank(finding: Finding) -> tuple[bool, bool, float, bool]:
    share = finding.loss_share
    return finding.severity != "critical", share is None, -(share or 0.0), finding.severity == "info"


@storable("Findings")
class Findings(list[Finding]):
    """A list of findings: critical ones first, then by the share of the loss at stake.

    Those whose share cannot be measured come last. `not_run` gives, for each check that did not
    run, the reason.
    """

    def __init__(self, findings: Iterable[Finding] = (), not_run: dict[str, str] | None = None) -> None:
        super().__init__(sorted(findings, key=_rank))
        self.not_run = dict(not_run or {})

    def __str__(self) -> str:
        found = [f"{finding.severity}: [{finding.code}] {finding}" for finding in self] or ["No findings."]
        return "\n".join([*found, *(f"not run: [{check}] {why}" for check, why in self.not_run.items())])

    def to_state(self) -> dict[str, Any]:
        return {"findings": tuple(self), "not_run": self.not_run}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        findings, not_run = state["findings"], state["not_run"]
        require(all(isinstance(finding, Finding) for finding in findings), "the findings are findings")
        require(all(isinstance(why, str) for why in dict(not_run).values()), "each reason is text")
        return cls(findings, not_run)
