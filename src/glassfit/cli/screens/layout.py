"""What the screens share: labelled lines that wrap, and figures as text."""

import shutil
import sys
import textwrap
from collections.abc import Iterable

from glassfit.cli import console
from glassfit.report.phrases import LABELS, Row, percent
from glassfit.study.wording import figure, gap_text, unless_rounding

_MARGIN = 10
MOST_SLICES = 3


def screen_width() -> int:
    return min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else 10_000


def fact(label: str, text: str, label_style: str = "bold", style: str = "") -> None:
    """A label, and text that wraps clear of it on a terminal."""
    margin = max(_MARGIN, len(label) + 2)
    lines = textwrap.wrap(console.plain(text), max(20, screen_width() - margin), break_on_hyphens=False)
    for at, line in enumerate(lines):
        console.say(((label if at == 0 else "").ljust(margin), label_style), (line, style))


def number_text(metric: str, value: float | None) -> str:
    if metric in ("review_share", "coverage"):
        return percent(value, "-")
    return figure(value, 3 if value is not None and abs(value) < 0.1 else 4)


def span_text(row: Row) -> str:
    return f"{number_text(row['metric'], row['low'])} to {number_text(row['metric'], row['high'])}"


def _abbreviated(value: float, digits: int = 2, sign: bool = False) -> str:
    """Such as 0.053, 140 or 53k."""
    for suffix, factor in (("M", 1e6), ("k", 1e3)):
        if factor <= abs(value) < 1e9:
            return figure(value / factor, digits, sign) + suffix
    return figure(value, digits, sign)


def leaderboard_cells(row: Row) -> list[str]:
    """The score with its spread, the difference to the best, and whether they are tied."""
    spread = (
        "" if row["spread"] is None else f" ±{_abbreviated(unless_rounding(row['spread'], row['score']))}"
    )
    score = "-" if row["score"] is None else number_text("", row["score"]) + spread
    return [score, gap_text(row, _abbreviated), row["status"]]


def metric_cells(row: Row) -> list[str]:
    """A metric's label, value and interval, and the baseline's value."""
    name = row["metric"]
    return [LABELS[name], number_text(name, row["value"]), span_text(row), number_text(name, row["baseline"])]


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        console.notice(note, "dim")
