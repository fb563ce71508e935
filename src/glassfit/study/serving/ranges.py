"""The values that each column took in training, in a few numbers a column."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.storable import require, storable
from glassfit.tables.schema import Schema

_FALSE_FLAG_RATE = 0.003  # the share of ordinary new rows that the ranges may flag
_TAIL = 10
QUANTILES = np.linspace(0.05, 0.95, 19)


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
        counts: How many rows have each category; `None` in a file of the first release.
        design_effect: How many related rows tell as much about the column as one independent row.
        confined: How many rows have a category that only their own set of related rows has.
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
    counts: Ints | None = None
    design_effect: float | None = None
    confined: int = 0

    def __post_init__(self) -> None:
        require(len(self.edges) == len(self.shares), "each quantile has a share")
        require(0 <= self.singles <= self.n_values, "a column's counts agree")
        if self.counts is not None:
            require(self.counts.ndim == 1 and self.counts.sum() == self.n_values, "the categories add up")


def variance_ratio(values: Floats, clusters: Ints) -> float:
    """The variance of a mean over clustered rows, as a multiple of that over independent ones (Kish 1965)."""
    centred, n_clusters = values - values.mean(), np.count_nonzero(np.bincount(clusters))
    if n_clusters < 2 or not np.ptp(values):
        return 1.0
    between = np.sum(np.bincount(clusters, centred) ** 2) * n_clusters / (n_clusters - 1)
    return max(1.0, float(between / (centred @ centred)))


def design_effect(values: Floats, clusters: Ints | None) -> float:
    """The largest `variance_ratio` of being above the column's middle, below it, or missing."""
    if clusters is None:
        return 1.0
    missing = np.isnan(values)
    some = np.sort(values[~missing][:: 1 + len(values) // 1000])
    middle = some[len(some) // 2] if len(some) else 0.0
    return max(
        variance_ratio(side.astype(float), clusters) for side in (values > middle, values < middle, missing)
    )


def learn_range(values: Floats, is_category: bool, n_numeric: int, clusters: Ints | None = None) -> Range:
    """`clusters` numbers the sets of related rows, if any are."""
    known = replace(_range(values, is_category, n_numeric), design_effect=design_effect(values, clusters))
    if known.counts is None or clusters is None:
        return known
    present, n_clusters = ~np.isnan(values), int(clusters.max()) + 1
    pairs = np.unique(values[present].astype(np.int64) * n_clusters + clusters[present])
    return replace(known, confined=int(known.counts[np.bincount(pairs // n_clusters) == 1].sum()))


def _range(values: Floats, is_category: bool, n_numeric: int) -> Range:
    present = values[~np.isnan(values)]
    n_values, n_missing = len(present), len(values) - len(present)
    if is_category:
        counts = np.bincount(present.astype(np.intp))
        return Range(n_values, n_missing, singles=int(np.count_nonzero(counts == 1)), counts=counts)
    finite = np.sort(present[np.isfinite(present)])
    if not len(finite):
        return Range(n_values, n_missing)
    low, high = float(present.min()), float(present.max())
    # With an exponential tail, a margin of this many tail scales gives `_FALSE_FLAG_RATE`.
    reach = max(0.0, float(np.log(2 * n_numeric / len(values) / _FALSE_FLAG_RATE)))
    tail = max(1, min(_TAIL, len(finite) // 3))
    below = low - reach * float(np.mean(finite[:tail][-1:] - finite[: max(1, tail - 1)]))
    above = high + reach * float(np.mean(finite[-max(1, tail - 1) :] - finite[-tail]))
    edges = np.unique(finite[(QUANTILES * len(finite)).astype(np.intp)])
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
            "kind": "text" if column.is_text else column.kind,
            "low": None if column.kind == "category" else column.show(own.low),
            "high": None if column.kind == "category" else column.show(own.high),
            "levels": len(column.levels) if column.kind == "category" and not column.is_text else None,
            "missing": own.n_missing / max(1, own.n_missing + own.n_values),
        }
        for column, own in zip(schema.columns, ranges, strict=True)
    ]
    return pl.DataFrame(rows, schema_overrides={"low": pl.String, "high": pl.String, "levels": pl.Int64})
