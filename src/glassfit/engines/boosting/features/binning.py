"""A bin is a range of a number, or a set of categories, that trees treat alike. Its code is one byte.

Code 0 is a missing value. A number's code is one more than the count of edges below it.
"""

from dataclasses import dataclass

import numpy as np

from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, Matrix
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.vector import get
from glassfit.runtime.sparse.matrix import SparseMatrix
from glassfit.runtime.storable import require, storable

SAMPLE_ROWS = 100_000
LEVEL_OFFSET = 2  # an array indexed by level has two entries first: missing, and an unseen category

_NEAR_ZERO, _MIN_BIN_ROWS = 1e-35, 3  # LightGBM's edges of the bin of zero, and its `min_data_in_bin`
NO_EDGES, NO_LEVELS = np.empty(0), np.empty(0, np.uint8)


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
def _cut_evenly(
    ordered: Floats, weight: Floats, max_bins: int, min_rows: int, runs: Floats, edges: Floats
) -> int:
    """Edges between sorted values, for bins of about equal weight. Returns how many.

    Spare bins go to single values, unless there is a `min_rows` for a bin.
    """
    distinct, sizes, n, light, i = runs[0], runs[1], 0, 0.0, 0
    while i < len(ordered):
        first, size = i, 0.0
        while i < len(ordered) and get(ordered, i) == get(ordered, first):
            i += 1
        for at in range(first, i if len(weight) else first):
            size += get(weight, at)
        distinct[n], sizes[n] = ordered[first], size if len(weight) else i - first
        n, light = n + 1, light + sizes[n]
    has_room, waiting = n <= max_bins, 0.0
    if min_rows and not has_room:
        max_bins = max(1, min(max_bins, int(light) // min_rows))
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
        waiting += sizes[j]
        if min_rows:
            full = waiting >= min_rows if has_room else full
        else:
            full = full or n - 1 - j <= max_bins - 1 - n_edges
        if n_edges < max_bins - 1 and full:
            middle = distinct[j] / 2 + distinct[j + 1] / 2
            edges[n_edges] = middle if distinct[j] <= middle < distinct[j + 1] else distinct[j]
            n_edges, waiting = n_edges + 1, 0.0
            light, light_bins, filled = light - filled, light_bins - (filled > 0), 0.0
    return n_edges


@loop
def _other_value(sample: Floats) -> float:
    """The one value besides the first, as in a column of flags; NaN if there is not exactly one."""
    at = 0
    while at < len(sample) and get(sample, at) == get(sample, 0):
        at += 1
    for first in range(at, len(sample), 256):
        n_others = 0
        for i in range(first, min(first + 256, len(sample))):
            n_others += (get(sample, i) != get(sample, 0)) & (get(sample, i) != get(sample, at))
        if n_others:
            return np.nan
    return get(sample, at) if at < len(sample) else np.nan


def bin_numbers(source: int, sample: Floats, weight: Floats | None, max_bins: int) -> Binning:
    """`sample` is contiguous, and may be left in another order."""
    if not np.isnan(other := _other_value(sample)):
        sample, weight = np.array([sample[0], other]), None
    if weight is None:
        ordered, weight = sample, np.empty(0)
        ordered.sort()
    else:
        order = np.lexsort((weight, sample))
        ordered, weight = sample[order], weight[order]
    n, edges = ordered.searchsorted(np.nan), np.empty(max_bins)
    n_edges = _cut_evenly(ordered[:n], weight[:n], max_bins, 0, np.empty((2, n)), edges)
    return Binning(source, edges[:n_edges] + 0.0, NO_LEVELS)


def bin_around_zero(source: int, sample: Floats, settings: BoostingSettings) -> Binning:
    """LightGBM's way: zero has its own bin, and the two signs share the others by their numbers of rows."""
    cells = np.sort(sample[sample != 0]).astype(np.float64)
    if len(cells) < settings.min_samples_leaf:
        return single_bin(source)
    sides = cells[cells < 0], cells[cells > 0]
    edges: list[float] = []
    n_signed = len(sides[0]) + len(sides[1])
    spare = settings.max_bins - 1 - (n_signed < len(cells))
    share = max(1, int(len(sides[0]) / max(n_signed, 1) * spare))
    for side, by_zero in zip(sides, (-_NEAR_ZERO, _NEAR_ZERO), strict=True):
        if len(side) and (room := min(share, spare) if by_zero < 0 else spare - len(edges)) > 0:
            own = np.empty(room)
            n_edges = _cut_evenly(side, NO_EDGES, room, _MIN_BIN_ROWS, np.empty((2, len(side))), own)
            edges += [*own[:n_edges], by_zero]
    return Binning(source, np.unique(np.array(edges, np.float64)), NO_LEVELS)


def single_bin(source: int) -> Binning:
    """For a number that no split could use."""
    return Binning(source, NO_EDGES, NO_LEVELS)


@loop
def _total_without(weight: Floats, skipped: Int32s) -> float:
    """The sum in order, as `_cut_evenly` takes it, of all but the rising positions `skipped`."""
    total, first = 0.0, 0
    for k in range(len(skipped) + 1):
        last = skipped[k] if k < len(skipped) else len(weight)
        for at in range(first, last):
            total += get(weight, at)
        first = last + 1
    return total


class StoredNumbers:
    """Bins a sparse sample as if it were dense: a column's zeros are one value, with all their weight."""

    def __init__(self, sample: SparseMatrix, weight: Floats | None, max_bins: int) -> None:
        self._sample, self._max_bins = sample, max_bins
        self._weight = np.ones(len(sample)) if weight is None else weight
        self._total, self._is_whole = self._weight.sum(), bool((self._weight == self._weight.round()).all())
        self._sorted, self._ranks = np.sort(self._weight), self._weight.argsort().argsort().astype(np.int32)

    def bin(self, source: int) -> Binning:
        rows, values = self._sample.columns.line(source)
        cells, has_zeros = np.zeros(len(rows) + 1), len(rows) < len(self._sample)
        cells[:-1] = values
        if len(rows) < self._max_bins:  # each value gets a bin, whatever it weighs
            return bin_numbers(source, cells[: len(rows) + has_zeros], None, self._max_bins)
        weight = self._weight[rows]
        if self._is_whole:
            of_zeros = self._total - weight.sum()
        else:  # a difference would be rounded otherwise than the dense table's sum, and might move an edge
            of_zeros = _total_without(self._sorted, np.sort(self._ranks[rows]))
        kept = slice(len(rows) + has_zeros)
        return bin_numbers(source, cells[kept], np.append(weight, of_zeros)[kept], self._max_bins)


def level_places(codes: Matrix) -> Ints:
    """Each category code's position in an array indexed by level."""
    places: Ints = np.fmax(codes + LEVEL_OFFSET, 0).astype(np.int64)
    return places


def _bin_common_levels(source: int, weight: Floats, max_bins: int) -> Binning:
    """LightGBM's way: a level that is too rare for a bin, or unseen, counts as missing."""
    n_common = max(int((weight[1:] >= _MIN_BIN_ROWS).sum()), min(2, int(np.count_nonzero(weight[1:]))))
    common = np.argsort(-weight[1:], kind="stable")[: min(max_bins, n_common)] + 1
    codes = np.zeros(len(weight), np.uint8)
    codes[np.sort(common)] = np.arange(len(common)) + 1
    return Binning(source, NO_EDGES, codes)


def bin_levels(source: int, totals: Floats, settings: BoostingSettings) -> Binning:
    """`totals` is (weight, then each outcome's sum) by `level_places`.

    Where levels outnumber bins, rare ones are pooled and those with similar outcomes share a bin.
    An unseen category joins the bin whose outcomes are nearest the average, allowing for noise.
    """
    weight, outcomes = totals[0], totals[1:]
    max_bins, min_rows = settings.max_bins, settings.min_category_rows
    if settings.lightgbm_rules:
        return _bin_common_levels(source, weight, max_bins)
    average = outcomes.sum(axis=1, keepdims=True) / weight.sum()
    seen = weight > 0
    seen[0] = False
    codes = np.cumsum(seen) * seen
    if seen.sum() > max_bins:
        common = np.flatnonzero(seen & (weight >= min_rows))
        lift = (outcomes[:, common] - average * weight[common]) / (weight[common] + min_rows)
        common = common[np.lexsort((lift.max(axis=0), lift.argmax(axis=0)))]
        codes = seen.astype(np.int64)
        codes[common] = 2 + np.arange(len(common)) * min(len(common), max_bins - 1) // max(len(common), 1)

    bin_weight = np.maximum(np.bincount(codes, weight), 1e-300)
    bin_sums = np.array([np.bincount(codes, outcome) for outcome in outcomes])
    distance = ((bin_sums / bin_weight - average) ** 2).sum(axis=0)
    noise = np.average(distance, weights=bin_weight) / np.maximum(bin_weight, 1e-9)
    central = np.where(bin_weight > 1e-300, distance + noise, np.inf).argmin()
    return Binning(source, np.empty(0), np.where(weight > 0, codes, central).astype(np.uint8))
