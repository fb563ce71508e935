"""Contributions and importances of boosters with derived features, against known truths."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassfit as gf
from glassfit.engines.boosting.features.background import column_quantiles, shuffled_rows
from glassfit.engines.boosting.features.derived import CategoryLookup, Combination, Projection
from glassfit.engines.boosting.scores import Dataset
from glassfit.inspection.explain.shapley import Shapley
from tests.inspection.explain.oracle import enumerated_shapley
from tests.support import needs_data, real_table

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")


def kinds(model):
    return {type(each) for each in model.model_.derived if len(each.columns) > 1}


def with_quantiles(forest, X):
    return replace(forest, quantiles=column_quantiles(Dataset(X, X[:, 0], None, None)))


def fitted_on(features, X, y, columns=()):
    """A forest that splits only on the given features, and on the first few `columns`."""
    wide = np.column_stack([*(X[:, at] for at in columns), *(each.compute(X) for each in features)])
    forest = gf.BoostingRegressor(preset="plain", n_estimators=40).fit(wide, y).model_
    shift = X.shape[1] - len(columns)
    binnings = [replace(b, source=b.source + shift * (b.source >= len(columns))) for b in forest.binnings]
    forest = replace(forest, n_columns=X.shape[1], derived=tuple(features), binnings=tuple(binnings))
    return with_quantiles(forest, X)


@pytest.fixture(scope="module")
def additive():
    rng = np.random.default_rng(7)
    X, level = rng.uniform(-2, 2, (4000, 4)), rng.integers(3, size=4000)
    truth = np.c_[6 * X[:, 0], 4 * X[:, 1] ** 2, -9 * X[:, 2], 0 * X[:, 3], 15 - 15 * level]
    table = pl.DataFrame(X, list("abcn")).with_columns(kind=pl.Series(np.array(list("uvw"))[level]))
    model = gf.BoostingRegressor().fit(table, truth.sum(axis=1) + rng.normal(size=4000))
    assert Projection in kinds(model)
    return model, table[:500], (truth - truth.mean(axis=0))[:500]


@pytest.mark.parametrize("released", [False, True])
def test_an_additive_truth_is_recovered(additive, released):
    model, table, truth = additive
    forest = replace(model.model_, quantiles=None) if released else model.model_
    parts, base = Shapley(forest).explain(model._encode(table), 0)
    assert_allclose(parts.sum(axis=1) + base, model.predict_raw(table), atol=1e-10)
    misses = np.sqrt(((parts - truth) ** 2).mean(axis=0))
    assert (misses < 0.1 * np.maximum(truth.std(axis=0), 3)).all()


def test_importances_follow_the_true_parts(additive):
    model, _, truth = additive
    assert_allclose(model.feature_importances_, truth.var(axis=0) / truth.var(axis=0).sum(), atol=0.05)
    assert model.feature_importances_[3] < 0.003


def test_a_row_does_not_depend_on_the_others_or_on_saving(additive, tmp_path):
    model, table, _ = additive
    gf.save(model, tmp_path / "model.glassfit")
    assert_allclose(
        gf.explain(gf.load(tmp_path / "model.glassfit"), table[300:301]),
        gf.explain(model, table)[300:301],
        atol=1e-12,
    )


@pytest.mark.parametrize("operation", "+-*/")
def test_a_forest_of_one_feature_agrees_with_enumeration(operation):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2)) * [1, 3]
    X[rng.random(X.shape) < 0.1] = np.nan
    feature = Combination((1, 0), operation)
    forest = fitted_on([feature], X, np.nan_to_num(np.sin(feature.compute(X)), nan=2.0))
    parts, _ = Shapley(forest).explain(X[:150], 0)
    expected = enumerated_shapley(forest.predict_raw, X[:150], shuffled_rows(forest.quantiles).toarray())
    # The two measure from different means, which moves both columns alike.
    assert_allclose(np.diff(parts), np.diff(expected), atol=1e-12)


def test_columns_that_cancel_get_opposite_credit_of_their_own_size():
    X = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    forest = fitted_on([Combination((0, 1), "-")], X, X[:, 0] - X[:, 1])
    parts, _ = Shapley(forest).explain(np.array([[0.8, 0.8], [-0.5, -0.5 + 1e-12]]), 0)
    assert_allclose(parts, [[0.8, -0.8], [-0.5, 0.5]], atol=0.05)


def test_a_column_that_cancels_between_features_gets_no_credit():
    X = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    forest = fitted_on([Combination((0, 1), "+"), Combination((0, 1), "-")], X, X[:, 0])
    parts, _ = Shapley(forest).explain(X[:200], 0)
    assert parts[:, 1].std() < 0.1 * parts[:, 0].std()
    assert forest.importances()[1] < 0.02


def test_a_released_forest_that_knows_nothing_of_a_column_shares_equally():
    X = np.random.default_rng(0).normal(size=(300, 2))
    forest = replace(fitted_on([Combination((0, 1), "*")], X, X[:, 0] * X[:, 1]), quantiles=None)
    parts, base = Shapley(forest).explain(X, 0)
    assert_allclose(parts, (forest.predict_raw(X) - base) / [2, 2], atol=1e-12)
    assert_array_equal(forest.importances(), [0.5, 0.5])


def test_pairs_of_categories_agree_with_enumeration():
    rng = np.random.default_rng(0)
    shop, product = rng.integers(50, size=4000), rng.integers(6, size=4000)
    y = 2 * rng.normal(size=50)[shop] + rng.normal(size=(50, 6))[shop, product] + rng.normal(0, 0.3, 4000)
    table = pl.DataFrame({"shop": shop.astype(str), "product": product.astype(str)})
    model = gf.BoostingRegressor().fit(table, y)
    assert kinds(model) == {CategoryLookup}
    X = model._encode(table)
    expected = enumerated_shapley(model.model_.predict_raw, X[:200], np.unique(X, axis=0))
    for forest in (model.model_, replace(model.model_, quantiles=None)):
        parts, _ = Shapley(forest).explain(X[:200], 0)
        assert np.linalg.norm(parts - expected) < 0.15 * np.linalg.norm(expected)
        assert np.corrcoef(parts[:, 1], expected[:, 1])[0, 1] > 0.9  # it acts only together with the shop


def test_three_classes_with_missing_values_agree_with_enumeration():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 4))
    y = (X @ [[6, 0, -6], [-3, 6, -3], [3, 3, -6], [0, -3, 3]] + rng.gumbel(size=(2500, 3))).argmax(axis=1)
    X[rng.random(X.shape) < 0.02] = np.nan
    model = gf.BoostingClassifier().fit(X, y)
    assert kinds(model)
    assert model.model_.values.shape[1] == 3
    parts = gf.explain(model, X[:60], label=2).to_numpy()
    expected = enumerated_shapley(lambda rows: model.predict_raw(rows)[:, 2], X[:60], X[:150])
    assert_allclose(parts.sum(axis=1), model.predict_raw(X[:60])[:, 2], atol=1e-10)
    assert min(np.corrcoef(parts[:, at], expected[:, at])[0, 1] for at in range(4)) > 0.95


def test_the_quantiles_follow_the_weights_and_keep_no_row():
    X = np.c_[np.arange(128.0), -np.arange(128.0)]
    quantiles = column_quantiles(Dataset(X, X[:, 0], np.where(X[:, 0] < 32, 9.0, 1.0), None))
    assert (quantiles[:, 0] < 32).mean() == 0.75
    assert (np.diff(quantiles, axis=0) > 0).all()


@needs_data
def test_the_age_of_houses_in_california_has_the_models_own_trend():
    table = real_table("california_housing")[0].sample(5000, seed=0)
    X = table.drop("median_house_value")
    model = gf.BoostingRegressor().fit(X, table["median_house_value"])
    assert kinds(model)
    rows, age = model._encode(X), X.columns.index("housing_median_age")
    expected = enumerated_shapley(model.model_.predict_raw, rows[:40], rows[40:80])[:, age]
    found = gf.explain(model, X[:40]).to_numpy()[:, age]
    assert np.corrcoef(found, expected)[0, 1] > 0.9
    assert np.polyfit(rows[:40, age], found, 1)[0] > 0
