"""The Gram matrix of the training rows, for solvers that work on a few rows at a time and never hold it.

A built-in kernel's values are quicker to compute again than to fetch from memory. Any other kernel's
rows are kept in a cache of bounded size.
"""

from copy import copy
from typing import Protocol, Self

import numpy as np

from glassfit.engines.kernel.model import BATCH_CELLS
from glassfit.kernels import Kernel, Linear, tiles
from glassfit.kernels.tile_loops import PackedPoints
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats, Ints, Matrix


class Gram(Protocol):
    """For a built-in kernel, row i is row `positions[i]` of `points`. For any other, both are empty."""

    diagonal: Floats
    points: PackedPoints
    positions: Ints

    def among(self, rows: Ints) -> Self:
        """The Gram matrix of some of the rows."""

    def block(self, members: Ints) -> Matrix:
        """K[members, members]."""

    def product(self, rows: Ints, members: Ints, coef: Floats, n_threads: int) -> Floats:
        """K[rows, members] @ coef."""


def open_gram(kernel: Kernel, features: Floats, cache_bytes: float, single: bool = False) -> Gram:
    if kernel._form is None:
        return CachedGram(kernel, features, cache_bytes)
    return TiledGram(kernel, features, single)


class TiledGram:
    def __init__(self, kernel: Kernel, features: Floats, single: bool) -> None:
        assert kernel._form is not None
        self._kernel, self._features = kernel, features
        self.points = tiles.plan_layout(kernel._form, features, single).points(features)
        self.positions = np.arange(len(features))
        self.diagonal = kernel._diagonal(features)

    def among(self, rows: Ints) -> Self:
        part = copy(self)
        part.positions, part.diagonal = self.positions[rows], self.diagonal[rows]
        return part

    def block(self, members: Ints) -> Matrix:
        return tiles.gram(self.points, self.positions[members], self.points, self.positions[members], 1)

    def product(self, rows: Ints, members: Ints, coef: Floats, n_threads: int) -> Floats:
        rows, members = self.positions[rows], self.positions[members]
        if isinstance(self._kernel, Linear):
            slopes = self._features[members].T @ coef
            return np.asarray(self._features[rows] @ slopes + self._kernel.coef0 * coef.sum(axis=0))
        used, outputs = np.nonzero(coef)
        terms = tiles.plan_terms(used, outputs, coef[used, outputs], coef.shape[1], self.points.dense.dtype)
        return tiles.products(self.points, rows, self.points, members, terms, coef.shape[1], n_threads)


class CachedGram:
    """A least-recently-used cache of whole rows."""

    def __init__(self, kernel: Kernel, features: Floats, cache_bytes: float) -> None:
        self._kernel, self._features, self._cache_bytes = kernel, features, cache_bytes
        n = len(features)
        self._rows = np.empty((int(min(n, max(1, cache_bytes // (8 * n)))), n))
        self._slot_of, self._row_in = np.full(n, -1), np.full(len(self._rows), -1)
        self._last_used, self._clock = np.zeros(len(self._rows), np.int64), 0
        self.diagonal = kernel._diagonal(features)
        self.points = tiles.plan_layout(Linear()._form, features[:0]).points(features[:0])
        self.positions = np.empty(0, np.int64)

    def among(self, rows: Ints) -> Self:
        return type(self)(self._kernel, self._features[rows], self._cache_bytes)

    def block(self, members: Ints) -> Matrix:
        chosen = self._features[members]
        return self._kernel._matrix(chosen, chosen)

    def product(self, rows: Ints, members: Ints, coef: Floats, n_threads: int) -> Floats:
        total = np.zeros((len(self._features), coef.shape[1]))
        step = min(len(self._rows), max(16, BATCH_CELLS // len(self._features)))
        order = np.argsort(self._slot_of[members] < 0, kind="stable")  # use what is kept before it is dropped
        for first in range(0, len(members), step):
            progress.stop_if_cancelled()
            batch = order[first : first + step]
            total += self._fetch(members[batch], n_threads).T @ coef[batch]
        return total[rows]

    def _fetch(self, members: Ints, n_threads: int) -> Floats:
        self._clock += 1
        slots = self._slot_of[members]
        self._last_used[slots[slots >= 0]] = self._clock
        if (missing := members[slots < 0]).size:
            freed = np.argsort(self._last_used, kind="stable")[: len(missing)]
            dropped = self._row_in[freed]
            self._slot_of[dropped[dropped >= 0]] = -1
            self._rows[freed] = self._kernel._matrix(self._features[missing], self._features, n_threads)
            self._slot_of[missing], self._row_in[freed], self._last_used[freed] = freed, missing, self._clock
        return self._rows.take(self._slot_of[members], axis=0)
