import re

import numpy as np
import pytest

from glassfit.report import charts
from glassfit.report.blocks import Table
from glassfit.report.labels import clipped, distinct_labels
from glassfit.report.phrases import score_text, spread_text
from glassfit.study.wording import gap_text

STEM = "customer_satisfaction_survey_question"
NUMBER = r"\d+(?:[.,-]\d+)*"


@pytest.mark.parametrize(
    ("names", "telling"),
    [
        ([f"{STEM}_before", f"{STEM}_after"], ["before", "after"]),
        ([f"{STEM}_{n}_{STEM}" for n in (1041, 1042, 77)], ["1041", "1042", "77"]),
        ([f"{STEM}_{word}_{STEM}" for word in ("north", "northeast")], ["north_", "northeast"]),
    ],
)
def test_labels_show_where_names_differ(names, telling):
    labels = distinct_labels(names, 32)
    assert all(word in label and len(label) <= 34 for word, label in zip(telling, labels, strict=True))


@pytest.mark.parametrize("most", [12, 20, 32])
def test_any_names_stay_distinct_and_keep_their_numbers_whole(most):
    rng = np.random.default_rng(0)
    pieces = ["total amount", "x", "12,345.678", "2024-01-31", "7", "1000000", "of the year", "a\nb", "a b"]
    names = list({" ".join(rng.choice(pieces, rng.integers(1, 9))) for _ in range(600)})
    labels = distinct_labels(names, most)
    assert len(set(labels)) == len(names)
    for name, label in zip(names, labels, strict=True):
        shown = re.sub(r" \(\d+\)$", "", label)
        assert set(re.findall(NUMBER, shown)) <= set(re.findall(NUMBER, name))
        assert len(shown) <= most + 20


def test_a_number_that_is_the_whole_name_is_kept():
    assert clipped("1234567890123456.75", 10) == "1234567890123456.75"
    assert len(clipped("7" * 5_000, 30)) == 30


def test_a_chart_keeps_ordinary_names_and_holds_the_whole_of_long_ones():
    names = ["Married-spouse-absent", f"{STEM}_1_{STEM}", f"{STEM}_2_{STEM}"]
    traces = [charts.line([0], [0], name) for name in names]
    figure = charts.figure(traces, charts.named_axis(names, names[1]), charts.axis(names[2]))
    layout = figure["layout"]
    titles = [layout[axis]["title"]["text"] for axis in ("xaxis", "yaxis")]
    assert [layout["meta"][title] for title in titles] == names[1:]
    for labels in (layout["xaxis"]["ticktext"], [trace["name"] for trace in figure["data"]]):
        assert labels[0] == names[0]
        assert [layout["meta"][label] for label in labels[1:]] == names[1:]


def test_a_table_keeps_long_cells_and_headers_apart():
    names = [f"{STEM * 6}{word}{STEM * 6}" for word in ("yes", "no")]
    table = Table("", "", names, [(name, 1) for name in names])
    for labels, wholes in (
        zip(*table.heads, strict=True),
        zip(*(row[0] for row in table.cells), strict=True),
    ):
        assert labels[0] != labels[1]
        assert list(wholes) == names


def test_rounding_error_is_not_shown_as_a_figure():
    row = {"score": 0.543, "spread": 5.6e-17, "difference_low": -1e-16, "difference_high": 1e-16}
    assert (spread_text("log_loss", row), gap_text(row)) == ("0.543 ± 0", "")
    assert spread_text("rmse", {"score": 3e-16, "spread": 5.6e-17}) == "3e-16 ± 5.6e-17"
    assert score_text("r2", -2.2e-16) == "0"
