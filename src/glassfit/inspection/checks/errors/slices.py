"""Weak slices: groups of rows on which the model does far worse than on the rest.

Every level and quarter of every column is tried, besides the slices that the user named, so the
test allows for their number (Bonferroni). It works on the losses' ranks, which heavy tails cannot sway.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr, gammaincc, ndtr

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.errors.dominance import dominant_rows
from glassfit.inspection.checks.grouping import bins, correlation, group_means, groups_of, levels, ranks
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.tables.columns import Column
from glassfit.trace.finding import Finding

_FALSE_ALARMS = 0.02  # for the named slices together, and as much again for all the others
# A slice's fewest rows, its largest share of the rows, and the least ratio of its loss to the rest's.
_NAMED, _SEARCHED = (5, 0.9, 1.25), (20, 0.6, 1.5)
_FAR_WORSE = 2.5
_MOST_LEVELS = 50
_MOST_REPORTED = 3


class _SliceScore(NamedTuple):
    column: Column
    values: Floats
    groups: Ints
    inside: Flags
    p_value: float
    tried: int


def check(case: Case) -> list[Finding]:
    scored = case.scored.require_rows(40)
    if scored.is_exact:
        return []
    named = [(column, values, _named_groups(column, values)) for column, values in scored.slices]
    # A deviance grows with the rate under any model, so another base rate alone makes no slice weak.
    losses = _relative_losses(scored) if case.is_noisy_by_nature else scored.losses
    weak = _weak_slices(losses, scored, named, is_named=True)
    findings = [_finding(scored, found, is_named=True) for found in weak]
    # Dominant rows are another finding, and would make every slice that holds them look weak.
    sample = scored.sample(30_000)
    sample = sample.take(np.delete(np.arange(len(sample)), dominant_rows(sample)))
    taken = {column.name for column, _ in scored.slices}
    others = [
        (column, values, groups_of(column, values, _MOST_LEVELS if column.kind == "category" else 4))
        for column, values in sample.columns()
        if column.name not in taken and not _follows_the_prediction(sample, column, values)
    ]
    searched = [
        (_finding(sample, found, is_named=False), found.inside)
        for found in _weak_slices(_relative_losses(sample), sample, others, is_named=False)
    ]
    findings.sort(key=lambda finding: -(finding.loss_share or 0))
    return [*findings[: 2 * _MOST_REPORTED], *_distinct(searched)]


def _named_groups(column: Column, values: Floats) -> Ints:
    codes = levels(values)
    return codes if column.kind == "category" or codes.max() < _MOST_LEVELS // 2 else bins(values, 4)


def _follows_the_prediction(sample: Case, column: Column, values: Floats) -> bool:
    """Whether a number's ranges would only say again that the spread grows with the prediction."""
    if sample.task.is_classification or column.kind in ("category", "boolean"):
        return False
    predicted = sample.middle
    spread_grows = abs(correlation(np.sqrt(sample.losses), predicted)) > 0.2
    return spread_grows and abs(correlation(values, predicted)) > 0.25


def _relative_losses(sample: Case) -> Floats:
    """Each loss over the typical loss of rows with a similar prediction: see `spread`."""
    if sample.task.is_classification:
        return sample.losses
    alike = bins(sample.middle, int(np.clip(len(sample) // 100, 1, 20)))
    typical = group_means(alike, np.sqrt(sample.losses))[alike] ** 2
    return np.asarray(sample.losses / np.maximum(typical, max(1e-6 * sample.loss, 1e-300)))


def _weak_slices(
    losses: Floats, case: Case, groupings: list[tuple[Column, Floats, Ints]], is_named: bool
) -> Iterator[_SliceScore]:
    """The slices whose losses are higher than the rest's, significantly and by enough to matter."""
    least, most, worse = _NAMED if is_named else _SEARCHED
    scores = -np.log1p(-ranks(losses))  # Savage's scores, the most powerful rank test for a change of scale
    tests = []
    for column, values, groups in groupings:
        sizes = np.bincount(groups)
        testable = (sizes >= least) & (sizes <= min(len(groups) - least, most * len(groups)))
        if column.kind == "category" and not is_named:
            testable[_MOST_LEVELS:] = False  # the pool of rare levels
        tests.append((column, values, groups, np.flatnonzero(testable)))
    tried = sum(len(candidates) for *_, candidates in tests)
    for column, values, groups, candidates in tests:
        for group, p_value in zip(candidates, _p_values(scores, groups, candidates), strict=True):
            if p_value * tried < _FALSE_ALARMS:
                inside = groups == group
                found = _SliceScore(column, values, groups, inside, float(p_value * tried), tried)
                ratio = min(_ratio(case, losses, inside), _ratio(case, case.losses, inside))
                if ratio >= worse and _is_the_models_fault(case, found, is_named):
                    yield found


def _p_values(scores: Floats, groups: Ints, candidates: Ints) -> Floats:
    """Permutation p-values of each group's total score, approximated by a gamma distribution."""
    if not len(candidates) or np.ptp(scores) == 0:
        return np.ones(len(candidates))
    scores = (scores - scores.mean()) / scores.std()
    sizes = np.bincount(groups)[candidates]
    part = sizes / len(scores)
    spread = np.sqrt(sizes * (1 - part) * len(scores) / (len(scores) - 1))
    z = np.bincount(groups, scores)[candidates] / spread
    skew = np.mean(scores**2 * scores) * (1 - 2 * part) / spread
    shape = 4 / np.maximum(skew, 1e-3) ** 2
    skewed = gammaincc(shape, np.maximum(shape + z * np.sqrt(shape), 0))
    return np.asarray(np.where(skew > 1e-3, skewed, ndtr(-z)))


def _means(case: Case, losses: Floats, inside: Flags) -> tuple[float, float]:
    """The mean loss in a slice and outside it."""
    rest, within = np.bincount(inside, losses * case.weight) / np.bincount(inside, case.weight)
    return float(within), float(rest)


def _ratio(case: Case, losses: Floats, inside: Flags) -> float:
    within, rest = _means(case, losses, inside)
    return within / max(rest, 1e-6 * within, 1e-300)


def _is_the_models_fault(case: Case, found: _SliceScore, is_named: bool) -> bool:
    """Evenly mixed classes cost more under any model, so another base rate alone makes no slice weak."""
    if case.task.is_regression:
        return True
    is_a_group = is_named or found.column.kind in ("category", "boolean")
    worse = (_NAMED if is_named else _SEARCHED)[2]
    return _is_overconfident(case, found.inside, worse) or (is_a_group and _has_lost_skill(case, found))


def _is_overconfident(case: Case, inside: Flags, worse: float) -> bool:
    """Whether the log loss exceeds the entropy of the predictions, which a calibrated model expects."""
    if case.lacks_probabilities:
        return False
    entropy = entr(case.predictions[inside]).sum(axis=1)
    excess = case.losses[inside] - entropy
    return bool(excess.mean() > max((worse - 1) * entropy.mean(), 3.5 * excess.std() / len(excess) ** 0.5))


def _has_lost_skill(case: Case, found: _SliceScore) -> bool:
    """Whether the model gains far less over each group's own base rate in the slice than outside it."""
    base_rate_losses = np.empty(len(case))
    for group in np.unique(found.groups):
        rows = found.groups == group
        part = replace(case.targets_of(rows), baseline=None)
        base_rate_losses[rows] = part.losses_of(part.baseline_predictions)
    constant = np.maximum(_means(case, base_rate_losses, found.inside), 1e-12)
    within, rest = 1 - np.array(_means(case, case.losses, found.inside)) / constant
    gains = (base_rate_losses - case.losses)[found.inside] / constant[0]
    return bool(rest >= 0.1 and within < rest / 2 and rest - within > 3 * gains.std() / len(gains) ** 0.5)


def _distinct(found: list[tuple[Finding, Flags]]) -> list[Finding]:
    """The costliest slices, without those that are mostly the rows of an earlier one."""
    kept: list[tuple[Finding, Flags]] = []
    for finding, inside in sorted(found, key=lambda entry: -(entry[0].loss_share or 0)):
        if all(
            finding.columns != earlier.columns and (inside & rows).sum() < 0.5 * min(inside.sum(), rows.sum())
            for earlier, rows in kept
        ):
            kept.append((finding, inside))
    return [finding for finding, _ in kept[:_MOST_REPORTED]]


def _label(column: Column, values: Floats) -> str:
    low, high = values.min(), values.max()
    if not low < high:
        return column.show(low)
    if column.kind == "number" and np.isfinite(high - low):
        digits = 2 - int(np.floor(np.log10(high - low)))
        low, high = (end if end.is_integer() else round(end, digits) for end in (low, high))
    return f"{column.show(low)} to {column.show(high)}"


def _finding(case: Case, found: _SliceScore, is_named: bool) -> Finding:
    column, inside = found.column, found.inside
    label = _label(column, found.values[inside])
    shown = repr(label) if column.kind == "category" and not np.isnan(found.values[inside][0]) else label
    (within, rest), ratio = _means(case, case.losses, inside), _ratio(case, case.losses, inside)
    part = case.mean(inside.astype(np.float64))
    share = part * (within - rest) / case.loss
    serious = is_named or (column.kind in ("category", "boolean") and ratio >= _FAR_WORSE and share >= 0.1)
    return Finding(
        "weak-slice",
        "warning" if serious else "info",
        f"Where {column.name!r} is {shown} ({part:.1%} of the rows), the {case.metric._label} is "
        f"{ratio:,.1f} times that of the other rows.",
        "Trust those predictions less. Look for wrong labels there, or for a column or more rows that "
        "would help.",
        (column.name,),
        {
            "slice": label,
            "share_of_rows": part,
            "loss": within,
            "loss_elsewhere": rest,
            "ratio": ratio,
            "p_value": found.p_value,
            "slices_tried": found.tried,
        },
        share,
    )
