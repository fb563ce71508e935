"""Numbers, dates, truth values and labels, as people write them."""

from datetime import UTC, date, datetime, time

import polars as pl
import pytest

from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import naming_flags
from glassfit.tables.read import read_batches
from tests.support import DATA, PENGUINS, needs_data

JAN_31, FEB_1 = date(2024, 1, 31), date(2024, 2, 1)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "-2,25", "3"], [1.5, -2.25, 3.0]),
        (["1,234.5", "12,345,678", "9"], [1234.5, 12345678.0, 9.0]),
        (["1.234,5", "1.234", ",5"], [1234.5, 1234.0, 0.5]),
        (["1 234,5", "12\u00a0000", "1\u202f000"], [1234.5, 12000.0, 1000.0]),
        (["1'234.5", "1\u2019000"], [1234.5, 1000.0]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["$1,200.50", "-$3", "$-4", "($5.00)", "$ 6"], [1200.5, -3.0, -4.0, -5.0, 6.0]),
        (["1.200,50 €", "-3 €", "0"], [1200.5, -3.0, 0.0]),
        (["R$ 1,50", "R$ 2"], [1.5, 2.0]),
        (["12.3%", "-5 %", "0", "1e1%"], [0.123, -0.05, 0.0, 0.1]),
        (["12 kg", "3.5kg"], [12.0, 3.5]),
        (["5 m2", "7 m2"], [5, 7]),
        (["(12)", "12-", "\u221212", "+12", "\uff11\uff12"], [-12, -12, -12, 12, 12]),
        (["1e3", "1,5E-03", "-inf"], [1000.0, 0.0015, float("-inf")]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["0.1234567890123456", "007", "1."], [0.1234567890123456, 7.0, 1.0]),
        (["1", "NA", "N/A", "#N/A", "NaN", "null", "?", "-", ".", "", " n/a "], [1] + [None] * 10),
        (["1.5", "nan", "2"], [1.5, None, 2.0]),
        (["TRUE", "false", "True", "NA"], [True, False, True, None]),
        (["9:05", "11:30:15 PM", "12:00 am"], [time(9, 5), time(23, 30, 15), time(0)]),
    ],
)
def test_values(read, cells, values):
    found = read.column(cells)
    assert found == values
    assert list(map(type, found)) == list(map(type, values))
    assert not read.notices


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "12345", "99501"],
        ["None", "Some", "NA", "null"],
        ["yes", "no"],
        ["12345678901234567890123", "12345678901234567890124"],
        ["1.2.10", "2.10.15", "3.1.12"],
        ["2019-20", "2020-21"],
        ["1 year", "2 years", "10+ years"],
        ["12A", "12B", "1st"],
        ["10.0.0.1", "172.16.0.12", "192.168.100.200"],
        ["45:10", "12:30"],
        ["May", "June"],
    ],
)
def test_labels_stay_as_written(read, cells):
    assert read.column(cells) == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01"],
        ["2024-01-31T00:00:00", "2024-2-1"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/2024", "2/1/2024"],
        ["31.01.2024", "1.2.2024"],
        ["31/01/24", "01/02/24"],
        ["2024/01/31", "2024.02.01"],
        ["31 Jan 2024", "1st February, 2024"],
        ["Jan 31, 2024", "Thursday, February 1, 2024"],
        ["31-Jan-24", "01-FEB-24"],
        ["31. Januar 2024", "1 de febrero de 2024"],
        ["2024年1月31日", "2024년 2월 1일"],
        ["2024. 1. 31.", "2024. 2. 1."],
    ],
)
def test_dates(read, cells):
    assert read.column([*cells, "NA"]) == [JAN_31, FEB_1, None]
    assert not read.notices


def test_moments_are_in_utc(read):
    cells = ["2024-01-31 13:05", "1/31/2024 1:05 PM", "2024-01-31T13:05:00Z", "2024-01-31T09:35:00.000-03:30"]
    assert read.column(cells) == [datetime(2024, 1, 31, 13, 5, tzinfo=UTC)] * 4
    assert read.column(["2024-01-31 13:05:07.25"]) == [datetime(2024, 1, 31, 13, 5, 7, 250_000)]


def test_a_doubtful_date_order_is_asked_for(read):
    with pytest.raises(
        InputError, match=r"'01/02/2024' in row 0 could be day first or month first.*date_order='dmy'"
    ):
        read.column(["01/02/2024", "03/04/2024"])
    with pytest.raises(InputError, match="date_order='ymd'"):
        read.column(["24-01-31", "24-02-01"])
    assert read.column(["01/02/2024"], date_order="dmy") == [FEB_1]
    assert read.column(["24/02/01"], date_order="ymd") == [FEB_1]
    assert read("a,b\n01/02/2024,31/01/2024\n").row(0) == (FEB_1, JAN_31)


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        (["1", "2", "n/a?", "4"], {}, r"Column 'x', row 2: 'n/a\?' is not a number.*categorical='x'"),
        (["1.5", "2,5"], {}, "mixes decimal points and commas: '1.5' in row 0 and '2,5' in row 1"),
        (["$1", "€2"], {}, "mixes units"),
        (["5%", "7"], {}, "mixes units"),
        (["1", "2", "10\u00b2"], {}, "row 2"),
        (["31/01/2024", "01/31/2024"], {}, "mixes day-first and month-first"),
        (["31/01/2024", "15/02/2024", "31/02/2024"], {}, "row 2: '31/02/2024' is not a date"),
        (["2024-01-31", "2024-02-01", "45000"], {}, "row 2: '45000' is not a date"),
        (
            ["01/02/2024", "01/31/2024"],
            {"date_order": "dmy"},
            "row 1: '01/31/2024' is not a date in the order dmy",
        ),
    ],
)
def test_a_cell_that_does_not_fit_is_named(read, cells, options, cause):
    with pytest.raises(InputError, match=cause):
        read.column(cells, **options)
    assert read.column(cells, categorical=["X"]) == cells


def test_numbers_among_many_kinds_of_word_are_labels_with_a_notice(read):
    cells = [*map(str, range(100, 140)), *(f"PC {number}" for number in range(15))]
    assert read.column(cells) == cells
    assert "read as categories" in read.notices


def test_three_digits_after_a_mark(read):
    assert read.column(["1.234", "25.461"]) == [1.234, 25.461]
    assert not read.notices
    assert read.column(["1,234", "25,461"]) == [1234, 25461]
    assert "decimal=',' if it means 1.234" in read.notices
    for cell in ("1.234", "1,234"):
        with pytest.raises(InputError, match=r"could be .*decimal="):
            read.column([cell], sep=";")
    assert read.column(["1,234"], sep=";", decimal=",") == [1.234]
    assert read("a;b\n1,5;1,234\n").row(0) == (1.5, 1.234)
    assert read("a;b\n1.5;1.234\n").row(0) == (1.5, 1.234)
    assert read("a;b\n1,5;1.234\n").row(0) == (1.5, 1234)
    assert "is read as 1234" in read.notices


def test_marks_of_gaps_among_labels(read):
    assert read("n,sex\nNA,NA\n1,male\n")["sex"].to_list() == [None, "male"]
    assert read("n,region\nNA,NA\n1,EU\n")["region"].to_list() == ["NA", "EU"]
    assert read("n,alley\n2,NA\n1,paved\n")["alley"].to_list() == ["NA", "paved"]
    frame = read("n,x,kind\n-999,-999.0,none\n1,2.5,a\n", missing=["-999", "none"])
    assert frame.rows() == [(None, None, None), (1, 2.5, "a")]
    assert read.file(PENGUINS)["sex"].null_count() == 11


def test_what_cannot_be_seen_makes_no_second_label_and_what_can_gets_a_notice(read):
    assert set(read.column(["café bar", "cafe\u0301 bar", "café\u00a0bar "])) == {"café bar"}
    read.column(["Lyon", "Lyon", "LYON", "Lyon"])
    assert "both 'Lyon' and 'LYON'" in read.notices


@pytest.mark.parametrize(
    ("usual", "late", "first", "last"),
    [
        ("7", "2.5", 7.0, 2.5),
        ("7", "007", "7", "007"),
        ("1.5", "NA", 1.5, None),
        ("1.500", "1.234,5", 1500.0, 1234.5),
        ("", "word", None, "word"),
        ("01/02/2024", "01/31/2024", date(2024, 1, 2), JAN_31),
        ("2024-01-31", "2024-01-31 10:00:00", datetime(2024, 1, 31), datetime(2024, 1, 31, 10)),
    ],
)
def test_a_late_cell_counts_as_much_as_an_early_one(read, small_blocks, usual, late, first, last):
    values = read.column([usual] * 300 + [late])
    assert values == [first] * 300 + [last]
    batches = list(read_batches(read.path))
    assert len(batches) > 3
    assert pl.concat(batches)["x"].to_list() == values


def test_a_word_at_row_30_000_is_named(read, small_blocks, monkeypatch):
    monkeypatch.setattr("glassfit.tables.reader.files.delimited.BLOCK", 50_000)
    with pytest.raises(InputError, match="row 30000: 'oops'"):
        read.column(["1.5"] * 30_000 + ["oops"])
    with pytest.raises(InputError, match="row 30000: 'oops'"):
        list(read_batches(read.path))


def test_numbers_that_give_way_to_words_are_labels_as_written(read, small_blocks):
    cells = ["1.50"] * 100 + ["word"] * 300
    assert read.column(cells) == cells


@needs_data
def test_files_as_published(read):
    wine = read.file(DATA / "as-published" / "winequality-red.csv")
    assert (wine.shape, wine["density"][0]) == ((1599, 12), 0.9978)
    bikes = read.file(DATA / "as-published" / "SeoulBikeData.csv")
    assert (bikes["Date"][0], bikes["Temperature(°C)"][0]) == (date(2017, 12, 1), -5.2)
    beer = read.file(DATA / "as-published" / "Consumo_cerveja.csv")
    assert (beer.height, beer.row(0)[1], beer.row(0)[-1]) == (365, 27.3, 25461)
    assert "'25.461' is read as 25461" in read.notices


@pytest.mark.parametrize("form", ["{}-", "({})"])
def test_bands_that_read_as_negative_numbers_get_a_notice(read, form):
    bands = [form.format(age) for age in (50, 55, 60)]
    assert read.column(bands) == [-50, -55, -60]
    assert "categorical='x'" in read.notices
    assert read.column(bands, categorical=["x"]) == bands
    assert read.column([*bands, "7"]) == [-50, -55, -60, 7]
    assert not read.notices


def test_a_message_names_the_flag_for_the_command_and_the_keyword_for_python(read):
    cells = ["1", "2", "n/a?", "4"]
    with pytest.raises(InputError, match=r"pass missing='n/a\?' if .* pass categorical='x' if"):
        read.column(cells)
    with naming_flags(), pytest.raises(InputError, match=r"--missing 'n/a\?' if .* --categorical 'x' if"):
        read.column(cells)
