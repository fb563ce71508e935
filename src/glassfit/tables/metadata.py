"""The values that go with a table's rows without being features. LightGBM calls them metadata."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class RowMetadata:
    """Each array has an entry for each row, or is `None` where it is not used.

    Attributes:
        target: Numbers, or positions among the classes.
        offset: The raw scores that a fit starts from, as (row, output).
        group: Rows with the same number are not independent, and stay on one side of a split.
        time: Splits run forward in it.
        exposure: How much of the row was observed, such as years insured. The target is a total over it.
    """

    target: Floats
    weight: Floats | None = None
    offset: Floats | None = None
    group: Ints | None = None
    time: Floats | None = None
    exposure: Floats | None = None

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: NDArray[Any]) -> "RowMetadata":
        arrays = (getattr(self, field.name) for field in fields(self))
        return RowMetadata(*(None if array is None else array[rows] for array in arrays))  # type: ignore[arg-type]

    def per_unit(self) -> "RowMetadata":
        """The target as a rate, weighted by its exposure: what a model fits and is judged on."""
        if self.exposure is None:
            return self
        rates, weight = self.target / self.exposure, self.weights * self.exposure
        return replace(self, target=rates, weight=weight, exposure=None)

    def totals(self, rates: Floats) -> Floats:
        """Predictions for one unit of exposure, as each row's total."""
        return rates if self.exposure is None else (rates.T * self.exposure).T

    @cached_property
    def weights(self) -> Floats:
        """`weight`, or 1 for each row."""
        return np.ones(len(self)) if self.weight is None else self.weight

    def mean(self, values: NDArray[Any]) -> float:
        return float(np.sum(self.weights * values) / self.weights.sum())
