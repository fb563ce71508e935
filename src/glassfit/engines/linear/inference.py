"""Standard errors of an unpenalised fit, measured while the rows are at hand.

Classical ones trust the model's own variance. Robust ones are the sandwich estimate, which lets each
row have its own: HC1 for least squares, HC0 for other losses. A weight counts as that many rows.
Clustered ones are the sandwich of whole groups, whose rows may then depend on each other.
"""

from dataclasses import dataclass

import numpy as np

from glassfit.engines.linear import products
from glassfit.engines.linear.objective import Objective, Optimum, derivatives
from glassfit.engines.linear.problem import LinearProblem
from glassfit.engines.linear.rows import LinearBlock, LocalRows
from glassfit.engines.linear.separation import diverging
from glassfit.engines.linear.solvers.factors import Factors
from glassfit.engines.linear.terms import Terms
from glassfit.losses.regression import LogMeanLoss
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.storable import require, storable

_SANDWICH_CONDITION = 1e3  # above it, the terms are whitened before they are multiplied
_SINGLE_CONDITION = 10.0


@storable("linear.Inference")
@dataclass(frozen=True, eq=False)
class Inference:
    """`errors` and `robust_errors` are (output, 1 + term) in the user's units; `vif` is for each parameter.

    For least squares, a row's leverage is the squared length of its working terms times `root`.
    `degrees_of_freedom` is `None` where the normal distribution applies. With `n_groups`, both kinds of
    error are clustered. `unbounded` marks the parameters that have no finite optimum.
    """

    errors: Floats
    robust_errors: Floats
    vif: Floats
    dependent: Flags
    root: Floats
    residual_sd: float
    degrees_of_freedom: float | None
    n_groups: int = 0
    unbounded: Flags | None = None

    def __post_init__(self) -> None:
        require(self.errors.ndim == 2 and self.errors.shape == self.robust_errors.shape, "errors are paired")
        size = self.errors.shape[1]
        require(self.vif.shape == self.dependent.shape == (size,), "each term has an inflation factor")
        require(self.unbounded is None or self.unbounded.shape == (size,), "each term is bounded or not")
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


def _meat_weights(block: LinearBlock, terms: Terms, parameters: Floats, scale: float) -> Floats:
    residuals = (block.target - products.scores(block, terms, parameters)[0]) / scale
    return np.asarray(block.weight * block.unit_weight * residuals**2)


def _block_single_meat(block: LinearBlock, terms: Terms, parameters: Floats, scale: float) -> Floats:
    weight = _meat_weights(block, terms, parameters, scale)
    unit = float(weight.mean()) or 1.0
    return products.single_gram(block, terms, weight / unit) * unit


def _singles_suffice(problem: LinearProblem, factors: Factors) -> bool:
    """Whether the meat is costly, and the terms so well conditioned that its errors keep six digits."""
    terms = problem.terms
    is_plain = terms.stored_share is None and not terms.n_coded and terms.intercept and terms.active.all()
    return bool(
        is_plain and factors.condition < _SINGLE_CONDITION and problem.rows.n_rows * terms.size**2 > 1e9
    )


def _block_meat(
    block: LinearBlock, terms: Terms, parameters: Floats, scale: float, root: Floats | None
) -> Floats:
    """The sandwich's meat Z'WEZ, with the squared residuals in E; given `root`, that of Z @ root."""
    weight = _meat_weights(block, terms, parameters, scale)
    if root is None:
        return products.raw_gram(block, terms, weight)
    meat = np.zeros((root.shape[1], root.shape[1]))
    for piece in block._replace(weight=weight).pieces(max(256, 2**18 // terms.size)):
        whitened = products.scores(piece, terms, root.T) * np.sqrt(piece.weight)
        meat += whitened @ whitened.T
    return meat


def _clustered_meat(objective: Objective, parameters: Floats, root: Floats) -> tuple[Floats, int]:
    """The meat from each group's summed gradients, times `root` on both sides; and the number of groups.

    It has the usual correction for few groups, G / (G - 1) * (N - 1) / (N - K).
    """
    rows, terms = objective.rows, objective.terms
    assert isinstance(rows, LocalRows)
    order, step = np.argsort(rows.whole.groups, kind="stable"), max(64, 2**18 // parameters.size)
    meat, open_sum = np.zeros((root.shape[1], root.shape[1])), np.zeros(root.shape[1])
    n_groups, last = 0, -1
    for at in range(0, len(order), step):
        piece = rows.whole.take(order[at : at + step]).packed()
        gradients = derivatives(piece, terms, objective.loss, parameters)[1]
        by_row = gradients.T[:, :, None] * products.dense(piece, terms, piece.weight)[:, None]
        starts = np.flatnonzero(np.diff(piece.groups, prepend=-1))
        sums = np.add.reduceat(by_row.reshape(len(by_row), -1), starts) @ root
        if piece.groups[0] == last:  # a group runs on from the last piece
            open_sum, sums = open_sum + sums[0], sums[1:]
        n_groups, sums = n_groups + len(sums), np.vstack([open_sum, sums])
        meat += sums[:-1].T @ sums[:-1]
        open_sum, last = sums[-1], piece.groups[-1]
    correction = n_groups / (n_groups - 1) * (terms.total - 1) / max(terms.total - root.shape[1], 1e-9)
    return (meat + np.outer(open_sum, open_sum)) * correction, n_groups


def least_squares_inference(
    problem: LinearProblem, factors: Factors, coefficients: Floats, mse: float, grouped: bool
) -> Inference:
    rows, terms, root, scale = problem.rows, problem.terms, factors.root, problem.target.scale
    freedom, parameters = terms.total - factors.rank, terms.to_working(coefficients)
    user_root, correction = terms.to_user(root.T).T, (terms.total / freedom) ** 0.5
    residual_sd = mse**0.5 * correction
    rest = _inflation(terms, factors), factors.dependent, root, residual_sd, freedom
    if grouped:
        objective = Objective(rows, terms, problem.loss, 0.0, terms.total)
        meat, n_groups = _clustered_meat(objective, parameters, root / scale)
        errors = _lengths(user_root @ _square_root(meat))[None] * scale
        return Inference(errors, errors, *rest, n_groups)
    if factors.condition > _SANDWICH_CONDITION:
        meat = rows.total(_block_meat, terms, parameters, scale, root)
    elif _singles_suffice(problem, factors):
        meat = root.T @ rows.total(_block_single_meat, terms, parameters, scale) @ root
    else:
        raw = rows.total(_block_meat, terms, parameters, scale, None)
        meat = root.T @ products.finish_gram(raw, terms) @ root
    robust = _lengths(user_root @ _square_root(meat))[None] * scale * correction
    return Inference(_lengths(user_root)[None] * residual_sd, robust, *rest)


def _block_information(block: LinearBlock, terms: Terms, power: float, parameters: Floats) -> Floats:
    """The hessian's expectation under a log link, which no target enters."""
    [raw] = products.scores(block, terms, parameters)
    return products.raw_gram(block, terms, np.exp((2 - power) * raw) * block.weight)


def _inverse_root(matrix: Floats, free: Floats) -> Floats:
    """R such that R R' inverts `matrix` on the directions in `free`."""
    values, vectors = np.linalg.eigh(free.T @ matrix @ free)
    root: Floats = free @ (vectors / np.sqrt(np.maximum(values, 1e-300)))
    return root


def _classical_root(optimum: Optimum, factors: Factors, observed: Floats, dispersion: float) -> Floats:
    """A root of the covariance that the loss assumes. `observed` is that of the inverse hessian."""
    loss, terms = optimum.objective.loss, optimum.objective.terms
    if not isinstance(loss, LogMeanLoss):
        return observed
    scale: float = (1.0 if loss.power == 1 else dispersion) / terms.mean_exposure
    if loss.power in (1, 2):
        return np.asarray((observed if loss.power == 1 else factors.root) * scale**0.5)
    raw = optimum.objective.rows.total(_block_information, terms, loss.power, optimum.point.parameters)
    return np.asarray(_inverse_root(products.finish_gram(raw, terms), factors.root) * scale**0.5)


def likelihood_inference(optimum: Optimum, factors: Factors, dispersion: float, grouped: bool) -> Inference:
    """Wald errors. With several classes they are those of coefficients that sum to zero over the classes."""
    objective, parameters = optimum.objective, optimum.point.parameters
    terms, n_outputs = objective.terms, len(parameters)

    def in_user_units(root: Floats) -> Floats:
        return np.stack([terms.to_user(part.T).T for part in root.reshape(n_outputs, terms.size, -1)])

    contrasts = np.linalg.eigh(np.eye(n_outputs) - 1 / n_outputs)[1][:, n_outputs > 1 :]
    root = _inverse_root(optimum.hessian * objective.total, np.kron(contrasts, factors.root))
    if grouped:
        meat, n_groups = _clustered_meat(objective, parameters, root)
    else:
        meat, n_groups = root.T @ objective.gradient_products(parameters) @ root, 0
    errors = robust = _lengths(in_user_units(root) @ _square_root(meat))
    if not grouped:
        errors = _lengths(in_user_units(_classical_root(optimum, factors, root, dispersion)))
    unbounded = diverging(optimum) if objective.loss.link == "log" else None
    no_leverage = np.empty((terms.size, 0))
    return Inference(
        errors,
        robust,
        _inflation(terms, factors),
        factors.dependent,
        no_leverage,
        1.0,
        None,
        n_groups,
        unbounded,
    )
