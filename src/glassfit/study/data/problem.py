"""A problem is a table made ready for study: its target, its inputs, and which rows are the test set."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.utils.validation import has_fit_parameter

from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.storable import require, storable
from glassfit.study.data.splits import Fold, Splitter
from glassfit.study.data.target import Target
from glassfit.study.data.units import find_units
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.postprocess.policy import Policy
from glassfit.tables.cells import Cells, Content, polars_cells
from glassfit.tables.columns import read_labels
from glassfit.tables.frames import Frame, frame_of_cells
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.targets import checked_exposure, finite_numbers, refuse_rows

UNUSED, TRAINING, TEST, BETWEEN = 0, 1, 2, 3  # BETWEEN is left out, or its group would span both sets
_FEWEST_BLOCKS = 10
_MANY_COPIES = 0.05


@storable("Design")
@dataclass(frozen=True, eq=False)
class Design:
    """The role of each column, and in `roles` that of each row.

    `contents` has the features that are text or identifiers, so that every fit reads them alike.
    """

    target: Target
    features: list[str]
    roles: NDArray[np.int8]
    seed: int
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    slices: list[str] = field(default_factory=list)
    contents: dict[str, Content] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(self.roles.ndim == 1, "each row has one role")

    @property
    def columns(self) -> list[str]:
        named = [self.target.name, *self.features, self.weight, self.group, self.time, *self.slices]
        named.append(self.target.exposure)
        return [name for name in dict.fromkeys(named) if name is not None]

    def rows(self, *roles: int) -> Ints:
        return np.flatnonzero(np.isin(self.roles, roles))


class Problem:
    """Every array has one entry for each row of the table, and `rows` are always the table's own numbers."""

    def __init__(self, table: pl.DataFrame, design: Design) -> None:
        self.table, self.design, self.target = table, design, design.target
        self.usable = design.rows(TRAINING, TEST, BETWEEN)
        self.task, self.y = self.target.task, self.target.encode(table[self.target.name], self.usable)
        weight, time = (
            weights_of(table, design.weight, self.usable),
            times_of(table, design.time, self.usable),
        )
        exposure = exposures_of(table, self.target.exposure, self.usable)
        self.metadata = RowMetadata(self.y, weight, time=time, exposure=exposure)

    @cached_property
    def units_and_notes(self) -> tuple[Ints, list[str]]:
        rows, group = self.usable, self.design.group
        found, notes = find_units(
            self.inputs(rows),
            self.y[rows],
            self.task.is_classification,
            None if group is None else self.column(group, rows),
        )
        units = np.zeros(self.table.height, np.int64)
        units[rows] = found
        return units, notes

    @property
    def units(self) -> Ints:
        return self.units_and_notes[0]

    @cached_property
    def splitter(self) -> Splitter:
        return Splitter(replace(self.metadata, group=self.units), self.task, self.design.seed)

    @property
    def rows_are_related(self) -> bool:
        """Whether an estimator's own random split would mislead it."""
        return self.metadata.time is not None or self.units.max() + 1 < (1 - _MANY_COPIES) * len(self.usable)

    @cached_property
    def cells(self) -> list[Cells]:
        features, contents = self.design.features, self.design.contents
        return [
            polars_cells(self.table[name], name)._replace(content=contents.get(name)) for name in features
        ]

    def column(self, name: str, rows: Ints) -> pl.Series:
        """Nameless, because Polars would read a name like ^a$ as a pattern."""
        return self.table[name].alias("").gather(rows)

    def inputs(self, rows: Ints) -> pl.DataFrame:
        return pl.DataFrame([self.table[name] for name in self.design.features])[rows]

    def frame(self, rows: Ints) -> Frame:
        """The same as `inputs` for an estimator of ours, without reading the text again for every fit."""
        frame = frame_of_cells(self.design.features, self.cells, rows)
        if not self.design.contents:
            return frame
        return frame._replace(groups=self.units[rows], times=self.metadata.take(rows).time)

    def fitted_target(self, rows: Ints) -> pl.Series:
        """The labels, or the numbers on the scale that models fit."""
        if self.task.is_regression:
            return pl.Series(self.target.name, self.target.transform.forward(self.y[rows]))
        return self.target.labels(self.y[rows], self.target.name)

    def fit_arguments(self, rows: Ints, estimator: Any) -> dict[str, Any]:
        """These rows, as the keywords of an estimator's `fit`. One that takes no exposure gets the rates."""
        arguments = {
            "X": self.frame(rows),
            "y": self.fitted_target(rows),
            "sample_weight": self.weights(rows),
        }
        if (own := self.metadata.take(rows)).exposure is None:
            return arguments
        if has_fit_parameter(estimator, "exposure"):
            return arguments | {"exposure": own.exposure}
        rates, unit = own.per_unit(), own.mean(own.exposure)
        return arguments | {
            "y": pl.Series(self.target.name, rates.target),
            "sample_weight": rates.weights / unit,
        }

    def weights(self, rows: Ints) -> Floats | None:
        return self.metadata.take(rows).weight

    def clusters(self, rows: Ints) -> Ints:
        """Units, or blocks of time, since the errors of neighbours in time are correlated."""
        if self.metadata.time is None or self.design.group is not None:
            return self.units[rows]
        return time_clusters(self.metadata.time[rows], self.units[rows])

    def held_out(self, folds: list[Fold], overlapping: bool = True, policy: Policy | None = None) -> HeldOut:
        rows = np.concatenate([fold.held for fold in folds])
        numbers = np.repeat(np.arange(len(folds)), [len(fold.held) for fold in folds])
        n_training = float(np.mean([len(fold.training) for fold in folds]))
        overlap = 1 + len(rows) / n_training if overlapping else 1.0
        metadata = replace(self.metadata.take(rows), group=self.clusters(rows))
        return HeldOut(
            rows,
            metadata,
            numbers,
            overlap,
            positive=self.target.positive,
            policy=policy,
            loss=self.task.loss,
        )


def time_clusters(times: Floats, units: Ints) -> Ints:
    n_blocks = max(_FEWEST_BLOCKS, int(len(times) ** 0.5))
    edges = np.quantile(times, np.linspace(0, 1, n_blocks, endpoint=False))
    blocks = edges.searchsorted(times, "right")
    # A few periods, such as years, are too few to be the observations.
    return blocks if len(np.unique(blocks)) >= _FEWEST_BLOCKS else units


def weights_of(table: pl.DataFrame, name: str | None, rows: Ints) -> Floats | None:
    if name is None:
        return None
    weight = np.zeros(table.height)
    weight[rows] = finite_numbers(polars_cells(table[name], name), f"The weight {name!r}", rows)
    refuse_rows(weight < 0, f"The weight {name!r} is negative", None, weight)
    return weight


def exposures_of(table: pl.DataFrame, name: str | None, rows: Ints) -> Floats | None:
    if name is None:
        return None
    exposure = np.ones(table.height)
    exposure[rows] = checked_exposure(polars_cells(table[name], name), f"The exposure {name!r}", rows)
    return exposure


def times_of(table: pl.DataFrame, name: str | None, rows: Ints) -> Floats | None:
    if name is None:
        return None
    cells = polars_cells(table[name], name)
    if cells.kind == "category":
        cells = Cells("date", read_labels(cells, "date", f"Column {name!r}"))
    times = cells.values.astype(np.float64)
    refuse_rows(~np.isfinite(times[rows]), f"The time {name!r} is missing", rows)
    return times
