"""Poor calibration: what the model calls 80% likely does not happen 80% of the time."""

import numpy as np
from scipy.special import chdtrc

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.grouping import bins, levels
from glassfit.trace.finding import Finding

_NOTABLE = 0.03  # of the Brier score
_LEAST_GAP = 0.03


def check(case: Case) -> list[Finding]:
    if case.task.is_regression or case.lacks_probabilities:
        raise NotRun("It is for a classifier that gives probabilities.")
    scored = case.scored.require_rows(100)
    probabilities, weight = scored.predictions, scored.weight
    if case.class_factors is not None:  # probabilities are read as rates among real rows
        weight = weight / case.class_factors[scored.target.astype(np.intp)]
    weight = weight / weight.sum()
    if case.task.n_classes == 2:
        predicted, actual, event = probabilities[:, 1], scored.target, repr(case.task.labels[1])
        rarity = min(weight @ actual, 1 - weight @ actual)
    else:
        predicted, actual = probabilities.max(axis=1), (probabilities.argmax(axis=1) == scored.target) * 1.0
        event, rarity = "its first choice", 1.0
    groups = levels(bins(predicted, int(np.clip(len(predicted) // 50, 4, 10))))
    shares = np.bincount(groups, weight)
    expected, observed = (np.bincount(groups, weight * values) / shares for values in (predicted, actual))
    gaps = observed - expected
    # The variance that each gap would have if the model were right, and at least one row's worth.
    variance = (
        np.bincount(groups, weight**2 * predicted * (1 - predicted)) / shares**2 + np.bincount(groups) ** -2.0
    )
    brier = float(weight @ (actual - predicted) ** 2)
    share = float(shares @ (gaps**2 - variance)) / max(brier, 1e-300)
    mean_gap, p_value = float(shares @ np.abs(gaps)), float(chdtrc(len(shares), (gaps**2 / variance).sum()))
    if p_value > 1e-3 or share < _NOTABLE or mean_gap < min(_LEAST_GAP, rarity / 3):
        return []
    worst = int((shares * gaps**2).argmax())
    return [
        Finding(
            "poor-calibration",
            "warning",
            f"The probabilities are off by {mean_gap:.3f} on average: where the model gives {event} "
            f"{expected[worst]:.1%}, the true rate is {observed[worst]:.1%}.",
            "Calibrate them on held-out rows before setting thresholds or costs by them. Class weights, "
            "overfitting and too strong a penalty all distort them.",
            evidence={"calibration_error": mean_gap, "brier_score": brier, "p_value": p_value},
            loss_share=min(1.0, share),
        )
    ]
