"""An echo: a column that is the target plus noise of its own.

Other columns then predict the target, yet say nothing of what is left of this column once the
target is known. For a cause of the target, or a fellow effect, they do. For a column that stands
between them and the target, it is what is left of the target on which they are silent.
"""

from typing import Literal

import numpy as np

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.grouping import bins, explained, group_means, groups_of, levels, ranks
from glassfit.inspection.checks.leakage.association import STRONG, Association
from glassfit.runtime.arrays import Floats, Ints
from glassfit.tables.columns import Column

_LEAST_ROWS = 100
_MOST_WITNESSES = 200
_NEGLIGIBLE, _SUBSTANTIAL = 0.008, 0.1  # shares of a variance


def role_of(sample: Case, seen: Association, suspects: set[str]) -> Literal["echo", "cause", "unknown"]:
    """What the columns that are not under suspicion say about one that is."""
    present = np.isfinite(seen.values)
    witnesses = [(column, values) for column, values in sample.columns() if column.name not in suspects]
    others = [_groups(column, values[present]) for column, values in witnesses[:_MOST_WITNESSES]]
    if not others or present.sum() < _LEAST_ROWS:
        return "unknown"
    parts = _parts_of_numbers if sample.task.is_regression else _parts_of_classes
    own, target = seen.values[present], sample.target[present]
    targets, left_of_column, left_of_targets = parts(own, target, seen.discrete)
    on_target, _ = _bearing(others, targets)
    on_column, share = _bearing(others, [left_of_column])
    if on_target >= 4 and (on_column < min(3, on_target / 4) or share < _NEGLIGIBLE):
        on_rest, _ = _bearing(others, left_of_targets)
        # Beside a strong column, so little is left of the target that silence there says nothing.
        is_blind = seen.strength >= STRONG and on_column < 2
        return "echo" if is_blind or on_rest >= max(2, on_column) else "unknown"
    is_the_only_signal = on_target < 2 and present.sum() >= 2 * _LEAST_ROWS
    return "cause" if is_the_only_signal or (on_column >= 3 and share >= _SUBSTANTIAL) else "unknown"


def _parts_of_numbers(
    own: Floats, target: Floats, discrete: bool
) -> tuple[list[Floats], Floats, list[Floats]]:
    """The target, what it leaves of the column, and what the column leaves of it."""
    if discrete:
        own = group_means(levels(own), target)[levels(own)]
    own, target = ranks(own), ranks(target)
    return [target], _left_of(own, target), [_left_of(target, own)]


def _parts_of_classes(
    own: Floats, target: Floats, discrete: bool
) -> tuple[list[Floats], Floats, list[Floats]]:
    labels = levels(target)
    flags = [(labels == label) * 1.0 for label in np.argsort(-np.bincount(labels))[:12]]
    groups = levels(own) if discrete else bins(own, max(16, 4 * int(labels.max())))
    if discrete:
        own = group_means(groups, labels.astype(np.float64))[groups]
    left_of_flags = [flag - group_means(groups, flag)[groups] for flag in flags]
    return flags, own - group_means(labels, own)[labels], left_of_flags


def _groups(column: Column, values: Floats) -> Ints:
    """A few small groups join the largest, or one odd row in them would pass for a pattern."""
    groups = groups_of(column, values, 300 if column.kind == "category" else 8)
    sizes = np.bincount(groups)
    small = sizes[groups] < 0.04 * len(groups)
    return groups if small.mean() > 0.5 else np.where(small, sizes.argmax(), groups)


def _left_of(quantity: Floats, given: Floats) -> Floats:
    """The residuals of a broken-line fit of one set of ranks on another, on a common scale."""
    knots = np.linspace(0, 1, int(np.clip(len(given) // 60, 4, 24)))
    basis = np.column_stack([np.interp(given, knots, unit) for unit in np.eye(len(knots))])
    left = quantity - basis @ np.linalg.lstsq(basis, quantity)[0]
    spread = np.maximum(basis @ np.linalg.lstsq(basis, np.abs(left))[0], 0.2 * np.abs(left).mean())
    return np.asarray(left / np.maximum(spread, 1e-9))


def _bearing(groupings: list[Ints], quantities: list[Floats]) -> tuple[float, float]:
    """The surest effect of a grouping on a quantity: -log10 of its p-value, allowing for the number
    tried, and the share that it explains."""
    results = [explained(groups, quantity) for quantity in quantities for groups in groupings]
    share, p_value = min(results, key=lambda result: (result.p_value, -result.share))
    return float(-np.log10(max(p_value * len(results), 1e-300))), share
