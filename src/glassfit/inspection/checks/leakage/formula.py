"""A leak spread over columns: the target is their sum, mean, difference, product or ratio."""

import numpy as np

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.grouping import correlation, standardised
from glassfit.inspection.checks.leakage.association import are_equal
from glassfit.inspection.checks.leakage.suspicion import LEAST_ROWS, NEARLY_ALL, Suspicion, finding
from glassfit.runtime.arrays import Floats, Ints
from glassfit.trace.finding import Finding

_MOST = 0.7  # of the rows
_MOST_TERMS = 30
_MOST_COLUMNS = 300
_COARSEST, _FINEST = 0.01, 1e-10  # the most and the least of a variance that is put down to rounding


@np.errstate(all="ignore")  # logarithms of zero, and squares that overflow
def check(case: Case) -> list[Finding]:
    if case.task.is_classification:
        raise NotRun("It is for a numeric target.")
    sample = case.sample(2000)
    numeric = sample.columns("number", "boolean")
    if len(numeric) > min(_MOST_COLUMNS, len(sample) - LEAST_ROWS):
        raise NotRun(f"{len(numeric):,} numeric columns are too many for {len(sample):,} rows.")
    table, found = np.column_stack([*(values for _, values in numeric), sample.target]), []
    for scale, scaled in (("linear", table), ("log", np.log(table))):
        for chosen in _candidates(scaled):
            cells = table[:, [*chosen, -1]][np.isfinite(scaled[:, [*chosen, -1]]).all(axis=1)]
            found += _formula(case, tuple(numeric[at][0].name for at in chosen), cells, scale)
    for chosen in [] if found else _candidates(table, _MOST):
        found += _mostly_a_sum(case, tuple(numeric[at][0].name for at in chosen), table[:, [*chosen, -1]])
    return sorted(found, key=lambda finding: finding.severity != "critical")[:1]


def _candidates(table: Floats, share: float = NEARLY_ALL) -> list[list[int]]:
    """Columns of which the last may be a linear function: by stepwise selection, and the best pair."""
    finite = np.isfinite(table[np.isfinite(table[:, -1]), :-1])
    fullest = np.argsort(-finite.sum(axis=0), kind="stable")
    n_complete = np.logical_and.accumulate(finite[:, fullest], axis=1).sum(axis=0)
    usable = fullest[n_complete >= np.maximum(len(finite) / 2, LEAST_ROWS + np.arange(len(fullest)))]
    if len(usable) < 2:
        return []
    table = table[:, [*usable, -1]]
    table = table[np.isfinite(table).all(axis=1)]
    table = standardised(table[_regular_rows(table, share)])
    gram = table.T @ table + _FINEST / 100 * np.eye(table.shape[1])

    def unexplained(columns: list[int]) -> float:
        left = 1 - gram[-1, columns] @ np.linalg.solve(gram[np.ix_(columns, columns)], gram[columns, -1])
        return float(left * len(table) / (len(table) - len(columns)))

    if (least := unexplained(list(range(len(usable))))) > _COARSEST:
        return []
    # The best pair comes first, since neither part of a difference need look like the target.
    r, between, enough = gram[-1, :-1], gram[:-1, :-1], 2 * max(least, _FINEST)
    by_pair = r[:, None] ** 2 + (r - r[:, None] * between) ** 2 / np.maximum(1 - between**2, _FINEST)
    chosen, left = [int(by_pair.max(axis=1).argmax())], gram.copy()
    while unexplained(chosen) > enough and len(chosen) < min(len(usable), 2 * _MOST_TERMS):
        left -= np.outer(left[chosen[-1]], left[chosen[-1]]) / max(left[chosen[-1], chosen[-1]], _FINEST)
        chosen.append(int((left[-1, :-1] ** 2 / np.maximum(left.diagonal()[:-1], _FINEST)).argmax()))
    pair = chosen[:2]
    for at in chosen[::-1]:
        if unexplained(rest := [other for other in chosen if other != at]) <= enough:
            chosen = rest
    return [sorted(usable[columns].tolist()) for columns in (chosen, pair) if 1 < len(columns) <= _MOST_TERMS]


def _regular_rows(table: Floats, share: float = NEARLY_ALL) -> Ints:
    """Trimmed least squares, so that a few slips in the records cannot hide a formula."""
    table, rows = np.column_stack([np.ones(len(table)), standardised(table)]), np.arange(len(table))
    for _ in range(3 if share == NEARLY_ALL else 8):
        gram = table[rows].T @ table[rows] + _FINEST * np.eye(table.shape[1])
        errors = table[:, -1] - table[:, :-1] @ np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
        rows = np.argsort(np.abs(errors))[: round(share * len(table))]
    return rows


def _formula(case: Case, names: tuple[str, ...], cells: Floats, scale: str) -> list[Finding]:
    """Proof needs weights that a person would choose, and errors that the rounding of the cells explains."""
    is_log, steps = scale == "log", np.array([np.diff(np.unique(column)).min() for column in cells.T])
    cells = cells[_regular_rows(np.log(cells) if is_log else cells)]
    table, steps = (np.log(cells), steps * np.mean(cells**-2, axis=0) ** 0.5) if is_log else (cells, steps)
    parts, target = table[:, :-1], table[:, -1]
    fitted = np.linalg.lstsq(parts - parts.mean(axis=0), target - target.mean(), rcond=None)[0]
    signs, is_mean = np.sign(fitted), fitted.min() > 0 and abs(fitted.sum() - 1) < _COARSEST
    # A sum or difference, a mean, one part of a mean, or a multiple of a sum. Powers are whole or half, to 3.
    plain = [signs, signs / len(names), np.where(signs > 0, len(names), -1.0), signs * np.abs(fitted).mean()]
    # Beside a column that is all but the target, as in prices that drift together, small errors prove little.
    alone = 1 - max(correlation(part, target) ** 2 for part in parts.T)
    for weights in [np.round(2 * fitted).clip(-6, 6) / 2] if is_log else [*plain, fitted]:
        left, is_plain = target - parts @ weights, bool(weights is not fitted or is_mean)
        # Rounding to a step adds a twelfth of its square to a variance; allow twice that.
        rounding = (steps[-1] ** 2 + is_plain * np.sum((steps[:-1] * weights) ** 2)) / 6 / target.var()
        allowed = np.clip(rounding, _FINEST + is_plain * _COARSEST * min(alone, _COARSEST), _COARSEST)
        if weights.all() and left.var() < allowed * target.var():
            terms = dict(zip(names, weights.tolist(), strict=True))
            intercept = float(left.mean()) if abs(left.mean()) > left.std() + _FINEST else 0.0
            formula = _text(terms, intercept, is_log)
            says = f"is {formula} to within rounding, in all the rows or nearly all"
            seen = Suspicion("critical" if is_plain else "warning", 1.0, "formula", says)
            evidence = {"formula": formula, "terms": terms, "intercept": intercept, "scale": scale}
            return [finding(case, repr(case.target_name), names, seen, **evidence)]
    return []


def _mostly_a_sum(case: Case, names: tuple[str, ...], cells: Floats) -> list[Finding]:
    """A total that other charges sometimes join. With so many exceptions, the rest must agree exactly."""
    cells = cells[np.isfinite(cells).all(axis=1)]
    regular = standardised(cells[_regular_rows(cells, _MOST)])
    signs = np.sign(np.linalg.lstsq(regular[:, :-1], regular[:, -1], rcond=None)[0])
    agrees = are_equal(cells[:, :-1] @ signs, cells[:, -1])
    # Few distinct values agree by chance, and a part that is nearly always 0 is no part.
    if agrees.mean() < _MOST or min(len(np.unique(column)) for column in cells[agrees].T) < LEAST_ROWS // 2:
        return []
    terms = dict(zip(names, signs.tolist(), strict=True))
    formula, share = _text(terms, 0.0, False), float(agrees.mean())
    seen = Suspicion("warning", share, "formula", f"is exactly {formula} in {share:.0%} of the rows")
    evidence = {"formula": formula, "terms": terms, "intercept": 0.0, "scale": "linear"}
    return [finding(case, repr(case.target_name), names, seen, **evidence)]


def _text(terms: dict[str, float], intercept: float, is_log: bool) -> str:
    signs, shape = ("*/", "{0!r}^{1}") if is_log else ("+-", "{1} * {0!r}")
    sizes = {name: _figure(abs(terms[name])) for name in sorted(terms, key=lambda name: terms[name] < 0)}
    parts = [f"{signs[terms[n] < 0]} {repr(n) if s == '1' else shape.format(n, s)}" for n, s in sizes.items()]
    if is_log:
        return " ".join([_figure(np.exp(intercept)), *parts]).removeprefix("1 * ")
    parts.append(f"{signs[intercept < 0]} {_figure(abs(intercept))}")
    return " ".join(parts).removeprefix("+ ").removesuffix(" + 0")


def _figure(number: float) -> str:
    return f"{float(f'{number:.4g}'):g}"
