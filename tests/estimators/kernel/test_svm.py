import numpy as np
import pytest
from sklearn.metrics import log_loss
from sklearn.svm import SVC, SVR

import glassfit as gf
from glassfit.engines.kernel.svm.pairs import class_scores
from tests.support import needs_data, real_table

KERNELS = [
    {"kernel": "rbf", "gamma": 0.3},
    {"kernel": "linear"},
    {"kernel": "poly", "degree": 2, "gamma": 0.5, "coef0": 1.0},
]


def table(n, cuts=None, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    y = X[:, 0] * X[:, 1] + 2 * X[:, 2] + 0.5 * rng.normal(size=n)
    return X, y if cuts is None else np.digitize(y, cuts)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("cuts", [[0.5], [-1.5, 0, 1.5]])
@pytest.mark.parametrize("shape", ["ovr", "ovo"])
def test_classes_agree_with_libsvm(kernel, cuts, shape):
    X, y = table(200, cuts)
    weight = np.random.default_rng(1).uniform(0.5, 2, 200)
    shared = {"C": 2.0, "tol": 1e-7, "class_weight": {0: 2.0}, "decision_function_shape": shape, **kernel}
    ours, theirs = (
        gf.SVMClassifier(standardize=False, **shared).fit(X, y, weight),
        SVC(**shared).fit(X, y, weight),
    )
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-4)
    np.testing.assert_array_equal(ours.support_, theirs.support_)
    np.testing.assert_array_equal(ours.n_support_, theirs.n_support_)
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=2e-2)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=2e-4)


@pytest.mark.parametrize("kernel", KERNELS)
def test_regression_agrees_with_libsvm(kernel):
    X, y = table(200)
    shared = {"C": 2.0, "epsilon": 0.3, "tol": 1e-7, **kernel}
    ours = gf.SVMRegressor(standardize=False, **shared).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), SVR(**shared).fit(X, y).predict(X), atol=2e-4)
    assert ours.trace_.steps["train_loss"][-1] == pytest.approx(
        np.maximum(abs(y - ours.predict(X)) - 0.3, 0).mean()
    )


@pytest.mark.parametrize(("C", "single"), [(1.0, True), (300.0, False)])
def test_a_large_problem_agrees_within_the_tolerance(C, single):
    X, y = table(2600, [0.5])
    ours = gf.SVMClassifier(C=C, gamma=0.5, standardize=False).fit(X, y)
    assert ours.model_.machine.single == single
    theirs = SVC(C=C, gamma=0.5, tol=1e-5).fit(X, y)
    np.testing.assert_allclose(
        ours.decision_function(X), theirs.decision_function(X), atol=0.01 if single else 0.1
    )
    steps = ours.trace_.steps
    assert steps["violation"][-1] <= 1e-3
    assert steps["duality_gap"][-1] < 1e-3 * steps["dual_objective"][-1] < steps["duality_gap"][0]


@needs_data
def test_a_real_table_agrees_with_libsvm():
    frame, target = real_table("satimage")
    X, y = frame.drop(target).to_numpy()[::3].astype(float), frame[target].to_numpy()[::3]
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    ours, theirs = (
        gf.SVMClassifier(decision_function_shape="ovo").fit(X, y),
        SVC(decision_function_shape="ovo"),
    )
    np.testing.assert_allclose(
        ours.decision_function(X), theirs.fit(scaled, y).decision_function(scaled), atol=5e-3
    )


def test_linear_coefficients_are_in_the_users_units():
    X, y = table(200)
    X = X * [1, 100, 0.01] + [5, 1e6, 0]
    for model in (gf.SVMRegressor("linear").fit(X, 10 * y + 3), gf.SVMClassifier("linear").fit(X, y > 0)):
        np.testing.assert_allclose(X @ model.coef_[0] + model.intercept_, model.predict_raw(X), atol=1e-8)
    assert not hasattr(gf.SVMRegressor().fit(X, y), "coef_")


def test_a_linear_svm_is_the_same_far_from_the_origin():
    X, y = table(200, [0.5])
    model = gf.SVMClassifier("linear", standardize=False, tol=1e-8)
    near = model.fit(X, y).decision_function(X)
    with pytest.warns(gf.FitWarning, match="'x2'"):
        model.fit(X + np.array([0, 0, 5e4]), y)
    np.testing.assert_allclose(model.decision_function(X + np.array([0, 0, 5e4])), near, atol=1e-6)


def test_work_is_bounded_and_the_shortfall_reported():
    X, y = table(200, [0.5])
    with pytest.warns(gf.FitWarning, match="limit on work after 600,000 iterations, with a duality gap"):
        model = gf.SVMClassifier("linear", standardize=False).fit(X * [1e4, 1, 1], y)
    assert model.trace_.stop_reason == "max_iter"
    with pytest.warns(gf.FitWarning, match="after 7 iterations"):
        gf.SVMClassifier(max_iter=7).fit(X, y)


def test_a_tube_that_holds_every_target_is_reported():
    X, y = table(50)
    with pytest.warns(gf.FitWarning, match="Lower epsilon"):
        model = gf.SVMRegressor(standardize=False).fit(X, 1e-3 * y)
    assert not model.support_.size
    assert np.ptp(model.predict(X)) == 0


@pytest.mark.parametrize("cuts", [[0.0], [3.0], [-1.5, 0, 1.5]])
def test_probabilities_are_calibrated_and_agree_with_predict(cuts):
    (X, y), (new, truth) = table(1000, cuts), table(5000, cuts, seed=1)
    model = gf.SVMClassifier(probability=True).fit(X, y)
    p = model.predict_proba(new)
    np.testing.assert_array_equal(p.argmax(axis=1), model.predict(new))
    np.testing.assert_array_equal(model.predict_raw(new), gf.SVMClassifier().fit(X, y).predict_raw(new))
    np.testing.assert_allclose(p.sum(axis=1), 1)
    assert p.max(axis=1).mean() == pytest.approx((model.predict(new) == truth).mean(), abs=0.025)
    assert log_loss(truth, p) < 0.4 * log_loss(truth, np.tile(p.mean(axis=0), (5000, 1)))
    assert not hasattr(gf.SVMClassifier(), "predict_proba")


def test_probabilities_survive_a_class_of_one_row():
    X, y = table(30, [0.0])
    y[0] = 2
    with pytest.warns(gf.FitWarning, match="only one row"):
        model = gf.SVMClassifier(probability=True).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))


def test_votes_are_counted_pair_by_pair():
    margins = np.random.default_rng(0).normal(size=(20, 10))
    table = np.zeros((20, 5, 5))
    table[:, *np.triu_indices(5, 1)] = margins
    table -= table.transpose(0, 2, 1)
    sums = table.sum(axis=2)
    np.testing.assert_allclose(class_scores(margins, 5), (table > 0).sum(axis=2) + sums / (3 * abs(sums) + 3))
