"""One message, two readers: Python callers are told the keyword, and the command's users the flag."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_as_flags: ContextVar[bool] = ContextVar("as_flags", default=False)


def keyword(name: str, value: object = None, *, quoted: bool = False) -> str:
    """An option as the reader of a message would type it. Call it as the message is made, not at import.

    `keyword("seed")` is `seed` or `--seed`, and `keyword("task", "binary")` is `task='binary'` or
    `--task binary`. Where a bare name would read as a plain word, `keyword("use", ...)` is `use=` or `--use`.
    `quoted` puts quotes around a flag's value too, for the user's own text.
    """
    if _as_flags.get():
        is_bare = value is None or value is ... or value is True
        return flag(name) if is_bare else f"{flag(name)} {repr(value) if quoted else value}"
    return name if value is None else f"{name}=" if value is ... else f"{name}={value!r}"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@contextmanager
def naming_flags() -> Iterator[None]:
    token = _as_flags.set(True)
    try:
        yield
    finally:
        _as_flags.reset(token)
