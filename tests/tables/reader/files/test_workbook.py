import zipfile
from datetime import date, datetime, time

import pytest
import xlsxwriter

from glassfit.runtime import limits
from glassfit.runtime.errors import InputError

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


def test_what_would_not_fit_is_refused_before_it_is_parsed(read, book, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 2**30)
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as file:
        sheet = file.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 1)
    with pytest.raises(InputError, match="row 1,048,576 and column 16,384"):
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
