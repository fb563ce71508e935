"""Checks of the decisions. Good probabilities can still decide no better than a constant does."""

import numpy as np
from scipy.special import ndtri

from glassfit.estimators.task import Task
from glassfit.runtime.arrays import Floats
from glassfit.runtime.keywords import keyword
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import Metric
from glassfit.study.evaluation.uncertainty import share_interval
from glassfit.study.postprocess.policy import Policy
from glassfit.study.wording import count, figure
from glassfit.trace.finding import Finding, Severity

_SAVING_LEVEL = 0.8  # only one direction matters, as for the leaderboard's baseline
_LOW_RECALL = 0.1
_RECALL_CEILING = 0.5  # the interval must at least show that most of the class is missed


def check_cost(held: HeldOut, probabilities: Floats, constant: Floats, task: Task) -> list[Finding]:
    """Critical if the model costs as much as the best constant; a warning if its saving may be luck."""
    if (policy := held.policy) is None:
        return []
    own, theirs = (policy.incurred(held.labels, predicted) for predicted in (probabilities, constant))
    cost, constant_cost = held.mean(own), held.mean(theirs)
    # A rare and costly mistake may not have happened in these rows, so the margin allows for one more.
    unseen = _worst_regret(policy, probabilities, constant) * np.sqrt(held.overlap) / len(own)
    margin = float(
        np.hypot(held.margin(theirs - own, _SAVING_LEVEL), ndtri((1 + _SAVING_LEVEL) / 2) * unseen)
    )
    saving = constant_cost - cost
    if saving > margin:
        return []
    [decided], [reviewed] = policy.decide(constant[-1:])  # the last fold's has seen the most rows
    rival = "sending every row to review" if reviewed else f"deciding {task.labels[decided]!r} for every row"
    message = (
        f"At your costs the model is {'not measurably cheaper' if saving > 0 else 'no cheaper'} than {rival} "
        f"({figure(cost, 3)} a row against {figure(constant_cost, 3)})."
    )
    options = keyword("cost", ...) + (
        "" if policy.review_cost is None else f" and {keyword('review_cost', ...)}"
    )
    remedy = (
        f"Check {options}. If the costs are right, that rule does as well without a model; "
        f"to beat it takes {'more rows, or ' if saving > 0 else ''}columns that part the classes better."
    )
    evidence = {"cost": cost, "constant_cost": constant_cost, "saving": saving, "margin": margin}
    severity: Severity = "warning" if saving > 0 else "critical"
    return [Finding("no-cheaper-than-constant", severity, message, remedy, (), evidence, 1.0)]


def _worst_regret(policy: Policy, probabilities: Floats, constant: Floats) -> float:
    """The most that one of the model's decisions could cost beyond the constant's."""
    costs = np.column_stack([policy.costs, np.full(len(policy.costs), policy.review_cost or 0.0)])
    chosen = [
        np.where(reviewed, -1, decided) for decided, reviewed in map(policy.decide, (probabilities, constant))
    ]
    own, theirs = np.unique(chosen, axis=1)
    return float((costs[:, own] - costs[:, theirs]).max())


def tied_decisions(held: HeldOut, probabilities: Floats, constant: Floats, metric: Metric) -> Finding:
    """For a model that ties with a constant on the study's metric, which is one of decisions."""
    score, baseline = metric.score(held, probabilities), metric.score(held, constant)
    message = (
        f"The model's decisions are not measurably better than a constant's ({metric.label} "
        f"{figure(score, 3)} against {figure(baseline, 3)}), although its probabilities are."
    )
    remedy = (
        f"Set the threshold with {keyword('cost', ...)}, or judge the ranking with "
        f"{keyword('metric', 'average_precision')}."
    )
    evidence = {"metric": metric.name, "score": score, "baseline": baseline}
    return Finding("no-better-than-baseline", "critical", message, remedy, (), evidence, 1.0)


def check_recall(held: HeldOut, probabilities: Floats, task: Task) -> list[Finding]:
    """The largest class that the decisions nearly always miss. A row sent to review is not missed."""
    decided, reviewed = held.decide(probabilities)
    found = (decided == held.labels) | reviewed
    totals = np.bincount(held.labels, held.weight)
    low = np.flatnonzero(np.bincount(held.labels, held.weight * found) < _LOW_RECALL * totals).tolist()
    missed = [k for k in low if share_interval(held, found, held.labels == k).high < _RECALL_CEILING]
    if not missed:
        return []
    worst = max(missed, key=totals.__getitem__)
    actual = held.labels == worst
    n_found, n_rows = int(found[actual].sum()), int(actual.sum())
    message = f"The model catches {n_found:,} of {n_rows:,} held-out rows of {task.labels[worst]!r}"
    message += ", counting those sent to review." if reviewed[actual].any() else "."
    if len(missed) > 1:
        message += f" It nearly always misses {count(len(missed) - 1, 'other class', 'other classes')} too."
    chosen = held.policy is not None and not held.policy._is_even  # the user has priced these misses
    if chosen:
        remedy = f"At your costs, catching more would cost more than it saves. Check {keyword('cost', ...)}."
    elif held.positive is None:
        remedy = (
            f"Another class is nearly always likelier. If these misses matter, give {keyword('cost', ...)}."
        )
    else:
        remedy = _lower_threshold(held, probabilities, worst)
    evidence = {"class": task.labels[worst], "caught": n_found, "rows": n_rows, "classes_missed": len(missed)}
    share = held.mean(actual & ~found) / held.mean(~found)
    severity: Severity = "info" if chosen or held.positive is None else "warning"
    return [Finding("low-recall", severity, message, remedy, (), evidence, share)]


def _lower_threshold(held: HeldOut, probabilities: Floats, label: int) -> str:
    """As an example, the costs that put the threshold near the class's share of the rows."""
    actual = held.labels == label
    odds = max(2, round(float(f"{1 / held.mean(actual) - 1:.1g}")))
    selected = probabilities[:, label] > 1 / (1 + odds)
    costs = f"fn={odds},fp=1" if label == held.positive else f"fn=1,fp={odds}"
    return (
        f"Say what a miss costs, which moves the threshold from 0.5: {keyword('cost', costs)} would catch "
        f"{(selected & actual).sum():,}, with {count(int((selected & ~actual).sum()), 'false alarm')}."
    )
