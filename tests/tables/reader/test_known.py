"""The record of a training table fixes the types of a later one, and settles its doubts."""

from datetime import date

import polars as pl
import pytest

from glassfit.runtime.errors import InputError
from glassfit.tables.read import load_table, read_batches
from glassfit.tables.record import Reading


@pytest.mark.parametrize(
    ("training", "sep", "cells", "values"),
    [
        (["31/01/2024"], ",", ["01/02/2024"], [date(2024, 2, 1)]),
        (["01/31/2024"], ",", ["01/02/2024"], [date(2024, 1, 2)]),
        (["31/01/2024"], ",", ["01/02/2024", "01/31/2024"], [date(2024, 1, 2), date(2024, 1, 31)]),
        (["2024-01-31"], ",", ["45322", "20240201"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["1.234,5", "7"], ",", ["2.345"], [2345.0]),
        (["1,5", "2,25"], ",", ["2,345"], [2.345]),
        (["1.5", "2.25"], ";", ["2,345"], [2.345]),
        (["1500", "2250"], ";", ["2.345"], [2345]),
        (["1500", "2250"], "\t", ["2,345"], [2345]),
        (["3", "5"], ",", ["1,234"], [1234]),
        (["1", "2"], ",", ["007", "2.5"], [7.0, 2.5]),
        (["1.5"], ",", [""], [None]),
        (["a", "1.5", "b"], ",", ["1.5"], ["1.5"]),
        (["01234", "99501"], ",", ["1234", "99501.0"], ["01234", "99501"]),
        (["a", ""], ",", ["NA", "a"], [None, "a"]),
        (["EU", "NA"], ",", ["NA"], ["NA"]),
        (["true", "false"], ",", ["WAHR", "0", "Yes"], [True, False, True]),
    ],
)
def test_later_cells(read, training, sep, cells, values):
    assert read.column(cells, sep, read.trained(training)) == values


@pytest.mark.parametrize(
    ("training", "cells", "cause"),
    [
        (["1", "2"], ["n/a?"], r"Column 'x', row 0: 'n/a\?' is not a number, as the column was in training"),
        (["2024-01-31"], ["01/02/2024"], "date_order"),
        (["31-Jan-24"], ["01/02/2024"], "date_order"),
        (["$5"], ["5 €"], "was in '\\$' in training"),
    ],
)
def test_later_faults(read, training, cells, cause):
    with pytest.raises(InputError, match=cause):
        read.column(cells, known=read.trained(training))


def test_flags_about_the_values_carry_over(read):
    assert read.column(["-999", "4"], known=read.trained(["1", "-999"], missing="-999")) == [None, 4]
    assert read.column(["2.0"], known=read.trained(["1", "2"], categorical="x")) == ["2"]


def test_names_are_spelled_as_in_training_and_found_under_any_title(read):
    read("Floor Area,kind\n1,a\n")
    assert read("new,rows\nKIND;floor  area\nb;2\n".replace("new,rows", "new;rows"), read.reading).rows(
        named=True
    ) == [{"kind": "b", "Floor Area": 2}]


def test_other_columns_pass_through_untouched(read):
    known = read.trained(["1"])
    read.path.write_text('ref,x,note\n007,1,01/02/2024\n1.50,2,"=1, 2"\n')
    (batch,) = read_batches(read.path, known=known, columns=["x"])
    assert batch.rows() == [("007", 1, "01/02/2024"), ("1.50", 2, "=1, 2")]
    assert load_table(read.path, verbatim=["REF", "note"])[0].equals(batch)


def test_a_fit_on_a_frame_scores_a_file(read):
    known = Reading.of_frame(pl.DataFrame({"zip": ["01234"], "region": ["NA"], "n": [1200]}))
    assert read('zip,region,n\n1234,NA,"1,300"\n', known).row(0) == ("01234", "NA", 1300)


def test_a_clean_file_is_read_cleanly_whatever_the_training_values(read):
    assert read.column(["1.234"], known=Reading.of_frame(pl.DataFrame({"x": [1500.5]}))) == [1.234]
    assert not read.notices


def test_parquet_keeps_its_types_unless_told(read, tmp_path, monkeypatch):
    path = tmp_path / "table [1].parquet"
    frame = pl.DataFrame({"id": [1, 2, 3], "x": [1234.0, -999.0, 7.0], "text": ["1", "NA", "x"]})
    frame.write_parquet(path)
    assert read.file(path).equals(frame)
    assert read.file(path, missing="-999", categorical="x")["x"].to_list() == ["1234", None, "7"]
    assert read.file(path, read.trained(["01234"]))["x"][0] == "01234"
    monkeypatch.setattr("glassfit.tables.reader.files.parquet._CELLS_A_BATCH", 6)
    assert [batch.height for batch in read_batches(path)] == [2, 1]
    with pytest.raises(InputError, match="Column 'text', row 2: 'x' is not a number"):
        list(read_batches(path, known=Reading.of_frame(pl.DataFrame({"text": [1]}))))


def test_the_record_says_what_was_inferred(read):
    read("Title\nday;price;zip\n31.01.2024;1.234,5 €;01234\n01.02.2024;NA;99501\n")
    assert read.reading.describe() == [
        "Read as semicolon-separated text in utf-8, with the names on line 2.",
        "Dates, day first, in 'day'.",
        "Decimal commas in 'price'.",
        "Thousands separators in 'price'.",
        "Amounts of '€' in 'price'.",
        "Missing values written 'NA' in 'price'.",
        "Codes, as categories, in 'zip'.",
    ]
