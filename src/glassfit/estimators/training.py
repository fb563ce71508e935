"""What a caller passes to `fit`, checked and turned into arrays."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from glassfit.estimators.parameters import POSITIVE
from glassfit.estimators.task import Task
from glassfit.losses.classification import class_totals
from glassfit.runtime import limits
from glassfit.runtime.arrays import Flags, Floats, Ints, Matrix
from glassfit.runtime.errors import InputError, listing, warn
from glassfit.tables.cells import Cells
from glassfit.tables.columns import as_category
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.schema import Schema
from glassfit.tables.summary import summarize
from glassfit.tables.targets import read_column, refuse_rows
from glassfit.trace.finding import Finding
from glassfit.trace.record import Choice


@dataclass(frozen=True)
class Training:
    """The rows that a fit sees. Rows of weight zero are gone; `rows` then gives the others' numbers.

    The target is empty for an estimator that has none. The weight is `None` where all are 1, and includes
    any class weights. `n_table_rows` counts the rows that the caller gave, whatever they weigh.

    With text, `schema` and `values` go on to its features, and `table_schema` is of the table alone. Where
    its scores are held-out ones, a replay also has the values as they are `served`. `details` join the trace.
    """

    schema: Schema
    values: Matrix
    metadata: RowMetadata
    rows: Ints | None
    task: Task
    seed: int
    n_threads: int
    fingerprint: dict[str, str] = field(default_factory=dict)
    choices: tuple[Choice, ...] = ()
    findings: tuple[Finding, ...] = ()
    class_factors: Floats | None = None
    n_table_rows: int = 0
    table_schema: Schema | None = None
    served: Matrix | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def table(self) -> Schema:
        """The schema that reads the caller's tables, which the estimator keeps."""
        return self.table_schema or self.schema

    @property
    def target(self) -> Floats:
        return self.metadata.target

    @property
    def weight(self) -> Floats | None:
        return self.metadata.weight

    @property
    def weight_factor(self) -> float:
        """What small weights were multiplied by."""
        return next((choice.value for choice in self.choices if choice.name == "weight_factor"), 1.0)

    def weighted(self, weight: Floats) -> "Training":
        return replace(self, metadata=replace(self.metadata, weight=weight))

    @property
    def row_numbers(self) -> Ints:
        """Each row's number in the caller's table."""
        return np.arange(len(self.values)) if self.rows is None else self.rows


def target_name(y: Any) -> str:
    name = getattr(y, "name", None)
    return name if name and isinstance(name, str) else "y"


def open_target(y: Any, n_rows: int, owner: str) -> Cells:
    if y is None:
        raise InputError(f"{owner} requires y to be passed, but the target y is None.")
    cells, was_table = read_column(y, target_name(y), n_rows)
    if was_table:
        warn(
            DataConversionWarning,
            ["A column-vector y was passed when a 1d array was expected; it is read as one."],
        )
    return cells


def read_offset(base_margin: Any, n_rows: int, n_outputs: int, rows: Ints | None) -> Floats | None:
    """A raw score for each row and output."""
    if base_margin is None:
        return None
    try:
        margin = np.array(base_margin, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"base_margin must hold numbers: {error}.") from error
    wanted = (n_rows, n_outputs) if n_outputs > 1 else (n_rows,)
    if margin.shape not in (wanted, (n_rows, n_outputs)):
        raise InputError(f"base_margin must have shape {wanted}, not {margin.shape}.")
    margin = margin.reshape(n_rows, n_outputs)[slice(None) if rows is None else rows]
    refuse_rows(np.isfinite(margin).sum(axis=1) < n_outputs, "base_margin is missing or infinite", rows)
    return margin


def read_groups(groups: Any, n_rows: int, rows: Ints | None) -> Ints | None:
    if groups is None:
        return None
    codes = as_category(read_column(groups, "groups", n_rows)[0]).values
    return np.unique(codes if rows is None else codes[rows], return_inverse=True)[1].astype(np.int64)


def read_validation_rows(
    validation_rows: Any, training: Training, keep_classes: bool = False
) -> Flags | None:
    """Which training rows are held out. With `keep_classes`, a class that would be held out whole is not."""
    if validation_rows is None:
        return None
    held = np.zeros(training.n_table_rows, bool)
    try:
        held[np.asarray(validation_rows)] = True
    except (IndexError, ValueError) as error:
        raise InputError(f"validation_rows must be a mask or numbers of the {len(held):,} rows.") from error
    held = held[training.row_numbers]
    if keep_classes and training.task.is_classification:
        held &= np.isin(training.target, training.target[~held])
    if held.all() or not held.any():
        raise InputError("validation_rows must hold out some rows, and leave some to train on.")
    return held


def seed_of(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbits(32)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4), "little")
    return int(random_state)


def rescaling_choices(factor: float) -> tuple[Choice, ...]:
    reason = "the weights averaged below 1, so they were rescaled to average 1"
    return (Choice("weight_factor", factor, reason),) if factor > 1 else ()


def refuse_infinities(values: Matrix, schema: Schema, rows: Ints | None = None) -> None:
    for at in np.flatnonzero(summarize(values).n_infinite)[:1]:
        refuse_rows(np.isinf(values[:, at]), f"Column {schema.names[at]!r} is infinite", rows, values[:, at])


def vector_digest(vector: Floats, first_row: int = 0) -> str:
    return summarize(vector.reshape(-1, 1), first_row=first_row).fingerprint([""])[""]


def with_classes_checked(training: Training, class_weight: Any) -> Training:
    """Refuse a single class, report classes of a single row, and fold in the class weights."""
    labels = training.task.labels
    if len(labels) < 2:
        raise InputError(f"The target has only one class, {labels[0]!r}; a classifier needs at least two.")
    limits.check_classes(len(labels))
    totals = class_totals(training.target, training.weight, len(labels))
    if lone := [label for label, total in zip(labels, totals, strict=True) if 0 < total <= 1]:
        subject = f"Class {listing(lone)}" if len(lone) == 1 else f"Each of the classes {listing(lone)}"
        finding = Finding(
            "lone-class",
            "warning",
            f"{subject} has only one row. It stays in training, but cannot be validated.",
            "Collect more rows of it, or merge it with another class.",
            evidence={"classes": lone},
        )
        training = replace(training, findings=(finding,))
    if class_weight is None:
        return training
    factors = class_factors(class_weight, labels, totals)
    weight = factors[training.target.astype(np.intp)] * training.metadata.weights
    return replace(training.weighted(weight), class_factors=factors)


def class_factors(class_weight: Any, labels: list[Any], totals: Floats) -> Floats:
    if class_weight == "balanced":
        balanced: Floats = totals.sum() / (len(labels) * np.where(totals, totals, np.inf))
        return balanced
    unknown = [label for label in class_weight if label not in labels]
    if unknown and not all(label in class_weight for label in labels):
        raise InputError(f"class_weight names {listing(unknown)}, but the classes are {listing(labels)}.")
    factors = [class_weight.get(label, 1.0) for label in labels]
    if not all(map(POSITIVE.allows, factors)):
        raise InputError(f"Each class_weight must be a number above 0, not {class_weight!r}.")
    return np.array(factors, np.float64)
