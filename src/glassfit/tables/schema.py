"""The schema: a table's columns as learned in training, and the way from any table to one matrix.

In the matrix a missing value is NaN, a date is seconds since 1970, and a category is its code, or
`UNSEEN`. A number, boolean or date column that had no missing values in training has them imputed.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.errors import DataWarning, InputError, suggestion, warn
from glassfit.runtime.finite import all_finite
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.storable import require, storable
from glassfit.tables.cells import Cells, Kind, rounding_notices
from glassfit.tables.columns import Column, as_category, read_label
from glassfit.tables.dtypes.text import (
    LabelCounts,
    count_labels,
    estimator_context,
    infer_formats,
    read_text,
    relabelled,
)
from glassfit.tables.frames import Frame, default_names, open_frame
from glassfit.tables.names import require_columns
from glassfit.tables.record import ReadContext, Reading
from glassfit.tables.summary import MatrixSummary, summarize

_CENTRE_SAMPLE = 1024
_KIND_OF_FORMAT: dict[str, Kind] = {"boolean": "boolean", "date": "date"}
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


@storable("Schema")
@dataclass(frozen=True)
class Schema:
    """`named` is false where the training table had no column names, so that position decides.

    `numbered` is true where it had pandas' labels 0, 1, 2 and so on, which a later frame may reorder.
    """

    columns: tuple[Column, ...]
    named: bool
    numbered: bool = False

    def __post_init__(self) -> None:
        require(0 < len(set(self.names)) == len(self.columns), "the columns have distinct names")

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def _all_numeric(self) -> bool:
        return all(column.kind in ("number", "boolean") for column in self.columns)

    def reading(self) -> Reading:
        """What a file's reader should know, so that it gives each column its type from training."""
        return Reading({column.name: column.file_format() for column in self.columns})

    def position(self, column: Any, setting: str) -> int:
        """Where a column is that a parameter gave by name or by position."""
        return column_position(self.names, column, setting)

    def encode(
        self, X: Any, owner: str = "the model", rows: Ints | None = None, n_threads: int = 1
    ) -> Matrix:
        """The matrix of a new table, or of some of its rows. What had to be assumed is one `DataWarning`."""
        if self.fits_as_it_is(X) and rows is None and all_finite(X, n_threads):
            return np.asarray(X)
        frame = open_frame(X)
        notices: list[str] = []
        values = self._gather(frame, self._find(frame, owner), notices)
        if rows is not None:
            values, notices = values[rows], []
        if not all_finite(values, n_threads):
            values = self._impute_new_missing(values, summarize(values, n_threads).n_missing, notices)
        warn(DataWarning, notices)
        return values

    def fits_as_it_is(self, X: Any) -> bool:
        """Whether `X` is already the schema's matrix, provided that nothing in it is missing."""
        is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype in _FLOATS
        return is_matrix and self._all_numeric and X.shape[1] == len(self.columns)

    def _find(self, frame: Frame, owner: str) -> list[int]:
        """Where each training column is in the frame."""
        labels = frame.column_labels or []
        position_of = {label: position for position, label in enumerate(labels)}
        numbers = [str(at) for at in range(len(self.columns))] if self.numbered else self.names
        for wanted in (self.names, numbers):
            if all(name in position_of for name in wanted):
                return [position_of[name] for name in wanted]
        if self.numbered and labels and all(map(str.isdecimal, labels)) and not frame.numbered:
            require_columns(numbers, labels)
        if self.named and (frame.names is not None or not position_of.keys().isdisjoint(self.names)):
            require_columns(self.names, labels)
        if frame.n_columns != len(self.columns):
            raise InputError(
                f"X has {frame.n_columns} features, "
                f"but {owner} is expecting {len(self.columns)} features as input."
            )
        return list(range(frame.n_columns))

    def _gather(self, frame: Frame, positions: list[int], notices: list[str]) -> Matrix:
        if frame.matrix is not None and self._all_numeric:
            return frame.matrix if positions == list(range(frame.n_columns)) else frame.matrix[:, positions]
        values = np.empty((frame.n_rows, len(positions)), order="F")
        for at, (column, position) in enumerate(zip(self.columns, positions, strict=True)):
            values[:, at] = column.encode(frame.cells(position, column.name), notices)
        return values

    def _impute_new_missing(self, values: Matrix, n_missing: Ints, notices: list[str]) -> Matrix:
        newly_missing = [at for at in np.flatnonzero(n_missing).tolist() if not self.columns[at].has_missing]
        if newly_missing:
            values = values.copy("K")  # it may be the caller's
        for at in newly_missing:
            column = self.columns[at]
            if column.kind != "category":
                values[np.isnan(values[:, at]), at] = column.centre
            notices.append(column.new_missing_notice(n_missing[at]))
        return values


def learn_schema(
    frame: Frame, categorical: Any = None, rows: Ints | None = None, n_threads: int = 1
) -> tuple[Schema, Matrix, MatrixSummary]:
    """The schema of a training table (of `rows` alone, if given), with its matrix and summary.

    `categorical` adds columns to those that hold text: names, positions or a mask.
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
    if frame.matrix is not None and not declared:
        values = frame.matrix
        columns = [Column(name, "number", precision=float(np.finfo(values.dtype).eps)) for name in names]
    else:
        columns, values = _learn_columns(frame, names, declared, rows)
    if rows is not None:
        values = values[rows]
    seen = summarize(values, n_threads)
    schema = Schema(tuple(columns), frame.names is not None, frame.numbered)
    return complete_schema(schema, seen, values[centre_rows(len(values))]), values, seen


def training_cells(frame: Frame, at: int, name: str, is_declared: bool) -> tuple[Cells, list[str]]:
    """A column's cells, as labels if it is declared a category, and any notice that numbers will merge."""
    cells = frame.cells(at, name)
    is_exact = is_declared and cells.values.dtype.kind != "f"  # integers make exact labels
    notices = [] if is_exact else rounding_notices(name, cells)
    if is_declared or (frame.typed and cells.kind == "category"):
        cells = as_category(cells)._replace(loose=False, declared=True)
    return as_category(cells) if cells.kind == "category" else cells, notices


def _learn_columns(
    frame: Frame, names: list[str], declared: set[int], rows: Ints | None
) -> tuple[list[Column], Matrix]:
    values = np.empty((frame.n_rows, frame.n_columns), order="F")
    columns, notices, categories = {}, [], {}
    for at, name in enumerate(names):
        cells, rounding = training_cells(frame, at, name, at in declared)
        notices += rounding
        if cells.kind == "category":
            categories[name] = (cells, count_labels(cells, rows))
        else:
            columns[name], values[:, at] = column_of_values(name, cells), cells.values
    with estimator_context(notices) as context:
        columns |= columns_of_labels(categories, context)
        for at, name in enumerate(names):
            if name in categories:
                cells, column = categories[name][0], columns[name]
                if column.format:
                    cells = read_text(name, cells, column.format, context, was_trained=False)
                values[:, at] = column.encode(cells, [])
    warn(DataWarning, notices)
    return [columns[name] for name in names], values


def centre_rows(n_rows: int) -> Ints:
    """The rows whose medians become the columns' centres."""
    if n_rows <= _CENTRE_SAMPLE:
        return np.arange(n_rows)
    return (uniforms(stream(0, "centres"), _CENTRE_SAMPLE) * n_rows).astype(np.int64)


def complete_schema(schema: Schema, seen: MatrixSummary, sample: Matrix) -> Schema:
    """Add what only the encoded rows show: which columns have missing values, and their centres."""
    columns = schema.columns
    ordered = np.sort(np.where(np.isfinite(sample), sample, np.nan), axis=0)
    middle = np.isfinite(ordered).sum(axis=0) // 2
    centres: Floats = np.nan_to_num(ordered[middle, np.arange(len(columns))])
    facts = zip(columns, (seen.n_missing > 0).tolist(), centres.tolist(), strict=True)
    completed = (replace(column, has_missing=missing, centre=centre) for column, missing, centre in facts)
    return replace(schema, columns=tuple(completed))


def column_of_values(name: str, cells: Cells) -> Column:
    return Column(
        name, cells.kind, precision=cells.precision, zone=cells.zone if cells.kind == "date" else None
    )


def columns_of_labels(found: dict[str, tuple[Cells, LabelCounts]], context: ReadContext) -> dict[str, Column]:
    """The columns for cells of text, from their labels' counts alone. It reads none of the cells' values."""
    columns, undeclared = {}, {}
    for name, (cells, counted) in found.items():
        if cells.loose and all(map(_is_plain_number, counted.used)):
            columns[name] = Column(name, "number")
        elif not cells.declared:
            undeclared[name] = counted
    loose = [name for name in undeclared if found[name][0].loose]
    formats = infer_formats(undeclared, context, "categorical_features", loose)
    for name in found.keys() - columns.keys():
        labels, text = found[name][1].used, formats.get(name)
        if text and text.kind != "text":
            columns[name] = Column(
                name, _KIND_OF_FORMAT.get(text.kind, "number"), zone=text.zone, format=text
            )
            continue
        if text:
            labels = list(relabelled(Cells("category", np.empty(0, np.intp), labels), text).labels)
        columns[name] = Column(name, "category", tuple(sorted(set(labels))), format=text)
    return columns


def _is_plain_number(label: Any) -> bool:
    is_code = isinstance(label, str) and label[:1] == "0" and label[1:2].isdigit()
    return not is_code and read_label(label, "number") is not None


def declared_categories(categorical: Any, names: list[str]) -> set[int]:
    if categorical is None or (isinstance(categorical, str) and categorical == "from_dtype"):
        return set()
    given = [categorical] if isinstance(categorical, str) else list(categorical)
    if given and all(isinstance(entry, bool | np.bool_) for entry in given):
        if len(given) != len(names):
            raise InputError(
                f"categorical_features is a mask of {len(given)} entries for {len(names)} columns."
            )
        return set(np.flatnonzero(given).tolist())
    return {column_position(names, entry, "categorical_features") for entry in given}


def column_position(names: list[str], column: Any, setting: str) -> int:
    if isinstance(column, str):
        if column not in names:
            raise InputError(
                f"{setting} names {column!r}, which is not a column. {suggestion(column, names)}"
            )
        return names.index(column)
    if not isinstance(column, int | np.integer) or not 0 <= column < len(names):
        raise InputError(
            f"{setting} has {column!r}, but columns go by name or by position, 0 to {len(names) - 1}."
        )
    return int(column)
