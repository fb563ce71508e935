"""The flags that say how to read a table, which every command that reads one shares."""

import csv
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from glassfit.runtime.keywords import flag


def _flag(name: str, kind: Any, metavar: str, text: str) -> inspect.Parameter:
    option = typer.Option(flag(name), metavar=metavar, help=text, show_default=False)
    annotation: Any = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_FLAGS = (
    _flag("categorical", list[str], "COLUMNS", "Read these columns as categories, whatever they look like."),
    _flag("sep", str, "CHARACTER", "The separator between cells; also 'tab' or 'space'."),
    _flag("decimal", str, "MARK", "The decimal mark: '.' or ','."),
    _flag("date_order", str, "ORDER", "How to read dates such as 01/02/24: dmy, mdy or ymd."),
    _flag("missing", list[str], "MARK", "One more mark of a missing value, such as -999. May be repeated."),
    _flag("header_row", int, "N", "The line that holds the column names, counted from 1; 0 if none does."),
    _flag(
        "ragged", str, "fill|skip", "Fill short rows with missing values, or skip rows of the wrong length."
    ),
    _flag("encoding", str, "NAME", "The text's encoding, such as utf-8 or cp1251."),
    _flag("sheet", str, "NAME", "The sheet of a workbook, by name or by number from 1."),
)


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command. It gets those given in `reading`, as keywords of `read_table`."""

    @functools.wraps(command)
    def with_flags(*arguments: Any, **keywords: Any) -> None:
        given = {option.name: keywords.pop(option.name, None) for option in _FLAGS}
        given["categorical"] = names(given["categorical"])
        reading = {name: value for name, value in given.items() if value not in (None, [])}
        command(*arguments, **keywords, reading=reading)

    own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [*(parameter for parameter in own if parameter.name != "reading"), *_FLAGS]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def names(values: Iterable[str] | None) -> list[str]:
    """The column names in a repeatable flag: `a,b` is two, and `"a,b"` in double quotes is one."""
    rows = csv.reader(values or (), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]
