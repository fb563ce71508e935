"""A bin is a range of a number, or a set of categories, that trees treat alike. Its code is one byte.

Code 0 is a missing value. A number's code is one more than the count of edges below it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, Matrix, aligned, read_only
from glassfit.runtime.compile import loop
from glassfit.runtime.storable import require, storable
from glassfit.runtime.vector import count_true, get, load, put

SAMPLE_ROWS = 200_000
LEVEL_OFFSET = 2  # a table by level begins with a missing value and an unseen category


@storable("boosting.Binning")
@dataclass(frozen=True, eq=False)
class Binning:
    """How one feature becomes codes: a number by its `edges`, a category by `level_codes`.

    `source` is a column of the table or, counting on from there, a derived feature.
    """

    source: int
    edges: Floats
    level_codes: Bytes

    def __post_init__(self) -> None:
        require(self.edges.ndim == self.level_codes.ndim == 1 and len(self.edges) < 255, "bins fit in a byte")
        require(
            len(self.level_codes) != 1 and self.source >= 0,
            "a feature has a source and a code for the unseen",
        )

    @property
    def is_category(self) -> bool:
        return len(self.level_codes) > 0

    @property
    def n_bins(self) -> int:
        return int(self.level_codes.max()) + 1 if self.is_category else len(self.edges) + 2


@loop
def _cut_evenly(ordered: Floats, weight: Floats, max_bins: int, runs: Floats, edges: Floats) -> int:
    """Edges between sorted values, for bins of about equal weight. Returns how many."""
    distinct, sizes, n, light = runs[0], runs[1], 0, 0.0
    for i in range(len(ordered)):
        if i == 0 or ordered[i] != ordered[i - 1]:
            distinct[n], sizes[n] = ordered[i], 0.0
            n += 1
        sizes[n - 1] += weight[i] if len(weight) else 1.0
        light += weight[i] if len(weight) else 1.0
    # A value that would fill a bin gets one to itself, and the others share the remaining bins.
    heavy, light_bins = light / max_bins, max_bins
    for j in range(n):
        if sizes[j] >= heavy:
            light, light_bins = light - sizes[j], light_bins - 1
    n_edges, filled = 0, 0.0
    for j in range(n - 1):
        filled += sizes[j] if sizes[j] < heavy else 0.0
        share = light / max(light_bins, 1)
        full = sizes[j] >= heavy or filled >= (share / 2 if sizes[j + 1] >= heavy else share)
        if n_edges < max_bins - 1 and (full or n - 1 - j <= max_bins - 1 - n_edges):
            middle = distinct[j] / 2 + distinct[j + 1] / 2
            edges[n_edges] = middle if distinct[j] <= middle < distinct[j + 1] else distinct[j]
            n_edges += 1
            light, light_bins, filled = light - filled, light_bins - (filled > 0), 0.0
    return n_edges


def bin_numbers(source: int, sample: Matrix, weight: Floats | None, max_bins: int) -> Binning:
    if weight is None:
        ordered, weight = np.array(sample, np.float64), np.empty(0)
        ordered.sort()
    else:
        order = np.lexsort((weight, sample))
        ordered, weight = np.asarray(sample[order], np.float64), weight[order]
    n, edges = ordered.searchsorted(np.nan), np.empty(max_bins)
    n_edges = _cut_evenly(ordered[:n], weight[:n], max_bins, np.empty((2, n)), edges)
    return Binning(source, edges[:n_edges] + 0.0, np.empty(0, np.uint8))


def level_places(codes: Matrix) -> Ints:
    """Where each category code is in a table by level."""
    places: Ints = np.fmax(codes + LEVEL_OFFSET, 0).astype(np.int64)
    return places


def bin_levels(source: int, totals: Floats, max_bins: int, min_rows: float) -> Binning:
    """`totals` is (weight, then each outcome's sum) by place in a table by level.

    Where levels outnumber bins, rare ones are pooled and those with like outcomes share a bin.
    An unseen category joins the bin whose outcomes are most surely average.
    """
    weight, outcomes = totals[0], totals[1:]
    average = outcomes.sum(axis=1, keepdims=True) / weight.sum()
    met = weight > 0
    met[0] = False
    codes = np.cumsum(met) * met
    if met.sum() > max_bins:
        common = np.flatnonzero(met & (weight >= min_rows))
        lift = (outcomes[:, common] - average * weight[common]) / (weight[common] + min_rows)
        common = common[np.lexsort((lift.max(axis=0), lift.argmax(axis=0)))]
        codes = met.astype(np.int64)
        codes[common] = 2 + np.arange(len(common)) * min(len(common), max_bins - 1) // max(len(common), 1)

    bin_weight = np.maximum(np.bincount(codes, weight), 1e-300)
    bin_sums = np.array([np.bincount(codes, outcome) for outcome in outcomes])
    distance = ((bin_sums / bin_weight - average) ** 2).sum(axis=0)
    doubt = np.average(distance, weights=bin_weight) / np.maximum(bin_weight, 1e-9)
    central = np.where(bin_weight > 1e-300, distance + doubt, np.inf).argmin()
    return Binning(source, np.empty(0), np.where(weight > 0, codes, central).astype(np.uint8))


class _Search(NamedTuple):
    """`plan` has a row a feature: its source, its row of codes, where its table starts, its levels, and
    whether its edges need an index."""

    plan: Int32s
    edges: Floats
    level_codes: Bytes


@loop
def _encode(values: Matrix, plan: Int32s, edges: Floats, level_codes: Bytes, out: Bytes, first: int) -> None:
    """Sixteen edges are compared at once: first every sixteenth edge, then those in between."""
    n = len(values)
    # Where a row's cells are neighbours, take few rows at a time, so that they stay in the cache.
    step = 32 if values.strides[0] > values.strides[1] else 4096
    for start in range(0, n, step):
        stop = min(n, start + step)
        for f in range(len(plan)):
            column, at = values[start:stop, plan[f, 0]], plan[f, 1] * out.shape[1] + first + start
            table, n_levels = plan[f, 2], plan[f, 3]
            if n_levels:
                for i in range(len(column)):
                    place = column[i] + LEVEL_OFFSET
                    put(out, at + i, get(level_codes, table + (int(place) if 0 < place < n_levels else 0)))
            elif plan[f, 4]:
                index = load(edges, table, 16)
                for i in range(len(column)):
                    below = 16 * count_true(index < column[i])
                    code = below + count_true(load(edges, table + 16 + below, 16) < column[i])
                    put(out, at + i, code + (column[i] == column[i]))
            else:
                few = load(edges, table, 16)
                for i in range(len(column)):
                    put(out, at + i, count_true(few < column[i]) + (column[i] == column[i]))


class Encoder:
    """Writes the codes of those features whose sources are `n_sources` columns from `first_source`."""

    def __init__(self, binnings: Sequence[Binning], first_source: int, n_sources: int) -> None:
        self._binnings, self._sources = binnings, range(first_source, first_source + n_sources)

    @cached_property
    def _search(self) -> _Search:
        plan, edges, levels, n_edges, n_levels = [], [np.empty(0)], [np.empty(0, np.uint8)], 0, 0
        for f, binning in enumerate(self._binnings):
            if binning.source not in self._sources:
                continue
            source, indexed = binning.source - self._sources.start, len(binning.edges) > 16
            plan.append(
                (source, f, n_levels if binning.is_category else n_edges, len(binning.level_codes), indexed)
            )
            table = np.full(272 if indexed else 16, np.inf)
            table[16 * indexed :][: len(binning.edges)] = binning.edges
            if indexed:
                table[:16] = table[31::16]
            edges.append(table)
            levels.append(binning.level_codes)
            n_edges, n_levels = n_edges + len(table), n_levels + len(binning.level_codes)
        all_edges = np.concatenate(edges, out=aligned((n_edges,), np.float64))
        return _Search(np.array(plan, np.int32).reshape(-1, 5), all_edges, np.concatenate(levels))

    def write(self, values: Matrix, out: Bytes, first: int = 0) -> None:
        """Encode `values` into `out`, which is (feature, row), from row `first`."""
        _encode(read_only(values), *self._search, out, first)


def code_buffer(n_features: int, n_rows: int) -> Bytes:
    """Room for codes as (feature, row): whole vectors, in an odd number of cache lines to avoid conflicts."""
    return np.zeros((n_features, ((n_rows + 63) // 64 | 1) * 64), np.uint8)
