import numpy as np
import pytest

import glassfit as gf

PLAIN = {"preset": "plain", "n_estimators": 15, "max_leaf_nodes": 6, "n_jobs": 1}


def policies(n=1500, seed=0):
    random = np.random.default_rng(seed)
    X, years = random.normal(size=(n, 3)), random.uniform(0.02, 2, n)
    rate = np.exp(0.8 * X[:, 0] - 0.7)
    claims = random.poisson(rate * years)
    return X, years, rate, claims, random.gamma(2 * claims, 500)


def test_a_poisson_exposure_is_the_offset_of_its_logarithm():
    X, years, _, claims, _ = policies()
    settings = PLAIN | {"l2_regularization": 3.0}
    model = gf.BoostingRegressor("poisson", **settings).fit(X, claims, exposure=years)
    margin = np.log(years * claims.sum() / years.sum())
    offset = gf.BoostingRegressor("poisson", **settings).fit(X, claims, base_margin=margin)
    assert model.predict(X, exposure=years) == pytest.approx(offset.predict(X, base_margin=margin))
    assert model.predict(X) * years == pytest.approx(list(model.staged_predict(X, exposure=years))[-1])
    assert model.score(X, claims, exposure=years) > model.score(X, claims)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie", "squared_error", "huber", "absolute_error"])
@pytest.mark.parametrize("settings", [PLAIN | {"l2_regularization": 2.0}, {"n_estimators": 15}])
def test_the_unit_of_exposure_changes_only_the_scale_of_the_rate(loss, settings):
    X, years, _, claims, amounts = policies()
    y = claims if loss == "poisson" else amounts + (loss != "tweedie") * (9 + X[:, 1])
    yearly = gf.BoostingRegressor(loss, **settings).fit(X, y, exposure=years)
    daily = gf.BoostingRegressor(loss, **settings).fit(X, y, exposure=365 * years)
    assert 365 * daily.predict(X) == pytest.approx(yearly.predict(X), rel=1e-6)
    assert daily.model_.covers.sum() == pytest.approx(15 * len(X))


def test_a_default_tweedie_fit_finds_the_mean_in_any_unit():
    X, years, rate, _, amounts = policies(4000)
    euros = gf.BoostingRegressor("tweedie").fit(X, amounts, exposure=years).predict(X)
    millions = gf.BoostingRegressor("tweedie").fit(X, amounts / 1e6, exposure=years).predict(X)
    assert 1e6 * millions == pytest.approx(euros, rel=1e-6)
    assert np.median(np.abs(np.log(euros / (1000 * rate)))) < 0.15


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "squared_error", "absolute_error"])
def test_the_trace_and_the_replay_are_of_the_rate_weighted_by_exposure(loss):
    X, years, _, _, y = policies()
    weight, held = np.arange(len(y)) % 3, slice(0, 300)
    beside = {"X_val": X[held], "y_val": y[held], "exposure_val": years[held]}
    model = gf.BoostingRegressor(loss, **PLAIN).fit(X, y, weight, exposure=years, **beside)
    own, raw, last = model.trace_.details["loss"], model.predict_raw(X), model.trace_.steps[-1]
    assert last["train_loss"].item() == pytest.approx(own.mean(y / years, raw, weight * years))
    assert last["validation_loss"].item() == pytest.approx(
        own.mean((y / years)[held], raw[held], years[held])
    )
    steps = gf.replay(model, X, y, [15], sample_weight=weight, exposure=years)
    assert steps["score_after"].to_numpy() == pytest.approx(raw[weight > 0])
    if loss == "poisson":
        expected = years[weight > 0] * np.exp(steps["score_before"].to_numpy())
        assert steps["pseudo_residual"].to_numpy() == pytest.approx(y[weight > 0] - expected)
    with pytest.raises(gf.InputError, match="the fit had an exposure"):
        gf.replay(model, X, y, sample_weight=weight)


@pytest.mark.parametrize("power", [1.0, 1.3, 1.9, 2.0])
def test_a_leaf_takes_the_step_of_least_deviance(power):
    X, years, _, _, amounts = policies()
    y, side = amounts + (power == 2), X[:, :1] > 0
    model = gf.BoostingRegressor("tweedie", power=power, preset="plain", n_estimators=1, learning_rate=1)
    rates = model.fit(side, y, exposure=years).predict([[False], [True]])
    assert rates == pytest.approx([y[rows].sum() / years[rows].sum() for rows in (~side[:, 0], side[:, 0])])


@pytest.mark.parametrize("bad", [0, -1, np.nan])
def test_a_bad_exposure_is_refused_by_row(bad):
    X, years, _, claims, _ = policies(50)
    wrong, model = np.where(np.arange(50) == 7, bad, years), gf.BoostingRegressor("poisson", **PLAIN)
    with pytest.raises(gf.InputError, match=r"exposure .* row 7"):
        model.fit(X, claims, exposure=wrong)
    with pytest.raises(gf.InputError, match=r"exposure_val .* row 7"):
        model.fit(X, claims, exposure=years, X_val=X, y_val=claims, exposure_val=wrong)
    with pytest.raises(gf.InputError, match="both exposure and exposure_val"):
        model.fit(X, claims, exposure=years, X_val=X, y_val=claims)
