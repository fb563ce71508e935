"""Scoring new rows with a study, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from glassfit.estimators.base import Estimator
from glassfit.estimators.predictors import Classifier
from glassfit.runtime import progress
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import DataWarning, InputError, collecting_warnings, listing, renumbered, warn
from glassfit.runtime.keywords import keyword
from glassfit.runtime.processes import require_polars_threads
from glassfit.study.data.conversion import as_polars
from glassfit.study.data.source import is_path, warn_of_file_options
from glassfit.study.data.target import Target
from glassfit.study.postprocess.calibration import Calibration
from glassfit.study.postprocess.conformal import Intervals
from glassfit.study.postprocess.policy import Policy, prediction_columns
from glassfit.study.postprocess.quantiles import QuantileCalibration
from glassfit.study.serving.guard import Guard, TrainingDomain, encoded, flag_column
from glassfit.study.serving.reasons import reason_columns
from glassfit.tables.cells import Cells, polars_cells
from glassfit.tables.columns import Column
from glassfit.tables.frames import Frame, default_names, frame_of_cells, open_frame
from glassfit.tables.names import as_known, find_column, require_columns
from glassfit.tables.options import ReadOptions
from glassfit.tables.read import read_batches, read_context
from glassfit.tables.record import ReadContext, Reading
from glassfit.tables.rows import Encoded, ordinary_row
from glassfit.tables.schema import Schema
from glassfit.tables.targets import checked_exposure

_BATCH_CELLS = 2**22
_NO_FLAG = pl.Series("flags", [""])


@dataclass(frozen=True)
class Scorer:
    """All that scoring a table needs. A bare estimator has only the first two and the last."""

    model: Estimator
    target: Target
    calibration: Calibration | QuantileCalibration | None = None
    intervals: Intervals | None = None
    policy: Policy | None = None
    domain: TrainingDomain | None = None
    time: str | None = None
    reading: Reading | None = None

    @classmethod
    def of_estimator(cls, model: Estimator) -> "Scorer":
        if not hasattr(model, "predict"):
            raise InputError(f"A {type(model).__name__} makes no predictions.")
        task = model._task
        target = Target("y", task.classes if task.n_classes else None, 1 if task.name == "binary" else None)
        if task.is_regression and model._metric.n_outputs > 1:
            target = replace(target, loss=model._metric)
        return cls(model, target, reading=model.schema_.reading())

    @cached_property
    def schema(self) -> Schema:
        """The model's, with the formats by which the study read its table before the model saw it."""
        schema, formats = self.model.schema_, self.reading.columns if self.reading else {}
        columns = (
            replace(column, format=column.format or formats.get(column.name)) for column in schema.columns
        )
        return replace(schema, columns=tuple(columns))

    def output(self, X: Any) -> Floats:
        """Numbers on the model's scale, or calibrated probabilities. The guard gives the notices."""
        with collecting_warnings():
            output = self.target.task.predict(self.model, X)
        return output if self.calibration is None else self.calibration.apply(output)

    def batches(
        self, data: Any, options: ReadOptions, keep: list[str], explain: bool, allow_blank: bool
    ) -> Iterator[pl.DataFrame]:
        """The scores in the rows' order. Nothing comes out while a blank column might yet stop the table."""
        schema = self.model.schema_
        guard = None if self.domain is None else Guard(schema, self.domain, self.time)
        waiting, first_row, context = [], 0, read_context(options, self.reading)
        exposure = [self.target.exposure] if self.target.exposure else []
        for batch in self.read(data, context.options, keep, exposure):
            try:
                waiting.append(self._score(batch, context, guard, keep, explain))
            except InputError as error:
                raise renumbered(error, first_row) from None
            first_row += batch.height
            progress.report(f"scoring, {first_row:,} rows so far", 0, 1)
            if guard is None or allow_blank or not guard.blank_columns():
                yield from waiting
                waiting.clear()
        warn(DataWarning, dict.fromkeys(context.notices))
        if guard is not None:
            if not allow_blank:
                guard.refuse_blank_columns()
            warn(DataWarning, guard.notices())
        yield from waiting

    def one_row(self, row: dict[Any, Any]) -> pl.DataFrame | None:
        """What `batches` gives for a row on which the guard has nothing to say; for any other, `None`."""
        name, domain = self.target.exposure, self.domain
        plain = ordinary_row(self.model.schema_.columns, row)
        if plain is None or domain is None or (self.reading and self.reading.options.missing):
            return None
        exposure = row.get(name) if name else 1
        if type(exposure) not in (int, float) or not 0 < exposure < 1e300:  # type: ignore[operator]
            return None
        (below, above), values = self._limits, plain.values
        if ((values < below) | (values > above)).any() or (
            domain.novelty and domain.novelty.novel_rows(values)[0][0]
        ):
            return None
        flags: dict[str, Flags] = {}
        columns = self._predictions(plain, flags, np.array([exposure], np.float64) if name else None)
        series = [
            own if isinstance(own, pl.Series) else pl.Series(key, own.tolist(), pl.Float64)
            for key, own in columns.items()
        ]
        return pl.DataFrame([*series, flag_column(flags, 1) if flags else _NO_FLAG])

    @cached_property
    def _limits(self) -> Floats:
        """The values below and above which the guard flags each column."""
        assert self.domain is not None
        ranges = zip(self.model.schema_.names, self.domain.ranges, strict=True)
        limits = [(-np.inf, np.inf) if name == self.time else (own.below, own.above) for name, own in ranges]
        return np.array(limits).T

    def read_whole(self, data: Any, keep: list[str]) -> tuple[pl.DataFrame, Frame]:
        """A table read as for scoring but all at once, and the model's inputs from it."""
        context = read_context(ReadOptions(), self.reading)
        table = pl.concat(self.read(data, context.options, keep), how="vertical_relaxed")
        inputs = frame_of_cells(self.schema.names, self.cells(table, context))
        warn(DataWarning, dict.fromkeys(context.notices))
        return table, inputs

    def cells(self, batch: pl.DataFrame, context: ReadContext) -> list[Cells]:
        columns = self.schema.columns
        return [column.conform(polars_cells(batch[column.name], column.name), context) for column in columns]

    def read(
        self,
        data: Any,
        options: ReadOptions,
        keep: list[str],
        also: Sequence[str] = (),
        optional: Sequence[str] = (),
    ) -> Iterator[pl.DataFrame]:
        """`also` are the columns needed besides the model's. Those in `optional` are typed, if present."""
        names = [*self.model.schema_.names, *also]
        typed = [*names, *optional]
        frames: Iterable[pl.DataFrame]
        if not is_path(data):
            warn_of_file_options(options)
        if is_path(data):
            frames = read_batches(data, options, self.reading, typed)
        elif isinstance(data, pl.LazyFrame):
            require_polars_threads("A lazy frame")
            # Older releases of Polars can only collect a lazy frame whole.
            in_batches = hasattr(data, "collect_batches") and data.head(1).collect().height
            frames = data.collect_batches() if in_batches else [data.collect()]
        else:
            frames = [_in_memory(data, names, [*keep, *optional])]
        for frame in frames:
            if (spelled := as_known(frame.columns, typed)) != frame.columns:
                frame = frame.rename(dict(zip(frame.columns, spelled, strict=True)))
            require_columns(names, frame.columns)
            size = max(1, _BATCH_CELLS // max(32, len(names)))
            yield from frame.iter_slices(size) if frame.height else [frame]

    def _score(
        self, batch: pl.DataFrame, context: ReadContext, guard: Guard | None, keep: list[str], explain: bool
    ) -> pl.DataFrame:
        names = self.model.schema_.names
        cells = self.cells(batch, context)
        X = frame_of_cells(names, cells)
        flags = {} if guard is None else guard.inspect(cells, encoded(self.model.schema_, cells))
        if guard is None:
            self.model.schema_.encode(X)  # for its notices
        columns = self._predictions(X, flags, self._exposures(batch, context))
        columns["flags"] = flag_column(flags, batch.height)
        if explain:
            decided = None if self.target.task.is_regression else columns["prediction"]
            columns |= reason_columns(self.model, cells, decided, self._lead)
        kept = list(dict.fromkeys(find_column(name, batch.columns, "keep") for name in keep))
        if clashing := [name for name in kept if name in columns]:
            subject = f"{keyword('keep')} {listing(clashing)}"
            raise InputError(f"{subject} has the name of a column of the result. Rename it.")
        return pl.DataFrame({name: batch[name] for name in kept} | columns)

    def _exposures(self, batch: pl.DataFrame, context: ReadContext) -> Floats | None:
        if (name := self.target.exposure) is None:
            return None
        column = Column(name, "number", format=self.reading.columns.get(name) if self.reading else None)
        return checked_exposure(
            column.conform(polars_cells(batch[name], name), context), f"The exposure {name!r}"
        )

    def _lead(self, raw: Floats, decided: int) -> Floats:
        """How clearly raw scores favour one of the model's classes over the best other decision."""
        merits = raw
        if self.policy is not None:
            task, costs, model = self.target.task, self.policy.costs, cast(Classifier, self.model)
            chances = task.aligned(model._probabilities_of(raw), model)
            chances = chances if self.calibration is None else self.calibration.apply(chances)
            regrets = chances @ (costs - costs.min(axis=1, keepdims=True))
            merits, decided = -np.log(regrets + 1e-300), task.places_of(model)[decided]
        lead: Floats = merits[:, decided] - np.delete(merits, decided, axis=1).max(axis=1)
        return lead

    def _predictions(
        self, X: Frame | Encoded, flags: dict[str, Flags], exposure: Floats | None
    ) -> dict[str, Any]:
        """The columns from `prediction` on. Adds the flag for a review."""
        task, inverse = self.target.task, self.target.transform.inverse
        if task.is_classification and not self.model._has_probabilities:
            with collecting_warnings():
                labels = pl.Series(self.model.predict(X).tolist())
            return {"prediction": labels}
        output = self.output(X) if isinstance(X, Encoded) or X.n_rows else task.blank_predictions(0)
        columns = prediction_columns(self.target, self.policy, inverse(output), exposure)
        if self.intervals is not None:
            totals = output if exposure is None else output * exposure
            columns["lower"], columns["upper"] = map(inverse, self.intervals.around(totals))
        if self.policy is not None and (reviewed := self.policy.decide(output)[1]).any():
            flags["review"] = reviewed
        return columns


def _in_memory(data: Any, names: list[str], keep: list[str]) -> pl.DataFrame:
    """A table without column names is matched by position. Columns that are not wanted are never read."""
    if hasattr(data, "iloc") and data.ndim == 1:
        data = data.to_dict()
    by_name = isinstance(data, list) and data and isinstance(data[0], dict)
    if isinstance(data, np.ndarray | list) and not by_name and (frame := open_frame(data)).names is None:
        if frame.n_columns != len(names) and set(names) <= set(default_names(frame.n_columns)):
            return as_polars(frame)  # laid out like the array that was fitted, with its target
        if frame.n_columns != len(names):
            raise InputError(
                f"The table has {frame.n_columns} columns, but the model needs {listing(names)}."
            )
        return as_polars(frame._replace(names=names))
    if (
        hasattr(data, "iloc") and data.columns.dtype.kind in "iu"
    ):  # a fit calls the labels 0, 1 ... x0, x1 ...
        data = data.rename(
            columns=lambda label: f"x{label}" if f"x{label}" in (*names, *keep) else str(label)
        )
    present = [str(name) for name in data.columns] if hasattr(data, "iloc") else []
    wanted = {*names, *keep}
    spelled = as_known(present, wanted)
    unread = [name for name, known in zip(present, spelled, strict=True) if known not in wanted]
    return as_polars(data, unread)
