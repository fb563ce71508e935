"""Choosing alpha for ridge, where one eigendecomposition gives every candidate's leave-one-out error."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from glassfit.engines.linear import products
from glassfit.engines.linear.penalties.folds import FOLDS, PenaltySearch, is_held_out
from glassfit.engines.linear.problem import LinearProblem, LinearSettings
from glassfit.engines.linear.rows import LinearBlock
from glassfit.engines.linear.solvers.factors import Spectrum, gram_of, qr_factor
from glassfit.engines.linear.terms import Terms
from glassfit.engines.ridge_penalty import choose_alpha, likeliest_alpha, paired_evidence
from glassfit.runtime.arrays import Floats

_LEAVE_ONE_OUT_CELLS = 10**7


def _candidates(terms: Terms) -> Floats:
    """Four a decade, from a penalty that does nothing to one that leaves nothing."""
    used = terms.penalty_roots > 0
    logs = 2 * np.log10(terms.magnitudes[used] / terms.penalty_roots[used]) if used.any() else np.zeros(1)
    logs = logs.clip(-100, 100)
    low, high = min(logs.min(), 0.0) - 5, logs.max() + np.log10(terms.total) + 2
    return 10 ** (np.arange(np.floor(4 * low), np.ceil(4 * high) + 1) / 4)


def _directions(terms: Terms, matrix: Floats, is_factor: bool = False) -> Spectrum:
    """`matrix` is the terms' Gram matrix, or a factor of it."""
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
    return Spectrum(np.maximum(values, 0.0), directions)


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
    for piece in block.pieces(max(256, 2**17 // terms.size)):
        along = products.scores(piece, terms, path.directions)
        residuals = (piece.target - path.centre) / path.scale - coef @ along
        leverages = path.inverses @ np.square(along, out=along) + terms.intercept / terms.total
        leverages *= np.minimum(piece.weight, piece.unit_weight)
        yield (residuals / np.maximum(1 - leverages, 1e-12)) ** 2, leverages, piece.weight


def _block_errors(block: LinearBlock, path: _RidgePath) -> Any:
    return sum(errors @ weight for errors, _, weight in _left_out(block, path))


def _block_evidence(block: LinearBlock, path: _RidgePath) -> Any:
    return sum(paired_evidence(*piece) for piece in _left_out(block, path))


def search_ridge(
    problem: LinearProblem, gram: Floats | None, spectrum: Spectrum | None, settings: LinearSettings
) -> PenaltySearch:
    rows, terms, scale = problem.rows, problem.terms, problem.target.scale
    alphas, centre = _candidates(terms), float(problem.constant_fit()[0, 0])
    if gram is None:
        values, directions = spectrum or _directions(terms, qr_factor(rows, terms), is_factor=True)
        sums = rows.total(_block_target_sums, terms, centre, scale)
    else:
        (values, directions), sums = _directions(terms, gram[:-1, :-1]), gram[:, -1]
    projections, inverses = directions @ sums[:-1], 1 / (values + alphas[:, None])
    path = _RidgePath(terms, directions, projections, inverses, centre, scale)
    is_short = rows.n_rows < terms.size or terms.total < 50 * terms.size
    if settings.grouped:
        method, errors = "cross-validation on whole groups", _group_errors(problem, gram, alphas, centre)
    elif is_short or rows.n_rows * terms.size <= _LEAVE_ONE_OUT_CELLS:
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
