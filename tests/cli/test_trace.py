import json

import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.cli.main import run

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A table, with a study of it and estimators saved by themselves."""
    folder, rng = tmp_path_factory.mktemp("trace"), np.random.default_rng(0)
    x, shop = rng.normal(size=120), ["rare"] + ["north", "south", "[bold]"] * 39 + ["north"] * 2
    table = pl.DataFrame({"x": x, "shop": shop, "y": 2 * x + rng.normal(size=120)})
    table.write_csv(folder / "t.csv")
    settings = {"n_estimators": 12, "subsample": 0.5, "preset": "plain", "random_state": 0}
    gf.save(gf.BoostingRegressor(**settings).fit(table.drop("y"), table["y"]), folder / "trees")
    gf.save(gf.fit(folder / "t.csv", target="y", model="linear"), folder / "study")
    gf.save(gf.KernelRidgeRegressor().fit(table[["x"]], table["y"]), folder / "kernel")
    pl.DataFrame({"x": [1, 2, 3], "y": [3, 5, 7]}).write_csv(folder / "three.csv")
    descent = gf.LinearRegressor(solver="gd", learning_rate=0.1, standardize=False, max_iter=3)
    gf.save(descent.fit([[1], [2], [3]], [3, 5, 7]), folder / "descent")
    return folder


@pytest.fixture
def trace(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)

    def call(line, status=0):
        assert run(["trace", *line.split()]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in line else out

    return call


def test_a_step_of_descent_shows_its_gradient_beside_the_check(trace):
    lines = [line.split() for line in trace("descent --steps 0,1 --data three.csv --target y").splitlines()]
    assert ["Step", "0,", "loss", "27.6667"] in lines
    assert ["x0", "0", "-22.6667", "-22.6667", "2.26667"] in lines
    assert ["2", "7", "7.8", "0.8"] in lines


def test_a_studys_rows_keep_their_numbers_and_sealed_ones_stay_hidden(trace):
    study, shown = gf.load("study"), pl.DataFrame(trace("study --steps last --rows 0-39 --json")["replay"])
    assert shown["row"].to_list() == sorted(set(range(40)) - set(study.test_rows))
    np.testing.assert_allclose(shown["prediction"], study.model.predict(pl.read_csv("t.csv")[shown["row"]]))
    assert "not fitted on row" in trace(f"study --steps 1 --rows {study.test_rows[0]}", 2)


def test_a_stage_comes_with_its_rules_and_the_groups_that_it_missed(trace):
    line, model = "trees --steps 1,last --data t.csv --target y --group shop", gf.load("trees")
    result, table = trace(f"{line} --json"), pl.read_csv("t.csv")
    last = [row["score_after"] for row in result["replay"] if row["step"] == 12]
    np.testing.assert_allclose(last, model.predict(table))
    unsampled = gf.replay(model, table, table["y"], range(1, 13), rows=[0]).filter(~pl.col("sampled"))
    missed = {group["group"]: group["missed_steps"] for group in result["missed"] if group["missed_steps"]}
    assert missed == {"rare": unsampled["step"].to_list()}
    screen = trace(line)
    assert model.rules(12) in screen
    assert "[bold]" in screen.partition("Groups, over all stages")[2]


def test_without_steps_any_model_shows_its_trace_and_needs_no_table(trace):
    assert gf.load("kernel").trace_.stop_message in trace("kernel")
    assert len(trace("descent --json")["steps"]) == 4


def test_a_replay_is_offered_only_where_there_is_one(folder, capsys):
    for name, has_replay in (("descent", True), ("kernel", False)):
        assert run(["trace", str(folder / name)]) == 0
        assert ("--steps" in capsys.readouterr().err) == has_replay


def test_text_labels_and_weights_are_read_as_they_were_fitted(trace, folder):
    table = pl.DataFrame({"zip": ["7", "8"] * 4, "won": ["yes", "no", "no", "no"] * 2, "w": [1, 2] * 4})
    table.write_csv(folder / "won.csv")
    gf.save(gf.LinearClassifier().fit(table[["zip"]], table["won"], table["w"]), folder / "won")
    result = trace("won --steps 1 --data won.csv --target won --weight w --json")
    assert [row["target"] for row in result["replay"]] == [1, 0, 0, 0] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("descent --steps 1", "--data"),
        ("descent --steps 1 --data three.csv --target x", "not the data"),
        ("study --steps 1 --data three.csv", "not the table"),
        ("study --steps one", "numbers or ranges"),
        ("study --steps 2-1", "numbers or ranges"),
        ("study --steps 99", "the last is"),
        ("study --steps 1 --rows 500", "the last is 119"),
        ("study --steps 1 --group shop", "for boosting"),
        ("study --steps 1 --target y", "knows its own"),
        ("kernel --steps 1", "no replay"),
    ],
)
def test_what_cannot_be_traced_is_one_message(trace, line, message):
    assert message in trace(line, 2)
