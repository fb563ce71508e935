import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import log_loss

import glassfit as gf
from glassfit.losses.links import softmax


def curve(n, frequency=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 20, (n, 1))
    return x, np.sin(frequency * x[:, 0]) + 0.1 * rng.normal(size=n)


@pytest.mark.parametrize("n_centers", [None, 150])
def test_it_agrees_with_scikit_learn(n_centers):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y, weight = 3 + np.sin(X[:, 0]) + X[:, 1], np.linspace(0.5, 2, 200)
    shared = {"alpha": 0.5, "standardize": False, "n_centers": n_centers}
    ours = gf.KernelRidgeRegressor(gamma=0.2, fit_intercept=False, **shared).fit(X, y, weight)
    theirs = KernelRidge(kernel="rbf", gamma=0.2, alpha=0.5).fit(X, y, weight)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4 if n_centers else 1e-10)

    ours, theirs = gf.KernelRidgeRegressor("linear", **shared).fit(X, y, weight), Ridge(0.5).fit(X, y, weight)
    np.testing.assert_allclose([*ours.coef_[0], *ours.intercept_], [*theirs.coef_, theirs.intercept_])
    for labels in (y > 3, np.digitize(y, [2, 4])):
        ours, theirs = gf.KernelRidgeClassifier("linear", **shared).fit(X, labels), RidgeClassifier(0.5)
        np.testing.assert_allclose(ours.predict_raw(X), theirs.fit(X, labels).decision_function(X), atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"standardize": False}, {"n_centers": 20}, {"alpha": "auto"}])
def test_adding_1000_to_the_target_changes_nothing(settings):
    (x, y), (new, truth) = curve(200), curve(200, seed=1)
    model = gf.KernelRidgeRegressor(gamma=0.5 if "standardize" in settings else 10.0, **settings)
    plain = model.fit(x, y).score(new, truth)
    assert plain > 0.9
    assert model.fit(x, y + 1000).score(new, truth + 1000) == pytest.approx(plain, abs=1e-9)


@pytest.mark.parametrize("n", [150, 9000])
@pytest.mark.parametrize("frequency", [0.1, 3.0])
def test_the_search_finds_a_fit_near_the_noise(n, frequency):
    model = gf.KernelRidgeRegressor(gamma="search", alpha="auto", n_centers=150).fit(*curve(n, frequency))
    new, truth = curve(2000, frequency, seed=1)
    assert np.sqrt(np.mean((model.predict(new) - truth) ** 2)) < (0.135 if n < 1000 else 0.104)
    chosen = {choice.name: choice.value for choice in model.trace_.choices}
    assert (chosen["kernel"], chosen["alpha"]) == (repr(model.kernel_), model.alpha_)


def test_copies_and_groups_do_not_fool_the_search():
    rng = np.random.default_rng(0)
    X, noise = np.repeat(rng.normal(size=(100, 3)), 3, axis=0), np.repeat(rng.normal(size=100), 3)
    model = gf.KernelRidgeRegressor(gamma="search", alpha="auto")
    assert model.fit(X, noise).score(X, noise) < 0.5
    X = X + 1e-3 * rng.normal(size=X.shape)
    assert model.fit(X, noise).score(X, noise) > 0.9
    for later in (np.arange(300) >= 150, np.arange(150, 300)):
        assert (
            model.fit(X, noise, validation_rows=later).trace_.details["held_out_error"]
            > 0.8 * noise[150:].var()
        )


@pytest.mark.parametrize("weight", [None, np.arange(50) % 3])
@pytest.mark.parametrize(
    "rows",
    [[True, False], [-1], [1, 900], [0.5], [], ["a"], [[1], [1, 2]], np.ones(50, bool), np.arange(60) > 30],
)
def test_bad_validation_rows_are_refused(rows, weight):
    with pytest.raises(gf.InputError, match="validation_rows"):
        gf.KernelRidgeRegressor(alpha="auto").fit(*curve(50), weight, validation_rows=rows)


@pytest.mark.parametrize("n_centers", [None, 40])
def test_no_penalty_on_repeated_rows_still_solves(n_centers):
    x, y = curve(100)
    model = gf.KernelRidgeRegressor(alpha=0, gamma=5.0, n_centers=n_centers).fit(
        np.tile(x, (2, 1)), np.tile(y, 2)
    )
    assert model.score(x, y) > 0.97


def classes(n, offsets, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    p = softmax(
        np.column_stack([2 * np.sin(2 * X[:, 0]), X[:, 1], -(X[:, 2] ** 2)])[:, : len(offsets)] + offsets
    )
    return X, (rng.random(n)[:, None] > p.cumsum(axis=1)).sum(axis=1), p


@pytest.mark.parametrize("offsets", [[0, 0], [0, -4], [0, 0, 1]])
@pytest.mark.parametrize("n_centers", [None, 100])
def test_probabilities_are_near_the_true_ones_and_agree_with_predict(offsets, n_centers):
    X, y, _ = classes(2200, offsets, 0)
    model = gf.KernelRidgeClassifier(n_centers=n_centers).fit(X, y)
    new, truth, best = classes(6000, offsets, 1)
    p = model.predict_proba(new)
    np.testing.assert_array_equal(p.argmax(axis=1), model.predict(new))
    assert log_loss(truth, p) < log_loss(truth, best) + 0.04
    np.testing.assert_allclose(p.mean(axis=0), best.mean(axis=0), atol=0.02)


def test_a_fit_that_memorises_noise_is_not_confident():
    rng = np.random.default_rng(0)
    model = gf.KernelRidgeClassifier(alpha=1e-3, gamma=2.0).fit(
        rng.normal(size=(400, 3)), rng.random(400) < 0.5
    )
    assert abs(model.predict_proba(rng.normal(size=(400, 3))) - 0.5).mean() < 0.06


def test_validation_rows_keep_groups_from_fooling_the_calibration():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(size=(150, 5)), 3, axis=0) + 1e-3 * rng.normal(size=(450, 5))
    y, new = np.repeat(rng.random(150) < 0.5, 3), rng.normal(size=(300, 5))
    model = gf.KernelRidgeClassifier(alpha=0.01, gamma=1.0)
    assert abs(model.fit(X, y).predict_proba(new) - 0.5).mean() > 0.2
    assert abs(model.fit(X, y, validation_rows=np.arange(300, 450)).predict_proba(new) - 0.5).mean() < 0.1


def test_one_row_that_overflows_the_kernel_is_refused():
    x, y = curve(3000)
    x[1234] = 1e100
    with pytest.raises(gf.InputError, match="overflows"):
        gf.KernelRidgeRegressor("poly", gamma=1.0, standardize=False).fit(x, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_target_whose_squares_leave_the_floats_is_fitted_the_same(unit):
    x, y = curve(200)
    model = gf.KernelRidgeRegressor(gamma="search", alpha="auto", n_centers=30)
    np.testing.assert_allclose(
        model.fit(x, unit * y).predict(x) / unit, model.fit(x, y).predict(x), atol=1e-6
    )


@pytest.mark.filterwarnings("error")
def test_coefficients_that_leave_the_floats_are_refused():
    x, y = curve(50)
    with pytest.raises(gf.InputError, match="overflow"):
        gf.KernelRidgeRegressor(alpha=1e-6).fit(x, 1e305 * y)
