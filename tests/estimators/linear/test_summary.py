"""Standard errors, intervals and inflation factors against statsmodels."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import variance_inflation_factor

import glassfit as gf


def uneven_noise(n=300):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3)) @ [[1, 0.8, 0], [0, 1, 30], [0, 0, 100]] + [5, -2, 1000]
    return X, X @ [0.3, -0.2, 0.002] + rng.normal(size=n) * (0.2 + np.abs(X[:, 0] - 5))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("robust", [False, True])
def test_least_squares_agrees_with_statsmodels_on_repeated_rows(intercept, robust):
    X, y = uneven_noise()
    weight = np.random.default_rng(1).integers(1, 4, len(y))
    design = np.repeat(sm.add_constant(X) if intercept else X, weight, axis=0)
    oracle = sm.OLS(np.repeat(y, weight), design).fit(cov_type="HC1" if robust else "nonrobust", use_t=True)
    summary = gf.LinearRegressor(fit_intercept=intercept).fit(X, y, weight).summary(0.9, robust=robust)
    assert_allclose(summary["coef"], oracle.params, rtol=1e-9)
    assert_allclose(summary["robust_std_error" if robust else "std_error"], oracle.bse, rtol=1e-9)
    assert_allclose(summary["lower", "upper"], oracle.conf_int(0.1), rtol=1e-8)
    assert_allclose(summary["p_value"], oracle.pvalues, rtol=1e-7)


def test_inflation_factors_and_standardised_units():
    X, y = uneven_noise()
    summary = gf.LinearRegressor().fit(X, y).summary()
    assert_allclose(summary["vif"][1:], [variance_inflation_factor(sm.add_constant(X), j) for j in (1, 2, 3)])
    standardised = sm.OLS(y, sm.add_constant((X - X.mean(axis=0)) / X.std(axis=0))).fit()
    assert_allclose(summary["standardized_coef"], standardised.params)


def test_categories_and_prediction_intervals_agree_with_a_formula():
    X, y = uneven_noise()
    table = pl.DataFrame({"kind": np.array(list("aaabc"))[np.arange(300) % 5], "x": X[:, 0]})
    oracle = smf.ols("y ~ kind + x", table.with_columns(y=y).to_pandas()).fit()
    model = gf.LinearRegressor().fit(table, y)
    assert model.summary()["term"].to_list() == ["intercept", "kind=b", "kind=c", "x"]
    assert_allclose(model.summary()["std_error"], oracle.bse)
    assert_allclose(model.summary()["robust_std_error"], oracle.HC1_se)
    new = table[:9].with_columns(pl.col("x") * 3)
    expected = oracle.get_prediction(new.to_pandas()).conf_int(obs=True, alpha=0.2)
    assert_allclose(model.predict_interval(new, 0.8)["lower", "upper"], expected)


def test_robust_errors_survive_bad_conditioning():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 200))
    y = a + noise * np.abs(a)
    tame = gf.LinearRegressor().fit(np.c_[a, b], y).summary()["robust_std_error"]
    wild = gf.LinearRegressor().fit(np.c_[a, a + 1e-9 * b], y).summary()["robust_std_error"]
    assert wild[2] * 1e-9 == pytest.approx(tame[2], rel=1e-5)


def test_logistic_regression_agrees_with_statsmodels():
    X, y = uneven_noise()
    y = y > np.median(y)
    summary = gf.LinearClassifier(alpha=0).fit(X, y).summary()
    oracle = sm.Logit(y, sm.add_constant(X))
    assert_allclose(summary["coef"], oracle.fit(disp=0).params, rtol=1e-7)
    assert_allclose(summary["p_value"], oracle.fit(disp=0).pvalues, rtol=1e-6)
    assert_allclose(summary["robust_std_error"], oracle.fit(disp=0, cov_type="HC0").bse, rtol=1e-7)


def test_softmax_errors_are_those_of_centred_coefficients():
    X, y = uneven_noise()
    y = np.digitize(y, np.quantile(y, [0.3, 0.7]))
    summary = gf.LinearClassifier(C=np.inf).fit(X, y).summary()
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(4))
    for column, kind in (("std_error", "nonrobust"), ("robust_std_error", "HC0")):
        oracle = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0, cov_type=kind)
        assert_allclose(summary["coef"], centring @ oracle.params.T.ravel(), rtol=1e-6)
        assert_allclose(summary[column] ** 2, np.diag(centring @ oracle.cov_params() @ centring.T), rtol=1e-6)
    assert summary["class"].to_list() == [0] * 4 + [1] * 4 + [2] * 4


def test_a_penalty_withholds_them():
    X, y = uneven_noise()
    model = gf.LinearRegressor(alpha=1).fit(X, y)
    summary = model.summary()
    assert (
        summary["std_error", "robust_std_error", "lower", "upper", "p_value"].null_count().row(0) == (4,) * 5
    )
    assert "penalty" in summary["note"][0]
    assert_allclose(summary["coef"][1:], model.coef_)
    with pytest.raises(gf.InputError, match="penalty"):
        model.predict_interval(X)


def test_only_dependent_terms_lose_theirs():
    X, y = uneven_noise()
    with pytest.warns(gf.FitWarning, match="dependent"):
        summary = gf.LinearRegressor().fit(np.c_[X, 2 * X[:, 2]], y).summary()
    assert summary["std_error"].is_null().to_list() == [False, False, False, True, True]
    assert_allclose(summary["std_error"][:3], sm.OLS(y, sm.add_constant(X)).fit().bse[:3])


def test_a_level_given_in_percent_is_refused():
    with pytest.raises(gf.InputError, match="level"):
        gf.LinearRegressor().fit(*uneven_noise()).summary(95)
