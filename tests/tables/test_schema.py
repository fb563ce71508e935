import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import glassfit as gf
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.frames import open_frame
from glassfit.tables.summary import summarize
from glassfit.tables.targets import read_weights


def schema_of(X, categorical=None):
    return learn_schema(open_frame(X), categorical)[0]


def test_a_float_matrix_is_never_copied():
    X = np.asfortranarray(np.random.default_rng(0).normal(size=(50, 3)), np.float32)
    schema, values, _ = learn_schema(open_frame(X))
    assert values is X
    assert schema.encode(X) is X


def test_filling_a_gap_leaves_the_callers_array_alone():
    new = np.array([[np.nan]])
    with pytest.warns(gf.DataWarning, match="training median, 2"):
        assert schema_of([[1.0], [2.0], [3.0]]).encode(new).tolist() == [[2.0]]
    assert np.isnan(new[0, 0])


def test_a_respelled_category_is_matched_with_a_notice():
    schema = schema_of(pl.DataFrame({"a": ["no", "yes"]}))
    with pytest.warns(gf.DataWarning, match="'No' as 'no', 'Yes ' as 'yes'"):
        assert schema.encode(pl.DataFrame({"a": ["Yes ", "No"]})).tolist() == [[1], [0]]


def test_codes_and_the_word_none_stay_categories():
    schema = schema_of(np.array([["01234", "None", "1.5"], ["00501", "Some", "2"]]))
    assert [column.levels for column in schema.columns] == [("00501", "01234"), ("None", "Some"), ()]


def with_long_numbers(wholes):
    return [
        np.array(wholes)[:, None],
        pd.DataFrame({"x0": wholes}),
        pd.DataFrame({"x0": pd.array([*wholes, None], "Int64")}),
        pd.DataFrame({"x0": pd.array([*wholes, None], object)}),
        *(pl.DataFrame({"x0": pl.Series([*wholes, None], dtype=dtype)}) for dtype in (pl.Int64, pl.Int128)),
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_whole_numbers_that_merge_as_floats_get_a_notice(sign):
    low, high = sorted([sign * 2**53, sign * (2**53 + 1)])
    for X in with_long_numbers([5, high, low]):
        with pytest.warns(gf.DataWarning, match=f"'x0' has whole numbers too long.* {low} and {high} count"):
            schema_of(X)


def test_long_whole_numbers_that_stay_apart_get_none():
    with warnings.catch_warnings(action="error"):
        for X in with_long_numbers([2**60 + 1, 2**60 + 1, 2**60 + 1000]):
            assert schema_of(X).columns[0].kind == "number"
        assert len(schema_of(np.array([[2**60], [2**60 + 1]]), [0]).columns[0].levels) == 2


def test_declared_categories_match_across_integer_float_and_text():
    schema = schema_of(pd.DataFrame({"zone": [3, 10, 3]}), ["zone"])
    for cells in ([10, 3], [10.0, 3.0], ["10", "3"]):
        assert schema.encode(pd.DataFrame({"zone": cells})).tolist() == [[0], [1]]


def test_a_moment_has_one_value_in_every_form():
    moment = datetime.datetime(2024, 3, 1, 12, 0, 0, 250_000)
    schema = schema_of(pl.DataFrame({"t": [moment]}))
    for cells in (
        pd.Series([moment], dtype="M8[ns]"),
        pd.Series([moment], dtype=object),
        [moment.isoformat()],
    ):
        assert schema.encode(pd.DataFrame({"t": cells})).item() == 1709294400.25


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"a": [1.5, "n/a?", 2]}), r"'a', row 1: 'n/a\?'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "More than one column is named 'a'"),
        (pl.DataFrame({"a": [[1], [2]]}), "'a', row 0"),
        ([[1, 2], [3]], "not all equally long"),
        (np.zeros((0, 2)), "empty"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(X, message):
    with pytest.raises(gf.InputError, match=message):
        schema_of(X)


def test_a_misspelt_column_gets_a_suggestion():
    with pytest.raises(gf.InputError, match=r"'floor_area'.*Did you mean 'Floor area'"):
        schema_of(pl.DataFrame({"floor_area": [1.0]})).encode(pl.DataFrame({"Floor area": [1.0]}))


def test_a_summary_counts_as_numpy_does_and_adds_up_over_parts():
    values = np.random.default_rng(0).choice([0.5, 2.0, np.nan, np.inf, -np.inf], (300, 5))
    whole = summarize(values)
    parts = [summarize(values[:70]), summarize(np.asfortranarray(values[70:], np.float32), first_row=70)]
    np.testing.assert_array_equal(whole.n_missing, np.isnan(values).sum(axis=0))
    np.testing.assert_array_equal(whole.n_infinite, np.isinf(values).sum(axis=0))
    np.testing.assert_array_equal(whole, np.sum(parts, axis=0))
    assert (summarize(values[::-1]).digests != whole.digests).all()


def test_bad_weights_are_refused_by_row():
    with pytest.raises(gf.InputError, match=r"negative in row 1 \(-2\)"):
        read_weights([1, -2, 3], 3)


@pytest.mark.parametrize("cell", [datetime.time(1, 0, 0, 300_000), datetime.timedelta(seconds=3600.3)])
def test_times_and_durations_are_seconds_in_every_container(cell):
    cells = [cell, None]
    tables = pl.DataFrame({"a": cells}), pd.DataFrame({"a": cells}, dtype=object), np.array([cells], object).T
    for X in tables:
        schema, values, _ = learn_schema(open_frame(X))
        assert schema.columns[0].kind == "number"
        np.testing.assert_array_equal(values[:, 0], [3600.3, np.nan])


def test_a_frame_of_integers_and_floats_is_read_at_once_as_it_is_by_columns():
    frame = pd.DataFrame({"a": np.uint8([1, 2, 3]), "b": np.float32([0.1, np.nan, 2]), "c": [2**53, -4, 0]})
    schema, values, _ = learn_schema(open_frame(frame))
    np.testing.assert_array_equal(schema.encode(frame), values)
    np.testing.assert_array_equal(schema.encode(frame[["c", "a", "b"]]), values)
