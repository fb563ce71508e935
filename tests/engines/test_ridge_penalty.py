import numpy as np
import pytest
from scipy.stats import multivariate_normal

import glassfit as gf
from glassfit.engines.ridge_penalty import likeliest_alpha


def test_the_likeliest_alpha_maximises_the_normal_density():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(30, 8))
    y, alphas = Z @ rng.normal(size=8) + 2 * rng.normal(size=30), np.logspace(-2, 3, 41)

    def density(alpha):
        shape = np.eye(30) + Z @ Z.T / alpha
        return multivariate_normal(cov=shape * (y @ np.linalg.solve(shape, y) / 30)).logpdf(y)

    values, vectors = np.linalg.eigh(Z.T @ Z)
    assert likeliest_alpha(alphas, values, (y @ Z @ vectors) ** 2, y @ y, 30) == max(alphas, key=density)


def nearly_square(seed, noise):
    """With 48 columns on 50 rows, every leverage is near 1 under a small penalty."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(550, 48))
    return X, X[:, :15].sum(axis=1) + noise * rng.normal(size=550)


@pytest.mark.parametrize(
    "model", [gf.LinearRegressor("auto"), gf.KernelRidgeRegressor("linear", alpha="auto")]
)
def test_a_chance_minimum_at_a_tiny_penalty_is_passed_over(model):
    X, y = nearly_square(34, noise=1.0)
    details = gf.LinearRegressor("auto").fit(X[:50], y[:50]).trace_.details
    least = details["alpha_candidates"][np.argmin(details["alpha_losses"])]
    misled = gf.LinearRegressor(least).fit(X[:50], y[:50])
    assert misled.score(X[50:], y[50:]) < 0 < 0.5 < model.fit(X[:50], y[:50]).score(X[50:], y[50:])
    [choice] = (choice for choice in model.trace_.choices if choice.name == "alpha")
    assert "high leverage" in choice.reason


def test_a_tiny_penalty_stays_where_there_is_no_noise():
    X, y = nearly_square(0, noise=0.0)
    assert gf.LinearRegressor("auto").fit(X[:50], y[:50]).score(X[50:], y[50:]) > 0.9999
