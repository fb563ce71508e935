"""A state that gives the target away: a column is blank, has one value, or equals another column."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.grouping import group_means, levels
from glassfit.inspection.checks.leakage.association import is_cut, predictability, range_kappa
from glassfit.inspection.checks.leakage.suspicion import (
    LEAST_ROWS,
    NEARLY_ALL,
    SEVERITIES,
    STRONG,
    Suspicion,
)
from glassfit.runtime.arrays import Flags
from glassfit.runtime.errors import listing

_OFTEN, _MOSTLY = 0.3, 0.85
_MOST_PAIRS = 50


def of_column(case: Case, sample: Case, at: int) -> Iterator[Suspicion]:
    """Tries blanks and the commonest values on the sample, and takes the figures from all the rows."""
    column, (distinct, counts) = case.schema.columns[at], np.unique(sample.values[:, at], return_counts=True)
    commonest = np.argsort(np.where(np.isnan(distinct), -np.inf, -counts), kind="stable")[:3]
    for value in distinct[commonest[counts[commonest] >= LEAST_ROWS // 2]].tolist():
        is_blank, is_zero = np.isnan(value), value == 0 and column.kind == "number" and len(distinct) > 2
        pattern = "missing" if is_blank else "zero" if is_zero else "constant"
        state = f"is {column.show(value)!r}" if column.levels and not is_blank else f"is {column.show(value)}"
        flag = np.isnan(sample.values[:, at]) if is_blank else sample.values[:, at] == value
        if case.task.is_regression and pattern != "constant":
            codes, order = flag.astype(np.int64), levels(sample.target)
            if range_kappa(codes, order) >= NEARLY_ALL and is_cut(codes, sample.target):
                says = f"{state} for just one range of {case.target_name!r}"
                yield Suspicion("critical", predictability(codes, order, ordered=True), pattern, says)
        is_flag = len(distinct) == 2 and not np.isnan(distinct[1])
        if _by_class(sample, flag, pattern, state, is_flag):
            flag = np.isnan(case.values[:, at]) if is_blank else case.values[:, at] == value
            yield from _by_class(case, flag, pattern, state, is_flag)


def of_pairs(case: Case, sample: Case) -> Iterator[tuple[str, Suspicion]]:
    """The price paid equals the price of whatever was chosen. Of two columns, that in more pairs is named."""
    pairs: dict[tuple[str, str], None] = {}
    for label in range(case.task.n_classes):
        rows, alike = np.flatnonzero(sample.target == label)[:LEAST_ROWS], dict[bytes, list[str]]()
        for column, values in sample.columns("number") if len(rows) == LEAST_ROWS else ():
            alike.setdefault(values[rows].tobytes(), []).append(column.name)
        for cells, names in alike.items():
            if len(names) > 1 and len(np.unique(np.frombuffer(cells))) > LEAST_ROWS // 4:
                pairs |= dict.fromkeys(combinations(names[:_MOST_PAIRS], 2))
    columns, n_pairs = {c.name: v for c, v in case.columns()}, Counter(n for pair in pairs for n in pair)
    for pair in list(pairs)[:_MOST_PAIRS]:
        name, other = sorted(pair, key=lambda name: -n_pairs[name])
        found = _by_class(case, columns[name] == columns[other], "equal", f"equals {other!r}")
        yield from ((name, suspicion) for suspicion in found)


def _by_class(case: Case, flag: Flags, pattern: str, state: str, is_flag: bool = False) -> list[Suspicion]:
    """Some classes are always in the state, or always out of it, and every other class is often not.

    That is proof if the others all but never are, or if the state is a blank: nature can make a class's
    values zero, but only the keeping of the records leaves them out. A yes-or-no column may be a mere
    precondition, and so counts for less. A numeric target's classes are zero and the rest.
    """
    labels = (case.target if case.task.is_classification else case.target != 0).astype(np.int64)
    counts, found = np.bincount(labels), list[Suspicion]()
    judged = counts >= (LEAST_ROWS // 2 if case.task.is_classification else _OFTEN * len(labels))
    for side in (flag, ~flag) if judged.sum() > 1 else ():
        outside = group_means(labels, np.where(side, 0.0, 1.0))
        always = judged & (outside <= outside[judged].max() * (1 - NEARLY_ALL) / 2)
        others = judged & ~always
        if not always.any() or not others.any() or outside[others].min() < _OFTEN:
            continue
        elsewhere = float(np.mean(~side[~always[labels]]))
        is_proof = elsewhere >= STRONG or (pattern == "missing" and side is flag)
        is_doubt = elsewhere >= _MOSTLY or (
            case.task.name == "binary" and (side is flag or pattern == "missing")
        )
        by_chance = elsewhere * min(counts[always].sum(), counts[others].sum())
        if by_chance < LEAST_ROWS or not (is_proof or (is_doubt and judged.sum() == 2)):
            continue
        where, grade = "not 0" if always[1] else "0", 1
        if case.task.is_classification:
            where, grade = (
                listing(case.task.class_names[at] for at in np.flatnonzero(always)),
                1 + is_proof - is_flag,
            )
        rows = ("almost " if outside[always].any() else "") + ("every" if side is flag else "no")
        rest = f"{np.mean(flag[~always[labels]]):.1%}" if elsewhere < 1 else "none" if side is flag else "all"
        share = predictability(flag.astype(np.int64), levels(case.target), ordered=case.task.is_regression)
        says = f"{state} in {rows} row where {case.target_name!r} is {where}, and in {rest} of the others"
        found.append(Suspicion(SEVERITIES[grade], share, pattern, says))
    return found
