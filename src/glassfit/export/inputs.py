"""The graph's inputs, and the way from them to the schema's matrix."""

import numpy as np

from glassfit.export.builder import DOUBLE, STRING, Graph, Value
from glassfit.runtime.errors import InputError
from glassfit.tables.columns import UNSEEN, Column, label_text, read_label
from glassfit.tables.schema import Schema

MATRIX_INPUT = "X"
# A string tensor has no null. These are the empty string, and what Python's missing values become as text.
MISSING_TEXT = ("", "None", "nan", "<NA>")
_MISSING = -2
_CLOCK_MEANING = "Seconds since 1970-01-01 by the local clock, as training had no time zone; NaN if missing."
_MEANINGS = {
    "number": "A number; NaN if missing.",
    "boolean": "1 for true, 0 for false; NaN if missing.",
    "date": "Seconds since 1970-01-01 UTC; NaN if missing.",
    "category": "Text, spelled as in training; the empty string if missing.",
}


def takes_matrix(schema: Schema) -> bool:
    """Whether the graph has one matrix as its input: if the model was fitted on an array without text."""
    return not schema.named and all(
        _number_of(level) is not None for column in schema.columns for level in column.levels
    )


def input_names(schema: Schema) -> list[str]:
    if takes_matrix(schema):
        return [MATRIX_INPUT]
    if "" in schema.names:
        position = schema.names.index("")
        raise InputError(f"Cannot export: column {position} has an empty name, and an ONNX input needs one.")
    return schema.names


def encoded(graph: Graph, schema: Schema) -> Value:
    """What `Schema.encode` gives: a matrix in which categories are codes and missing values are NaN."""
    if takes_matrix(schema):
        values = graph.input(MATRIX_INPUT, DOUBLE, len(schema.columns), "A row a sample; NaN if missing.")
        if any(column.kind == "category" for column in schema.columns):
            cells = [_from_number(values.columns(at), column) for at, column in enumerate(schema.columns)]
            values = graph.side_by_side([each.as_column() for each in cells])
    else:
        values = graph.side_by_side([_own_input(graph, column).as_column() for column in schema.columns])
    fill_values = [np.nan if c.has_missing or c.kind == "category" else c.centre for c in schema.columns]
    return values.filled(np.array(fill_values, np.float64))


def _own_input(graph: Graph, column: Column) -> Value:
    is_text = column.kind == "category"
    meaning = _CLOCK_MEANING if column.zone == "" else _MEANINGS[column.kind]
    cells = graph.input(column.name, STRING if is_text else DOUBLE, None, meaning)
    if not is_text:
        return cells
    code_of = dict.fromkeys(MISSING_TEXT, _MISSING)
    for code, level in enumerate(column.levels):
        code_of |= dict.fromkeys(_other_spellings(level), code)
    own = {level: code for code, level in enumerate(column.levels)}
    if column.format:
        code_of |= dict.fromkeys(column.format.missing, _MISSING)
        code_of |= {label: own[level] for label, level in column.format.spellings if level in own}
    code_of |= own
    codes = cells.map(np.array(list(code_of), object), int(column.other_code), list(code_of.values()))
    return codes.op("Equal", _MISSING).choose(np.nan, codes.cast(DOUBLE))


def _number_of(level: str) -> float | None:
    number = read_label(level, "number")
    return number if number is not None and label_text(number) == level else None


def _other_spellings(level: str) -> list[str]:
    """How a number or a boolean that was a category in training reads once it is cast to text."""
    if level in ("true", "false"):
        return [level.title()]
    number = _number_of(level)
    if number is None:
        return []
    # Python writes 1e-05, 1e-07 and 1e+21, where Polars writes 0.00001, 1e-7 and, in older releases, 1e21.
    short = str(number).replace("e-0", "e-")
    spellings = [str(number), short, short.replace("e+", "e"), np.format_float_positional(number, trim="0")]
    return spellings if number else [*spellings, "-0.0"]


def _from_number(cells: Value, column: Column) -> Value:
    if column.kind != "category":
        return cells
    keys = np.array([*map(_number_of, column.levels), np.nan], np.float64)
    return cells.op("IsNaN").choose(np.nan, cells.unsigned_zeros().map(keys, int(UNSEEN)).cast(DOUBLE))
