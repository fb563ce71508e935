import re

import numpy as np
import polars as pl
import pytest
from plotly.graph_objects import Figure

import glassfit as gf
from glassfit.inspection.checks.findings import Findings
from tests.report.pages import Report, quiet_fit

N = 500


def linked_chart(study, tmp_path):
    report = Report(tmp_path / "report.html", study)
    anchor = re.search(r'<span>(?:target|possible)-\w+</span>\s*<a href="#([^"]+)"', report.html)[1]
    return Figure(report.figures[anchor]), report


def with_leak(study, columns, message, evidence):
    study.findings = Findings([gf.Finding("target-leak", "critical", message, "Drop it.", columns, evidence)])
    return study


@pytest.mark.parametrize(("absent", "names"), [(np.nan, ("filled", "blank")), (0.0, ("not zero", "zero"))])
def test_rows_without_a_value_are_drawn_against_the_others(absent, names, tmp_path):
    rng = np.random.default_rng(0)
    left = rng.random(N) < 0.3
    fee = np.where(left, rng.uniform(5, 50, N), absent)
    study = quiet_fit(
        pl.DataFrame({"fee": fee, "x": rng.normal(size=N), "left": left}), "left", model="linear"
    )
    if absent == 0:  # the check may as well find that ranges of the fee give the class
        with_leak(study, ("fee",), "It is zero.", {"pattern": "zero"})
    chart, report = linked_chart(study, tmp_path)
    assert (chart.layout.yaxis.ticktext, chart.data[0].x, chart.layout.xaxis.range) == (names, (1, 0), (0, 1))
    scatter = Figure(report.figures["feature-0"])
    assert scatter.layout.yaxis.range == (0, 1)
    assert 0 <= min(scatter.data[0].y) <= max(scatter.data[0].y) <= 1
    if np.isnan(absent):
        assert "rows with no value, whose share is 0.0%" in report.card("feature-0")
        message = "Column 'fee' is missing for some classes of 'left' and not others: it leaks the target."
        released = with_leak(study, ("fee",), message, {})
        assert linked_chart(released, tmp_path)[0] == chart


@pytest.mark.parametrize("formula", [lambda a, b: a - b + 100, lambda a, b: 3 * a / b])
def test_a_formula_is_drawn_against_the_target(formula, tmp_path):
    a, b, other = np.random.default_rng(0).uniform(10, 90, (3, N))
    study = quiet_fit(pl.DataFrame({"a": a, "b": b, "other": other, "y": formula(a, b)}), "y", model="linear")
    dots = linked_chart(study, tmp_path)[0].data[0]
    assert len(dots.x) == study.n_training_rows
    np.testing.assert_allclose(dots.x, dots.y, rtol=1e-3)
    released = with_leak(study, ("a", "b"), "'y' is 'a' - 'b'.", {"explained": 1.0, "terms": 2})
    assert linked_chart(released, tmp_path)[0].layout.xaxis.title.text == "a"
