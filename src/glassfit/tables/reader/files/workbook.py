"""A sheet of a workbook as a grid, with every digit of its numbers and the text of its error cells.

calamine reads every format quickly, with its merged cells and its date system. It gives a blank for an
error and for a formula without a result, so openpyxl reads a sheet again where it may hold either.
"""

import datetime
import io
import itertools
import warnings
import zipfile
from collections.abc import Collection, Iterator
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from glassfit.runtime import limits
from glassfit.runtime.errors import InputError, listing, suggestion
from glassfit.runtime.keywords import keyword
from glassfit.tables.names import folded
from glassfit.tables.reader.files.grid import Grid, without_empty_rows
from glassfit.tables.reader.files.layout import HEAD_ROWS, Row, find_layout
from glassfit.tables.reader.files.source import InputFile
from glassfit.tables.record import ReadContext

_BYTES_A_CELL = 120
_PREVIEW_ROWS = 40
_STRAY_CELL = "Delete any stray cell far from the table."
_RECALCULATE = "Open the workbook in a spreadsheet program, recalculate it, and save it."


class Workbook(Grid):
    def __init__(self, source: InputFile, context: ReadContext) -> None:
        content, options = source.stream().read(), context.options
        with source.parser_errors("damaged, locked by a password, or not a workbook"):
            has_errors, has_formulas = _survey_archive(content, source.name)
            book = CalamineWorkbook.from_filelike(io.BytesIO(content))
            name = _named_sheet(book, options.sheet) or _likeliest_sheet(book, source.name, context)
            sheet = _load(book, name)
            rows = sheet.to_python(skip_empty_area=False)
            formulas = _formulas(content, name, rows) if has_formulas else []
            lacks_results = any(rows[row][column] == "" for row, column in formulas)
            computed_blanks = _restore_errors(content, name, rows) if has_errors or lacks_results else set()
        left = sheet.start[1] if sheet.start else 0
        head = _head(rows, left, HEAD_ROWS + (options.header_row or 0))
        layout = find_layout(head, f"Sheet {name!r} of {source.name}", context)
        super().__init__(layout, context, f"sheet {name!r} of a workbook")
        self._name_at, self._top = dict(enumerate(self.names, left)), layout.lines_above
        self._check_formulas(rows, [at for at in formulas if at not in computed_blanks], context.notices)
        self._fill_merged(rows, sheet, context.notices)
        columns = {name: [row[at] for row in rows[self._top :]] for at, name in self._name_at.items()}
        self.stored_floats = [name for name, cells in columns.items() if any(map(_is_fraction, cells))]
        texts = {name: pl.Series(list(map(_text, cells)), dtype=pl.String) for name, cells in columns.items()}
        self._block = without_empty_rows(pl.DataFrame(texts))

    def blocks(self, floats: Collection[str]) -> Iterator[tuple[pl.DataFrame, bool]]:
        yield self._block, True

    def _check_formulas(
        self, rows: list[list[Any]], formulas: list[tuple[int, int]], notices: list[str]
    ) -> None:
        """A library that writes a formula leaves no result for it, or else 0."""
        results: dict[str, dict[int, Any]] = {}
        for row, column in formulas:
            if row >= self._top and column in self._name_at:
                results.setdefault(self._name_at[column], {})[row] = rows[row][column]
        self.faults = {
            name: f"Column {name!r} has a formula that was never computed, on line {lines[0]}. {_RECALCULATE}"
            for name, cells in results.items()
            if (lines := [row + 1 for row, cell in cells.items() if cell == ""])
        }
        if zeros := [name for name, cells in results.items() if set(map(_text, cells.values())) == {"0"}]:
            notices.append(
                f"Every formula in {listing(zeros)} holds 0, as one does that was never computed. "
                f"{_RECALCULATE}"
            )

    def _fill_merged(self, rows: list[list[Any]], sheet: CalamineSheet, notices: list[str]) -> None:
        """A merged cell is stored in its first row and column only."""
        down, across = {}, {}
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
            if self._top <= top < len(rows) and left in self._name_at and rows[top][left] != "":
                for row in rows[top + 1 : bottom + 1]:
                    row[left] = rows[top][left]
                    down[self._name_at[left]] = True
                if right > left:
                    across[self._name_at[left]] = True
        if down:
            notices.append(f"Cells merged down several rows count in each of them, in {listing(down)}.")
        if across:
            notices.append(f"Cells merged across several columns count only in the first: {listing(across)}.")


def _survey_archive(content: bytes, name: str) -> tuple[bool, bool]:
    """Check the unpacked size. Returns whether any .xlsx sheet may hold errors, and whether formulas."""
    if not content.startswith(b"PK"):
        return False, False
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
        sheets = [archive.read(part) for part in parts if "worksheets/" in part and part.endswith(".xml")]
    return any(b't="e"' in xml for xml in sheets), any(b"/f>" in xml or b":f>" in xml for xml in sheets)


def _load(book: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        sheet = book.get_sheet_by_name(name)
    except CalamineError as error:
        if "limit exceeded" not in str(error):
            raise
        raise InputError(f"Sheet {name!r} is too large ({error}). {_STRAY_CELL}") from error
    n_rows, n_columns = (last + 1 for last in sheet.end or (0, 0))
    what = f"Sheet {name!r}, which reaches to row {n_rows:,} and column {n_columns:,},"
    limits.require_memory(_BYTES_A_CELL * n_rows * n_columns, what, _STRAY_CELL)
    return sheet


def _stored_cells(content: bytes, name: str, rows: list[list[Any]], results: bool) -> Iterator[Any]:
    """openpyxl's cells over the area of `rows`, holding formulas or else their `results`."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it would not save
        book = openpyxl.load_workbook(io.BytesIO(content), True, data_only=results, keep_links=False)
        for row in book[name].iter_rows(1, len(rows), 1, len(rows[0])) if rows else ():
            yield from row


def _formulas(content: bytes, name: str, rows: list[list[Any]]) -> list[tuple[int, int]]:
    cells = _stored_cells(content, name, rows, results=False)
    return [(cell.row - 1, cell.column - 1) for cell in cells if cell.data_type == "f"]


def _restore_errors(content: bytes, name: str, rows: list[list[Any]]) -> set[tuple[int, int]]:
    """Put each error's text into `rows`. Returns the formulas whose result is empty text."""
    computed_blanks = set()
    for cell in _stored_cells(content, name, rows, results=True):
        if cell.data_type == "e" and rows[cell.row - 1][cell.column - 1] == "":
            rows[cell.row - 1][cell.column - 1] = cell.value or "#VALUE!"
        elif cell.data_type == "str":
            computed_blanks.add((cell.row - 1, cell.column - 1))
    return computed_blanks


def _named_sheet(book: CalamineWorkbook, given: str | int | None) -> str | None:
    if given is None:
        return None
    sheets = book.sheet_names
    by_number = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
    sheet = (by_number | {folded(sheet): sheet for sheet in sheets}).get(folded(str(given)))
    if sheet is None:
        hint = suggestion(str(given), sheets)
        raise InputError(f"{keyword('sheet', given, quoted=True)} is not in the workbook. {hint}")
    return sheet


def _likeliest_sheet(book: CalamineWorkbook, source: str, context: ReadContext) -> str:
    """The first that holds a table; for scoring, the one with the training columns."""
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    wanted, known = set(map(folded, context.trained)), context.known
    chosen_before = known and known.options.sheet is not None and folded(str(known.options.sheet))
    ranks = {}
    for number, about in enumerate(book.sheets_metadata, 1):
        if about.typ != SheetTypeEnum.WorkSheet:
            continue
        sheet = _load(book, about.name)
        cells = [text for row in sheet.to_python(nrows=_PREVIEW_ROWS) for text in map(_text, row) if text]
        is_table = sheet.width > 1 and sheet.height > 1 and about.visible == SheetVisibleEnum.Visible
        n_known = len(wanted.intersection(map(folded, cells)))
        ranks[about.name] = (
            n_known,
            chosen_before in (folded(about.name), str(number)),
            is_table,
            len(cells),
        )
    # Notes and summaries are far smaller than the data, even in their first rows.
    best = max(ranks.values())
    sheets = [name for name, rank in ranks.items() if rank[:3] == best[:3] and 4 * rank[3] >= best[3]]
    others = [name for name, rank in ranks.items() if name != sheets[0] and rank[2] and rank[:2] == best[:2]]
    if others:
        remedy = f"Pass {keyword('sheet')} for {listing(others)}."
        context.notices.append(f"Sheet {sheets[0]!r} of {source} is read. {remedy}")
    return sheets[0]


def _is_fraction(cell: Any) -> bool:
    return type(cell) is float and not cell.is_integer()


def _text(cell: Any) -> str | None:
    """A cell as a clean CSV file would hold it."""
    match cell:
        case float():
            return repr(cell).removesuffix(".0")
        case str():
            return cell.replace("\r\n", "\n").replace("\r", "\n") or None
        case bool():
            return "true" if cell else "false"
        case datetime.timedelta():
            return f"{cell.days} days {datetime.timedelta(0, cell.seconds, cell.microseconds)}"
    return str(cell)


def _head(rows: list[list[Any]], left: int, n_rows: int) -> list[Row]:
    texts = ([(_text(cell) or "").strip() for cell in row[left:]] for row in rows)
    filled = (Row(line, line, cells) for line, cells in enumerate(texts, 1) if any(cells))
    return list(itertools.islice(filled, n_rows))
