import copy
import datetime
import re

import numpy as np
import polars as pl
import pytest
from markupsafe import escape
from plotly.graph_objects import Figure

import glassfit as gf
from glassfit.inspection.checks.findings import Findings
from glassfit.report.page import write_variation_report
from glassfit.study.wording import figure
from tests.report.pages import NAME, Report, penguin_study, quiet_fit, troubled_study
from tests.support import PENGUINS, ROOT


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.mark.parametrize(
    ("target", "model", "charts"),
    [
        ("body_mass_g", "linear", {"residuals", "coefficients"}),
        ("body_mass_g", "kernel", {"residuals", "contributions"}),
        ("sex", "boosting", {"calibration", "confusion", "cost", "contributions"}),
        ("species", "boosting", {"calibration", "confusion", "contributions"}),
        ("species", "linear", {"calibration", "confusion", "coefficients"}),
    ],
)
def test_each_task_and_family_gets_its_charts(target, model, charts, path):
    study = penguin_study(target, model)
    report = Report(path, study)
    assert (
        charts | {"target", "scores", "gaps", "curve", "worst", "slice-0", "importance"}
        <= report.figures.keys()
    )
    for spec in report.figures.values():
        Figure(spec)  # Plotly refuses a field that it does not know
    for text in (study.reason, study.choice_reason, target, "Still sealed", "95% interval", "baseline"):
        assert escape(text) in report.first_screen
    assert report.figures["curve"]["layout"]["shapes"][0]["x0"] == study.model.trace_.best_step
    assert "not causal" in report.html
    assert ("estimates by sampling" in report.html) == (model == "kernel")
    assert "<td" in report.card("replay")
    assert study.versions["numba"] in report.card("versions")
    assert "Biscoe, Dream, Torgersen" in report.card("range-table")
    anchors = re.findall(r' id="([^"]+)"', report.html)
    assert len(anchors) == len(set(anchors))


@pytest.mark.parametrize("log_target", [False, True])
def test_charts_are_of_the_training_rows_in_the_users_units(log_target, path):
    study = penguin_study("body_mass_g", "linear", log_target=log_target)
    report, table = Report(path, study), study.read()
    training = table[study.training_rows]
    anchor = f"feature-{study.features.index('flipper_length_mm')}"
    x, y = training["flipper_length_mm"], training["body_mass_g"]
    assert f"r = {np.corrcoef(x, y)[0, 1]:.2f}" in report.card(anchor)
    np.testing.assert_allclose(report.figures[anchor]["data"][0]["y"], y)
    residuals = table["body_mass_g"].gather(study.validation["row"]) - study.validation["prediction"]
    np.testing.assert_allclose(report.figures["residuals"]["data"][0]["y"], residuals, atol=0.01)
    assert figure(study.metrics.filter(metric="rmse")["value"][0]) in report.first_screen


@pytest.mark.parametrize(("positive", "sign"), [("male", 1), ("female", -1)])
def test_charts_speak_of_the_positive_class(positive, sign, path):
    study = penguin_study("sex", "linear", positive=positive, cost="fn=3,fp=1", review_cost=0.5)
    report = Report(path, study)
    bars = report.figures["coefficients"]
    assert sign * bars["data"][0]["x"][bars["layout"]["yaxis"]["ticktext"].index("body_mass_g")] > 0
    trend = report.figures[f"feature-{study.features.index('body_mass_g')}"]["data"][1]["y"]
    assert sign * (trend[-1] - trend[0]) > 0.5
    assert report.figures["cost"]["layout"]["shapes"][0]["x0"] == 0.25
    counts = {(actual, decided): rows for actual, decided, rows in study.confusion.rows()}
    assert report.figures["confusion"]["data"][0]["text"][0][1] == str(counts["female", "male"])


def test_each_finding_links_to_its_chart(path):
    study = troubled_study()
    report = Report(path, study)
    links = dict(re.findall(r'<span>([a-z-]+)</span>\s*<a href="#([^"]+)"', report.html))
    assert links.keys() == {finding.code for finding in study.findings}
    assert set(links.values()) <= report.figures.keys()
    assert (links["curved-residuals"], links["duplicate-rows"]) == ("residuals", "copies")
    assert links["collinear-columns"] in ("pair-0-1", "pair-1-0")
    assert report.first_screen.count("<b>Next:</b>") == 3


@pytest.mark.parametrize(("target", "model"), [("body_mass_g", "kernel"), ("sex", "boosting")])
def test_every_code_in_the_source_has_a_chart_to_link_to(target, model, path):
    source = "".join(file.read_text("utf-8") for file in (ROOT / "src").rglob("*.py"))
    codes = sorted(set(re.findall(r'Finding\(\s*"([a-z-]+)"', source)))
    evidence = {"slice": "Biscoe", "loss": 2.0, "loss_elsewhere": 1.0}
    study = copy.copy(penguin_study(target, model))
    study.findings = Findings(
        [gf.Finding(code, "info", "Seen.", "Do.", ("island", "year"), evidence) for code in codes]
    )
    report = Report(path, study)
    links = dict(re.findall(r'<span>([a-z-]+)</span>\s*<a href="#([^"]+)"', report.html))
    assert len(links) == len(codes) > 15
    assert set(links.values()) <= {*report.figures, "parameters"}


def test_a_test_updates_the_report(path):
    study = copy.copy(penguin_study("body_mass_g", "linear"))
    result = study.test()
    first = Report(path, study)
    assert "Test rows: opened once" in first.first_screen
    assert figure(result.score) in first.first_screen
    assert "test rows" in first.card("measures")
    stamp = study.test(refit=True).stamp
    assert escape(stamp) in Report(path, study).first_screen
    for _ in range(2):  # the look that refits, and a later one
        assert Report(path, study).first_screen.count("been refitted") == 1
        assert repr(study.test_result).count("been refitted") == 1
        study.test()


def test_a_large_table_is_sampled(path):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.normal(size=(60_000, 8)), schema=list("abcdefgh"))
    report = Report(
        path, quiet_fit(table.with_columns(y=pl.col("a") + pl.col("b").sin()), "y", model="linear")
    )
    assert len(report.figures["feature-0"]["data"][0]["x"]) == 1_200
    assert path.stat().st_size < 5.5e6


def test_many_classes_with_long_names_stay_small(path):
    rng = np.random.default_rng(0)
    codes = np.arange(600) % 50
    table = pl.DataFrame(
        {"x": codes + rng.normal(size=600), "y": [f"{code} {'long ' * 400}" for code in codes]}
    )
    report = Report(path, quiet_fit(table, "y", model="linear", task="classification"))
    assert np.shape(report.figures["confusion"]["data"][0]["z"]) == (30, 30)
    assert path.stat().st_size < 5.5e6


@pytest.mark.parametrize("target", ["number", "flag", "whole"])
def test_dates_gaps_infinities_and_weights(target, path):
    rng, n = np.random.default_rng(0), 200
    x = rng.normal(size=n)
    table = pl.DataFrame(
        {
            "day": [
                datetime.date(2024, 1, 1) + datetime.timedelta(int(days))
                for days in rng.integers(300, size=n)
            ],
            "gaps": np.where(rng.random(n) < 0.3, np.nan, x),
            "endless": np.where(x > 1.5, np.inf, x),
            "flag": x + rng.normal(size=n) > 0,
            "whole": rng.integers(3, size=n),
            "w": rng.uniform(1, 3, n),
            "number": 1e20 * (x + rng.normal(size=n)),
        }
    )
    task = "regression" if target == "number" else "classification"
    study = quiet_fit(table, target, model="boosting", set={"n_estimators": 10}, weight="w", task=task)
    dated = Report(path, study).figures["feature-0"]
    assert dated["layout"]["xaxis"]["type"] == "date"
    moments = dated["data"][0]["median" if target == "whole" else "x"]
    assert {datetime.datetime.fromtimestamp(ms / 1000, datetime.UTC).year for ms in moments} == {2024}


def test_a_handful_of_rows(path):
    study = quiet_fit(pl.DataFrame({"a": [1.0, 2, 4, 3, 7, 5], "y": [1.5, 2.2, 3.9, 3.1, 7.3, 5.2]}), "y")
    screen = Report(path, study).first_screen
    assert "Too little data" in screen
    assert "too few rows to seal" in screen


@pytest.mark.filterwarnings("ignore::glassfit.DataWarning")
def test_the_report_of_a_comparison(path):
    vary = {"learning_rate": [0.3, 0.01]}
    variation = gf.compare(PENGUINS, "body_mass_g", vary=vary, seeds=2, set={"n_estimators": 20}, drop="year")
    write_variation_report(variation, path)
    report = Report(path)
    assert escape(variation.reason) in report.first_screen
    assert report.figures["seeds"]["data"][0]["x"] == variation.runs["score"].to_list()
    assert sum(trace["mode"] != "markers" for trace in report.figures["train-loss"]["data"]) == 4
    for spec in report.figures.values():
        Figure(spec)


def test_a_notebook_gets_the_first_screen_and_nothing_active():
    study = troubled_study()
    html = study._repr_html_()
    assert escape(study.reason) in html
    assert escape(study.findings[2].remedy) in html
    assert NAME not in html
    assert not re.search("<script|<img|<i>|href=", html)
    selectors = re.findall(
        r"^\s*([^@\s/}][^{;\n]*)\{", html.partition("</style>")[0].partition("<style>")[2], re.M
    )
    assert len(selectors) > 20
    assert all(selector.startswith(".glassfit") for selector in selectors)
