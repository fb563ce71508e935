"""All that the command prints. Text is never read as markup, and control characters are shown, not sent."""

import contextlib
import dataclasses
import datetime
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import polars as pl
    from rich.console import Console
    from rich.text import Text

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Part = str | tuple[str, str]  # text, or text and its style

# Control characters, those that reorder what follows them, and bytes that were not text.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"[-+<>~]?\.?\d|(-?inf|nan|-|)$")
_bars: list[Any] = []


class CheckFailed(Exception):
    """A check that was asked to be strict failed: the command exits with status 3."""


def plain(text: object) -> str:
    """Text that a terminal will only display."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def _console(stderr: bool = False) -> "Console":
    from rich.console import Console

    class Plain(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    # A file or a pipe has no width to keep to.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Plain(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def _text(parts: Iterable[Part], style: str = "") -> "Text":
    from rich.text import Text

    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((plain(text), own) for text, own in pairs), style=style)


def say(*parts: Part, style: str = "") -> None:
    """One line of a result, on standard output."""
    with _bar_hidden():
        _console().print(_text(parts, style))


def notice(text: object, style: str = "") -> None:
    """A remark on standard error."""
    with _bar_hidden():
        _console(stderr=True).print(_text([str(text)], style), soft_wrap=True)


def cell_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
    return "" if value is None else plain(value).replace("\n", "\\n")


def table(
    headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "", highlight: int | None = None
) -> None:
    """A table on standard output, with its numbers to the right and one row in bold, if asked."""
    from rich import box
    from rich.table import Table

    texts = [[cell_text(value) for value in row] for row in rows]
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, header in enumerate(headers):
        numeric = all(_NUMBER.match(row[at]) for row in texts)
        grid.add_column(_text([cell_text(header)]), justify="right" if numeric else "left", overflow="fold")
    for at, row in enumerate(texts):
        grid.add_row(*(_text([cell]) for cell in row), style="bold" if at == highlight else None)
    if title:
        say(title, style="bold")
    with _bar_hidden():
        _console().print(grid)


def frame(data: "pl.DataFrame", title: str = "") -> None:
    table(data.columns, data.iter_rows(), title)


def print_json(value: Any) -> None:
    """Strict JSON in ASCII: a frame is a list of rows, a record an object, NaN and infinity are null."""
    with _bar_hidden():
        print(json.dumps(jsonable(value), indent=2, allow_nan=False), flush=True)


def jsonable(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if dataclasses.is_dataclass(value):
        fields = (field.name for field in dataclasses.fields(value) if not field.name.startswith("_"))
        return {name: jsonable(getattr(value, name)) for name in fields}
    if isinstance(value, Mapping):
        return {_key(key): jsonable(entry) for key, entry in value.items()}
    for method in ("_asdict", "to_dicts", "tolist", "to_list"):
        if hasattr(value, method):
            return jsonable(getattr(value, method)())
    if isinstance(value, list | tuple | set | range):
        return [jsonable(entry) for entry in value]
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def _key(key: Any) -> str:
    key = jsonable(key)
    return key if isinstance(key, str) else json.dumps(key)


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """Show on standard error how the work inside the block is going."""
    from glassfit.cli.bar import Bar

    if _bars:
        yield
        return
    with Bar(_console(stderr=True), plain).shown() as bar:
        _bars.append(bar)
        try:
            yield
        finally:
            _bars.pop()


def _bar_hidden() -> contextlib.AbstractContextManager[None]:
    return _bars[0].hidden() if _bars else contextlib.nullcontext()
