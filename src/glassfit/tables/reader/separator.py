"""Which character lies between the cells."""

import re
from collections import Counter

from glassfit.tables.reader.records import records

NO_SEPARATOR = "\x1f"  # for a table of one column
_USUAL = "\t;|,"  # on a tie, the one that is least likely to be there by chance
_NUMERAL = re.compile(r"[^\w;|,\t]*\d[\d. ]*(,\d+)*(\.\d+)?(?:[eE][-+]?\d+)?[^\w;|,\t]*")
_CELLS_JUDGED = 50


def declared_separator(first_line: str) -> str | None:
    """The separator that a first line such as `sep=;` announces to Excel."""
    match = re.fullmatch(r'(?i)"?sep=([^\w"])"?[,;\t ]*', first_line.rstrip("\n"))
    return match[1] if match and match[1].isascii() else None


def find_separator(lines: list[str], also: str | None) -> str:
    """The one that splits most lines alike, into cells that hold no other separator."""
    filled = [line.strip() for line in lines if line.strip()]
    if (
        filled
        and not re.search(f"[{_USUAL}]", filled[0])
        and all(map(_NUMERAL.fullmatch, filled[1:]))
        and " " not in "".join(filled[1:])
    ):
        return NO_SEPARATOR  # one name above numbers, whose commas are their own
    scores = {separator: _score(lines, separator) for separator in (also or "") + _USUAL}
    best = max(scores, key=lambda separator: scores[separator])
    if scores[best]:
        return best
    return " " if _is_spaced(lines) else NO_SEPARATOR


def _score(lines: list[str], separator: str) -> float:
    if not any(separator in line for line in lines):
        return 0
    rows = [row.cells for row in records(lines, separator, checked=False)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths or (
        len(rows[0]) == 1
        and 2 * sum(len(cells) == 1 for cells in rows[len(rows) // 2 :]) >= len(rows) - len(rows) // 2
    ):
        return 0
    cells = [cell for row in rows for cell in row[:_CELLS_JUDGED]]
    others = re.compile(f"[{_USUAL.replace(separator, '')}]")
    clean = sum(not others.search(cell) or bool(_NUMERAL.fullmatch(cell)) for cell in cells)
    alike = widths.most_common(1)[0][1]
    return 2 * alike / len(rows) + clean / len(cells) + (len(rows[0]) > 1) / 2


def _is_spaced(lines: list[str]) -> bool:
    rows = [row.cells for row in records(lines, " ", checked=False)]
    has_numbers = all(any(map(_NUMERAL.fullmatch, cells)) for cells in rows[1:])
    return len(rows) > 1 and len({len(cells) for cells in rows}) == 1 and len(rows[0]) > 1 and has_numbers
