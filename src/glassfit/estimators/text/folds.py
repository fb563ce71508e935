"""The folds by which each training row gets text scores from a fit that has not seen it, or its like."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from glassfit.engines.text.fit import N_FOLDS, Folds
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.hashing import stream, uniforms

_MOST_COPIES, _MOST_COPIED_SHARE = 10, 0.01
_FEWEST_PERIODS = 3


def make_folds(
    copies: Ints, groups: Ints | None, times: Floats | None, strata: Ints | None, seed: int
) -> Folds:
    """Rows with the same number in `copies` or in `groups` share a fold. With `times`, folds run forward."""
    units = _units(copies, groups)
    sizes = np.bincount(units)
    if times is not None:
        moments = (np.bincount(units, times - times.min()) / sizes)[units]
        edges = np.quantile(moments, np.arange(1, N_FOLDS) / N_FOLDS, method="higher")
        periods = np.unique(edges.searchsorted(moments, "right"), return_inverse=True)[1]
        if periods.max() + 1 >= _FEWEST_PERIODS:
            return Folds(periods.astype(np.uint8), True)
    keys = [uniforms(stream(seed, "text folds"), len(sizes)), -np.log2(sizes) // 1]
    if strata is not None:
        keys.append(strata[np.unique(units, return_index=True)[1]])
    return Folds((np.lexsort(keys).argsort() % N_FOLDS).astype(np.uint8)[units], False)


def _units(copies: Ints, groups: Ints | None) -> Ints:
    """A row that is repeated very often is no copy: it is a common case, which new rows will repeat too."""
    n = len(copies)
    is_common = np.bincount(copies)[copies] > max(_MOST_COPIES, _MOST_COPIED_SHARE * n)
    units = np.where(is_common, n + np.arange(n), copies)
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        links = coo_array((np.ones(n, bool), (units, 2 * n + groups)), shape=(3 * n, 3 * n))
        joined = connected_components(links, directed=False)[1][units]
        # Copies may chain most of the groups together.
        units = joined if np.bincount(joined).max() <= max(n / N_FOLDS, np.bincount(groups).max()) else groups
    _, first, numbers = np.unique(units, return_index=True, return_inverse=True)
    return np.asarray(first.argsort().argsort()[numbers], np.int64)
