"""No better than the baseline: on rows it did not learn from, a constant does as well as the model."""

import numpy as np

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.data import size
from glassfit.inspection.checks.grouping import correlation, ranks
from glassfit.trace.finding import Finding

_LEAST_GAIN = 0.002
_LEAST_Z = 2.6  # standard errors: more than two, since the model was the best of several
_UNDECIDED_ROWS, _UNDECIDED_GAIN = 100, 0.1


def check(case: Case) -> list[Finding]:
    scored = case.scored
    loss, baseline = scored.loss, scored.baseline_loss
    gain = 1 - loss / baseline if baseline > 0 else 0.0
    z_score = _standard_errors_ahead(scored)
    if gain >= _LEAST_GAIN and z_score >= _LEAST_Z and not case.tied_with_baseline:
        return []
    evidence = {"loss": loss, "baseline_loss": baseline, "gain": gain, "standard_errors": z_score}
    figures = f"{case.metric._label} {loss:.4g} against {baseline:.4g}"
    n_independent = case.n_independent or len(scored)
    if n_independent < _UNDECIDED_ROWS and gain >= _UNDECIDED_GAIN:
        rows = f"{len(scored):,} rows"
        if n_independent < len(scored):
            rows += f", which count as {n_independent} by their groups, copies or times,"
        message = f"The model is ahead of a constant ({figures}), but on {rows} that may be luck."
        return [Finding("too-little-data", "critical", message, size.REMEDY, evidence=evidence)]
    verb = "is not measurably better" if gain > 0 else "is no better"
    return [
        Finding(
            "no-better-than-baseline",
            "critical",
            f"On rows it did not learn from, the model {verb} than a constant ({figures}).",
            "Check that the target is the right column and is aligned with its rows; then look for "
            "columns that bear on it.",
            evidence=evidence,
            loss_share=1.0,
        )
    ]


def _standard_errors_ahead(scored: Case) -> float:
    """A paired z test of the losses or, since outliers rob that of power, a test of rank correlation."""
    gains = scored.losses_of(scored.baseline_predictions) - scored.losses
    gains /= max(np.abs(gains).max(), 1e-300)
    error = np.linalg.norm((gains - scored.mean(gains)) * scored.weight) / scored.weight.sum()
    paired = float(scored.mean(gains) / max(error, 1e-9))
    if paired >= _LEAST_Z:
        return paired
    # Less the baseline, so that a difference between folds is not taken for skill.
    moved = scored.predictions - scored.baseline_predictions
    if scored.task.is_regression:
        agreement = correlation(ranks(moved), ranks(scored.target))
    else:
        labels = np.unique(scored.target).astype(np.intp)
        each = [correlation(ranks(moved[:, label]), (scored.target == label) * 1.0) for label in labels]
        agreement = float(np.mean(each))
    return max(paired, 0.8 * agreement * len(scored) ** 0.5)
