"""Choosing several penalties at once: alpha, and the smoothness of each spline.

Near a fit the loss is almost quadratic, so that the marginal likelihood of any penalties is cheap, and
MacKay's fixed point maximises it. That is steadier than a search on held-out rows where a few large claims
make most of the loss. Held-out folds then say which splines to keep.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg

from glassfit.engines.linear import products
from glassfit.engines.linear.objective import Objective, derivatives, derivatives_at, penalty_unit
from glassfit.engines.linear.penalties.folds import FOLDS, is_held_out
from glassfit.engines.linear.problem import LinearProblem, LinearSettings
from glassfit.engines.linear.rows import LinearBlock
from glassfit.engines.linear.solvers.newton import inverse_of, minimise
from glassfit.engines.linear.terms import Terms
from glassfit.losses.base import Loss
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.hashing import stream
from glassfit.runtime.progress import report, watching

MOST_PARAMETERS = 1200
_ROUNDS, _UPDATES = 3, 15
_REACH = 1e6  # how far a penalty may go from the curvature that it competes with
_LEAST_FREEDOM = 0.3  # with less, a spline is a straight line in all but name


class Penalties(NamedTuple):
    """`smoothing` has each term's, and is zero for a spline that is better straight.

    `freedom` has each kept spline's effective degrees of freedom, beyond its straight line.
    """

    alpha: float
    smoothing: Floats
    freedom: dict[str, float]


def _block_scatter(block: LinearBlock, terms: Terms, loss: Loss, parameters: Floats) -> tuple[float, float]:
    _, gradients, hessians = derivatives(block, terms, loss, parameters)
    return float((gradients**2).sum(axis=0) @ (block.weight * block.unit_weight)), float(
        hessians.sum(axis=0) @ block.weight
    )


def _covariance(hessian: Floats, penalty: Floats, terms: Terms) -> Floats:
    """The inverse of the penalised hessian, on the parameters that can move."""
    free = np.tile(terms.active, len(hessian) // terms.size)
    square = hessian * np.outer(free, free) + np.diag(penalty + 1e-10 * np.diag(hessian) + ~free + 1e-200)
    inverse = scipy.linalg.lapack.dpotri(scipy.linalg.lapack.dpotrf(square)[0])[0]
    return np.asarray((inverse + np.triu(inverse, 1).T) * np.outer(free, free))


class _SmoothnessSearch:
    """The penalty's second derivatives are `fixed + strengths @ shapes`, beside the loss summed over rows."""

    def __init__(self, problem: LinearProblem, settings: LinearSettings) -> None:
        self.problem, terms, n_outputs = problem, problem.terms, problem.loss.n_outputs
        self.loss_alone = Objective(
            problem.rows, replace(terms, smoothing=None), problem.loss, 0.0, terms.total
        )
        roughness, owners = terms.smoothing_penalties, np.array(["", *terms.columns])
        self.columns = terms.named(roughness > 0)[1]
        self.ridge = terms.penalty_roots**2 * penalty_unit(problem.loss, terms)
        self.chooses_alpha = settings.alpha is None and bool(self.ridge.any())
        shapes = [roughness * (owners == name) for name in self.columns] + [self.ridge] * self.chooses_alpha
        self.shapes = np.tile(np.reshape(shapes, (-1, terms.size)), n_outputs)
        self.alpha = settings.alpha or 0.0
        self.fixed = np.tile(self.alpha * self.ridge, n_outputs)
        self.unit = terms.total / problem.loss.report_factor  # from the objective's mean to a sum
        self.strengths = self.freedom = np.zeros(len(self.shapes))
        self.parameters = problem.constant_fit()

    def penalty(self) -> Floats:
        return np.asarray(self.fixed + self.strengths @ self.shapes)

    def update(self) -> None:
        """Maximise the marginal likelihood of the quadratic at `parameters`, then fit again."""
        terms, loss, start = self.problem.terms, self.problem.loss, self.parameters
        hessian = self.loss_alone.hessian(start) * self.unit
        pull = hessian @ start.ravel() - self.loss_alone.at(start).gradient.ravel() * self.unit
        scatter, curvature = self.problem.rows.total(_block_scatter, terms, loss, start)
        dispersion, members = scatter / curvature, self.shapes > 0
        even = members @ np.diag(hessian) / self.shapes.sum(axis=1) + 1e-200
        self.strengths = self.strengths if self.strengths.any() else even / 100
        for _ in range(_UPDATES):
            covariance = _covariance(hessian, self.penalty(), terms)
            self.freedom = members.sum(axis=1) - self.strengths * (self.shapes @ np.diag(covariance))
            sizes = self.shapes @ (covariance @ pull) ** 2
            last = self.strengths
            self.strengths = np.clip(
                dispersion * self.freedom / np.maximum(sizes, 1e-200), even / _REACH**2, even * _REACH
            )
            if np.abs(np.log(self.strengths / last) * np.minimum(self.freedom, 1.0)).max() < 0.03:
                break
        objective = self._objective()
        inverse = inverse_of((hessian + np.diag(self.penalty())) / self.unit, objective)
        tol = 0.03 / terms.total**0.5 * (scatter / terms.total) ** 0.5 * loss.report_factor
        self.parameters = minimise(
            objective, start, tol=tol, max_iter=30, relative=False, inverse=inverse, patient=True
        ).point.parameters

    def chosen(self) -> tuple[float, Floats]:
        n, size = len(self.columns), self.problem.terms.size
        alpha = float(self.strengths[-1]) if self.chooses_alpha else self.alpha
        return alpha, self.strengths[:n] @ self.shapes[:n, 1:size]

    def _objective(self) -> Objective:
        alpha, smoothing = self.chosen()
        return replace(self.loss_alone, terms=replace(self.problem.terms, smoothing=smoothing), alpha=alpha)


def _block_losses(block: LinearBlock, terms: Terms, loss: Loss, fits: Floats) -> Floats:
    """The total loss of each of `fits`, which is (fit, output, parameter)."""
    raw = products.scores(block, terms, fits.reshape(-1, terms.size)).reshape(len(fits), loss.n_outputs, -1)
    return np.array([derivatives_at(block, loss, own)[0] for own in raw])


def _straightened(fit: Floats, covariance: Floats, hinges: Flags) -> Floats:
    """The quadratic's lowest point among the fits in which these parameters are zero."""
    return np.asarray(
        fit - covariance[:, hinges] @ np.linalg.solve(covariance[np.ix_(hinges, hinges)], fit[hinges])
    )


def _held_out_gains(search: _SmoothnessSearch, seed: int) -> Floats:
    """What each spline saves on held-out folds. A fold's fit is one Newton step from that of all rows."""
    (rows, terms, loss, _), start, key = search.problem, search.parameters, stream(seed, "folds")
    folds = [rows.where(is_held_out, key, fold, None, True) for fold in range(FOLDS)]
    parts = [replace(search.loss_alone, rows=held) for held in folds if held.n_rows]
    hessians = [part.hessian(start) * search.unit for part in parts]
    pulls = [
        hessian @ start.ravel() - part.at(start).gradient.ravel() * search.unit
        for part, hessian in zip(parts, hessians, strict=True)
    ]
    losses = np.zeros(1 + len(search.columns))
    for part, hessian, pull in zip(parts, hessians, pulls, strict=True):
        covariance = _covariance(sum(hessians) - hessian, search.penalty(), terms)
        fit = covariance @ (sum(pulls) - pull)
        others = [_straightened(fit, covariance, shape > 0) for shape in search.shapes[: len(search.columns)]]
        losses += part.rows.total(_block_losses, terms, loss, np.reshape([fit, *others], (-1, *start.shape)))
    return np.asarray(losses[1:] - losses[0])


def choose_penalties(problem: LinearProblem, settings: LinearSettings) -> Penalties:
    """The terms' `smoothing` gives the shape of each spline's penalty, and this finds its strength."""
    search = _SmoothnessSearch(problem, settings)
    for step in range(_ROUNDS if len(search.shapes) else 0):
        report("Choosing the penalty", step, _ROUNDS + 1)
        with watching(None):
            search.update()
    alpha, smoothing = search.chosen()
    gains = _held_out_gains(search, settings.seed) if search.columns else np.empty(0)
    freedom = {
        name: float(own)
        for name, own, gain in zip(search.columns, search.freedom, gains, strict=False)
        if gain > 0 and own > _LEAST_FREEDOM
    }
    return Penalties(alpha, smoothing * np.isin(problem.terms.columns, list(freedom)), freedom)
