import copy

import numpy as np
import polars as pl
import pytest
from plotly.graph_objects import Figure

import glassfit as gf
from tests.report.pages import Report, penguin_study, quiet_fit


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def test_a_higher_income_can_be_seen_to_mean_a_higher_tier(path):
    rng, n = np.random.default_rng(0), 900
    income = rng.uniform(0, 3, n)
    tier = np.array(["bronze", "silver", "gold"])[np.digitize(income + 0.2 * rng.normal(size=n), [1, 2])]
    table = pl.DataFrame({"noise": rng.normal(size=n), "income": income, "tier": tier})
    report = Report(path, quiet_fit(table, "tier", model="linear"))
    assert (
        report.html.partition('<section id="drivers">')[2]
        .partition("<figure")[2]
        .startswith(' class="card third" id="effect-1"')
    )
    curves = {trace["name"]: trace["y"] for trace in report.figures["effect-1"]["data"]}
    assert curves["gold"][-1] - curves["gold"][0] > 90 > -90 > curves["bronze"][-1] - curves["bronze"][0]
    assert "“gold” +" in report.card("effect-1")
    assert (
        report.figures["effect-0"]["layout"]["yaxis"]["range"]
        == report.figures["effect-1"]["layout"]["yaxis"]["range"]
    )
    assert "cannot be told from zero" in report.card("effect-0")
    assert "cannot be told from zero" not in report.card("effect-1")
    assert "cannot be told from zero on the held-out rows: noise." in report.card("importance")


def test_the_charts_show_what_effects_returns(path):
    study = penguin_study("body_mass_g", "linear", log_target=True)
    chart = Report(path, study).figures[f"effect-{study.features.index('species')}"]
    found = gf.effects(study, study.training_data()[0], "species")
    drawn = dict(zip(chart["layout"]["yaxis"]["ticktext"], chart["data"][0]["x"], strict=True))
    assert drawn == pytest.approx(dict(found.select("value", "effect").rows()))
    assert drawn["Gentoo"] - drawn["Adelie"] > 300  # grams, not their logarithm


def test_an_outlier_and_a_missing_value_are_told_of(path):
    x = np.append(np.linspace(0, 10, 300), [np.nan] * 60 + [900.0] * 3)
    table = pl.DataFrame({"x": x, "y": np.nan_to_num(x, nan=20) + np.sin(np.arange(len(x)))})
    report = Report(path, quiet_fit(table, "y", model="linear"))
    curve, missing = Figure(report.figures["effect-0"]).data
    assert max(curve.x) <= 10
    assert missing.y[0] - curve.y[0] == pytest.approx(20, abs=0.5)
    assert "A few rows reach 900, off the chart" in report.card("effect-0")


def test_a_column_that_bends_has_one_bar_for_its_whole_curve(path):
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"age": rng.uniform(-2, 2, 800), "other": rng.normal(size=800)})
    table = table.with_columns(y=rng.poisson(np.exp(table["age"].abs() + 0.1 * table["other"])))
    study = quiet_fit(table, "y", loss="poisson", model="linear", folds=2)
    chart = Report(path, study).figures["coefficients"]
    assert [name.split()[0] for name in chart["layout"]["yaxis"]["ticktext"]] == ["age", "other"]
    assert chart["data"][0]["x"][0] == pytest.approx(table["age"].abs().std(), abs=0.05)


def test_a_rare_level_does_not_lead_the_coefficients(path):
    rng, n = np.random.default_rng(0), 2_000
    x, is_rare = rng.normal(size=n), np.arange(n) % 150 == 0
    y = 2 * x + 8 * is_rare + 0.1 * rng.normal(size=n)
    table = pl.DataFrame({"kind": np.where(is_rare, "rare", "usual"), "x": x, "y": y})
    chart = Report(path, quiet_fit(table, "y", model="linear")).figures["coefficients"]
    assert chart["layout"]["yaxis"]["ticktext"][0] == "x"
    number, *levels = np.abs(chart["data"][0]["x"])
    assert [number, sum(levels)] == pytest.approx([2, 8 * is_rare.std()], rel=0.2)


@pytest.mark.parametrize("model", ["linear", "boosting"])
def test_effects_lead_without_an_importance_or_its_interval(model, path):
    study = copy.copy(penguin_study("sex", model))
    study.importance = study.importance.select("column", "importance")  # as released studies have it
    report = Report(path, study)
    assert "error_x" not in report.figures["importance"]["data"][0]
    assert "cannot be told from zero" not in report.html
    study.importance = study.importance.clear()  # as very wide tables have it
    assert f"effect-{study.features.index('body_mass_g')}" in Report(path, study).figures
