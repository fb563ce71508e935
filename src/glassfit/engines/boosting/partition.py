"""Partitioning hands a split leaf's entries to its children."""

from glassfit.runtime.arrays import Bytes, Ints
from glassfit.runtime.compile import inline, routine
from glassfit.runtime.vector import get, prefetch, put

_LOOK_AHEAD = 24


@routine
def partition(entries: Ints, n: int, codes: Bytes, goes_left: Bytes, out: Ints) -> int:
    """Write the first `n` entries to `out[:n]`, left ones from the front and right ones from the back.

    Returns how many went left. Each is written to both ends, so there is no branch to mispredict.
    """
    n_left = 0
    sparse = 16 * n < len(codes)
    for i in range(n):
        if sparse:
            prefetch(codes, get(entries, i + _LOOK_AHEAD) >> 32)
        entry = get(entries, i)
        put(out, n_left, entry)
        put(out, n - 1 - i + n_left, entry)
        n_left += get(goes_left, get(codes, entry >> 32))
    return n_left


@inline
def copy_entries(source: Ints, target: Ints) -> None:
    for i in range(len(source)):
        put(target, i, get(source, i))
