"""The new rows: read in batches, rid of the training rows, sampled, and predicted."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from glassfit.estimators.objective import check_domain
from glassfit.runtime import progress
from glassfit.runtime.arrays import Flags, Floats, Ints, Matrix
from glassfit.runtime.errors import InputError, listing, renumbered
from glassfit.study.data.problem import time_clusters
from glassfit.study.data.units import find_units
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.monitoring.known_rows import KnownRows
from glassfit.study.monitoring.outcomes import numbers_of, outcomes_of
from glassfit.study.monitoring.periods import times_in
from glassfit.study.monitoring.sampling import Reservoir, SampledRows
from glassfit.study.serving.guard import encoded, identifying
from glassfit.tables.cells import Cells
from glassfit.tables.columns import UNSEEN, as_category
from glassfit.tables.frames import frame_of_cells
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.names import find_column, near_miss
from glassfit.tables.record import ReadContext
from glassfit.tables.targets import checked_exposure, refuse_rows

if TYPE_CHECKING:
    from glassfit.study.study import Study


@dataclass(frozen=True, eq=False)
class NewRows:
    """The sample. An argument `at` is always positions in it.

    Attributes:
        numbers: Each row's number in the table.
        cells, values: The inputs, as read and as encoded.
        output: The predictions on the model's scale, or the probabilities.
        metadata: Its target is NaN where there is no outcome to score, and its groups are the units.
        inputs, outcomes: A random sample of all the new rows, and one of those that can be scored.
        new_classes, n_of_new_class: The classes that training never met, and how many rows have one.
    """

    study: "Study"
    table: pl.DataFrame
    numbers: Ints
    cells: list[Cells]
    values: Matrix
    output: Floats
    metadata: RowMetadata
    inputs: Ints
    outcomes: Ints
    new_classes: list[str]
    n_of_new_class: int

    def predicted(self, at: Ints) -> Floats:
        """In the target's units; with an exposure, for one unit of it."""
        return self.study.transform.inverse(self.output[at])

    def predicted_with(self, at: Ints, replacements: dict[int, Floats]) -> Floats:
        """With other encoded values in the columns at some positions."""
        cells, schema = [own._replace(values=own.values[at]) for own in self.cells], self.study.model.schema_
        for position, values in replacements.items():
            column = schema.columns[position]
            cells[position] = Cells(column.kind, values)
            if column.kind == "category":  # the last label stands for any that training never met
                codes = np.where(values == UNSEEN, len(column.levels), np.nan_to_num(values, nan=-1))
                cells[position] = Cells("category", codes.astype(np.intp), [*column.levels, "\0"])
            if column.is_text:
                cells[position] = self._with_own_texts(at, position, cells[position], values)
        return self.study.transform.inverse(self.study._scorer().output(frame_of_cells(schema.names, cells)))

    def _with_own_texts(self, at: Ints, position: int, levels: Cells, values: Floats) -> Cells:
        """A code stands for many texts. A row that keeps its code keeps its text, and others borrow one."""
        own, now = as_category(self.cells[position]), self.values[:, position]
        is_pooled = values == self.study.model.schema_.columns[position].other_code
        codes = np.where(levels.values < 0, -1, levels.values + len(own.labels))
        if is_pooled.any() and len(donors := np.flatnonzero(now == values[is_pooled][0])):
            codes[is_pooled] = own.values[np.resize(donors, np.count_nonzero(is_pooled))]
        codes = np.where(values == now[at], own.values[at], codes)
        return Cells("category", codes, [*own.labels, *levels.labels])

    def clusters(self, at: Ints) -> Ints:
        """The sets of rows that the study would count as one observation."""
        assert self.metadata.group is not None
        units, times = self.metadata.group[at], self.metadata.time
        return units if times is None or self.study._design.group else time_clusters(times[at], units)

    def held_out(self, at: Ints) -> HeldOut:
        metadata, study = replace(self.metadata.take(at), group=self.clusters(at)), self.study
        traits = {"positive": study._design.target.positive, "policy": study.policy, "loss": study._task.loss}
        return HeldOut(self.numbers[at], metadata, np.zeros(len(at), np.int64), **traits)  # type: ignore[arg-type]

    def covered(self, at: Ints) -> Flags | None:
        """Whose outcome lies inside its interval, or between its outermost quantiles."""
        study, own = self.study, self.metadata.take(at)
        if study._task.is_classification:
            return None
        totals = own.totals(self.output[at])
        ends = study.intervals.around(totals) if study.intervals else (totals[:, 0], totals[:, -1])
        lower, upper = map(study.transform.inverse, ends)
        return np.asarray((lower <= own.target) & (own.target <= upper))


def read_sample(
    study: "Study", data: Any, time: str | None, known: KnownRows, context: ReadContext
) -> tuple[Reservoir, list[str]]:
    """Every row is read, so a fault in any is named. Also returns the table's columns."""
    scorer, design = study._scorer(), study._design
    wanted = [name for name in dict.fromkeys([*design.columns, time]) if name is not None]
    typed = [name for name in wanted if name not in (*design.features, design.group) or name == time]
    reservoir, columns = Reservoir(len(wanted), study._task.n_classes or 1), []
    for batch in scorer.read(data, context.options, wanted, optional=typed):
        if time not in (None, design.time):
            find_column(str(time), batch.columns, "time")
        try:
            cells, has_outcome = scorer.cells(batch, context), np.zeros(batch.height, bool)
            if study.target in batch.columns:
                has_outcome = ~np.isnan(outcomes_of(batch[study.target], design.target, context)[0])
            is_known = known.mark(cells, identifying(study.model.schema_, cells))
        except InputError as error:
            raise renumbered(error, reservoir.n_rows) from None
        columns = batch.columns
        kept = pl.DataFrame([batch[name] for name in wanted if name in columns])
        reservoir.add(kept, is_known, has_outcome)
        progress.report(f"reading, {reservoir.n_rows:,} rows so far", 0, 1)
    if not reservoir.n_rows:
        raise InputError("The table is empty: it has column names, but no rows.")
    return reservoir, columns


def absence_notes(study: "Study", columns: list[str], has_outcomes: bool) -> list[str]:
    """What the study used, and this table lacks."""
    design, notes = study._design, []
    if study.target not in columns:
        hint = near_miss(study.target, [name for name in columns if name not in design.columns])
        notes.append(f"The table has no column {study.target!r}, so it has no outcomes.{hint}")
    if has_outcomes and design.weight and design.weight not in columns:
        notes.append(
            f"The table lacks the weight {design.weight!r}: unlike the promise, no score is weighted."
        )
    if has_outcomes and design.group and design.group not in columns:
        notes.append(f"The table lacks the group {design.group!r}, so the intervals may be too narrow.")
    return notes


def new_rows(study: "Study", drawn: SampledRows, inputs: Ints, context: ReadContext) -> NewRows:
    scorer, design, table = study._scorer(), study._design, drawn.table
    cells, y, labels = scorer.cells(table, context), np.full(table.height, np.nan), list[str]()
    if study.target in table.columns:
        y, labels = outcomes_of(table[study.target], design.target, context)
    of_new_class = (y == UNSEEN) & bool(labels)
    y = np.where(of_new_class, np.nan, y)
    if labels and np.isnan(y).all():
        raise InputError(
            f"No outcome in {study.target!r} is one of the study's classes: it has {listing(labels)}, and "
            f"they are {listing(study._task.class_names)}."
        )
    metadata = _metadata(study, drawn, y, context)
    outcomes = np.flatnonzero(~np.isnan(y) & (metadata.weights > 0))
    if study._task.is_regression:
        refuse_rows(np.isinf(y), f"The target {study.target!r} is infinite", drawn.numbers)
        check_domain(study._task.loss, y[outcomes], drawn.numbers[outcomes])
    progress.report("predicting", 0, 1)
    values = encoded(study.model.schema_, cells)
    try:
        output = scorer.output(frame_of_cells(study.features, cells))
    except InputError as error:
        raise renumbered(error, drawn.numbers.tolist()) from None
    return NewRows(
        study, table, drawn.numbers, cells, values, output, metadata, inputs, outcomes, labels,
        int(of_new_class.sum()),
    )  # fmt: skip


def _metadata(study: "Study", drawn: SampledRows, y: Floats, context: ReadContext) -> RowMetadata:
    """Only a row with an outcome needs its weight and its exposure."""
    design, table, scored = study._design, drawn.table, ~np.isnan(y)
    rows, weight, exposure, times = drawn.numbers[scored], None, None, None
    if design.weight in table.columns:
        weight, called = numbers_of(table[str(design.weight)], context), f"The weight {design.weight!r}"
        refuse_rows(~np.isfinite(weight[scored]), f"{called} is missing or infinite", rows)
        refuse_rows(weight[scored] < 0, f"{called} is negative", rows, weight[scored])
        weight = np.where(np.isfinite(weight) & (weight > 0), weight, 0.0)
    if study.exposure and scored.any():
        if study.exposure not in table.columns:
            raise InputError(f"The table has outcomes, but lacks their exposure, {study.exposure!r}.")
        exposure = np.where(scored, numbers_of(table[study.exposure], context), 1.0)
        try:
            checked_exposure(Cells("number", exposure), f"The exposure {study.exposure!r}")
        except InputError as error:
            raise renumbered(error, drawn.numbers.tolist()) from None
    if design.time in table.columns:
        times = np.nan_to_num(times_in(table[str(design.time)], context).values)
    features = pl.DataFrame([table[name].alias(str(at)) for at, name in enumerate(design.features)])
    group = table[str(design.group)].alias("") if design.group in table.columns else None
    units = find_units(features, np.zeros(len(y)), True, group)[0]
    return RowMetadata(y, weight, group=units, time=times, exposure=exposure)
