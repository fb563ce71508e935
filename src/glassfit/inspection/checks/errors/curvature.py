"""Curved residuals: the errors follow a column, or the prediction, so the model has missed a shape."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import chdtrc, rel_entr

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.grouping import Explained, bins, explained, winsorised
from glassfit.runtime.arrays import Floats, Ints
from glassfit.trace.finding import Finding

_NOTABLE, _SERIOUS = 0.04, 0.1  # of the residuals' variance, or of the log loss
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
    test: Callable[[Ints], Explained]
    if case.task.is_regression:
        axes.append(((), sample.middle))
    if case.is_noisy_by_nature:
        n_bins = int(np.clip(np.count_nonzero(sample.target) // 20, 5, 20))
        test, whole = partial(_quasi_likelihood_ratio, sample=sample), "the deviance"
    elif case.task.is_regression:
        residuals = case.residuals(*map(case.on_fitted_scale, (sample.target, sample.predictions)))
        each = [
            winsorised(own)
            for own in sample.metadata.totals(np.nan_to_num(residuals)).reshape(len(sample), -1).T
        ]
        n_bins = int(np.clip(len(sample) // 20, 5, 20))
        test, whole = partial(_most_explained, residuals=each), "their variance"
    else:
        n_bins = int(np.clip(min(sample.target.sum(), (1 - sample.target).sum()) // 10, 5, 20))
        test, whole = partial(_likelihood_ratio, sample=sample), "the log loss"
    if not axes:
        raise NotRun("There is no numeric column for the residuals to follow.")
    results = [(*test(bins(values, n_bins)), names) for names, values in axes]
    found = [(share, names) for share, p, names in results if share >= _NOTABLE and p < 1e-3 / len(axes)]
    if not found:
        return []
    # A column is something to act on, so it is named unless the prediction tells far more.
    share, columns = max(found, key=lambda entry: entry[0] * (2 if entry[1] else 1))
    serious = share >= _SERIOUS and share * scored.loss >= _WORTH_MENDING * scored.baseline_loss
    pattern, remedy = _words(columns[0] if columns else None, case.time)
    return [
        Finding(
            "curved-residuals",
            "warning" if serious else "info",
            f"{pattern}: the pattern makes {share:.0%} of {whole}.",
            remedy,
            columns,
            {"explained": share},
            share,
        )
    ]


def _words(column: str | None, time: str | None) -> tuple[str, str]:
    """Each period is scored by a model that never saw it, so no curve in time could have been learned."""
    if column is None:
        return (
            "The residuals curve along the prediction",
            "Transform the target, or use a more flexible model.",
        )
    if column == time:
        return (
            f"The residuals move together from one period of {column!r} to the next",
            "The level drifts over time. Refit often, or add the target's recent values as columns.",
        )
    return (
        f"The residuals curve along column {column!r}",
        "Add a curve in that column (a square, a logarithm), or use a more flexible model.",
    )


def _most_explained(groups: Ints, residuals: list[Floats]) -> Explained:
    """Each quantile has residuals of its own."""
    share, p_value = max(explained(groups, own) for own in residuals)
    return Explained(share, p_value * len(residuals))


def _quasi_likelihood_ratio(groups: Ints, sample: Case) -> Explained:
    """The share of the deviance that the right factor in each group would save, beyond what chance does."""
    mean, weight = np.maximum(sample.predictions, 1e-100), sample.weight
    expected = sample.metric.hessian(mean, np.log(mean))
    residuals = sample.residuals(sample.target, mean)
    factors = 1 + np.bincount(groups, weight * residuals) / np.maximum(
        np.bincount(groups, weight * expected), 1e-300
    )
    saved = float(weight @ (sample.losses - sample.losses_of(mean * factors[groups])))
    # What one group saves by chance: the dispersion, with these weights.
    chance = float(np.mean((weight * residuals) ** 2 / (weight * expected)))
    n_groups = np.count_nonzero(np.bincount(groups))
    share = (saved - n_groups * chance) / (weight @ sample.losses)
    return Explained(float(np.clip(share, 0, 1)), float(chdtrc(n_groups, max(saved, 0.0) / chance)))


def _likelihood_ratio(groups: Ints, sample: Case) -> Explained:
    """The share of the log loss that the right rate in each group would save, by a G test.

    An analysis of variance would not do: with a rare class, nearly all the variance is in one group.
    """
    weight = sample.weight * sample.weight.sum() / (sample.weight @ sample.weight)  # Kish's effective rows
    saved = 0.0
    for label in (0, 1):
        observed = np.bincount(groups, weight * (sample.target == label))
        expected = np.bincount(groups, weight * sample.predictions[:, label])
        saved += float(rel_entr(observed, np.maximum(expected, 1e-12)).sum())
    n_groups = np.count_nonzero(np.bincount(groups))
    share = (saved - n_groups / 2) / (weight @ sample.losses)
    return Explained(float(np.clip(share, 0, 1)), float(chdtrc(n_groups, 2 * max(saved, 0.0))))
