"""A background is a set of typical rows, against which a column's effect is measured.

A forest keeps no training rows, so its background is made up: each column's quantiles, shuffled apart.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glassfit.engines.boosting.features.binning import LEVEL_OFFSET, Binning
from glassfit.engines.boosting.features.derived import CategoryLookup, Derived
from glassfit.engines.boosting.scores import Dataset
from glassfit.runtime.arrays import Floats
from glassfit.runtime.hashing import permutations, sample_rows, stream

N_QUANTILES = 32
_SAMPLE_ROWS = 20_000


def column_quantiles(rows: Dataset) -> Floats:
    """(quantile, column). Missing values sort last."""
    chosen = sample_rows(stream(0, "quantiles"), len(rows.target), _SAMPLE_ROWS)
    weight = None if rows.weight is None else rows.weight[chosen]
    return np.stack([_quantiles(cells[chosen], weight) for cells in rows.values.T], axis=1)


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


def shuffled_rows(quantiles: Floats, repeats: int = 1) -> Floats:
    """Rows in which each column takes each of its quantiles `repeats` times, whatever the others take."""
    places = permutations(stream(0, "background"), quantiles.shape[1], repeats * len(quantiles))
    return np.take_along_axis(quantiles, places.T // repeats, axis=0)


def _quantiles(cells: NDArray[Any], weight: Floats | None) -> Floats:
    """The middles of `N_QUANTILES` slices of equal weight."""
    order = np.argsort(cells, kind="stable")
    below = np.arange(1, len(cells) + 1) if weight is None else weight[order].cumsum()
    middles = (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES * below[-1]
    return np.asarray(cells[order[below.searchsorted(middles)]], np.float64)
