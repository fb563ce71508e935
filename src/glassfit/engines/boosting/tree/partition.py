"""Finding the rows of a new leaf.

A small tree keeps one byte a row for its leaf, and scans those: the scan reads every row, but 64 at
a time. A large tree, for which that would be too many scans, keeps its rows ordered by leaf.
"""

from glassfit.runtime.arrays import Bytes, Int32s, Ints
from glassfit.runtime.jit.compile import routine
from glassfit.runtime.jit.positions import write_positions
from glassfit.runtime.jit.vector import count_true, get, load, put

SLACK = 64  # a list of rows needs this much room after its end


@routine
def pick(leaves: Bytes, leaf: int, sampled: Bytes, first: int, n: int, out: Int32s) -> int:
    """List the sampled rows of a leaf among the `n` from `first`, and return how many there are.

    An empty `sampled` takes all; any other needs room for a last, partial 64, as `leaves` does.
    """
    found = 0
    for step in range((n + 63) >> 6):
        row = first + 64 * step
        here = load(leaves, row, 64) == leaf
        if len(sampled):
            here = here & (load(sampled, row, 64) != 0)
        write_positions(here, row, out, found)
        found += count_true(here)
    while found and get(out, found - 1) >= first + n:
        found -= 1
    return found


@routine
def partition(rows: Int32s, codes: Bytes, goes_left: Bytes, spare: Int32s) -> int:
    """Move the rows that go left to the front, keeping both sides in order. Returns how many did."""
    n_left = 0
    for i in range(len(rows)):
        row = get(rows, i)
        put(rows, n_left, row)
        put(spare, i - n_left, row)
        n_left += get(goes_left, get(codes, row))
    for i in range(len(rows) - n_left):
        put(rows, n_left + i, get(spare, i))
    return n_left


@routine
def gather(rows: Int32s, quantised: Ints, at: int, picked_gradients: Ints) -> None:
    """Copy the rows' quantised gradients to position `at`, where a histogram can read them in sequence."""
    for plane in range(len(quantised)):
        source, target = quantised[plane], picked_gradients[plane, at:]
        for i in range(len(rows)):
            put(target, i, get(source, get(rows, i)))
