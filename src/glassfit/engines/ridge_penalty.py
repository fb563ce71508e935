"""Choosing a ridge penalty by its held-out errors, without being misled by rows of high leverage.

Such a row's leave-one-out error is large, and swings with the penalty. Where it happens to pass through
zero, the total has a minimum that says nothing about new rows. The marginal likelihood has no such minima.
So a penalty far below the one that it prefers must win by a margin that a few rows cannot supply.
"""

from collections.abc import Callable

import numpy as np

from glassfit.runtime.arrays import Floats

_FAR_BELOW = 10.0
_HIGH_LEVERAGE = 0.5
_STANDARD_ERRORS = 3.0  # k rows alone reach at most the square root of k


def likeliest_alpha(
    alphas: Floats, values: Floats, explained: Floats, squares: float, n_rows: float
) -> float:
    """The candidate with the greatest marginal likelihood, with the noise's variance profiled out.

    `values` are the eigenvalues of Z'WZ, `explained` the squares of Z'Wy along its eigenvectors, and
    `squares` is y'Wy.
    """
    penalised = squares - (explained / (values + alphas[:, None])).sum(axis=1)
    penalised = np.maximum(penalised, 1e-14 * squares + 1e-300)
    costs = n_rows * np.log(penalised) + np.log1p(values / alphas[:, None]).sum(axis=1)
    return float(alphas[np.argmin(costs)])


def paired_evidence(errors: Floats, leverages: Floats, weight: Floats) -> Floats:
    """Sums over rows, from their (2, row) squared errors and leverages at a weak and a strong penalty.

    They are what the weak penalty gains, the variance of that, and the count of rows of high leverage.
    """
    gains = errors[1] - errors[0]
    return np.array([weight @ gains, weight @ gains**2, np.count_nonzero(leverages[0] > _HIGH_LEVERAGE)])


def choose_alpha(
    alphas: Floats, losses: Floats, likeliest: float, evidence: Callable[[list[int]], Floats]
) -> tuple[int, str]:
    """The chosen candidate's position and, if it has not the least loss, a clause that says why.

    `evidence` gives the `paired_evidence` of all rows for two positions.
    """
    best = int(np.argmin(losses))
    if alphas[best] * _FAR_BELOW >= likeliest:
        return best, ""
    safe = int(np.argmin(np.where(alphas >= likeliest, losses, np.inf)))
    gain, variance, n_high = evidence([best, safe])
    if not n_high or gain > _STANDARD_ERRORS * variance**0.5:
        return best, ""
    return safe, (
        f", among penalties of at least {likeliest:.3g}, the marginal likelihood's choice; "
        f"{alphas[best]:.3g} did better only within the noise, and leaves rows of high leverage"
    )
