"""Learning a schema from a training table: each column's kind, levels and centre."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.errors import DataWarning, InputError, warn
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.limits import require_memory
from glassfit.runtime.sparse.matrix import SparseMatrix
from glassfit.tables.cells import TEXT_CONTENTS, Cells, Content, Kind, rounding_notices
from glassfit.tables.columns import OTHER, Column, as_category, read_label
from glassfit.tables.dtypes.text import (
    LabelCounts,
    count_labels,
    estimator_context,
    infer_formats,
    read_text,
    relabelled,
)
from glassfit.tables.frames import Frame, default_names
from glassfit.tables.record import ReadContext
from glassfit.tables.schema import Schema, column_position
from glassfit.tables.sparse import NumberColumns, SparseColumns
from glassfit.tables.summary import MatrixSummary, summarize
from glassfit.tables.text.detection import content_notices, settled_content
from glassfit.tables.text.words import MIN_ROWS

_CENTRE_SAMPLE = 1024
_KIND_OF_FORMAT: dict[str, Kind] = {"boolean": "boolean", "date": "date"}


def learn_schema(
    frame: Frame, categorical: Any = None, rows: Ints | None = None, n_threads: int = 1, text: Any = "auto"
) -> tuple[Schema, Matrix, MatrixSummary]:
    """The schema of a training table (of `rows` alone, if given), with its matrix and summary.

    `categorical` adds columns to those that hold labels: names, positions or a mask. `text` settles, in
    the same way, which are free text.
    """
    frame = frame.without_stored_index()
    if frame.n_columns == 0 or frame.n_rows == 0:
        what = "feature" if frame.n_rows else "sample"
        raise InputError(
            f"The table is empty: found 0 {what}(s) (shape={(frame.n_rows, frame.n_columns)}) "
            f"while a minimum of 1 is required."
        )
    names = frame.names or default_names(frame.n_columns)
    declared = declared_categories(categorical, names)
    texts = declared_texts(text, names, declared)
    columns: Sequence[Column]
    if frame.sparse:
        columns, values = _learn_sparse_columns(frame, frame.sparse, names, declared, texts, rows)
    elif frame.matrix is not None and not declared and not texts:
        values = frame.matrix
        columns = [Column(name, "number", precision=float(np.finfo(values.dtype).eps)) for name in names]
    else:
        columns, values = _learn_columns(frame, names, declared, texts, rows)
    if rows is not None:
        values = values[rows]
    seen = summarize(values, n_threads)
    described = columns if isinstance(columns, NumberColumns) else tuple(columns)
    schema = Schema(described, frame.names is not None, frame.numbered)
    return complete_schema(schema, seen, values[centre_rows(len(values))]), values, seen


def training_cells(frame: Frame, at: int, name: str, is_declared: bool) -> tuple[Cells, list[str]]:
    """A column's cells, as labels if it is declared a category, and any notice that numbers will merge."""
    cells = frame.cells(at, name)
    is_exact = is_declared and cells.values.dtype.kind != "f"  # integers make exact labels
    notices = [] if is_exact else rounding_notices(name, cells)
    if is_declared or (frame.typed and cells.kind == "category"):
        cells = as_category(cells)._replace(loose=False, declared=True, content=cells.content or "")
    return as_category(cells) if cells.kind == "category" else cells, notices


def _declared_text(name: str, cells: Cells) -> Cells:
    if cells.kind != "category" and not np.isnan(cells.values).all():
        raise InputError(f"text_features names {name!r}, which holds {cells.kind}s and not text.")
    return as_category(cells)._replace(loose=False, declared=True, content=cells.content or None)


def _learn_columns(
    frame: Frame, names: list[str], declared: set[int], texts: set[str] | None, rows: Ints | None
) -> tuple[list[Column], Matrix]:
    values = np.empty((frame.n_rows, frame.n_columns), order="F")
    columns, notices, categories = {}, [], {}
    for at, name in enumerate(names):
        cells, rounding = training_cells(frame, at, name, at in declared)
        notices += rounding
        if texts and name in texts:
            cells = _declared_text(name, cells)
        if cells.kind == "category":
            categories[name] = (cells, count_labels(cells, rows))
        else:
            columns[name], values[:, at] = column_of_values(name, cells), cells.values
    with estimator_context(notices) as context:
        columns |= columns_of_labels(categories, context, texts)
        for at, name in enumerate(names):
            if name in categories:
                cells, column = categories[name][0], columns[name]
                if column.format:
                    cells = read_text(name, cells, column.format, context, was_trained=False)
                values[:, at] = column.encode(cells, [])
    warn(DataWarning, notices)
    return [columns[name] for name in names], values


def _learn_sparse_columns(
    frame: Frame,
    sparse: SparseColumns,
    names: list[str],
    declared: set[int],
    texts: set[str] | None,
    rows: Ints | None,
) -> tuple[Sequence[Column], Matrix]:
    """Dense columns and categories are learned as in any table, and then stored beside the sparse ones."""
    unknown = np.zeros(len(names), bool), np.zeros(len(names))
    numbers = NumberColumns(tuple(frame.names or ()), sparse.is_boolean, *unknown, sparse.precisions)
    if not (others := sorted(declared.union(sparse.others, map(names.index, texts or ())))):
        return numbers, sparse.matrix.as_matrix()
    require_memory(8 * frame.n_rows * len(others), f"Reading {len(others):,} columns in full")
    own_names, own_declared = (
        [names[at] for at in others],
        {k for k, at in enumerate(others) if at in declared},
    )
    learned, cells = _learn_columns(frame.select(others, own_names), own_names, own_declared, texts, rows)
    columns = list(numbers)
    for at, column in zip(others, learned, strict=True):
        columns[at] = column
    return columns, sparse.matrix.with_columns(others, cells).as_matrix()


def centre_rows(n_rows: int) -> Ints:
    """The rows whose medians become the columns' centres."""
    if n_rows <= _CENTRE_SAMPLE:
        return np.arange(n_rows)
    return (uniforms(stream(0, "centres"), _CENTRE_SAMPLE) * n_rows).astype(np.int64)


def complete_schema(schema: Schema, seen: MatrixSummary, sample: Matrix) -> Schema:
    """Add what only the encoded rows show: which columns have missing values, and their centres."""
    columns, centres = schema.columns, _medians(sample)
    if isinstance(columns, NumberColumns):
        return replace(schema, columns=replace(columns, has_missing=seen.n_missing > 0, centres=centres))
    facts = zip(columns, (seen.n_missing > 0).tolist(), centres.tolist(), strict=True)
    completed = (replace(column, has_missing=missing, centre=centre) for column, missing, centre in facts)
    return replace(schema, columns=tuple(completed))


def _medians(sample: Matrix) -> Floats:
    """Of each column's finite values."""
    if isinstance(sample, SparseMatrix):  # a column that is mostly zeros needs no sorting
        medians, n_stored = np.zeros(sample.shape[1]), np.diff(sample.columns.starts)
        full = np.flatnonzero(2 * n_stored >= len(sample))
        medians[full] = _medians(sample[:, full])
        return medians
    ordered = np.sort(np.where(np.isfinite(sample), sample, np.nan), axis=0)
    middle = np.isfinite(ordered).sum(axis=0) // 2
    return np.asarray(np.nan_to_num(ordered[middle, np.arange(sample.shape[1])]))


def column_of_values(name: str, cells: Cells) -> Column:
    return Column(
        name, cells.kind, precision=cells.precision, zone=cells.zone if cells.kind == "date" else None
    )


def columns_of_labels(
    found: Mapping[str, tuple[Cells, LabelCounts]], context: ReadContext, texts: Collection[str] | None = None
) -> dict[str, Column]:
    """The columns for cells of text, from their labels' counts alone. It reads none of the cells' values.

    `texts` names those that are free text, unless that is to be found out.
    """
    decided: dict[str, Content] = {}
    columns, undeclared = {}, {}
    for name, (cells, counted) in found.items():
        if cells.loose and all(map(_is_plain_number, counted.used)):
            columns[name] = Column(name, "number")
        elif not cells.declared:
            undeclared[name] = counted
    loose = [name for name in undeclared if found[name][0].loose]
    formats = infer_formats(undeclared, context, "categorical_features", loose)
    for name in [name for name in found if name not in columns]:
        (cells, counted), text = found[name], formats.get(name)
        if text and text.kind != "text":
            columns[name] = Column(
                name, _KIND_OF_FORMAT.get(text.kind, "number"), zone=text.zone, format=text
            )
            continue
        labels, counts = counted.used, counted.counts[counted.counts > 0]
        if text:
            merged = relabelled(Cells("category", np.arange(len(labels)), labels), text)
            labels = list(merged.labels)
            counts = np.bincount(merged.values + 1, counts, len(labels) + 1)[1:].astype(np.int64)
        if (content := cells.content) is None:
            content = settled_content(name, labels, counts, texts, cells.declared)
            if texts is None or content not in TEXT_CONTENTS:
                decided[name] = content
        levels = _levels(labels, counts, content)
        columns[name] = Column(name, "category", levels, format=text, content=content)
    context.notices.extend(content_notices(decided, "text_features"))
    return columns


def _levels(labels: list[str], counts: Ints, content: Content) -> tuple[str, ...]:
    """Free text has none of its own: a model would learn the target of a text that is merely copied."""
    if content:
        is_shared = (counts >= MIN_ROWS) & (content != "free text")
        labels = [
            label if shared else OTHER for label, shared in zip(labels, is_shared.tolist(), strict=True)
        ]
    return tuple(sorted(set(labels)))


def _is_plain_number(label: Any) -> bool:
    is_code = isinstance(label, str) and label[:1] == "0" and label[1:2].isdigit()
    return not is_code and read_label(label, "number") is not None


def declared_categories(categorical: Any, names: list[str]) -> set[int]:
    if isinstance(categorical, str) and categorical == "from_dtype":
        return set()
    return _named_columns(categorical, names, "categorical_features")


def is_auto(setting: Any) -> bool:
    return isinstance(setting, str) and setting == "auto"


def declared_texts(text: Any, names: list[str], categories: set[int]) -> set[str] | None:
    """The columns that `text_features` names; `None` for "auto"."""
    if is_auto(text):
        return None
    positions = _named_columns(text, names, "text_features")
    if both := sorted(positions & categories):
        raise InputError(f"Column {names[both[0]]!r} is in both text_features and categorical_features.")
    return {names[at] for at in positions}


def _named_columns(columns: Any, names: list[str], setting: str) -> set[int]:
    given = [] if columns is None else [columns] if isinstance(columns, str) else list(columns)
    if given and all(isinstance(entry, bool | np.bool_) for entry in given):
        if len(given) != len(names):
            raise InputError(f"{setting} is a mask of {len(given)} entries for {len(names)} columns.")
        return set(np.flatnonzero(given).tolist())
    return {column_position(names, entry, setting) for entry in given}
