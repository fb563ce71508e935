"""A problem is a table made ready for study: its target, its inputs, and which rows are sealed."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import DataWarning, InputError, listing, warn
from glassfit.runtime.storable import require, storable
from glassfit.study.columns import is_constant, is_identifier
from glassfit.study.heldout import HeldOut
from glassfit.study.options import Options
from glassfit.study.splits import Fold, Splitter, held_share
from glassfit.study.target import Target, learn_target
from glassfit.study.units import find_units
from glassfit.study.wording import count
from glassfit.tables.cells import Cells, polars_cells
from glassfit.tables.columns import Column
from glassfit.tables.frames import Frame
from glassfit.tables.names import find_column
from glassfit.tables.targets import finite_numbers, refuse_rows

UNUSED, TRAINING, TEST, BETWEEN = 0, 1, 2, 3  # a row between the two would let a unit straddle them
FEWEST_ROWS = 5
_FEWEST_TO_SEAL = 10
_FEWEST_STRETCHES = 10
_MANY_COPIES = 0.05


@storable("Design")
@dataclass(frozen=True, eq=False)
class Design:
    """The part that each column plays, and in `roles` the part of each row."""

    target: Target
    features: list[str]
    roles: NDArray[np.int8]
    seed: int
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    slices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(self.roles.ndim == 1, "each row has one role")

    @property
    def columns(self) -> list[str]:
        named = [self.target.name, *self.features, self.weight, self.group, self.time, *self.slices]
        return [name for name in dict.fromkeys(named) if name is not None]

    def rows(self, *roles: int) -> Ints:
        return np.flatnonzero(np.isin(self.roles, roles))


class Problem:
    """Every array has one entry for each row of the table, and `rows` are always the table's own numbers."""

    def __init__(self, table: pl.DataFrame, design: Design) -> None:
        self.table, self.design, self.target = table, design, design.target
        self.usable = design.rows(TRAINING, TEST, BETWEEN)
        self.y = self.target.encode(table[self.target.name], self.usable)
        self.weight = _weights(table, design.weight, self.usable)
        self.times = _times(table, design.time, self.usable)

    @cached_property
    def _units_and_notes(self) -> tuple[Ints, list[str]]:
        rows, group = self.usable, self.design.group
        found, notes = find_units(
            self.inputs(rows),
            self.y[rows],
            self.target.classes is not None,
            None if group is None else self.column(group, rows),
        )
        units = np.zeros(self.table.height, np.int64)
        units[rows] = found
        return units, notes

    @property
    def units(self) -> Ints:
        return self._units_and_notes[0]

    @cached_property
    def splitter(self) -> Splitter:
        labels = None if self.target.classes is None else np.nan_to_num(self.y).astype(np.int64)
        return Splitter(self.units, labels, self.times, self.design.seed)

    @property
    def rows_are_related(self) -> bool:
        """Whether an estimator's own random split would mislead it."""
        return self.times is not None or self.units.max() + 1 < (1 - _MANY_COPIES) * len(self.usable)

    @cached_property
    def cells(self) -> list[Cells]:
        return [polars_cells(self.table[name], name) for name in self.design.features]

    def column(self, name: str, rows: Ints) -> pl.Series:
        """Nameless, because Polars would read a name like ^a$ as a pattern."""
        return self.table[name].alias("").gather(rows)

    def inputs(self, rows: Ints) -> pl.DataFrame:
        return pl.DataFrame([self.table[name] for name in self.design.features])[rows]

    def frame(self, rows: Ints) -> Frame:
        """The same as `inputs` for an estimator of ours, without reading the text again for every fit."""
        names, cells = self.design.features, self.cells
        return Frame(
            names, len(rows), len(names), lambda at, _: cells[at]._replace(values=cells[at].values[rows])
        )

    def fitted_target(self, rows: Ints) -> pl.Series:
        """The labels, or the numbers on the scale that models fit."""
        if self.target.classes is None:
            return pl.Series(self.target.name, self.target.transform.forward(self.y[rows]))
        return self.target.labels(self.y[rows], self.target.name)

    def weights(self, rows: Ints) -> Floats | None:
        return None if self.weight is None else self.weight[rows]

    def clusters(self, rows: Ints) -> Ints:
        """Units; or stretches of time, because neighbours in time share their luck."""
        if self.times is None or self.design.group is not None:
            return self.units[rows]
        times = self.times[rows]
        edges = np.quantile(
            times, np.linspace(0, 1, max(_FEWEST_STRETCHES, int(len(rows) ** 0.5)), endpoint=False)
        )
        stretches = edges.searchsorted(times, "right")
        # A few periods, such as years, are too few to be the observations.
        return stretches if len(np.unique(stretches)) >= _FEWEST_STRETCHES else self.units[rows]

    def held_out(self, folds: list[Fold], overlapping: bool = True) -> HeldOut:
        rows = np.concatenate([fold.held for fold in folds])
        numbers = np.repeat(np.arange(len(folds)), [len(fold.held) for fold in folds])
        overlap = (
            1 + len(rows) / float(np.mean([len(fold.training) for fold in folds])) if overlapping else 1.0
        )
        weight = np.ones(len(rows)) if self.weight is None else self.weight[rows]
        return HeldOut(rows, self.y[rows], weight, self.clusters(rows), numbers, overlap)


def pose(table: pl.DataFrame, options: Options, declared: list[str], notes: list[str]) -> Problem:
    """Settle the target and the inputs, then seal the test rows. `declared` columns are always inputs."""
    named = _named_columns(table, options)
    rows = _usable_rows(table, named["target"], named["weight"])
    target = learn_target(table[named["target"]], rows, options, notes)
    roles = np.zeros(table.height, np.int8)
    roles[rows] = TRAINING
    barred = {target.name, named["weight"], named["group"], *named["drop"]}
    features = [name for name in table.columns if name not in barred]
    design = Design(
        target, features, roles, options.seed, named["weight"], named["group"], named["time"], named["slice"]
    )
    problem = Problem(table, design)
    wanted = {*named["use"], *declared, design.time}
    _set_aside(problem, _identifiers(problem, wanted), "an identifier", "identifiers", "; see --use")
    _seal(problem, notes)
    training = design.rows(TRAINING)
    constant = [name for name in problem.design.features if is_constant(problem.column(name, training))]
    _set_aside(problem, constant, "constant", "constant")
    return problem


def _named_columns(table: pl.DataFrame, options: Options) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for setting in ("target", "weight", "group", "time"):
        given = getattr(options, setting)
        named[setting] = None if given is None else find_column(given, table.columns, f"--{setting}")
        if setting != "target" and named[setting] == named["target"]:
            raise InputError(f"--{setting} cannot be the target, {named['target']!r}.")
    for setting in ("drop", "use", "slice"):
        named[setting] = [
            find_column(name, table.columns, f"--{setting}") for name in getattr(options, setting)
        ]
    if named["target"] in named["drop"]:
        raise InputError(f"--drop cannot name the target, {named['target']!r}.")
    return named


def _usable_rows(table: pl.DataFrame, target: str, weight: str | None) -> Ints:
    cells = polars_cells(table[target], target)
    usable = cells.values >= 0 if cells.kind == "category" else ~np.isnan(cells.values)
    if not usable.any():
        raise InputError(f"The target {target!r} is missing in every row.")
    if len(blank := np.flatnonzero(~usable).tolist()):
        which = f"{'row' if len(blank) == 1 else 'rows'} {listing(blank)}"
        warn(DataWarning, [f"Set aside {count(len(blank), 'row')} in which {target!r} is missing: {which}."])
    if (weights := _weights(table, weight, np.flatnonzero(usable))) is not None:
        if n_weightless := int(np.count_nonzero(weights[usable] == 0)):
            warn(DataWarning, [f"Set aside {count(n_weightless, 'row')} of weight 0."])
        usable &= weights > 0
    if usable.sum() < FEWEST_ROWS:
        raise InputError(
            f"A study needs {FEWEST_ROWS} rows at the very least; this table has {usable.sum()}."
        )
    return np.flatnonzero(usable)


def _weights(table: pl.DataFrame, name: str | None, rows: Ints) -> Floats | None:
    if name is None:
        return None
    weight = np.zeros(table.height)
    weight[rows] = finite_numbers(polars_cells(table[name], name), f"The weight {name!r}", rows)
    refuse_rows(weight < 0, f"The weight {name!r} is negative", None, weight)
    return weight


def _times(table: pl.DataFrame, name: str | None, rows: Ints) -> Floats | None:
    if name is None:
        return None
    cells = polars_cells(table[name], name)
    if cells.kind == "category":
        cells = Cells("date", Column(name, "date").encode(cells, []))
    times = cells.values.astype(np.float64)
    refuse_rows(~np.isfinite(times[rows]), f"The time {name!r} is missing", rows)
    return times


def _identifiers(problem: Problem, wanted: set[str | None]) -> list[str]:
    if len(problem.design.features) < 2:
        return []
    distinct = problem.usable[problem.inputs(problem.usable).hash_rows().is_first_distinct().to_numpy()]
    inputs, y = problem.inputs(distinct), problem.y[distinct]
    return [column.name for column in inputs if column.name not in wanted and is_identifier(column, y)]


def _set_aside(problem: Problem, names: list[str], one: str, many: str, end: str = "") -> None:
    kept = [name for name in problem.design.features if name not in names]
    what = f"{listing(names)} as {one if len(names) == 1 else many}"
    if not kept:
        raise InputError(
            f"No column is left to predict from{f' after setting aside {what}{end}' if names else ''}."
        )
    if names:
        warn(DataWarning, [f"Set aside {what}{end}."])
        problem.design = replace(problem.design, features=kept)


def _seal(problem: Problem, notes: list[str]) -> None:
    rows, roles = problem.usable, problem.design.roles
    notes.extend(problem._units_and_notes[1])
    fold = problem.splitter.hold_out(rows, held_share(len(rows)))
    if len(rows) < _FEWEST_TO_SEAL or not len(fold.held) or len(np.unique(problem.units[fold.training])) < 2:
        notes.append("There are too few independent rows to seal any for a test.")
        return
    if problem.target.classes is not None and np.ptp(problem.y[fold.training]) == 0:
        only = problem.target.class_names[int(problem.y[fold.training[0]])]
        raise InputError(
            f"By {problem.design.time!r}, all rows before the sealed ones are of class {only!r}."
        )
    roles[rows] = BETWEEN
    roles[fold.training], roles[fold.held] = TRAINING, TEST
    if between := len(rows) - len(fold.training) - len(fold.held):
        notes.append(
            f"{count(between, 'row sits', 'rows sit')} out, so that no group spans the split in time."
        )
