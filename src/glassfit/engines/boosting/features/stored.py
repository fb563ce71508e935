"""The codes of a sparse table: for each feature, the rows whose bin is not that of zero."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassfit.engines.boosting.model.trees import CUT, FEATURE, KIND, LEAF, goes_right
from glassfit.runtime.arrays import Bytes, Int32s, Ints
from glassfit.runtime.jit.compile import inline, loop, routine
from glassfit.runtime.jit.vector import get, int64, put


class StoredCodes(NamedTuple):
    """Feature f has the `codes` from `starts[f]`, in rising `rows`. Its other rows have `zero_codes[f]`."""

    starts: Ints
    rows: Int32s
    codes: Bytes
    zero_codes: Bytes

    @classmethod
    def none(cls) -> "StoredCodes":
        return cls(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.uint8), np.empty(0, np.uint8))

    def then(self, other: "StoredCodes") -> "StoredCodes":
        """These features, followed by the other's."""
        later = other._replace(starts=other.starts[1:] + self.starts[-1])
        pairs: list[Any] = list(zip(self, later, strict=True))
        return StoredCodes(*map(np.concatenate, pairs))


@inline
def _entries(stored: StoredCodes, f: int, start: int, stop: int) -> range:
    """The positions of a feature's entries in some rows."""
    first, last = get(stored.starts, f), get(stored.starts, f + 1)
    return range(_first_from(stored.rows, first, last, start), _first_from(stored.rows, first, last, stop))


@inline
def _first_from(rows: Int32s, low: int, high: int, row: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if get(rows, middle) < row else (low, middle)
    return low


@routine
def fill_column(stored: StoredCodes, f: int, start: int, stop: int, out: Bytes) -> None:
    """Write the codes of a feature in rows `start` to `stop`."""
    zero_code = get(stored.zero_codes, f)
    for i in range(stop - start):
        put(out, i, zero_code)
    for at in _entries(stored, f, start, stop):
        put(out, get(stored.rows, at) - start, get(stored.codes, at))


@loop
def fill_columns(
    stored: StoredCodes, features: Ints, start: int, stop: int, out: Bytes, places: Ints, first: int
) -> None:
    """The same for several features, each into its row of `out` in `places`, from position `first`."""
    for k in range(len(features)):
        fill_column(stored, features[k], start, stop, out[places[k], first:])


@routine
def apply_stored_split(
    splits: Int32s, k: int, sets: Bytes, stored: StoredCodes, first: int, n: int, leaves: NDArray[Any]
) -> None:
    """As `trees.apply_split`: the leaf's rows go where zero does, and then the stored ones are moved."""
    leaf, f, kind, cut = splits[k, LEAF], int64(splits[k, FEATURE]), splits[k, KIND], splits[k, CUT]
    if goes_right(get(stored.zero_codes, f), kind, cut, sets):
        for i in range(n):
            put(leaves, i, k + 1 if get(leaves, i) == leaf else get(leaves, i))
    for at in _entries(stored, f, first, first + n):
        i = get(stored.rows, at) - first
        if get(leaves, i) == leaf or get(leaves, i) == k + 1:
            put(leaves, i, k + 1 if goes_right(get(stored.codes, at), kind, cut, sets) else leaf)


@loop
def sweep_stored(
    splits: Int32s, sets: Bytes, stored: StoredCodes, first: int, n: int, leaves: NDArray[Any]
) -> None:
    """Find the leaves of `n` rows from `first`, in a tree of any size."""
    for i in range(n):
        put(leaves, i, 0)
    for k in range(len(splits)):
        apply_stored_split(splits, k, sets, stored, first, n, leaves)
