"""A background is a set of typical rows, against which a column's effect is measured.

A forest keeps no training rows, so its background is made up: each column's quantiles, shuffled apart.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from glassfit.engines.boosting.features.binning import LEVEL_OFFSET, Binning
from glassfit.engines.boosting.features.derived import CategoryLookup, Derived
from glassfit.engines.boosting.scores import Dataset
from glassfit.losses.averages import lower_quantiles
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.hashing import sample_rows, stream, uniforms
from glassfit.runtime.sparse.matrix import SparseMatrix

N_QUANTILES = 32
_SAMPLE_ROWS = 20_000


def column_quantiles(rows: Dataset) -> Floats:
    """(quantile, column). Missing values sort last."""
    chosen = sample_rows(stream(0, "quantiles"), len(rows.target), _SAMPLE_ROWS)
    weight = None if rows.weight is None else rows.weight[chosen]
    values, quantiles = rows.values, np.zeros((N_QUANTILES, rows.values.shape[1]))
    varying = np.arange(values.shape[1])
    if isinstance(values, SparseMatrix):  # a column with less than half a slice stored has only zeros
        shares = np.bincount(chosen, weight, len(values))
        stored = shares @ values.with_values(np.ones(values.n_stored)).csr
        varying = np.flatnonzero(stored > 0.499 / N_QUANTILES * shares.sum())
    for column in varying.tolist():
        quantiles[:, column] = _quantiles(values[:, column][chosen], weight)
    return quantiles


def estimate_quantiles(binnings: Sequence[Binning], derived: Sequence[Derived], n_columns: int) -> Floats:
    """The same for a forest saved without them, from the cuts and the categories that it knows.

    Cuts lie between bins of equal weight, and a common category is in many of the pairs that were seen.
    """
    known: dict[int, NDArray[Any]] = {
        each.source: np.arange(len(each.level_codes) - LEVEL_OFFSET) if each.is_category else each.edges
        for each in binnings
    }
    for feature in derived:
        if isinstance(feature, CategoryLookup) and len(feature.columns) > 1:
            keys = feature.keys
            for column, n_levels in zip(feature.columns[::-1], feature.n_levels[::-1], strict=True):
                keys, places = np.divmod(keys, n_levels + LEVEL_OFFSET)
                known[column] = places - LEVEL_OFFSET
    quantiles = np.full((N_QUANTILES, n_columns), np.nan)
    for column in range(n_columns):
        if len(known.get(column, ())):
            quantiles[:, column] = _quantiles(known[column], None)
    return quantiles


def shuffled_rows(quantiles: Floats, repeats: int = 1) -> Matrix:
    """Rows in which each column takes each of its quantiles `repeats` times, whatever the others take.

    They are sparse, since most quantiles of a sparse table are zero.
    """
    key, n_rows = stream(0, "background"), repeats * len(quantiles)
    starts = np.cumsum([0, *(repeats * np.count_nonzero(quantiles, axis=0)).tolist()])
    rows, cells = np.empty(starts[-1], np.int32), np.empty(starts[-1])
    for at in np.flatnonzero(np.diff(starts)).tolist():
        column = quantiles[uniforms(key, n_rows, at * n_rows).argsort(kind="stable") // repeats, at]
        own = slice(starts[at], starts[at + 1])
        rows[own], cells[own] = np.flatnonzero(column), column[column != 0]
    return SparseMatrix.of(csc_array((cells, rows, starts), (n_rows, quantiles.shape[1]))).as_matrix()


def _quantiles(cells: NDArray[Any], weight: Floats | None) -> Floats:
    """The middles of `N_QUANTILES` slices of equal weight."""
    return lower_quantiles(cells, weight, (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES)
