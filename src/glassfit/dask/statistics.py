"""The first pass over a table collects its partitions' lengths, its columns, classes and weights."""

from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassfit.dask.partitions import RawPart
from glassfit.runtime import limits
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import DataWarning, InputError, collecting_warnings, listing, renumbered, warn
from glassfit.runtime.sums import total_weight
from glassfit.tables.cells import Cells, Content, Kind
from glassfit.tables.dtypes.inference import (
    column_of_values,
    columns_of_labels,
    declared_categories,
    training_cells,
)
from glassfit.tables.dtypes.text import LabelCounts, count_labels, estimator_context
from glassfit.tables.dtypes.zones import common_zone
from glassfit.tables.frames import Frame, default_names, open_frame, warn_of_misalignment
from glassfit.tables.schema import Schema
from glassfit.tables.targets import checked_weights, class_labels, finite_numbers, read_column, read_exposure

_MOST_NOTICES = 5  # each partition may give its own example
MOST_LEVELS = 1_000_000  # every level is sent to the driver, and from there to every worker


class StatsRequest(NamedTuple):
    """What to collect. Without `learns`, the columns' types are known already and are not examined."""

    target_name: str
    classifies: bool
    categorical: Any = None
    learns: bool = True


class ColumnStats(NamedTuple):
    """One column in some partitions. `kind` is `None` where it has had only missing values."""

    kind: Kind | None
    precision: float
    loose: bool
    declared: bool
    zone: str
    counts: Counter[Any]
    notices: list[str]
    content: Content | None = None

    def merged(self, other: "ColumnStats", name: str) -> "ColumnStats":
        if len({self.kind, other.kind} - {None}) > 1:
            kinds = sorted({"category": "text"}.get(str(s.kind), f"{s.kind}s") for s in (self, other))
            raise InputError(
                f"Column {name!r} holds {kinds[0]} in one partition and {kinds[1]} in another. "
                f"Give it one type, or list it in categorical_features."
            )
        if self.kind == other.kind and bool(self.zone) != bool(other.zone):
            raise InputError(f"Column {name!r} has a time zone in one partition and none in another.")
        counts = self.counts + other.counts
        _check_levels(name, len(counts))
        precision = max(self.precision, other.precision)
        notices = self.notices or other.notices
        loose, declared = self.loose or other.loose, self.declared or other.declared
        zone = common_zone({self.zone, other.zone} - {""})
        return ColumnStats(
            self.kind or other.kind,
            precision,
            loose,
            declared,
            zone,
            counts,
            notices,
            self.content if self.kind else other.content,
        )

    def as_cells(self) -> Cells:
        """Cells of the column's type, without any rows."""
        cells = Cells(self.kind or "number", np.empty(0), list(self.counts), self.precision, self.loose)
        return cells._replace(zone=self.zone, declared=self.declared, content=self.content)


class ValueStats(NamedTuple):
    """What some rows of positive weight hold. `targets` are their classes, or else their rates' range."""

    names: list[str]
    named: bool
    numbered: bool
    columns: list[ColumnStats]
    targets: NDArray[Any]
    weight_range: Floats
    total_weight: Fraction
    has_exposure: bool
    notices: list[str]

    def schema(self, finds_text: bool) -> Schema:
        """For now every column may have missing values, so that encoding fills none."""
        columns, categories, notices = {}, {}, list[str]()
        for name, seen in zip(self.names, self.columns, strict=True):
            if (cells := seen.as_cells()).kind == "category":
                categories[name] = (
                    cells,
                    LabelCounts(cells.labels, np.array([*seen.counts.values()], np.int64)),
                )
            else:
                columns[name] = column_of_values(name, cells)
        with estimator_context(notices) as context:
            columns |= columns_of_labels(categories, context, None if finds_text else ())
        if texts := [name for name in self.names if columns[name].is_text]:
            raise InputError(
                f"Column {listing(texts)} holds text, whose words cannot be learned on a cluster. "
                f"Leave it out, or read it as labels with text_features=[] or categorical_features."
            )
        warn(DataWarning, notices)
        ordered = tuple(replace(columns[name], has_missing=True) for name in self.names)
        return Schema(ordered, self.named, self.numbered)


@dataclass(frozen=True)
class TableStatistics:
    """For each partition in order, its length and its rows of positive weight.

    A partition does not yet know its offset, so the row number in an `error` is shifted as parts merge.
    """

    request: StatsRequest
    lengths: list[int]
    n_kept: list[int]
    contents: ValueStats | None = None
    error: InputError | None = None

    def __add__(self, later: "TableStatistics") -> "TableStatistics":
        error = self.error or (later.error and renumbered(later.error, sum(self.lengths)))
        contents = self.contents or later.contents
        if self.contents and later.contents and not error:
            contents = _merged(self.contents, later.contents, self.request)
        return TableStatistics(
            self.request, self.lengths + later.lengths, self.n_kept + later.n_kept, contents, error
        )


def positive_rows(raw: RawPart, n_rows: int) -> tuple[Floats | None, Ints | None]:
    """The positive weights, and their rows unless that is all."""
    if raw.weight is None:
        return None, None
    weight = checked_weights(raw.weight, n_rows)
    return (weight, None) if weight.all() else (weight[weight > 0], np.flatnonzero(weight))


def collect_stats(request: StatsRequest, raw: RawPart) -> TableStatistics:
    n_rows = len(raw.X)
    for column, name in (
        (raw.y, request.target_name),
        (raw.weight, "sample_weight"),
        (raw.exposure, "exposure"),
    ):
        if hasattr(column, "shape") and column.shape[:1] not in ((), (n_rows,)):
            raise InputError(
                f"A partition of X has {n_rows:,} rows, but that of {name} has {len(column):,}. "
                f"Partition them alike, or keep them in one data frame."
            )
    try:
        weight, rows = positive_rows(raw, n_rows) if n_rows else (None, None)
        n_kept = n_rows if rows is None else len(rows)
        contents = _contents(request, raw, weight, rows) if n_kept else None
    except InputError as error:
        return TableStatistics(request, [n_rows], [0], error=error.with_traceback(None))
    return TableStatistics(request, [n_rows], [n_kept], contents)


def _contents(request: StatsRequest, raw: RawPart, weight: Floats | None, rows: Ints | None) -> ValueStats:
    frame = open_frame(raw.X).without_stored_index()
    limits.check_columns(frame.n_columns)
    if not frame.n_columns:
        raise InputError("The table is empty: it has no column besides the target.")
    names = frame.names or default_names(frame.n_columns)
    declared = declared_categories(request.categorical, names)
    examined = enumerate(names) if request.learns else ()
    columns = [_column_stats(frame, at, name, at in declared, rows) for at, name in examined]
    cells = read_column(raw.y, request.target_name, frame.n_rows)[0]
    with collecting_warnings() as caught:
        warn_of_misalignment(raw.X, y=raw.y, sample_weight=raw.weight, exposure=raw.exposure)
        if request.classifies:
            targets = class_labels(cells, request.target_name, rows)[0]
            limits.check_classes(len(targets))
        else:
            exposure = read_exposure(raw.exposure, frame.n_rows, rows)
            totals = finite_numbers(cells, request.target_name, rows)
            targets = _range(totals if exposure is None else totals / exposure)
    weights, total = _range(np.ones(1) if weight is None else weight), total_weight(frame.n_rows, weight)
    notices = [line for warning in caught for line in str(warning).splitlines()]
    return ValueStats(
        names,
        frame.names is not None,
        frame.numbered,
        columns,
        targets,
        weights,
        total,
        raw.exposure is not None,
        notices,
    )


def _column_stats(frame: Frame, at: int, name: str, is_declared: bool, rows: Ints | None) -> ColumnStats:
    cells, notices = training_cells(frame, at, name, is_declared)
    counts = count_labels(cells, rows).counts if cells.kind == "category" else np.empty(0, np.int64)
    met = np.flatnonzero(counts).tolist()
    _check_levels(name, len(met))
    # Text with nothing but missing values passes for numbers.
    is_blank = cells.kind == "number" and np.isnan(cells.values[0]) and np.isnan(cells.values).all()
    levels: Counter[Any] = Counter()
    for code in met:
        levels[cells.labels[code]] += int(counts[code])
    kind = None if is_blank else cells.kind
    return ColumnStats(
        kind, cells.precision, cells.loose, cells.declared, cells.zone or "", levels, notices, cells.content
    )


def _check_levels(name: str, n_levels: int) -> None:
    if n_levels > MOST_LEVELS:
        raise InputError(
            f"Column {name!r} has over {MOST_LEVELS:,} categories, the limit on a cluster. "
            f"Drop it if it is an identifier, convert it if it holds numbers or dates, "
            f"or else pool its rare values."
        )


def _range(values: Floats) -> Floats:
    return np.array([values.min(), values.max()])


def _merged(first: ValueStats, second: ValueStats, request: StatsRequest) -> ValueStats:
    if first.names != second.names:
        odd = sorted({*first.names} ^ {*second.names})
        raise InputError(f"The partitions' columns differ in {listing(odd) if odd else 'their order'}.")
    targets = np.concatenate([first.targets, second.targets])
    if len({isinstance(label, str) for label in targets.tolist()}) > 1:
        raise InputError(
            f"Unknown label type: {request.target_name} mixes text with other values "
            f"({listing(targets.tolist())})."
        )
    targets = np.unique(targets) if request.classifies else _range(targets)
    limits.check_classes(len(targets))
    return first._replace(
        columns=[
            a.merged(b, name) for a, b, name in zip(first.columns, second.columns, first.names, strict=False)
        ],
        targets=targets,
        weight_range=_range(np.concatenate([first.weight_range, second.weight_range])),
        total_weight=first.total_weight + second.total_weight,
        notices=list(dict.fromkeys(first.notices + second.notices))[:_MOST_NOTICES],
    )
