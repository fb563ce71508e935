"""The layout of a sheet of text: which of its first rows names the columns, and where the data begins."""

import itertools
import re
from collections.abc import Collection
from typing import NamedTuple

from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.keywords import keyword
from glassfit.runtime.limits import check_columns
from glassfit.tables.names import folded
from glassfit.tables.reader.cells.numerals import MEASURE
from glassfit.tables.reader.cells.spelling import MARKS
from glassfit.tables.reader.files.subheaders import is_subheader, joined_names
from glassfit.tables.record import ReadContext

HEAD_ROWS = 200
_HEADER_REACH = 40
_COLUMNS_SAMPLED = 200
# Loose on purpose: it tells numbers, dates and truth values from names, and no more.
_VALUE = re.compile(r"(?i)[-+(\u2212]?[$€£¥]? ?[.,]?\d[-\d\s.,:/'+et]*[%€$)zkmb]?|true|false")
_UNIT = re.compile(rf"[(\[].*[)\]]|{MEASURE}|[-%$€£gmlsh]|USD|EUR|GBP|units?|years?|days?|count|text|date")
_STACKED = "with a header of several rows"
_YEAR = re.compile(r"(19|20)\d\d")


class Row(NamedTuple):
    """A row that is not empty, with its cells trimmed. `line` and `last_line` count from 1."""

    line: int
    last_line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class SheetLayout(NamedTuple):
    """`header` has a blank for each column without a name. The data follows `lines_above` lines."""

    header: list[str]
    lines_above: int
    description: tuple[str, ...] = ()


def find_layout(rows: list[Row], source: str, context: ReadContext) -> SheetLayout:
    header_row, known = context.options.header_row, context.known
    if not rows:
        raise InputError(f"{source} is empty.")
    check_columns(max(len(row.cells) for row in rows))
    shape = _BodyShape(rows)
    at = _known_header(rows, known.columns) if known and header_row is None else None
    if at is None and header_row is None and known and known.options.header_row == 0:
        header_row = 0
    if header_row == 0:
        return SheetLayout([""] * len(rows[0].cells), 0, ("without a header",))
    if header_row is not None:
        at = next((at for at, row in enumerate(rows) if row.line == header_row), None)
        if at is None:
            raise InputError(f"{keyword('header_row')} is {header_row}, but that line of {source} is empty.")
    elif at is None:
        at = shape.likeliest_header()
        if shape.is_data(at):
            raise InputError(
                f"Line {rows[at].line} of {source} looks like data, not column names: "
                f"{listing(rows[at].cells)}. Pass {keyword('header_row', 0)} if the table has no names, "
                f"or {keyword('header_row', rows[at].line)} if these are."
            )
    if header_row is None and (layout := _stacked_header(rows, at, shape, context)):
        return layout
    header, last = rows[at], rows[at]
    if at + 2 < len(rows) and shape.is_units(rows[at + 1]):
        last = rows[at + 1]
        context.notices.append(
            f"Line {last.line} is left out as a row of units: {listing(filter(None, last.cells))}."
        )
    return SheetLayout(header.cells, last.last_line, (f"with the names on line {header.line}",) if at else ())


def _stacked_header(
    rows: list[Row], at: int, shape: "_BodyShape", context: ReadContext
) -> SheetLayout | None:
    """The layout if the row at `at` is the first or the second of a header of several rows."""
    first = next((top for top in (at, at - 1) if top >= 0 and shape.continues_header(top, top + 1)), None)
    if first is None:
        return None
    last = first + 1 + shape.continues_header(first, first + 2)
    names = joined_names(rows[first].cells, rows[first + 1].cells)
    if known := context.known:  # a model keeps the names and the rows that it was fitted with
        wanted = set(map(folded, known.columns))
        n_joined, n_plain = (len(wanted.intersection(map(folded, each))) for each in (names, rows[at].cells))
        was_single = known.layout and _STACKED not in known.layout
        if n_joined < n_plain or (n_joined == n_plain and was_single and first < at):
            return None
    lines = f"Lines {rows[first].line} to {rows[last].line}"
    context.notices.append(
        f"{lines} are read as one header: {listing(filter(None, names), 3)}. "
        f"Pass {keyword('header_row', rows[at].line)} if line {rows[at].line} alone has the names."
    )
    return SheetLayout(names, rows[last].last_line, (_STACKED,))


def _known_header(rows: list[Row], names: Collection[str]) -> int | None:
    wanted = set(map(folded, names))
    matches = [len(wanted.intersection(map(folded, row.cells))) for row in rows[:_HEADER_REACH]]
    return matches.index(max(matches)) if 2 * max(matches) >= max(1, len(wanted) - 1) else None


class _BodyShape:
    """What the later rows look like: how many columns they use, and which hold numbers or dates."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows
        body = [row.cells for row in rows[len(rows) // 2 :]]
        columns = [[cell for cell in cells if cell] for cells in itertools.zip_longest(*body)]
        self._n_used = min(sum(map(bool, columns)), max(row.n_filled for row in rows))
        # The target, often last, may have the only name that is a word.
        sampled = [at for at in range(len(columns)) if at < _COLUMNS_SAMPLED or at == len(columns) - 1]
        self._value_columns = [at for at in sampled if _holds_values(columns[at])]

    def _over_values(self, row: Row) -> list[str]:
        """The row's filled cells in the columns that hold values."""
        cells = (row.cells[at] for at in self._value_columns if at < len(row.cells))
        return [cell for cell in cells if cell and cell not in MARKS]

    def _is_names(self, row: Row) -> bool:
        cells = self._over_values(row)
        return bool(cells) and not any(map(_is_value, cells))

    def _is_wide(self, row: Row) -> bool:
        """Titles and notes fill a cell or two. A header may leave the first name blank."""
        unnamed_first = len(row.cells) == self._n_used == 2 and not row.cells[0]
        return 2 * row.n_filled > self._n_used or unnamed_first

    def likeliest_header(self) -> int:
        rows = self._rows[:_HEADER_REACH]
        best = next((at for at, row in enumerate(rows) if self._is_wide(row)), 0)
        if best and self.is_data(best) and self._is_names(rows[best - 1]):
            return best - 1  # most of its names are blank
        for at in range(best + 1, min(len(rows), len(self._rows) - 1)):
            row, above = rows[at], rows[at - 1]
            if self._outranks(row, rows[best], after_blank_line=row.line > above.last_line + 1):
                best = at
            elif row.n_filled >= self._n_used and not self._is_names(row):
                break
        return best

    def _outranks(self, row: Row, best: Row, after_blank_line: bool) -> bool:
        """Whether `best` was only a note or a row of group names above the true header."""
        gain = len(set(row.cells) - {""}) - len(set(best.cells) - {""})
        if best.cells[0].startswith("# ") and (self._is_names(row) or (gain > 0 and not self._value_columns)):
            return True
        if not self._value_columns:
            return gain > 0 and after_blank_line and best.n_filled < row.n_filled
        if not self._is_names(row) or self.is_units(row):
            return False
        is_whole = row.n_filled >= self._n_used and len(self._over_values(row)) == len(self._value_columns)
        return (
            is_whole
            and (gain > 0 or after_blank_line)
            and (len(self._value_columns) > 1 or after_blank_line or len(best.cells) < len(row.cells))
        )

    def is_data(self, at: int) -> bool:
        """Whether a row holds values where the others do, and not a series such as years or wavelengths."""
        cells = self._over_values(self._rows[at])
        if not cells or not all(map(_is_value, cells)):
            return False
        below = self._over_values(self._rows[at + 1]) if at + 1 < len(self._rows) else cells
        if all(_YEAR.match(cell) for cell in cells) and not any(_YEAR.match(cell) for cell in below):
            return False
        return not (_counts_up(cells) and not _counts_up(below))

    def continues_header(self, top: int, at: int) -> bool:
        """Whether the row at `at` is one more row of the header that starts at `top`."""
        rows = self._rows
        if at + 1 >= len(rows) or rows[at].line != rows[at - 1].last_line + 1 or rows[top].n_filled < 2:
            return False
        if self.is_units(rows[at]) or any(map(_is_value, self._over_values(rows[top]))):
            return False
        if any(map(_is_value, self._over_values(rows[at]))):
            return False
        body = [row.cells for row in rows[at + 1 :]]
        return is_subheader(rows[top].cells, rows[at].cells, body, bool(self._value_columns))

    def is_units(self, row: Row) -> bool:
        cells = self._over_values(row)
        return self._is_names(row) and 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells)


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def _holds_values(cells: list[str]) -> bool:
    return 2 * sum(map(_is_value, cells)) > sum(cell not in MARKS for cell in cells)


def _counts_up(cells: list[str]) -> bool:
    try:
        steps = [float(after) - float(before) for before, after in itertools.pairwise(cells)]
    except ValueError:
        return False
    return (cells[0] == "0" and set(steps) == {1.0}) or (len(steps) >= 7 and min(steps) > 0)
