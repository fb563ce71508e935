"""A penalised linear model of the terms, fitted without each fold and once on all rows.

The penalty falls step by step, until the held-out rows gain no more.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from glassfit.engines.text.newton import RidgeFits
from glassfit.engines.text.products import N_FITS, Lines, Singles
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats

N_FOLDS = N_FITS - 1  # the last fit has every row

_FIRST_ALPHA = {"identity": 32.0, "logit": 8.0, "softmax": 8.0}
_ALPHA_STEP, _MOST_ALPHAS, _LEAST_GAIN = 2.5, 10, 0.005
# A longer table needs more iterations. It stops at these, so that its time stays in proportion.
_ENOUGH_ITERATIONS, _ENOUGH_PRODUCTS = 120, 300_000_000
_INTERCEPT_PENALTY = 1e-3  # enough to keep it finite where a fit has only one class
_PRIOR_ROWS, _LEAST_VARIANCE = 3.0, 0.3


class Folds(NamedTuple):
    """Each row's fold. If they run `forward`, a fold's rows are scored by the earlier folds alone."""

    numbers: NDArray[np.uint8]
    forward: bool

    def learning(self) -> NDArray[np.bool_]:
        """(row, fit): whether the fit learns from the row."""
        compare = np.less if self.forward else np.not_equal
        return np.asarray(compare(self.numbers[:, None], np.arange(N_FITS)))


class ColumnFit(NamedTuple):
    """A text's scores are `terms @ coef - centre`. `held_out` has each row's from a fit without it."""

    coef: Singles
    centre: Floats
    held_out: Floats


class TextFit(NamedTuple):
    """`n_alphas` counts the penalties up to the chosen `alpha`."""

    columns: list[ColumnFit]
    alpha: float
    n_alphas: int


def fit_terms(
    terms: list[Any],
    others: Any,
    target: Floats,
    weight: Floats,
    link: str,
    folds: Folds,
    n_threads: int,
    n_alphas: int | None = None,
) -> TextFit:
    """`terms` has a sparse matrix for each column of text. `target` is (row, output).

    The `others` are fitted too, so that words get no credit for what those explain. `n_alphas` repeats a fit.
    """
    n_rows, ends = len(target), np.cumsum([block.shape[1] for block in terms])
    X = sparse.hstack([*terms, others, sparse.csr_array(np.ones((n_rows, 1)))], "csr", np.float32)
    columns, weight = Lines.of(X.tocsc(), n_threads), weight / weight.mean()
    weights = (weight[:, None] * folds.learning()).astype(np.float32)[:, None]
    outcomes = target.astype(np.float32)[:, :, None]
    penalty = np.ones((X.shape[1], target.shape[1], N_FITS), np.float32)
    penalty[: ends[-1]] /= _prior_variances(columns, ends[-1], outcomes, weights)
    penalty[-1] = _INTERCEPT_PENALTY

    fits = RidgeFits(Lines.of(X, n_threads), columns, outcomes, weights, link)
    own = np.arange(n_rows), slice(None), folds.numbers
    weight = weight * weights.any(axis=(0, 1))[folds.numbers]  # a fit to no rows judges no penalty
    enough = max(_ENOUGH_ITERATIONS, _ENOUGH_PRODUCTS / (X.nnz * target.shape[1]))
    least, coef, chosen = np.inf, fits.coef, 0
    for step in range(n_alphas or _MOST_ALPHAS):
        progress.report("learning from the text", step, _MOST_ALPHAS)
        fits.solve(penalty * np.float32(_FIRST_ALPHA[link] / _ALPHA_STEP**step))
        loss = float((fits.losses(fits.raw)[own][:, 0] * weight).sum())
        gains_more = loss < (1 - _LEAST_GAIN) * least and fits.n_iterations < enough
        if loss < least:
            least, coef, chosen = loss, fits.coef, step
        if not n_alphas and (not gains_more or progress.out_of_time()):
            break

    fitted = []
    for block, part in zip(terms, np.split(coef, ends), strict=False):
        # Centred fit by fit, since each divides the mean between its terms and its intercept in its own way.
        scores = Lines.of(block, n_threads).times(part).astype(np.float64)
        centres = scores.mean(axis=0)
        fitted.append(ColumnFit(part[:, :, -1].copy(), centres[:, -1].copy(), (scores - centres)[own]))
    return TextFit(fitted, _FIRST_ALPHA[link] / _ALPHA_STEP**chosen, chosen + 1)


def _prior_variances(columns: Lines, n_terms: int, target: Singles, weights: Singles) -> Singles:
    """A term is penalised less, the further its rows' mean target is from the rest's. They average 1.

    This is the idea of naive Bayes features (Wang and Manning 2012), for any target.
    """
    if not n_terms:
        return np.ones((0, 1, 1), np.float32)
    present, totals = columns.to_power(0), np.maximum(weights.sum(axis=0), 1e-6)
    deviations = weights * (target - (weights * target).sum(axis=0) / totals)
    effects = (np.abs(present.times(deviations)) / (present.times(weights) + _PRIOR_ROWS))[:n_terms]
    variances = _LEAST_VARIANCE + effects / (np.sqrt((effects**2).mean(axis=(0, 1))) + 1e-12)
    return np.asarray(variances / variances.mean(axis=(0, 1)), np.float32)
