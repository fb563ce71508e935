"""Choosing alpha on held-out folds, by a walk along the candidates. Each fit starts from its neighbour's."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassfit.engines.linear.objective import Objective, penalty_unit
from glassfit.engines.linear.penalties.path import alpha_range
from glassfit.engines.linear.problem import LinearProblem, LinearSettings
from glassfit.engines.linear.rows import LinearBlock, LinearRows, block_weight, draws, sample
from glassfit.engines.linear.solvers.iterative import quickest
from glassfit.engines.linear.solvers.newton import Inverse, minimise
from glassfit.engines.linear.solvers.proximal import ProximalSolver
from glassfit.engines.linear.terms import Terms
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.hashing import stream
from glassfit.runtime.progress import out_of_time, report, time_left, time_limit, watching

FOLDS = 5
_ENOUGH_HELD_OUT = 3000
_MOST_SEARCH_ROWS = 100_000  # the best alpha, a prior, hardly depends on the number of rows
_SEARCH_ROUNDING = 1.0  # of a kink, so that each fit can start from its neighbour's
_STRIDE, _LASSO_STRIDE = 4.0, 2.0
_LOWEST, _HIGHEST = -7, 10  # powers of the stride


class PenaltySearch(NamedTuple):
    alpha: float
    method: str
    candidates: list[float]
    losses: list[float]


def is_held_out(block: LinearBlock, key: int, fold: int, common: Flags | None, wanted: bool) -> Flags:
    folds = block.groups % FOLDS if len(block.groups) else np.floor(draws(block, key) * FOLDS)
    held: Flags = folds == fold
    if common is not None:
        held &= common[block.target.astype(np.intp)]
    return held if wanted else ~held


class _PenaltyFold:
    """One split of the rows, which remembers its fits as starting points for the next."""

    def __init__(
        self, objective: Objective, kept: LinearRows, held: LinearRows, problem: LinearProblem
    ) -> None:
        self.weight = held.total(block_weight)
        self._kept = replace(objective, loss=problem.rounded(_SEARCH_ROUNDING).loss).on(kept)
        self._proximal = ProximalSolver()
        if objective.l1_ratio:
            self._kept = quickest(problem, self._kept)
        self._held = replace(objective, rows=held, total=1.0)
        self._start, self._problem = problem.constant_fit(), problem
        self._fits: dict[int, tuple[Floats, Inverse | None]] = {}

    def loss(self, power: int, alpha: float) -> float:
        near = min(self._fits, key=lambda other: abs(other - power), default=power)
        start, inverse = self._fits.get(near, (self._start, None))
        objective = replace(self._kept, alpha=alpha * self._kept.terms.total / self._kept.total)
        tol = 0.03 / self._kept.total**0.75 * self._problem.target.slope
        if objective.l1_ratio:
            tol = min(tol, 0.02 * float(objective.lasso.max()))
            descent = self._proximal.minimise(objective, start, tol=tol, max_iter=60)
        else:
            relative = self._problem.has_classes
            descent = minimise(objective, start, tol=tol, max_iter=60, relative=relative, inverse=inverse)
        self._fits[power] = descent.point.parameters, descent.inverse
        return self._held.at(descent.point.parameters).loss


def _folds(problem: LinearProblem, objective: Objective, seed: int) -> list[_PenaltyFold]:
    """As many of the folds as it takes to hold out enough rows. A class of few rows is never held out."""
    rows, key = sample(objective.rows, _MOST_SEARCH_ROWS, "search"), stream(seed, "folds")
    folds, held_out, common = [], 0, problem.target.totals >= FOLDS if problem.has_classes else None
    for fold in range(FOLDS):
        held = rows.where(is_held_out, key, fold, common, True)
        if 0 < held.n_rows < rows.n_rows:
            kept = rows.where(is_held_out, key, fold, common, False)
            folds.append(_PenaltyFold(objective, kept, held, problem))
            held_out += held.n_rows * (problem.loss.link != "log")  # rare, large amounts need every fold
        if held_out >= _ENOUGH_HELD_OUT or (len(folds) >= 2 and held_out >= _ENOUGH_HELD_OUT / 4):
            break
    return folds


def _first_power(terms: Terms) -> int:
    """Among thousands of terms each must be smaller, for their sum to stay of a likely size."""
    used = terms.penalty_roots > 0
    if not terms.is_too_wide or not used.any():
        return 0
    variance = ((terms.magnitudes[used] / terms.penalty_roots[used]) ** 2).sum()
    return round(float(np.log(np.clip(variance, 1e-30, np.count_nonzero(used))) / np.log(_STRIDE))) - 2


def _walk_downhill(loss: Callable[[int], float], first: int) -> None:
    best, step = first + 1, -1 if loss(first + 1) > loss(first) else 1
    while (
        _LOWEST < best - first < _HIGHEST
        and not out_of_time()
        and loss(best + step) < loss(best) * (1 - 1e-4)
    ):
        best += step


def _walk_from_zeros(loss: Callable[[int], float], n_strides: int) -> None:
    """Down from the penalty that leaves only zeros, until the loss has clearly turned.

    Past `n_strides` it goes on only while that pays.
    """
    least, n_worse = loss(0), 0
    for power in range(-1, -n_strides - 20, -1):
        if n_worse == 2 or out_of_time():
            return
        is_worse = loss(power) > least * (1 + 1e-3 if -power < n_strides else 1 - 1e-3)
        least, n_worse = min(least, loss(power)), n_worse + 1 if is_worse else 0


def search_by_folds(problem: LinearProblem, objective: Objective, settings: LinearSettings) -> PenaltySearch:
    """Walk in strides, then take the lowest point of a parabola through the best.

    Without an L1 part it starts at 4 times the dispersion: a prior under which a coefficient is about a half.
    """
    folds, stride = _folds(problem, objective, settings.seed), _STRIDE
    unit = default = problem.target.dispersion / penalty_unit(problem.loss, problem.terms) or 1.0
    if objective.l1_ratio:
        (unit, default), stride = alpha_range(problem, objective), _LASSO_STRIDE
    if not folds:
        return PenaltySearch(default, "default, as there are too few rows to hold any out", [], [])
    losses: dict[int, float] = {}

    def loss(power: int) -> float:
        if power not in losses:
            report("Choosing the penalty", len(losses), len(losses) + 2)
            with watching(None), time_limit(time_left() / 4):  # the fit itself needs most of the time
                total = sum(fold.loss(power, unit * stride**power) for fold in folds)
            losses[power] = total / sum(fold.weight for fold in folds)
        return losses[power]

    if objective.l1_ratio:
        _walk_from_zeros(loss, round(np.log(unit / default) / np.log(stride)))
    else:
        _walk_downhill(loss, _first_power(problem.terms))
    best, shift = min(losses, key=losses.__getitem__), 0.0
    if best - 1 in losses and best + 1 in losses:
        below, above = losses[best - 1] - losses[best], losses[best + 1] - losses[best]
        shift = (below - above) / (2 * (below + above) or 1.0)
    method = f"{len(folds)} of {FOLDS} held-out folds" + (" of whole groups" if settings.grouped else "")
    powers = sorted(losses)
    alpha = float(f"{unit * stride ** (best + shift):.2g}")
    return PenaltySearch(
        alpha, method, [unit * stride**power for power in powers], [losses[power] for power in powers]
    )
