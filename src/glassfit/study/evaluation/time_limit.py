"""When the time limit kept a model from being good, the findings must not blame the data."""

from dataclasses import replace

from glassfit.inspection.checks.findings import Findings
from glassfit.runtime.keywords import keyword
from glassfit.study.selection.cross_validation import OUT_OF_TIME
from glassfit.study.selection.leaderboard import Leaderboard
from glassfit.study.wording import count, joined
from glassfit.trace.finding import Finding

# What a fit that was stopped early would be accused of.
_SYMPTOMS = ("underfitting", "no-better-than-constant", "unfinished", "curved-residuals", "unstable-seeds")


def blaming_time(findings: Findings, leaderboard: Leaderboard, final_was_cut_short: bool) -> Findings:
    chosen, remedy = leaderboard.chosen, f"Raise {keyword('time_limit')}, or fit on fewer rows or columns."
    hurried = [
        entry.name for entry in leaderboard.entries if entry.was_cut_short or entry.fault == OUT_OF_TIME
    ]
    found = list(findings)
    if chosen.was_cut_short or final_was_cut_short:
        message = f"The time limit cut the {chosen.name} fit short, so the data may allow a better model."
        if not chosen.was_cut_short:
            message = (
                f"The time limit cut the final {chosen.name} fit short, so it may be worse than its scores."
            )
        found = [finding for finding in found if finding.code not in _SYMPTOMS]
        found.append(Finding("time-limit", "warning", message, remedy, evidence={"models": hurried}))
    elif unchecked := [
        name for name, reason in findings.not_run.items() if reason.startswith("The time limit")
    ]:
        message = (
            f"The time limit left {count(len(unchecked), 'check')} undone, so a fault may have been missed."
        )
        evidence = {"models": hurried, "checks": unchecked}
        found.append(Finding("time-limit", "warning", message, remedy, evidence=evidence))
    elif hurried:
        message = f"The time limit held back {joined(hurried)}, which with more time might have been chosen."
        found.append(Finding("time-limit", "info", message, remedy, evidence={"models": hurried}))
    if hurried:
        cause = " Time ran out first, so this says nothing about the data."
        found = [
            replace(each, message=each.message + cause, remedy=remedy)
            if each.code == "no-better-than-baseline"
            else each
            for each in found
        ]
    return Findings(found, findings.not_run)
