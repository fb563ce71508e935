"""Any table, written in any dialect, reads back; and no damage to a file ends in anything but a refusal."""

import csv
import datetime
import gzip
import io
import os
import random

import polars as pl
import pytest
import xlsxwriter

from glassfit.runtime.errors import InputError, collecting_warnings
from glassfit.tables.read import read_batches

ROUNDS = int(os.environ.get("GLASSFIT_FUZZ", 1))
LABELS = [
    "plain",
    "two words",
    "a,b",
    "a;b",
    "a\tb",
    'say "hi"',
    "two\nlines",
    "Größe",
    "None",
    "=1+1",
    "x|y",
]
DATE_FORMS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d"]


def random_table(rng):
    """Its first row leaves no doubt about the decimal mark or the order of a date."""
    n_rows = rng.choice([3, 8, 40])
    day = datetime.date(2024, 1, 31)
    kinds = {
        "amount": (1234.5, lambda: round(rng.gauss(0, 1) * 10 ** rng.randint(0, 6), rng.randint(0, 4))),
        "count": (12, lambda: rng.randint(-99_999, 9_999_999)),
        "day": (day, lambda: day + datetime.timedelta(rng.randint(-9000, 900))),
        "flag": (True, lambda: rng.random() < 0.5),
        "label": ("plain", lambda: rng.choice(LABELS)),
        "zip code": ("01234", lambda: f"{rng.randint(0, 99_999):05}"),
    }
    names = ["amount", *rng.sample(list(kinds)[1:], rng.randint(1, 5))]
    rng.shuffle(names)
    columns = {}
    for name in names:
        first, draw = kinds[name]
        gaps = 0 if name == "amount" else rng.choice([0, 0.2])
        columns[name] = [first, *(None if rng.random() < gaps else draw() for _ in range(n_rows - 1))]
    return pl.DataFrame(columns)


def in_random_dialect(table, rng):
    point, group = rng.choice([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0"), (".", "'")])
    date_form, gap, pad = (
        rng.choice(DATE_FORMS),
        rng.choice(["", "NA", "#N/A", "-"]),
        rng.choice(["", "", " "]),
    )

    def written(cell, dtype):
        if cell is None:
            return "" if dtype == pl.String else gap
        if dtype.is_numeric():
            return f"{cell:,}".translate({ord(","): group, ord("."): point})
        return cell.strftime(date_form) if dtype == pl.Date else str(cell)

    rows = [
        table.columns,
        *([pad + written(*pair) for pair in zip(row, table.dtypes, strict=True)] for row in table.rows()),
    ]
    if rng.random() < 0.3:
        rows.insert(rng.randint(1, len(rows)), rng.choice([[], [""] * table.width]))
    if rng.random() < 0.3:
        rows[:0] = rng.choice([[["Orders"], []], [["Orders", *[""] * (table.width - 1)]]])
    if rng.random() < 0.2:
        rows = [[*row, ""] for row in rows]
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=rng.choice(",;\t|"), quoting=quoting, lineterminator="\n").writerows(rows)
    ended = text.getvalue().replace("\n", rng.choice(["\n", "\r\n", "\r"]))
    content = ended.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return gzip.compress(content) if rng.random() < 0.2 else content


@pytest.mark.parametrize("seed", range(30 * ROUNDS))
def test_any_dialect_reads_back(read, request, seed):
    rng = random.Random(seed)
    if seed % 2:
        request.getfixturevalue("small_blocks")
    table = random_table(rng)
    frame = read(in_random_dialect(table, rng))
    assert (frame.schema, frame.rows()) == (table.schema, table.rows())
    known = read.reading
    assert read.file(read.path, known).equals(table)

    read.path.write_bytes(in_random_dialect(table, rng))
    with collecting_warnings():
        assert pl.concat(read_batches(read.path, known=known)).rows() == table.rows()


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 2, 8])):
        at = rng.randrange(len(content) + 1)
        piece = rng.choice(
            [b"", b'"', b",", b";", b"\n", b"\r", b"\0", b"-", b"e999", b"%", b"9" * 30, rng.randbytes(2)]
        )
        content[at : at + rng.choice([0, 1, 1, 20, 10**6 * (rng.random() < 0.2)])] = piece
    return bytes(content)


def saved_as(kind, table, rng):
    if kind == "text":
        return in_random_dialect(table, rng)
    file = io.BytesIO()
    if kind == "parquet":
        table.write_parquet(file, compression=rng.choice(["zstd", "uncompressed"]))
    else:
        with xlsxwriter.Workbook(file) as book:
            table.write_excel(book)
    return file.getvalue()


@pytest.mark.parametrize(("kind", "n_files"), [("text", 80), ("parquet", 30), ("workbook", 10)])
def test_a_damaged_file_is_read_or_refused(read, kind, n_files):
    outcomes = set()
    for seed in range(n_files * ROUNDS):
        rng = random.Random(seed)
        content = saved_as(kind, random_table(rng), rng)
        known = None
        if seed % 3 == 0:
            read(content)
            known = read.reading
        try:
            outcomes.add(read(damaged(content, rng), known).height > 0)
        except InputError as error:
            outcomes.add("refused" if "\n" not in str(error) else f"seed {seed}: {error}")
    assert "refused" in outcomes
    assert outcomes <= {"refused", True}
