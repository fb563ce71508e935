"""Least squares and ridge: digits, units and dependent columns."""

import json
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import glassfit as gf
from glassfit.engines.linear import fit, inference
from glassfit.engines.linear.penalties import ridge
from glassfit.engines.linear.solvers import factors
from tests.support import DATA, needs_data

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6))]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def finding(model, code):
    [found] = [finding for finding in model.trace_.findings if finding.code == code]
    return found


@needs_data
@pytest.mark.filterwarnings("ignore:.*no better than a constant")
@pytest.mark.parametrize("name", NIST)
def test_nists_certified_digits(name):
    certified = json.loads((DATA / "nist" / "certified.json").read_text())[name]
    table = np.loadtxt(DATA / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    X = table[:, 1:]
    if name != "Longley":  # Python's powers, since NumPy's can be a few bits out
        X = np.array([[x**power for power in range(1, certified["degree"] + 1)] for x in X[:, 0].tolist()])
    summary = gf.LinearRegressor(fit_intercept=certified["intercept"]).fit(X, table[:, 0]).summary()
    assert_allclose(
        summary["coef"], np.array(certified["coefficients"], float), 1e-7 if name == "Filip" else 1e-12
    )
    errors = np.array(certified["standard_errors"], float)
    assert_allclose(
        summary["std_error"], errors, 1e-6 if name == "Filip" else 1e-9, atol=0 if errors.any() else 1e-13
    )


def rational_solution(X, y, weight):
    exact = np.vectorize(Fraction, otypes=[object])
    design = exact(np.c_[np.ones(len(X)), X])
    system = (design.T * exact(weight)) @ np.c_[design, exact(y)]
    for k in range(len(system)):
        pivot = system[k] / system[k, k]
        system -= np.outer(system[:, k], pivot)
        system[k] = pivot
    return system[:, -1].astype(float)


@pytest.mark.parametrize(("degree", "method"), [(2, "cholesky"), (4, "cholesky"), (7, "qr"), (11, "qr")])
def test_every_coefficient_is_the_rounded_exact_one(degree, method):
    x, weight = np.linspace(1, 3, 40), np.random.default_rng(0).uniform(1, 3, 40)
    X, y = x[:, None] ** np.arange(1, degree + 1), np.sin(x) + normal(40)
    model = gf.LinearRegressor().fit(X, y, weight)
    assert_allclose([model.intercept_, *model.coef_], rational_solution(X, y, weight), rtol=5e-16)
    [choice] = model.trace_.choices
    assert choice.value == method
    assert "condition number" in choice.reason


@pytest.mark.parametrize("unit", [1e-200, 1e-7, 1e7, 1e200])
def test_a_columns_unit_never_changes_predictions(unit):
    X = normal(200, 2)
    y = X.sum(axis=1) + normal(200, seed=1)
    plain, scaled = gf.LinearRegressor().fit(X, y), gf.LinearRegressor().fit(X * [unit, 1], y)
    assert_allclose(scaled.predict(X * [unit, 1]), plain.predict(X), atol=1e-13)
    assert_allclose(scaled.summary()["p_value"], plain.summary()["p_value"], rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_epoch_seconds_do_not_hide_a_flag(dtype):
    seconds, flag = 1_700_000_000 + np.arange(365) * 86_400, np.arange(365) % 2
    model = gf.LinearRegressor().fit(np.c_[seconds, flag].astype(dtype), 5 * flag + 1e-7 * seconds)
    assert_allclose(model.coef_, [1e-7, 5], rtol=1e-12)


@pytest.mark.parametrize("shift", [2, 1000])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n", [30, 40_000])
def test_a_shifted_copy_is_named_and_shares_the_effect(dtype, n, shift):
    a, other = normal(2, n).astype(dtype)
    table = pl.DataFrame({"a": a, "other": other, "b": a + dtype(shift)})
    with pytest.warns(gf.FitWarning, match="'a', 'b' are linearly dependent"):
        model = gf.LinearRegressor().fit(table, 3.0 * a + other + 0.01 * normal(n, seed=1))
    assert_allclose(model.coef_, [1.5, 1, 1.5], atol=0.01)
    assert finding(model, "dependent-columns").columns == ("a", "b")
    assert model.trace_.details["method"] == "cholesky"


def test_a_small_but_real_difference_between_columns_is_kept():
    a, b = normal(2, 100)
    model = gf.LinearRegressor().fit(np.c_[a, a + 1e-9 * b], b)
    assert_allclose(model.coef_, [-1e9, 1e9], rtol=1e-6)


def test_a_dependence_is_found_on_the_stable_path_too():
    a, b, c = normal(3, 100)
    with pytest.warns(gf.FitWarning, match="'x2', 'x3' are"):
        model = gf.LinearRegressor().fit(np.c_[a, a + 1e-6 * b, c, -c], b + 2 * c)
    assert model.trace_.details["method"] == "qr"
    assert_allclose(model.coef_, [-1e6, 1e6, 1, -1], rtol=1e-6)


def test_more_columns_than_rows_give_the_smallest_solution():
    X, y = normal(20, 300) * np.arange(1, 301), normal(20, seed=1)
    with pytest.warns(gf.FitWarning, match="more terms than rows"):
        model = gf.LinearRegressor().fit(X, y)
    expected = np.linalg.pinv((X - X.mean(axis=0)) / X.std(axis=0), 1e-10) @ (y - y.mean())
    assert_allclose(model.coef_ * X.std(axis=0), expected, atol=1e-12)


def test_constant_columns_are_named_also_when_rounding_disguises_them():
    x = normal(50)
    table = pl.DataFrame({"x": x, "fixed": 7.0, "nearly": np.where(x > 0, 0.1 + 0.2, 0.3), "blank": np.nan})
    with pytest.warns(gf.FitWarning, match="constant"):
        model = gf.LinearRegressor().fit(table, 2 * x, np.linspace(1, 2, 50))
    assert finding(model, "dependent-columns").columns == ("fixed", "nearly", "blank")
    assert_allclose(model.coef_, [2, 0, 0, 0, 0], atol=1e-15)


@pytest.mark.filterwarnings("ignore:.*no better than a constant")
@pytest.mark.parametrize("shape", [(80, 5), (10, 40)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_ridge_agrees_with_scikit_learn(shape, intercept, standardize):
    X, y = normal(*shape) * np.arange(1, shape[1] + 1) + 1, normal(shape[0], seed=1)
    weight = np.arange(len(y)) % 3 + 1
    scale = np.repeat(X, weight, axis=0).std(axis=0) if standardize else 1
    oracle = Ridge(7.0, fit_intercept=intercept, solver="svd").fit(X / scale, y, weight)
    model = gf.LinearRegressor(7.0, fit_intercept=intercept, standardize=standardize).fit(X, y, weight)
    assert_allclose(model.coef_ * scale, oracle.coef_, atol=1e-11)
    assert model.intercept_ == pytest.approx(oracle.intercept_)


@pytest.mark.parametrize("shape", [(60, 20), (25, 60)])
def test_the_automatic_penalty_is_that_of_leaving_one_out(shape):
    X = normal(*shape)
    y = X[:, :15].sum(axis=1) + 3 * normal(len(X), seed=1)
    model = gf.LinearRegressor("auto", standardize=False).fit(X, y)
    oracle = RidgeCV(model.trace_.details["alpha_candidates"], store_cv_results=True).fit(X, y)
    assert_allclose(model.trace_.details["alpha_losses"], oracle.cv_results_.mean(axis=0), rtol=1e-5)
    if len(X) > X.shape[1]:
        assert model.alpha_ == oracle.alpha_
    else:  # leaving one out prefers to pass through every row, by a margin within the noise
        assert oracle.alpha_ < 1e-4 < 1 < model.alpha_
        new = normal(5000, 60, seed=2)
        errors = [np.mean((each.predict(new) - new[:, :15].sum(axis=1)) ** 2) for each in (model, oracle)]
        assert errors[0] < errors[1]


def test_on_a_long_table_the_generalised_score_stands_in(monkeypatch):
    X = normal(3000, 10)
    y = 0.05 * X.sum(axis=1) + normal(3000, seed=1)
    exact = gf.LinearRegressor("auto").fit(X, y).trace_
    monkeypatch.setattr(ridge, "_LEAVE_ONE_OUT_CELLS", 0)
    quick = gf.LinearRegressor("auto").fit(X, y).trace_
    assert "generalised" in quick.choices[0].reason
    assert_allclose(quick.details["alpha_losses"], exact.details["alpha_losses"], rtol=3e-4)


def test_groups_are_held_out_whole():
    X, groups = normal(60, 8), np.arange(60) // 6
    y = X[:, 0] + normal(60, seed=1)
    details = gf.LinearRegressor("auto", standardize=False).fit(X, y, groups=groups).trace_.details
    for alpha, loss in list(zip(details["alpha_candidates"], details["alpha_losses"], strict=True))[::12]:
        predicted = cross_val_predict(Ridge(alpha), X, y, cv=PredefinedSplit(groups % 5))
        assert loss == pytest.approx(np.mean((predicted - y) ** 2))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("width", "method"), [(330, "cholesky"), (500, "eigen")])
def test_the_quick_routes_for_a_wide_table_agree_with_qr(width, method, intercept, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(310, width)) + rng.normal(size=(310, 1))
    X[1], y, weight = X[0], X[:, :9].sum(axis=1) + rng.normal(size=310), rng.integers(1, 3, 310)
    quick = gf.LinearRegressor("auto", fit_intercept=intercept).fit(X, y, weight)
    for module in (fit, factors):
        monkeypatch.setattr(module, "MANY_ROWS", 1000)
    sure = gf.LinearRegressor("auto", fit_intercept=intercept).fit(X, y, weight)
    assert [model.trace_.details["method"] for model in (quick, sure)] == [method, "qr"]
    assert quick.alpha_ == sure.alpha_
    np.testing.assert_allclose(quick.coef_, sure.coef_, atol=1e-11)


def test_robust_errors_from_single_precision_keep_six_digits(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(1e6, 1, size=(30_000, 190))
    y = 1e30 * (X[:, 0] + rng.standard_t(2, len(X)) * (X[:, 1] - 1e6))
    quick = gf.LinearRegressor().fit(X, y).summary()["robust_std_error"]
    monkeypatch.setattr(inference, "_SINGLE_CONDITION", 0)
    assert 0 < (gf.LinearRegressor().fit(X, y).summary()["robust_std_error"] / quick - 1).abs().max() < 1e-6
