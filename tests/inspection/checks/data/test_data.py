"""The checks of a table that need no model, other than those for leaks."""

import numpy as np
import polars as pl

from glassfit.inspection.checks.data import collinearity, duplicates, nonlinear, size
from tests.inspection.checks.cases import case_of, codes, normal_columns


def test_duplicates_are_counted_with_an_example():
    frame = pl.DataFrame(normal_columns(np.random.default_rng(0), 200, "aby")).with_columns(gap=None)
    frame = pl.concat([frame, frame[10:70]])
    [finding] = duplicates.check(case_of(frame.drop("y"), frame["y"]))
    assert (finding.evidence["duplicates"], finding.evidence["rows"]) == (60, [10, 200])
    assert finding.severity == "warning"


def test_repeats_among_few_possible_rows_are_no_duplicates():
    a, b, y = np.random.default_rng(0).integers(0, 3, (3, 500))
    assert duplicates.check(case_of({"a": a, "b": b}, y)) == []
    assert duplicates.check(case_of({"a": np.arange(500)}, y)) == []


def test_digests_are_equal_only_for_equal_rows():
    values = np.random.default_rng(0).choice([0.0, -0.0, 1.0, -1.0, 2.0, np.nan], (20_000, 6))
    distinct = {tuple(row) for row in np.nan_to_num(values, nan=9).tolist()}
    assert len(set(duplicates.row_digests(values).tolist())) == len(distinct)


def test_a_parabola_is_found_where_pearson_sees_nothing():
    columns = normal_columns(np.random.default_rng(0), 500)
    [finding] = nonlinear.check(
        case_of({"a": columns["a"], "b": columns["b"]}, columns["a"] ** 2 + columns["c"] / 2)
    )
    assert finding.columns == ("a",)
    assert abs(finding.evidence["pearson_r"]) < 0.3 < 0.7 < finding.evidence["explained"]


def test_lines_and_noise_are_not_curves():
    columns = normal_columns(np.random.default_rng(0), 500)
    assert nonlinear.check(case_of(columns, columns["a"] + columns["b"])) == []


def test_collinear_columns_are_named_together_with_the_right_inflation():
    rng = np.random.default_rng(0)
    columns = normal_columns(rng, 2000)
    columns["sum"] = columns["a"] + columns["b"] + 0.1 * rng.normal(size=2000)
    [finding] = collinearity.check(case_of(columns, columns["c"]))
    assert set(finding.columns) == {"a", "b", "sum"}
    assert 180 < finding.evidence["vif"] < 220  # (2 + 0.01) / 0.01


def test_a_category_under_two_sets_of_names_is_collinear():
    code = np.random.default_rng(0).integers(0, 4, 300)
    [finding] = collinearity.check(case_of({"name": np.array(list("dcab"))[code], "code": code}, code))
    assert finding.columns == ("name", "code")


def test_a_columns_own_dummies_are_not_collinear():
    rng = np.random.default_rng(0)
    text = pl.DataFrame({"colour": rng.choice(list("rgby"), 500), "size": rng.choice(list("sl"), 500)})
    y = rng.normal(size=500)
    assert collinearity.check(case_of(text, y)) == []
    assert collinearity.check(case_of(text.to_dummies(), y)) == []


def test_more_columns_than_rows_are_not_collinear_for_that_alone():
    rng = np.random.default_rng(0)
    assert collinearity.check(case_of(rng.normal(size=(30, 100)), rng.normal(size=30))) == []


def test_too_few_rows_or_too_few_outside_one_class():
    def found(y, classes=False):
        return codes(size.check(case_of({"a": np.arange(len(y))}, y, classes=classes)))

    assert found(np.arange(39)) == found(np.arange(500) < 9, True) == ["too-little-data"]
    assert found(np.arange(40)) == found(np.arange(500) < 10, True) == []
