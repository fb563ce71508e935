"""How fast gradient descent may go, and the verdict on a run.

On a quadratic each step multiplies the error along a direction of curvature c by 1 - rate * c. So it
overshoots above 1 / c, and grows above 2 / c, the *stable limit*. Log loss curves at most a quarter
(two classes) or half (more) as much as Z'WZ / N, so for it the same limit is safe but not sharp.
"""

import math
from typing import NamedTuple

import numpy as np

from glassfit.engines.linear.objective import Objective
from glassfit.engines.linear.problem import SolverRun
from glassfit.engines.linear.solvers.factors import gram_of
from glassfit.engines.linear.terms import Terms
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.trace.finding import Finding

# The gap to the exact predictions, as a share of the target's spread, at which a run has converged.
_CLOSE, _CLOSE_FOR_BATCHES = 1e-4, 1e-2


class Curvature(NamedTuple):
    """`second_moments` is Z'WZ / N, and `of_loss` bounds the loss's second derivative by the raw score."""

    second_moments: Floats
    of_loss: float
    largest: float

    @property
    def stable_limit(self) -> float:
        return 2 / self.largest

    def distance(self, difference: Floats) -> float:
        """The root mean square change in the raw scores that a change in the parameters makes."""
        return math.sqrt(max(0.0, np.vdot(difference @ self.second_moments, difference) / len(difference)))


def measure_curvature(objective: Objective) -> Curvature:
    terms, loss = objective.terms, objective.loss
    with np.errstate(over="ignore", invalid="ignore"):
        moments = gram_of(objective.rows, terms)[:-1, :-1] / objective.total
    if not np.isfinite(moments).all():
        raise InputError("The columns are too large for gradient descent as they are. Use standardize=True.")
    of_loss = {"identity": 2.0, "logit": 0.25, "softmax": 0.5}[loss.link]
    hessian = of_loss * moments * np.outer(terms.active, terms.active) + np.diag(objective.ridge)
    return Curvature(moments, of_loss, float(np.linalg.eigvalsh(hessian)[-1]) or 1.0)


def diagnose_run(run: SolverRun, terms: Terms, cosine: float, per_epoch: int) -> None:
    """Set the run's stop reason, message and findings. `cosine` is between its last two gradients."""
    details, ending = run.details, run.stop_reason
    rate, limit, gap = details["learning_rate"], details["stable_limit"], details["gap_to_exact"]
    epochs = f" in {details['epochs']:,} epochs" if per_epoch > 1 else ""
    after = f"after {details['updates']:,} update{'s' * (details['updates'] != 1)}{epochs}"
    miss = f"Its raw scores miss the exact solution's by {gap:.2g} (root mean square, in standard units)."
    rates = f"at learning_rate={rate:.4g}; the stable limit is {limit:.4g}"
    scaling = "" if terms.standardize else " standardize=True usually helps most."
    evidence = {key: details[key] for key in ("learning_rate", "stable_limit", "gap_to_exact")}
    recent = run.history["train_loss"][::per_epoch][-11:]
    oscillates = bool((np.diff(recent) > 1e-9 * recent[-1]).sum() >= 2)

    if ending == "diverged":
        batches = " for the whole table, and lower for batches" if per_epoch > 1 else ""
        run.stop_message = (
            f"Gradient descent diverged {rates}{batches}. It was stopped {after}, "
            f"and the model holds step {run.best_step}."
        )
        remedy = f"Use a rate below the limit, or learning_rate='auto'.{scaling}"
        run.findings.append(Finding("diverged", "critical", run.stop_message, remedy, evidence=evidence))
    elif gap <= (_CLOSE_FOR_BATCHES if per_epoch > 1 or ending == "tol" else _CLOSE):
        run.stop_reason, run.stop_message = "converged", f"Gradient descent converged {after}. {miss}"
    elif ending != "tol" and (oscillates or (per_epoch == 1 and cosine < -0.5)):
        run.stop_reason = "oscillating"
        run.stop_message = f"Gradient descent still oscillates {after} {rates}. {miss}"
        batches = ", use larger batches" if per_epoch > 1 else ""
        remedy = f"Lower the rate{batches}, or use learning_rate='auto'."
        run.findings.append(Finding("oscillating", "warning", run.stop_message, remedy, evidence=evidence))
    else:
        run.stop_reason = "unfinished"
        run.stop_message = f"Gradient descent is unfinished {after} {rates}. {miss}"
        more = {"tol": "Lower tol", "time_limit": "Allow more time"}.get(ending, "Raise max_iter")
        faster = " or the rate" if rate < limit / 4 and ending != "tol" else ""
        remedy = f"{more}{faster}, or use the default solver.{scaling}"
        run.findings.append(Finding("unfinished", "warning", run.stop_message, remedy, evidence=evidence))
