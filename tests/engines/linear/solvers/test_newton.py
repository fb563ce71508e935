"""Logistic and softmax regression."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import glassfit as gf
from glassfit.runtime.progress import time_limit


def labelled(n, width, n_classes, strength=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, width))
    scores = strength * X @ rng.normal(size=(width, n_classes)) + rng.gumbel(size=(n, n_classes))
    return X * np.arange(1, width + 1) + 2, scores.argmax(axis=1)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("solver", ["newton", "lbfgs", "gd"])
@pytest.mark.parametrize("intercept", [True, False])
def test_every_solver_agrees_with_scikit_learn(n_classes, solver, intercept):
    (X, y), weight = labelled(200, 3, n_classes, 0.7), np.arange(200) % 3 + 1
    shared = {"C": 0.05, "fit_intercept": intercept, "tol": 1e-9}
    X -= 2
    oracle = LogisticRegression(solver="newton-cholesky", **shared).fit(X, y, weight)
    model = gf.LinearClassifier(solver=solver, standardize=False, **shared).fit(X, y, weight)
    assert_allclose(model.coef_, oracle.coef_, atol=1e-6)
    assert_allclose(model.predict_proba(X), oracle.predict_proba(X), atol=1e-6)
    assert model.trace_.stop_reason == "converged"


def test_a_long_table_starts_from_a_sample_and_ends_at_the_optimum():
    X, y = labelled(52_000, 60, 2, 0.1)
    model = gf.LinearClassifier(solver="lbfgs").fit(X, y)
    exact = gf.LinearClassifier(solver="newton").fit(X, y)
    assert "start" in [choice.name for choice in model.trace_.choices]
    assert model.trace_.details["objective"] == pytest.approx(exact.trace_.details["objective"], rel=1e-8)


def test_thousands_of_indicators_need_no_hessian():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 450, (12_000, 5))
    y = rng.normal(size=450)[codes].sum(axis=1) + rng.logistic(size=len(codes)) > 0
    model = gf.LinearClassifier(categorical_features=range(5)).fit(codes, y)
    assert (model.trace_.details["hessians"], model.coef_.size) == (0, 2250)
    errors = model.predict_proba(codes)[:, 1] - y
    level = model.term_names_.index("x2=7")
    assert errors[codes[:, 2] == 7].sum() == pytest.approx(-model.coef_[0, level], abs=2e-3)


@pytest.mark.parametrize("settings", [{}, {"alpha": 0}, {"alpha": "auto"}, {"solver": "gd", "tol": 1e-3}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_classes_give_finite_coefficients_and_a_finding(settings, n_classes):
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.digitize(X[:, 0], [0, 1][: n_classes - 1])
    with pytest.warns(gf.FitWarning, match="perfectly separable"):
        model = gf.LinearClassifier(**settings).fit(X, y)
    assert np.isfinite(model.coef_).all()
    assert model.score(X, y) > 0.95
    assert [f.columns for f in model.trace_.findings if f.code == "separable-classes"] == [("x0",)]
    assert model.summary()["p_value"].is_null().all()


def test_one_overlapping_row_is_not_separation():
    x = np.linspace(-1, 1, 200)
    y = x > 0
    y[90] = True
    for alpha in (0, 1):
        assert not gf.LinearClassifier(alpha=alpha).fit(x[:, None], y).trace_.findings


def test_a_level_of_one_class_is_named_when_nothing_holds_it_back():
    X, y = labelled(200, 1, 2)
    kind = np.where((np.arange(200) < 40) & (y == 1), "sure", "plain")
    with pytest.warns(gf.FitWarning, match="kind=sure"):
        gf.LinearClassifier(alpha=0).fit(pl.DataFrame({"x": X[:, 0], "kind": kind}), y)


def test_dependent_columns_share_their_effect_without_a_penalty():
    X, y = labelled(200, 2, 2)
    alone = gf.LinearClassifier(alpha=0).fit(X, y).coef_[0]
    with pytest.warns(gf.FitWarning, match="'x1', 'x2' are linearly dependent"):
        model = gf.LinearClassifier(alpha=0).fit(np.c_[X, X[:, 1] + 2].astype(np.float32), y)
    assert_allclose(model.coef_[0], [alone[0], alone[1] / 2, alone[1] / 2], rtol=1e-4)


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
@pytest.mark.parametrize("strength", [0.05, 2.0])
def test_the_automatic_penalty_is_nearly_the_best_for_new_rows(strength):
    X, y = labelled(4600, 30, 2, strength)

    def new_loss(alpha):
        return log_loss(
            y[600:], gf.LinearClassifier(alpha=alpha).fit(X[:600], y[:600]).predict_proba(X[600:])
        )

    fixed = [new_loss(4.0**power) for power in range(-3, 7)]
    assert new_loss("auto") < min(fixed) + 0.015 < max(fixed)


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
def test_groups_keep_the_search_from_learning_them_by_heart():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 10
    X, y = rng.normal(size=(60, 40))[groups], rng.integers(0, 2, 60)[groups]
    model = gf.LinearClassifier(alpha="auto")
    assert model.fit(X, y).alpha_ < 1 < 50 < model.fit(X, y, groups=groups).alpha_


def test_too_few_steps_or_too_little_time_is_reported():
    X, y = labelled(200, 3, 2)
    with pytest.warns(gf.FitWarning, match="unfinished.*max_iter"):
        gf.LinearClassifier(max_iter=1).fit(X, y)
    with time_limit(0), pytest.warns(gf.FitWarning, match="more time"):
        gf.LinearClassifier().fit(X, y)
