"""The objective of the iterative solvers, with its gradient and its hessian, each one sum over the rows.

It is the mean loss as a trace reports it, plus the penalty on the same scale. For least squares that is
the MSE, so the gradient is (2 / N) Z'e.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glassfit.engines.linear import products
from glassfit.engines.linear.kinks import BoundedSlope
from glassfit.engines.linear.passes.deviance import deviance_pass
from glassfit.engines.linear.passes.fused import fused_gradient
from glassfit.engines.linear.rows import LinearBlock, LinearRows, block_weight
from glassfit.engines.linear.solvers.factors import gram_of
from glassfit.engines.linear.terms import EPSILON, Terms
from glassfit.losses.base import Loss
from glassfit.losses.regression import LogMeanLoss
from glassfit.runtime.arrays import Flags, Floats, read_only
from glassfit.runtime.limits import require_memory

_LEAST_CURVATURE = 0.05
_PIECE_CELLS = 2**16  # few enough for the scores of all classes to stay in the cache


class Point(NamedTuple):
    """`value` is `loss` plus the penalty. An L1 penalty adds nothing to the gradient of a zero.

    `sums` are the rows' total loss and its gradient.
    """

    parameters: Floats
    loss: float
    value: float
    gradient: Floats
    sums: tuple[float, Floats]


def derivatives(
    block: LinearBlock, terms: Terms, loss: Loss, parameters: Floats
) -> tuple[float, Floats, Floats]:
    """The block's total loss, and each row's gradient and hessian by its raw scores, as (output, row)."""
    return derivatives_at(block, loss, products.scores(block, terms, parameters))


def derivatives_at(block: LinearBlock, loss: Loss, raw: Floats) -> tuple[float, Floats, Floats]:
    if isinstance(loss, LogMeanLoss):
        out = np.empty((3, len(block.target)))
        deviance_pass(read_only(block.target), raw[0], loss.power, out)
        return max(float(out[0] @ block.weight), 0.0), out[1:2], out[2:]
    if isinstance(loss, BoundedSlope):
        values, gradients, hessians = loss._parts(block.target, raw, _LEAST_CURVATURE)
        return float(values.sum(axis=0) @ block.weight), gradients, hessians
    out = np.empty((*raw.shape, 2))
    total = loss._evaluate(block.target, raw, block.weight, out, 0, len(block.target))
    return total, out[..., 0], out[..., 1]


def _block_gradient(block: LinearBlock, terms: Terms, loss: Loss, parameters: Floats) -> tuple[float, Floats]:
    if loss.link in ("logit", "log") and terms.stored_share is None:
        with np.errstate(over="ignore", invalid="ignore"):
            return fused_gradient(block, terms, getattr(loss, "power", 0.0), parameters)
    total, sums = 0.0, np.zeros_like(parameters)
    with np.errstate(over="ignore", invalid="ignore"):  # the line search shortens a step that overflows
        for piece in block.pieces(max(256, _PIECE_CELLS // loss.n_outputs)):
            value, gradients, _ = derivatives(piece, terms, loss, parameters)
            total += value
            sums += products.sums(piece, terms, gradients * piece.weight)
    return total, sums


def _block_diagonal(block: LinearBlock, terms: Terms, loss: Loss, parameters: Floats) -> Floats:
    _, _, hessians = derivatives(block, terms, loss, parameters)
    if terms.stored_share is not None:
        # A rare term's few rows say little of its curvature. The mean over all rows converges far sooner.
        return np.outer(hessians @ block.weight, terms.magnitudes**2)
    return products.gram_diagonals(block, terms, hessians * block.weight)


def _block_pair_grams(
    block: LinearBlock, terms: Terms, loss: Loss, parameters: Floats, of_gradients: bool, chosen: Flags | None
) -> Floats:
    """Z'CZ for each pair of outputs k >= l. C holds each row's hessian, or the product of its gradients."""
    _, gradients, hessians = derivatives(block, terms, loss, parameters)
    if chosen is not None:
        block, terms = block.select(chosen), terms.select(chosen)
    if loss.n_outputs == 1:
        [curvatures] = gradients**2 * block.unit_weight if of_gradients else hessians
        return products.raw_gram(block, terms, curvatures * block.weight)[None]
    first, second = np.tril_indices(loss.n_outputs)
    if loss.link != "softmax":  # quantiles do not depend on each other
        grams = np.zeros((len(first), terms.size, terms.size))
        grams[first == second] = [products.raw_gram(block, terms, own * block.weight) for own in hessians]
        return grams
    probabilities = gradients + (block.target == np.arange(loss.n_outputs)[:, None])
    # Between two classes the hessian is minus the product of their probabilities.
    factors, sign = (gradients, 1.0) if of_gradients else (probabilities, -1.0)

    def pair_weights(pairs: slice, rows: slice) -> Floats:
        a, b = first[pairs], second[pairs]
        weights: Floats = factors[a, rows] * factors[b, rows] * (sign * block.weight[rows])
        if not of_gradients:
            weights[a == b] = hessians[a[a == b], rows] * block.weight[rows]
        return weights

    grams = np.zeros((len(first), terms.size, terms.size))
    if len(first) > terms.size // 2 and terms.size == 1 + terms.n_numbers:
        # With many classes and few terms, one product of all pairs beats many small Gram matrices.
        left, right = np.tril_indices(terms.size)
        for at in range(0, len(block.target), 512):
            rows = slice(at, at + 512)
            z = products.number_terms(block.take(rows), terms, np.ones_like(block.weight[rows]))
            grams[:, left, right] += pair_weights(slice(None), rows) @ (z[:, left] * z[:, right])
        grams[:, right, left] = grams[:, left, right]
        return grams
    for pair, gram in enumerate(grams):
        [weights] = pair_weights(slice(pair, pair + 1), slice(None))
        for side in (1.0, -1.0):
            if (part := np.maximum(side * weights, 0.0)).any():
                gram += side * products.raw_gram(block, terms, part)
    return grams


def penalty_unit(loss: Loss, terms: Terms) -> float:
    """The factor that makes a penalty stand beside the loss of totals over the mean exposure.

    The exposure's unit then changes no predicted total.
    """
    return float(terms.mean_exposure ** (loss.power - 2)) if isinstance(loss, LogMeanLoss) else 1.0


@dataclass(frozen=True, eq=False)
class Objective:
    """`total` is the weight by which the rows' sum is divided. `basis` spans the allowed directions."""

    rows: LinearRows
    terms: Terms
    loss: Loss
    alpha: float
    total: float
    basis: Floats | None = None
    l1_ratio: float = 0.0

    @cached_property
    def ridge(self) -> Floats:
        """The penalty's second derivatives. It is that of the whole table, also on a part of the rows."""
        alpha = self.alpha * (1 - self.l1_ratio) * penalty_unit(self.loss, self.terms)
        factor, terms = self.loss.report_factor, self.terms
        return (
            factor * alpha / terms.total * terms.penalty_roots**2
            + factor / terms.total * terms.smoothing_penalties
        )

    @cached_property
    def lasso(self) -> Floats:
        """The L1 penalty's factor on the size of each parameter."""
        alpha = self.alpha * self.l1_ratio * penalty_unit(self.loss, self.terms)
        return self.loss.report_factor * alpha / self.terms.total * self.terms.penalty_roots

    @property
    def is_penalised(self) -> bool:
        return bool(self.alpha) or self.terms.smoothing is not None

    def on(self, rows: LinearRows) -> "Objective":
        """An estimate of this objective from some of its rows."""
        return self if rows is self.rows else replace(self, rows=rows, total=rows.total(block_weight))

    def _loss_sums(self, parameters: Floats) -> tuple[float, Floats]:
        total, sums = self.rows.total(_block_gradient, self.terms, self.loss, parameters)
        return total, sums

    def rounding(self, point: Point) -> float:
        """A change in the value that rounding could hide."""
        return 1e-13 * point.value

    def at(self, parameters: Floats, known: tuple[float, Floats] | None = None) -> Point:
        """`known` has the point's `sums`, if they are at hand."""
        total, sums = known or self._loss_sums(parameters)
        factor, penalty_gradient = self.loss.report_factor / self.total, self.ridge * parameters
        loss, penalty = factor * total, float(np.vdot(penalty_gradient, parameters)) / 2
        if self.l1_ratio:
            penalty += float(np.abs(parameters).sum(axis=0) @ self.lasso)
            penalty_gradient += self.lasso * np.sign(parameters)
        return Point(
            parameters, loss, loss + penalty, self.project(factor * sums + penalty_gradient), (total, sums)
        )

    def project(self, direction: Floats) -> Floats:
        """Remove what changes no prediction: constant or dependent terms, and a shift of all classes."""
        direction = direction * self.terms.active
        if self.basis is not None:
            direction = direction @ self.basis @ self.basis.T
        is_centred = self.loss.link == "softmax" and not self.l1_ratio  # zeros would not survive a shift
        return direction - direction.mean(axis=0) if is_centred else direction

    def diagonal(self, parameters: Floats) -> Floats:
        diagonal: Floats = self.rows.total(_block_diagonal, self.terms, self.loss, parameters)
        return diagonal * (self.loss.report_factor / self.total) + self.ridge

    def loss_hessian(self, parameters: Floats, chosen: Flags | None = None) -> Floats:
        """Without the penalty, and for only the `chosen` of each output's parameters."""
        chosen = None if chosen is None or chosen.all() else chosen
        return self._pair_matrix(parameters, False, chosen) * (self.loss.report_factor / self.total)

    def hessian(self, parameters: Floats) -> Floats:
        hessian = self.loss_hessian(parameters)
        hessian[np.diag_indices_from(hessian)] += np.tile(self.ridge, len(parameters))
        return hessian

    def gradient_products(self, parameters: Floats) -> Floats:
        """The sum over the rows of each one's gradient times its transpose."""
        return self._pair_matrix(parameters, True)

    def _pair_matrix(self, parameters: Floats, of_gradients: bool, chosen: Flags | None = None) -> Floats:
        terms = self.terms if chosen is None else self.terms.select(chosen)
        n_outputs, size = len(parameters), terms.size
        what = f"The hessian of {n_outputs * size:,} parameters"
        require_memory(40 * (n_outputs * size) ** 2, what, "Use solver='lbfgs'.")
        grams = self.rows.total(_block_pair_grams, self.terms, self.loss, parameters, of_gradients, chosen)
        matrix = np.empty((n_outputs, size, n_outputs, size))
        for a, b, gram in zip(*np.tril_indices(n_outputs), grams, strict=True):
            matrix[a, :, b] = matrix[b, :, a] = products.finish_gram(gram, terms)
        return matrix.reshape(n_outputs * size, -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class GramObjective(Objective):
    """Least squares with no pass over the rows. `gram` is that of `gram_of` with this centre and scale."""

    gram: Floats
    centre: float
    scale: float

    def on(self, rows: LinearRows) -> Objective:
        gram = gram_of(rows, self.terms, self.centre, self.scale)
        return replace(self, rows=rows, total=float(gram[0, 0]), gram=gram)

    def sums_of(self, fits: Floats) -> tuple[Floats, Floats]:
        """`Point.sums` for each row of parameters."""
        residuals = np.column_stack([fits, np.full(len(fits), -self.scale)])  # in the Gram matrix's columns
        residuals[:, 0] -= self.centre
        sums = residuals @ self.gram
        sums[np.abs(sums[:, 0]) <= 2 * EPSILON * abs(self.centre) * self.total, 0] = (
            0.0  # as near as a float gets
        )
        return np.maximum((residuals * sums).sum(axis=1), 0.0) / 2, sums[:, :-1]

    def _loss_sums(self, parameters: Floats) -> tuple[float, Floats]:
        totals, sums = self.sums_of(parameters)
        return float(totals[0]), sums

    def rounding(self, point: Point) -> float:
        return 1e-13 * max(point.value, float(self.gram[-1, -1]) * self.scale**2 / self.total)

    def loss_hessian(self, parameters: Floats, chosen: Flags | None = None) -> Floats:
        square = self.gram[:-1, :-1]
        return (square if chosen is None or chosen.all() else square[np.ix_(chosen, chosen)]) * (
            2 / self.total
        )


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a solver ended. The checks and the standard errors share its hessian."""

    objective: Objective
    point: Point

    @cached_property
    def hessian(self) -> Floats:
        return self.objective.hessian(self.point.parameters)
