"""Which of a study's inputs are text or identifiers. It is decided once, for every fit."""

from collections.abc import Collection

import polars as pl

from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import keyword
from glassfit.study.data.problem import Problem
from glassfit.tables.cells import Content, polars_cells
from glassfit.tables.dtypes.text import count_labels
from glassfit.tables.names import find_column, folded
from glassfit.tables.text.detection import settled_content

_STRINGS = (pl.String, pl.Categorical, pl.Enum)


def find_contents(
    problem: Problem, text: list[str] | None, declared: list[str], categorical_types: Collection[str]
) -> dict[str, Content]:
    """`declared` columns are plain categories. `categorical_types` came in a categorical dtype."""
    table, design = problem.table, problem.design
    named = None if text is None else _named(problem, text, declared)
    contents = {}
    for name in design.features:
        if table[name].dtype in _STRINGS and name not in (*declared, design.time):
            cells = polars_cells(table[name], name)
            counted, is_categorical = (
                count_labels(cells, problem.usable),
                cells.declared or name in categorical_types,
            )
            counts = counted.counts[counted.counts > 0]
            contents[name] = settled_content(name, counted.used, counts, named, is_categorical)
    return {name: content for name, content in contents.items() if content}


def _named(problem: Problem, text: list[str], declared: list[str]) -> list[str]:
    table = problem.table
    if text == ["none"] and "none" not in map(folded, table.columns):
        return []
    names = [find_column(name, table.columns, "text") for name in text]
    for name in names:
        subject = f"{keyword('text')} names {name!r}, which"
        if name not in problem.design.features or name == problem.design.time:
            raise InputError(f"{subject} has another role, or is left out.")
        if name in declared:
            raise InputError(f"{subject} is in {keyword('categorical')} too.")
        if table[name].dtype not in _STRINGS:
            raise InputError(f"{subject} holds no text: it was read as {table[name].dtype}.")
    return names
