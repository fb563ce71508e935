"""Finding the rows of a new leaf.

A small tree keeps one byte a row for its leaf, and scans those: the scan reads every row, but 64 at
a time. A large tree, for which that would be too many scans, keeps its rows ordered by leaf.
"""

import numpy as np

from glassfit.runtime.arrays import Bytes, Int32s, Ints
from glassfit.runtime.jit.avx512 import has_avx512, true_lanes
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.shuffles import part
from glassfit.runtime.jit.vector import (
    Vector,
    convert,
    count_true,
    get,
    load,
    lowest_bit,
    mask_bits,
    put,
    store,
)

SLACK = 64  # a list of rows needs this much room after its end


@inline
def _list_rows(here: Vector, first: int, out: Int32s, at: int) -> None:
    """Write more than is needed, so that the branches are predictable."""
    if has_avx512():
        store(out, at, convert(part(true_lanes(here), 0, 16), np.int32) + first)
        if count_true(here) > 16:
            store(out, at, convert(true_lanes(here), np.int32) + first)
        return
    bits = mask_bits(here)
    while True:
        for k in range(4):
            put(out, at + k, first + lowest_bit(bits))
            bits &= bits - 1
        at += 4
        if not bits:
            break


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
        _list_rows(here, row, out, found)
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
