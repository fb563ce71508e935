"""Whole trees beside a slow, obvious grower and beside scikit-learn's."""

import itertools

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import glassfit as gf
from glassfit.engines.boosting import booster
from glassfit.engines.boosting.features import layout
from glassfit.engines.boosting.tree import grower
from glassfit.losses.passes import NO_PASS
from glassfit.losses.regression import PinballLoss


def left_sides(column, categorical):
    """Every way to split one column, as a mask of the rows that go left."""
    missing, levels = np.isnan(column), np.unique(column[~np.isnan(column)])
    if categorical:
        subsets = (part for size in range(1, len(levels)) for part in itertools.combinations(levels, size))
        return [np.isin(column, subset) for subset in subsets]
    return [missing] + [
        (column <= level) | (missing & missing_left) for level in levels for missing_left in (True, False)
    ]


def twin_tree(X, residual, weight, n_leaves, min_rows, l2, categorical=()):
    """Each row's leaf value, by trying every split of every leaf."""

    def score(rows):
        return (weight * residual)[rows].sum() ** 2 / (weight[rows].sum() + l2)

    def best_split(rows):
        options = (
            (score(rows & left) + score(rows & ~left) - score(rows), rows & left, rows & ~left)
            for left in splits
            if min(weight[rows & left].sum(), weight[rows & ~left].sum()) >= min_rows
        )
        return max(options, key=lambda option: option[0], default=(0,))

    splits = [left for at, column in enumerate(X.T) for left in left_sides(column, at in categorical)]
    leaves = [(root := np.ones(len(X), bool), best_split(root))]
    while len(leaves) < n_leaves and max(split[0] for _, split in leaves) > 0:
        _, (_, left, right) = leaves.pop(int(np.argmax([split[0] for _, split in leaves])))
        leaves += [(left, best_split(left)), (right, best_split(right))]
    return sum(rows * (weight * residual)[rows].sum() / (weight[rows].sum() + l2) for rows, _ in leaves)


def small_table(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, [40, 12, 3, 7], (n, 4)).astype(float)
    y = np.sin(X[:, 0] / 5) + X[:, 1] * X[:, 2] / 9 + (X[:, 3] % 3 == 1) + rng.normal(0, 0.3, n)
    missing = rng.random(n) < 0.15
    X[missing, 1] = np.nan
    return X, y + missing


def one_tree(X, y, weight=None, **settings):
    model = gf.BoostingRegressor(preset="plain", n_estimators=1, learning_rate=1.0, **settings)
    return model.fit(X, y, weight, base_margin=np.zeros(len(y))).predict(X, base_margin=np.zeros(len(y)))


@pytest.mark.parametrize(("n", "l2", "weighted"), [(300, 0.0, False), (300, 7.0, True), (9000, 2.0, False)])
def test_a_tree_is_the_greedy_best(n, l2, weighted):
    X, y = small_table(n)
    weight = np.random.default_rng(1).integers(4, 12, n) / 4 if weighted else np.ones(n)
    grown = one_tree(X, y, weight, max_leaf_nodes=9, min_samples_leaf=12, l2_regularization=l2)
    np.testing.assert_allclose(grown, twin_tree(X, y, weight, 9, 12, l2), atol=1e-9)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_rare_columns_are_passed_over_only_where_they_cannot_split(n_jobs):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 4, (900, 20)) * (rng.random((900, 20)) < np.linspace(0.02, 0.4, 20)) * 1.0
    X[rng.random(900) < 0.04, 0] = np.nan
    y = np.nan_to_num(X, nan=5) @ rng.normal(size=20) + rng.normal(size=900)
    grown = one_tree(X, y, max_leaf_nodes=30, min_samples_leaf=10, n_jobs=n_jobs)
    np.testing.assert_allclose(grown, twin_tree(X, y, np.ones(900), 30, 10, 0), atol=1e-9)


@pytest.mark.parametrize("n_jobs", [2, 3, 11])
def test_growers_that_share_stages_give_one_threads_fit(n_jobs):
    X, y = small_table(3000)
    y = np.digitize(y, np.quantile(y, [0.2, 0.4, 0.6, 0.8]))

    def fit(n_jobs):
        model = gf.BoostingClassifier(preset="plain", n_estimators=12, early_stopping=True, n_jobs=n_jobs)
        return model.fit(X, y).nodes(), model.trace_.steps.drop("seconds")

    assert all(own.equals(alone) for own, alone in zip(fit(n_jobs), fit(1), strict=True))


def test_a_category_split_is_the_best_of_all_subsets():
    X, y = small_table(2000)
    grown = one_tree(X[:, 3:], y, max_leaf_nodes=2, min_samples_leaf=1, categorical_features=[0])
    np.testing.assert_allclose(
        grown, twin_tree(X[:, 3:], y, np.ones(2000), 2, 1, 0, categorical=[0]), atol=1e-9
    )


def test_scanned_and_ordered_rows_give_the_same_tree():
    X, y = small_table(3000)
    trees = [
        one_tree(X, y, max_leaf_nodes=limit, max_depth=depth, min_samples_leaf=30)
        for limit, depth in [(200, None), (None, 50)]
    ]
    large = one_tree(X, y, max_leaf_nodes=None, min_samples_leaf=1)
    np.testing.assert_array_equal(*trees)
    cells = np.unique(np.nan_to_num(X, nan=-1), axis=0, return_inverse=True)[1]
    np.testing.assert_allclose(large, (np.bincount(cells, y) / np.bincount(cells))[cells], atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"max_features": 0.3, "subsample": 0.7}])
@pytest.mark.parametrize("weighted", [False, True])
def test_bundling_one_hot_columns_changes_nothing(monkeypatch, settings, weighted):
    rng = np.random.default_rng(0)
    levels = rng.integers(0, [90, 6], (5000, 2))
    X = np.column_stack(
        [
            np.eye(90)[levels[:, 0]],
            rng.normal(size=5000),
            np.eye(6)[levels[:, 1]] * rng.integers(1, 9, (5000, 1)),
        ]
    )
    y, weight = np.sin(levels).sum(axis=1) + X[:, 90], rng.uniform(1, 2, 5000) if weighted else None
    model = gf.BoostingRegressor(preset="plain", n_estimators=8, **settings)
    columns = []
    bundle = layout._bundle
    monkeypatch.setattr(layout, "_bundle", lambda *given: columns.append(bundle(*given)) or columns[-1])
    bundled = model.fit(X, y, weight).predict(X)
    monkeypatch.setattr(layout, "_MIN_ROWS_TO_BUNDLE", 10**9)
    np.testing.assert_array_equal(model.fit(X, y, weight).predict(X), bundled)
    assert [len(each) for each in columns] == [4, 97]


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("n", [1500, 20_000])
def test_small_trees_agree_with_scikit_learn(n_classes, n):
    X, y = small_table(n)
    settings = {"max_leaf_nodes": 8, "max_depth": 4, "l2_regularization": 1.0, "early_stopping": False}
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
        ours = gf.BoostingClassifier(preset="plain", n_estimators=6, **settings).fit(X, y).predict_proba(X)
        theirs = HistGradientBoostingClassifier(max_iter=6, **settings).fit(X, y).predict_proba(X)
    else:
        ours = gf.BoostingRegressor(preset="plain", n_estimators=6, **settings).fit(X, y).predict(X)
        theirs = HistGradientBoostingRegressor(max_iter=6, **settings).fit(X, y).predict(X)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
@pytest.mark.parametrize("weighted", [False, True])
def test_building_histograms_by_rows_or_by_features_gives_the_same_trees(monkeypatch, n_jobs, weighted):
    X, y = small_table(20_000)
    X = np.column_stack([X, np.random.default_rng(0).normal(size=(len(X), 15))])
    model = gf.BoostingClassifier(
        preset="plain", n_estimators=3, subsample=0.8, max_features=0.7, n_jobs=n_jobs
    )
    scores = []
    for min_count in (0, 2**62):
        monkeypatch.setattr(grower, "_min_by_rows", lambda *_, min_count=min_count: min_count)
        scores.append(model.fit(X, y > 1, 1 + X[:, 2] if weighted else None).predict_raw(X))
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize(("n_classes", "vector_leaves"), [(0, False), (2, False), (5, False), (5, True)])
def test_finishing_a_tree_in_compiled_code_or_pass_by_pass_gives_the_same_fit(
    monkeypatch, n_classes, vector_leaves
):
    X, y = small_table(7000)
    settings = {"preset": "plain", "n_estimators": 4, "subsample": 0.8}
    model = gf.BoostingRegressor(**settings)
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
        model = gf.BoostingClassifier(**settings, vector_leaves=vector_leaves if n_classes > 2 else "auto")

    def fit():
        model.fit(X[:4500], y[:4500], 1 + X[:4500, 2], X_val=X[4500:], y_val=y[4500:])
        return model.predict_raw(X), model.trace_.steps.drop("seconds").to_numpy()

    compiled = fit()
    monkeypatch.setattr(booster, "MAX_SWEPT_SPLITS", 0)
    by_passes = fit()
    np.testing.assert_array_equal(compiled[0], by_passes[0])
    np.testing.assert_allclose(compiled[1], by_passes[1], rtol=1e-12)


@pytest.mark.parametrize("weight", [None, 0.5 + np.arange(6000) % 3])
def test_joint_columns_and_bundles_change_no_tree(weight, monkeypatch):
    rng = np.random.default_rng(0)
    few = rng.integers(0, [2, 2, 2, 3, 3, 5, 9], (6000, 7)).astype(float)
    few[rng.random(6000) < 0.1, 3] = np.nan
    X = np.c_[few, np.eye(6)[rng.integers(0, 6, 6000)], rng.normal(size=(6000, 12))]
    y = np.nan_to_num(X) @ rng.normal(size=25) + rng.normal(size=6000)
    model, records, join = (
        gf.BoostingRegressor(preset="plain", n_estimators=4, max_features=0.7),
        [],
        layout._join,
    )
    monkeypatch.setattr(
        layout, "_join", lambda features, *rest: records.append(features) or join(features, *rest)
    )
    nodes = model.fit(X, y, weight).nodes()
    assert (records[0]["radix"] > 0).sum() >= 5
    assert (records[0]["most_freq_bin"] >= 0).sum() == 6
    monkeypatch.setattr(layout, "_MAX_BUNDLED_BINS", 0)
    assert model.fit(X, y, weight).nodes().equals(nodes)


@pytest.mark.parametrize("loss", [{"loss": "absolute_error"}, {"loss": "quantile", "quantile": 0.8}])
def test_leaf_quantiles_are_the_same_inside_the_compiled_call(loss, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 3))
    y, model = (
        (X[:, 0] + rng.normal(size=9000)).round(1),
        gf.BoostingRegressor(**loss, n_estimators=5, n_jobs=2),
    )
    nodes = model.fit(X, y).nodes()
    monkeypatch.setattr(PinballLoss, "_pass", NO_PASS)
    assert model.fit(X, y).nodes().equals(nodes)
