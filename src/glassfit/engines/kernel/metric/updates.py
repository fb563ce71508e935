"""From a trial's gradients to the next metric."""

from dataclasses import replace

import numpy as np

from glassfit.engines.kernel import algebra
from glassfit.engines.kernel.metric.trial import Sample, Trial
from glassfit.kernels.learned import EUCLIDEAN, MANHATTAN, DistanceMetric
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.hashing import permutations, stream

_MEAN_DISTANCE = {EUCLIDEAN: 0.5, MANHATTAN: 1.0}
_MOST_MIXED_TERMS = 512
_NEGLIGIBLE = 1e-3  # of the distance between rows, for all that is dropped together
_PAIRS = 1000
_STEPS_A_ROUND, _FIRST_RATE, _RATE_DECAY = 4, 0.6, 0.9
_LEAST_BATCH, _LARGEST_BATCH, _BATCH_SHARE = 400, 900, 0.4


def _differences(sample: Sample) -> Floats:
    """Between pairs of rows, which are in random order."""
    return np.diff(sample.scaled[: _PAIRS + 1], axis=0, append=sample.scaled[:1])


def with_usual_width(metric: DistanceMetric, sample: Sample) -> DistanceMetric:
    """The metric stretched to put rows their usual distance apart. A Laplace kernel is not fussy about it."""
    order = 1 if metric.norm == MANHATTAN else 2
    mean = np.linalg.norm(metric.embed(_differences(sample)), order, axis=1).mean()
    return replace(metric, weights=metric.weights * _MEAN_DISTANCE[metric.norm] / mean) if mean else metric


def distance_shares(metric: DistanceMetric, sample: Sample) -> Floats:
    """Each term's share of the distance between rows; if Euclidean, of its square."""
    steps = np.abs(_differences(sample)[:, metric.terms]) * metric.lengths
    shares = np.zeros(sample.scaled.shape[1])
    shares[metric.terms] = (steps if metric.norm == MANHATTAN else steps**2).mean(axis=0)
    return np.asarray(shares / (shares.sum() or 1.0))


def _notable(sizes: Floats) -> Ints:
    order = np.argsort(sizes, kind="stable")
    return np.sort(order[np.cumsum(sizes[order]) >= _NEGLIGIBLE * sizes.sum()])


def outer_product_metric(trial: Trial) -> DistanceMetric:
    """The average outer product of the prediction's gradients (Radhakrishnan et al. 2024).

    Its entries off the diagonal are halved: most are noise, and a table's columns mean something singly.
    """
    gradients, terms = trial.gradients(), trial.metric.terms
    if not gradients.any():
        return trial.metric
    gradients /= np.abs(gradients).max()
    if len(terms) > _MOST_MIXED_TERMS:
        metric = DistanceMetric(EUCLIDEAN, terms, np.linalg.norm(gradients, axis=0))
        return with_usual_width(_pruned(metric, trial.sample), trial.sample)
    product = gradients.T @ gradients
    values, vectors = algebra.eigen(product + np.diag(product.diagonal()))
    directions = vectors * np.sqrt(values)
    kept = _notable((trial.sample.scaled[:, terms] @ directions).var(axis=0))
    return with_usual_width(DistanceMetric(EUCLIDEAN, terms, directions.take(kept, axis=1)), trial.sample)


def _pruned(metric: DistanceMetric, sample: Sample) -> DistanceMetric:
    kept = _notable(distance_shares(metric, sample)[metric.terms])
    return DistanceMetric(metric.norm, metric.terms[kept], metric.weights[kept])


class LikelihoodAscent:
    """Adam on the logs of a Manhattan metric's weights, each step on a fresh batch of rows.

    That kernel has a kink at every training value, so its predictions' gradients are mostly noise. The
    marginal likelihood's gradient is smooth, and settles the width too.
    """

    def __init__(
        self, sample: Sample, start: DistanceMetric, alpha: float, seed: int, n_threads: int
    ) -> None:
        self._sample, self._seed, self._n_threads = sample, seed, n_threads
        self.metric = with_usual_width(
            _pruned(DistanceMetric(MANHATTAN, start.terms, start.lengths), sample), sample
        )
        self.alpha = alpha
        self._mean, self._square = np.zeros((2, len(self.metric.terms)))
        self._n_steps = 0

    def advance(self) -> None:
        for _ in range(_STEPS_A_ROUND):
            progress.stop_if_cancelled()
            self._step()

    def _step(self) -> None:
        n_rows = len(self._sample.weight)
        size = int(np.clip(_BATCH_SHARE * n_rows, _LEAST_BATCH, _LARGEST_BATCH))
        [order] = permutations(stream(self._seed, "metric batch", self._n_steps), 1, n_rows)
        trial = Trial(self._sample.take(order[:size]), self.metric, self.alpha, self._n_threads)
        slopes, alpha = trial.likelihood_slopes()
        self.alpha = (self.alpha * alpha) ** 0.5  # one batch is a noisy guide
        rate, self._n_steps = _FIRST_RATE * _RATE_DECAY**self._n_steps, self._n_steps + 1
        self._mean += (slopes - self._mean) / min(self._n_steps, 2)
        self._square += (slopes**2 - self._square) / min(self._n_steps, 5)
        # The 1 keeps a weight still while the likelihood barely depends on it.
        moves = rate * self._mean / (np.sqrt(self._square) + 1)
        self.metric = replace(self.metric, weights=self.metric.weights * np.exp(moves))
