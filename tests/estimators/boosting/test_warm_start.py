import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone

import glassfit as gf
from tests.estimators.text.reviews import reviews


def shops(n=600, seed=0):
    """Numbers, one with gaps, and a category with enough levels to get a target statistic."""
    rng = np.random.default_rng(seed)
    a, b, shop, kind = rng.normal(size=n), rng.normal(size=n), rng.integers(0, 20, n), rng.integers(0, 3, n)
    y = a * b + a + shop % 3 + kind + rng.normal(size=n)
    gappy = np.where(rng.random(n) < 0.1, np.nan, b)
    labels = {"shop": [f"shop {at}" for at in shop], "kind": np.array(list("xyz"))[kind]}
    return pl.DataFrame({"a": a, "b": gappy, **labels}), y


def same_trace(model, other):
    a, b = (each.trace_.steps.drop("seconds").cast(pl.Float64).to_numpy() for each in (model, other))
    np.testing.assert_allclose(a, b, rtol=1e-12)


R, C = gf.BoostingRegressor, gf.BoostingClassifier
CASES = {
    "sampled": (R(preset="plain", subsample=0.7, max_features=0.5), None),
    "statistics": (R(learning_rate=0.1), None),
    "validation runs": (R(learning_rate=0.05, early_stopping=True), None),
    "held out": (R(learning_rate=0.05, refit=False, early_stopping=True, scoring="r2"), None),
    "stopped": (R(preset="plain", learning_rate=0.9, n_iter_no_change=3), None),
    "poisson": (R("poisson", learning_rate=0.1), lambda y: np.abs(y).round()),
    "median": (R("absolute_error", preset="plain", monotonic_cst={"a": 1}), None),
    "quantiles": (R(quantile=[0.1, 0.9], learning_rate=0.1, early_stopping=True), None),
    "vector leaves": (C(learning_rate=0.1), lambda y: np.digitize(y, [1, 3])),
    "a tree a class": (C(preset="plain", class_weight="balanced"), lambda y: np.digitize(y, [1, 3])),
}


@pytest.mark.parametrize(("estimator", "target"), CASES.values(), ids=CASES)
def test_more_stages_equal_one_longer_fit_after_saving(estimator, target, tmp_path):
    X, y = shops()
    y = target(y) if target else y
    longer = clone(estimator).set_params(n_estimators=20).fit(X, y)
    model = clone(estimator).set_params(n_estimators=7, warm_start=True).fit(X, y)
    for n_stages in (12, 20):
        kept = model.n_estimators_
        gf.save(model, tmp_path / "m.glassfit")
        model = gf.load(tmp_path / "m.glassfit").set_params(n_estimators=n_stages).fit(X, y)
        assert {each.name: each.value for each in model.trace_.choices}["kept_stages"] == kept > 0
    new = shops(seed=1)[0]
    assert np.array_equal(model.predict_raw(new), longer.predict_raw(new))
    assert model.nodes().equals(longer.nodes())
    same_trace(model, longer)
    steps = [1, model.n_estimators_]
    assert gf.replay(model, X, y, steps).equals(gf.replay(longer, X, y, steps))


def test_a_sparse_table_and_a_drawn_seed_continue_too():
    X = sparse.random_array((300, 30), density=0.3, random_state=0).tocsr()
    y = X @ np.arange(30.0)
    model = R(preset="plain", n_estimators=4, subsample=0.8, warm_start=True, random_state=None).fit(X, y)
    longer = clone(model).set_params(n_estimators=9, random_state=model.trace_.seed).fit(X, y)
    assert np.array_equal(model.set_params(n_estimators=9).fit(X, y).predict(X), longer.predict(X))


def test_text_keeps_its_held_out_scores_and_its_columns_constraint():
    X, y = reviews(300)
    model = R(preset="plain", n_estimators=4, warm_start=True, interaction_cst=[["review", "shop"]]).fit(X, y)
    longer = clone(model).set_params(n_estimators=30).fit(X, y)
    assert np.array_equal(model.set_params(n_estimators=30).fit(X, y).predict(X), longer.predict(X))
    assert model.nodes().filter(depth=0)["column"].unique().sort().to_list() == ["price", "review: score"]
    assert model.set_params(n_estimators=32).fit(*reviews(300, 1)).n_estimators_ == 32


def test_an_automatic_rate_grows_all_stages_again_and_says_so():
    X, y = shops()
    model = R(n_estimators=15, warm_start=True).fit(X, y).set_params(n_estimators=30).fit(X, y)
    assert np.array_equal(model.predict(X), R(n_estimators=30).fit(X, y).predict(X))
    assert "kept_stages = 0: the automatic learning_rate follows n_estimators" in repr(model.trace_)


@pytest.mark.parametrize("preset", ["plain", "auto"])
def test_new_rows_are_fitted_on_the_stored_forests_scores(preset, tmp_path):
    (X, y), (later, y_later) = shops(), shops(seed=1)
    y_later = y_later + 2 * (later["a"].to_numpy() > 0)
    model = R(preset=preset, n_estimators=10, learning_rate=0.3, warm_start=True).fit(X, y)
    before, importances = model.predict(later), model.feature_importances_
    model.set_params(n_estimators=25).fit(later, y_later)
    assert model.n_estimators_ == 25
    assert np.array_equal(model.predict(later, n_stages=10), before)
    assert np.var(model.predict(later) - y_later) < 0.5 * np.var(before - y_later)
    assert not np.array_equal(importances, model.feature_importances_)
    if preset == "plain":
        rest = R(preset=preset, n_estimators=15, learning_rate=0.3).fit(later, y_later, base_margin=before)
        assert np.array_equal(model.predict(later), rest.predict(later, base_margin=before))

    step = gf.replay(model, later, y_later, [25])
    assert np.array_equal(step["score_after"], model.predict(later))
    if preset == "auto":
        loss = model.trace_.steps["train_loss"][24]
        assert (step["pseudo_residual"] ** 2).mean() == pytest.approx(loss)
    with pytest.raises(gf.InputError, match="Stage 10 cannot be replayed"):
        gf.replay(model, later, y_later, [10])
    assert gf.explain(model, X).sum_horizontal().to_numpy() == pytest.approx(model.predict(X))
    gf.save(model, tmp_path / "m.glassfit")
    assert np.array_equal(gf.load(tmp_path / "m.glassfit").predict(X), model.predict(X))


def test_a_forest_of_two_tables_exports():
    runtime, rng = pytest.importorskip("onnxruntime"), np.random.default_rng(0)
    model = R(preset="plain", warm_start=True, min_samples_leaf=1, n_estimators=20)
    for n_stages in (40, 80, 120):  # until one column has more thresholds than a byte can number
        X = rng.normal(size=(500, 1))
        model.set_params(n_estimators=n_stages).fit(X, X[:, 0] + rng.normal(size=500))
    assert len(model.model_.binnings) > 1
    session = runtime.InferenceSession(gf.to_onnx(model).SerializeToString())
    assert session.run(None, {session.get_inputs()[0].name: X})[0].ravel() == pytest.approx(model.predict(X))


def test_default_settings_go_on_with_rows_that_lack_a_class():
    (X, y), (later, y_later) = shops(300), shops(seed=1)
    y, y_later = np.digitize(y, [1, 3]), np.digitize(y_later, [1])
    model = C(warm_start=True).fit(X, y)
    n_stages, before = model.n_estimators_, model.score(later, y_later)
    model.fit(later, y_later)
    assert model.n_estimators_ > n_stages
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.score(later, y_later) > before + 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_estimators": 2}, "already has 3"),
        ({"loss": "poisson"}, "what the raw score means"),
        ({"monotonic_cst": {"a": 1}}, "cannot change monotonic_cst"),
    ],
)
def test_what_the_stored_trees_contradict_is_refused(change, message):
    X, y = shops(200)
    model = R(preset="plain", n_estimators=3, warm_start=True).fit(X, y)
    with pytest.raises(gf.InputError, match=message):
        model.set_params(**change).fit(X, np.abs(y))


def test_new_rows_without_new_stages_are_reported():
    model = R(preset="plain", n_estimators=3, warm_start=True).fit(*shops(200))
    with pytest.warns(gf.FitWarning, match="added no stage"):
        model.fit(*shops(200, 1))
