"""Poisson, gamma and Tweedie regression, and exposures."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import TweedieRegressor

import glassfit as gf
from glassfit.engines.linear.passes.deviance import deviance_pass
from glassfit.runtime.arrays import read_only
from tests.estimators.linear.claims import FAMILIES, claims, oracle
from tests.export.runtime import assert_agrees

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


@pytest.mark.parametrize("loss", [gf.losses.Poisson(), gf.losses.Tweedie(1.2), gf.losses.Gamma()], ids=str)
def test_the_compiled_pass_is_the_loss(loss):
    rng = np.random.default_rng(0)
    y, raw, out = rng.poisson(2, 99) + 0.1 * (loss.power == 2), rng.normal(size=99), np.empty((3, 99))
    deviance_pass(read_only(y), raw, loss.power, out)
    assert_allclose(out, [loss.value(y, raw), loss.gradient(y, raw), loss.hessian(y, raw)], atol=1e-13)


@pytest.mark.parametrize("loss", FAMILIES)
def test_coefficients_and_totals_agree_with_statsmodels(loss):
    table, design, y, years = claims(loss)
    model, expected = (
        gf.LinearRegressor(loss=loss).fit(table, y, exposure=years),
        oracle(loss, design, y, years),
    )
    assert_allclose([model.intercept_, *model.coef_], expected.params, rtol=1e-8)
    totals = expected.fittedvalues * (1 if loss == "poisson" else years)
    assert_allclose(model.predict(table, exposure=years), totals, rtol=1e-8)
    assert_allclose(model.predict(table), totals / years, rtol=1e-8)
    assert model.score(table, y, exposure=years) == pytest.approx(1 - np.mean((y - totals) ** 2) / y.var())


@pytest.mark.parametrize("loss", POWERS)
def test_the_penalty_stands_beside_half_the_deviance(loss):
    _, design, y, _ = claims(loss)
    model = gf.LinearRegressor(40.0, loss=loss, standardize=False).fit(design[:, 1:], y)
    peer = TweedieRegressor(
        power=POWERS[loss], link="log", alpha=40 / len(y), solver="newton-cholesky", tol=1e-12
    )
    assert_allclose(model.coef_, peer.fit(design[:, 1:], y).coef_, rtol=1e-6)


@pytest.mark.parametrize("alpha", [0.0, 50.0, "auto"])
@pytest.mark.parametrize("loss", FAMILIES)
def test_the_unit_of_exposure_changes_no_total(loss, alpha):
    table, _, y, years = claims(loss)
    yearly, daily = (gf.LinearRegressor(alpha, loss=loss).fit(table, y, exposure=years * k) for k in (1, 365))
    assert_allclose(
        daily.predict(table, exposure=365 * years), yearly.predict(table, exposure=years), rtol=1e-7
    )


@pytest.mark.parametrize("loss", ["squared_error", "tweedie"])
def test_a_weight_repeats_a_row_with_its_exposure(loss):
    table, _, y, years = claims(loss)
    weight = np.arange(len(y)) % 3
    rows, alpha = np.repeat(np.arange(len(y)), weight), "auto" if loss == "squared_error" else 30.0
    weighted = gf.LinearRegressor(alpha, loss=loss).fit(table, y, weight, exposure=years)
    repeated = gf.LinearRegressor(alpha, loss=loss).fit(table[rows], y[rows], exposure=years[rows])
    assert_allclose(weighted.coef_, repeated.coef_, rtol=1e-8)


def test_a_level_is_rare_by_its_rows_and_not_its_exposure():
    table, _, y, years = claims("poisson")
    brief = years * np.where(table["region"] == "east", 1, 1e-4)
    model = gf.LinearRegressor(loss="poisson").fit(table, y, exposure=brief)
    assert model.term_names_ == ["age", "region=north", "region=west"]


@pytest.mark.parametrize("scale", [1e-9, 1e12])
@pytest.mark.parametrize("loss", POWERS)
def test_the_targets_unit_changes_only_the_intercept(loss, scale):
    table, _, y, _ = claims(loss)
    plain, scaled = (gf.LinearRegressor(loss=loss).fit(table, y * k) for k in (1, scale))
    assert_allclose(scaled.predict(table), scale * plain.predict(table), rtol=1e-7)
    levels_alone = gf.LinearRegressor(loss=loss, fit_intercept=False).fit(table, y * scale)
    assert_allclose(levels_alone.predict(table), scaled.predict(table), rtol=1e-7)


def test_the_search_penalises_noise_and_spares_signal():
    rng = np.random.default_rng(0)
    X, fit = rng.normal(size=(300, 30)), gf.LinearRegressor("auto", loss="poisson").fit
    weak, strong = (fit(X, rng.poisson(np.exp(size * X.sum(axis=1)))).alpha_ for size in (0.03, 0.25))
    assert weak > 10 * strong


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_a_level_of_zeros_is_a_finding(loss):
    table, _, y, _ = claims(loss)
    y = np.where(table["region"] == "west", 0, y)
    with pytest.warns(gf.FitWarning, match="always zero are set apart by 'region=west'"):
        model = gf.LinearRegressor(loss=loss).fit(table, y)
    assert [(f.code, f.columns) for f in model.trace_.findings] == [("separable-zeros", ("region",))]
    assert not gf.LinearRegressor(1.0, loss=loss).fit(table, y).trace_.findings


def test_a_fit_that_is_cut_short_says_so():
    table, _, y, _ = claims("gamma")
    with pytest.warns(gf.FitWarning, match="unfinished after 1 step"):
        gf.LinearRegressor(loss="gamma", max_iter=1).fit(table, y)


@pytest.mark.parametrize(
    ("settings", "y", "exposure", "message"),
    [
        ({"loss": "poisson"}, [1, -1, 2], None, r"zero or more, but it is not in row 1 \(-1\)"),
        ({"loss": "gamma"}, [1, 2, 0], None, "above zero, but it is not in row 2"),
        ({"loss": "tweedie"}, [0, 0, 0], None, "at least one target above zero"),
        ({"loss": "poisson", "solver": "gd"}, [1, 2, 4], None, "solver='gd' is for squared error"),
        ({}, [1, 2, 4], [1, 0, 1], "exposure must be above zero, but it is not in row 1"),
        ({}, [1, 2, 4], [1, 1, np.nan], r"exposure is missing \(NaN\) in row 2"),
    ],
)
def test_refusals(settings, y, exposure, message):
    with pytest.raises(gf.InputError, match=message):
        gf.LinearRegressor(**settings).fit([[1], [2], [3]], y, exposure=exposure)


def test_the_model_is_explained_saved_and_exported(tmp_path):
    table, _, y, years = claims("tweedie")
    model = gf.LinearRegressor("auto", loss="tweedie", power=1.3).fit(table, y, exposure=years)
    assert_allclose(np.exp(gf.explain(model, table).sum_horizontal()), model.predict(table))
    gf.save(model, tmp_path / "model.glassfit")
    for copy in (gf.load(tmp_path / "model.glassfit"), pickle.loads(pickle.dumps(model))):
        assert copy._metric == gf.losses.Tweedie(1.3)
        assert_allclose(copy.predict(table, exposure=years), model.predict(table, exposure=years), rtol=0)
    assert_agrees(model, table)
    with pytest.raises(gf.InputError, match="predict_interval is for least squares"):
        model.predict_interval(table)


@pytest.mark.parametrize("loss", POWERS)
def test_a_replay_shows_the_traces_steps(loss):
    table, _, y, _ = claims(loss)
    model = gf.LinearRegressor(5.0, loss=loss).fit(table, y)
    shown = gf.replay(model, table, y, steps=[0, 1, model.n_iter_])
    first, last = shown.row(0, named=True), shown.filter(pl.col("step") == model.n_iter_)
    assert_allclose(first["dW"], first["dW_numeric"], rtol=1e-6)
    assert_allclose(last["prediction"], model.predict(table))
    assert last["loss"][0] == pytest.approx(model._loss.mean(y, model.predict_raw(table)))
