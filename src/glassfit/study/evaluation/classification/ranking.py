"""AUC and average precision: how well the probabilities rank the rows, whatever the threshold.

Each function returns pseudo-values of 1 less the metric, as `metrics.py` describes.
"""

import numpy as np

from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.study.evaluation.held_out import HeldOut


def weights_by_rank(is_class: Flags, scores: Floats, weight: Floats) -> tuple[Floats, Ints, Floats, Floats]:
    """The distinct scores from the top down, each row's place among them, and the weight at each.

    The weight comes in two parts: that of the class's own rows, and that of the others.
    """
    distinct, rank = np.unique(-scores, return_inverse=True)
    members, others = (
        np.bincount(rank, weight * flags).astype(np.float64) for flags in (is_class, ~is_class)
    )
    return -distinct, rank, members, others


def _misranked(is_class: Flags, scores: Floats, weight: Floats) -> Floats:
    """Each row's share of pairs in the wrong order (DeLong et al. 1988)."""
    _, rank, members, others = weights_by_rank(is_class, scores, weight)
    others_above = (others.cumsum() - others / 2) / others.sum()
    members_below = 1 - (members.cumsum() - members / 2) / members.sum()
    loss = members @ others_above / members.sum()
    influence = np.where(
        is_class, (others_above[rank] - loss) / members.sum(), (members_below[rank] - loss) / others.sum()
    )
    return np.asarray(loss + influence * weight.sum())


def auc_losses(held: HeldOut, probabilities: Floats) -> Floats:
    """Ranks mean nothing between folds, whose models differ. Several classes: each against the rest."""
    losses = np.full(len(held.y), np.nan)
    for rows in held.by_fold():
        labels, weight = held.labels[rows], held.weight[rows]
        present = np.unique(labels)
        if len(present) > 1:
            counted = present[1:] if probabilities.shape[1] == 2 else present
            total = sum(_misranked(labels == k, probabilities[rows, k], weight) for k in counted)
            losses[rows] = total / len(counted)
    ranked = ~np.isnan(losses)
    if ranked.any():
        losses[~ranked] = np.average(losses[ranked], weights=held.weight[ranked])
    return losses


def _imprecision(is_class: Flags, scores: Floats, weight: Floats) -> Floats:
    """A row counts twice: by the precision at its own rank, and in the precision at every rank below."""
    _, rank, members, others = weights_by_rank(is_class, scores, weight)
    selected, shares = (members + others).cumsum(), members / members.sum()
    imprecision = others.cumsum() / selected
    loss = shares @ imprecision
    reach, expected = (
        np.cumsum(terms[::-1] / selected[::-1])[::-1] for terms in (shares, shares * imprecision)
    )
    own = is_class * (imprecision[rank] - loss) / members.sum()
    return np.asarray(loss + (own + ~is_class * reach[rank] - expected[rank]) * weight.sum())


def average_precision_losses(held: HeldOut, probabilities: Floats) -> Floats:
    """The folds are pooled, since a fold with few rows of a class overstates it."""
    present = np.unique(held.labels)
    if len(present) < 2:
        return np.full(len(held.y), np.nan)
    counted = present if held.positive is None else [held.positive]
    total = sum(_imprecision(held.labels == k, probabilities[:, k], held.weight) for k in counted)
    return np.asarray(total / len(counted))
