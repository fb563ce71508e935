"""The loops that a shard runs: the engine's own pieces, on rows that are kept ordered by node."""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.histogram import GROUP_WIDTH, TALLY_STRIDE, Group, build, combine
from glassfit.engines.boosting.partition import SLACK, gather, partition
from glassfit.engines.boosting.records import Record
from glassfit.engines.boosting.ticks import make_words
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, aligned
from glassfit.runtime.compile import loop
from glassfit.runtime.vector import get, put

_CHUNK = 2**15  # rows whose words stay in the cache while every group is tallied


class Room(NamedTuple):
    """One thread's scratch memory."""

    spare: Int32s
    picked_rows: Int32s
    picked_words: Ints
    tally: Ints
    histogram: Ints

    @classmethod
    def make(cls, n_rows: int, n_bins: int) -> "Room":
        return cls(
            np.empty(n_rows + SLACK, np.int32),
            np.zeros(_CHUNK + SLACK, np.int32),
            np.empty((2, _CHUNK), np.int64),
            aligned((GROUP_WIDTH * TALLY_STRIDE,), np.int64),
            aligned((2, n_bins), np.int64),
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
    words: Ints,
    rules: Record,
    room: Room,
    total: Ints,
) -> None:
    """Add the histogram of `rows` to `total`. The members are as `select_members` gives them."""
    picked = room.picked_words[: len(words)]
    for first in range(0, len(rows), _CHUNK):
        chunk = rows[first : first + _CHUNK]
        gather(chunk, words, 0, room.picked_rows, picked)
        for at in range(len(groups)):
            own = members[member_spans[at, 0] : member_spans[at, 1]]
            if len(own):
                group, out = Group(groups[at], own, member_spans[at, 2]), room.histogram
                build(group, features, room.picked_rows, picked, 0, len(chunk), rules[0], room.tally, out)
            for f in own:
                combine(total, room.histogram, features[f], False)
