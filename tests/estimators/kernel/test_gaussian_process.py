import numpy as np
import pytest
from sklearn import gaussian_process as oracle
from sklearn.gaussian_process.kernels import RBF as OracleRBF
from sklearn.gaussian_process.kernels import ConstantKernel, WhiteKernel

import glassfit as gf
from glassfit.kernels import RBF, Linear, Matern

GRID = np.linspace(0, 20, 200)[:, None]


def wave(n=60, noise=0.1, seed=0):
    x = np.linspace(0, 20, n)[:, None]
    return x, np.sin(x[:, 0]) + noise * np.random.default_rng(seed).normal(size=n)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("unit", [1.0, 1e4])
def test_a_noisy_sine_is_learned_in_any_unit(unit, standardize):
    x, y = wave()
    model = gf.GaussianProcessRegressor(standardize=standardize).fit(unit * x, y)
    assert model.score(unit * GRID, np.sin(GRID[:, 0])) > 0.985
    assert model.noise_ == pytest.approx(0.1, abs=0.025)
    assert (model.predict(unit * GRID, return_std=True, include_noise=False)[1] > 0).all()
    assert (model.trace_.steps["log_marginal_likelihood"].diff().drop_nulls() >= 0).all()


def test_given_hyperparameters_agree_with_scikit_learn():
    x, y = wave()
    ours = gf.GaussianProcessRegressor(2 * RBF(0.125), alpha=0.02, optimizer=None, standardize=False).fit(
        x, y
    )
    theirs = oracle.GaussianProcessRegressor(2 * OracleRBF(2.0), alpha=0.02, optimizer=None).fit(x, y)
    np.testing.assert_allclose(ours.predict(2 * GRID, True), theirs.predict(2 * GRID, True), atol=1e-6)
    assert ours.log_marginal_likelihood_value_ == pytest.approx(theirs.log_marginal_likelihood_value_)


def test_the_optimum_is_scikit_learns():
    x, y = wave()
    ours = gf.GaussianProcessRegressor().fit(x, 50 * y + 7)
    kernel = ConstantKernel() * OracleRBF() + WhiteKernel(0.1)
    theirs = oracle.GaussianProcessRegressor(kernel, normalize_y=True).fit(x, 50 * y + 7)
    assert ours.log_marginal_likelihood_value_ == pytest.approx(
        theirs.log_marginal_likelihood_value_, abs=1e-5
    )
    np.testing.assert_allclose(ours.predict(2 * GRID, True), theirs.predict(2 * GRID, True), atol=0.02)


def test_each_part_of_a_combined_kernel_is_tuned():
    x, y = wave(80)
    model = gf.GaussianProcessRegressor(Linear() + 1.0 * Matern(2.5)).fit(x, y + x[:, 0])
    assert model.predict([[40.0]])[0] == pytest.approx(40, abs=3)
    assert model.score(GRID, np.sin(GRID[:, 0]) + GRID[:, 0]) > 0.9998


def test_without_noise_it_interpolates_and_no_variance_is_negative():
    x, y = wave(200, noise=0.0)
    mean, deviation = gf.GaussianProcessRegressor().fit(x, y).predict(x, return_std=True, include_noise=False)
    np.testing.assert_allclose(mean, y, atol=1e-4)
    assert ((deviation >= 0) & (deviation < 1e-3)).all()


def test_repeated_rows_do_not_prove_that_there_is_no_noise():
    x, y = wave()
    assert gf.GaussianProcessRegressor().fit(np.tile(x, (2, 1)), np.tile(y, 2)).noise_ > 0.08


def test_low_rank_follows_the_exact_posterior_and_intervals_cover(tmp_path):
    x, y = wave(300)
    exact, low_rank = (gf.GaussianProcessRegressor(n_centers=m).fit(x, y) for m in (None, 40))
    np.testing.assert_allclose(low_rank.predict(GRID, True), exact.predict(GRID, True), atol=1e-3)
    new, truth = wave(3000, seed=1)
    for model in (exact, low_rank):
        gf.save(model, tmp_path / "process.glassfit")
        mean, deviation = gf.load(tmp_path / "process.glassfit").predict(new, return_std=True)
        np.testing.assert_array_equal(deviation, model.predict(new, return_std=True)[1])
        assert np.mean(abs(truth - mean) < 1.96 * deviation) == pytest.approx(0.95, abs=0.02)
        assert model.predict([[60.0]], return_std=True)[1] > 5 * deviation.mean()


def test_large_weights_do_not_pass_for_a_lack_of_noise():
    x, y = wave(noise=0.5)
    plain = gf.GaussianProcessRegressor().fit(x, y).predict(GRID)
    np.testing.assert_allclose(
        gf.GaussianProcessRegressor().fit(x, y, np.full(60, 1e3)).predict(GRID), plain, atol=1e-3
    )


def test_a_wave_too_quick_for_a_few_rows_is_found():
    x = np.random.default_rng(0).uniform(0, 20, (600, 1))
    y = np.sin(12 * x[:, 0]) + 0.3 * np.random.default_rng(1).normal(size=600)
    assert gf.GaussianProcessRegressor().fit(x, y).score(GRID, np.sin(12 * GRID[:, 0])) > 0.9
