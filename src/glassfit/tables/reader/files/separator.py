"""Which character lies between the cells."""

import re
from collections import Counter

from glassfit.tables.reader.cells.spelling import MARKS
from glassfit.tables.reader.files.records import records

NO_SEPARATOR = "\x1f"  # for a table of one column
_USUAL = "\t;|,"  # on a tie, the one that is least likely to be there by chance
_NUMERAL = re.compile(r"[^\w;|,\t]*+\d[\d. ]*+(,\d++)*+(\.\d+)?(?:[eE][-+]?\d+)?[^\w;|,\t]*+")
_CELLS_SAMPLED = 50


def declared_separator(first_line: str) -> str | None:
    """The separator that a first line such as `sep=;` announces to Excel."""
    match = re.fullmatch(r'(?i)"?sep=([^\w"])"?[,;\t ]*', first_line.rstrip("\n"))
    return match[1] if match and match[1].isascii() else None


def find_separator(lines: list[str], also: str | None) -> str:
    """The one that splits most lines alike, into cells that hold no other separator."""
    if _is_one_column_of_numbers(lines):
        return NO_SEPARATOR
    scores = {separator: _score(lines, separator) for separator in (also or "") + _USUAL}
    best = max(scores, key=lambda separator: scores[separator])
    if scores[best] and not (best == "\t" and _tabs_only_align(lines)):
        return best
    return " " if _is_spaced(lines) else NO_SEPARATOR


def _is_one_column_of_numbers(lines: list[str]) -> bool:
    """One name above numbers, whose commas are their own."""
    name, *cells = [line.strip() for line in lines if line.strip()] or [""]
    numbers = (cell for cell in cells if cell not in MARKS)
    return not re.search(f"[{_USUAL}]", name) and all(" " not in x and _NUMERAL.fullmatch(x) for x in numbers)


def _score(lines: list[str], separator: str) -> float:
    if not any(separator in line for line in lines):
        return 0
    rows = [row.cells for row in records(lines, separator, checked=False)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    later = [len(cells) for cells in rows[len(rows) // 2 :]]
    if not widths or (len(rows[0]) == 1 and 2 * later.count(1) >= len(later)):
        return 0
    cells = [cell for row in rows for cell in row[:_CELLS_SAMPLED]]
    others = re.compile(f"[{_USUAL.replace(separator, '')}]")
    clean = sum(not others.search(cell) or bool(_NUMERAL.fullmatch(cell)) for cell in cells)
    alike = widths.most_common(1)[0][1]
    return 2 * alike / len(rows) + clean / len(cells) + (len(rows[0]) > 1) / 2


def _tabs_only_align(lines: list[str]) -> bool:
    """Tabs split the rows unevenly, while runs of spaces lie between numbers and split them evenly."""
    is_uneven = len({len(row.cells) for row in records(lines, "\t", checked=False)}) > 1
    return is_uneven and any(re.search(r"\d\.? {2,}-?\d", line) for line in lines) and _is_spaced(lines)


def _is_spaced(lines: list[str]) -> bool:
    rows = [row.cells for row in records(lines, " ", checked=False)]
    has_numbers = all(any(map(_NUMERAL.fullmatch, cells)) for cells in rows[1:])
    return len(rows) > 1 and len({len(cells) for cells in rows}) == 1 and len(rows[0]) > 1 and has_numbers
