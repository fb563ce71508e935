"""The loops that a shard runs: the engine's own pieces, on rows that are kept ordered by node."""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.tree.histogram import TALLY_SIZE, HistogramOutput, build
from glassfit.engines.boosting.tree.partition import SLACK, gather, partition
from glassfit.engines.boosting.tree.quantisation import make_words
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, aligned
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.vector import get, put

_CHUNK = 2**15  # rows whose words stay in the cache while every group is tallied


class Room(NamedTuple):
    """One thread's scratch memory."""

    spare: Int32s
    picked_words: Ints
    tally: Ints

    @classmethod
    def make(cls, n_rows: int) -> "Room":
        return cls(
            np.empty(n_rows + SLACK, np.int32),
            np.empty((2, _CHUNK), np.int64),
            aligned((TALLY_SIZE,), np.int64),
        )


@loop
def plant(pairs: Floats, weight: Floats, sampled: Bytes, rules: Record, words: Ints, rows: Int32s) -> int:
    """Write every row's word, and list the sampled rows. Returns how many there are."""
    make_words(pairs, weight, sampled, 0, rules[0], words)
    n = 0
    for row in range(len(pairs)):
        put(rows, n, row)
        n += get(sampled, row) if len(sampled) else 1
    return n


@loop
def fork(rows: Int32s, codes: Bytes, goes_left: Bytes, spare: Int32s) -> int:
    return partition(rows, codes, goes_left, spare)


@loop
def add_histogram(
    groups: Bytes,
    features: Record,
    members: Ints,
    member_spans: Ints,
    rows: Int32s,
    n_rows: int,
    words: Ints,
    rules: Record,
    room: Room,
    total: Ints,
) -> None:
    """Add the histogram of the first `n_rows` to `total`. The members are as `select_members` gives them."""
    picked = room.picked_words[: len(words)]
    for first in range(0, n_rows, _CHUNK):
        chunk = rows[first : min(n_rows, first + _CHUNK)]
        gather(chunk, words, 0, picked)
        for at in range(len(groups)):
            own = members[member_spans[at, 0] : member_spans[at, 1]]
            if len(own):
                target = HistogramOutput(total, False, True)
                build(
                    groups[at], features, own, rows[first:], picked, len(chunk), rules[0], room.tally, target
                )
