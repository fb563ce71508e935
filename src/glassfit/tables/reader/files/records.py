"""Delimited text record by record: slower than Polars, but it knows each row's line and length."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO, AnyStr

from glassfit.runtime.errors import InputError
from glassfit.runtime.limits import MAX_CELL_BYTES, MAX_ROW_BYTES, size_text
from glassfit.tables.reader.cells.spelling import shown
from glassfit.tables.reader.files.layout import Row


def read_line(text: IO[AnyStr]) -> AnyStr:
    line = text.readline(MAX_ROW_BYTES)
    if len(line) == MAX_ROW_BYTES:
        raise InputError(f"A line of the table is longer than the limit of {size_text(MAX_ROW_BYTES)}.")
    return line


def records(
    lines: Iterable[str], separator: str, lines_above: int = 0, checked: bool = True
) -> Iterator[Row]:
    """The rows that are not empty, untrimmed. Unless `checked`, a quote left open is not an error."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_BYTES))
    if separator == " ":
        lines = (_without_tabs(line).strip(" \n") + "\n" for line in lines)
    lines, again = itertools.tee(lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            line, raw = lines_above + done + 1, list(itertools.islice(again, reader.line_num - done))
            done = reader.line_num
            if checked and (len(raw) > 1 or (cells and cells[-1].endswith("\n"))):
                _check_quotes(raw, separator, line)
            if any(map(str.strip, cells)):
                yield Row(line, lines_above + done, cells)
    except csv.Error as error:
        if checked:
            raise InputError(
                f"Line {lines_above + done + 1} has a cell longer than the limit of "
                f"{size_text(MAX_CELL_BYTES)}. A quote may have been left open."
            ) from error


def _without_tabs(line: str) -> str:
    """Outside quotes, a tab aligns columns as spaces do."""
    return re.sub(r'("[^"]*")|\t', lambda found: found[1] or " ", line) if "\t" in line else line


def _check_quotes(raw: list[str], separator: str, line: int) -> None:
    """A cell may span lines only between a proper pair of quotes; otherwise it has swallowed other rows."""
    closing = re.compile(f'" +(?={re.escape(separator)}|$)' if separator != " " else "(?!)")
    lines = (closing.sub('"', part) for part in raw)
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(
            f"Line {line} opens a quote that is not closed where a cell ends: {shown(raw[0].strip())}. "
            f"Close it, or remove it."
        ) from error
