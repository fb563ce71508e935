"""Curved residuals: the errors follow a column, or the prediction, so the model has missed a shape."""

import numpy as np

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.grouping import bins, explained, winsorised
from glassfit.runtime.arrays import Floats
from glassfit.trace.finding import Finding

_NOTABLE, _SERIOUS = 0.04, 0.1  # of the residuals' variance
_WORTH_MENDING = 0.005  # of the baseline's loss


def check(case: Case) -> list[Finding]:
    if case.task.name == "multiclass" or case.lacks_probabilities:
        raise NotRun("It is for a numeric target, or for the probabilities of two classes.")
    scored = case.scored.require_rows(40)
    if scored.is_exact:
        return []
    sample = scored.sample(10_000)
    axes: list[tuple[tuple[str, ...], Floats]]
    axes = [((column.name,), values) for column, values in sample.columns("number", "date")]
    if case.task.is_regression:
        residuals = case.residuals(*map(case.on_fitted_scale, (sample.target, sample.predictions)))
        axes.append(((), sample.predictions))
    else:
        residuals = case.residuals(sample.target, sample.predictions)[:, 1]
    if not axes:
        raise NotRun("There is no numeric column for the residuals to follow.")
    residuals, n_bins = winsorised(np.nan_to_num(residuals)), int(np.clip(len(sample) // 20, 5, 20))
    results = [(*explained(bins(values, n_bins), residuals), names) for names, values in axes]
    found = [(share, names) for share, p, names in results if share >= _NOTABLE and p < 1e-3 / len(axes)]
    if not found:
        return []
    # A column is something to act on, so it is named unless the prediction tells far more.
    share, columns = max(found, key=lambda entry: entry[0] * (2 if entry[1] else 1))
    serious = share >= _SERIOUS and share * scored.loss >= _WORTH_MENDING * scored.baseline_loss
    along = f"column {columns[0]!r}" if columns else "the prediction"
    change = "Add a curve in that column (a square, a logarithm)" if columns else "Transform the target"
    return [
        Finding(
            "curved-residuals",
            "warning" if serious else "info",
            f"The residuals curve along {along}: the pattern makes {share:.0%} of their variance.",
            f"{change}, or use a more flexible model.",
            columns,
            {"explained": share},
            share,
        )
    ]
