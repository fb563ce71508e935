"""The schema: a table's columns as learned in training, and the way from any table to one matrix.

In the matrix a missing value is NaN, a date is seconds since 1970, and a category is its code, or
`UNSEEN`. A number, boolean or date column that had no missing values in training has them imputed.
The matrix of a table with sparse columns is a `SparseMatrix`. A model's `inputs` are that matrix, and then
the features of any free text.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from glassfit.runtime.arrays import Flags, Floats, Ints, Matrix
from glassfit.runtime.errors import DataWarning, InputError, suggestion, warn
from glassfit.runtime.finite import all_finite
from glassfit.runtime.sparse.matrix import SparseMatrix, stored_values
from glassfit.runtime.storable import require, storable
from glassfit.tables.columns import Column
from glassfit.tables.frames import Frame, default_names, open_frame
from glassfit.tables.names import require_columns
from glassfit.tables.record import Reading
from glassfit.tables.sparse import NumberColumns
from glassfit.tables.summary import MatrixSummary, summarize
from glassfit.tables.text.features import RowTexts, TextFeatures, side_by_side

COLUMNS_KEY = "(columns)"

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


class ColumnArrays(NamedTuple):
    """What a fit asks of all the columns at once. `n_levels` is -1 for any but a category."""

    n_levels: Ints
    is_date: Flags
    has_missing: Flags
    centres: Floats
    precisions: Floats


@storable("Schema")
@dataclass(frozen=True)
class Schema:
    """`named` is false where the training table had no column names, so that position decides.

    `numbered` is true where it had pandas' labels 0, 1, 2 and so on, which a later frame may reorder.
    `text` has what a fit learned of each column of text. Of `inputs`, the last `n_words` are its terms.
    """

    columns: tuple[Column, ...] | NumberColumns
    named: bool
    numbered: bool = False
    text: tuple[TextFeatures, ...] = ()
    n_words: int = 0

    def __post_init__(self) -> None:
        is_unnamed = isinstance(self.columns, NumberColumns) and not self.columns.names
        n_names = len(self.columns) if is_unnamed else len(set(self.names))
        require(0 < n_names == len(self.columns), "the columns have distinct names")
        positions = [each.position for each in self.text]
        require(not positions or positions == self.text_positions, "the terms are those of columns of text")

    @cached_property
    def names(self) -> list[str]:
        if isinstance(self.columns, NumberColumns):
            return list(self.columns.names) or default_names(len(self.columns))
        return [column.name for column in self.columns]

    @cached_property
    def arrays(self) -> ColumnArrays:
        columns = self.columns
        if isinstance(columns, NumberColumns):
            kinds = np.full(len(columns), -1), np.zeros(len(columns), bool)
            return ColumnArrays(*kinds, columns.has_missing, columns.centres, columns.precisions)
        return ColumnArrays(
            np.array([len(column.levels) if column.kind == "category" else -1 for column in columns]),
            np.array([column.kind == "date" for column in columns]),
            np.array([column.has_missing for column in columns]),
            np.array([column.centre for column in columns], np.float64),
            np.array([column.precision for column in columns], np.float64),
        )

    @cached_property
    def text_positions(self) -> list[int]:
        columns = () if isinstance(self.columns, NumberColumns) else self.columns
        return [at for at, column in enumerate(columns) if column.is_text]

    @property
    def inputs(self) -> "Schema":
        """The columns that the engine sees: the table's own, then a number for each feature of its text."""
        return self._with_features if self.text else self

    @cached_property
    def _with_features(self) -> "Schema":
        columns, taken = list(self.columns), set(self.names)
        for text in self.text:
            for feature in text.names:
                name = f"{self.names[text.position]}: {feature}"
                while name in taken:
                    name += "_"
                taken.add(name)
                columns.append(Column(name, "number"))
        return Schema(
            tuple(columns), self.named, n_words=sum(own.width for own in self.text if not own.labels)
        )

    @cached_property
    def sources(self) -> Ints:
        """For each of the `inputs`, the table's column that it comes from."""
        features = (np.full(text.width, text.position) for text in self.text)
        return np.concatenate([np.arange(len(self.columns)), *features])

    def by_column(self, amounts: Floats) -> Floats:
        """Amounts for the `inputs`, along the last axis, added up for each of the table's columns."""
        if not self.text:
            return amounts
        first = len(self.columns)
        totals = amounts[..., :first].copy()
        for text in self.text:
            totals[..., text.position] += amounts[..., first : first + text.width].sum(axis=-1)
            first += text.width
        return totals

    def texts(self, frame: Frame, rows: Ints | None = None) -> list[RowTexts]:
        """What a table has in each column of text."""
        if not self.text_positions:
            return []
        places = self._find(frame, "the model")
        columns = ((self.columns[at], int(places[at])) for at in self.text_positions)
        return [RowTexts.of(column.labels_of(frame.cells(at, column.name)), rows) for column, at in columns]

    def encode_inputs(
        self, X: Any, owner: str = "the model", rows: Ints | None = None, n_threads: int = 1
    ) -> Matrix:
        """What `encode` gives, and then the features of the text."""
        if not self.text:
            return self.encode(X, owner, rows, n_threads)
        frame = open_frame(X).cached()
        values, texts = self.encode(frame, owner, rows, n_threads), self.texts(frame, rows)
        return side_by_side(values, [own.encode(each) for own, each in zip(self.text, texts, strict=True)])

    def with_whole_texts(self, frame: Frame, values: Matrix, rows: Ints | None) -> tuple["Schema", Matrix]:
        """The schema and matrix of some rows, with a level for each of their texts, so that none is lost."""
        if not self.text_positions:
            return self, values
        columns, values = list(self.columns), values.copy("F")
        for at, texts in zip(self.text_positions, self.texts(frame, rows), strict=True):
            levels, codes = np.unique(np.array(texts.distinct, object), return_inverse=True)
            columns[at] = replace(columns[at], levels=tuple(levels))
            values[:, at] = np.where(np.isnan(values[:, at]), np.nan, codes[texts.codes])
        return Schema(tuple(columns), self.named, self.numbered), values

    def text_fingerprint(self, texts: list[RowTexts]) -> dict[str, str]:
        """Digests for the columns of text, to take the place of those of their codes."""
        digests: dict[str, str] = {}
        for at, own in zip(self.text_positions, texts, strict=True):
            digests |= summarize(own.checksums()[:, None]).fingerprint([self.names[at]])
        return digests

    @cached_property
    def _not_numeric(self) -> list[int]:
        return np.flatnonzero((self.arrays.n_levels >= 0) | self.arrays.is_date).tolist()

    @cached_property
    def _all_numeric(self) -> bool:
        return not self._not_numeric

    def fingerprint(self, seen: MatrixSummary) -> dict[str, str]:
        """A digest for each column; for a table of sparse columns alone, one for them all."""
        if isinstance(self.columns, NumberColumns):
            digests = seen.digests.astype("<i8").tobytes()
            return {COLUMNS_KEY: hashlib.blake2b(digests, digest_size=8).hexdigest()}
        return seen.fingerprint(self.names)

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
        if not all_finite(stored_values(values), n_threads):
            values = self._impute_new_missing(values, summarize(values, n_threads).n_missing, notices)
        warn(DataWarning, notices)
        return values

    def fits_as_it_is(self, X: Any) -> bool:
        """Whether `X` is already the schema's matrix, provided that nothing in it is missing."""
        is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype in _FLOATS
        return is_matrix and self._all_numeric and X.shape[1] == len(self.columns)

    def _find(self, frame: Frame, owner: str) -> Ints:
        """Where each training column is in the frame."""
        labels = frame.column_labels or []
        if not labels and frame.n_columns == len(self.columns):
            return np.arange(frame.n_columns)
        position_of = {label: position for position, label in enumerate(labels)}
        numbers = [str(at) for at in range(len(self.columns))] if self.numbered else self.names
        for wanted in (self.names, numbers):
            if all(name in position_of for name in wanted):
                return np.array([position_of[name] for name in wanted])
        if self.numbered and labels and all(map(str.isdecimal, labels)) and not frame.numbered:
            require_columns(numbers, labels)
        if self.named and (frame.names is not None or not position_of.keys().isdisjoint(self.names)):
            require_columns(self.names, labels)
        if frame.n_columns != len(self.columns):
            raise InputError(
                f"X has {frame.n_columns} features, "
                f"but {owner} is expecting {len(self.columns)} features as input."
            )
        return np.arange(frame.n_columns)

    def _gather(self, frame: Frame, positions: Ints, notices: list[str]) -> Matrix:
        is_in_order = np.array_equal(positions, np.arange(frame.n_columns))
        if frame.matrix is not None and self._all_numeric:
            return frame.matrix if is_in_order else frame.matrix[:, positions]
        if frame.as_floats and self._all_numeric and is_in_order:
            return np.asfortranarray(frame.as_floats())
        if not frame.sparse:
            return self._read(frame, positions, range(len(positions)), notices)
        others = sorted(
            {*self._not_numeric, *np.flatnonzero(np.isin(positions, frame.sparse.others)).tolist()}
        )
        cells = self._read(frame, positions, others, notices)
        return frame.sparse.matrix.select(positions).with_columns(others, cells).as_matrix()

    def _read(self, frame: Frame, positions: Ints, wanted: Sequence[int], notices: list[str]) -> Matrix:
        values = np.empty((frame.n_rows, len(wanted)), order="F")
        for place, at in enumerate(wanted):
            column = self.columns[at]
            values[:, place] = column.encode(frame.cells(int(positions[at]), column.name), notices)
        return values

    def _impute_new_missing(self, values: Matrix, n_missing: Ints, notices: list[str]) -> Matrix:
        is_new = (n_missing > 0) & ~self.arrays.has_missing
        notices += [
            self.columns[at].new_missing_notice(n_missing[at]) for at in np.flatnonzero(is_new).tolist()
        ]
        if not is_new.any():
            return values
        stand_ins = np.where(is_new & (self.arrays.n_levels < 0), self.arrays.centres, np.nan)
        if isinstance(values, SparseMatrix):
            _, columns, stored = values.rows
            return values.with_values(np.where(np.isnan(stored), stand_ins[columns], stored)).as_matrix()
        values = values.copy("K")  # it may be the caller's
        for at in np.flatnonzero(~np.isnan(stand_ins)):
            values[np.isnan(values[:, at]), at] = stand_ins[at]
        return values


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
