"""`gf.path`"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import clone

from glassfit.engines.linear.objective import Objective
from glassfit.engines.linear.penalties.path import alpha_range, follow
from glassfit.engines.linear.problem import make_problem
from glassfit.engines.linear.solvers.iterative import quickest
from glassfit.estimators.linear.base import LinearEstimator, settings_of
from glassfit.estimators.linear.splines import asks_for_splines
from glassfit.estimators.parameters import POSITIVE, whole
from glassfit.runtime.arrays import Floats
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.errors import FitWarning, InputError, warn
from glassfit.runtime.limits import require_memory


@dataclass(frozen=True, eq=False, repr=False)
class PenaltyPath:
    """A linear model's coefficients at each of a series of penalties. `glassfit.plot` draws it.

    Attributes:
        alphas: The penalties, falling.
        coef: For each alpha, the `coef_` of a fit with it.
        intercept: For each alpha, its `intercept_`.
        term_names: What each coefficient multiplies.
        steps: A Polars frame with a row an alpha: `alpha`, `n_nonzero`, `train_loss` and `duality_gap`.
        spreads: Each term's standard deviation.
        outputs: The classes or quantiles, where `coef` has a row for each; else empty.
    """

    alphas: Floats
    coef: Floats
    intercept: Floats
    term_names: list[str]
    steps: pl.DataFrame
    spreads: Floats
    outputs: list[Any]

    def __repr__(self) -> str:
        return f"A path of {len(self.term_names):,} terms over {len(self.alphas):,} penalties\n{self.steps}"


def _given_alphas(alphas: Any) -> Floats:
    given = list(alphas) if np.iterable(alphas) else []
    if not given or not all(map(POSITIVE.allows, given)):
        raise InputError(
            f"alphas must be a count of at least 2, or a list of numbers above 0, not {alphas!r}."
        )
    return np.sort(np.array(given, np.float64))[::-1].copy()


def path(
    model: Any, X: Any, y: Any, *, alphas: Any = 100, sample_weight: Any = None, exposure: Any = None
) -> PenaltyPath:
    """Fit a linear model at each of a series of penalties, far faster than one by one.

    Args:
        model: A `LinearRegressor` or `LinearClassifier`, fitted or not. It is left as it is. Its `l1_ratio`,
            loss and other parameters apply, except for `alpha` and `C`.
        X: The rows, as for `fit`.
        y: The target of each row.
        alphas: The penalties, or how many to space evenly on a logarithmic scale. They then fall from one
            that leaves nothing of the coefficients.
        sample_weight: A frequency for each row.
        exposure: For a regressor, each row's exposure.

    Returns:
        An object with `alphas`, `coef`, `intercept`, `term_names` and `steps`, which `plot` draws.

    Examples:
        >>> import glassfit as gf
        >>> X, y = [[1, 0], [2, 1], [3, 0], [4, 1]], [2, 4, 5, 9]
        >>> gf.path(gf.LinearRegressor(l1_ratio=1), X, y, alphas=4).steps["n_nonzero"].to_list()
        [0, 2, 2, 2]
    """
    if not isinstance(model, LinearEstimator):
        raise InputError(f"path needs a LinearRegressor or a LinearClassifier, not a {type(model).__name__}.")
    own = clone(model)
    own.alpha = 1.0
    own._check_parameters()
    if own.solver == "gd" or asks_for_splines(own.splines):
        raise InputError("path has neither solver='gd' nor splines. Leave that out.")
    given = None if whole(2).allows(alphas) else _given_alphas(alphas)
    training = own._prepare(X, y, sample_weight, exposure=exposure)
    if exposure is not None and training.task.is_classification:
        raise InputError("exposure is for a regressor.")
    loss, design = own._checked_loss(training)[0], own._design_of(training)
    terms, settings = design.terms, settings_of(own._parameters(), None, training.seed)
    n_alphas = alphas if given is None else len(given)
    require_memory(24 * n_alphas * loss.n_outputs * terms.size, "This path", "Ask for fewer alphas.")
    with one_blas_thread():
        problem = make_problem(design.rows_of(training).packed(), terms, loss)
        objective = quickest(
            problem, Objective(problem.rows, terms, loss, 1.0, terms.total, None, settings.l1_ratio)
        )
        series = np.geomspace(*alpha_range(problem, objective), alphas) if given is None else given
        fits = list(follow(problem, objective, series, settings))
    if n_short := sum(not fit.converged for fit in fits):
        warn(
            FitWarning,
            [f"{n_short} of the path's fits are unfinished: see their duality_gap. Raise max_iter."],
        )

    order, fitted = design.expansion.column_order, np.array([fit.coefficients for fit in fits])
    quantiles = list(getattr(loss, "quantiles", ()))
    if training.task.is_regression and not quantiles:
        fitted = fitted[:, 0]
    steps = {
        "alpha": series,
        "n_nonzero": np.count_nonzero(fitted[..., 1:].reshape(len(fits), -1), axis=1),
        "train_loss": [fit.train_loss for fit in fits],
        "duality_gap": [fit.duality_gap for fit in fits],
    }
    return PenaltyPath(
        series,
        fitted[..., 1 + order],
        fitted[..., 0].copy(),
        [terms.names[term] for term in order],
        pl.DataFrame(steps),
        terms.spreads[order],
        quantiles or (training.task.labels if loss.n_outputs > 1 else []),
    )
