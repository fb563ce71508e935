import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import glassfit as gf
from glassfit.dask.tasks import Tasks
from tests.dask.tables import assert_same_forest, awkward, both, cut

pytestmark = pytest.mark.usefixtures("client")
X, TARGETS = awkward()
PLAIN = {"preset": "plain", "n_estimators": 3}


def booster(target, **settings):
    return (gf.BoostingRegressor if target == "amount" else gf.BoostingClassifier)(**PLAIN | settings)


@pytest.mark.parametrize("target", TARGETS)
def test_the_plain_preset_gives_the_same_bits_and_trace(target):
    local, spread = both(booster(target), X, TARGETS[target])
    assert_same_forest(local, spread)
    np.testing.assert_equal(getattr(spread, "classes_", None), getattr(local, "classes_", None))
    for name in ("train_loss", "rows", "leaves", "depth"):
        np.testing.assert_allclose(spread.trace_.history[name], local.trace_.history[name], rtol=1e-12)
    assert (spread.trace_.choices, spread.trace_.n_rows) == (local.trace_.choices, len(X))


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("amount", {"subsample": 0.6, "max_features": 0.5, "random_thresholds": 3, "random_state": 7}),
        ("amount", {"max_leaf_nodes": None, "min_samples_leaf": 2, "n_estimators": 1}),
        ("amount", {"max_leaf_nodes": 300, "min_samples_leaf": 1, "n_estimators": 2}),
        ("binary", {"max_depth": 3, "monotonic_cst": {"a": 1}, "l2_regularization": 2.0, "max_bins": 3}),
        ("kind", {"class_weight": "balanced", "categorical_features": ["count"], "max_leaf_nodes": 6}),
        (
            "amount",
            {"l1_regularization": 5.0, "min_split_gain": 3.0, "min_child_weight": 40, "category_l2": 9},
        ),
        ("binary", {"preset": "lightgbm"}),
    ],
)
def test_other_settings_give_the_same_bits(target, settings):
    assert_same_forest(*both(booster(target, **settings), X, TARGETS[target]))


@pytest.mark.parametrize("scale", [1, 0.1])
def test_weights_give_the_same_bits_though_a_partition_weighs_nothing(scale):
    weight = np.random.default_rng(1).integers(0, 4, len(X)) * scale
    weight[700:730] = 0
    local, spread = both(booster("kind", max_leaf_nodes=6, subsample=0.8), X, TARGETS["kind"], weight)
    assert_same_forest(local, spread)
    assert "rare" not in spread.classes_
    assert spread.trace_.choices == local.trace_.choices


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_losses_with_a_log_link_agree(loss):
    local, spread = both(booster("amount", loss=loss, n_estimators=2), X, np.exp(TARGETS["amount"] / 3))
    np.testing.assert_allclose(spread.predict(X), local.predict(X), rtol=1e-12)


def test_the_lightgbm_preset_keeps_small_weights_and_its_own_poisson_steps():
    model, weight = booster("amount", loss="poisson", preset="lightgbm"), np.linspace(0.1, 0.5, len(X))
    local, spread = both(model, X, np.exp(TARGETS["amount"] / 3), weight)
    np.testing.assert_allclose(spread.predict(X), local.predict(X), rtol=1e-9)


@pytest.mark.parametrize("name", ["scoring", "warm_start", "interaction_cst", "callbacks"])
def test_what_needs_one_machine_is_refused_by_name(name):
    settings = {"scoring": "r2", "warm_start": True, "interaction_cst": "pairwise"}
    model = booster("amount", **{key: value for key, value in settings.items() if key == name})
    with pytest.raises(gf.InputError, match=f"{name} is not available on a cluster"):
        gf.dask.fit(model, da.ones((9, 2)), np.ones(9), callbacks=[print] if name == "callbacks" else None)


def test_a_long_table_is_sampled_bundled_and_summed_in_a_tree_alike():
    rng = np.random.default_rng(0)
    values = np.hstack([rng.normal(size=(210_000, 3)), np.eye(6)[rng.integers(0, 6, 210_000)]])
    y = values[:, 0] * values[:, 1] + values[:, 4] + rng.normal(size=len(values)) > 0
    chunks = ((90_000, *[12_000] * 10), (4, 5))
    spread = gf.dask.fit(booster("binary"), da.from_array(values, chunks), da.from_array(y, 50_000))
    assert_same_forest(booster("binary").fit(values, y), spread)
    # One exchange a split would be 33 a tree.
    assert spread.trace_.details["cluster"]["round_trips"] < 3 * 16
    assert spread.trace_.details["cluster"]["replays"] == 0


def test_a_validation_table_stops_the_fit_at_the_same_stage():
    y, model = TARGETS["amount"], booster("amount", n_estimators=30, learning_rate=0.9, n_iter_no_change=2)
    held = {"X_val": X[1000:], "y_val": y[1000:]}
    local = clone(model).fit(X[:1000], y[:1000], **held)
    gf.dask.fit(model, cut(X[:1000]), y[:1000], **{name: cut(rows, (0, 90)) for name, rows in held.items()})
    assert model.trace_.stop_reason == "early_stopping"
    assert_same_forest(local, model)
    np.testing.assert_allclose(*(each.trace_.history["validation_loss"] for each in (local, model)))


def test_rows_held_out_by_chance_are_recorded_whatever_the_partitions():
    y, model = TARGETS["amount"], booster("amount", early_stopping=True, subsample=0.7, max_leaf_nodes=5)
    one, other = (gf.dask.fit(clone(model), cut(X, at), y) for at in ((400,), (3, 900, 901)))
    assert_same_forest(one, other)
    held = np.unpackbits(one.trace_.details["held_out"], count=len(X)) == 1
    assert 100 < held.sum() < 200
    history = one.trace_.history
    assert history["validation_loss"][-1] == pytest.approx(np.mean((one.predict(X[held]) - y[held]) ** 2))
    assert gf.replay(one, X, y, steps=[2])["sampled"].sum() == history["rows"][2]


def test_the_auto_preset_says_what_it_chose_and_refits_a_small_table():
    model = gf.BoostingRegressor(learning_rate=0.8, n_iter_no_change=2, max_leaf_nodes=6)
    gf.dask.fit(model, cut(X), TARGETS["amount"])
    choices = {choice.name: choice.value for choice in model.trace_.choices}
    assert (choices["preset"], choices["refit"], "learning_rate" in choices) == ("cluster", True, False)
    assert (model.trace_.stop_reason, model.trace_.details["refitted"]) == ("early_stopping", True)
    error = np.mean((model.predict(X) - TARGETS["amount"]) ** 2)
    assert model.trace_.history["train_loss"][model.n_estimators_] == pytest.approx(error)


def test_the_model_saves_and_replays_like_any_other(tmp_path):
    model = gf.dask.fit(booster("binary"), cut(X.assign(y=TARGETS["binary"])), "y")
    gf.save(model, tmp_path / "model.glassfit")
    loaded = gf.load(tmp_path / "model.glassfit")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    replayed = gf.replay(loaded, X, TARGETS["binary"], steps=[3])
    np.testing.assert_allclose(replayed["score_after"], model.predict_raw(X))


def test_a_table_too_small_to_split_gives_the_constant():
    with pytest.warns(gf.FitWarning, match="No tree could split"):
        model = gf.dask.fit(booster("amount"), cut(X[:5], (2,)), pd.Series([1.0, 2, 3, 4, 5]))
    np.testing.assert_allclose(model.predict(X[:5]), 3)


def test_a_fit_that_the_workers_cannot_hold_is_refused(client, monkeypatch):
    assert Tasks(client).capacity() == pytest.approx(0.6 * 2 * 4e9)
    monkeypatch.setattr(Tasks, "capacity", lambda tasks: 50_000)
    with pytest.raises(gf.InputError, match=r"1,500 rows needs about .* Add workers"):
        gf.dask.fit(booster("amount"), cut(X), TARGETS["amount"])


@pytest.mark.parametrize(
    ("loss", "weighted"), [("tweedie", True), ("poisson", False), ("squared_error", True)]
)
def test_an_exposure_gives_the_local_model_and_its_totals(loss, weighted):
    days = np.random.default_rng(2).uniform(1, 365, len(X))
    y, weight = np.maximum(TARGETS["amount"], 0) * days, np.arange(len(X)) % 3 if weighted else None
    model, table = (
        booster("amount", loss=loss, l2_regularization=2.0, n_estimators=2),
        cut(X.assign(days=days)),
    )
    held = {"X_val": X[:200], "y_val": y[:200], "exposure_val": days[:200]}
    local = clone(model).fit(X, y, weight, exposure=days, **held)
    gf.dask.fit(model, table, y, weight, exposure="days", **held | {"X_val": cut(X[:200], (90,))})
    assert model.trace_.fingerprint == local.trace_.fingerprint
    for name in ("train_loss", "validation_loss"):
        np.testing.assert_allclose(model.trace_.history[name], local.trace_.history[name], rtol=1e-9)
    for exposure in ("days", days):
        totals = gf.dask.predict(model, table, exposure=exposure).compute()
        np.testing.assert_allclose(totals, local.predict(X, exposure=days), rtol=1e-9)


def test_a_bad_exposure_is_refused_by_its_row_and_quantiles_by_name():
    with pytest.raises(gf.InputError, match=r"exposure must be above zero.* row 720"):
        gf.dask.fit(booster("amount"), cut(X), TARGETS["amount"], exposure=np.arange(len(X)) != 720)
    with pytest.raises(gf.InputError, match="BoostingClassifier takes no exposure"):
        gf.dask.fit(booster("binary"), cut(X), TARGETS["binary"], exposure="count")
    with pytest.raises(gf.InputError, match="loss='quantile' is not available on a cluster"):
        gf.dask.fit(booster("amount", quantile=[0.1, 0.9]), cut(X), TARGETS["amount"])


def test_quantiles_and_totals_are_predicted_for_arrays_and_frames():
    values, days = X[["b", "count"]].to_numpy(float), np.arange(1.0, len(X) + 1)
    model = booster("amount", quantile=[0.1, 0.9]).fit(values, TARGETS["amount"])
    totals = gf.dask.predict(model, da.from_array(values, 400), exposure=da.from_array(days, 900))
    np.testing.assert_array_equal(totals.compute(), model.predict(values, exposure=days))
    assert list(gf.dask.predict(model.fit(X, TARGETS["amount"]), cut(X))) == ["q_0.1", "q_0.9"]
