"""Standard errors of an unpenalised fit, measured while the rows are at hand.

Classical ones trust the model's own variance. Robust ones are the sandwich estimate, which lets each
row have its own: HC1 for least squares, HC0 for log loss. A weight counts as that many rows.
"""

from dataclasses import dataclass

import numpy as np

from glassfit.engines.linear import products
from glassfit.engines.linear.objective import Objective
from glassfit.engines.linear.problem import LinearProblem
from glassfit.engines.linear.rows import LinearBlock
from glassfit.engines.linear.solvers.factors import Factors
from glassfit.engines.linear.terms import Terms
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.storable import require, storable

_SANDWICH_CONDITION = 1e3  # above it, the terms are whitened before they are multiplied


@storable("linear.Inference")
@dataclass(frozen=True, eq=False)
class Inference:
    """`errors` and `robust_errors` are (output, 1 + term) in the user's units; `vif` is for each parameter.

    For least squares, a row's leverage is the squared length of its working terms times `root`.
    `degrees_of_freedom` is `None` where the normal distribution applies.
    """

    errors: Floats
    robust_errors: Floats
    vif: Floats
    dependent: Flags
    root: Floats
    residual_sd: float
    degrees_of_freedom: float | None

    def __post_init__(self) -> None:
        require(self.errors.ndim == 2 and self.errors.shape == self.robust_errors.shape, "errors are paired")
        size = self.errors.shape[1]
        require(self.vif.shape == self.dependent.shape == (size,), "each term has an inflation factor")
        require(self.root.ndim == 2 and len(self.root) == size, "each term has a leverage")


def _lengths(rows: Floats) -> Floats:
    """Euclidean norms, scaled first so that the squares cannot overflow."""
    largest = np.abs(rows).max(axis=-1, initial=1e-300)
    lengths: Floats = largest * np.linalg.norm(rows / largest[..., None], axis=-1)
    return lengths


def _square_root(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    root: Floats = vectors * np.sqrt(np.maximum(values, 0.0))
    return root


def _inflation(terms: Terms, factors: Factors) -> Floats:
    """The variance inflation factors: 1 / (1 - R^2) of each term on the others."""
    inflation = (factors.root**2).sum(axis=1) * terms.magnitudes**2 * terms.total
    return np.append(np.nan, np.where(factors.dependent, np.inf, inflation)[1:])


def _block_meat(
    block: LinearBlock, terms: Terms, parameters: Floats, scale: float, root: Floats | None
) -> Floats:
    """The sandwich's meat Z'WEZ, with the squared residuals in E; given `root`, that of Z @ root."""
    weight = (
        block.weight
        * block.unit_weight
        * ((block.target - products.scores(block, terms, parameters)[0]) / scale) ** 2
    )
    if root is None:
        return products.raw_gram(block, terms, weight)
    meat = np.zeros((root.shape[1], root.shape[1]))
    for piece in block._replace(weight=weight).pieces(max(256, 2**18 // terms.size)):
        whitened = products.scores(piece, terms, root.T) * np.sqrt(piece.weight)
        meat += whitened @ whitened.T
    return meat


def least_squares_inference(
    problem: LinearProblem, factors: Factors, coefficients: Floats, mse: float
) -> Inference:
    rows, terms, root, scale = problem.rows, problem.terms, factors.root, problem.target.scale
    freedom, parameters = terms.total - factors.rank, terms.to_working(coefficients)
    if factors.condition > _SANDWICH_CONDITION:
        meat = rows.total(_block_meat, terms, parameters, scale, root)
    else:
        raw = rows.total(_block_meat, terms, parameters, scale, None)
        meat = root.T @ products.finish_gram(raw, terms) @ root
    user_root, correction = terms.to_user(root.T).T, (terms.total / freedom) ** 0.5
    residual_sd = mse**0.5 * correction
    return Inference(
        _lengths(user_root)[None] * residual_sd,
        _lengths(user_root @ _square_root(meat))[None] * scale * correction,
        _inflation(terms, factors),
        factors.dependent,
        root,
        residual_sd,
        freedom,
    )


def likelihood_inference(objective: Objective, factors: Factors, parameters: Floats) -> Inference:
    """Wald errors. With several classes they are those of coefficients that sum to zero over the classes."""
    terms, n_outputs = objective.terms, len(parameters)
    contrasts = np.linalg.eigh(np.eye(n_outputs) - 1 / n_outputs)[1][:, n_outputs > 1 :]
    free = np.kron(contrasts, factors.root)
    values, vectors = np.linalg.eigh(free.T @ objective.hessian(parameters) @ free * objective.total)
    root = free @ (vectors / np.sqrt(np.maximum(values, 1e-300)))
    meat = root.T @ objective.gradient_products(parameters) @ root
    user_root = np.stack([terms.to_user(part.T).T for part in root.reshape(n_outputs, terms.size, -1)])
    errors = _lengths(user_root), _lengths(user_root @ _square_root(meat))
    no_leverage = np.empty((terms.size, 0))
    return Inference(*errors, _inflation(terms, factors), factors.dependent, no_leverage, 1.0, None)
