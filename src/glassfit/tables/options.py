"""What a user may say about how to read a table. Whatever is left unsaid is inferred."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import keyword
from glassfit.runtime.storable import storable

SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
_CHOICES = {"decimal": (".", ","), "date_order": ("dmy", "mdy", "ymd"), "ragged": ("fill", "skip")}


@storable("ReadOptions")
@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `read_table`, which describes them."""

    sep: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None
    ragged: str | None = None
    missing: Sequence[str] = ()
    categorical: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("missing", "categorical"):
            given: Any = getattr(self, name)
            entries = [given] if isinstance(given, str | int | float) else () if given is None else given
            object.__setattr__(self, name, tuple(str(entry) for entry in entries))
        if self.sep is not None:
            object.__setattr__(self, "sep", _separator(self.sep))
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                wanted = " or ".join(map(repr, choices))
                raise InputError(f"{keyword(name)} must be {wanted}, not {getattr(self, name)!r}.")
        if self.header_row is not None and (not isinstance(self.header_row, int) or self.header_row < 0):
            wanted = "a line number from 1, or 0"
            raise InputError(f"{keyword('header_row')} must be {wanted}, not {self.header_row!r}.")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except (LookupError, ValueError, TypeError) as error:
                given = keyword("encoding", self.encoding, quoted=True)
                raise InputError(f"{given} is not a known encoding of text.") from error


def as_categorical(column: str) -> str:
    """For a message: the option that reads this column as labels."""
    return keyword("categorical", column, quoted=True)


def _separator(given: str) -> str:
    sep = {**SEPARATOR_NAMES, "\\t": "\t"}.get(given, given) if isinstance(given, str) else ""
    if len(sep) != 1 or not sep.isascii() or sep in '"\r\n\0':
        raise InputError(f"{keyword('sep')} must be one ASCII character, 'tab' or 'space', not {given!r}.")
    return sep
