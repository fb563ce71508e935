import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import glassfit as gf
from glassfit.losses.working import SmoothedQuantiles

LEVELS = [0.1, 0.5, 0.9]


def spreading(n, seed=0):
    """Rows whose mean follows one column and whose spread another, with their true quantiles."""
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (n, 3))
    centre, spread = 3 * X[:, :1], 1 + 0.8 * X[:, 1:2]
    return X, (centre + spread * random.normal(size=(n, 1)))[:, 0], centre + spread * norm.ppf(LEVELS)


@pytest.fixture(scope="module")
def fitted():
    X, y, _ = spreading(4000)
    return gf.BoostingRegressor(quantile=LEVELS).fit(X, y), X, y


def test_the_default_model_finds_the_true_quantiles(fitted):
    X, y, truth = spreading(5000, seed=1)
    predicted = fitted[0].predict(X)
    assert (np.diff(predicted) >= 0).all()
    assert np.abs(predicted - truth).mean() < 0.2
    assert (y[:, None] <= predicted).mean(axis=0) == pytest.approx(LEVELS, abs=0.03)
    assert 0.4 < fitted[0].score(X, y) < 0.6


def test_more_smoothing_widens_the_band_and_a_study_fixes_it():
    X, y, _ = spreading(1000)
    narrow, wide = (gf.BoostingRegressor(quantile=LEVELS, smoothing=each).fit(X, y) for each in (0.2, 0.7))
    assert wide.trace_.details["settings"]["smoothing"] == 0.7
    assert np.ptp(wide.predict(X), axis=1).mean() > 1.15 * np.ptp(narrow.predict(X), axis=1).mean()
    table = pl.DataFrame(X).with_columns(y=y)
    study = gf.fit(table, "y", quantiles=LEVELS, model="boosting", folds=2)
    assert study.model.trace_.details["settings"]["smoothing"] == 0.65


def test_the_plain_preset_is_the_separate_models_in_order():
    X, y, _ = spreading(300)
    plain, levels = {"preset": "plain", "n_estimators": 20, "min_samples_leaf": 3}, [0.45, 0.5, 0.55]
    model = gf.BoostingRegressor(quantile=levels, **plain).fit(X, y)
    apart = np.transpose(
        [gf.BoostingRegressor("quantile", quantile=q, **plain).fit(X, y).predict(X) for q in levels]
    )
    assert (np.diff(apart) < 0).any()
    assert model.predict(X) == pytest.approx(np.sort(apart))
    assert "Stage 2, quantile 0.55" in model.rules(2)
    for at, level in enumerate(levels):
        parts = gf.explain(model, X, quantile=level)
        assert parts.sum_horizontal().to_numpy() == pytest.approx(model.predict(X)[:, at])


def test_a_list_of_one_still_gives_a_column():
    X, y, _ = spreading(200)
    model = gf.BoostingRegressor(quantile=[0.8], n_estimators=5).fit(X, y)
    assert np.array_equal(model.predict(X), model.predict_raw(X))
    assert model.predict(X).shape == (200, 1)


def test_quantiles_are_replayed_explained_and_saved(fitted, tmp_path):
    model, X, y = fitted
    last = gf.replay(model, X, y, [model.n_estimators_], rows=[3, 4])
    assert last["quantile"].to_list() == LEVELS * 2
    assert last["score_after"].to_numpy() == pytest.approx(model.predict_raw(X[3:5]).ravel())
    assert gf.explain(model, X[:9]).sum_horizontal().to_numpy() == pytest.approx(model.predict(X[:9])[:, 1])
    with pytest.raises(gf.InputError, match="quantile must be one of"):
        gf.explain(model, X[:9], quantile=0.2)
    assert "to quantile 0.9" in model.rules(1)
    gf.save(model, tmp_path / "m.glassfit")
    assert np.array_equal(gf.load(tmp_path / "m.glassfit").predict(X), model.predict(X))


def test_onnx_sorts_the_quantiles():
    runtime = pytest.importorskip("onnxruntime")
    X, y, _ = spreading(300)
    levels = [0.4, 0.45, 0.5, 0.55]
    model = gf.BoostingRegressor(quantile=levels, n_estimators=20, min_samples_leaf=2).fit(X, y)
    assert (np.diff(model.predict_raw(X)) < 0).any()
    session = runtime.InferenceSession(gf.to_onnx(model).SerializeToString())
    assert session.run(None, {session.get_inputs()[0].name: X})[0] == pytest.approx(model.predict(X))


def test_the_smoothed_gradient_is_the_pinballs_averaged_over_a_window_that_follows_the_rows_spread():
    loss, random = SmoothedQuantiles(gf.losses.Quantiles(tuple(LEVELS)), 0.5, 1e-9), np.random.default_rng(0)
    spread = random.uniform(1, 9, (50, 1))
    raw, y = spread * norm.ppf(LEVELS), spread[:, 0] * random.normal(size=50)
    offsets = np.linspace(-1, 1, 4001)  # an Epanechnikov kernel of this width has variance 1/5
    slopes = (raw[..., None] + 0.5 * 5**0.5 * spread[..., None] * offsets > y[:, None, None]) * 1.0
    expected = np.average(slopes, axis=2, weights=1 - offsets**2) - LEVELS
    newton = loss.gradient(y, raw) / loss.hessian(y, raw)
    assert newton * norm.pdf(norm.ppf(LEVELS)) / spread == pytest.approx(expected, abs=1e-3)


def test_a_replay_gives_the_smoothed_derivatives_from_which_the_leaves_came(fitted):
    model, X, y = fitted
    settings = model.trace_.details["settings"]
    assert settings["smoothing"] > 0
    rows = gf.replay(model, X, y, [5]).filter("sampled")
    leaves = rows.group_by("training_leaf" if "training_leaf" in rows else "leaf", "quantile").agg(
        newton=pl.sum("pseudo_residual") / (pl.sum("hessian") + settings["l2_regularization"]),
        taken=pl.median("tree_output"),
    )
    assert leaves["newton"].to_numpy() == pytest.approx(leaves["taken"].to_numpy())
