"""A leak spread over columns: the target is their sum, difference, product or ratio.

Parts of a total, or a price for each square metre beside the area, give the target away together
though none does alone.
"""

import numpy as np

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.grouping import standardised
from glassfit.runtime.arrays import Floats
from glassfit.runtime.keywords import keyword
from glassfit.trace.finding import Finding

_MOST_TERMS = 5
_MOST_COLUMNS = 300
_ROUNDING = 1e-4  # of the target's variance


def check(case: Case) -> list[Finding]:
    if case.task.is_classification:
        raise NotRun("It is for a numeric target.")
    sample = case.sample(3000)
    numeric = [(column.name, values) for column, values in sample.columns("number")]
    if len(numeric) > min(_MOST_COLUMNS, len(sample) - 20):
        raise NotRun(f"{len(numeric):,} numeric columns are too many for {len(sample):,} rows.")
    with np.errstate(all="ignore"):
        logarithms = [(name, np.log(values)) for name, values in numeric], np.log(sample.target)
    for scale, (columns, target) in (("linear", (numeric, sample.target)), ("log", logarithms)):
        if terms := _terms(columns, target):
            left = target - sum(terms[name] * values for name, values in columns if name in terms)
            return [_finding(case, terms, float(np.median(left[np.isfinite(left)])), scale)]
    return []


def _terms(columns: list[tuple[str, Floats]], target: Floats) -> dict[str, float]:
    """Columns that add up to the target, each with its coefficient."""
    rows = np.isfinite(target)
    if not rows.any():
        return {}
    columns = [(name, values) for name, values in columns if np.isfinite(values[rows]).mean() >= 0.98]
    for _, values in columns:
        rows &= np.isfinite(values)
    if len(columns) < 2 or rows.sum() < len(columns) + 20 or np.ptp(target[rows]) == 0:
        return {}
    matrix, target = np.column_stack([values[rows] for _, values in columns]), target[rows]
    chosen = _fewest_columns(standardised(matrix), standardised(target))
    if len(chosen) < 2:
        return {}
    parts = matrix[:, chosen] - matrix[:, chosen].mean(axis=0)
    factors = np.linalg.lstsq(parts, target - target.mean())[0]
    if np.abs(np.abs(factors) - 1).max() > 0.01:
        return {}
    return {columns[at][0]: float(np.sign(factor)) for at, factor in zip(chosen, factors, strict=True)}


def _fewest_columns(matrix: Floats, target: Floats) -> list[int]:
    """Forward selection until only rounding is left; then those that turned out idle are dropped."""
    chosen: list[int] = []
    rest, left = matrix.copy(), target.copy()
    while left @ left > _ROUNDING:
        if len(chosen) == min(2 * _MOST_TERMS, matrix.shape[1]):
            return []
        lengths = np.maximum(np.einsum("ij,ij->j", rest, rest), 1e-12)
        chosen.append(int(((left @ rest) ** 2 / lengths).argmax()))
        unit = rest[:, chosen[-1]] / np.sqrt(lengths[chosen[-1]])
        left -= unit * (unit @ left)
        rest -= np.outer(unit, unit @ rest)
    factors = np.linalg.lstsq(matrix[:, chosen], target)[0]
    chosen = sorted(at for at, factor in zip(chosen, factors, strict=True) if factor**2 > _ROUNDING)
    return chosen if len(chosen) <= _MOST_TERMS else []


def _finding(case: Case, terms: dict[str, float], intercept: float, scale: str) -> Finding:
    names, signs = sorted(terms, key=lambda name: terms[name] < 0), "+-" if scale == "linear" else "*/"
    formula = " ".join(f"{signs[terms[name] < 0]} {name!r}" for name in names).removeprefix(f"{signs[0]} ")
    message = f"{case.target_name!r} is {formula}, up to a constant and rounding"
    drop = keyword("drop", ...)
    remedy = f"Leave out ({drop}) those that are not known at the moment of prediction, and fit again."
    evidence = {"explained": 1.0, "formula": formula, "terms": terms, "intercept": intercept, "scale": scale}
    if len(terms) == len(case.schema.columns):
        message = f"{message}: there is nothing else to learn."
        return Finding("possible-leak", "warning", message, remedy, tuple(names), evidence, 1.0)
    message = f"{message}: together they leak the target."
    return Finding("target-leak", "critical", message, remedy, tuple(names), evidence, 1.0)
