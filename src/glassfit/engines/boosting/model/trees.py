"""A tree is its splits in the order they were made.

Every row starts in leaf 0. Split k takes the rows of one leaf: those that go left stay in it, and
those that go right form leaf k + 1. A split is four integers: that `LEAF`, its `FEATURE`, its
`KIND` and its `CUT`. Codes up to the cut go left, except for code 0, a missing value, which goes as
the kind says. For a `CATEGORY` the cut is a row of `sets`: 256 bits, set for codes that go left.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.arrays import Bytes, Floats, Int32s
from glassfit.runtime.jit.avx512 import has_avx512, look_up_floats
from glassfit.runtime.jit.compile import inline, loop, routine
from glassfit.runtime.jit.shuffles import look_up
from glassfit.runtime.jit.vector import Vector, get, int64, load, put, reinterpret, select, splat, store

LEAF, FEATURE, KIND, CUT = range(4)
MISSING_LEFT, MISSING_RIGHT, CATEGORY = range(3)

MAX_SWEPT_SPLITS = 255  # leaf numbers must fit in a byte
SWEEP_ROWS = 1024
HELD_ROWS = 512  # whose leaves stay in registers through a whole tree
_BIT_OF = np.array([1 << (k % 8) for k in range(16)], np.uint8)


class Tree(NamedTuple):
    splits: Int32s
    sets: Bytes
    gains: Floats


@inline
def _test_of(splits: Int32s, k: int) -> tuple[int, int, int]:
    return get(splits, 4 * k + LEAF), get(splits, 4 * k + KIND), get(splits, 4 * k + CUT)


@inline
def _after_split(split: tuple[int, int, int], k: int, sets: Bytes, code: Vector, leaves: Vector) -> Vector:
    """The leaves of a vector of rows, once split k has moved some of them to leaf k + 1."""
    leaf, kind, cut = split
    if kind == CATEGORY:
        low, high, bit_of = load(sets, 32 * cut, 16), load(sets, 32 * cut + 16, 16), load(_BIT_OF, 0, 16)
        byte = select(code < 128, look_up(low, code >> 3 & 15), look_up(high, code >> 3 & 15))
        value, limit = 0 - (byte & look_up(bit_of, code & 7)), -1  # negative for a code in the set
    else:
        # Subtracting 1 wraps a missing value round to the top; 128 more makes the comparison signed.
        value, limit = code - (128 + kind), cut - (128 + kind)
    # One comparison for both: a mask that is chosen by a branch compiles to very slow code.
    return select((reinterpret(value, np.int8) > limit) & (leaves == leaf), k + 1, leaves)


@inline
def _apply(split: tuple[int, int, int], k: int, sets: Bytes, column: Bytes, n: int, leaves: Bytes) -> None:
    for step in range((n + 63) >> 6):
        code, before = load(column, 64 * step, 64), load(leaves, 64 * step, 64)
        store(leaves, 64 * step, _after_split(split, k, sets, code, before))


@inline
def apply_split(splits: Int32s, k: int, sets: Bytes, codes: Bytes, first: int, n: int, leaves: Bytes) -> None:
    """Apply split k to the `n` rows from `first`, 64 at a time.

    `codes` is (feature, row). Both it and `leaves` must have room for a last, partial 64.
    """
    (leaf, kind, cut), column = _test_of(splits, k), codes[np.uint64(get(splits, 4 * k + FEATURE)), first:]
    if kind == CATEGORY:  # tested here, so that each kind has a loop of its own
        _apply((leaf, int64(CATEGORY), cut), k, sets, column, n, leaves)
    else:
        _apply((leaf, kind & 1, cut), k, sets, column, n, leaves)


@routine
def sweep(splits: Int32s, sets: Bytes, codes: Bytes, first: int, n: int, leaves: Bytes) -> None:
    """Find the leaves of `n` rows from `first` by applying each split to all of them."""
    n_held = (n + 63) & -HELD_ROWS if has_avx512() else 0
    for at in range(0, n_held, HELD_ROWS):
        held = splat(np.uint8(0), HELD_ROWS)
        for k in range(len(splits)):
            code = load(codes, get(splits, 4 * k + FEATURE) * codes.shape[1] + first + at, HELD_ROWS)
            held = _after_split(_test_of(splits, k), k, sets, code, held)
        store(leaves, at, held)
    for at in range(n_held, n, 64):
        store(leaves, at, splat(np.uint8(0), 64))
    for k in range(len(splits) if n_held < n else 0):
        apply_split(splits, k, sets, codes, first + n_held, n - n_held, leaves[n_held:])


@routine
def add_values(table: Floats, n_leaves: int, leaves: Bytes, scores: Floats) -> None:
    """Add to each score its leaf's value. It is quicker if `table` goes on to 64 or 128 entries."""
    whole = len(scores) & -64 if has_avx512() else 0
    if n_leaves <= 64 <= table.size:
        few = load(table, 0, 64)
        for i in range(0, whole, 64):
            store(scores, i, load(scores, i, 64) + look_up_floats(few, load(leaves, i, 64)))
    elif n_leaves <= 128 <= table.size:
        many = load(table, 0, 128)
        for i in range(0, whole, 64):
            store(scores, i, load(scores, i, 64) + look_up_floats(many, load(leaves, i, 64)))
    else:
        whole = 0
    for i in range(whole, len(scores)):
        put(scores, i, get(scores, i) + get(table, get(leaves, i)))


@loop
def link(splits: Int32s, tree_starts: Int32s, children: Int32s, last: Int32s) -> None:
    """Each split's left and right child: a later split of its tree, or `~leaf`. `last` is scratch."""
    for tree in range(len(tree_starts) - 1):
        first = tree_starts[tree]
        for k in range(tree_starts[tree + 1] - first):
            leaf = splits[first + k, LEAF]
            if k:
                put(children, last[leaf], k)
            children[first + k, 0], children[first + k, 1] = ~leaf, ~(k + 1)
            last[leaf], last[k + 1] = 2 * (first + k), 2 * (first + k) + 1


def children_of(splits: Int32s, tree_starts: Int32s) -> Int32s:
    children = np.empty((len(splits), 2), np.int32)
    link(splits, tree_starts, children, np.empty(len(splits) + 1, np.int32))
    return children


@inline
def goes_right(code: int, kind: int, cut: int, sets: Bytes) -> int:
    if kind == CATEGORY:
        return int64(1 - (get(sets, 32 * cut + (code >> 3)) >> (code & 7) & 1))
    return int64((code - kind) & 255 > cut - kind)


@inline
def walk(splits: Int32s, children: Int32s, sets: Bytes, codes: Bytes, row: int) -> int:
    """One row's leaf, from the root down."""
    node = 0 if len(splits) else -1
    while node >= 0:
        code = get(codes, get(splits, 4 * node + FEATURE) * codes.shape[1] + row)
        right = goes_right(code, get(splits, 4 * node + KIND), get(splits, 4 * node + CUT), sets)
        node = get(children, 2 * node + right)
    return ~node


@loop
def _sweep_rows(splits: Int32s, sets: Bytes, codes: Bytes, start: int, stop: int, leaves: Bytes) -> None:
    for first in range(start, stop, SWEEP_ROWS):
        sweep(splits, sets, codes, first, min(SWEEP_ROWS, stop - first), leaves[first:])


@loop
def _walk_rows(
    splits: Int32s, children: Int32s, sets: Bytes, codes: Bytes, start: int, stop: int, leaves: Int32s
) -> None:
    for row in range(start, stop):
        leaves[row] = walk(splits, children, sets, codes, row)


def leaf_buffer(n_splits: int, codes: Bytes) -> NDArray[Any]:
    return np.empty(codes.shape[1], np.uint8 if n_splits <= MAX_SWEPT_SPLITS else np.int32)


def route(tree: Tree, codes: Bytes, start: int, stop: int, leaves: NDArray[Any]) -> None:
    """Write the leaf of each row from `start`, a multiple of 64, to `stop` into a `leaf_buffer`."""
    if leaves.dtype == np.uint8:
        _sweep_rows(tree.splits, tree.sets, codes, start, stop, leaves)
    else:
        children = children_of(tree.splits, np.array([0, len(tree.splits)], np.int32))
        _walk_rows(tree.splits, children, tree.sets, codes, start, stop, leaves)
