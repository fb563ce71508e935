"""The settings that a LightGBM user brings, with LightGBM as the oracle, and the forest as a table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import glassfit as gf

NAMES = {
    "l1_regularization": "reg_alpha",
    "l2_regularization": "reg_lambda",
    "interaction_cst": "interaction_constraints",
    "loss": "objective",
}


def grid(n=1500, seed=0):
    """So few distinct values that both libraries give each a bin."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 30, (n, 4)).astype(float)
    return X, np.sin(X[:, 0] / 5) * X[:, 1] / 10 + X[:, 2] * X[:, 3] / 400 + rng.normal(size=n)


def both(X, y, weight=None, classify=False, least=1, **settings):
    lightgbm = pytest.importorskip("lightgbm")
    theirs = {NAMES.get(name, name): value for name, value in settings.items() if name != "rescale_weights"}
    kind = lightgbm.LGBMClassifier if classify else lightgbm.LGBMRegressor
    peer = kind(n_estimators=5, num_leaves=8, min_child_samples=least, verbose=-1, n_jobs=1, **theirs)
    kind = gf.BoostingClassifier if classify else gf.BoostingRegressor
    model = kind(preset="lightgbm", n_estimators=5, max_leaf_nodes=8, min_samples_leaf=least, **settings)
    return model.fit(X, y, weight), peer.fit(X, y, sample_weight=weight).booster_


@pytest.mark.parametrize("classify", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"l1_regularization": 30.0, "l2_regularization": 5.0},
        {"min_split_gain": 40.0},
        {"min_child_weight": 60.0},
        {"interaction_cst": [[0, 2], [2, 3], [1]]},
    ],
    ids=str,
)
def test_a_setting_gives_lightgbms_trees(settings, classify):
    X, y = grid()
    y = y > 0.5 if classify else y
    if settings.keys() & {"l1_regularization", "min_split_gain"}:
        X = X[:, :1]  # LightGBM never tries a column again below a leaf that it could not split
    model, peer = both(X, y, classify=classify, max_depth=-1, **settings)
    assert model.predict_raw(X) == pytest.approx(peer.predict(X, raw_score=True), abs=1e-6)
    assert model.predict_raw(X) != pytest.approx(both(X, y, classify=classify)[0].predict_raw(X), abs=1e-3)
    assert np.array_equal(model.apply(X), peer.predict(X, pred_leaf=True))
    gains = model.nodes()["gain"].drop_nulls().sort()
    assert gains.to_numpy() == pytest.approx(np.sort(peer.trees_to_dataframe()["split_gain"].dropna()), 1e-4)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_the_preset_takes_lightgbms_steps_under_a_log_link(loss):
    X, y = grid()
    y = np.exp(y / 2) if loss == "gamma" else np.maximum(y, 0).round()
    model, peer = both(X, y, least=60, loss=loss, l2_regularization=2.0)
    assert model.predict(X) == pytest.approx(peer.predict(X), 1e-5)
    step = (
        gf.replay(model, X, y, [2])
        .group_by("leaf")
        .agg(newton=pl.sum("pseudo_residual") / (pl.sum("hessian") + 2), taken=pl.first("tree_output"))
    )
    assert step["newton"].to_numpy() == pytest.approx(step["taken"].to_numpy())


@pytest.mark.parametrize("n_levels", [3, 4, 80])
def test_the_preset_splits_categories_as_lightgbm_does(n_levels):
    (X, y), rng = grid(3000), np.random.default_rng(0)
    level = (n_levels * rng.random(3000) ** 2).astype(int)
    table = pd.DataFrame({"a": X[:, 0], "level": pd.Categorical(level).rename_categories("n{}".format)})
    table.loc[X[:, 3] < 3, "level"] = None
    model, peer = both(table, y + rng.normal(size=n_levels)[level])
    assert "level" in model.nodes()["column"]
    assert model.predict(table) == pytest.approx(peer.predict(table), abs=1e-6)


def test_the_preset_bins_numbers_as_lightgbm_does_in_a_sparse_table_too():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=1200), rng.exponential(size=1200).round(2), rng.normal(1, size=1200)]
    y = np.sin(3 * X).sum(axis=1) + rng.normal(size=1200)
    X[rng.random(1200) < 0.1, 0], X[rng.random(1200) < 0.5, 2] = np.nan, 0.0
    model, peer = both(X[:600], y[:600])
    assert model.predict(X) == pytest.approx(peer.predict(X), abs=1e-6)
    assert model.nodes().equals(model.fit(sparse.csr_array(X[:600]), y[:600]).nodes())


def test_a_category_penalty_shrinks_the_gain_and_the_leaves_and_a_side_needs_its_rows():
    table, y = pd.DataFrame({"level": list("abcd") * 30}), np.tile([8.0, 0, 0, 0], 30)
    stump = {"preset": "plain", "n_estimators": 1, "max_leaf_nodes": 2, "learning_rate": 1.0}
    nodes = gf.BoostingRegressor(**stump, category_l2=10).fit(table, y).nodes()
    assert nodes["gain"][0] == pytest.approx(180**2 / 40 + 180**2 / 100)
    assert sorted(nodes["value"][1:]) == pytest.approx([-180 / 100, 180 / 40])
    nodes = gf.BoostingRegressor(**stump, min_samples_category=31).fit(table, y).nodes()
    assert nodes["rows"].to_list() == [120, 60, 60]


def test_small_weights_can_be_left_as_they_are():
    X, y = grid()
    X = X[:, :1]
    weight, penalties = np.linspace(0.001, 0.01, len(y)), {"l2_regularization": 1.0, "min_child_weight": 0.5}
    model, peer = both(X, y, weight, **penalties)
    assert model.predict(X) == pytest.approx(peer.predict(X), abs=1e-6)
    assert model.nodes()["rows"][0] == pytest.approx(weight.sum())
    assert "rescaled" not in repr(model.trace_)
    assert model.predict(X) != pytest.approx(
        both(X, y, weight, rescale_weights=True, **penalties)[0].predict(X), abs=0.01
    )
    plain = gf.BoostingRegressor(preset="plain", n_estimators=5, l2_regularization=1.0, rescale_weights=False)
    halved = plain.fit(X, y, np.full(len(y), 0.5)).predict(X)
    assert halved == pytest.approx(plain.set_params(l2_regularization=2.0).fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("groups", "allowed"),
    [
        ("no_interactions", ["a", "b", "c", "d"]),
        ("pairwise", ["ab", "ac", "ad", "bc", "bd", "cd"]),
        ([["a", "c"]], ["ac", "bd"]),
    ],
)
def test_a_path_keeps_to_one_group_even_through_derived_features(groups, allowed):
    X, y = grid(600)
    model = gf.BoostingRegressor(interaction_cst=groups, n_estimators=30, derived_features=True)
    nodes, paths = model.fit(pd.DataFrame(X, columns=list("abcd")), y).nodes(), {}
    for node in nodes.filter(pl.col("leaf").is_null()).iter_rows(named=True):
        own = set("abcd") & set(node["column"].replace("linear estimate", "a b c d").strip("()").split())
        paths[node["tree"], node["node"]] = own | paths.get((node["tree"], node["parent"]), set())
    assert all(any(path <= set(group) for group in allowed) for path in paths.values())
    assert max(map(len, paths.values())) == len(allowed[0])


@pytest.mark.parametrize("vector_leaves", [False, True])
def test_walking_the_nodes_gives_the_leaves_and_the_scores(vector_leaves):
    X, y = grid(400)
    table = pd.DataFrame({"a": np.where(X[:, 2] < 5, np.nan, X[:, 0]), "b": [f"n{v % 7}" for v in X[:, 1]]})
    table.loc[X[:, 3] < 4, "b"] = None
    model = gf.BoostingClassifier(preset="plain", n_estimators=3, vector_leaves=vector_leaves)
    model.fit(table, np.digitize(y, [0, 1]))
    nodes = {(node["tree"], node["node"]): node for node in model.nodes().iter_rows(named=True)}
    leaves, raw, counts = model.apply(table), np.tile(model.model_.base, (400, 1)), dict.fromkeys(nodes, 0)
    for (at, tree), leaf in np.ndenumerate(leaves):
        node, depth = nodes[tree, 0], 0
        while node["leaf"] is None:
            counts[tree, node["node"]] += 1
            cell = table[node["column"]][at]
            if pd.isna(cell):
                left = node["missing_left"]
            elif node["categories"] is not None:
                left = cell in node["categories"]
            else:
                left = node["threshold"] is not None and cell <= node["threshold"]
            node, depth = nodes[tree, node["left" if left else "right"]], depth + 1
        counts[tree, node["node"]] += 1
        assert (node["leaf"], node["depth"]) == (leaf, depth)
        raw[at, node.get("class", slice(None))] += node["value"]
    assert raw == pytest.approx(model.predict_raw(table))
    assert counts == {key: node["rows"] for key, node in nodes.items()}


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_forest_without_splits_has_nodes_too(early_stopping):
    X, y = np.ones((50, 2)), np.arange(50.0)
    model = gf.BoostingRegressor(preset="plain", n_estimators=2, early_stopping=early_stopping).fit(X, y)
    assert model.nodes()["leaf"].to_list() == [0] * model.n_estimators_
    assert model.apply(X).shape == (50, model.n_estimators_)
