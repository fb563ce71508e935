"""Adding up trees. A *sweep* applies each split to a whole batch of rows with vector instructions. A *walk*
takes one row from root to leaf, which is quicker for a few rows or a very large tree."""

from glassfit.engines.boosting.features.encoding import SOURCE, code_of
from glassfit.engines.boosting.model.trees import SWEEP_ROWS, add_values, sweep, walk
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Matrix
from glassfit.runtime.finite import cells_are_finite
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.vector import get, int64, load, put, store

MIN_SWEPT_ROWS = 6


@loop
def add_walked(
    splits: Int32s,
    children: Int32s,
    sets: Bytes,
    starts: Int32s,
    values: Floats,
    first_tree: int,
    last_tree: int,
    codes: Bytes,
    raw: Floats,
) -> None:
    """Add trees to `raw`, which is (row, output). A tree's leaf values are `values.shape[1]` outputs wide."""
    width, n_outputs = values.shape[1], raw.shape[1]
    output = first_tree * width % n_outputs
    for tree in range(first_tree, last_tree):
        nodes = slice(starts[tree], starts[tree + 1])
        for row in range(len(raw)):
            leaf = starts[tree] + tree + walk(splits[nodes], children[nodes], sets, codes, row)
            for k in range(width):
                raw[row, output + k] += values[leaf, k]
        output = output + width if output + width < n_outputs else 0


@loop
def add_swept(
    splits: Int32s,
    sets: Bytes,
    starts: Int32s,
    values: Floats,
    first_tree: int,
    last_tree: int,
    codes: Bytes,
    raw: Floats,
    leaves: Bytes,
    sums: Floats,
) -> None:
    """The same sums in the same order, for whole stages of trees of at most `MAX_SWEPT_SPLITS` splits."""
    width, n_outputs = values.shape[1], raw.shape[1]
    for first in range(0, len(raw), SWEEP_ROWS):
        block = raw[first : first + SWEEP_ROWS]
        for output in range(0, n_outputs, width):
            for i in range(len(block)):
                sums[i] = block[i, output]
            for tree in range(first_tree + output, last_tree, n_outputs // width):
                sweep(splits[starts[tree] : starts[tree + 1]], sets, codes, first, len(block), leaves)
                table = values[starts[tree] + tree :]
                if width == 1:
                    # Whole vectors: the rows after the last have leaves too, and their sums go unused.
                    add_values(
                        table, starts[tree + 1] - starts[tree] + 1, leaves, sums[: len(block) + 63 & -64]
                    )
                    continue
                for i in range(len(block)):
                    at, row = get(leaves, i) * width, i * width
                    for k in range(0, width - 1, 2):
                        store(block, row + k, load(block, row + k, 2) + load(table, at + k, 2))
                    if width & 1:
                        put(block, row + width - 1, get(block, row + width - 1) + get(table, at + width - 1))
            for i in range(len(block) if width == 1 else 0):
                block[i, output] = sums[i]


@loop
def predict_row(
    row: Matrix,
    plan: Int32s,
    edges: Floats,
    level_codes: Bytes,
    splits: Int32s,
    children: Int32s,
    sets: Bytes,
    starts: Int32s,
    values: Floats,
    codes: Bytes,
    raw: Floats,
) -> bool:
    """Encode one row and add every tree, in a single call. Returns whether every cell is finite."""
    for f in range(len(plan)):
        put(codes, f, code_of(get(row, plan[f, SOURCE]), plan, f, edges, level_codes))
    add_walked(splits, children, sets, starts, values, int64(0), len(starts) - 1, codes, raw)
    return cells_are_finite(row, int64(0), row.size)
