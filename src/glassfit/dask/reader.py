"""A reader encodes one partition of the caller's table as a `Part`: the arrays that the engines take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glassfit.dask.partitions import RawPart
from glassfit.dask.statistics import positive_rows
from glassfit.estimators.task import Task
from glassfit.estimators.training import refuse_infinities
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.errors import InputError, collecting_warnings, renumbered
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.schema import Schema
from glassfit.tables.summary import MatrixSummary, summarize
from glassfit.tables.targets import read_column, read_exposure


class RowsChanged(InputError):
    """A partition was computed again, and came out differently."""

    def __init__(self, *_: Any) -> None:
        super().__init__(
            "A partition's rows, or their order, changed when it was computed again. "
            "Write the table to Parquet, and fit on that."
        )


class PartPlacement(NamedTuple):
    """Where a partition starts: in the caller's table, and among the rows of positive weight.

    `digest`, once known, is a hash of its rows, which must match whenever they are read again.
    """

    first_number: int
    length: int
    first_row: int
    digest: int | None = None


class Part(NamedTuple):
    """A partition's rows of positive weight: `rows` of it, if not all. `weight` includes class weights.

    `seen` summarises the columns, then the target and any weights and exposures as the caller gave them.
    """

    values: Matrix
    target: Floats
    weight: Floats | None
    rows: Ints | None
    place: PartPlacement
    seen: MatrixSummary
    notices: list[str]
    exposure: Floats | None

    @property
    def metadata(self) -> RowMetadata:
        return RowMetadata(self.target, self.weight, exposure=self.exposure)

    @property
    def digest(self) -> int:
        return int(self.seen.digests.sum())

    def take(self, rows: Ints) -> Matrix:
        """The values of those of `rows`, counted through the whole table, that lie here."""
        own = rows - self.place.first_row
        values: Matrix = self.values[own[(own >= 0) & (own < len(self.values))]]
        return values


@dataclass(frozen=True)
class Reader:
    """`weight_factor` multiplies the weights; where it is `None`, they all come to 1."""

    schema: Schema
    owner: str
    allows_infinity: bool
    target_name: str
    task: Task
    weight_factor: float | None
    class_factors: Floats | None = None

    def apply(self, function: Callable[..., Any], raw: RawPart, place: PartPlacement, *own: Any) -> Any:
        """`function(part, *own)`. An error counts its row through the whole table."""
        try:
            return function(self._read(raw, place), *own)
        except InputError as error:
            raise renumbered(error, place.first_number) from None

    def _read(self, raw: RawPart, place: PartPlacement) -> Part:
        if len(raw.X) != place.length:
            raise RowsChanged
        weight, rows = positive_rows(raw, place.length)
        weight = None if weight is None or self.weight_factor is None else weight * self.weight_factor
        with collecting_warnings() as notices:
            values = self.schema.encode(raw.X, self.owner, rows)
        cells = read_column(raw.y, self.target_name, place.length)[0]
        with collecting_warnings():  # the first pass has given them
            target = self.task.encode(cells, self.target_name, rows)
            exposure = read_exposure(raw.exposure, place.length, rows)

        matrices = [values, *(column[:, None] for column in (target, weight, exposure) if column is not None)]
        seen = MatrixSummary(
            *np.hstack([summarize(matrix, first_row=place.first_row) for matrix in matrices])
        )
        if seen.n_infinite.any() and not self.allows_infinity:
            refuse_infinities(values, self.schema, rows)
        if self.class_factors is not None:
            weight = self.class_factors[target.astype(np.intp)] * (1.0 if weight is None else weight)
        lines = [line for notice in notices for line in str(notice).splitlines()]
        part = Part(values, target, weight, rows, place, seen, lines, exposure)
        if place.digest not in (None, part.digest):
            raise RowsChanged
        return part
