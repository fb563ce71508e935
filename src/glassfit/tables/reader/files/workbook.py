"""A sheet of a workbook as a grid, with every digit of its numbers and the text of its error cells."""

import html
import io
import itertools
import re
import zipfile
from collections.abc import Collection, Iterator

import fastexcel
import polars as pl

from glassfit.runtime import limits
from glassfit.runtime.errors import InputError, listing, suggestion
from glassfit.runtime.keywords import keyword
from glassfit.tables.names import folded
from glassfit.tables.reader.files.grid import Grid, without_empty_rows
from glassfit.tables.reader.files.layout import HEAD_ROWS, Row, find_layout
from glassfit.tables.reader.files.source import InputFile
from glassfit.tables.record import ReadContext

_BYTES_A_CELL = 120
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d+)"[^>/]*>')
_ERROR_CELL = re.compile(rb'(?s)c r="([A-Z]{1,3})(\d+)"[^>/]* t="e"[^>/]*>.*?<(?:\w+:)?v>([^<]*)')


class Workbook(Grid):
    def __init__(self, source: InputFile, context: ReadContext) -> None:
        options = context.options
        content = source.stream().read()
        with source.parser_errors("damaged, locked by a password, or not a workbook"):
            errors = _scan(content, source.name) if content.startswith(b"PK") else {}
            book = fastexcel.read_excel(content)
            sheet = _named_sheet(book, options.sheet) or _likeliest_sheet(book, source.name, context)
            cells, floats = _cells(book, sheet, errors.get(sheet, []))
        rows = _head(cells, HEAD_ROWS + (options.header_row or 0))
        layout = find_layout(rows, f"Sheet {sheet!r} of {source.name}", context)
        super().__init__(layout, context, f"sheet {sheet!r} of a workbook")
        cells.columns = self.names
        self._block = without_empty_rows(cells[layout.lines_above :])
        has_floats = (is_float[layout.lines_above :].any() for is_float in floats)
        self.stored_floats = list(itertools.compress(self.names, has_floats))

    def blocks(self, floats: Collection[str]) -> Iterator[tuple[pl.DataFrame, bool]]:
        yield self._block, True


def _scan(content: bytes, name: str) -> dict[str, list[tuple[int, int, str]]]:
    """Check the sizes, as the parser lays a sheet out in full, and find the error cells, which it blanks."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = archive.namelist()
        if "content.xml" not in parts and not any(part.startswith("xl/") for part in parts):
            raise InputError(
                f"{name} is a ZIP archive of {listing(parts, most=3)}. Unpack it, and pass the table."
            )
        size = sum(entry.file_size for entry in archive.infolist())
        if size > limits.MAX_UNPACKED_BYTES:
            raise InputError(
                f"{name} unpacks to {limits.size_text(size)}; "
                f"the limit is {limits.size_text(limits.MAX_UNPACKED_BYTES)}."
            )
        limits.require_memory(4 * size, f"The workbook {name}", "Save the sheet as CSV.")
        errors = {}
        for sheet, part in _sheet_parts(archive).items():
            xml = archive.read(part)
            _check_extent(xml, sheet)
            found = _ERROR_CELL.findall(xml) if b't="e"' in xml else []
            errors[sheet] = [
                (int(row) - 1, _column_number(letters), text.decode()) for letters, row, text in found
            ]
        return errors


def _sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    def elements(part: str, tag: str) -> list[dict[str, str]]:
        found = re.findall(rf"<(?:\w+:)?{tag} ([^>]*)>", archive.read(part).decode())
        return [dict(re.findall(r'(\w+)="([^"]*)"', attributes)) for attributes in found]

    if "xl/workbook.xml" not in archive.namelist():
        return {}
    targets = {link["Id"]: link["Target"] for link in elements("xl/_rels/workbook.xml.rels", "Relationship")}
    return {
        html.unescape(sheet["name"]): "xl/" + targets[sheet["id"]].removeprefix("/").removeprefix("xl/")
        for sheet in elements("xl/workbook.xml", "sheet")
        if sheet.get("id") in targets
    }


def _check_extent(xml: bytes, sheet: str) -> None:
    columns, n_rows = set(), 0
    for cell in _FILLED_CELL.finditer(xml):
        columns.add(cell[1])
        n_rows = max(n_rows, int(cell[2]))
    n_columns = max(map(_column_number, columns), default=0) + 1
    what = f"Sheet {sheet!r}, which reaches to row {n_rows:,} and column {n_columns:,},"
    limits.require_memory(
        _BYTES_A_CELL * n_rows * n_columns, what, "Delete any stray cell far from the table."
    )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters))) - 1


def _named_sheet(book: fastexcel.ExcelReader, given: str | int | None) -> str | None:
    if given is None:
        return None
    sheets = book.sheet_names
    by_number = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
    sheet = (by_number | {folded(sheet): sheet for sheet in sheets}).get(folded(str(given)))
    if sheet is None:
        hint = suggestion(str(given), sheets)
        raise InputError(f"{keyword('sheet', given, quoted=True)} is not in the workbook. {hint}")
    return sheet


def _likeliest_sheet(book: fastexcel.ExcelReader, source: str, context: ReadContext) -> str:
    """The first that holds a table; for scoring, the one with the training columns."""
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    wanted, known = set(map(folded, context.trained)), context.known
    chosen_before = known and known.options.sheet is not None and folded(str(known.options.sheet))
    ranks = {}
    for number, name in enumerate(book.sheet_names, 1):
        sheet = book.load_sheet(name, header_row=None, n_rows=40, dtypes="string")
        cells = [cell for row in sheet.to_polars().rows() for cell in row if cell]
        is_table = sheet.width > 1 and sheet.height > 1 and sheet.visible == "visible"
        n_known = len(wanted.intersection(map(folded, cells)))
        ranks[name] = (n_known, chosen_before in (folded(name), str(number)), is_table, len(cells))
    # Notes and summaries are far smaller than the data, even in their first rows.
    best = max(ranks.values())
    sheets = [name for name, rank in ranks.items() if rank[:3] == best[:3] and 4 * rank[3] >= best[3]]
    others = [name for name, rank in ranks.items() if name != sheets[0] and rank[2] and rank[:2] == best[:2]]
    if others:
        remedy = f"Pass {keyword('sheet')} for {listing(others)}."
        context.notices.append(f"Sheet {sheets[0]!r} of {source} is read. {remedy}")
    return sheets[0]


def _cells(
    book: fastexcel.ExcelReader, sheet: str, errors: list[tuple[int, int, str]]
) -> tuple[pl.DataFrame, list[pl.Series]]:
    """The sheet as text, and which cells are stored as floats.

    fastexcel's text has only nine decimals, and its floats include text that looks like a number.
    Its booleans tell the two apart: text has none.
    """
    loaded = [
        book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind)
        for kind in ("string", "float", "boolean")
    ]
    texts, numbers, truths = (part.to_polars() for part in loaded)
    columns, floats = {}, []
    for info, text, number, truth in zip(loaded[0].selected_columns, texts, numbers, truths, strict=True):
        is_boolean = text.is_in(["true", "false"]).fill_null(False)
        is_number = truth.is_not_null() & number.is_not_null() & ~is_boolean
        digits = number.cast(pl.String).str.strip_suffix(".0")
        text = text.str.replace(r"^1899-12-3[01] (\d\d:\d\d:\d\d)", "$1")  # a time without a day
        text = text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
        text = text.str.replace_all(r"\r\n?", "\n")
        columns[info.absolute_index] = digits.zip_with(is_number, text).alias(str(info.index))
        floats.append(is_number & digits.str.contains(".", literal=True))
    for row, column, error in errors:
        if column in columns and row < len(columns[column]):
            columns[column][row] = error
    return pl.DataFrame(list(columns.values())), floats


def _head(cells: pl.DataFrame, n_rows: int) -> list[Row]:
    if not cells.width:
        return []
    filled = cells.with_row_index("line", 1).filter(pl.any_horizontal(pl.exclude("line").is_not_null()))
    head = filled.head(n_rows).rows()
    rows = (Row(line, line, [(cell or "").strip() for cell in row]) for line, *row in head)
    return [row for row in rows if row.n_filled]
