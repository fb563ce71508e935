"""From the scores of each pair of classes to a score or a probability for each class."""

from dataclasses import dataclass

import numpy as np

from glassfit.losses.links import class_probabilities, softmax
from glassfit.runtime.arrays import Floats
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.storable import require, storable

LEAD = 1e-6  # in log odds: how far ahead the winner is put where calibration alone would not have it first


@loop
def _vote(margins: Floats, votes: Floats, sums: Floats) -> None:
    n_classes = votes.shape[1]
    for row in range(len(margins)):
        start = 0
        for first in range(n_classes - 1):
            against = margins[row, start : start + n_classes - 1 - first]
            later_votes, later_sums = votes[row, first + 1 :], sums[row, first + 1 :]
            wins, total = 0, 0.0
            for at in range(len(against)):
                wins, total = wins + (against[at] >= 0), total + against[at]
                later_votes[at] += against[at] < 0
                later_sums[at] -= against[at]
            votes[row, first] += wins
            sums[row, first] += total
            start += len(against)


def class_scores(margins: Floats, n_classes: int) -> Floats:
    """Each class's wins, plus less than a third of a win for the sum of its margins, to break ties."""
    votes, sums = np.zeros((2, len(margins), n_classes))
    _vote(np.ascontiguousarray(margins), votes, sums)
    scores: Floats = votes + sums / (3 * (np.abs(sums) + 1))
    return scores


@storable("PairCalibration")
@dataclass(frozen=True, eq=False)
class PairCalibration:
    """Each pair's log odds are slope * margin + offset.

    A class's probability is in proportion to 1 / (1 + the sum of the odds of each other class against it),
    as Price and others couple them. Where the class that wins the vote would not come first, it is put
    just ahead, so that probabilities never contradict a prediction.
    """

    slopes: Floats
    offsets: Floats

    def __post_init__(self) -> None:
        require(self.slopes.ndim == 1 and self.slopes.shape == self.offsets.shape, "each pair has a sigmoid")
        require(np.isfinite([self.slopes, self.offsets]).all(), "the sigmoids are finite")

    def probabilities(self, margins: Floats, n_classes: int) -> Floats:
        log_odds = self.slopes * margins + self.offsets
        if n_classes == 2:
            margin, log_odds = margins[:, 0], log_odds[:, 0]
            ahead = np.maximum(log_odds, LEAD * (margin + 1))
            behind = np.minimum(log_odds, LEAD * (margin - 1))
            return class_probabilities(np.where(margin > 0, ahead, behind))
        odds, against = np.exp(np.clip(log_odds, -300, 300)), np.ones((len(margins), n_classes))
        for first, own in enumerate(np.split(odds, np.cumsum(np.arange(n_classes - 1, 1, -1)), axis=1)):
            against[:, first] += (1 / own).sum(axis=1)
            against[:, first + 1 :] += own
        logs = -np.log(against)
        winners = np.arange(len(margins)), class_scores(margins, n_classes).argmax(axis=1)
        own, logs[winners] = logs[winners], -np.inf
        logs[winners] = np.maximum(own, logs.max(axis=1) + LEAD)
        return softmax(logs)
