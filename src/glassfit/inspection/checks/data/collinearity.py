"""Collinearity: columns that say the same thing, so that their separate effects cannot be told.

Columns are compared as the user gave them, not one-hot encoded, which would always be collinear.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.grouping import first_occurrences, levels, standardised
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import listing
from glassfit.trace.finding import Finding

_HIGH_INFLATION = 10.0
_RIDGE = 1e-9  # keeps exactly dependent columns invertible, with an inflation of some hundred million
_MOST_COLUMNS = 1000
_MOST_REPORTED = 3
_REMEDY = "Predictions do not suffer, but do not read their coefficients or contributions apart; or keep one."


def check(case: Case) -> list[Finding]:
    case.require_rows(20)
    if len(case.schema.columns) > _MOST_COLUMNS:
        raise NotRun(f"It compares at most {_MOST_COLUMNS:,} columns.")
    sample = case.sample(5000)
    return [*_inflated(sample)[:_MOST_REPORTED], *_relabelled(sample)[:_MOST_REPORTED]]


def _inflated(sample: Case) -> list[Finding]:
    columns = sample.columns("number", "boolean", "date")
    if len(columns) < 2:
        return []
    values = np.column_stack([values for _, values in columns])
    inflation, partners = _inflation(standardised(values))
    for at in np.flatnonzero(inflation >= _HIGH_INFLATION):
        if _are_dummies(values[:, at], values[:, partners[at]]):
            inflation[at] = 1.0
    linked = partners & (inflation >= _HIGH_INFLATION)[:, None]
    component = connected_components(linked, directed=False)[1]
    findings = []
    for group in np.flatnonzero(np.bincount(component) > 1):
        members = sorted(np.flatnonzero(component == group), key=lambda at: -inflation[at])
        names, worst = tuple(columns[at][0].name for at in members), float(inflation[members[0]])
        extent = "exactly" if worst > 1e6 else f"to {1 - 1 / worst:.1%} (variance inflation {worst:,.0f})"
        message = f"Columns {listing(names)} are collinear: the others determine {names[0]!r} {extent}."
        findings.append(Finding("collinear-columns", "info", message, _REMEDY, names, {"vif": worst}))
    return sorted(findings, key=lambda finding: -finding.evidence["vif"])


def _inflation(unit: Floats) -> tuple[Floats, Flags]:
    """Each column's variance inflation factor, and the columns that do most to predict it."""
    n_rows, n_columns = unit.shape
    correlations = unit.T @ unit
    np.fill_diagonal(correlations, 1 + _RIDGE)
    if n_rows < 3 * n_columns:  # too few rows to regress on all columns, so compare pairs
        shares = correlations**2 * (1 - np.eye(n_columns))
        threshold = max(1 - 1 / _HIGH_INFLATION, 1 - (1e-3 / n_columns**2) ** (2 / n_rows))
        return 1 / np.maximum(1 - shares.max(axis=1), _RIDGE), shares >= threshold
    precision = np.linalg.inv(correlations)
    slopes = np.abs(precision / np.diag(precision)[:, None]) * (1 - np.eye(n_columns))
    inflation = np.diag(precision) * (n_rows - n_columns) / (n_rows - 1)
    return inflation, slopes > 0.25 * slopes.max(axis=1, keepdims=True)


def _are_dummies(column: Floats, partners: Floats) -> bool:
    """Whether these are indicators that the user made from one category: never two in a row."""
    together = np.nan_to_num(np.column_stack([column, partners]))
    return bool(np.isin(together, (0, 1)).all() and together.sum(axis=1).max() <= 1)


def _relabelled(sample: Case) -> list[Finding]:
    """Pairs in which a category is another column under other names."""
    coded = [(column, levels(values)) for column, values in sample.columns()]
    # Numbered by first appearance, two such columns are the same array.
    equivalent: dict[bytes, list[int]] = {}
    for at, (_, codes) in enumerate(coded):
        counts = np.bincount(codes)
        if len(counts) <= len(codes) // 4 and len(codes) - counts.max() >= 20:
            equivalent.setdefault(first_occurrences(codes).tobytes(), []).append(at)
    findings = []
    for members in equivalent.values():
        columns = [coded[at][0] for at in members]
        if len(columns) > 1 and any(column.kind == "category" for column in columns):
            names = tuple(column.name for column in columns)
            message = f"Columns {listing(names)} are the same column under different labels."
            evidence = {"levels": int(coded[members[0]][1].max()) + 1}
            findings.append(Finding("collinear-columns", "info", message, _REMEDY, names, evidence))
    return findings
