"""The flags that `fit` and `compare` share, and the values that they take."""

import ast
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from glassfit.runtime.errors import InputError


def option(name: str, metavar: str, text: str, *aliases: str) -> Any:
    return typer.Option(name, *aliases, metavar=metavar, help=text, show_default=False)


Table = Annotated[
    str, typer.Argument(metavar="TABLE", help="A CSV, TSV, Parquet or Excel file; - for standard input.")
]
Target = Annotated[str, option("--target", "COLUMN", "The column to predict.", "-t")]
Task = Annotated[str | None, option("--task", "TASK", "regression or classification; inferred if not given.")]
Positive = Annotated[str | None, option("--positive", "CLASS", "The positive one of two classes.")]
Drop = Annotated[list[str] | None, option("--drop", "COLUMNS", "Leave these columns out.")]
Use = Annotated[
    list[str] | None, option("--use", "COLUMNS", "Keep these, though they look like identifiers.")
]
Weight = Annotated[str | None, option("--weight", "COLUMN", "Row weights: 2 counts a row twice.")]
Metric = Annotated[
    str | None,
    option(
        "--metric",
        "NAME",
        "What decides: rmse (default), mae, mse, r2; log_loss (default), auc, brier, accuracy.",
    ),
]
Time = Annotated[str | None, option("--time", "COLUMN", "Judge models on later rows than they learn from.")]
Group = Annotated[str | None, option("--group", "COLUMN", "Keep each group on one side of every split.")]
Slice = Annotated[list[str] | None, option("--slice", "COLUMNS", "Also score within each value of these.")]
LogTarget = Annotated[bool, typer.Option("--log-target", help="Fit the logarithm; results keep their units.")]
Seed = Annotated[int, option("--seed", "N", "Decides the splits and all other chance. Default: 0.")]
Cost = Annotated[
    str | None,
    option("--cost", "COSTS", "Costs of mistakes: fn=5,fp=1, or a matrix by true class: '0,1;5,0'."),
]
ReviewCost = Annotated[
    float | None, option("--review-cost", "COST", "Flag rows for which a review is cheaper than deciding.")
]
Settings = Annotated[
    list[str] | None,
    option("--set", "NAME=VALUE", "An estimator setting, such as learning_rate=0.05 or linear.alpha=1."),
]
Jobs = Annotated[int, option("--n-jobs", "N", "Threads. Default: every core.")]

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


def _assignments(given: list[str] | None, flag: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in given or ():
        name, _, text = (part.strip() for part in entry.partition("="))
        if not name or not text:
            raise InputError(f"{flag} must be like {example}, not {entry!r}.")
        if (name := name.replace("-", "_")) in found:
            raise InputError(f"{flag} gives {name} twice.")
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
