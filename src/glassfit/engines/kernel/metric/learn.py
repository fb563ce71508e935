"""Rounds of: fit, take gradients, change the metric; for as long as held-out rows gain by it.

A Euclidean metric finds directions, which may mix columns. A Manhattan metric starts from its weights, and
suits columns that act singly. The kernel is a weighted sum of the two. No step grows with the table.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from glassfit.engines.kernel.metric import updates
from glassfit.engines.kernel.metric.sample import Observations, training_and_validation
from glassfit.engines.kernel.metric.scaling import TermKinds, learn_scaling
from glassfit.engines.kernel.metric.trial import Sample, Trial
from glassfit.engines.kernel.ridge.held_out import HeldOutScores
from glassfit.engines.kernel.rows import KernelRows
from glassfit.kernels.learned import EUCLIDEAN, DistanceMetric, LearnedKernel
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats

_FITTED_ROWS = 1400
_EUCLIDEAN_ROUNDS, _MANHATTAN_ROUNDS = 6, 3
_LEAST_IMPROVEMENT = 0.99
_FIRST_ALPHA = 0.05
_LEAST_SHARE = 0.1  # a metric with less is not worth computing


class Round(NamedTuple):
    """One metric, with the mean squared errors of a fit under it, and its scores for the validation rows."""

    metric: DistanceMetric
    alpha: float
    train_loss: float
    validation_loss: float
    scores: Floats


class LearnedMetric(NamedTuple):
    """`kept` are the rounds whose metrics the kernel has, and `scores` theirs for the `validation` rows.

    With too few rows there are none of those, and nothing is learned.
    """

    kernel: LearnedKernel
    alpha: float
    rounds: list[Round]
    kept: list[Round]
    validation: Observations
    scores: HeldOutScores | None
    was_cut_short: bool


def learn_metric(rows: KernelRows, kinds: TermKinds) -> LearnedMetric:
    parts = training_and_validation(rows)
    scaling = learn_scaling(np.concatenate([part.rows.features for part in parts]), kinds)
    training, validation = (
        Sample(scaling.apply(own.features), own.targets, own.weight, own.weight / unit) for own, unit in parts
    )
    search, can_validate = (
        _Search(training, validation, rows.seed, rows.n_threads),
        len(validation.weight) > 0,
    )
    kept = [search.best_of(search.euclidean_trials(), _EUCLIDEAN_ROUNDS if can_validate else 1)]
    if can_validate and search.has_time():
        kept.append(search.best_of(search.manhattan_trials(kept[0]), _MANHATTAN_ROUNDS))
    kept, shares = _weighed(kept, validation)
    importances = shares @ [updates.distance_shares(each.metric, training) for each in kept]
    kernel = LearnedKernel(scaling, tuple(each.metric for each in kept), shares, importances)
    alpha = float(shares @ [each.alpha for each in kept])
    scores = np.tensordot(shares, [each.scores for each in kept], 1)
    held_out = HeldOutScores(scores, validation.targets, validation.weight) if can_validate else None
    return LearnedMetric(kernel, alpha, search.rounds, kept, parts[1], held_out, search.was_cut_short)


class _Search:
    def __init__(self, training: Sample, validation: Sample, seed: int, n_threads: int) -> None:
        self._training, self._validation, self._seed, self._n_threads = training, validation, seed, n_threads
        self._fitted = training.take(slice(_FITTED_ROWS))
        self.rounds: list[Round] = []
        self.was_cut_short = False

    def has_time(self) -> bool:
        self.was_cut_short = self.was_cut_short or progress.out_of_time()
        return not self.was_cut_short

    def euclidean_trials(self) -> Iterator[tuple[Trial, float]]:
        """Each trial, and the penalty to keep with it. The first gives all terms the same weight."""
        fitted, n_terms = self._fitted, self._fitted.scaled.shape[1]
        metric = updates.with_usual_width(
            DistanceMetric(EUCLIDEAN, np.arange(n_terms), np.ones(n_terms)), fitted
        )
        alpha = _FIRST_ALPHA * float(fitted.weight.sum() / fitted.counts.sum())
        while True:
            trial = Trial(fitted, metric, alpha, self._n_threads)
            yield trial, (alpha := trial.likelier_alpha())
            metric = updates.outer_product_metric(trial)

    def manhattan_trials(self, start: Round) -> Iterator[tuple[Trial, float]]:
        ascent = updates.LikelihoodAscent(
            self._training, start.metric, start.alpha, self._seed, self._n_threads
        )
        while True:
            ascent.advance()
            yield Trial(self._fitted, ascent.metric, ascent.alpha, self._n_threads), ascent.alpha

    def best_of(self, trials: Iterator[tuple[Trial, float]], most: int) -> Round:
        validation, own = self._validation, list[Round]()
        for trial, alpha in islice(trials, most):
            progress.report("Learning the metric", len(self.rounds), _EUCLIDEAN_ROUNDS + _MANHATTAN_ROUNDS)
            scores, loss = validation.targets, np.nan
            if len(scores):
                scores = trial.predict(validation.scaled)
                loss = validation.mean_square(scores - validation.targets)
            own.append(Round(trial.metric, alpha, trial.train_loss, loss, scores))
            self.rounds.append(own[-1])
            has_stalled = len(own) > 1 and loss >= _LEAST_IMPROVEMENT * own[-2].validation_loss
            if has_stalled or len(own) == most or not self.has_time():
                break
        return min(own, key=lambda each: each.validation_loss)


def _weighed(rounds: list[Round], validation: Sample) -> tuple[list[Round], Floats]:
    """Each metric's share: its mean over all shares, weighed by their likelihood on the validation rows.

    So a few rows leave the two nearly even, and many can rule one out.
    """
    if len(rounds) == 1:
        return rounds, np.ones(1)
    first, second = (each.scores - validation.targets for each in rounds)
    grid = np.linspace(0, 1, 41)
    losses = np.array([validation.mean_square(share * first + (1 - share) * second) for share in grid])
    losses += 1e-300
    share = float(np.average(grid, weights=(losses.min() / losses) ** (len(first) / 2)))
    if min(share, 1 - share) < _LEAST_SHARE:
        return [rounds[share < 0.5]], np.ones(1)
    return rounds, np.array([share, 1 - share])
