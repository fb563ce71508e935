"""Explanations against Shapley's definition, computed by brute force."""

from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glassfit as gf
from glassfit.engines.boosting.model.trees import CATEGORY, FEATURE, KIND, MISSING_RIGHT
from glassfit.inspection.explain.shapley import Shapley
from tests.estimators.contract import mixed_table

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")


def goes_right(forest, split, codes):
    code, cut = codes[split[FEATURE]].astype(int), split[3]
    if split[KIND] == CATEGORY:
        return np.unpackbits(forest.sets[cut], bitorder="little")[code] == 0
    return np.where(code == 0, split[KIND] == MISSING_RIGHT, code > cut)


def expected_score(forest, codes, known, output):
    """The raw score if only the features in `known` are, and the rest follow the training weights."""

    def below(tree, node):
        first = forest.tree_starts[tree]
        if node < 0:
            leaf = first + tree + ~node
            return forest.values[leaf, output // forest.trees_per_stage], forest.covers[leaf]
        (left, a), (right, b) = (below(tree, child) for child in forest.children[first + node])
        split = forest.splits[first + node]
        share = goes_right(forest, split, codes) if split[FEATURE] in known else b / (a + b)
        return left * (1 - share) + right * share, a + b

    trees = range(output % forest.trees_per_stage, forest.n_trees, forest.trees_per_stage)
    sizes = np.diff(forest.tree_starts)
    return forest.base[output] + sum(below(tree, 0 if sizes[tree] else -1)[0] for tree in trees)


def brute_force(forest, values, output):
    codes = forest.codes(values)[:, : len(values)]
    used = np.unique(forest.splits[:, FEATURE])
    shares = [forest.by_column(one) for one in np.eye(len(forest.binnings))]
    players = sorted({tuple(shares[feature]) for feature in used})
    worth = {}
    for size in range(len(players) + 1):
        for team in combinations(players, size):
            known = {feature for feature in used if tuple(shares[feature]) in team}
            worth[frozenset(team)] = expected_score(forest, codes, known, output)
    result = np.zeros(values.shape)
    for player in players:
        for team in (team for team in worth if player not in team):
            gain = (worth[team | {player}] - worth[team]) / (len(players) * comb(len(players) - 1, len(team)))
            result += np.outer(gain, player)
    return result, worth[frozenset()]


def booster(kind=gf.BoostingRegressor, **settings):
    return kind(**{"preset": "plain", "n_estimators": 3, "min_samples_leaf": 1} | settings)


@pytest.mark.parametrize("leaves", [2, 7, 60, 280])
def test_trees_agree_with_brute_force(leaves):
    table, y = mixed_table(400)
    model = booster(max_leaf_nodes=leaves).fit(table, y, np.arange(400) % 3 + 0.5)
    explained = gf.explain(model, table[:150])
    expected, base = brute_force(model.model_, model._encode(table[:150]), 0)
    assert explained.columns == [*table.columns, "base"]
    assert_allclose(explained[:, :-1], expected, atol=1e-12)
    assert_allclose(explained["base"], base)


@pytest.mark.parametrize("vector_leaves", [False, True])
def test_each_class_agrees_with_brute_force(vector_leaves):
    table, y = mixed_table()
    model = booster(gf.BoostingClassifier, max_leaf_nodes=6).fit(table, np.digitize(y, [2, 5]))
    forest, values = model.model_, model._encode(table[:20])
    shape = (len(forest.covers), 3 if vector_leaves else 1)
    forest = replace(forest, values=np.random.default_rng(0).normal(size=shape))
    for output in range(3):
        for found, expected in zip(
            Shapley(forest).explain(values, output), brute_force(forest, values, output), strict=True
        ):
            assert_allclose(found, expected, atol=1e-12)


def test_a_long_path_of_distinct_columns_still_adds_up():
    X = np.repeat(np.eye(41)[:, :40], 2, axis=0)
    model = booster(n_estimators=1, max_leaf_nodes=41).fit(X, X @ 1.5 ** -np.arange(40.0))
    rows = np.random.default_rng(0).random((30, 40)) < 0.05
    assert model.trace_.history["depth"].max() > 25
    assert_allclose(gf.explain(model, rows).sum_horizontal(), model.predict(rows), atol=1e-14)


def test_a_forest_without_splits_is_all_base():
    model = booster().fit(np.ones((20, 1)), np.arange(20.0))
    assert gf.explain(model, [[1.0]]).row(0) == pytest.approx((0, 9.5))


@pytest.mark.parametrize("model", [gf.BoostingClassifier(n_estimators=8), gf.LinearClassifier()], ids=repr)
def test_contributions_sum_to_the_chosen_classs_score(model):
    table, y = mixed_table(400)
    raw = model.fit(table, np.array(list("abc"))[np.digitize(y, [2, 5])]).predict_raw(table)
    assert_allclose(gf.explain(model, table, label="b").sum_horizontal(), raw[:, 1], atol=1e-10)
    assert_allclose(gf.explain(model, table).sum_horizontal(), raw.max(axis=1), atol=1e-10)
    raw = model.fit(table, y > 3).predict_raw(table)
    assert_allclose(gf.explain(model, table).sum_horizontal(), raw, atol=1e-10)
    assert_allclose(gf.explain(model, table, label=False).sum_horizontal(), -raw, atol=1e-10)
    assert gf.explain(model, table[:0]).shape == (0, 6)
    with pytest.raises(gf.InputError, match="one of the classes"):
        gf.explain(model, table, label="maybe")


def test_a_margin_joins_the_base():
    table, y = mixed_table()
    margin = np.linspace(0, 5, len(y))
    model = booster().fit(table, y, base_margin=margin)
    explained = gf.explain(model, table, base_margin=margin)
    assert_allclose(explained.sum_horizontal(), model.predict_raw(table, base_margin=margin))
    assert np.ptp(explained["base"].to_numpy() - margin) < 1e-12


def test_a_linear_model_gives_coefficient_times_deviation():
    table = pl.DataFrame({"base": [1.0, 2, 3, 6], "kind": list("abaa")})
    model = gf.LinearRegressor().fit(table, [2, 12, 6, 12])
    with pytest.warns(gf.DataWarning, match="'kind'"):
        explained = gf.explain(model, pl.DataFrame({"kind": list("abz"), "base": [3.0, 4, 0]}))
    assert explained.columns == ["base", "kind", "base_"]
    assert_allclose(explained, [[0, -2, 8], [2, 6, 8], [-6, 0, 8]], atol=1e-13)


def test_only_sampled_contributions_have_errors():
    table, y = mixed_table()
    model = booster().fit(table, y)
    parts, errors = gf.explain(model, table, return_std=True)
    assert parts.equals(gf.explain(model, table))
    assert errors.schema == parts.schema
    assert set(errors.null_count().row(0)) == {len(table)}
