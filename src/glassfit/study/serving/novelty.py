"""Novelty detection: where the training rows lie among the numeric columns, without keeping the rows.

A row can be inside every column's range and still far from all of them. Two summaries catch that:
coarse 2-D histograms ("maps") of the pairs of columns with the most empty cells, and the distance to the
nearest of a few k-means centres, for relations among many columns.
Both are tuned to leave ordinary rows alone.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glassfit.runtime.arrays import Flags, Floats, Ints, Matrix
from glassfit.runtime.storable import require, storable

_FEWEST_ROWS, _MOST_ROWS = 40, 20_000
_MOST_COLUMNS, _MOST_MAPPED_COLUMNS, _MOST_MAPS = 256, 40, 24
_FALSE_FLAG_RATE = 0.002  # the share of ordinary new rows that each summary may flag
_ROWS_A_CENTRE, _MOST_CENTRES, _CENTRE_ROWS = 25, 64, 3_000
_LEEWAY = 1.25


@storable("NoveltyDetector")
@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """`columns` are positions in the schema; each is scaled into 0 to 1 by `low` and `span`.

    `empty[m]` marks the cells of the map of `pairs[m]` that have no training row in or next to them.
    `centres` are means of many rows, in the coordinates that `whitening` gives.
    """

    columns: Ints
    low: Floats
    span: Floats
    pairs: Ints
    empty: Flags
    whitening: Floats
    centres: Floats
    reach: float

    def __post_init__(self) -> None:
        n = self.columns.size
        require(self.columns.shape == self.low.shape == self.span.shape == (n,), "each column has a scale")
        require(self.empty.ndim == 3 and self.empty.shape[1] == self.empty.shape[2] > 0, "maps are square")
        require(self.pairs.shape == (len(self.empty), 2), "each map has two columns")
        require(((self.pairs >= 0) & (self.pairs < n)).all(), "the maps are of known columns")
        require(self.whitening.shape == (n, n), "the whitening is square")
        require(self.centres.shape[1:] == (n,) and self.centres.size, "there are centres")

    def novel_rows(self, values: Matrix) -> tuple[Flags, Ints]:
        """Which rows are far from the training rows, and for each a map that shows it, or -1."""
        unit = _min_max_scaled(values[:, self.columns], self.low, self.span)
        counted, whitening, lengths, maps, pairs = self._prepared
        size = self.empty.shape[1]
        cells = np.fmin(np.minimum(unit * size, size - 1), size).astype(np.intp)
        first = maps[np.arange(len(maps)), cells[:, pairs[0]], cells[:, pairs[1]]].argmax(axis=1)
        found = np.where(first < len(self.empty), first, -1)
        points = unit[:, counted] @ whitening
        squares = (lengths - 2 * points @ self.centres.T).min(axis=1) + (points * points).sum(axis=1)
        return (squares > self.reach**2) | (found >= 0), found

    @cached_property
    def _prepared(self) -> tuple[Ints, Floats, Floats, Flags, Ints]:
        """The columns that distances use, their whitening and the centres' squared lengths.

        Then the maps, with a cell for missing values and a last one that holds every row, and their columns.
        """
        counted, maps = np.flatnonzero(self.whitening.any(axis=1)), np.pad(self.empty, (0, 1))
        maps[-1] = True
        pairs = np.pad(self.pairs, ((0, 1), (0, 0))).T
        return counted, self.whitening[counted], (self.centres**2).sum(axis=1), maps, pairs


def _min_max_scaled(values: Matrix, low: Floats, span: Floats) -> Floats:
    return np.asarray(np.minimum(np.maximum((values - low) / span, 0.0), 1.0))


def _cells(unit: Floats, size: int) -> Ints:
    """A row for each column; a missing value is -1."""
    return np.ascontiguousarray(np.nan_to_num(np.minimum(unit.T * size, size - 1), nan=-1.0), np.int64)


def _whitened(unit: Floats, whitening: Floats) -> Floats:
    """A row that lacks a value in a column that is used comes out as NaN, and so is never far."""
    counted = whitening.any(axis=1)
    return unit[:, counted] @ whitening[counted]


def _relative_squares(points: Floats, centres: Floats) -> Floats:
    """A row for each centre, less each point's own squared length, which no choice of centre changes."""
    squares: Floats = (-2 * centres) @ points.T
    squares += (centres**2).sum(axis=1, keepdims=True)
    return squares


def _distances(points: Floats, centres: Floats) -> Floats:
    squares: Floats = _relative_squares(points, centres).min(axis=0) + np.einsum("ij,ij->i", points, points)
    return np.sqrt(np.maximum(squares, 0.0))


def fit_novelty_detector(values: Matrix, columns: list[int], seed: int) -> NoveltyDetector | None:
    """`None` where there are too few rows or numeric columns to say anything."""
    rng = np.random.default_rng(seed)
    positions = np.array(columns[:_MOST_COLUMNS], np.int64)
    sample = values[np.ix_(rng.permutation(len(values))[:_MOST_ROWS], positions)].astype(np.float64)
    sample[np.isinf(sample)] = np.nan
    varied = np.fmax.reduce(sample, initial=-np.inf) > np.fmin.reduce(sample, initial=np.inf)
    if len(sample) < _FEWEST_ROWS or not varied.any():
        return None
    # Copies would make the rows look closer to each other than new ones will be.
    sample = sample[:, varied]
    first = np.sort(np.unique(np.nan_to_num(sample) @ rng.random(sample.shape[1]), return_index=True)[1])
    sample = sample[first] if len(first) >= _FEWEST_ROWS else sample
    low, high = np.nanquantile(sample, [0.002, 0.998], axis=0)
    span = np.where(high > low, high - low, np.inf)
    unit = _min_max_scaled(sample, low, span)
    pairs, empty = _maps(unit)
    return NoveltyDetector(positions[varied], low, span, pairs, empty, *_centres(unit))


def _maps(unit: Floats) -> tuple[Ints, Flags]:
    """The most telling maps, as many as would together flag few training rows if each were left out."""
    size = int(np.clip(np.sqrt(len(unit)) / 2, 5, 16))
    cells = _cells(unit[:, :_MOST_MAPPED_COLUMNS], size)
    maps = []
    for first, second in list(itertools.combinations(range(len(cells)), 2)) or [(0, 0)]:
        present = (cells[first] >= 0) & (cells[second] >= 0)
        places = (cells[first] * size + cells[second])[present]
        counts = np.bincount(places, minlength=size**2).reshape(size, size)
        padded = np.pad(counts, 1)
        near = sum(padded[i : i + size, j : j + size] for i in range(3) for j in range(3))
        empty = np.asarray(near == 0)
        if present.sum() >= _FEWEST_ROWS and empty.any():
            # Empty cells that independent columns would have filled count most, and any others a little.
            expected = np.outer(counts.sum(axis=1), counts.sum(axis=0))[empty].sum() / counts.sum() ** 2
            alone = int(counts[near == 1].sum())
            maps.append((expected + 0.05 * empty.mean(), (alone + 0.2) / len(unit), (first, second), empty))
    maps.sort(key=lambda found: -found[0])
    kept: list[tuple[tuple[int, int], Flags]] = []
    budget = max(_FALSE_FLAG_RATE, 1.3 / len(unit))
    for _, rate, pair, empty in maps:
        if rate <= budget and len(kept) < _MOST_MAPS:
            kept.append((pair, empty))
            budget -= rate
    pairs = np.array([pair for pair, _ in kept], np.int64).reshape(-1, 2)
    return pairs, np.array([empty for _, empty in kept], bool).reshape(-1, size, size)


def _centres(unit: Floats) -> tuple[Floats, Floats, float]:
    """Whitening and centres from half of the rows; the other half show how far ordinary rows lie."""
    n_columns = unit.shape[1]
    counted = np.isnan(unit).mean(axis=0) < 0.05
    unit = unit[~np.isnan(unit[:, counted]).any(axis=1)]
    whitening = np.zeros((n_columns, n_columns))
    if len(unit) < _FEWEST_ROWS or not counted.any():
        return whitening, np.zeros((1, n_columns)), np.inf
    n_learned = min(len(unit) // 2, _CENTRE_ROWS)
    # The floor keeps a rare flag, or an exact relation, from making the least departure look vast.
    spreads = np.maximum(unit[:n_learned, counted].std(axis=0), 0.1)
    covariance = np.atleast_2d(np.cov(unit[:n_learned, counted] / spreads, rowvar=False))
    variances, directions = np.linalg.eigh(covariance)
    floor = 0.002 + 0.1 * len(variances) / n_learned
    scaled_directions = directions / np.sqrt(np.maximum(variances, 0) + floor)
    whitening[np.ix_(counted, counted)] = scaled_directions / spreads[:, None]
    points = _whitened(unit, whitening)
    centres = _k_means(points[:n_learned], int(np.clip(n_learned // _ROWS_A_CENTRE, 1, _MOST_CENTRES)))
    usual = float(np.quantile(_distances(points[n_learned:], centres), 1 - _FALSE_FLAG_RATE, method="higher"))
    return whitening, centres, max(_LEEWAY * usual, 0.5)


def _k_means(points: Floats, n_centres: int) -> Floats:
    """Lloyd's k-means. A centre of only a few rows would reveal those rows, so it is dropped."""
    centres = points[:n_centres]
    for _ in range(8):
        members = _relative_squares(points, centres).argmin(axis=0) == np.arange(len(centres))[:, None]
        members = members[members.sum(axis=1) >= 5]
        centres = members @ points / members.sum(axis=1, keepdims=True)
    return centres
