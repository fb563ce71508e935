"""The loops that a shard runs: the engine's own pieces, on rows that are kept ordered by node."""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.features.layout import HistogramLayout
from glassfit.engines.boosting.tree.histogram import ADD, BIN_SUMS_SIZE, SKIP, HistogramOutput, build
from glassfit.engines.boosting.tree.partition import SLACK, gather, partition
from glassfit.engines.boosting.tree.quantisation import quantise
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, aligned
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.vector import get, int64, put

_CHUNK = 2**15  # rows whose quantised gradients stay in the cache while every group is summed


class ShardScratch(NamedTuple):
    """One thread's scratch memory."""

    spare: Int32s
    picked_gradients: Ints
    bin_sums: Ints

    @classmethod
    def make(cls, n_rows: int) -> "ShardScratch":
        bin_sums = aligned((BIN_SUMS_SIZE,), np.int64)
        return cls(np.empty(n_rows + SLACK, np.int32), np.empty((2, _CHUNK), np.int64), bin_sums)


class ShardTree(NamedTuple):
    """A growing tree's rows, ordered so that each node owns a span, and what `select_members` gave."""

    rules: Record
    quantised: Ints
    rows: Int32s
    members: Ints
    member_spans: Ints


@loop
def start_tree(pairs: Floats, weight: Floats, sampled: Bytes, tree: ShardTree) -> int:
    """Quantise every row's gradient, and list the sampled rows. Returns how many there are."""
    quantise(pairs, weight, sampled, 0, tree.rules[0], tree.quantised)
    n = 0
    for row in range(len(pairs)):
        put(tree.rows, n, row)
        n += get(sampled, row) if len(sampled) else 1
    return n


@loop
def partition_rows(rows: Int32s, codes: Bytes, goes_left: Bytes, spare: Int32s) -> int:
    return partition(rows, codes, goes_left, spare)


@loop
def add_histogram(
    layout: HistogramLayout, tree: ShardTree, start: int, stop: int, scratch: ShardScratch, total: Ints
) -> None:
    """Add the histogram of the tree's rows from `start` to `stop` to `total`."""
    picked = scratch.picked_gradients[: len(tree.quantised)]
    target = HistogramOutput(total, False, int64(ADD)), HistogramOutput(total, False, int64(SKIP))
    for first in range(start, stop, _CHUNK):
        n = min(_CHUNK, stop - first)
        gather(tree.rows[first : first + n], tree.quantised, 0, picked)
        for at in range(len(layout.groups)):
            members = tree.members[tree.member_spans[at, 0] : tree.member_spans[at, 1]]
            batch = tree.rows[first:], picked, n
            build(layout.groups, layout.features, members, batch, tree.rules[0], scratch.bin_sums, target)
