import json

import numpy as np
import polars as pl
import pytest
from plotly.graph_objects import Figure

import glassfit as gf
from glassfit.playground.answers import answer_for, panels_for
from glassfit.playground.knobs import Controls
from glassfit.playground.table import open_table
from tests.support import PENGUINS

EDITS = {"added": "1,0.9,0.9;0,0.1,-0.2", "moved": "3,0.5,0.25;301,1,1"}


def ask(table=None, **knobs):
    state = Controls(table).read(knobs)
    answer, panels = answer_for(state, table), panels_for(state, table)
    json.dumps([answer, panels], allow_nan=False)
    return answer, panels


def run_code(answer, capsys):
    names = {}
    exec(answer["code"], names)
    return names, capsys.readouterr().out


@pytest.fixture(scope="module")
def penguins():
    return open_table(str(PENGUINS), {})


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
@pytest.mark.parametrize(
    "knobs",
    [
        {},
        {"data": "xor", "kernel": "poly", "degree": 3, "gamma": 0.5, "noise": 0.3, **EDITS},
        {"data": "moons", "machine": "perceptron", "noise": 0.25, "points": 100},
        {"data": "spirals", "kernel": "linear", "C": 0.1},
        {"data": "table-classes", "x": "2", "by": "1", **EDITS},
        {"view": "descent", "data": "line", "standardize": "off", **EDITS},
        {"view": "descent", "data": "table", "standardize": "on", "step": 60},
        {"view": "boosting", "data": "curve", "loss": "quantile", "stage": 1, **EDITS},
        {"view": "boosting", "data": "curve", "loss": "huber", "subsample": 1, "stage": 100},
        {"view": "boosting", "data": "table", "loss": "absolute_error"},
        {"view": "boosting", "data": "rings", "leaves": 8},
    ],
    ids=str,
)
def test_the_code_shown_reproduces_the_view(knobs, penguins, capsys):
    answer, panels = ask(penguins if knobs.get("data", "").startswith("table") else None, **knobs)
    names, printed = run_code(answer, capsys)
    places = names["X"] if answer["classes"] else np.c_[names["X"], names["y"]]
    np.testing.assert_allclose(np.transpose(answer["places"]), places, atol=1e-3)
    figures = list(answer["figures"].values())
    headline = {"descent": f"loss {figures[0]}\n", "boosting": f"validation loss {figures[1]}\n"}
    assert printed.startswith(
        headline.get(knobs.get("view"), f"accuracy {figures[0]}, {figures[1].split()[0]} support")
    )
    for figure in [*answer["layers"].values(), *filter(None, (panel["figure"] for panel in panels))]:
        Figure(figure)  # Plotly refuses a field that it does not know


def test_the_boundary_and_the_rings_are_the_models_own(capsys):
    answer, _ = ask(data="moons")
    names, _ = run_code(answer, capsys)
    surface, *_, rings = answer["layers"]["chart"]["data"]
    z = np.array(surface["z"])
    up, across = np.indices(z.shape)
    grid = np.c_[surface["x0"] + across.ravel() * surface["dx"], surface["y0"] + up.ravel() * surface["dy"]]
    np.testing.assert_allclose(
        np.sinh(z.ravel() * np.arcsinh(1)), names["model"].predict_raw(grid), atol=1e-4
    )
    np.testing.assert_allclose(np.c_[rings["x"], rings["y"]], names["X"][names["model"].support_], atol=1e-5)


@pytest.mark.parametrize("machine", ["svm", "perceptron"])
def test_the_rings_need_more_than_a_line(machine):
    def accuracy(kernel):
        return float(ask(machine=machine, kernel=kernel, noise=0.05)[0]["figures"]["Accuracy"].rstrip("%"))

    assert accuracy("linear") < 70
    assert accuracy("poly") == accuracy("rbf") == 100


def test_the_panels_of_a_polynomial_kernel():
    gram, squares, explicit, spectrum = ask(kernel="poly", degree=2, noise=0.05)[1]
    z = np.array(gram["figure"]["data"][0]["z"])
    np.testing.assert_allclose(z, z.T)
    assert "100.0% right" in squares["caption"]
    _, total, value = explicit["figure"]["data"]
    assert explicit["figure"]["layout"]["xaxis"]["ticktext"] == ["1", "x₁", "x₂", "x₁²", "x₁ x₂", "x₂²"]
    assert total["y"][-1] == pytest.approx(value["y"][0], abs=1e-13)
    own, distance = (np.array(trace["y"]) for trace in spectrum["figure"]["data"])
    assert (len(own), np.sum(own < -1e-10), np.sum(distance < 0)) == (9, 0, 8)


def test_the_start_of_the_rbf_map_nears_the_kernel():
    _, total, value = ask(gamma=0.3)[1][2]["figure"]["data"]
    assert total["y"][0] != pytest.approx(value["y"][0], rel=0.01)
    assert total["y"][-1] == pytest.approx(value["y"][0], rel=1e-4)


def test_the_distance_is_refused_as_a_kernel():
    answer, panels = ask(kernel="distance")
    assert answer["trouble"]
    assert "negative eigenvalue" in answer["status"]
    assert "8 below 0" in panels[3]["caption"]


def test_descent_diverges_just_above_the_stable_rate():
    limit = float(ask(view="descent")[0]["figures"]["Highest stable rate"])
    assert not ask(view="descent", rate=0.97 * limit)[0]["trouble"]
    diverged = ask(view="descent", rate=1.3 * limit, step=60)[0]
    assert "diverged" in diverged["status"]
    assert diverged["last"] < 60
    assert not ask(view="descent", rate=1.3 * limit, standardize="on")[0]["trouble"]


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
@pytest.mark.parametrize("standardize", ["on", "off"])
def test_the_line_the_path_and_the_contours_agree_with_the_loss(standardize, capsys):
    answer, (valley, arithmetic, _) = ask(view="descent", step=4, standardize=standardize)
    names, _ = run_code(answer, capsys)
    x, y, losses = names["X"][:, 0], names["y"], names["model"].trace_.steps["train_loss"]
    z = (x - x.mean()) / x.std() if standardize == "on" else x

    def loss_along(trace):
        return ((np.outer(trace["x"], z) + np.c_[trace["y"]] - y) ** 2).mean(axis=1)

    *rings, _, travelled, _, _ = valley["figure"]["data"]
    np.testing.assert_allclose(loss_along(travelled), losses[:5])
    for ring in rings:
        np.testing.assert_allclose(loss_along(ring), loss_along(ring)[0], rtol=1e-4)
    line = answer["layers"]["chart"]["data"][1]
    assert np.mean((np.interp(x, line["x"], line["y"]) - y) ** 2) == pytest.approx(losses[4])
    assert f"= {losses[4]:.4g}" in arithmetic["text"]


@pytest.mark.parametrize("stage", [1, 7])
def test_a_stage_shows_its_residuals_sample_and_tree(stage, capsys):
    answer, (residuals, _, _) = ask(view="boosting", stage=stage, subsample=0.5)
    names, _ = run_code(answer, capsys)
    X, y = names["X"][~names["held"]], names["y"][~names["held"]]
    rows = gf.replay(names["model"], X, y, [stage])
    for _, leaf in rows.filter("sampled").group_by("leaf"):  # as the tree's caption says
        assert leaf["tree_output"][0] == pytest.approx(leaf["pseudo_residual"].mean(), abs=1e-3)
    sampled, left_out, tree = residuals["figure"]["data"]
    np.testing.assert_allclose(sampled["y"], rows.filter("sampled")["pseudo_residual"], atol=1e-5)
    assert len(sampled["y"]) + len(left_out["y"]) == len(y)
    assert f"on {len(sampled['y'])} of the {len(y)} " in answer["status"]
    np.testing.assert_allclose(np.unique(tree["y"]), np.unique(rows["tree_output"]), atol=1e-5)
    before, after = (np.array(trace["y"]) for trace in answer["layers"]["chart"]["data"])
    np.testing.assert_allclose(after, before + 0.2 * np.array(tree["y"]), atol=1e-5)


def test_every_knob_works_at_both_ends():
    controls = Controls(None)
    for knob in controls.all:
        views = knob.when.get("view", ["kernel", "descent", "boosting"])
        for view in views if knob.stops else ():
            for value in (knob.stops[0], knob.stops[-1]):
                kernel = "poly" if knob.name == "degree" else "rbf"
                answer, panels = ask(**{"view": view, "kernel": kernel, "points": 20, knob.name: value})
                assert len(answer["figures"]) > 1 < len(panels), (view, knob.name, value, answer["status"])


def test_an_awkward_table_is_answered_for_every_choice_of_columns(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "awkward.parquet"
    columns = {
        "^<b>.*$": 1.7e9 + rng.normal(size=40),
        "huge": np.r_[np.inf, np.nan, 1e300, 1e90 * rng.normal(size=37)],
        "rare": [1.0, 2.0] + [None] * 38,
        "kind": ["<i>a</i>"] * 39 + ["b"],
    }
    pl.DataFrame(columns).write_parquet(path)
    table = open_table(str(path), {})
    for view in ("kernel", "descent", "boosting"):
        for x, y, by in ("001", "011", "101", "201", "010"):
            answer, panels = ask(table, view=view, x=x, y=y, by=by)
            assert answer["figures"] or answer["trouble"]
            drawn = json.dumps([answer["layers"], [panel["figure"] for panel in panels]])
            assert "<b>" not in drawn
            assert "<i>" not in drawn
    assert "Fewer than 4 rows" in ask(table, x="2")[0]["status"]


def test_a_table_of_measurements_alone_gets_classes_from_a_median(tmp_path):
    path = tmp_path / "numbers.csv"
    pl.DataFrame({"a": range(41), "b": np.arange(41) ** 2}).write_csv(path)
    assert ask(open_table(str(path), {}), by="0")[0]["classes"] == ("up to 20", "over 20")


def test_without_a_target_the_first_class_is_one_that_the_axes_show(tmp_path):
    table = pl.read_csv(PENGUINS, null_values="NA").select("sex", "island", pl.exclude("sex", "island"))
    table.write_csv(tmp_path / "penguins.csv")
    opened = open_table(str(tmp_path / "penguins.csv"), {})
    assert opened.splits[opened.opening[2]].column == "species"
