"""Column names as people type them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from glassfit.runtime.errors import InputError, listing, suggestion
from glassfit.runtime.keywords import keyword


def folded(name: str) -> str:
    """A name without what a reader would overlook: letter case, spacing and the form of its accents."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def is_stored_index(name: str) -> bool:
    """Whether this is what pandas or Dask calls an index without a name when it saves one."""
    return bool(re.fullmatch(r"__index_level_\d+__|__null_dask_index__", name))


def near_miss(name: str, known: Iterable[str]) -> str:
    """` Did you mean ...?` to end a message with, or nothing if no known name is near."""
    hint = suggestion(name, known)
    return f" {hint}" if hint.endswith("?") else ""


def require_columns(needed: Sequence[str], present: Sequence[str]) -> None:
    wanted, found = set(needed), set(present)
    if missing := [name for name in needed if name not in found]:
        hint = near_miss(missing[0], [name for name in present if name not in wanted])
        raise InputError(f"The table lacks a column that the model needs: {listing(missing)}.{hint}")


def find_column(name: str, columns: Sequence[str], setting: str) -> str:
    """The column that the user meant by `name`, given for the keyword `setting`."""
    if name in columns:
        return name
    alike = [column for column in columns if folded(column) == folded(str(name))]
    if len(alike) > 1:
        raise InputError(f"{keyword(setting)} {name!r} could be any of {listing(alike)}. Type it exactly.")
    if not alike:
        raise InputError(f"{keyword(setting)} {name!r} is not a column. {suggestion(str(name), columns)}")
    return alike[0]


def distinct_names(header: Iterable[str | None]) -> list[str]:
    """A header's cells as names: trimmed, `column_3` for a blank, and `a_2` for a second `a`."""
    given = [" ".join(part.strip() for part in (cell or "").strip().splitlines()) for cell in header]
    taken, copies = set(given), dict.fromkeys(given, 0)
    names = []
    for position, name in enumerate(given, 1):
        copies[name] += 1
        if not name or copies[name] > 1:
            name = f"{name}_{copies[name]}" if name else f"column_{position}"
            while name in taken:
                name += "_"
            taken.add(name)
        names.append(name)
    return names


def as_known(names: list[str], known: Iterable[str]) -> list[str]:
    """Names spelled as in training, where that is beyond doubt."""
    present, known = set(names), set(known)
    absent: dict[str, list[str]] = {}
    for name in known - present:
        absent.setdefault(folded(name), []).append(name)
    respelled = []
    for name in names:
        alike = [] if name in known else absent.pop(folded(name), [])
        respelled.append(alike[0] if len(alike) == 1 else name)
    return respelled
