"""How glassfit says that something is wrong."""

import difflib
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from glassfit.runtime.progress import setting


class InputError(ValueError):
    """Data, a parameter or a file cannot be used. The message names the cause."""


class InputTypeError(InputError, TypeError):
    """Input of the wrong type, which scikit-learn expects to be a `TypeError`."""


class FitWarning(UserWarning):
    """A fit finished, but with trouble."""


class DataWarning(UserWarning):
    """Data was used, but not quite as it stands."""


_collected: ContextVar[list[Warning] | None] = ContextVar("collected", default=None)


def warn(category: type[Warning], messages: Iterable[str]) -> None:
    """Raise all the messages as one warning, pointing at the caller's own line."""
    text = "\n".join(messages)
    if not text:
        return
    if (collected := _collected.get()) is not None:
        collected.append(category(text))
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("glassfit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)


@contextmanager
def collecting_warnings() -> Iterator[list[Warning]]:
    """Gather what `warn` would raise. Unlike `warnings.catch_warnings`, this is safe under threads."""
    collected: list[Warning] = []
    with setting(_collected, collected):
        yield collected


def renumbered(error: InputError, rows: int | Sequence[int]) -> InputError:
    """An error about part of a table, with its row's number in the whole. `rows` is the first, or all."""
    numbers = range(rows, sys.maxsize) if isinstance(rows, int) else rows
    pattern = r"(?<=, row )\d+(?=: | holds )|(?<= in row )\d+(?=[ .])"
    return type(error)(re.sub(pattern, lambda row: str(numbers[int(row[0])]), str(error), count=1))


def listing(names: Iterable[object], most: int = 5) -> str:
    """Names quoted for a message: `'a', 'b' and 3 more`."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else a list."""
    by_lower_case = {candidate.casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.casefold(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from {listing(by_lower_case.values(), most=10)}."
