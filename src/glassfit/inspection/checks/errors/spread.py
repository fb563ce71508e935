"""Growing spread: the errors are much wider at one end of the predictions than at the other."""

import numpy as np

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.grouping import bins, correlation, group_means, ranks, winsorised
from glassfit.runtime.keywords import keyword
from glassfit.trace.finding import Finding

_WIDER = 2.0
_LEAST_Z = 3.5  # standard errors


def check(case: Case) -> list[Finding]:
    if case.task.is_classification:
        raise NotRun("It is for a numeric target.")
    if case.is_noisy_by_nature or case.metric._quantiles or case.metadata.exposure is not None:
        raise NotRun("Quantiles, counts and totals over an exposure are expected to differ in their spread.")
    scored = case.scored.require_rows(50)
    if scored.is_exact:
        return []
    sample = scored.sample(20_000)
    predicted = sample.predictions
    errors = winsorised(np.nan_to_num(case.on_fitted_scale(sample.target) - case.on_fitted_scale(predicted)))
    # Less the local mean, or a curve in the residuals would pass for spread.
    local = bins(predicted, int(np.clip(len(sample) // 20, 5, 40)))
    sizes = np.abs(errors - group_means(local, errors)[local])
    trend = correlation(ranks(predicted), ranks(sizes))
    fifths = bins(predicted, 5)
    low, high = (float(sizes[fifths == end].mean()) for end in (fifths.min(), fifths.max()))
    ratio = max(low, high) / max(min(low, high), 1e-6 * max(low, high), 1e-300)
    if ratio < _WIDER or abs(trend) * len(sample) ** 0.5 < _LEAST_Z:
        return []
    wide, narrow = ("highest", "lowest") if high > low else ("lowest", "highest")
    remedy = "One figure for the error misleads: read it by the size of the prediction."
    if high > low and case.transform is None and scored.target.min() > 0:
        remedy += f" If relative error is what matters, fit the logarithm ({keyword('log_target', True)})."
    return [
        Finding(
            "growing-spread",
            "info",
            f"The errors spread {ratio:,.1f} times as wide for the {wide} fifth of the predictions as for "
            f"the {narrow}.",
            remedy,
            evidence={"ratio": ratio, "spread_at_lowest": low, "spread_at_highest": high, "trend": trend},
        )
    ]
