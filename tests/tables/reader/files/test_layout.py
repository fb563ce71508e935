"""Separators, line ends, headers and whatever else surrounds the cells."""

import gzip
import io
import sys

import polars as pl
import pytest

import glassfit as gf
from glassfit.runtime.errors import InputError

CLEAN = "name,size,price\nann,1,2.5\nbob,2,3.5\ncy,3,4.5\n"
ROWS = [("ann", 1, 2.5), ("bob", 2, 3.5), ("cy", 3, 4.5)]
SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned by spaces": CLEAN.replace(",", "   ").replace("\n", " \n "),
    "sep line": "sep=^\n" + CLEAN.replace(",", "^"),
    "sep line after a BOM": "\ufeffsep=;\r\n" + CLEAN.replace(",", ";"),
    "BOM before a quote": '\ufeff"name"' + CLEAN[4:],
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n\n" + CLEAN.replace("bob", "\n  \nbob") + "\n\n\n",
    "rows of separators": ",,\n" + CLEAN.replace("bob", ",,\nbob") + ",,\n, ,\n,,,,\n",
    "title": "Prices of 2024\n\n" + CLEAN,
    "title with a comma": "Prices, as agreed\n" + CLEAN,
    "padded title": "Prices,,\n,,\n" + CLEAN,
    "padded details": "Report,Prices,\nExported,2024-01-31,\n" + CLEAN,
    "comments": "# made by hand, at night, twice\n# second line\n" + CLEAN,
    "many comments": "# a note, of sorts\n#\n" * 25 + CLEAN,
    "more comments than the head has rows": "\ufeff" + '%% "a note\n\n' * 300 + "% end\n" * 5 + CLEAN,
    "aligned by spaces and tabs": CLEAN.replace(",", "   ").replace("ann   ", "ann\t"),
    "group names": "who,what,what\n" + CLEAN,
    "sparse group names": ",what,\n" + CLEAN,
    "empty columns": "".join(f",{line.replace(',', ',,', 1)},,\n" for line in CLEAN.splitlines()),
    "separator after the rows only": CLEAN.replace("5\n", "5,\n"),
    "separator after the header only": CLEAN.replace("price", "price,"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces around quotes": "".join(
        ' "' + '" , "'.join(line.split(",")) + '" \n' for line in CLEAN.splitlines()
    ),
    "no-break spaces": CLEAN.replace("ann", "ann\u00a0"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_dialect_reads_as_the_clean_file_does(read, content):
    frame = read(content)
    assert frame.schema == {"name": pl.String, "size": pl.Int64, "price": pl.Float64}
    assert frame.rows() == ROWS
    assert not read.notices


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Größe", "€", "T(°C)", "£ paid", "#é"])
def test_usual_encodings_need_no_flag(read, encoding, name):
    assert read(CLEAN.replace("name", name).encode(encoding)).columns[0] == name
    assert ("cp1252" in read.notices) == (encoding == "cp1252")


@pytest.mark.parametrize("label", ["Seë Böbô-Riçsümä", "\u22124.8 \u22123", "Łódź", "서울", "✅ ❌", "a€"])
def test_utf8_is_never_taken_for_another_encoding(read, label):
    assert read.column([label] * 30) == [label] * 30


@pytest.mark.parametrize(("label", "encoding"), [("서울 강남구", "cp949"), ("東京のカメラ", "cp932")])
def test_korean_and_japanese_windows_files_need_no_flag(read, label, encoding):
    assert read(CLEAN.replace("ann", label).encode(encoding))["name"][0] == label
    assert encoding in read.notices


def test_another_encoding_takes_a_flag_which_training_remembers(read):
    content = CLEAN.replace("ann", "Москва").encode("cp1251")
    assert read(content, encoding="cp1251")["name"][0] == "Москва"
    known = read.reading
    assert read(content, known)["name"][0] == "Москва"
    assert read(CLEAN.replace("ann", "Москва"), known)["name"][0] == "Москва"
    with pytest.raises(InputError, match=r"not utf-8 text near .*encoding"):
        read(content, encoding="utf-8")


def test_gzip_and_standard_input(read, monkeypatch):
    packed = gzip.compress(CLEAN.encode())
    assert read(packed).rows() == ROWS
    for content in (CLEAN.encode(), packed):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert gf.read_table("-").rows() == ROWS
    with pytest.raises(InputError, match="incomplete gzip"):
        read(packed[:-12])


def test_quotes(read):
    cells = ["a,b", "two\nlines", 'say "hi"', "x^", '12" pipe']
    text = 'x,n\n"a,b",1\n"two\r\nlines",2\n"say ""hi""",3\nx^,4\n12" pipe,5\n'
    assert read(text)["x"].to_list() == cells
    assert read("x,n\nx^,1\nb,2\n")["x"].to_list() == ["x^", "b"]  # the start of a zlib stream


@pytest.mark.parametrize("rest", ['1,"open\n2,b\n3,c\n', '1,"open\n2,b\n3,"c"\n', '1,a\n2,"open\n'])
def test_a_quote_left_open_never_swallows_rows(read, rest):
    with pytest.raises(InputError, match=r"Line \d opens a quote"):
        read("n,x\n" + rest)


def test_other_separators_inside_cells_do_not_mislead(read):
    assert read("id,tags\n1,a|b|c\n2,d|e|f\n3,g|h|i\n")["tags"].to_list() == ["a|b|c", "d|e|f", "g|h|i"]
    assert read("a, b;c, d\n1,5;2,5\n3,5;4,5\n").to_dict(as_series=False) == {
        "a, b": [1.5, 3.5],
        "c, d": [2.5, 4.5],
    }


def test_one_column(read):
    assert read("price in euros\n1,5\n2,25\n3\n").to_dict(as_series=False) == {
        "price in euros": [1.5, 2.25, 3]
    }
    assert read("city\nNew York\nParis, TX\nRome\nOslo\n").height == 4
    assert read("x\n1\n\n2\n")["x"].to_list() == [1, 2]


def test_repeated_and_blank_names_are_made_distinct(read):
    assert read(",a,a,a_2, b\n0,1,2,3,4\n1,5,6,7,8\n").columns == ["column_1", "a", "a_2_", "a_2", "b"]
    assert read(",y\n0,5\n1,7\n").columns == ["column_1", "y"]
    assert read(",,,y\n0,1,2,5\n1,3,4,7\n").columns == ["column_1", "column_2", "column_3", "y"]


def test_row_names_from_r(read):
    assert read('"a","b"\n"1",5,6\n"2",7,8\n').row(1, named=True) == {"column_1": 2, "a": 7, "b": 8}


def test_a_named_empty_column_stays(read):
    assert read("a,b,c\n1,,2\n3,,4\n")["b"].to_list() == [None, None]


def test_a_table_of_words_keeps_its_first_row_as_names(read):
    assert read("Survey\n\nq1,q2,q3\nyes,no,no\nno,no,yes\n").shape == (2, 3)
    assert read("q1,q2,q3\nyes,,\nno,no,yes\nno,yes,no\n").shape == (3, 3)


def test_a_first_row_of_words_in_a_column_of_numbers_is_not_taken_for_names(read):
    with pytest.raises(InputError, match="row 0: 'unknown'"):
        read("name,age,weight\nann,unknown,unknown\nbob,3,4\ncy,5,6\ndi,7,8\n")


def test_a_missing_header_is_not_guessed(read):
    with pytest.raises(InputError, match=r"looks like data.*header_row=0"):
        read("5.1,3.5,setosa\n4.9,3.0,setosa\n")
    assert read("5.1,3.5,setosa\n4.9,3.0,setosa\n", header_row=0).shape == (2, 3)
    assert read("4.7,3.2\n", read.reading).columns == ["column_1", "column_2"]
    assert read("x\nx\n7,3\n1,2\n", header_row=3).to_dict(as_series=False) == {"7": [1], "3": [2]}


@pytest.mark.parametrize("header", ["country,2019,2020", "0,1,2"])
def test_years_and_positions_may_be_names(read, header):
    assert read(f"{header}\n7,1.5,2.5\n4,3.5,4.5\n").columns == header.split(",")


def test_rows_of_units_and_totals_are_left_out_with_a_notice(read):
    assert read(CLEAN.replace("ann", ",m2,[EUR]\nann")).rows() == ROWS
    assert "row of units" in read.notices
    assert read(CLEAN + "Total,6,10.5\n").rows() == ROWS
    assert "totals" in read.notices
    assert read(CLEAN + "Total,9,1.5\n").height == 4  # an oil company, for all that anyone knows
    assert "read as data" in read.notices


@pytest.mark.parametrize("row", ["di,4", "di,4,5,5", "di,Jr,4,", "the end"])
def test_a_ragged_row_is_named(read, row):
    with pytest.raises(InputError, match=r"Line 5 \(row 3\).*ragged.*ragged='skip'"):
        read(f"{CLEAN}{row}\ned,5,6.5\n")
    assert read(f"{CLEAN}{row}\ned,5,6.5\n", ragged="skip").rows() == [*ROWS, ("ed", 5, 6.5)]
    assert "line 5" in read.notices


def test_a_short_row_is_found_among_quoted_separators_and_late_in_a_file(read, small_blocks):
    text = "a,b,c\n" + '"x,\ny",1,\n' * 300 + "z,1\n"
    with pytest.raises(InputError, match=r"Line 602 \(row 300\)"):
        read(text)
    assert read(text, ragged="fill").row(-1) == ("z", 1, None)


def test_unquoted_decimal_commas_are_ragged(read):
    with pytest.raises(InputError, match="ragged"):
        read("name,price\nann,2,5\nbob,3,5\ncy,4,5\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n \n,,\n", "is empty"),
        (b"a,b\n", "no rows"),
        (b'[{"a": 1}, {"a": 2}]', "JSON"),
        (b"% a note\n" * 300 + b"@relation r\n@attribute a real\n@data\n1\n", "ARFF"),
        (b"<!DOCTYPE html>\n<p>Not found</p>", "HTML"),
        (bytes(range(128)) * 2 + bytes(50), "not a table"),
        (CLEAN.encode("utf-16-le"), "encoding"),
        (b"PAR1\x15\x00 cut short", "Parquet"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"\xfd7zXZ\x00", "xz"),
    ],
)
def test_what_is_not_a_table_is_called_what_it_is(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_paths(tmp_path):
    path = tmp_path / "prices [copy] *.CSV"
    path.write_text(CLEAN)
    assert gf.read_table(path).rows() == ROWS
    with pytest.raises(InputError, match=r"no file .*Did you mean 'prices \[copy\]"):
        gf.read_table(tmp_path / "price [copy] *.CSV")
    with pytest.raises(InputError, match="folder without Parquet"):
        gf.read_table(tmp_path)


@pytest.mark.parametrize(
    "option",
    [
        {"sep": ";;"},
        {"sep": [","]},
        {"decimal": "x"},
        {"date_order": "dd"},
        {"encoding": "hex"},
        {"header_row": -1},
        {"categorical": "nme"},
    ],
)
def test_a_bad_option_is_named(read, option):
    with pytest.raises(InputError, match=next(iter(option))):
        read(CLEAN, **option)


def test_limits(read):
    with pytest.raises(InputError, match="100,001 columns; the limit is 100,000"):
        read("a," * 100_000 + "a\n" + "1," * 100_000 + "1\n")
    for quote in ("", '"'):
        with pytest.raises(InputError, match="longer than the limit of 1 MiB"):
            read(f"a,b\n1,x\n2,{quote}{'y' * (2**20 + 1)}{quote}\n")


@pytest.mark.parametrize("name", ["*", "^a.*$"])
@pytest.mark.parametrize(
    "cells", [["1.5", "NA", "3"], ["x", "y ", "x"], ["$1", "$2", "$3"], ["2024-01-31"] * 3]
)
def test_a_name_is_never_a_pattern(read, name, cells):
    body = "".join(f"{cell},{row}\n" for row, cell in enumerate(cells)) + ",3\n"
    assert read(f"{name},ab\n{body}").rows() == read(f"plain,ab\n{body}").rows()
    assert read(f"{name},ab\n{body}").columns == [name, "ab"]


def test_comments_above_a_table_without_names_are_skipped(read):
    content = "# made at night, twice\n#\n" + CLEAN.split("\n", 1)[1]
    assert read(content, header_row=0).rows() == ROWS
    assert read(content, read.reading).rows() == ROWS


def test_rows_that_begin_with_a_hash_are_no_comments(read):
    assert read("#,size\n" + "#1,2\n" * 50 + "x,3\n").shape == (51, 2)


def test_a_long_preface_names_the_flag_that_skips_it(read):
    with pytest.raises(InputError, match="header_row=46 "):
        read("Some words\n" * 45 + CLEAN + "dan,4,5.5\n" * 100)
    for n_lines in (45, 300):
        assert read("Some words\n" * n_lines + CLEAN, header_row=n_lines + 1).rows() == ROWS


def test_a_tab_in_quotes_stays_among_spaces(read):
    assert read('a b\n1\t "x\ty"\n', sep="space").rows() == [(1, "x\ty")]


def test_one_column_with_decimal_commas_may_have_gaps(read):
    assert read("x\n1,5\nNA\n2,25\n")["x"].to_list() == [1.5, None, 2.25]
