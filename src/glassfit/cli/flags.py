"""The flags that several commands share, and the values that they take."""

import ast
import csv
import functools
import inspect
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import flag
from glassfit.study.options import options_of


def option(name: str, metavar: str, text: str, *aliases: str) -> Any:
    return typer.Option(name, *aliases, metavar=metavar, help=text, show_default=False)


Table = Annotated[
    str, typer.Argument(metavar="TABLE", help="A CSV, TSV, Parquet or Excel file; - for standard input.")
]
Target = Annotated[str, option("--target", "COLUMN", "The column to predict.", "-t")]
Command = Callable[..., None]

_READING = (
    ("categorical", list[str], "COLUMNS", "Read these columns as categories, whatever they look like."),
    ("sep", str, "CHARACTER", "The separator between cells; also 'tab' or 'space'."),
    ("decimal", str, "MARK", "The decimal mark: '.' or ','."),
    ("date_order", str, "ORDER", "How to read dates such as 01/02/24: dmy, mdy or ymd."),
    ("missing", list[str], "MARK", "One more mark of a missing value, such as -999. May be repeated."),
    ("header_row", int, "N", "The line that holds the column names, counted from 1; 0 if none does."),
    ("ragged", str, "fill|skip", "Fill short rows with missing values, or skip rows of the wrong length."),
    ("encoding", str, "NAME", "The text's encoding, such as utf-8 or cp1251."),
    ("sheet", str, "NAME", "The sheet of a workbook, by name or by number from 1."),
)


def _flag(name: str, kind: Any, metavar: str, text: str) -> inspect.Parameter:
    annotation: Any = Annotated[kind | None, option(flag(name), metavar, text)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _with_flags(command: Command, group: str, flags: list[inspect.Parameter]) -> Command:
    """Put `flags` in the place of the parameter `group`, which gets those that were given, as keywords."""

    @functools.wraps(command)
    def with_flags(**keywords: Any) -> None:
        given = {each.name: keywords.pop(each.name, None) for each in flags}
        parsed = {name: _parsed(name, value) for name, value in given.items() if value not in (None, [])}
        command(**keywords, **{group: parsed})

    own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [each for parameter in own for each in (flags if parameter.name == group else [parameter])]
    vars(with_flags)["__signature__"] = inspect.Signature(
        [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    )
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def with_reading_flags(command: Command) -> Command:
    """The command gets the keywords of `read_table` in `reading`."""
    return _with_flags(command, "reading", [_flag(*each) for each in _READING])


def with_study_flags(function: str, **other_help: str) -> Callable[[Command], Command]:
    """The command gets the options of `fit` or `compare` in `options`."""
    flags = [
        _flag(each.name, about.get("kind", str), about["metavar"], other_help.get(each.name, about["help"]))
        for each in options_of(function)
        if (about := each.metadata)
    ]
    return functools.partial(_with_flags, group="options", flags=flags)


def _parsed(name: str, value: Any) -> Any:
    if name == "set":
        return settings_of(value)
    return names(value) if isinstance(value, list) and name != "missing" else value


def names(values: Iterable[str] | None) -> list[str]:
    """The column names in a repeatable flag: `a,b` is two, and `"a,b"` in double quotes is one."""
    rows = csv.reader(values or (), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


_WORDS = {"none": None, "null": None, "true": True, "false": False}


def value_of(text: str) -> Any:
    """A number, `none`, `true`, `false`, or a Python list or dict; anything else is text."""
    text = text.strip()
    if text.casefold() in _WORDS:
        return _WORDS[text.casefold()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return text


def _assignments(given: list[str] | None, option: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in given or ():
        name, _, text = (part.strip() for part in entry.partition("="))
        if not name or not text:
            raise InputError(f"{option} must be like {example}, not {entry!r}.")
        if (name := name.replace("-", "_")) in found:
            raise InputError(f"{option} gives {name} twice.")
        found[name] = text
    return found


def settings_of(given: list[str] | None) -> dict[str, Any]:
    """`--set a=1 --set b=2`, or `--set a=1,b=2`."""
    entries = [part for entry in given or () for part in re.split(r",(?=\s*[\w.-]+=)", entry)]
    return {name: value_of(text) for name, text in _assignments(entries, "--set", "tol=0.001").items()}


def variations_of(given: list[str] | None) -> dict[str, list[Any]]:
    outside_brackets = r",(?![^\[{(]*[\]})])"
    return {
        name: [value_of(part) for part in re.split(outside_brackets, text)]
        for name, text in _assignments(given, "--vary", "learning_rate=0.1,0.05").items()
    }


def stem_of(table: str) -> str:
    """What the files made from a table are called by default."""
    return "study" if table == "-" else Path(Path(table).name.removesuffix(".gz")).stem or "study"


def report_path(model: str) -> str:
    """The report lies beside the model file."""
    path = Path(model)
    if not path.name or path.suffix.casefold() == ".html":
        raise InputError(f"{model!r} cannot be a model file's name: end it in .glassfit.")
    return str(path.with_suffix(".html"))
