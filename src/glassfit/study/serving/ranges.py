"""The values that each column took in training, in a few numbers a column."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Floats
from glassfit.runtime.storable import require, storable
from glassfit.tables.schema import Schema

_FALSE_FLAG_RATE = 0.003  # the share of ordinary new rows that the ranges may flag
_TAIL = 10
_EDGES = np.linspace(0.05, 0.95, 19)


@storable("Range")
@dataclass(frozen=True, eq=False)
class Range:
    """One column in training.

    Attributes:
        below, above: Beyond these a value is flagged. A few ordinary rows must fall outside `low` to
            `high`, the more so the smaller the table, so these lie a little further out.
        edges, shares: Some quantiles, and the share of the values at or under each.
        magnitude: The mean absolute value; 0 for a column of a few codes, which has no scale.
        singles: How many categories were met only once, which is how often new ones turn up (Good 1953).
    """

    n_values: int
    n_missing: int
    low: float = -np.inf
    high: float = np.inf
    below: float = -np.inf
    above: float = np.inf
    edges: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()
    magnitude: float = 0.0
    singles: int = 0

    def __post_init__(self) -> None:
        require(len(self.edges) == len(self.shares), "each quantile has a share")
        require(0 <= self.singles <= self.n_values, "a column's counts agree")


def learn_range(values: Floats, is_category: bool, n_numeric: int) -> Range:
    present = values[~np.isnan(values)]
    n_values, n_missing = len(present), len(values) - len(present)
    if is_category:
        counts = np.bincount(present.astype(np.intp))
        return Range(n_values, n_missing, singles=int(np.count_nonzero(counts == 1)))
    finite = np.sort(present[np.isfinite(present)])
    if not len(finite):
        return Range(n_values, n_missing)
    low, high = float(present.min()), float(present.max())
    # With an exponential tail, a margin of this many tail scales gives `_FALSE_FLAG_RATE`.
    reach = max(0.0, float(np.log(2 * n_numeric / len(values) / _FALSE_FLAG_RATE)))
    tail = max(1, min(_TAIL, len(finite) // 3))
    below = low - reach * float(np.mean(finite[:tail][-1:] - finite[: max(1, tail - 1)]))
    above = high + reach * float(np.mean(finite[-max(1, tail - 1) :] - finite[-tail]))
    edges = np.unique(finite[(_EDGES * len(finite)).astype(np.intp)])
    shares = finite.searchsorted(edges, "right") / len(finite)
    magnitude = float(np.abs(finite).mean()) if np.count_nonzero(np.diff(finite)) > 12 else 0.0
    return Range(
        n_values, n_missing, low, high, below, above, tuple(edges.tolist()), tuple(shares.tolist()), magnitude
    )


def range_frame(schema: Schema, ranges: list[Range]) -> pl.DataFrame:
    """The supported input, with dates and booleans written out."""
    rows = [
        {
            "column": column.name,
            "kind": column.kind,
            "low": None if column.kind == "category" else column.show(own.low),
            "high": None if column.kind == "category" else column.show(own.high),
            "levels": len(column.levels) if column.kind == "category" else None,
            "missing": own.n_missing / max(1, own.n_missing + own.n_values),
        }
        for column, own in zip(schema.columns, ranges, strict=True)
    ]
    return pl.DataFrame(rows, schema_overrides={"low": pl.String, "high": pl.String, "levels": pl.Int64})
