"""Kernel ridge on a small sample under one metric, in float32, and the gradients that improve the metric."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from glassfit.kernels import tiles
from glassfit.kernels.learned import LEAST_NOISE, DistanceMetric
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.lanes import STRIP_BYTES, load_strip, magnitude
from glassfit.runtime.jit.vector import multiply_add, store

_GRADIENT_ROWS, _GRADIENT_OUTPUTS = 600, 12
_SAME_PLACE = 1e-3  # a distance below which the kernel's cusp leaves no direction
_STRIP = STRIP_BYTES // 4


class Sample(NamedTuple):
    """Scaled rows. `counts` is how many independent observations each is: exact copies share one."""

    scaled: Floats
    targets: Floats
    weight: Floats
    counts: Floats

    def take(self, rows: Ints | slice) -> "Sample":
        return Sample(*(column[rows] for column in self))

    def mean_square(self, errors: Floats) -> float:
        return float(np.average((errors**2).mean(axis=1), weights=self.weight))


class Trial:
    """The solution of (K + alpha / weight) coef = targets."""

    def __init__(self, sample: Sample, metric: DistanceMetric, alpha: float, n_threads: int) -> None:
        self.sample, self.metric, self.alpha, self._n_threads = sample, metric, alpha, n_threads
        self._points = metric.embed(sample.scaled)
        self._gram = np.zeros((len(self._points),) * 2, np.float32)  # its lower triangle
        tiles.add_own_gram(metric.form, self._points, 1.0, self._gram, n_threads)
        least, has_failed = LEAST_NOISE, True
        while has_failed:
            self._noise, system = np.clip(alpha / sample.weight, least, 1e12), self._gram.copy()
            np.fill_diagonal(system, 1 + self._noise)
            self._factor, has_failed = lapack.spotrf(system.T, overwrite_a=True)
            least *= 4
        self._coef = lapack.spotrs(self._factor, sample.targets.astype(np.float32))[0]

    @property
    def train_loss(self) -> float:
        return self.sample.mean_square(self._noise[:, None] * self._coef)

    def predict(self, scaled: Floats) -> Floats:
        values = tiles.matrix(
            self.metric.form, self.metric.embed(scaled), self._points, self._n_threads, single=True
        )
        return np.asarray(values @ self._coef, np.float64)

    @cached_property
    def _energy(self) -> float:
        """targets' (K + noise)^-1 targets: the penalised sum of squares, over alpha."""
        return max(float((self._coef * self.sample.targets).sum()), 1e-30)

    def likelier_alpha(self, inverse_diagonal: Floats | None = None) -> float:
        """A step towards the penalty of greatest marginal likelihood (MacKay's fixed point, lengthened)."""
        if inverse_diagonal is None:
            inverse = lapack.strtri(self._factor)[0]
            inverse_diagonal = np.einsum("ij,ij->i", inverse, inverse)
        fitted = max(float(len(self._noise) - self._noise @ inverse_diagonal), 1e-3)  # degrees of freedom
        residual = float(self._noise @ (self._coef**2).sum(axis=1))
        noise = residual / max(self.sample.counts.sum() - fitted, 1e-3)
        signal = max(self._energy - residual, 1e-30) / fitted
        typical = float(self.sample.weight.sum() / self.sample.counts.sum())
        alpha = self.alpha * float(np.clip(noise / signal, 0.6, 1.7)) ** 3
        return float(np.clip(alpha, LEAST_NOISE * typical, 1e3 * typical))

    def gradients(self) -> Floats:
        """Under a Euclidean metric, the prediction's gradient by the metric's terms: a row for each output
        at each of some rows, times the root of that row's weight.
        """
        gram, coef = np.maximum(self._gram[:_GRADIENT_ROWS], self._gram[:, :_GRADIENT_ROWS].T), self._coef
        if coef.shape[1] > _GRADIENT_OUTPUTS:  # random sums of outputs have the same outer product on average
            draws = uniforms(stream(0, "outputs"), coef.shape[1] * _GRADIENT_OUTPUTS)
            coef = coef @ np.sign(draws - 0.5).reshape(-1, _GRADIENT_OUTPUTS).astype(np.float32)
        distances = -np.log(np.maximum(gram, np.float32(1e-30)))
        pulls = (distances > _SAME_PLACE) * gram / np.maximum(distances, np.float32(_SAME_PLACE))
        points = (self._points - self._points.mean(axis=0)).astype(np.float32)
        root = np.sqrt(self.sample.weight[: len(gram), None] / self.sample.weight.max())
        sums = (pulls @ (c[:, None] * points) - (pulls @ c)[:, None] * points[: len(gram)] for c in coef.T)
        embedded = np.concatenate([root * each for each in sums])
        weights = self.metric.weights
        return np.asarray(embedded * weights if weights.ndim == 1 else embedded @ weights.T)

    def likelihood_slopes(self) -> tuple[Floats, float]:
        """Under a Manhattan metric, the slope of twice an output's log marginal likelihood in the log of
        each weight, with the amplitude at its best; and `likelier_alpha`.
        """
        inverse = lapack.spotri(self._factor)[0].T  # its lower triangle
        alpha = self.likelier_alpha(inverse.diagonal())
        inverse -= (self._coef * np.float32(self.sample.counts.sum() / self._energy)) @ self._coef.T
        inverse *= self._gram
        n_rows, n_terms = self._points.shape
        columns = np.zeros((n_terms, n_rows + _STRIP), np.float32)
        columns[:, :n_rows] = self._points.T
        sums, row = np.zeros((n_terms, _STRIP), np.float32), np.zeros(n_rows + _STRIP, np.float32)
        weigh_differences(inverse, columns, row, sums)
        return 2 * sums.sum(axis=1, dtype=np.float64), alpha


@loop
def weigh_differences(pairs: Matrix, columns: Matrix, row: Matrix, sums: Matrix) -> None:
    """The lanes of sums[k] add up pairs[i, j] |columns[k, i] - columns[k, j]| over j < i.

    `row` is scratch, and starts as zeros. It and `columns` have a strip to spare at the end.
    """
    n, width = len(pairs), sums.shape[1]
    for i in range(n):
        for j in range(i):
            row[j] = pairs[i, j]
        for k in range(len(columns)):
            total, own = load_strip(sums, k * width), columns[k, i]
            for j in range(0, i, width):
                difference = magnitude(own - load_strip(columns, k * columns.shape[1] + j))
                total = multiply_add(difference, load_strip(row, j), total)
            store(sums, k * width, total)
