"""Delimited text as a grid. Polars splits the blocks up to the first irregular one, then `csv` does."""

import codecs
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import polars as pl

from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import keyword
from glassfit.runtime.limits import require_memory
from glassfit.tables.options import SEPARATOR_NAMES, ReadOptions
from glassfit.tables.reader.cells.spelling import shown
from glassfit.tables.reader.files.chunks import count, split, whole_rows
from glassfit.tables.reader.files.grid import Grid, without_empty_rows
from glassfit.tables.reader.files.layout import HEAD_ROWS, Row, find_layout
from glassfit.tables.reader.files.records import read_line, records
from glassfit.tables.reader.files.separator import NO_SEPARATOR, declared_separator, find_separator
from glassfit.tables.reader.files.source import LEGACY_ENCODINGS, UNICODE_ENCODINGS, InputFile
from glassfit.tables.record import ReadContext, Reading

FIRST_BLOCK, BLOCK = 2**21, 2**24  # bytes
_HEAD = 2**21
_CELLS_A_BLOCK = 2**19  # where each is a Python string
_COMMENT = re.compile(r"[#%][#% \n]|\s*$")  # not "#1" or "#ff0000", which may be data
_COMMENTS_KEPT = 5  # the last ones, since the names may be among them
_OTHER_FORMATS = {
    "JSON": r'\s*(\{\s*"|\[\s*[\[{]\s*["\d])',
    "HTML or XML": r"(?i)\s*<(!doctype|html|\?xml|table)",
    "a pointer to a file in Git LFS": "version https://git-lfs",
    "ARFF": r"(?i)(?:%.*\n|\s)*+@relation\s",
}
_BINARY = r"%PDF-|[^\n]*[\x00-\x08]|(?:[^\x01-\x08]*+[\x01-\x08]){6}"


class Delimited(Grid):
    separator: str
    encoding: str

    def __init__(self, source: InputFile, context: ReadContext) -> None:
        options, known = context.options, context.known
        self._source, self._ragged, self._notices = source, options.ragged, context.notices
        self.encoding = options.encoding or _encoding(source, known, context.notices)
        lines = self._head(HEAD_ROWS + (options.header_row or 0))
        if declared := declared_separator(lines[0]):
            lines[0] = "\n"
        n_skipped = max(bool(declared), _comments_to_skip(lines, options, known))
        lines[:n_skipped] = ["\n"] * n_skipped
        sep_before = known.options.sep if known else None
        from_header = lines[(options.header_row or 1) - 1 :]
        self.separator = options.sep or declared or find_separator(from_header, sep_before)
        rows = [
            row._replace(cells=[cell.strip() for cell in row.cells])
            for row in records(lines, self.separator, checked=False)
        ]
        layout = find_layout(rows, source.name, context)
        self._lines_above = max(layout.lines_above, n_skipped)
        list(records(lines[: self._lines_above], self.separator))  # refuses a quote left open in the header
        body = [row for row in rows if row.line > self._lines_above]
        if _has_row_names(body, lines, len(layout.header)):
            layout = layout._replace(header=["", *layout.header])
        named = [at for at, name in enumerate(layout.header, 1) if name]
        self._n_named = max(named, default=len(layout.header))
        self._width = _full_width(body, len(layout.header))
        super().__init__(layout, context, self._description())

    def _description(self) -> str:
        names = {separator: f"{name}-separated" for name, separator in SEPARATOR_NAMES.items()}
        kind = (names | {NO_SEPARATOR: "one column of"}).get(self.separator, f"{self.separator!r}-separated")
        return f"{kind} text in {self.encoding.replace('_', '-')}"

    def _head(self, n_lines: int) -> list[str]:
        lines: list[str] = []
        size, in_comments = 0, True
        with self._source.text(self.encoding) as text:
            for line in iter(lambda: read_line(text), ""):
                lines.append(line if lines else line.removeprefix("\ufeff"))
                size += len(line)
                in_comments = in_comments and bool(_COMMENT.match(lines[-1]))
                n_lines -= not (in_comments or line.isspace())
                if not n_lines or (size > _HEAD and len(lines) > 3):
                    break
            is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
            self._is_plain_utf8 = is_utf8 and text.newlines in ("\n", "\r\n")
        _refuse_other_formats(lines, self._source.name)
        return lines or [""]

    def blocks(self, floats: Collection[str]) -> Iterator[tuple[pl.DataFrame, bool]]:
        with self._source.utf8(self.encoding, self._is_plain_utf8) as stream:
            for _ in range(self._lines_above):
                read_line(stream)
            n_lines, n_rows = self._lines_above, 0
            size = BLOCK * min(4, 1 + self._width // 100)  # each column of each block has a fixed cost
            chunk = whole_rows(stream, FIRST_BLOCK).removeprefix(codecs.BOM_UTF8)
            while (block := split(chunk, self.separator, self.names, self._width, floats)) is not None:
                n_lines += count(chunk, "\n") if b'"' in chunk else block.height
                block, chunk = without_empty_rows(block), whole_rows(stream, size)
                yield block, not chunk
                n_rows += block.height
                if not chunk:
                    return
            chunks = itertools.chain([chunk], iter(lambda: whole_rows(stream, FIRST_BLOCK), b""))
            lines = (line for part in chunks for line in io.StringIO(part.decode(), newline=None))
            yield from self._slow_blocks(records(lines, self.separator, n_lines), n_rows)

    def _slow_blocks(self, rows: Iterable[Row], n_rows: int) -> Iterator[tuple[pl.DataFrame, bool]]:
        whole = self._regular_rows(rows, n_rows)
        schema = dict.fromkeys(self.names, pl.String)
        size = max(64, _CELLS_A_BLOCK // len(schema))
        while True:
            require_memory(200 * _CELLS_A_BLOCK, "Reading the table")
            cells = list(itertools.islice(whole, size))
            block = pl.DataFrame(cells, schema, orient="row")
            yield block.select(pl.all().replace("", None)), len(cells) < size
            if len(cells) < size:
                return

    def _regular_rows(self, rows: Iterable[Row], n_rows: int) -> Iterator[list[str]]:
        """The rows at the header's width. A ragged one is an error, unless `ragged` says what to do."""
        n_columns, ragged = len(self.names), []
        for row in rows:
            cells = row.cells
            is_long = len(cells) > self._width or any(map(str.strip, cells[n_columns:]))
            if is_long or len(cells) < self._n_named:
                if self._ragged is None or (is_long and self._ragged == "fill"):
                    raise self._ragged_error(row, n_rows, is_long)
                ragged.append(row.line)
                if self._ragged == "skip":
                    continue
            n_rows += 1
            yield cells if len(cells) == n_columns else (cells + [""] * n_columns)[:n_columns]
        if ragged:
            fate = "left out" if self._ragged == "skip" else "filled with missing values"
            self._notices.append(
                f"Rows of the wrong length are {fate}: {len(ragged):,}, the first on line {ragged[0]}."
            )

    def _ragged_error(self, row: Row, n_rows: int, is_long: bool) -> InputError:
        remedy = (
            f"Put quotes around a cell that holds {self.separator!r}"
            if is_long
            else f"Pass {keyword('ragged', 'fill')} if its last cells are missing values"
        )
        if len(row.cells) > 2 * len(self.names):  # the header may have been a line of a long preface
            remedy += f", or pass {keyword('header_row', row.line)} if this line has the names"
        return InputError(
            f"Line {row.line} (row {n_rows}) of {self._source.name} is ragged: it has {len(row.cells):,} "
            f"cell{'s' * (len(row.cells) > 1)} and the header {len(self.names):,}: "
            f"{shown(self.separator.join(row.cells))}. "
            f"{remedy}, or pass {keyword('ragged', 'skip')} to leave such rows out."
        )


def _refuse_other_formats(lines: list[str], name: str) -> None:
    head, refusal = "".join(lines), "not a table in CSV, TSV, Parquet or Excel."
    for kind, pattern in _OTHER_FORMATS.items():
        if re.match(pattern, head):
            raise InputError(f"{name} is {kind}, {refusal}")
    if re.match(_BINARY, "".join(lines[:3])[:400]):
        raise InputError(f"{name} is binary data, {refusal} If it is text, pass {keyword('encoding')}.")


def _encoding(source: InputFile, known: Reading | None, notices: list[str]) -> str:
    before = known.encoding if known and known.encoding not in UNICODE_ENCODINGS else None
    encoding = source.find_encoding([before] if before else LEGACY_ENCODINGS)
    if encoding not in UNICODE_ENCODINGS and not before:
        notices.append(
            f"{source.name} is not UTF-8, and is read as {encoding}. "
            f"If its names or labels look wrong, pass {keyword('encoding')}, such as cp1251 or gbk."
        )
    return encoding


def _comments_to_skip(lines: list[str], options: ReadOptions, known: Reading | None) -> int:
    """How many of the first lines are comments that should have no say in the separator or the header."""
    if options.header_row:
        return 0
    opening = list(itertools.takewhile(_COMMENT.match, lines))
    if len(opening) == len(lines):
        return 0
    if options.header_row == 0 or (known and known.options.header_row == 0):
        return len(opening)
    comments = [at for at, line in enumerate(opening) if line.strip()]
    return comments[-_COMMENTS_KEPT] if len(comments) > _COMMENTS_KEPT else 0


def _has_row_names(body: list[Row], lines: list[str], n_names: int) -> bool:
    """R's `write.table` begins each row with its number in quotes, and gives that column no name."""
    is_numbered = all(
        len(row.cells) == n_names + 1 and re.match(f'"{number}"', lines[row.line - 1])
        for number, row in enumerate(body[:10], 1)
    )
    return is_numbered and any(row.cells[-1] for row in body)


def _full_width(body: list[Row], n_names: int) -> int:
    """The cells in a row: more than the names if each row, but not the header, ends in a separator."""
    width = max([n_names, *(width for width, _ in Counter(len(row.cells) for row in body).most_common(1))])
    is_spare = not any(any(row.cells[n_names:]) for row in body if len(row.cells) == width)
    return width if is_spare else n_names
