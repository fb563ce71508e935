import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter

from glassfit.runtime import limits
from glassfit.runtime.errors import InputError
from glassfit.tables.read import load_table

TABLE = [["name", "size"], ["ann", 1], ["bob", 2], ["cy", 3]]


@pytest.fixture
def book(tmp_path):
    def write(corner=(0, 0), **sheets):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm"}) as file:
            for name, rows in sheets.items():
                sheet = file.add_worksheet(name)
                for row, cells in enumerate(rows, corner[0]):
                    for column, cell in enumerate(cells, corner[1]):
                        if isinstance(cell, str) and cell.startswith("#"):
                            sheet.write_formula(row, column, "=1/0", None, cell)
                        else:
                            sheet.write(row, column, cell)
        return tmp_path / "book.xlsx"

    return write


def test_cells_keep_their_types_and_every_digit(read, book):
    rows = [
        (
            0.1234567890123456,
            1.234,
            date(2024, 1, 31),
            datetime(2024, 1, 31, 9, 30),
            time(9, 30),
            True,
            "007",
        ),
        (1e-12, 25.461, date(2024, 2, 1), datetime(2024, 2, 1), time(18), False, "1.50"),
    ]
    assert (
        read.file(book((2, 1), data=[["Title"], [], list("abcdefg"), *rows]), categorical="g").rows() == rows
    )
    assert not read.notices


def test_true_fractions_are_not_reread_by_the_text_around_them(read, book):
    assert read.file(book(data=[["a", "b", "c"], [1.234, "1,5", "1.234"]])).row(0) == (1.234, 1.5, 1234)


@pytest.mark.parametrize("late", ["oops", "#DIV/0!"])
def test_late_text_and_errors_are_never_blanked(read, book, late):
    with pytest.raises(InputError, match=f"Column 'x', row 2000: '{late}'"):
        read.file(book((1, 2), data=[["id", "x"], *[[1, 2.5]] * 2000, [1, late]]))


def test_the_error_for_not_available_is_a_gap(read, book):
    assert read.file(book(data=[*TABLE, ["#N/A", "#N/A"], ["di", 4]])).row(3) == (None, None)


def test_sheets(read, book):
    path = book(notes=[["Read me"], ["first"]], first=TABLE, second=[["kind", "n"], ["x", 7], ["y", 8]])
    assert read.file(path).columns == ["name", "size"]
    assert "Pass sheet for 'second'" in read.notices
    for sheet in ("SECOND", 3, "3"):
        assert read.file(path, sheet=sheet).columns == ["kind", "n"]
    assert read.file(path, read.reading).columns == ["kind", "n"]
    assert not read.notices
    with pytest.raises(InputError, match="Did you mean 'second'"):
        read.file(path, sheet="secnd")
    with pytest.raises(InputError, match="is empty"):
        read.file(book(blank=[]))


@pytest.mark.parametrize(
    ("corner", "message"), [("XFD1048576", "too large"), ("CV9000", "row 9,000 and column 100")]
)
def test_what_would_not_fit_is_refused(read, book, tmp_path, monkeypatch, corner, message):
    monkeypatch.setattr(limits, "available_memory", lambda: 2**26)
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as file:
        sheet = file.add_worksheet()
        sheet.write("A1", 1)
        sheet.write(corner, 1)
    with pytest.raises(InputError, match=f"{message}.*stray cell"):
        read.file(tmp_path / "far.xlsx")
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to"):
        read.file(book(data=TABLE))


def test_a_zip_archive_is_not_a_workbook(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "tables.zip", "w") as archive:
        archive.writestr("train.csv", "a\n1\n")
    with pytest.raises(InputError, match=r"ZIP archive of 'train\.csv'"):
        read.file(tmp_path / "tables.zip")


def test_line_ends_in_a_cell_are_those_of_a_text_file(read, book):
    assert read.file(book(data=[*TABLE, ["a\r\nb\rc", 4]]))["name"][-1] == "a\nb\nc"


def edited(path, rows, change=lambda sheet: None):
    """Written by openpyxl, which computes no formula and takes any error's text."""
    file = openpyxl.Workbook()
    for row in rows:
        file.active.append(row)
    change(file.active)
    file.save(path / "edited.xlsx")
    return path / "edited.xlsx"


def test_a_cell_merged_down_counts_in_each_row(read, tmp_path):
    def merge(sheet):
        for area in ("B1:D1", "B3:B4", "B6:B7", "C5:D5"):
            sheet.merge_cells(area)

    rows = [
        ["Title"],
        ["region", "a", "b"],
        ["north", 1, 2],
        [None, 3, 4],
        [None, 5],
        ["south", 7, 8],
        [None, 9, 0],
    ]
    table = read.file(edited(tmp_path, [[None, *row] for row in rows], merge))
    assert table["region"].to_list() == ["north", "north", None, "south", "south"]
    assert "in each of them, in 'region'" in read.notices
    assert "only in the first: 'a'" in read.notices


def test_names_merged_over_sub_names_are_joined(read, tmp_path):
    def merge(sheet):
        for area in ("A1:A2", "B1:C1", "D1:D2"):
            sheet.merge_cells(area)

    rows = [["shop", "Sales", None, "staff"], [None, "spring", "fall"], *[["a", 1, 2, 3], ["b", 4, 5, 6]] * 3]
    table = read.file(edited(tmp_path, rows, merge))
    assert table.columns == ["shop", "Sales - spring", "Sales - fall", "staff"]
    assert table.height == 6


def test_a_formula_without_a_result_names_its_column(read, tmp_path):
    path = edited(tmp_path, [["a", "twice"], [1, 2], [2, "=A3*2"], [3, "=A4*2"]])
    with pytest.raises(InputError, match="'twice' has a formula that was never computed, on line 3"):
        read.file(path)
    assert load_table(path, verbatim=["twice"])[0]["a"].to_list() == [1, 2, 3]


def test_formulas_that_all_hold_zero_get_a_notice_and_computed_ones_do_not(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as file:
        sheet = file.add_worksheet()
        sheet.write_row(0, 0, ["stale", "fresh"])
        for row in range(1, 4):
            sheet.write_formula(row, 0, "=1+1")
            sheet.write_formula(row, 1, "=ROW()-2", None, row - 1)
    assert read.file(tmp_path / "book.xlsx")["fresh"].to_list() == [0, 1, 2]
    assert "Every formula in 'stale' holds 0" in read.notices


def test_a_formula_whose_result_is_empty_text_is_a_missing_value(read, tmp_path):
    path = edited(tmp_path, [["a", "b"], [1, 2], [2, '=""'], [3, 4]])
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "computed.xlsx", "w") as copy:
        for part in source.namelist():
            copy.writestr(part, source.read(part).replace(b'<c r="B3"', b'<c r="B3" t="str"'))
    assert read.file(tmp_path / "computed.xlsx")["b"].to_list() == [2, None, 4]


@pytest.mark.parametrize("from_1904", [False, True])
def test_both_date_systems(read, tmp_path, from_1904):
    cells = (date(2024, 1, 31), datetime(1999, 5, 6, 7, 8, 9), time(9, 30), timedelta(hours=36, seconds=1))
    with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"date_1904": from_1904}) as file:
        sheet = file.add_worksheet()
        sheet.write_row(0, 0, "abcd")
        for at, style in enumerate(["yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss", "hh:mm", "[h]:mm:ss"]):
            sheet.write_datetime(1, at, cells[at], file.add_format({"num_format": style}))
    assert read.file(tmp_path / "book.xlsx").row(0) == cells


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#REF!"])
def test_a_newer_error_is_like_any_other(read, tmp_path, error):
    def mark(sheet):
        sheet["B3"].data_type = "e"

    path = edited(tmp_path, [["a", "b"], [1, 2], [2, error], [3, 4]], mark)
    with pytest.raises(InputError, match=f"Column 'b', row 1: '{error}'"):
        read.file(path)
    assert read.file(path, missing=error)["b"].to_list() == [2, None, 4]
