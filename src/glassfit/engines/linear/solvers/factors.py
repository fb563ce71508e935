"""A factor F of the Gram matrix, F'F = Z'WZ, and from it the rank and a way to solve.

The fast route is Cholesky's on the Gram matrix, which squares the condition number. The stable one is
QR by blocks of rows (TSQR). Either only has to be roughly right: refinement supplies the digits.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from glassfit.engines.linear import products
from glassfit.engines.linear.rows import LinearBlock, LinearRows
from glassfit.engines.linear.terms import EPSILON, Terms
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.limits import require_memory

# The least Cholesky pivot (the share of a term's variance unexplained by the others) that is trusted.
# Standard errors are not refined, so a fit that has them needs more.
_TRUSTED_PIVOT, _TRUSTED_PENALISED_PIVOT = 1e-7, 1e-11
MANY_ROWS = 300  # below it QR, the surest route, is quick enough
_CLEAR_DIRECTION, _NO_DIRECTION = 1e-5, 1e-11  # singular values, as shares of the largest


class Factors(NamedTuple):
    """`root @ root.T` inverts the penalised Gram matrix, on the directions that the data determine.

    `basis` spans those directions, or is `None` if they are all. `dependent` marks each parameter
    whose term is constant or takes part in a linear dependence.
    """

    method: str
    reason: str
    root: Floats
    basis: Floats | None
    condition: float
    dependent: Flags

    @property
    def rank(self) -> int:
        return int(self.root.shape[1])

    @property
    def contraction(self) -> float:
        """About the share of an error that is left after one step of refinement."""
        return float(EPSILON * self.condition ** (1 if self.method == "qr" else 2))


def _block_gram(block: LinearBlock, terms: Terms, centre: float, scale: float) -> Floats:
    return products.raw_gram(block, terms, block.weight, (block.target - centre) / scale)


def gram_of(rows: LinearRows, terms: Terms, centre: float = 0.0, scale: float = 1.0) -> Floats:
    """The Gram matrix of the working terms, with `(target - centre) / scale` as a last column."""
    require_memory(48 * terms.size**2, f"A linear model of {terms.size - 1:,} terms", "Use fewer columns.")
    return products.finish_gram(rows.total(_block_gram, terms, centre, scale), terms)


def _triangle(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _stack(upper: Floats, lower: Floats) -> Floats:
    both = np.vstack([upper, lower])
    return _triangle(both) if len(both) > both.shape[1] else both


def _block_factor(block: LinearBlock, terms: Terms) -> Floats:
    factor = np.empty((0, terms.size))
    for piece in block.pieces(max(4 * terms.size, 2**16 // terms.size)):
        factor = _stack(factor, products.dense(piece, terms, np.sqrt(piece.weight)))
    return factor


def qr_factor(rows: LinearRows, terms: Terms) -> Floats:
    what = f"A linear model of {terms.size - 1:,} terms"
    require_memory(64 * terms.size * min(terms.size, rows.n_rows), what, "Use fewer columns.")
    factor: Floats = rows.total(_block_factor, terms, merge=_stack)
    return factor


class Spectrum(NamedTuple):
    """Eigenvalues e and rows v such that ridge's inverse is the sum of v'v / (e + alpha)."""

    values: Floats
    directions: Floats

    def factors(self, terms: Terms, alpha: float) -> Factors:
        root = np.zeros((terms.size, len(self.values) + terms.intercept))
        root[:, : len(self.values)] = self.directions.T / np.sqrt(self.values + alpha)
        root[0, -1] = terms.intercept / terms.total**0.5
        reason = "there are more terms than rows, so the products of the rows are the smaller matrix"
        condition = float(self.values.max() / self.values.min()) ** 0.5
        return Factors("eigen", reason, root, None, condition, _constant(terms))


def row_spectrum(rows: LinearRows, terms: Terms) -> Spectrum | None:
    """For a large table of more terms than rows, from the rows' products, in a quarter of QR's time.

    `None` if those, which square the condition number, would lose a direction.
    """
    used = terms.penalty_roots > 0
    if rows.n_rows < MANY_ROWS or not used.any():
        return None
    factor = qr_factor(rows, terms)[:, used] / terms.penalty_roots[used]
    with np.errstate(over="ignore"):
        square = factor @ factor.T
    if not np.isfinite(square).all():
        return None
    vectors = scipy.linalg.eigh(square, driver="evd", overwrite_a=True, check_finite=False)[1].T @ factor
    lengths = np.linalg.norm(vectors, axis=1)
    kept = lengths > _CLEAR_DIRECTION * lengths.max()
    if not kept.any() or (lengths[~kept] > _NO_DIRECTION * lengths.max()).any():
        return None
    directions = np.zeros((kept.sum(), terms.size))
    directions[:, used] = vectors[kept] / lengths[kept, None] / terms.penalty_roots[used]
    return Spectrum(lengths[kept] ** 2, directions)


def factorise(rows: LinearRows, terms: Terms, gram: Floats | None, alpha: float) -> Factors:
    """By the fast route where that is safe. `gram` is `None` for a table with more terms than rows."""
    active = np.flatnonzero(terms.active)
    if not len(active):
        return Factors("cholesky", "no term varies", np.zeros((terms.size, 0)), None, 1.0, _constant(terms))
    reason = "there are more terms than rows, so the rows themselves are the smaller matrix"
    if gram is not None:
        square = gram[np.ix_(active, active)] + np.diag(alpha * terms.penalty_roots[active] ** 2)
        factor, order = _cholesky(square, _TRUSTED_PENALISED_PIVOT if alpha else _TRUSTED_PIVOT)
        reason = "the terms are well enough conditioned for the Gram matrix, the fast route"
        if len(factor) == len(active) and alpha:
            return Factors("cholesky", reason, *_invert(terms, factor, order, None), _constant(terms))
        if len(factor) == len(active) or (not alpha and _confirm_dependence(rows, terms, factor, order)):
            return _with_rank("cholesky", reason, rows, terms, factor, 0.0)
        reason = "some terms are so nearly dependent that the Gram matrix would lose their digits"
    return _with_rank("qr", reason, rows, terms, qr_factor(rows, terms)[:, active], alpha)


def _constant(terms: Terms) -> Flags:
    return np.append(False, ~terms.active[1:])


def _cholesky(square: Floats, trusted: float) -> tuple[Floats, Ints]:
    """With pivoting, as far as it can be trusted. `factor[:, order]` is upper triangular."""
    norms = np.sqrt(np.maximum(np.diag(square), 1e-300))
    upper, pivots, rank, _ = scipy.linalg.lapack.dpstrf(square / norms / norms[:, None], tol=trusted)
    return np.triu(upper[:rank])[:, np.argsort(pivots)] * norms, pivots - 1


def _rounding_norms(rows: LinearRows, terms: Terms) -> Floats:
    """A bound on the norm of each active term's rounding error, from the input and from factoring."""
    arithmetic = EPSILON * (32 + 4 * min(terms.size, rows.n_rows) + rows.n_rows**0.5)
    lengths: Floats = (terms.rounding_error + arithmetic) * terms.magnitudes * terms.total**0.5
    return lengths[terms.active]


def _block_residuals(block: LinearBlock, terms: Terms, combinations: Floats) -> tuple[Floats, Floats]:
    squares, sums = np.zeros(len(combinations)), np.zeros_like(combinations)
    for piece in block.pieces(max(256, 2**18 // len(combinations))):
        residual = products.scores(piece, terms, combinations)
        squares += residual**2 @ piece.weight
        sums += products.sums(piece, terms, residual * piece.weight)
    return squares, sums


def _confirm_dependence(rows: LinearRows, terms: Terms, factor: Floats, order: Ints) -> bool:
    """Whether the terms that Cholesky left over are combinations of the others, to within rounding.

    One pass over the rows settles it, far more cheaply than QR, and sharpens `factor` in place.
    """
    kept, left = order[: len(factor)], order[len(factor) :]
    active, upper = np.flatnonzero(terms.active), factor[:, kept]
    combinations = np.zeros((len(left), terms.size))
    combinations[:, active[kept]] = -scipy.linalg.solve_triangular(upper, factor[:, left]).T
    combinations[np.arange(len(left)), active[left]] = 1.0
    squares, sums = rows.total(_block_residuals, terms, combinations)
    explained = scipy.linalg.solve_triangular(upper, sums[:, active[kept]].T, trans="T")
    factor[:, left] += explained
    allowed = combinations[:, active] ** 2 @ _rounding_norms(rows, terms) ** 2
    return bool((squares - (explained**2).sum(axis=0) <= allowed).all())


def _relations(upper: Floats) -> tuple[Floats, Flags]:
    """Each left-over term as a combination of the others, and the entries that rounding cannot have made."""
    inverse = scipy.linalg.lapack.dtrtri(upper[:, : len(upper)])[0]
    relations = scipy.linalg.solve_triangular(upper[:, : len(upper)], upper[:, len(upper) :])
    return relations, np.abs(relations) > np.linalg.norm(inverse, axis=1)[:, None]


def _with_rank(
    method: str, reason: str, rows: LinearRows, terms: Terms, factor: Floats, alpha: float
) -> Factors:
    """Find the rank by pivoted QR in units of each term's own rounding, so that no other unit matters."""
    rounding_error, active = _rounding_norms(rows, terms), np.flatnonzero(terms.active)
    upper, order = scipy.linalg.qr(factor / rounding_error, mode="r", pivoting=True)
    rank = max(1, int(np.count_nonzero(np.abs(np.diag(upper)) > 1)))
    factor, dependent, basis = upper[:rank, np.argsort(order)] * rounding_error, _constant(terms), None
    roots = terms.penalty_roots[active]
    if rank < len(active):
        relations, real = _relations(upper[:rank])
        dependent[active[order]] = np.append(real.any(axis=1), np.ones(len(active) - rank, bool))
        # Of all equally good solutions, the one in this span has the least penalty, or the least norm.
        metric = np.where(roots > 0, roots, 1.0)[:, None] if alpha else 1.0
        relations = relations if alpha else relations * real
        relations = relations * rounding_error[order[rank:]] / rounding_error[order[:rank], None]
        span = np.vstack([np.eye(rank), relations.T])[np.argsort(order)]
        basis = np.linalg.qr(span / metric)[0] / metric
    if alpha or basis is not None:
        within = factor if basis is None else factor @ basis
        if alpha:
            penalty = np.diag(roots) if basis is None else roots[:, None] * basis
            within = np.vstack([within, alpha**0.5 * penalty])
        factor, order = _triangle(within), np.arange(rank)
    return Factors(method, reason, *_invert(terms, factor, order, basis), dependent)


def _invert(
    terms: Terms, factor: Floats, order: Ints, basis: Floats | None
) -> tuple[Floats, Floats | None, float]:
    """The `root`, `basis` and `condition` of `Factors`, from a factor of the active terms."""
    upper = factor[:, order]
    inverse = scipy.linalg.lapack.dtrtri(upper)[0]
    norms = np.linalg.norm(upper, axis=0)
    condition = _largest_singular_value(upper / norms) * _largest_singular_value(inverse * norms[:, None])
    inverse = inverse[np.argsort(order)]
    root, span = np.zeros((2, terms.size, len(upper)))
    root[terms.active] = inverse if basis is None else basis @ inverse
    if basis is not None:
        span[terms.active] = basis
    return root, None if basis is None else span, condition


def _largest_singular_value(matrix: Floats) -> float:
    """By a few power iterations from the longest row."""
    vector = matrix[np.argmax(np.abs(matrix).sum(axis=1))]
    for _ in range(6):
        vector = matrix @ (vector / np.linalg.norm(vector)) @ matrix
    return float(np.linalg.norm(vector) ** 0.5)
