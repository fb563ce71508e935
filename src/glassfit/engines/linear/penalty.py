"""Choosing alpha by cross-validation inside the training rows.

For ridge one eigendecomposition gives every candidate's leave-one-out error. Any other loss walks along
the candidates on held-out folds, starting each fit from its neighbour's.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from glassfit.engines.linear import products
from glassfit.engines.linear.objective import Objective, penalty_unit
from glassfit.engines.linear.problem import LinearProblem, LinearSettings
from glassfit.engines.linear.rows import LinearBlock, LinearRows, block_weight, draws, sample
from glassfit.engines.linear.solvers.factors import gram_of, qr_factor
from glassfit.engines.linear.solvers.newton import Inverse, minimise
from glassfit.engines.linear.terms import Terms
from glassfit.engines.ridge_penalty import choose_alpha, likeliest_alpha, paired_evidence
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.hashing import stream
from glassfit.runtime.progress import out_of_time, report, time_left, time_limit, watching

FOLDS = 5
_LEAVE_ONE_OUT_CELLS = 10**7
_ENOUGH_HELD_OUT = 3000
_MOST_SEARCH_ROWS = 100_000  # the best alpha, a prior, hardly depends on the number of rows
_SEARCH_ROUNDING = 1.0  # of a kink, so that each fit can start from its neighbour's
_STRIDE = 4.0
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


def _candidates(terms: Terms) -> Floats:
    """Four a decade, from a penalty that does nothing to one that leaves nothing."""
    used = terms.penalty_roots > 0
    logs = 2 * np.log10(terms.magnitudes[used] / terms.penalty_roots[used]) if used.any() else np.zeros(1)
    logs = logs.clip(-100, 100)
    low, high = min(logs.min(), 0.0) - 5, logs.max() + np.log10(terms.total) + 2
    return 10 ** (np.arange(np.floor(4 * low), np.ceil(4 * high) + 1) / 4)


def _directions(terms: Terms, matrix: Floats, is_factor: bool = False) -> tuple[Floats, Floats]:
    """Eigenvalues e and rows v such that ridge's inverse is the sum of v'v / (e + alpha).

    `matrix` is the terms' Gram matrix, or a factor of it.
    """
    used = terms.penalty_roots > 0
    roots = terms.penalty_roots[used]
    if is_factor:
        _, singular, vectors = np.linalg.svd(matrix[:, used] / roots, full_matrices=False)
        values = singular**2
    else:
        values, columns = np.linalg.eigh(matrix[np.ix_(used, used)] / roots / roots[:, None])
        vectors = columns.T
    directions = np.zeros((len(values), terms.size))
    directions[:, used] = vectors / roots
    return np.maximum(values, 0.0), directions


def _block_target_sums(block: LinearBlock, terms: Terms, centre: float, scale: float) -> Floats:
    """The last column of `gram_of`."""
    target = (block.target - centre) / scale
    weighted = target * block.weight
    return np.append(products.sums(block, terms, weighted[None]), weighted @ target)


class _RidgePath(NamedTuple):
    """Ridge fits of (target - centre) / scale. `inverses` is 1 / (eigenvalue + alpha), a row an alpha."""

    terms: Terms
    directions: Floats
    projections: Floats
    inverses: Floats
    centre: float
    scale: float


def _left_out(block: LinearBlock, path: _RidgePath) -> Iterator[tuple[Floats, Floats, Floats]]:
    """By pieces: squared leave-one-out errors and leverages, as (alpha, row), and the rows' weights.

    One copy of a row is left out at a time, so that weights equal repeats.
    """
    terms, coef = path.terms, path.inverses * path.projections
    for piece in block.pieces(max(64, 2**17 // terms.size)):
        along = products.scores(piece, terms, path.directions)
        residuals = (piece.target - path.centre) / path.scale - coef @ along
        leverages = path.inverses @ np.square(along, out=along) + terms.intercept / terms.total
        leverages *= np.minimum(piece.weight, piece.unit_weight)
        yield (residuals / np.maximum(1 - leverages, 1e-12)) ** 2, leverages, piece.weight


def _block_errors(block: LinearBlock, path: _RidgePath) -> Any:
    return sum(errors @ weight for errors, _, weight in _left_out(block, path))


def _block_evidence(block: LinearBlock, path: _RidgePath) -> Any:
    return sum(paired_evidence(*piece) for piece in _left_out(block, path))


def search_ridge(problem: LinearProblem, gram: Floats | None, settings: LinearSettings) -> PenaltySearch:
    rows, terms, scale = problem.rows, problem.terms, problem.target.scale
    alphas, centre = _candidates(terms), float(problem.constant_fit()[0, 0])
    if gram is None:
        values, directions = _directions(terms, qr_factor(rows, terms), is_factor=True)
        sums = rows.total(_block_target_sums, terms, centre, scale)
    else:
        (values, directions), sums = _directions(terms, gram[:-1, :-1]), gram[:, -1]
    projections, inverses = directions @ sums[:-1], 1 / (values + alphas[:, None])
    path = _RidgePath(terms, directions, projections, inverses, centre, scale)
    if settings.grouped:
        method, errors = "cross-validation on whole groups", _group_errors(problem, gram, alphas, centre)
    elif gram is None or rows.n_rows * terms.size <= _LEAVE_ONE_OUT_CELLS or terms.total < 50 * terms.size:
        method, errors = "leave-one-out cross-validation", rows.total(_block_errors, path)
    else:
        squares = sums[-1] - (inverses * (2 - values * inverses)) @ projections**2
        mean_leverage = (inverses @ values + terms.intercept) / terms.total
        method, errors = "generalised cross-validation", np.maximum(squares, 0.0) / (1 - mean_leverage) ** 2

    def evidence(pair: list[int]) -> Any:
        return rows.total(_block_evidence, path._replace(inverses=inverses[pair]))

    losses = errors / terms.total * scale * scale
    likeliest = likeliest_alpha(alphas, values, projections**2, sums[-1], terms.total - terms.intercept)
    best, caveat = choose_alpha(alphas, losses, likeliest, evidence)
    return PenaltySearch(float(alphas[best]), method + caveat, alphas.tolist(), losses.tolist())


def _group_errors(problem: LinearProblem, gram: Floats | None, alphas: Floats, centre: float) -> Floats:
    """A fold's Gram matrix, taken from the whole, gives the fit without it; by itself, the error on it."""
    rows, terms, scale = problem.rows, problem.terms, problem.target.scale
    whole = gram_of(rows, terms, centre, scale) if gram is None else gram
    errors = np.zeros(len(alphas))
    for fold in range(FOLDS):
        held_rows = rows.where(is_held_out, 0, fold, None, True)
        if not 0 < held_rows.n_rows < rows.n_rows:
            continue
        held = gram_of(held_rows, terms, centre, scale)
        kept = whole - held
        means = kept[0] / kept[0, 0] * terms.intercept
        kept -= np.outer(means, kept[0])
        values, directions = _directions(terms, kept[:-1, :-1])
        slopes = (directions @ kept[:-1, -1] / (values + alphas[:, None])) @ directions
        residual = np.column_stack([slopes, np.full(len(alphas), -1.0)])
        residual[:, 0] = -residual @ means
        errors += ((residual @ held) * residual).sum(axis=1)
    return errors


class _PenaltyFold:
    """One split of the rows, which remembers its fits as starting points for the next."""

    def __init__(
        self, objective: Objective, kept: LinearRows, held: LinearRows, problem: LinearProblem
    ) -> None:
        self.weight = held.total(block_weight)
        self._kept = replace(objective, loss=problem.rounded(_SEARCH_ROUNDING).loss).on(kept)
        self._held = replace(objective, rows=held, total=1.0)
        self._start, self._problem = problem.constant_fit(), problem
        self._fits: dict[int, tuple[Floats, Inverse | None]] = {}

    def loss(self, power: int, alpha: float) -> float:
        near = min(self._fits, key=lambda other: abs(other - power), default=power)
        start, inverse = self._fits.get(near, (self._start, None))
        objective = replace(self._kept, alpha=alpha * self._kept.terms.total / self._kept.total)
        tol = 0.03 / self._kept.total**0.75 * self._problem.target.slope
        descent = minimise(
            objective, start, tol=tol, max_iter=60, relative=self._problem.has_classes, inverse=inverse
        )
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


def search_by_folds(problem: LinearProblem, objective: Objective, settings: LinearSettings) -> PenaltySearch:
    """Walk downhill in strides, then take the lowest point of a parabola through the best.

    The walk starts at 4 times the dispersion: a prior under which a coefficient is about a half.
    """
    folds = _folds(problem, objective, settings.seed)
    unit = problem.target.dispersion / penalty_unit(problem.loss, problem.terms) or 1.0
    if not folds:
        return PenaltySearch(unit, "default, as there are too few rows to hold any out", [], [])
    losses: dict[int, float] = {}

    def loss(power: int) -> float:
        if power not in losses:
            report("Choosing the penalty", len(losses), len(losses) + 2)
            with watching(None), time_limit(time_left() / 4):  # the fit itself needs most of the time
                total = sum(fold.loss(power, unit * _STRIDE**power) for fold in folds)
            losses[power] = total / sum(fold.weight for fold in folds)
        return losses[power]

    best, step = 1, -1 if loss(1) > loss(0) else 1
    while _LOWEST < best < _HIGHEST and not out_of_time() and loss(best + step) < loss(best) * (1 - 1e-4):
        best += step
    best, shift = min(losses, key=losses.__getitem__), 0.0
    if best - 1 in losses and best + 1 in losses:
        below, above = losses[best - 1] - losses[best], losses[best + 1] - losses[best]
        shift = (below - above) / (2 * (below + above) or 1.0)
    method = f"{len(folds)} of {FOLDS} held-out folds" + (" of whole groups" if settings.grouped else "")
    powers = sorted(losses)
    alpha = float(f"{unit * _STRIDE ** (best + shift):.2g}")
    return PenaltySearch(
        alpha, method, [unit * _STRIDE**power for power in powers], [losses[power] for power in powers]
    )
