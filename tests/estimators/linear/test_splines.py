"""Numbers bend where the truth does, and stay readable."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glassfit as gf
from tests.export.runtime import assert_agrees


def drivers(n=3000, seed=0):
    """The table, each row's true log rate, and its claims. Only age bends."""
    rng = np.random.default_rng(seed)
    age, power = rng.uniform(18, 80, n), rng.normal(size=n)
    truth = 0.08 * np.maximum(30 - age, 0) + 0.04 * np.maximum(age - 65, 0) + 0.3 * power
    table = pl.DataFrame(
        {"age": age, "power": power, "gaps": np.where(rng.random(n) < 0.1, np.nan, power**3)}
    )
    return table.with_columns(zone=rng.choice(list("abc"), n)), truth, rng.poisson(np.exp(truth))


@pytest.fixture(scope="module")
def bent():
    table, _, y = drivers()
    return gf.LinearRegressor("auto", loss="poisson", splines="auto").fit(table, y)


def test_a_true_curve_is_found(bent):
    (table, _, y), (new, truth, _) = drivers(), drivers(seed=1)
    straight = gf.LinearRegressor("auto", loss="poisson").fit(table, y)
    errors = [np.mean((model.predict_raw(new) - truth) ** 2) for model in (bent, straight)]
    assert errors[0] < errors[1] / 8
    assert "age" in bent.trace_.choices[0].value


def test_straight_effects_seldom_bend():
    n_bent = 0
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(400, 5))
        n_bent += (
            gf.LinearRegressor(splines=True)
            .fit(X[:, :4], X.sum(axis=1))
            .summary()["term"]
            .str.contains("above|below")
            .any()
        )
    assert n_bent <= 4


def test_the_summary_is_enough_to_predict_by_hand(bent):
    row, score = {"age": 22.0, "power": 0.5, "gaps": 0.1, "zone": "b"}, 0.0
    for term, column, coef in bent.summary()["term", "column", "coef"].rows():
        match term.split():
            case [_, "above" | "below" as side, knot]:
                score += coef * max((row[column] - float(knot)) * (1 if side == "above" else -1), 0)
            case _:
                score += coef * row.get(term, term in ("intercept", "zone=b"))
    assert score == pytest.approx(bent.predict_raw(pl.DataFrame(row))[0])


def test_a_curve_is_level_beyond_the_training_range(bent):
    far = bent.predict(drivers(1)[0].drop("age").join(pl.DataFrame({"age": [81.0, 900.0]}), how="cross"))
    assert far[0] == far[1]


def test_explanations_importances_replay_files_and_onnx_agree(bent, tmp_path):
    gf.save(bent, tmp_path / "m.glassfit")
    model, (table, _, y) = gf.load(tmp_path / "m.glassfit"), drivers()
    parts = gf.explain(model, table)
    assert_allclose(parts.sum_horizontal(), bent.predict_raw(table))
    spreads = parts.drop("base").to_numpy().std(axis=0)
    assert_allclose(model.feature_importances_, spreads / spreads.sum(), atol=1e-9)
    shown = gf.replay(model, table, y, [model.n_iter_], rows=range(5))
    assert_allclose(shown["prediction"], model.predict(table[:5]))
    assert_allclose(shown["dW"][0], shown["dW_numeric"][0], atol=1e-7)
    assert_agrees(model, table[:200].with_columns(pl.col("age") * 1.5))


@pytest.mark.parametrize("model", [gf.LinearRegressor(quantile=[0.2, 0.8]), gf.LinearClassifier()], ids=repr)
def test_other_losses_bend_too(model):
    table, truth, _ = drivers(1000)
    y = truth + np.random.default_rng(2).normal(0, 0.2, 1000)
    y = np.digitize(y, [0, 0.5]) if hasattr(model, "predict_proba") else y
    straight = model.fit(table, y).score(table, y)
    assert model.set_params(splines=["age"]).fit(table, y).score(table, y) > straight + 0.08


def test_a_category_cannot_bend():
    with pytest.raises(gf.InputError, match="'zone', which is a category"):
        gf.LinearRegressor(splines=["zone"]).fit(*drivers(50)[::2])
