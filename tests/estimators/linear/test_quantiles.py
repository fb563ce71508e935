"""Absolute, quantile and Huber loss."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.linear_model import QuantileRegressor

import glassfit as gf
from glassfit.engines.linear.kinks import BoundedSlope
from tests.estimators.contract import mixed_table
from tests.export.runtime import assert_agrees

LEVELS = [0.1, 0.5, 0.9]


def skewed(n=301, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (n, 3)) * [1, 100, 0.01] + [0, 1e4, 0]
    return X, 2 * X[:, 0] + 0.03 * X[:, 1] + (0.2 + X[:, 0]) * rng.exponential(size=n)


@pytest.mark.parametrize("level", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_quantile_is_the_linear_programmes_solution(level, intercept):
    (X, y), weight = skewed(), np.random.default_rng(1).lognormal(1, 2, 301)
    model = gf.LinearRegressor(loss="quantile", quantile=level, fit_intercept=intercept)
    peer = QuantileRegressor(quantile=level, alpha=0, fit_intercept=intercept).fit(X, y, weight)
    assert_allclose(model.fit(X, y, weight).coef_, peer.coef_, rtol=1e-6)
    assert model.trace_.stop_reason == "converged"


def test_absolute_error_is_the_median_and_ignores_how_far_out_an_outlier_is():
    X, y = skewed()
    model = gf.LinearRegressor(loss="absolute_error").fit(X, y)
    expected = sm.QuantReg(y, sm.add_constant(X - X.mean(axis=0))).fit(p_tol=1e-10, max_iter=5000)
    assert_allclose(model.coef_, expected.params[1:], rtol=1e-4)
    y[np.argmax(y - model.predict(X))] = 1e9
    assert_allclose(gf.LinearRegressor(loss="absolute_error").fit(X, y).coef_, model.coef_, rtol=1e-5)


@pytest.mark.parametrize("alpha", [0.0, 30.0])
def test_huber_reaches_the_optimum(alpha):
    X, y = skewed()
    Z, loss = np.c_[np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)], gf.losses.Huber(0.3)
    penalty = alpha * np.array([0, 1, 1, 1])
    model = gf.LinearRegressor(alpha, loss="huber", huber_delta=0.3).fit(X, y)
    fitted = model.summary()["standardized_coef"].to_numpy()
    assert_allclose(Z.T @ loss.gradient(y, Z @ fitted) + penalty * fitted, 0, atol=1e-5)


def test_the_duality_gap_bounds_what_is_left_to_gain():
    X, y = skewed()
    model = gf.LinearRegressor(20.0, loss="quantile", quantile=0.8).fit(X, y)
    steps, Z = model.trace_.steps, np.c_[np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)]

    def objective(p):
        return gf.losses.Quantile(0.8).mean(y, Z @ p) + 10 * p[1:] @ p[1:] / len(y)

    fitted = model.summary()["standardized_coef"].to_numpy()
    best = minimize(objective, fitted + 0.01, method="Nelder-Mead", tol=1e-10).fun
    assert steps["objective"][-1] == pytest.approx(objective(fitted)) == pytest.approx(best, rel=1e-4)
    assert (steps["objective"] - steps["duality_gap"] <= objective(fitted) + 1e-12).all()
    assert steps["duality_gap"][-1] < 1e-10


def test_a_list_is_each_quantile_alone_and_never_crosses():
    X, y = skewed()
    model = gf.LinearRegressor(5.0, quantile=LEVELS).fit(X, y)
    alone = [gf.LinearRegressor(5.0, loss="quantile", quantile=level).fit(X, y) for level in LEVELS]
    assert_allclose(model.coef_, [each.coef_ for each in alone], rtol=1e-5)
    far = X - [5, 0, 0]
    assert (np.diff(model.predict_raw(far)) < 0).any()
    assert (np.diff(model.predict(far)) >= 0).all()
    assert model.summary()["quantile"].unique().sort().to_list() == LEVELS
    assert 0.1 < model.score(X, y) < 1
    assert gf.LinearRegressor(quantile=[0.3]).fit(X, y).predict(X).shape == (len(y), 1)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("settings", [{"quantile": LEVELS}, {"loss": "huber"}], ids=str)
def test_the_targets_unit_changes_nothing_under_the_automatic_penalty(settings, unit):
    X, y = skewed()
    plain, scaled = (gf.LinearRegressor("auto", **settings).fit(X, y * k).predict(X) for k in (1, unit))
    assert_allclose(scaled / unit, plain, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
@pytest.mark.parametrize("loss", ["quantile", "huber"])
def test_degenerate_tables_converge(loss):
    X, y = skewed(40)
    cases = [
        (X, X @ [1, 2, 3]),
        (X, np.full(40, 7.0)),
        (np.c_[X, X], y),
        (X[:2], y[:2]),
        (X, 1.0 * (y > 304)),
    ]
    for table, target in cases:
        model = gf.LinearRegressor(loss=loss).fit(table, target)
        assert model.trace_.stop_reason == "converged"
        assert model.trace_.steps["train_loss"][-1] <= model.trace_.steps["train_loss"][0] + 1e-9


@pytest.mark.parametrize("settings", [{"quantile": LEVELS}, {"quantile": [0.2]}, {"loss": "huber"}], ids=str)
def test_replay_explanations_files_and_onnx_agree_with_the_fit(settings, tmp_path):
    table, y = mixed_table()
    gf.save(gf.LinearRegressor("auto", **settings).fit(table, y), tmp_path / "m.glassfit")
    model = gf.load(tmp_path / "m.glassfit")
    predicted, last = model.predict(table).reshape(len(y), -1), model.trace_.best_step
    shown = gf.replay(model, table, y, [1, last], h=0)
    assert_allclose(shown["loss"][[0, -1]], model.trace_.steps["train_loss"][[1, last]])
    assert_allclose(shown.filter(pl.col("step") == last)["prediction"], predicted.ravel())
    assert_allclose(gf.explain(model, table).sum_horizontal(), predicted[:, predicted.shape[1] // 2])
    assert_agrees(model, table)


def test_a_rounded_kink_has_its_derivatives_and_stays_near_the_loss():
    loss, rng = gf.losses.Quantiles((0.1, 0.7)), np.random.default_rng(0)
    rounded, y, raw = BoundedSlope.of(loss).rounded(0.5), rng.normal(size=50), rng.normal(size=(50, 2))
    assert gf.losses.check_gradient(rounded, y, raw).passed
    assert np.abs(rounded.value(y, raw) - loss.value(y, raw)).max() <= 0.5 / 4
