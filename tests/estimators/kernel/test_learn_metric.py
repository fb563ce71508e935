"""Kernel ridge that learns its metric."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.metrics import log_loss, r2_score

import glassfit as gf
from glassfit.engines.kernel.metric import updates
from glassfit.engines.kernel.metric.trial import Sample, Trial
from glassfit.kernels.learned import EUCLIDEAN, MANHATTAN, DistanceMetric
from glassfit.runtime import progress
from tests.estimators.contract import ClassifierContract, RegressorContract

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")


def regressor(**settings):
    return gf.KernelRidgeRegressor(learn_metric=True, **settings)


def classifier(**settings):
    return gf.KernelRidgeClassifier(learn_metric=True, **settings)


class TestRegressor(RegressorContract):
    make = staticmethod(regressor)
    tolerance = 1e-4  # the rounds are in float32


class TestClassifier(ClassifierContract):
    make = staticmethod(classifier)
    tolerance = 1e-4


def two_of_twenty(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 20))
    return X, np.sin(2 * X[:, 3]) + np.abs(X[:, 7]) + 0.1 * rng.normal(size=n)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(*two_of_twenty(500))


def test_it_finds_the_columns_that_matter(model):
    X, y = two_of_twenty(500, seed=1)
    searched = gf.KernelRidgeRegressor(gamma="search", alpha="auto").fit(*two_of_twenty(500))
    assert model.score(X, y) > 0.95 > 0.5 > searched.score(X, y)
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[[3, 7]].sum() > 0.9
    assert not hasattr(searched, "feature_importances_")


def test_it_finds_a_direction_that_mixes_columns():
    X = np.random.default_rng(0).uniform(-1, 1, (1200, 6))
    y = np.sin(2.5 * X.sum(axis=1) / 6**0.5 * 2)
    assert regressor().fit(X[:700], y[:700]).score(X[700:], y[700:]) > 0.9


def test_each_round_is_in_the_trace(model):
    steps = model.trace_.steps
    assert steps["metric"].unique(maintain_order=True).to_list() == ["none", EUCLIDEAN, MANHATTAN, "final"]
    assert steps["share"].sum() == pytest.approx(1)
    for kept in steps.filter(pl.col("share") > 0).iter_rows(named=True):
        assert kept["validation_loss"] == steps.filter(metric=kept["metric"])["validation_loss"].min()
    X, y = two_of_twenty(500)
    assert steps["train_loss"][0] == pytest.approx(y.var())
    errors = np.mean((model.predict(X) - y) ** 2)
    assert steps["train_loss"][model.trace_.best_step] == pytest.approx(errors, rel=1e-3)


def test_the_kernel_is_valid_and_gives_the_predictions(model):
    X = two_of_twenty(500)[0]
    features = model.model_.features(X)
    assert gf.kernels.check_mercer(model.kernel_, features[:60]).valid
    expected = model.kernel_(features) @ model.dual_coef_[0] + model.intercept_
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-9)


@pytest.mark.parametrize("alpha", [1e-6, 1e-3])  # in float64, and in float32
def test_the_last_fit_is_kernel_ridge(alpha):
    X, y = two_of_twenty(400)
    fitted = regressor(alpha=alpha).fit(X[:300], y[:300])
    gram = fitted.kernel_(fitted.model_.features(X))[:, :300]
    exact = gf.KernelRidgeRegressor("precomputed", alpha=alpha).fit(gram[:300], y[:300])
    np.testing.assert_allclose(fitted.predict(X[300:]), exact.predict(gram[300:]), atol=1e-4)


def test_wild_values_and_missing_ones_do_no_harm():
    X, y = two_of_twenty(1000)
    X[::9, 3] = np.nan
    X[[1, 2], 3], X[4, 0] = (1e9, 3e9), -1e12
    is_known = ~np.isnan(X[500:, 3])
    predicted = regressor().fit(X[:500], y[:500]).predict(X[500:])
    assert r2_score(y[500:][is_known], predicted[is_known]) > 0.85
    assert r2_score(np.abs(X[500:, 7])[~is_known], predicted[~is_known]) > 0.5


@pytest.mark.parametrize("n_centers", [None, 150])
def test_probabilities_are_calibrated_and_the_raw_score_is_their_log_odds(n_centers):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 12))
    chance = expit(2 * X[:, 0] * X[:, 1])
    y = rng.random(3000) < chance
    fitted = classifier(n_centers=n_centers).fit(X[:1000], y[:1000])
    p = fitted.predict_proba(X[1000:])[:, 1]
    np.testing.assert_allclose(p, expit(fitted.predict_raw(X[1000:])))
    for tenth in np.array_split(np.argsort(p), 5):
        assert p[tenth].mean() == pytest.approx(chance[1000:][tenth].mean(), abs=0.08)
    parts = gf.explain(fitted, X[:2]).to_numpy()
    np.testing.assert_allclose(parts.sum(axis=1), fitted.predict_raw(X[:2]))


@pytest.mark.parametrize("seed", range(4))
def test_copied_rows_do_not_spoil_the_probabilities_of_classes_without_noise(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (1200, 16))
    y = np.digitize(X[:, 0] + X[:, 1], [0.7, 1, 1.3]) + 4 * (X[:, 2] > 0.5)
    rows = np.r_[:800, :300]
    plain, copied = (classifier().fit(X[at], y[at]) for at in (slice(800), rows))
    losses = [log_loss(y[800:], each.predict_proba(X[800:])) for each in (plain, copied)]
    assert losses[1] < 1.3 * losses[0]


def test_a_table_of_few_distinct_rows_gets_their_rates():
    rng = np.random.default_rng(0)
    X, rates = rng.integers(0, 2, (4000, 2)), np.array([[0.1, 0.5], [0.9, 0.3]])
    fitted = classifier(n_centers=20).fit(X, rng.random(4000) < rates[X[:, 0], X[:, 1]])
    found = fitted.predict_proba([[0, 0], [0, 1], [1, 0], [1, 1]])[:, 1]
    np.testing.assert_allclose(found, rates.ravel(), atol=0.06)


def test_validation_rows_judge_the_rounds():
    X, y = two_of_twenty(200)
    trace = regressor().fit(X, y, validation_rows=np.arange(200) >= 130).trace_
    assert trace.steps["validation_loss"][0] == pytest.approx(np.mean((y[130:] - y.mean()) ** 2))


def test_it_says_when_it_could_not_learn():
    X, y = two_of_twenty(200)
    assert regressor().fit(X[:20], y[:20]).trace_.stop_message.startswith("There are too few rows")
    with progress.time_limit(0):
        trace = regressor().fit(X, y).trace_
    assert (trace.stop_reason, trace.best_step) == ("time_limit", 2)


def test_other_settings_are_used_refused_or_reported():
    X, y = two_of_twenty(60)
    assert regressor(alpha=0.3).fit(X, y).alpha_ == 0.3
    for kernel in ("poly", "precomputed", lambda A, B: A @ B.T):
        with pytest.raises(gf.InputError, match="learn_metric learns a kernel"):
            regressor(kernel=kernel).fit(X, y)
    with pytest.warns(gf.FitWarning, match=r"gamma=0\.5 has no effect with learn_metric"):
        regressor(gamma=0.5).fit(X, y)


def test_a_damaged_metric_is_refused(model):
    metric = model.kernel_.metrics[0]
    with pytest.raises(gf.InputError, match="damaged"):
        replace(model.kernel_, metrics=(replace(metric, terms=metric.terms + 20),), shares=np.ones(1))


def test_a_very_wide_table_gets_weights_alone(monkeypatch):
    monkeypatch.setattr(updates, "_MOST_MIXED_TERMS", 1)
    fitted = regressor().fit(*two_of_twenty(400))
    assert all(metric.weights.ndim == 1 for metric in fitted.kernel_.metrics)
    assert fitted.score(*two_of_twenty(200, seed=1)) > 0.9


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    return Sample(rng.normal(size=(90, 3)), rng.normal(size=(90, 2)), rng.uniform(1, 2, 90), np.ones(90))


def test_gradients_are_those_of_the_prediction(sample):
    weights = np.random.default_rng(1).normal(size=(3, 2)) / 2
    points = sample.scaled @ weights
    coef = np.linalg.solve(np.exp(-cdist(points, points)) + np.diag(0.2 / sample.weight), sample.targets)

    def predict(rows):
        return np.exp(-cdist(rows @ weights, points)) @ coef

    slopes = [(predict(sample.scaled + h) - predict(sample.scaled - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    expected = np.transpose(slopes, (2, 1, 0)) * np.sqrt(sample.weight / sample.weight.max())[:, None]
    found = Trial(sample, DistanceMetric(EUCLIDEAN, np.arange(3), weights), 0.2, 1).gradients()
    np.testing.assert_allclose(found, expected.reshape(-1, 3), atol=2e-3)


def test_likelihood_slopes_are_those_of_the_likelihood(sample):
    def likelihood(weights):
        points = sample.scaled * weights
        system = np.exp(-cdist(points, points, "cityblock")) + np.diag(0.2 / sample.weight)
        energy = (sample.targets * np.linalg.solve(system, sample.targets)).sum()
        return -90 * np.log(energy) - np.linalg.slogdet(system)[1]

    weights = np.array([0.1, 0.4, 0.8])
    expected = [
        (likelihood(weights * (1 + h)) - likelihood(weights * (1 - h))) / 2e-6 for h in 1e-6 * np.eye(3)
    ]
    found = Trial(sample, DistanceMetric(MANHATTAN, np.arange(3), weights), 0.2, 1).likelihood_slopes()[0]
    np.testing.assert_allclose(found, expected, atol=2e-3)
