"""Underfitting: the loss is high on the training rows too. Small experiments tell the causes apart.

The model is fitted to a tiny sample, which anything with enough capacity and a sound loss can
memorise. Flexible trees are fitted to a larger one, to see whether there is any signal to find.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from glassfit.estimators.base import Estimator
from glassfit.estimators.families import BOOSTING
from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.data.duplicates import count_repeats, repeats_by_chance, row_digests
from glassfit.inspection.checks.fit.baseline import tail_hides_signal
from glassfit.inspection.checks.grouping import explained, levels
from glassfit.inspection.checks.refit import loss_on, model_of, predict, refit, train_test_split
from glassfit.trace.finding import Finding, Severity

_HIGH, _VERY_HIGH = 0.5, 0.9  # of the baseline's loss
_TINY_ROWS, _SAMPLE_ROWS = 32, 4000
_MEMORISED = 0.2
_CLEARLY_LOWER = 0.8
_UNREGULARISED: dict[str, Any] = {"min_samples_leaf": 1, "early_stopping": False}
_CAUSES = {
    "labels": (
        "the labels are at fault",
        "Check how the target was recorded and joined to its rows; mend or remove the wrong values.",
    ),
    "loss": (
        "the loss is the wrong one: with the default loss, the same model does far better",
        "Use the default loss, or check that this one is lowest at the right prediction.",
    ),
    "capacity": (
        "the model lacks capacity: flexible trees do far better on the same rows",
        "Penalise less, train for longer, or use a more flexible family such as boosting.",
    ),
    "signal": (
        "the columns carry little signal: flexible trees do no better",
        "Tuning will not help. Check that the labels belong to their rows, and look for better columns.",
    ),
}


def check(case: Case) -> list[Finding]:
    scored = case.scored
    if scored.loss <= _HIGH * scored.baseline_loss or scored.baseline_loss == 0:
        return []
    if case.train_loss is None:
        raise NotRun("It needs the model's loss on its training rows.")
    if case.train_loss <= _HIGH * scored.baseline_loss:
        return []
    model = model_of(case)
    if any(finding.code == "diverged" for finding in model.trace_.findings):
        raise NotRun("The solver diverged, which explains a high loss already.")
    tiny = _tiny_sample(scored.require_rows(2 * _TINY_ROWS))
    evidence: dict[str, Any] = {
        "train_ratio": case.train_loss / scored.baseline_loss,
        "validation_ratio": scored.loss / scored.baseline_loss,
        "tiny_ratio": loss_on(refit(model, tiny, **_UNREGULARISED), tiny) / max(tiny.constant_loss, 1e-300),
    }
    cause, detail, share = _cause(model, scored)
    has_some_skill = min(evidence["train_ratio"], evidence["validation_ratio"]) < _VERY_HIGH
    if cause == "signal" and (has_some_skill or scored.is_noisy_by_nature or tail_hides_signal(scored)):
        return []
    memorises = "can" if evidence["tiny_ratio"] <= _MEMORISED else "cannot"
    explanation, remedy = _CAUSES[cause]
    message = (
        f"The {case.metric._label} is high on training rows and on others ({evidence['train_ratio']:.0%} and "
        f"{evidence['validation_ratio']:.0%} of a constant's), because {explanation}{detail}. "
        f"The model {memorises} memorise a sample of {len(tiny)} rows."
    )
    # With little signal nothing is wrong with the fit. Whether it beats a constant is another check's to say.
    severity: Severity = "info" if cause == "signal" else "warning"
    return [Finding("underfitting", severity, message, remedy, (), {**evidence, "cause": cause}, share)]


def _tiny_sample(case: Case) -> Case:
    """Distinct rows, balanced over the classes, so that a model can fit them all exactly."""
    sample = case.sample(_SAMPLE_ROWS)
    at = np.sort(np.unique(row_digests(sample.values), return_index=True)[1])
    if case.task.is_classification:
        labels = sample.target[at]
        turn = np.empty(len(at))
        for label in np.unique(labels):
            turn[labels == label] = np.arange(np.count_nonzero(labels == label)) // 2
        at = at[np.argsort(turn, kind="stable")]
    return sample.take(at[:_TINY_ROWS])


def _cause(model: Estimator, scored: Case) -> tuple[str, str, float | None]:
    """The cause, the end of a sentence about it, and the share of the loss that it accounts for."""
    if not scored.is_noisy_by_nature and (share := _conflicting_labels(scored)):
        return "labels", f": rows that are alike in every column disagree on {scored.target_name!r}", share
    train, test = train_test_split(scored.sample(_SAMPLE_ROWS), 3)
    if len(train) < _TINY_ROWS or test.loss == 0:
        raise NotRun("Too few of the rows differ from one another.")
    default_loss = type(model)().get_params().get("loss")
    has_own_loss = (
        getattr(model, "loss", None) != default_loss and scored.metric.n_outputs == model._task.loss.n_outputs
    )
    if has_own_loss and (share := _saved_by(refit(model, train, loss=default_loss), test)):
        return "loss", "", share
    if share := _outlying_targets(scored):
        return "labels", f": a few values of {scored.target_name!r} are far from all the others", share
    share = _saved_by(_flexible_trees(train), test)
    return ("capacity", "", share) if share else ("signal", "", None)


def _saved_by(other_model: Estimator, test: Case) -> float:
    """The share of the loss that another model saves, if it is large and significant; or else 0."""
    other = replace(test, predicted=predict(other_model, test))
    gains = (test.losses - other.losses) / test.loss
    is_significant = test.mean(gains) > 2 * gains.std() / len(gains) ** 0.5
    is_large = other.loss < _CLEARLY_LOWER * min(test.loss, test.baseline_loss)
    return test.mean(gains) if is_significant and is_large else 0.0


def _flexible_trees(train: Case) -> Estimator:
    settings: dict[str, Any] = {"preset": "plain", "n_estimators": 60, "learning_rate": 0.15}
    settings |= {"max_leaf_nodes": 12, "min_samples_leaf": int(np.clip(len(train) // 30, 3, 20))}
    loss = train.task.loss if train.lacks_probabilities else train.metric
    return refit(BOOSTING.default_estimator(train.task, len(train)), train, loss=loss, **settings)


def _conflicting_labels(scored: Case) -> float:
    """The share of the loss on rows with equal features and different targets, if chance makes fewer."""
    digests = row_digests(scored.values)
    repeats = count_repeats(digests)
    if repeats < 0.2 * len(scored) or repeats < 3 * repeats_by_chance(scored, None):
        return 0.0
    copies = levels(digests)
    paired = np.bincount(copies)[copies] > 1
    target = scored.target if scored.task.is_regression else (scored.target == scored.target[0]) * 1.0
    if np.ptp(target[paired]) == 0 or explained(copies[paired], target[paired]).share > _HIGH:
        return 0.0
    return scored.share_of_loss(paired)


def _outlying_targets(scored: Case) -> float:
    """The share of the loss on targets far outside the rest, if it is most of the loss."""
    if scored.task.is_classification or scored.is_noisy_by_nature:
        return 0.0
    low, high = np.quantile(scored.target, [0.05, 0.95])
    distances = np.abs(scored.target - (low + high) / 2)
    is_outlier = distances > 5 * (high - low)
    share = scored.share_of_loss(is_outlier)
    if high == low or share < _HIGH:
        return 0.0
    # A long tail thins out by degrees; wrong values stand apart from it.
    stands_apart = np.median(distances[is_outlier]) > 5 * distances[~is_outlier].max()
    return share if stands_apart else 0.0
