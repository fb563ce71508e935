"""Diagnosis: run every check on a model and its data, and rank what they find."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from glassfit.estimators.base import Estimator
from glassfit.inspection.checks.case import Case, NotRun, Transform
from glassfit.inspection.checks.data import collinearity, duplicates, nonlinear, size
from glassfit.inspection.checks.errors import calibration, curvature, dominance, slices, spread
from glassfit.inspection.checks.evidence import (
    is_training_data,
    open_case,
    with_held_out_scores,
    with_refitted_scores,
    with_slices,
    with_training_scores,
)
from glassfit.inspection.checks.findings import Findings
from glassfit.inspection.checks.fit import baseline, overfitting, seeds, solver, underfitting
from glassfit.inspection.checks.leakage import formula, leak
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError
from glassfit.runtime.progress import out_of_time, report
from glassfit.trace.finding import Finding

CHECKS = {
    "target-leak": leak.check,
    "target-formula": formula.check,
    "duplicate-rows": duplicates.check,
    "nonlinear-relation": nonlinear.check,
    "collinear-columns": collinearity.check,
    "too-little-data": size.check,
    "no-better-than-baseline": baseline.check,
    "overfitting": overfitting.check,
    "underfitting": underfitting.check,
    "solver": solver.check,
    "unstable-seeds": seeds.check,
    "curved-residuals": curvature.check,
    "growing-spread": spread.check,
    "dominant-rows": dominance.check,
    "weak-slice": slices.check,
    "poor-calibration": calibration.check,
}
_NO_COLUMNS = {
    module.check for module in (size, baseline, overfitting, solver, spread, dominance, calibration)
}
# There is no verdict without these, so they run even when the time is up.
_DECISIVE = ("target-leak", "target-formula", "too-little-data", "no-better-than-baseline", "solver")
_OF_THE_TABLE = ("target-leak", "target-formula", "duplicate-rows")
_REFIT_ROWS, _REFIT_ROWS_IN_A_STUDY = 5_000, 3_000


def diagnose(
    model: Estimator, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None
) -> Findings:
    """What to know before trusting a fitted estimator.

    Rows that the model has not seen are scored as they are. Its own training rows would flatter it, so those
    are scored by copies of the model, each fitted without them. The model is judged by its own loss.

    Args:
        model: A fitted glassfit regressor or classifier.
        X: Its training rows, or rows that it has not seen.
        y: The targets of those rows.
        sample_weight: A frequency for each row: 2 means the row twice, and 0 drops it.
        exposure: What each target is a total over. A model that was fitted with an exposure needs it.

    Returns:
        A list of `Finding`, the most serious first. Its `not_run` gives the reason for each check that did
        not run.

    Examples:
        >>> import glassfit as gf
        >>> table = gf.read_table("examples/penguins.csv").drop_nulls()
        >>> X, y = table.drop("body_mass_g"), table["body_mass_g"]
        >>> X = X.with_columns(mass_kg=y / 1000)
        >>> gf.diagnose(gf.LinearRegressor(alpha=1.0).fit(X, y), X, y)[0].code
        'target-leak'
    """
    if not isinstance(model, Estimator) or not (is_classifier(model) or is_regressor(model)):
        hint = " A study has its own: see study.findings." if hasattr(model, "findings") else ""
        raise InputError(
            f"diagnose takes a glassfit regressor or classifier, not a {type(model).__name__}.{hint}"
        )
    if model._has_exposure and exposure is None:
        raise InputError("The model was fitted with an exposure, so diagnose needs that of these rows.")
    case = replace(open_case(model, X, y, sample_weight, exposure=exposure), refit_rows=_REFIT_ROWS)
    if not is_training_data(model, case):
        return run_checks(with_held_out_scores(model, case))
    case = with_training_scores(model, case)
    try:
        case = with_refitted_scores(model, case)
    except NotRun as reason:
        case = replace(case, why_unscored=f"{reason} Pass rows that the model has not seen.")
    return run_checks(case)


def examine(
    model: Estimator,
    X: Any,
    y: Any,
    predicted: Floats,
    *,
    baseline: Floats | None = None,
    sample_weight: Any = None,
    exposure: Any = None,
    row_numbers: Ints | None = None,
    slices: Mapping[str, Any] | None = None,
    transform: Transform | None = None,
    tied_with_baseline: bool = False,
    n_independent: int | None = None,
    target_name: str | None = None,
    time: str | None = None,
    known: Iterable[str] = (),
) -> Findings:
    """The same for a caller that has out-of-fold predictions of the training rows. See `Case`."""
    case = with_slices(open_case(model, X, y, sample_weight, target_name, exposure), slices or {})
    case = replace(
        case,
        predicted=np.asarray(predicted, np.float64)[case.rows],
        baseline=None if baseline is None else np.asarray(baseline, np.float64)[case.rows],
        rows=case.rows if row_numbers is None else np.asarray(row_numbers, np.int64)[case.rows],
        transform=transform,
        tied_with_baseline=tied_with_baseline,
        n_independent=n_independent,
        time=time,
        known=frozenset(known),
        refit_rows=_REFIT_ROWS_IN_A_STUDY,
    )
    return run_checks(with_training_scores(model, case))


def run_checks(case: Case) -> Findings:
    found, not_run = [], {}
    is_gram = case.model is not None and get_tags(case.model).input_tags.pairwise
    for done, (name, check) in enumerate(CHECKS.items()):
        report("Checking", done, len(CHECKS))
        try:
            if is_gram and check not in _NO_COLUMNS:
                raise NotRun("A precomputed kernel has no columns to look at, or to fit again on.")
            if out_of_time() and name not in _DECISIVE:
                raise NotRun("The time limit was reached.")
            found += _of_totals_and_rates(check, case) if name in _OF_THE_TABLE else check(case)
        except NotRun as reason:
            not_run[name] = str(reason)
    return Findings(found, not_run)


def _of_totals_and_rates(check: Callable[[Case], list[Finding]], case: Case) -> list[Finding]:
    """With an exposure, a column may have been made from the target's total or from its rate."""
    if case.metadata.exposure is None:
        return check(case)
    found = sorted([*check(case.totals), *check(case)], key=lambda finding: finding.severity != "critical")
    return list({finding.columns: finding for finding in found[::-1]}.values())[::-1]
