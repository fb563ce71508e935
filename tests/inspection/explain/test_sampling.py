"""Kernel models' sampled contributions, against enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassfit as gf
from glassfit.inspection.explain.sampling import representatives, sampled_shapley
from tests.estimators.contract import mixed_table
from tests.inspection.explain.oracle import enumerated_shapley

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")


def test_columns_that_act_alone_or_in_pairs_are_exact():
    def score(X):
        return (X[:, 0] * np.sin(X[:, 2]) + X[:, 1] ** 3 + np.maximum(X[:, 2], X[:, 3]))[:, None]

    rows, background = np.random.default_rng(0).normal(size=(2, 6, 4))
    parts, _ = sampled_shapley(score, np.asarray, rows, background, np.arange(4))
    assert_allclose(parts[0, :, :-1], enumerated_shapley(score, rows, background), atol=1e-13)


def test_representatives_correct_a_lopsided_pool():
    pool = np.random.default_rng(0).normal(0.7, 1.5, (500, 3))
    chosen = representatives(pool, np.zeros(3), np.ones(3), 64)
    assert_allclose([chosen.mean(axis=0), chosen.std(axis=0) - 1], 0, atol=0.06)


@pytest.mark.parametrize(
    "model",
    [
        gf.KernelRidgeRegressor(),
        gf.KernelRidgeRegressor(n_centers=100, standardize=False),
        gf.GaussianProcessRegressor(),
        gf.SVMRegressor(),
        gf.SVMClassifier(),
        gf.KernelPerceptron(),
    ],
    ids=repr,
)
def test_estimates_are_within_their_errors_of_the_shapley_values(model):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (200, 4))
    y = X[:, 0] * X[:, 1] * X[:, 2] / 2 + X[:, 3] + rng.normal(0, 0.5, 200)
    model.fit(X, y > 1.5 if hasattr(model, "decision_function") else y)
    parts, errors = (frame.to_numpy() for frame in gf.explain(model, X[:20], return_std=True))
    expected = enumerated_shapley(model.predict_raw, X[:20], X)
    misses = parts[:, :-1] - expected
    assert_allclose(parts.sum(axis=1), model.predict_raw(X[:20]), atol=1e-9)
    assert np.linalg.norm(misses) < 0.2 * np.linalg.norm(expected)
    assert (np.abs(misses) < 2 * errors[:, :-1]).mean() > 0.9
    assert np.linalg.norm(errors[:, :-1]) < 0.25 * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", [gf.KernelRidgeClassifier, gf.SVMClassifier, gf.KernelPerceptron])
def test_each_class_adds_up_and_a_row_does_not_depend_on_the_others(kind):
    table, y = mixed_table()
    table = table.with_columns(same=1.0)
    model = kind().fit(table, np.digitize(y, [2, 5]))
    raw, parts = model.predict_raw(table[:12]), gf.explain(model, table[:12])
    assert parts.columns == [*table.columns, "base"]
    assert_allclose(parts.sum_horizontal(), raw.max(axis=1), atol=1e-9)
    assert_allclose(gf.explain(model, table[:12], label=1).sum_horizontal(), raw[:, 1], atol=1e-9)
    assert_allclose(parts["same"], 0, atol=1e-9)
    assert_allclose(gf.explain(model, table[7:8]), parts[7:8], atol=1e-9)
    assert gf.explain(model, table[:0]).schema == parts.schema


@pytest.mark.parametrize("X", [np.arange(20.0)[:, None], np.ones((20, 2)), np.full((20, 1), "a")])
@pytest.mark.parametrize("epsilon", [0.1, 100.0])
def test_one_column_no_useful_column_and_no_kept_row(X, epsilon):
    model = gf.SVMRegressor(epsilon=epsilon).fit(X, np.arange(20.0))
    assert_allclose(gf.explain(model, X).sum_horizontal(), model.predict(X))


def test_a_saved_model_gives_the_same_estimates(tmp_path):
    table, y = mixed_table()
    model = gf.KernelRidgeRegressor().fit(table, y)
    gf.save(model, tmp_path / "model.glassfit")
    assert_array_equal(
        gf.explain(gf.load(tmp_path / "model.glassfit"), table[:3]), gf.explain(model, table[:3])
    )


def test_what_cannot_be_explained_is_refused_by_name():
    X = np.random.default_rng(0).normal(size=(20, 3))
    with pytest.raises(gf.InputError, match="kernel='precomputed' cannot be explained"):
        gf.explain(gf.KernelRidgeRegressor(kernel="precomputed").fit(X @ X.T, X[:, 0]), X @ X.T)
    with pytest.raises(gf.InputError, match="KernelPCA cannot be explained"):
        gf.explain(gf.KernelPCA().fit(X), X)
