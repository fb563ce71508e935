"""Ratios, clustered errors, reference levels, deviance, dispersion and AIC, against statsmodels."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glassfit as gf
from tests.estimators.linear.claims import FAMILIES, LOG, claims, oracle


def statistics(model):
    return [model.deviance_, model.null_deviance_, model.dispersion_, model.aic_]


def expected_statistics(fit):
    return [fit.deviance, fit.null_deviance, fit.pearson_chi2 / fit.df_resid, fit.aic]


@pytest.mark.parametrize("n", [300, 14_000], ids=["newton", "lbfgs"])
@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_errors_ratios_and_statistics_under_a_log_link(loss, n):
    table, design, y, years = claims(loss, n)
    model, fit = gf.LinearRegressor(loss=loss).fit(table, y, exposure=years), oracle(loss, design, y, years)
    summary = model.summary(0.9)
    assert_allclose(summary["std_error"], fit.bse, rtol=1e-7)
    assert_allclose(summary["p_value"], fit.pvalues, rtol=1e-5, atol=1e-12)
    assert_allclose(summary["rate_ratio"], np.exp(fit.params), rtol=1e-7)
    assert_allclose(summary["rate_ratio_lower", "rate_ratio_upper"], np.exp(fit.conf_int(0.1)), rtol=1e-7)
    assert_allclose(
        summary["robust_std_error"], oracle(loss, design, y, years, cov_type="HC0").bse, rtol=1e-7
    )
    assert_allclose(statistics(model), expected_statistics(fit), rtol=1e-7)


@pytest.mark.parametrize(("power", "shape"), [(1.05, 3), (1.9, 3), (1.5, 5000)])
def test_the_tweedie_likelihood_at_any_power_and_dispersion(power, shape):
    _, design, _, _ = claims("gamma", 100)
    y = np.random.default_rng(0).gamma(shape, np.exp(design[:, 2]))
    fit = sm.GLM(y, design, sm.families.Tweedie(LOG, power)).fit(tol=1e-12)
    if np.isinf(fit.aic):
        pytest.skip("older SciPy overflows in the oracle's likelihood")
    model = gf.LinearRegressor(loss="tweedie", power=power).fit(design[:, 1:], y)
    assert model.aic_ == pytest.approx(fit.aic, rel=1e-7)


def test_least_squares_with_an_exposure_is_weighted_least_squares():
    table, design, y, years = claims("squared_error")
    model, fit = gf.LinearRegressor().fit(table, y, exposure=years), sm.WLS(y / years, design, years).fit()
    assert_allclose(model.summary()["std_error", "robust_std_error"], np.c_[fit.bse, fit.HC1_se])
    assert_allclose(statistics(model), [fit.ssr, fit.centered_tss, fit.scale, fit.aic])


def test_odds_ratios_and_the_statistics_of_classes():
    table, design, y, _ = claims("poisson")
    model, fit = (
        gf.LinearClassifier(alpha=0).fit(table, y > 0),
        sm.GLM(y > 0, design, sm.families.Binomial()).fit(),
    )
    ratios = model.summary()["odds_ratio", "odds_ratio_lower", "odds_ratio_upper"]
    assert_allclose(ratios, np.exp(np.c_[fit.params, fit.conf_int()]), rtol=1e-6)
    assert_allclose(statistics(model), expected_statistics(fit))
    three = gf.LinearClassifier(alpha=0).fit(table, y.clip(0, 2))
    assert three.aic_ == pytest.approx(sm.MNLogit(y.clip(0, 2), design).fit(disp=0).aic)


@pytest.mark.parametrize("loss", FAMILIES)
def test_weights_count_rows_in_every_statistic(loss):
    table, _, y, years = claims(loss)
    rows, weight = np.repeat(np.arange(800), np.arange(800) % 3), np.arange(800) % 3
    weighted = gf.LinearRegressor(loss=loss).fit(table, y, weight, exposure=years)
    repeated = gf.LinearRegressor(loss=loss).fit(table[rows], y[rows], exposure=years[rows])
    assert_allclose(statistics(weighted), statistics(repeated))
    assert_allclose(*(model.summary()["std_error", "robust_std_error"] for model in (weighted, repeated)))


@pytest.mark.parametrize("loss", [*FAMILIES, "logistic"])
@pytest.mark.filterwarnings("ignore:cov_type not fully")
def test_clustered_errors(loss):
    n = 70_000 if loss == "squared_error" else 800  # so that a group spans two pieces
    table, design, y, years = claims("poisson" if loss == "logistic" else loss, n)
    groups = np.random.default_rng(0).integers(0, 25, n)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    if loss == "logistic":
        model, fit = (
            gf.LinearClassifier(alpha=0).fit(table, y > 0, groups=groups),
            sm.Logit(y > 0, design).fit(disp=0, **options),
        )
    else:
        model = gf.LinearRegressor(loss=loss).fit(table, y, groups=groups, exposure=years)
        weighted = sm.WLS(y / years, design, years)
        fit = (
            weighted.fit(use_t=True, **options)
            if loss == "squared_error"
            else oracle(loss, design, y, years, **options)
        )
    assert_allclose(model.summary()["std_error"], fit.bse, rtol=1e-7)
    assert_allclose(model.summary(robust=True)["lower", "upper"], fit.conf_int(), rtol=1e-6)


def test_a_penalty_leaves_the_deviance_and_the_ratios():
    table, _, y, _ = claims("poisson")
    model = gf.LinearRegressor(5.0, loss="poisson").fit(table, y)
    assert model.deviance_ == pytest.approx(FAMILIES["poisson"].deviance(y, model.predict(table)))
    assert np.isnan([model.dispersion_, model.aic_]).all()
    assert model.summary()["rate_ratio", "rate_ratio_lower"].null_count().row(0) == (0, 5)


@pytest.mark.parametrize("n", [800, 14_000])
def test_a_level_of_zeros_loses_its_own_errors_alone(n):
    table, design, y, years = claims("poisson", n)
    others = design[:, 3] == 0
    with pytest.warns(gf.FitWarning, match="always zero"):
        summary = gf.LinearRegressor(loss="poisson").fit(table, y * others, exposure=years).summary()
    assert summary["note"].to_list() == [None] * 3 + ["withheld: the coefficient has no finite optimum"]
    fit = oracle("poisson", design[others, :3], y[others], years[others])
    assert_allclose(summary["coef", "std_error"][:3], np.c_[fit.params, fit.bse], rtol=1e-6)


def test_a_chosen_reference_level(tmp_path):
    table, design, y, years = claims("poisson")
    model = gf.LinearRegressor(loss="poisson", reference_levels={"region": "north"}).fit(
        table, y, exposure=years
    )
    assert model.term_names_ == ["age", "region=east", "region=west"]
    design[:, 2] = table["region"] == "east"
    fit = oracle("poisson", design, y, years)
    assert_allclose(model.summary()["coef", "std_error"], np.c_[fit.params, fit.bse], rtol=1e-7)
    codes = pl.DataFrame({"zone": [1, 2, 3] * 20 + [4, 5, 6]})
    model = gf.LinearRegressor(1.0, categorical_features=[0], reference_levels={0: 5}).fit(codes, y[:63])
    assert model.term_names_ == ["zone=1", "zone=2", "zone=3", "zone is rare"]
    gf.save(model, tmp_path / "model.glassfit")
    assert gf.load(tmp_path / "model.glassfit").reference_levels == {0: 5}


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ({"region": "south"}, "no level 'south'; its levels are 'east'"),
        ({"age": 30}, "not a category"),
        ({"town": 1}, "town"),
    ],
)
def test_a_bad_reference_level_is_refused(levels, message):
    table, _, y, _ = claims("poisson")
    with pytest.raises(gf.InputError, match=message):
        gf.LinearRegressor(reference_levels=levels).fit(table, y)
