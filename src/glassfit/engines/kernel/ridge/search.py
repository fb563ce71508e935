"""The search for kernel ridge's width and penalty, on a sample of bounded size.

A *trial* factorises the sample's Gram matrix at one width. One eigendecomposition of that factor then
gives the held-out error of every penalty.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glassfit.engines.kernel import algebra
from glassfit.engines.kernel.centres import pivoted_cholesky
from glassfit.engines.kernel.ridge.held_out import HeldOutScores, held_weight, left_out_residuals
from glassfit.engines.kernel.rows import Batch
from glassfit.engines.ridge_penalty import choose_alpha, likeliest_alpha, paired_evidence
from glassfit.kernels import Kernel
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats
from glassfit.runtime.threads import map_tasks

_LEAST_PENALTY, _STEPS_A_DECADE = 1e-6, 3  # the least is relative to the kernel's mean diagonal
_WIDEST, _NARROWEST = -8, 10  # powers of 2 on the default gamma
_LEAST_IMPROVEMENT = 0.998


class KernelTrial(NamedTuple):
    """The best penalty at one width, with its held-out mean squared error and scores.

    `caveat` says why, if another penalty had less error.
    """

    kernel: Kernel
    alpha: float
    error: float
    held_out: HeldOutScores
    caveat: str


@dataclass(frozen=True)
class TuningSample:
    """A sample on which to try kernels. Its validation rows are scored; with none, leave-one-out."""

    sample: Batch
    rank: int
    alpha: float | None
    intercept: bool
    seed: int

    @cached_property
    def held(self) -> Floats | None:
        """For leave-one-out, the weight to hold out with each row."""
        validation = self.sample.validation
        return None if validation.any() and not validation.all() else held_weight(self.sample)

    @property
    def method(self) -> str:
        how = "error on the validation rows among" if self.held is None else "leave-one-out error on"
        return f"it has the least {how} {len(self.sample.weight):,} rows"

    def trial(self, kernel: Kernel, n_threads: int = 1) -> KernelTrial:
        sample, held, alphas = self.sample, self.held, self._alphas(kernel)
        is_scored = sample.validation if held is None else slice(None)
        scored = sample.take(is_scored)
        weight = sample.weight * ~sample.validation if held is None else sample.weight
        pool = sample._replace(weight=weight)
        with progress.watching(None):
            factor, _ = pivoted_cholesky(kernel, pool, self.rank, self.seed, n_threads)
        share = self.intercept / weight.sum()  # the intercept's leverage
        factor, targets = (values - share * (weight @ values) for values in (factor, sample.targets))
        weighted = factor * np.sqrt(weight)[:, None]
        values, axes = algebra.eigen(weighted.T @ weighted)
        projections = axes.T @ (factor.T @ (weight[:, None] * targets))
        shrink = 1 / (values[:, None] + alphas)
        coordinates, scored_targets = factor[is_scored] @ axes, targets[is_scored]
        # Validation rows are not fitted, so they have no leverage.
        leverages = np.zeros((len(alphas), 1)) if held is None else held * (coordinates**2 @ shrink + share).T

        def residuals_at(chosen: slice | list[int]) -> Iterator[Floats]:
            fits = _fits(coordinates, projections, shrink[:, chosen])
            for fitted, leverage in zip(fits, leverages[chosen], strict=True):
                yield left_out_residuals(scored_targets - fitted, leverage)

        errors = np.array([algebra.squared_lengths(residuals) for residuals in residuals_at(slice(None))])
        losses = errors @ scored.weight / (scored.weight.sum() * targets.shape[1])
        squares, n_rows = float(weight @ algebra.squared_lengths(targets)), weight.sum() - self.intercept
        likeliest = likeliest_alpha(alphas, values, algebra.squared_lengths(projections), squares, n_rows)
        best, caveat = choose_alpha(
            alphas,
            losses,
            likeliest,
            lambda pair: paired_evidence(errors[pair], leverages[pair], scored.weight),
        )
        held_out = HeldOutScores(scored.targets - next(residuals_at([best])), scored.targets, scored.weight)
        return KernelTrial(kernel, float(alphas[best]), float(losses[best]), held_out, caveat)

    def _alphas(self, kernel: Kernel) -> Floats:
        """From the largest down, so that a tie goes to the smoother fit."""
        size = float(np.average(kernel._diagonal(self.sample.features), weights=self.sample.weight)) or 1.0
        if self.alpha is not None:
            return np.array([max(self.alpha, 1e-12 * size)])
        decades = np.log10(10 * self.sample.weight.sum() / _LEAST_PENALTY)  # up to where nothing is fitted
        powers = np.arange(int(_STEPS_A_DECADE * decades), -1, -1) / _STEPS_A_DECADE
        return size * _LEAST_PENALTY * 10**powers


def _fits(coordinates: Floats, projections: Floats, shrink: Floats) -> Iterator[Floats]:
    """The fitted values at each penalty; with few outputs, several penalties share one product."""
    step = max(1, 128 // projections.shape[1])
    for first in range(0, shrink.shape[1], step):
        coef = shrink[:, first : first + step, None] * projections[:, None, :]
        yield from np.tensordot(coordinates, coef, 1).transpose(1, 0, 2)


def search_width(tuning: TuningSample, kernel: Kernel, n_threads: int) -> list[KernelTrial]:
    """Walk downhill from the default gamma by factors of 4, then try 2 either side. The best comes first."""
    tried: dict[int, KernelTrial] = {}

    def try_widths(powers: Sequence[int]) -> int:
        progress.report("Searching for the width", len(tried), len(tried) + len(powers) + 2)
        trials = map_tasks(lambda power: tuning.trial(kernel._narrowed(2.0**power)), powers, n_threads)
        tried.update(zip(powers, trials, strict=True))
        return min(tried, key=lambda power: tried[power].error)

    best = try_widths([0, 2, -2, 4])
    while best in (min(tried), max(tried)) and _WIDEST < best < _NARROWEST and not progress.out_of_time():
        step = 2 if best > 0 else -2
        if tried[best].error > _LEAST_IMPROVEMENT * tried[best - step].error:
            break
        best = try_widths([best + step])
    if not progress.out_of_time():
        try_widths([best - 1, best + 1])
    return sorted(tried.values(), key=lambda trial: trial.error)
