from datetime import date, datetime, timedelta

import numpy as np
import pytest

from glassfit.runtime.errors import InputError


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1960-01", "1960-12"], [date(1960, 1, 1), date(1960, 12, 1)]),
        (["2011-12", "2011-11"], [date(2011, 12, 1), date(2011, 11, 1)]),
        *(
            ([cell], [date(2015, 10, 1)])
            for cell in (
                "Oct-2015",
                "October 2015",
                "10/2015",
                "2015/10",
                "2015M10",
                "2015-Oct",
                "2015年10月",
            )
        ),
        (["2015Q4", "2015-Q1", "Q2 2015"], [date(2015, 10, 1), date(2015, 1, 1), date(2015, 4, 1)]),
        (["Dec-11", "Jan-85"], [date(2011, 12, 1), date(1985, 1, 1)]),
        (
            ["2021-03-04 - 09:15", "2021-03-04_09:16"],
            [datetime(2021, 3, 4, 9, 15), datetime(2021, 3, 4, 9, 16)],
        ),
        (
            ["1 days 02:00:00.5", "-1 days +23:00:00", "3 days", "26:00:00"],
            [timedelta(hours=26, seconds=0.5), timedelta(hours=-1), timedelta(3), timedelta(hours=26)],
        ),
    ],
)
def test_months_quarters_and_durations(read, cells, values):
    assert read.column(cells) == values


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$56.7M", "$537K", "$1.2B", "$900", "($2m)", "$4bn"], [56.7e6, 537e3, 1.2e9, 900, -2e6, 4e9]),
        (["10,000+", "500+", "0", "1,000,000+"], [10_000, 500, 0, 10**6]),
        (["8.2M", "201k", "19M"], [8.2e6, 201e3, 19e6]),
        (["5K", "3M", "1M+", "12"], [5e3, 3e6, 1e6, 12]),
        (["1,5 million €", "20K €"], [1.5e6, 2e4]),
    ],
)
def test_magnitudes_and_a_plus(read, cells, values):
    assert read.column(cells) == values
    assert f"read {cells[0]!r} as {values[0]:,.12g}" in read.notices


@pytest.mark.parametrize(
    "cells",
    [
        ["S", "M", "L", "M"],
        ["4B", "12B", "7B", "3"],
        ["4B", "2A", "3K", "1M"],
        ["3M", "6M", "12M"],
        ["14K", "18K", "24K"],
        ["1.8m", "1.7m"],
        ["2.0T", "1.4T"],
        ["65+", "65+", "65+", "18-24"],
        ["<=50K", ">50K"],
        ["2009-10", "2010-11", "2011-12", "2012-13"],
        ["2010-11", "2011-12"],
        ["1234-05", "4711-11"],
        ["10-12", "05-11"],
    ],
)
def test_labels_that_look_like_amounts_or_months(read, cells):
    assert read.column(cells) == cells


def test_one_flat_among_numbers_is_not_billions(read):
    with pytest.raises(InputError, match="row 2: '4B' is not a number"):
        read.column(["1", "2", "4B", "7"])


def test_magnitudes_carry_over_from_training(read):
    assert read.column(["4B"], known=read.trained(["$1.5M", "$2K"])) == [4e9]
    with pytest.raises(InputError, match="'4B' is not a number"):
        read.column(["4B"], known=read.trained(["1", "2"]))


@pytest.mark.parametrize(("value", "spread"), [(-200, 5), (9999, 5), (-1, 15), (-999.9, 100)])
def test_a_stand_in_for_missing_values_gets_a_notice(read, value, spread):
    cells = np.abs(np.random.default_rng(0).normal(50, spread, 300)).round(1)
    cells[::10] = value
    read.column(cells)
    assert f"The value {value} recurs far from all others in 'x'" in read.notices
    assert f"missing='{value}'" in read.notices
    assert read.column(cells, missing=str(value)).count(None) == 30
    assert not read.notices


def test_zeros_caps_and_long_tails_are_not_stand_ins(read):
    rng = np.random.default_rng(0)
    normal = rng.normal(50, 5, 500).round(1)
    for cells in (
        normal * (normal > 45),
        normal.clip(45, 55),
        rng.poisson(3, 500) - 1,
        np.exp(normal / 2).round(),
    ):
        read.column(cells)
        assert not read.notices


def test_na_is_read_one_way_in_all_label_columns(read):
    rows = "size,grade,kind\n1,TA,Attached\nNA,NA,{}\n3,Gd,Detached\n"
    assert read(rows.format("NA")).row(1) == (None, None, None)
    assert read(rows.format("Attached")).row(1) == (None, "NA", "Attached")
