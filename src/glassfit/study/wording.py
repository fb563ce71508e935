"""Figures as they appear in sentences and tables."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from glassfit.tables.columns import Column


def count(n: int, one: str, many: str | None = None) -> str:
    return f"{n:,} {one if n == 1 else many or one + 's'}"


def figure(value: float | None, digits: int = 4, sign: bool = False) -> str:
    """A number to about `digits` places, with an exponent only where it is huge or tiny."""
    if value is None or math.isnan(value):
        return "-"
    if value == 0:
        return "0"
    plus = "+" if sign else ""
    if not 1e-5 <= abs(value) < 1e10:
        return f"{value:{plus}.{min(digits, 3)}g}"
    return f"{value:{plus},.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def unless_rounding(difference: float, scale: float | None) -> float:
    """0 for a difference that rounding alone would leave between numbers of the size `scale`."""
    return 0.0 if abs(difference) < 1e-12 * abs(scale or 0.0) else difference


def gap_text(row: dict[str, Any], show: Callable[..., str] = figure) -> str:
    """The interval for a row's difference from the best."""
    ends = (row["difference_low"], row["difference_high"])
    if all(end is None or unless_rounding(end, row.get("score")) == 0 for end in ends):
        return ""
    return (
        "unknown"
        if all(map(math.isinf, ends))
        else " to ".join(show(end, digits=2, sign=True) for end in ends)
    )


def value_text(column: Column, value: float) -> str:
    """An encoded value in the user's terms, without a long tail of decimals."""
    return f"{value:.6g}" if column.kind == "number" and abs(value) < 1e6 else column.show(value)


def size_text(n_bytes: float) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if n_bytes >= factor:
            return f"{figure(n_bytes / factor, 2)} {unit}"
    return f"{n_bytes:.0f} B"


def joined(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)
