import csv
import gzip

import polars as pl
import pytest

import glassfit as gf
from glassfit.runtime.errors import InputError
from glassfit.tables.write import write_table

FRAME = pl.DataFrame({"label": ["Größe", 'a,"b"\nc', None], "x": [-1.5, 0.1 + 0.2, 1e-300]})


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.csv.gz", "out.parquet", "out [1]"])
def test_batches_are_read_back_whole(tmp_path, name):
    write_table([FRAME, FRAME.clear(), FRAME], tmp_path / name)
    assert gf.read_table(tmp_path / name).rows() == 2 * FRAME.rows()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_ending_picks_the_format(tmp_path):
    write_table(FRAME[:1], tmp_path / "out.tsv.gz")
    assert gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()).decode() == "label\tx\nGröße\t-1.5\n"
    with pytest.raises(InputError, match=r"\.csv, \.tsv or \.parquet"):
        write_table(FRAME, tmp_path / "out.xlsx")


def test_empty_text_is_an_empty_cell(tmp_path):
    write_table(pl.DataFrame({"x": [1, 2], "flags": ["", "review"]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "x,flags\n1,\n2,review\n"


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-x"]
    harmless = ["-1.5", "+3", "-1e-5", "-1,5", "-", "a=b"]
    frame = pl.DataFrame({"=name": risky + harmless}).with_columns(
        kind=pl.col("=name").cast(pl.Categorical), n=-1
    )
    write_table(frame, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "kind", "n"]
    assert rows == [[cell, cell, "-1"] for cell in [f"'{cell}" for cell in risky] + harmless]
    write_table(frame, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").equals(frame)


def test_a_terminal_gets_no_escape_codes(capsys, monkeypatch):
    frame = pl.DataFrame({"\x1b[2J": ["\x1b]0;title\x07"]})
    write_table(frame)
    assert capsys.readouterr().out == "\x1b[2J\n\x1b]0;title\x07\n"
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    write_table(frame)
    assert capsys.readouterr().out == "\ufffd[2J\n\ufffd]0;title\ufffd\n"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_fault_in_a_late_batch_leaves_the_previous_output(tmp_path, name):
    def batches():
        yield from (FRAME, FRAME, FRAME)
        raise InputError("late")

    (tmp_path / name).write_text("previous")
    with pytest.raises(InputError, match="late"):
        write_table(batches(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]
