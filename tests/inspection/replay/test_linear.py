import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glassfit as gf
from glassfit.inspection.replay.linear import parameter_path
from tests.estimators.contract import mixed_table

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")

X, Y = [[1], [2], [3]], [3, 5, 7]


def by_hand():
    return gf.LinearRegressor(solver="gd", learning_rate=0.1, standardize=False, max_iter=5).fit(X, Y)


def test_the_worked_example_of_three_rows():
    first, second = gf.replay(by_hand(), X, Y, steps=[0, 1]).partition_by("step")
    assert first["error"].to_list() == [-3, -5, -7]
    assert_allclose(
        [first["loss"][0], first["dW"][0][0], first["db"][0]], [27.6667, -22.6667, -10], atol=5e-5
    )
    assert_allclose([first["W_update"][0][0], first["b_update"][0]], [2.2667, 1], atol=5e-5)
    assert_allclose([second["W"][0][0], second["b"][0], second["loss"][0]], [2.2667, 1, 0.3319], atol=5e-5)
    assert_allclose(second["prediction"], [3.2667, 5.5333, 7.8], atol=5e-5)


@pytest.mark.parametrize("kind", [gf.LinearRegressor, gf.LinearClassifier])
def test_central_differences_agree_at_a_sound_step_and_fail_at_a_tiny_one(kind):
    table, y = mixed_table()
    y = 1.0 * (y > 3)
    model = kind(solver="gd", max_iter=3).fit(table, y)

    def gap(h):
        shown = gf.replay(model, table, y, [1], rows=[0], h=h).row(0, named=True)
        return np.abs(
            np.subtract([shown["db"], *shown["dW"]], [shown["db_numeric"], *shown["dW_numeric"]])
        ).max()

    assert gap(1e-5) < 1e-9 < 1e-3 < gap(1e-15)


def test_class_weights_set_after_the_fit_do_not_change_its_replay(tmp_path):
    table, y = mixed_table()
    gf.save(gf.LinearClassifier(class_weight={True: 3}).fit(table, y > 3), tmp_path / "model.glassfit")
    model = gf.load(tmp_path / "model.glassfit")
    shown = gf.replay(model.set_params(class_weight=None), table, y > 3, [1], h=0)
    assert shown["loss"][0] == pytest.approx(model.trace_.steps["train_loss"][1])


def test_a_subclass_may_leave_parameters_out():
    class Descending(gf.LinearRegressor):
        def __init__(self, max_iter=5):
            super().__init__(solver="gd", learning_rate=0.1, standardize=False, max_iter=max_iter)

    assert gf.replay(Descending().fit(X, Y), X, Y).equals(gf.replay(by_hand(), X, Y))


def test_the_path_holds_every_replayed_step():
    model = by_hand()
    shown = gf.replay(model, X, Y, range(6), rows=[0], h=0)
    path = parameter_path(model, model._training_again(X, Y))
    assert_allclose(path[:, 0], np.c_[shown["b"], shown["W"].to_list()])
    assert shown["db_numeric"].is_null().all()


def test_a_batchs_rows_give_its_gradient_and_update():
    rng = np.random.default_rng(0)
    x, y, weight = rng.normal(size=(30, 1)), rng.normal(size=30), np.arange(30) % 4 + 1.0
    model = gf.LinearRegressor(solver="gd", batch_size=10, max_iter=4, standardize=False, random_state=rng)
    shown = gf.replay(model.fit(x, y, weight), x, y, [3, 4, 5], sample_weight=weight)
    assert sorted(shown.filter("in_batch")["row"]) == list(range(30))
    batch, recorded = shown.filter("in_batch", step=4), model.trace_.steps.row(4, named=True)
    slope = 2 * 3 * (batch["weight"] * batch["error"]).sum() / weight.sum()
    assert_allclose([batch["db"][0], batch["b_update"][0]], [slope, -recorded["learning_rate"] * slope])
    assert batch["loss"][0] == recorded["batch_loss"]


@pytest.mark.parametrize(
    "model",
    [
        gf.LinearRegressor(),
        gf.LinearRegressor("auto", solver="gd", max_iter=9),
        gf.LinearClassifier(alpha="auto"),
        gf.LinearClassifier(solver="lbfgs", class_weight="balanced"),
    ],
    ids=repr,
)
def test_the_last_step_of_any_solver_is_the_saved_model(model, tmp_path):
    table, y = mixed_table()
    y, weight = np.digitize(y, [2, 5]), np.arange(len(y)) % 3
    gf.save(model.fit(table, y, weight), tmp_path / "model.glassfit")
    model = gf.load(tmp_path / "model.glassfit").set_params(solver="gd", max_iter=1)
    shown = gf.replay(model, table, y, model.trace_.best_step, rows=range(6), sample_weight=weight)
    raw = shown["raw_score" if hasattr(model, "classes_") else "prediction"]
    assert_allclose(raw, model.predict_raw(table[[1, 2, 4, 5]]).ravel(), atol=1e-10)
    assert shown["loss"][0] == pytest.approx(model.trace_.steps["train_loss"][-1])
    assert shown.select(pl.col("b_update").is_null().all()).item()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [3, 5, 8]}, "not the data"),
        ({"steps": [6]}, "steps 0 to 5"),
        ({"steps": [-1]}, "whole numbers"),
        ({"steps": [0.5]}, "whole numbers"),
        ({"steps": [1, [2, 3]]}, "whole numbers"),
        ({"steps": []}, "whole numbers"),
        ({"rows": [3]}, "no row 3"),
        ({"h": -1}, "h must be"),
        ({"groups": [1, 1, 2]}, "no option 'groups'"),
        ({"model": gf.KernelRidgeRegressor()}, "no replay"),
        ({"model": "model.glassfit"}, "estimator"),
    ],
)
def test_what_cannot_be_replayed_is_refused(arguments, message):
    with pytest.raises(gf.InputError, match=message):
        gf.replay(**{"model": by_hand(), "X": X, "y": Y, "steps": [1]} | arguments)
