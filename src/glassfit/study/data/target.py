"""The target: which task it sets, its classes, and the scale on which models fit it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glassfit.estimators.objective import check_domain
from glassfit.estimators.task import REGRESSION, Task
from glassfit.losses.base import Loss
from glassfit.losses.choosing import is_built_in
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError, listing, suggestion
from glassfit.runtime.keywords import keyword
from glassfit.runtime.limits import check_classes
from glassfit.runtime.storable import require, storable
from glassfit.study.data.conversion import labels_at
from glassfit.study.data.objective import loss_hint, loss_of, names_regression_loss
from glassfit.study.options import Options
from glassfit.tables.cells import Cells, polars_cells
from glassfit.tables.columns import label_text, read_label
from glassfit.tables.names import folded
from glassfit.tables.targets import class_labels, finite_numbers, refuse_rows

_AFFIRMATIVE = {"1", "true", "t", "yes", "y", "positive", "pos"}
LARGEST_LOG = 300.0  # the square of its exponential is still finite


@storable("Transform")
@dataclass(frozen=True)
class Transform:
    """From the target's units to the scale that a model fits, and back."""

    kind: Literal["identity", "log", "log1p"] = "identity"

    def forward(self, y: Floats) -> Floats:
        return y if self.kind == "identity" else np.log(y) if self.kind == "log" else np.log1p(y)

    def inverse(self, fitted: Floats) -> Floats:
        if self.kind == "identity":
            return fitted
        bounded = np.clip(fitted, -LARGEST_LOG, LARGEST_LOG)
        return np.exp(bounded) if self.kind == "log" else np.expm1(bounded)


@storable("Target")
@dataclass(frozen=True, eq=False)
class Target:
    """`classes` is `None` for regression. `positive` is a position among exactly two of them.

    `loss` is what the models of a number minimise, if that was asked for, and `exposure` the column that
    the number is a total over.
    """

    name: str
    classes: NDArray[Any] | None = None
    positive: int | None = None
    transform: Transform = Transform()
    loss: Loss | None = None
    exposure: str | None = None

    def __post_init__(self) -> None:
        if self.classes is not None:
            require(self.classes.ndim == 1 and len(self.classes) > 1, "there are classes")
        require(
            self.positive in ((0, 1) if self.task.name == "binary" else (None,)), "one of two is positive"
        )

    @cached_property
    def task(self) -> Task:
        if self.classes is not None:
            return Task(self.classes)
        judged_by = self.loss and (self.loss if self.loss._quantiles else self.loss._metric)
        return replace(REGRESSION, own_loss=judged_by)

    def position(self, label: Any, setting: str) -> int:
        """The class that the user meant, however it was typed."""
        names, text = self.task.class_names, label_text(label)
        alike = [at for at, name in enumerate(names) if name == text]
        alike = alike or [at for at, name in enumerate(names) if folded(name) == folded(text)]
        if not alike and (value := read_label(label, "boolean")) is not None:
            alike = [at for at, name in enumerate(names) if read_label(name, "boolean") == value]
        if len(alike) != 1:
            raise InputError(
                f"{keyword(setting)} {label!r} is not a class of {self.name!r}. {suggestion(text, names)}"
            )
        return alike[0]

    def encode(self, column: pl.Series, rows: Ints) -> Floats:
        """Numbers or class positions for the whole table, NaN outside `rows`."""
        y = np.full(len(column), np.nan)
        y[rows] = self.task.encode(polars_cells(column, self.name), _called(self.name), rows)
        return y

    def number_columns(self, outputs: list[Any], exposure: Any) -> dict[str, Any]:
        """Names a regressor's outputs, be they arrays or nodes of a graph.

        Of several quantiles only the median is a `prediction`. All but `rate` are for the whole exposure.
        """
        loss, totals = self.task.loss, [own if exposure is None else own * exposure for own in outputs]
        columns = {}
        if loss.n_outputs == 1 or 0.5 in loss._quantiles:
            columns["prediction"] = totals[loss._middle]
            if exposure is not None:
                columns["rate"] = outputs[loss._middle]
        return columns | {f"q_{level}": own for level, own in zip(loss._quantiles, totals, strict=False)}

    @cached_property
    def _dtype(self) -> pl.DataType:
        return pl.Series(self.task.labels).dtype

    def labels(self, positions: NDArray[Any], name: str) -> pl.Series:
        return labels_at(self.task.labels, positions.astype(np.int64), self._dtype).alias(name)


def _called(name: str) -> str:
    return f"The target {name!r}"


def learn_target(column: pl.Series, rows: Ints, options: Options, notes: list[str]) -> Target:
    name, cells = column.name, polars_cells(column, column.name)
    for_numbers = [
        option for option in ("loss", "power", "exposure", "quantiles") if getattr(options, option)
    ]
    is_asked = cells.kind != "category" and (for_numbers or names_regression_loss(options.settings))
    task = options.task or ("regression" if is_asked else _infer_task(cells, rows, name, notes))
    if task == "regression":
        return _number(cells, rows, name, options, notes)

    for option in (*for_numbers, *["log_target"] * options.log_target):
        remedy = keyword("task", ...)
        raise InputError(f"{keyword(option)} needs numbers, but {name!r} holds classes. See {remedy}.")
    classes, positions = class_labels(cells, _called(name), rows)
    if len(classes) < 2:
        raise InputError(f"{_called(name)} has only one class, {classes.tolist()[0]!r}: nothing to predict.")
    if len(classes) > max(20, len(rows) / 2):
        raise InputError(
            f"{_called(name)} has {len(classes):,} different values in {len(rows):,} rows, too many for "
            f"classes ({listing(classes.tolist(), 3)}). Is it the right column?"
        )
    check_classes(len(classes))
    if classes.dtype.kind == "f" and np.abs(classes).max() < 2**53:
        classes = classes.astype(np.int64)
    if len(classes) == 2:
        return Target(name, classes, _positive(Target(name, classes, 1), positions, options.positive))
    if task == "binary" or options.positive is not None:
        asked = keyword("task", task) if task == "binary" else keyword("positive")
        raise InputError(f"{asked} needs two classes, but {name!r} has {listing(classes.tolist())}.")
    return Target(name, classes)


def _number(cells: Cells, rows: Ints, name: str, options: Options, notes: list[str]) -> Target:
    if options.positive is not None:
        raise InputError(f"{keyword('positive')} needs two classes, but {name!r} is a regression target.")
    y, loss = finite_numbers(cells, _called(name), rows), loss_of(options.settings)
    if np.ptp(y) == 0:
        raise InputError(f"{_called(name)} is {y[0]:g} in every row, so there is nothing to predict.")
    if loss is not None:
        check_domain(loss, y, rows)
    elif not options.log_target and (hint := loss_hint(y, name)):
        notes.append(hint)
    target = Target(name, loss=loss if is_built_in(loss) else None, exposure=options.exposure)
    if not options.log_target:
        return target
    if loss is not None and loss.link == "log":
        notes.append(
            f"The {loss.name} loss works on logarithms already, so {keyword('log_target')} is not applied."
        )
        return target
    if options.exposure:
        asked, remedy = f"{keyword('log_target')} and {keyword('exposure')}", keyword("loss", "tweedie")
        raise InputError(f"{asked} cannot be combined. For a model on the log scale, try {remedy}.")
    return replace(target, transform=_transform(y, rows, name, notes))


def _infer_task(cells: Cells, rows: Ints, name: str, notes: list[str]) -> str:
    """Whole numbers are classes if there are two, or if they look like codes, counted from 0 or 1."""
    if cells.kind != "number":
        return "regression" if cells.kind == "date" else "classification"
    values, counts = np.unique(cells.values[rows], return_counts=True)
    if len(values) == 1 or len(values) > 30 or not (np.isfinite(values) & (values == values.round())).all():
        return "regression"
    if len(values) == 2:
        return "classification"
    dense = -1 <= values[0] <= 1 and values[-1] <= len(values) + 2 and counts.mean() >= 5
    # Counts have a thin tail, where codes are all in use.
    codes = dense and (len(values) <= 4 or counts.min() >= counts.mean() / 5)
    if codes or counts.mean() >= 5:
        read, other = ("classes", "regression") if codes else ("quantities", "classification")
        otherwise = keyword("task", other)
        notes.append(f"The {len(values)} whole numbers in {name!r} are taken as {read}; see {otherwise}.")
    if codes and (np.diff(counts) < 0).all() and counts[0] > 2 * counts[1] and values[0] == 0:
        notes.append(f"If {name!r} is a count, try {keyword('loss', 'poisson')}.")
    return "classification" if codes else "regression"


def _positive(target: Target, positions: Floats, given: Any) -> int:
    """Unless told, the class that says yes, or else the rarer one."""
    if given is not None:
        return target.position(given, "positive")
    names = [folded(name) for name in target.task.class_names]
    saying_yes = [at for at, name in enumerate(names) if name in _AFFIRMATIVE]
    return saying_yes[0] if saying_yes and names != ["1", "2"] else int(positions.mean() <= 0.5)


def _transform(y: Floats, rows: Ints, name: str, notes: list[str]) -> Transform:
    refuse_rows(y < 0, f"{keyword('log_target')} cannot take the logarithm: {name!r} is negative", rows, y)
    if y.min() > 0:
        return Transform("log")
    notes.append(f"{name!r} has zeros, so the models fit log(1 + value).")
    return Transform("log1p")
