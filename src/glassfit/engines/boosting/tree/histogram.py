"""A histogram holds, for each feature and bin, the gradient sum and hessian sum of a leaf's rows.

Its sums are cumulative over each feature's bins. That is what a split search reads, and a sibling's
histogram is still the parent's minus this one. A *wide* histogram has a plane of gradient sums and one of
hessian sums. A *narrow* one, for at most `PACKED_ROWS` rows, has both packed in the first plane.

Rows are first added into `bin_sums`, a few columns at a time. That table is small enough to stay in the
L1 cache, and is then flushed to the histogram. Its cells have a `width` of one packed integer, or of a pair.
"""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.tree.accumulation import (
    N_PLACES,
    PLACE_CELLS,
    RowBatch,
    accumulate,
)
from glassfit.engines.boosting.tree.quantisation import PACKED_COUNT_BITS, PACKED_ROWS, packed_shift
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Ints
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.shuffles import (
    concatenate,
    even_lanes,
    odd_lanes,
    part,
    repeat_last,
    running_sum,
)
from glassfit.runtime.jit.vector import (
    Vector,
    lane,
    load,
    put,
    select,
    splat,
    store,
)

_CACHED_WORDS = 256 * N_PLACES  # about the L1 cache
_SPARE = N_PLACES * PLACE_CELLS  # the first cell of one more place
_COLUMNS_AT = 2 * (_SPARE + PLACE_CELLS)  # after the sums: which column each place holds
BIN_SUMS_SIZE = _COLUMNS_AT + N_PLACES
_LANES = np.arange(8)


def room_for(n_bins: Ints) -> Ints:
    """A feature's sums are written eight at a time. Those after its last bin mean nothing."""
    return (n_bins + 7) & -8


def histogram_size(features: Record) -> int:
    """The length of a plane. Its sums are read sixteen at a time."""
    return int(room_for(features["n_bins"]).sum()) + 8


SKIP, REPLACE, ADD, SUBTRACT = range(4)


class HistogramOutput(NamedTuple):
    """Where sums go, and which of the four things above is done with them."""

    histogram: Ints
    narrow: bool
    action: int


# A leaf's own histogram, and its parent's, which becomes its sibling's as the same sums are subtracted.
Outputs = tuple[HistogramOutput, HistogramOutput]


@inline
def unpack(quantised: Vector, rules: Record) -> tuple[Vector, Vector]:
    """Gradient sums and hessian sums."""
    shift = packed_shift(rules)
    hessians = (quantised & ((1 << shift) - 1)) >> PACKED_COUNT_BITS
    return quantised >> shift, hessians << rules.count_bits | quantised & PACKED_ROWS


@inline
def _write(target: HistogramOutput, at: int, sums: Vector) -> None:
    out, _, action = target
    if action == SUBTRACT:
        store(out, at, load(out, at, 8) - sums)
    elif action == ADD:
        store(out, at, load(out, at, 8) + sums)
    elif action == REPLACE:
        store(out, at, sums)


@inline
def _write_wide(target: HistogramOutput, at: int, gradients: Vector, hessians: Vector) -> None:
    _write(target, at, gradients)
    _write(target, target.histogram.shape[1] + at, hessians)


@inline
def _write_packed(target: HistogramOutput, at: int, sums: Vector, rules: Record) -> None:
    if target.narrow:
        _write(target, at, sums)
    else:
        gradients, hessians = unpack(sums, rules)
        _write_wide(target, at, gradients, hessians)


@inline
def _flush_packed(
    bin_sums: Ints, source: int, zeroed: int, feature: Record, rules: Record, outputs: Outputs
) -> None:
    """Move a feature's bin sums into the histograms, and set as many cells from `zeroed` to zero."""
    first, carried = feature.offset, splat(0, 8)
    for at in range(0, feature.n_bins, 8):
        sums = running_sum(load(bin_sums, source + at, 8), 1)
        store(bin_sums, zeroed + at, splat(0, 8))
        sums, carried = sums + carried, carried + repeat_last(sums, 1)
        _write_packed(outputs[0], first + at, sums, rules)
        _write_packed(outputs[1], first + at, sums, rules)


@inline
def _flush_pairs(bin_sums: Ints, source: int, zeroed: int, feature: Record, outputs: Outputs) -> None:
    first, carried = feature.offset, splat(0, 8)
    for at in range(0, feature.n_bins, 8):
        low = running_sum(load(bin_sums, source + 2 * at, 8), 2)
        high = running_sum(load(bin_sums, source + 2 * at + 8, 8), 2) + repeat_last(low, 2)
        store(bin_sums, zeroed + 2 * at, splat(0, 16))
        low, high, carried = low + carried, high + carried, carried + repeat_last(high, 2)
        _write_wide(outputs[0], first + at, even_lanes(low, high), odd_lanes(low, high))
        _write_wide(outputs[1], first + at, even_lanes(low, high), odd_lanes(low, high))


@inline
def _add_lanes(sums: Vector, width: int) -> tuple[int, int]:
    """The sum of a vector's cells: of the first integer of each, and of the last."""
    four = part(sums, 0, 4) + part(sums, 4, 4)
    even, odd = lane(four, 0) + lane(four, 2), lane(four, 1) + lane(four, 3)
    return (even + odd, even + odd) if width == 1 else (even, odd)


@inline
def _add_runs(bin_sums: Ints, first: int, stop: int, stride: int, n_words: int) -> Vector:
    """The sum of the vectors at a `stride`, of which only the first `n_words` lanes count."""
    sums = splat(0, 8)
    while first < stop:
        sums, first = sums + load(bin_sums, first, 8), first + stride
    return select(load(_LANES, 0, 8) < n_words, sums, 0)


@inline
def _total(bin_sums: Ints, first: int, n_cells: int, width: int) -> tuple[int, int]:
    """For a multiple of four cells."""
    sums = splat(0, 4)
    for vector in range(width * n_cells >> 2):
        sums = sums + load(bin_sums, first + 4 * vector, 4)
    return _add_lanes(concatenate(sums, splat(0, 4)), width)


@inline
def _sum_by_digit(bin_sums: Ints, first: int, feature: Record, width: int) -> None:
    """From the cells of a joint column to one of its features' own bin sums, in the spare place."""
    run, stop = width * feature.place_value, first + width * feature.n_codes
    stride, out = run * feature.radix, width * (_SPARE + feature.first_code)
    if feature.place_value == 1:  # neighbouring cells are neighbouring bins
        for at in range(0, stride, 8):
            store(bin_sums, out + at, _add_runs(bin_sums, first + at, stop, stride, stride - at))
        return
    for digit in range(feature.radix):
        sums = splat(0, 8)
        for at in range(0, run, 8):
            sums = sums + _add_runs(bin_sums, first + digit * run + at, stop, stride, run - at)
        total = _add_lanes(sums, width)
        put(bin_sums, out + width * digit + width - 1, total[1])
        put(bin_sums, out + width * digit, total[0])


@inline
def _flush_members(bin_sums: Ints, features: Record, members: Ints, rules: Record, outputs: Outputs) -> None:
    width, whole, first = 1 if rules.packed else 2, (0, 0), 0
    for at in range(len(members)):
        feature = features[members[at]]
        source = first + width * feature.first_code
        if feature.radix:
            _sum_by_digit(bin_sums, first, feature, width)
            source = width * _SPARE
        elif feature.most_freq_bin >= 0:  # a bundle has no code for this bin, which gets the other rows
            if at == 0 or features[members[at - 1]].column != feature.column:
                whole = _total(bin_sums, first, feature.n_codes, width)
            own, cell = (
                _total(bin_sums, source, feature.n_bins, width),
                source + width * feature.most_freq_bin,
            )
            put(bin_sums, cell + width - 1, whole[1] - own[1])
            put(bin_sums, cell, whole[0] - own[0])
        # A whole vector may reach into the cells of a bundle's next feature, which must stay.
        zeroed = source if feature.most_freq_bin < 0 else width * _SPARE
        if rules.packed:
            _flush_packed(bin_sums, source, zeroed, feature, rules, outputs)
        else:
            _flush_pairs(bin_sums, source, zeroed, feature, outputs)
        if at + 1 == len(members) or features[members[at + 1]].column != feature.column:
            for cell in range(first, first + width * feature.n_codes, 8):  # what a shared column still holds
                store(bin_sums, cell, splat(0, 8))
            first += width * PLACE_CELLS


@inline
def _place_columns(features: Record, members: Ints, width: int, columns: Ints) -> tuple[int, int]:
    """List the columns of as many members as one pass over the rows can sum. Returns how many of each."""
    n_members = n_columns = n_words = 0
    for f in members:
        column = features[f].column
        if not n_columns or column != columns[n_columns - 1]:
            if n_words >= _CACHED_WORDS:
                break
            columns[n_columns], n_columns = column, n_columns + 1
        n_members, n_words = n_members + 1, n_words + width * features[f].n_bins
    return n_members, n_columns


@routine
def build(
    groups: Bytes,
    features: Record,
    members: Ints,
    batch: RowBatch,
    rules: Record,
    bin_sums: Ints,
    outputs: Outputs,
) -> None:
    """The histogram of a batch of rows for `members`: some features of one group, in order of column."""
    (rows, quantised, n_rows), columns = batch, bin_sums[_COLUMNS_AT:]
    step = PACKED_ROWS if rules.packed else n_rows + 1
    for first in range(0, max(n_rows, 1), step):
        (own, narrow, action), done = outputs[0], 0
        now = HistogramOutput(own, narrow, ADD if first and action == REPLACE else action), outputs[1]
        while done < len(members):
            n_members, n_columns = _place_columns(features, members[done:], len(quantised), columns)
            codes, some = groups[features[members[done]].group], (rows, quantised, min(n_rows, first + step))
            accumulate(codes, columns, n_columns, some, first, bin_sums)
            _flush_members(bin_sums, features, members[done : done + n_members], rules, now)
            done += n_members


@inline
def transfer(source: Ints, is_narrow: bool, feature: Record, rules: Record, target: HistogramOutput) -> None:
    """Do the target's action with one feature of another histogram, which is no wider."""
    for at in range(feature.offset, feature.offset + feature.n_bins, 8):
        if is_narrow:
            _write_packed(target, at, load(source, at, 8), rules)
        else:
            _write_wide(target, at, load(source, at, 8), load(source, source.shape[1] + at, 8))
