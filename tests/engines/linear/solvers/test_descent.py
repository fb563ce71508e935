"""Gradient descent: the worked examples, and each way that a run can end."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import train_test_split

import glassfit as gf


@pytest.fixture(scope="module")
def example():
    rng = np.random.RandomState(42)
    X = rng.uniform(-3, 3, (80, 2))
    return train_test_split(X, 5 + X @ [3, -2] + rng.normal(0, 0.3, 80), test_size=16, random_state=42)


def houses(n=200):
    rng = np.random.default_rng(0)
    area = rng.uniform(500, 3500, n)
    rooms = np.clip(np.round(area / 700 + rng.normal(0, 0.5, n)), 1, 5)
    return np.c_[area, rooms], 50_000 + 120 * area + 9000 * rooms + rng.normal(0, 20_000, n)


@pytest.mark.parametrize("tol", [0, None])
def test_the_worked_example_of_two_thousand_steps(example, tol):
    X, X_test, y, y_test = example
    model = gf.LinearRegressor(solver="gd", learning_rate=0.05, max_iter=2000, tol=tol).fit(X, y)
    steps, predicted = model.trace_.steps, model.predict(X_test)
    assert (len(steps) == 2001) == (tol == 0)
    assert_allclose(steps["train_loss"][[0, 1, -1]], [61.8924, 50.2107, 0.0729], atol=5e-5)
    assert_allclose([model.intercept_, *model.coef_], [5.018, 2.978, -1.964], atol=5e-4)
    assert_allclose(model.summary()["standardized_coef"], [4.5084, 5.5415, -3.3384], atol=5e-5)
    mse = mean_squared_error(y_test, predicted)
    assert_allclose([mse, mse**0.5, model.score(X_test, y_test)], [0.0688, 0.2623, 0.9985], atol=5e-5)
    assert_allclose(predicted, gf.LinearRegressor().fit(X, y).predict(X_test), atol=1e-12, rtol=0)
    assert model.trace_.details["stable_limit"] == pytest.approx(0.9904, abs=5e-5)
    assert np.mean((predicted - y_test[:, None]) ** 2) == pytest.approx(90.81, abs=5e-3)


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
@pytest.mark.parametrize(
    ("rate", "verdict"),
    [
        (0.95, "converged"),
        (0.99, "oscillating"),
        (0.991, "diverged"),
        (1.0, "diverged"),
        (0.001, "unfinished"),
    ],
)
def test_each_rate_gets_its_verdict(example, rate, verdict):
    X, _, y, _ = example
    trace = gf.LinearRegressor(solver="gd", learning_rate=rate, max_iter=2000).fit(X, y).trace_
    assert trace.stop_reason == verdict
    assert [finding.code for finding in trace.findings][:1] == [verdict][: verdict != "converged"]


def test_the_gap_is_the_distance_to_the_exact_predictions(example):
    X, _, y, _ = example
    with pytest.warns(gf.FitWarning, match="unfinished"):
        model = gf.LinearRegressor(solver="gd", learning_rate=0.001, max_iter=50).fit(X, y)
    gap = np.sqrt(np.mean((model.predict(X) - gf.LinearRegressor().fit(X, y).predict(X)) ** 2)) / y.std()
    assert model.trace_.details["gap_to_exact"] == pytest.approx(gap)


@pytest.mark.parametrize("alpha", [0, 30])
def test_floor_area_and_rooms_agree_with_the_exact_solve_by_default(alpha):
    X, y = houses()
    model = gf.LinearRegressor(alpha, solver="gd").fit(X, y)
    assert_allclose(model.coef_, gf.LinearRegressor(alpha).fit(X, y).coef_, rtol=1e-11)


@pytest.mark.parametrize("rate", [0.01, 1e300])
@pytest.mark.parametrize("batch_size", [None, 10])
def test_a_rate_that_diverges_is_stopped_and_the_limit_given(rate, batch_size):
    X, y = houses()
    design = np.c_[np.ones(len(X)), X]
    limit = 1 / np.linalg.eigvalsh(design.T @ design / len(X))[-1]
    model = gf.LinearRegressor(solver="gd", learning_rate=rate, standardize=False, batch_size=batch_size)
    with pytest.warns(gf.FitWarning, match=f"diverged.*stable limit is {limit:.4g}"):
        model.fit(X, y)
    assert len(model.trace_.steps) < 5
    assert np.isfinite(model.predict(X)).all()


def test_batches_tell_updates_from_epochs_and_settle_by_themselves():
    X, y = houses(205)
    model = gf.LinearRegressor(solver="gd", batch_size=50, max_iter=150).fit(X, y)
    steps = model.trace_.steps
    assert (steps["epoch"] == steps["step"] // 5).all()
    assert steps["train_loss"][-1] == pytest.approx(mean_squared_error(y, model.predict(X)))
    assert model.score(X, y) == pytest.approx(gf.LinearRegressor().fit(X, y).score(X, y), abs=1e-4)
    assert model.summary()["std_error"].is_null().all()


def test_batches_at_a_fixed_rate_keep_bouncing():
    with pytest.warns(gf.FitWarning, match="oscillates"):
        gf.LinearRegressor(solver="gd", batch_size=4, learning_rate=0.2, max_iter=12).fit(*houses(80))


def test_log_loss_oscillates_where_squared_loss_would_diverge():
    X, y = houses()
    with pytest.warns(gf.FitWarning, match="oscillates"):
        gf.LinearClassifier(solver="gd", learning_rate=100, max_iter=100).fit(X[:, 1:], y > np.median(y))
