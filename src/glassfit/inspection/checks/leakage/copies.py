"""Values that give the target away: a copy, a monotone function, other names for its levels, or ranges."""

from collections.abc import Iterator

import numpy as np

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.grouping import bins, explained, group_means, groups_of, levels, ranks
from glassfit.inspection.checks.leakage.association import (
    are_equal,
    is_cut,
    monotone_r2,
    predictability,
    range_kappa,
    varies,
)
from glassfit.inspection.checks.leakage.suspicion import (
    CLOSE,
    EXACT,
    LEAST_ROWS,
    NEARLY_ALL,
    STRONG,
    Suspicion,
)
from glassfit.runtime.arrays import Flags, Floats
from glassfit.tables.columns import Column

_FEW_LEVELS = 30
_TESTABLE_ROWS = 300
_MOST_OTHERS = 200
_CHANCE = 0.01


def of_column(sample: Case, column: Column, values: Floats) -> Iterator[Suspicion]:
    """On the filled rows, and again without a common extreme that may stand for a blank, such as -999."""
    filled = np.isfinite(values)
    distinct, counts = np.unique(values[filled], return_counts=True)
    views = {"" if filled.all() else " where it is filled in": filled}
    if column.kind == "number" and len(distinct) > _FEW_LEVELS and counts[[0, -1]].max() >= LEAST_ROWS:
        end = distinct[0 if counts[0] >= counts[-1] else -1]
        views[f" where it is not {column.show(end)}"] = filled & (values != end)
    for where, rows in views.items():
        if rows.sum() >= np.clip(len(rows) / 5, LEAST_ROWS, 50):
            yield from _compare(sample, column, values[rows], rows, where)


def _compare(sample: Case, column: Column, values: Floats, rows: Flags, where: str) -> Iterator[Suspicion]:
    target, name, is_numeric = sample.target[rows], repr(sample.target_name), sample.task.is_regression
    codes, labels, is_ordered = levels(values), levels(target), column.kind != "category"
    if not (varies(codes) and varies(labels)):
        return

    def graded(share: float, pattern: str, is_proof: bool, fitted: Floats | None = None) -> Suspicion:
        says = f"alone explains {_percent(share)} of the variation in {name}{where}"
        if not is_proof and fitted is not None and _errs_at_random(sample, column, fitted, rows):
            return Suspicion("warning", share, pattern, f"{says}, and its errors look like added noise")
        return Suspicion("critical" if is_proof else "info", share, pattern, says)

    if is_ordered and is_numeric:
        unusual = labels != np.bincount(labels).argmax()  # two columns of mostly zeros agree by chance
        if (share := float(are_equal(values, target)[unusual].mean())) >= STRONG:
            yield Suspicion(
                "critical", share, "equal", f"equals {name} in {_percent(share)} of the rows{where}"
            )
        if (share := monotone_r2(values, target)) >= STRONG:
            is_close = share >= NEARLY_ALL or _is_unbiased(values, target)
            yield graded(share, "copy", share >= EXACT, values if is_close else None)
    if not is_ordered or codes.max() < max(_FEW_LEVELS, sample.task.n_classes):
        share = predictability(codes, labels, ordered=is_numeric)
        if is_numeric and share >= STRONG:
            yield graded(share, "levels", share >= EXACT)
        elif not is_numeric and predictability(labels, codes) >= NEARLY_ALL:
            yield Suspicion("critical", share, "levels", f"is decided by the class of {name}{where}")
        elif not is_numeric and share >= (CLOSE if codes.max() <= labels.max() else STRONG):
            cells = levels(codes * len(codes) + labels)
            agreeing = np.bincount(cells)[cells] / np.bincount(codes)[codes]
            yield graded(share, "levels", share >= NEARLY_ALL, agreeing)
    if codes.max() <= labels.max():
        if is_numeric and range_kappa(codes, labels) >= NEARLY_ALL and is_cut(codes, target):
            share = predictability(codes, labels, ordered=True)
            yield Suspicion("critical", share, "ranges", f"is {name} cut into ranges{where}")
    elif is_ordered and (share := range_kappa(labels, codes)) >= STRONG:
        if share >= NEARLY_ALL and (is_cut(labels, values) or explained(labels, values).share >= EXACT):
            yield Suspicion("critical", share, "ranges", f"gives {name} when it is cut into ranges{where}")
        elif not is_numeric:
            says = f"alone tells the classes of {name} apart{where}"
            yield Suspicion("warning" if share >= EXACT else "info", share, "ranges", says)


def _percent(share: float) -> str:
    return f"{np.floor(1000 * share + 0.01) / 10:g}%"  # rounded down, so that 100% means all


@np.errstate(all="ignore")
def _is_unbiased(values: Floats, target: Floats) -> bool:
    """In the target's own units, and no higher or lower on average."""
    errors = values - target
    return bool(
        errors.var() < (1 - STRONG) * target.var() and errors.mean() ** 2 < 9 * errors.var() / len(errors)
    )


def _errs_at_random(sample: Case, column: Column, fitted: Floats, rows: Flags) -> bool:
    """Conditional independence: no other column says anything of this one once the target is known.

    So it is with the target plus noise. A cause of the target, or a second measurement of the same
    thing, has ties of its own to the other columns.
    """
    own, target = ranks(fitted), sample.target[rows]
    given = bins(target, len(target) // 8)
    others = [groups_of(c, values[rows], 6) for c, values in sample.columns()[:_MOST_OTHERS] if c != column]

    def is_explained(quantity: Floats) -> bool:
        tests = (explained(groups, quantity) for groups in others)
        return any(share > _CHANCE and p_value * len(others) < _CHANCE for share, p_value in tests)

    # Few rows, or columns that say nothing of a number, would be as silent about its cause.
    can_tell = len(own) >= _TESTABLE_ROWS and (sample.task.is_classification or is_explained(ranks(target)))
    return (can_tell or _is_unbiased(fitted, target)) and not is_explained(
        own - group_means(given, own)[given]
    )
