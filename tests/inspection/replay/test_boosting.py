import numpy as np
import polars as pl
import pytest

import glassfit as gf
from tests.estimators.contract import mixed_table

TEXTBOOK = {"preset": "plain", "learning_rate": 0.1, "min_samples_leaf": 1, "n_estimators": 2}
X2, Y2 = [[0], [1]], [3, 7]


def test_boosting_starts_from_the_mean():
    stage = gf.replay(gf.BoostingRegressor(**TEXTBOOK).fit(X2, Y2), X2, Y2, steps=[1])
    assert stage.select("score_before", "pseudo_residual", "hessian").rows() == [(5, -2, 1), (5, 2, 1)]


def test_two_stages_from_a_margin():
    model = gf.BoostingRegressor(**TEXTBOOK).fit(X2, Y2, base_margin=[2, 5])
    stages = gf.replay(model, X2, Y2, steps=[1, 2], base_margin=[2, 5])
    np.testing.assert_allclose(stages["pseudo_residual"], [1, 2, 0.9, 1.8])
    np.testing.assert_allclose(stages["score_after"], [2.1, 5.2, 2.19, 5.38])
    with pytest.raises(gf.InputError, match="base_margin"):
        gf.replay(model, X2, Y2, steps=[1])
    with pytest.warns(gf.DataWarning, match="base_margin"):
        model.predict(X2)


def test_the_pseudo_residual_of_log_loss_is_y_minus_p():
    table, y = mixed_table()
    model = gf.BoostingClassifier(preset="plain", n_estimators=3).fit(table, y > 4)
    p = list(model.staged_predict_proba(table))[1][:, 1]
    np.testing.assert_allclose(gf.replay(model, table, y > 4, steps=[3])["pseudo_residual"], (y > 4) - p)


@pytest.mark.filterwarnings("ignore:The model is no better than a constant")
def test_an_unsampled_rows_gradient_leaves_the_tree_as_it_was():
    table, y = mixed_table()
    table, zeros = table.drop("colour"), np.zeros(len(y))
    model = gf.BoostingRegressor(preset="plain", n_estimators=1, subsample=0.7)
    stage = gf.replay(model.fit(table, y, base_margin=zeros), table, y, steps=[1], base_margin=zeros)
    sampled = stage["sampled"].to_numpy()
    assert sampled.sum() == model.trace_.steps["rows"][1] == pytest.approx(0.7 * len(y), abs=20)
    changed = np.where(sampled, y, -1000 * y)
    again = gf.replay(
        model.fit(table, changed, base_margin=zeros), table, changed, steps=[1], base_margin=zeros
    )
    assert again["leaf"].equals(stage["leaf"])
    np.testing.assert_allclose(again["tree_output"], stage["tree_output"], rtol=1e-8)


def test_half_the_rate_for_twice_the_stages_is_another_model():
    (table, y), (new, y_new) = mixed_table(), mixed_table(seed=1)
    fast, slow = (
        gf.BoostingRegressor(preset="plain", learning_rate=rate, n_estimators=stages, n_iter_no_change=stages)
        for rate, stages in [(0.1, 500), (0.05, 1000)]
    )
    for model in (fast, slow):
        model.fit(table, y, X_val=new, y_val=y_new)
    assert fast.trace_.best_step != slow.trace_.best_step
    assert np.abs(fast.predict(new) - slow.predict(new)).max() > 0.01


def shops(n=1200):
    table, y = mixed_table(n)
    rng = np.random.default_rng(3)
    shop = rng.integers(0, 150, n)
    return table.with_columns(shop=pl.Series(shop.astype(str))), y + rng.normal(size=150)[shop] + rng.normal(
        size=n
    )


@pytest.mark.parametrize(
    "settings", [{"preset": "plain", "subsample": 0.6, "early_stopping": True}, {}, {"refit": False}]
)
@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.filterwarnings("ignore:Column 'shop' has categories not seen")
def test_each_leaf_is_the_newton_step_of_its_sampled_rows_and_the_last_score_is_the_prediction(
    settings, n_classes
):
    table, y = shops()
    y = np.digitize(y, [3.5, 5.5][: n_classes - 1]) if n_classes else y
    weight = np.arange(len(y)) % 3
    model = (gf.BoostingClassifier if n_classes else gf.BoostingRegressor)(**settings).fit(table, y, weight)
    last = model.n_estimators_
    stages = gf.replay(model, table, y, steps=[0, 2, last], sample_weight=weight)
    stage = stages.filter(step=last)
    np.testing.assert_array_equal(stage["score_after"], model.predict_raw(table)[weight > 0].ravel())
    np.testing.assert_allclose(
        stages["score_before"] + stages["shrunken_output"], stages["score_after"], atol=1e-12
    )

    stage = stage.with_columns(weight=weight[stage["row"]])
    keys = ["class"] * (n_classes == 3)
    leaf = "training_leaf" if "training_leaf" in stage.columns else "leaf"
    l2 = model.trace_.details["settings"]["l2_regularization"]
    newton = pl.col("pseudo_residual").dot("weight") / (pl.col("hessian").dot("weight") + l2)
    solved = stage.filter("sampled").group_by(*keys, pl.col(leaf).alias("leaf")).agg(newton=newton)
    compared = stage.join(solved, on=[*keys, "leaf"])
    np.testing.assert_allclose(compared["tree_output"], compared["newton"], atol=1e-7)
    assert len(compared) == len(stage)


def test_groups_show_the_stages_that_missed_them():
    table, y = mixed_table()
    groups = np.where(np.arange(len(y)) < 2, "tiny", "rest")
    model = gf.BoostingRegressor(preset="plain", n_estimators=20, subsample=0.4).fit(table, y)
    counts = gf.replay(model, table, y, steps=range(1, 21), groups=groups).filter(group="tiny")
    by_row = gf.replay(model, table, y, steps=range(1, 21), rows=[0, 1])["sampled"].to_numpy().reshape(20, 2)
    assert counts["sampled"].to_list() == by_row.sum(axis=1).tolist()
    assert 0 < counts["missed"].sum() == (~by_row.any(axis=1)).sum()
    assert set(gf.replay(model, table, y, steps=[1], groups="colour")["group"]) == {
        "red",
        "green",
        "blue",
        "missing",
    }


def test_other_data_and_absent_stages_are_refused():
    table, y = mixed_table()
    model = gf.BoostingRegressor(preset="plain", n_estimators=2).fit(table, y)
    for X, target, steps, cause in [
        (table.with_columns(pl.col("size") * 1.0000001), y, [1], "differ in 'size'"),
        (table, y[::-1], [1], "target"),
        (table[:100], y[:100], [1], "100 rows"),
        (table, y, [3], "stages 1 to 2"),
    ]:
        with pytest.raises(gf.InputError, match=cause):
            gf.replay(model, X, target, steps=steps)
