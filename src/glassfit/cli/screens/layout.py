"""What the screens share: labelled lines that wrap, and figures as text."""

import shutil
import sys
import textwrap
from collections.abc import Iterable
from typing import Any

from glassfit.cli import console
from glassfit.study import wording
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.wording import figure, size_text

LABELS = {name: metric.label for name, metric in METRICS.items()} | {
    "cost": "cost a row",
    "review_share": "sent to review",
    "coverage": "intervals cover",
}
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
    if value is not None and metric in ("review_share", "coverage"):
        return f"{value:.1%}"
    return figure(value, 3 if value is not None and abs(value) < 0.1 else 4)


def span_text(row: dict[str, Any]) -> str:
    return f"{number_text(row['metric'], row['low'])} to {number_text(row['metric'], row['high'])}"


def _rough(value: float, digits: int = 2, sign: bool = False) -> str:
    """Such as 0.053, 140 or 53k."""
    for suffix, factor in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if factor <= abs(value) < 1e12:
            return figure(value / factor, digits, sign) + suffix
    return figure(value, digits, sign)


def score_text(row: dict[str, Any]) -> str:
    spread = "" if row["spread"] is None else f" ±{_rough(row['spread'])}"
    return "-" if row["score"] is None else number_text("", row["score"]) + spread


def gap_text(row: dict[str, Any]) -> str:
    return wording.gap_text(row, _rough)


def bytes_text(n_bytes: float | None) -> str:
    return "" if n_bytes is None else size_text(n_bytes)


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        console.notice(note, "dim")
