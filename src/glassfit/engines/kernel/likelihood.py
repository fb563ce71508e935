"""A Gaussian process's marginal likelihood, and the hyperparameters that maximise it.

The targets are taken as normal with covariance C = amplitude K + noise / weight. Then
log p(y) = -(y'C^-1 y + log |C| + n log 2 pi) / 2, whose slope by a parameter is tr((a a' - C^-1) dC) / 2
with a = C^-1 y.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from glassfit.engines.kernel import algebra
from glassfit.engines.kernel.ridge.held_out import find_duplicates
from glassfit.engines.kernel.rows import Batch
from glassfit.kernels import Kernel
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.threads import map_tasks

NUGGET = 1e-10  # of the signal's variance, always on the diagonal, so that C can be factorised
_SCAN_ROWS, _SCAN_POWERS, _SCAN_RATIOS = 256, range(-4, 13, 2), np.logspace(-8, 4, 25)
_FEW_ROWS = 20
_LOG_STEP = 1e-5  # on a logarithm, for the kernel's slope by central differences
_LOG_RANGE = math.log(1e5)  # how far a parameter may move from its start
_LEAST_NOISE, _LEAST_SIGNAL = 1e-10, 1e-2  # shares of the variance; with less signal the gradient vanishes
_OPTIONS = {"maxiter": 100, "gtol": 1e-7, "ftol": 1e-11, "maxls": 8}


class Hyperparameters(NamedTuple):
    kernel: Kernel
    amplitude: float
    noise: float


class LikelihoodHistory(NamedTuple):
    """The hyperparameters and log likelihood after each step, from the start."""

    steps: list[tuple[Hyperparameters, float]]
    n_rows: int
    stop_reason: str


def distinct_rows(sample: Batch) -> Batch:
    """Exact copies merged into weights. As separate rows they would drive the noise to zero."""
    first, group = find_duplicates(sample.features, sample.targets)
    merged = sample.take(first)._replace(weight=np.bincount(group, sample.weight).astype(np.float64))
    return merged.take(np.lexsort([*merged.features.T, merged.targets[:, 0]]))  # whatever order they came in


def log_likelihood(factor: Floats, targets: Floats, coef: Floats) -> float:
    fit, volume = float(targets[:, 0] @ coef[:, 0]), 2 * float(np.log(factor.diagonal()).sum())
    return -(fit + volume + len(factor) * math.log(2 * math.pi)) / 2


@dataclass(frozen=True)
class MarginalLikelihood:
    """The likelihood of a sample, over logarithms of (noise, amplitude, the kernel's scales).

    A given `noise` is held fixed, and so is the kernel unless `tune_kernel` is set.
    """

    sample: Batch
    kernel: Kernel
    noise: float | None
    tune_kernel: bool
    n_threads: int

    @property
    def _variance(self) -> float:
        return float(np.mean(self.sample.targets**2)) or 1.0

    @cached_property
    def _typical_weight(self) -> float:
        """The median weight; or 1 for so few distinct rows that noise cannot be told from signal."""
        weight = self.sample.weight
        return max(1.0, float(np.median(weight))) if len(weight) >= _FEW_ROWS else 1.0

    @property
    def _noise_range(self) -> tuple[float, float]:
        """A typical row's noise cannot exceed the target's whole variance."""
        if self.noise is not None:
            return self.noise, self.noise
        return _LEAST_NOISE * self._variance, self._typical_weight * self._variance

    def _gram(self, kernel: Kernel, features: Floats) -> Floats:
        return kernel._matrix(features, features, self.n_threads)

    def _unpack(self, logs: Floats) -> Hyperparameters:
        noise, amplitude, *scales = np.exp(logs).tolist()
        kernel = self.kernel._rescaled(iter(scales)) if self.tune_kernel else self.kernel
        return Hyperparameters(kernel, amplitude, noise if self.noise is None else self.noise)

    def loss_and_gradient(self, logs: Floats) -> tuple[float, Floats]:
        """The negative log likelihood per row, and its gradient."""
        (kernel, amplitude, noise), sample = self._unpack(logs), self.sample
        signal = self._gram(kernel, sample.features)
        signal *= amplitude
        np.fill_diagonal(signal, signal.diagonal() + NUGGET * signal.diagonal().mean())
        try:
            factor = algebra.cholesky(signal + np.diag(noise / sample.weight), self.n_threads)
        except np.linalg.LinAlgError:
            return 1e30, np.zeros(len(logs))
        coef = algebra.solve_factored(factor, sample.targets)
        half = lapack.dpotri(factor.T)[0]
        by_covariance = coef * coef.T - half - np.triu(half, 1).T
        gradient = np.zeros(len(logs))
        gradient[:2] = by_covariance.diagonal() @ (noise / sample.weight), np.vdot(by_covariance, signal)
        for at in range(2, len(logs) if self.tune_kernel else 0):
            shift = _LOG_STEP * (np.arange(len(logs)) == at)
            above = self._gram(self._unpack(logs + shift).kernel, sample.features)
            below = self._gram(self._unpack(logs - shift).kernel, sample.features)
            gradient[at] = amplitude * np.vdot(by_covariance, above - below) / (2 * _LOG_STEP)
        return -log_likelihood(factor, sample.targets, coef) / len(coef), -gradient / (2 * len(coef))

    def _grid_search(self, n_rows: int) -> Hyperparameters:
        """The best of a coarse grid. From a poor start, L-BFGS finds the local optimum where all is noise."""
        sample = self.sample.take(np.argsort(uniforms(stream(0, "scan"), len(self.sample.weight)))[:n_rows])
        has_width = self.tune_kernel and self.kernel._narrowed(2.0)._scales != self.kernel._scales
        powers = sorted(_SCAN_POWERS, key=abs) if has_width else [0]
        found = map_tasks(
            lambda power: self._best_variances(self.kernel._narrowed(2.0**power), sample),
            powers,
            self.n_threads,
        )
        return min(found, key=lambda entry: entry[0])[1]

    def _best_variances(self, kernel: Kernel, sample: Batch) -> tuple[float, Hyperparameters]:
        """The likeliest amplitude and noise for one kernel, all from one eigendecomposition."""
        gram, root = kernel._matrix(sample.features, sample.features), np.sqrt(sample.weight)
        size = float(gram.diagonal().mean()) or 1.0
        values, vectors = algebra.eigen(root[:, None] * gram * root)
        squares, found = (vectors.T @ (root * sample.targets[:, 0])) ** 2, []
        for ratio in (size * self._typical_weight * _SCAN_RATIOS).tolist():
            likeliest = max(float(np.mean(squares / (values + ratio))), _LEAST_SIGNAL * self._variance / size)
            amplitude = likeliest if self.tune_kernel else 1.0
            noise = float(np.clip(amplitude * ratio, *self._noise_range))
            variances = amplitude * (values + NUGGET * size) + noise
            cost = round(float(np.sum(squares / variances + np.log(variances))), 6)
            found.append((cost, Hyperparameters(kernel, amplitude, noise)))
        return min(found, key=lambda entry: entry[0])

    def _start(self) -> Hyperparameters:
        """Scan a few rows, and all of them if a few show little but noise."""
        n = len(self.sample.weight)
        if not self.tune_kernel and self.noise is not None:
            return Hyperparameters(self.kernel, 1.0, self.noise)
        start = self._grid_search(_SCAN_ROWS)
        noisy = start.noise > 0.8 * self._typical_weight * self._variance
        return self._grid_search(n) if n > _SCAN_ROWS and noisy else start

    def maximise(self) -> LikelihoodHistory:
        start, n = self._start(), len(self.sample.weight)
        logs = np.log([start.noise or 1.0, start.amplitude, *start.kernel._scales])
        steps = [(self._unpack(logs), -n * self.loss_and_gradient(logs)[0])]
        if not self.tune_kernel and self.noise is not None:
            return LikelihoodHistory(steps, n, "solved")

        def record(intermediate_result: Any) -> None:
            steps.append((self._unpack(intermediate_result.x), -n * float(intermediate_result.fun)))
            progress.report("Marginal likelihood", len(steps), max(20, len(steps) + 1))
            if progress.out_of_time():
                raise StopIteration

        bounds = logs[:, None] + _LOG_RANGE * self.tune_kernel * np.array([-1.0, 1.0])
        bounds[0] = np.log(self._noise_range) if self.noise is None else logs[0]
        minimize(
            self.loss_and_gradient,
            logs,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            callback=record,
            options=_OPTIONS,
        )
        if progress.out_of_time():
            return LikelihoodHistory(steps, n, "time_limit")
        return LikelihoodHistory(steps, n, "max_iter" if len(steps) > _OPTIONS["maxiter"] else "converged")
