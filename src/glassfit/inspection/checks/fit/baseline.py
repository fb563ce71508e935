"""No better than the baseline: on rows it did not learn from, a constant does as well as the model."""

import numpy as np

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.data import size
from glassfit.inspection.checks.grouping import correlation, ranks
from glassfit.runtime.arrays import Floats
from glassfit.runtime.keywords import keyword
from glassfit.trace.finding import Finding

_LEAST_GAIN = 0.002
_LEAST_Z = 2.6  # standard errors: more than two, since the model was the best of several
_UNDECIDED_ROWS, _UNDECIDED_GAIN = 100, 0.1
HEAVY_TAIL = 0.25  # for `tail_share`, which is 0.08 of a normal target
_FAR_BEHIND = 1.5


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
    if tail_hides_signal(scored):
        return [_heavy_tail(scored, figures, evidence)]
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


def tail_share(constant_losses: Floats) -> float:
    """The share of a constant's loss that the worst 1% of the rows make, or the worst three."""
    few = min(max(3, len(constant_losses) // 100), len(constant_losses))
    return float(np.partition(constant_losses, -few)[-few:].sum() / max(constant_losses.sum(), 1e-300))


def rank_agreement(target: Floats, predicted: Floats) -> float:
    """Spearman's correlation."""
    return correlation(ranks(predicted), ranks(target))


def surely_ranks(target: Floats, moved: Floats, n_independent: int) -> bool:
    """`moved` is the predictions less the constant. A fit that has barely left it does not count."""
    typical_spread = np.median(np.abs(target - np.median(target)))
    has_moved = np.abs(moved).mean() > 0.1 * typical_spread
    return bool(has_moved and rank_agreement(target, moved) * n_independent**0.5 >= _LEAST_Z)


def tail_hides_signal(scored: Case) -> bool:
    """Whether the model surely ranks the rows, though the loss cannot show it for the target's long tail."""
    if scored.task.is_classification:
        return False
    target, constant = scored.target, scored.baseline_predictions
    if scored.transform is None:
        is_heavy = tail_share(scored.losses_of(constant) * scored.weight) >= HEAVY_TAIL
        if not is_heavy or scored.loss > _FAR_BEHIND * scored.baseline_loss:
            return False
    else:  # the model was fitted on another scale, and must be ahead on that one
        fitted = scored.on_fitted_scale(target)
        errors = fitted - scored.on_fitted_scale(scored.middle)
        if not scored.mean(errors**2) < scored.mean((fitted - scored.mean(fitted)) ** 2):
            return False
    return surely_ranks(
        target, scored.task.middle(scored.predictions - constant), scored.n_independent or len(scored)
    )


def _heavy_tail(scored: Case, figures: str, evidence: dict[str, float]) -> Finding:
    share = tail_share(scored.losses_of(scored.baseline_predictions) * scored.weight)
    agreement = rank_agreement(
        scored.target, scored.task.middle(scored.predictions - scored.baseline_predictions)
    )
    message = (
        f"The model ranks the rows (rank correlation {agreement:.2f}), but its lead over a constant does not "
        f"show in the loss ({figures}). A few extreme values of {scored.target_name!r} make {share:.0%} of "
        f"the constant's."
    )
    remedy = "Trust its order more than its totals"
    if not scored.is_noisy_by_nature:
        remedy += f". Compare by {keyword('metric', 'mae')}"
    if not scored.is_noisy_by_nature and scored.transform is None and scored.target.min() >= 0:
        remedy += f", and fit the logarithm ({keyword('log_target', True)})"
    evidence = {**evidence, "rank_correlation": agreement, "tail_share": share}
    return Finding("heavy-tailed-target", "warning", message, remedy + ".", (), evidence, share)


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
        agreement = rank_agreement(scored.target, scored.task.middle(moved))
    else:
        labels = np.unique(scored.target).astype(np.intp)
        each = [correlation(ranks(moved[:, label]), (scored.target == label) * 1.0) for label in labels]
        agreement = float(np.mean(each))
    return max(paired, 0.8 * agreement * len(scored) ** 0.5)
