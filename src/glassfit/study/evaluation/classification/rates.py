"""Metrics of the decisions made: at the policy's threshold, and without the rows that it sends to review.

With two classes, precision, recall and F1 are those of the positive one. With more, each is the plain mean
over the classes that occur (scikit-learn's macro average).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.study.evaluation.held_out import HeldOut

_LEFT_OUT = -1


class Rates(NamedTuple):
    """A metric that is the mean, over separate groups of rows, of each group's share of right decisions.

    A group without rows scores 0. `scale` turns the mean into the metric, where they differ.
    """

    group: Ints
    n_groups: int
    right: Flags
    scale: Callable[[float], float] = float

    def losses(self, held: HeldOut) -> Floats:
        """Pseudo-values of 1 less the mean."""
        inside = self.group != _LEFT_OUT
        if not inside.any():
            return np.full(len(inside), np.nan)
        group, weight, right = self.group[inside], held.weight[inside], self.right[inside]
        totals = np.bincount(group, weight, self.n_groups)
        shares = np.bincount(group, weight * right, self.n_groups) / np.where(totals > 0, totals, 1)
        losses = np.full(len(inside), 1 - shares.mean())
        losses[inside] += (shares[group] - right) / totals[group] * held.weight.sum() / self.n_groups
        return losses


def counted_decisions(held: HeldOut, probabilities: Floats) -> tuple[Ints, Flags]:
    """Each row's class, and whether it counts.

    A leaderboard needs a score even of a constant that sends every row to review, so then all rows count.
    """
    decided, reviewed = held.decide(probabilities)
    return decided, ~reviewed | reviewed.all()


def _judged_classes(held: HeldOut, counted: Flags) -> Ints:
    return np.unique(held.labels[counted]) if held.positive is None else np.array([held.positive])


def _grouped(by: Ints, classes: Ints, counted: Flags, right: Flags) -> Rates:
    group = np.where(counted & np.isin(by, classes), classes.searchsorted(by), _LEFT_OUT)
    return Rates(group, len(classes), right)


def accuracy(held: HeldOut, probabilities: Floats) -> Rates:
    decided, counted = counted_decisions(held, probabilities)
    return Rates(np.where(counted, 0, _LEFT_OUT), 1, decided == held.labels)


def balanced_accuracy(held: HeldOut, probabilities: Floats) -> Rates:
    decided, counted = counted_decisions(held, probabilities)
    return _grouped(held.labels, np.unique(held.labels[counted]), counted, decided == held.labels)


def precision(held: HeldOut, probabilities: Floats) -> Rates:
    decided, counted = counted_decisions(held, probabilities)
    return _grouped(decided, _judged_classes(held, counted), counted, decided == held.labels)


def recall(held: HeldOut, probabilities: Floats) -> Rates:
    decided, counted = counted_decisions(held, probabilities)
    return _grouped(held.labels, _judged_classes(held, counted), counted, decided == held.labels)


def f1(held: HeldOut, probabilities: Floats) -> Rates | None:
    """F1 is 2J / (1 + J), for the share J of right decisions among rows that are or are called positive."""
    if held.positive is None:
        return None
    decided, counted = counted_decisions(held, probabilities)
    involved = counted & ((decided == held.positive) | (held.labels == held.positive))
    return Rates(np.where(involved, 0, _LEFT_OUT), 1, decided == held.labels, lambda j: 2 * j / (1 + j))


def f1_losses(held: HeldOut, probabilities: Floats) -> Floats:
    """Pseudo-values of 1 - F1. A row bears on two classes: its own, and the one decided."""
    if held.positive is not None and held.positive not in held.labels:
        return np.full(len(held.y), np.nan)
    decided, counted = counted_decisions(held, probabilities)
    actual, n_classes, classes = held.labels, probabilities.shape[1], _judged_classes(held, counted)
    weight, right = held.weight * counted, decided == actual
    sizes = np.bincount(actual, weight, n_classes) + np.bincount(decided, weight, n_classes)
    sizes[sizes == 0] = 1
    scores = 2 * np.bincount(actual, weight * right, n_classes) / sizes
    leverage = np.isin(np.arange(n_classes), classes) / sizes * held.weight.sum() / len(classes)
    influence = sum((scores[side] - right) * leverage[side] for side in (actual, decided))
    return np.asarray(1 - scores[classes].mean() + counted * influence)
