"""Adding each row's quantised gradient to its bin in some columns: the hottest loop of a fit.

A processor can update about one sum a cycle, if it has little else to do. So there is a copy of the loop for
each number of columns, with no test inside it. Column k of a pass has *place* k in `bin_sums`.
"""

from glassfit.runtime.arrays import Bytes, Int32s, Ints
from glassfit.runtime.jit.compile import inline, routine
from glassfit.runtime.jit.shuffles import concatenate
from glassfit.runtime.jit.vector import get, int64, lane, load, prefetch, put, store

N_PLACES = 16
PLACE_CELLS = 280  # more than 256, so that the low bins of different columns use different cache sets
_LOOK_AHEAD = 56

# A list of rows, their quantised gradients as (plane, position in the list), and how many of them to use.
RowBatch = tuple[Int32s, Ints, int]
# A group's codes, the columns, the batch, its first row, the sums, their width, and 1 for neighbours.
_Pass = tuple[Bytes, Ints, RowBatch, int, Ints, int, int]


@inline
def _add_rows(work: _Pass, n_columns: int) -> None:
    codes, listed, (rows, quantised, stop), first, bin_sums, width, are_neighbours = work
    stride, columns = codes.shape[1], load(listed, 0, N_PLACES)
    last = lane(columns, 0) + n_columns - 1 if are_neighbours else lane(columns, n_columns - 1)
    for i in range(first, stop):
        ahead, row = get(rows, i + _LOOK_AHEAD) * stride, get(rows, i) * stride
        prefetch(codes, ahead + lane(columns, 0))
        prefetch(codes, ahead + last)  # a row may straddle two cache lines
        pair = concatenate(load(quantised, i, 1), load(quantised, (width - 1) * quantised.shape[1] + i, 1))
        for place in range(n_columns):
            column = lane(columns, 0) + place if are_neighbours else lane(columns, place)
            cell = width * (place * PLACE_CELLS + get(codes, row + column))
            if width == 1:
                put(bin_sums, cell, get(bin_sums, cell) + lane(pair, 0))
            else:
                store(bin_sums, cell, load(bin_sums, cell, 2) + pair)


@inline
def _one_of_four(work: _Pass, n_columns: int, least: int) -> None:
    """Each call passes a constant, which is what makes the copies."""
    if n_columns == least:
        _add_rows(work, least)
    elif n_columns == least + 1:
        _add_rows(work, least + 1)
    elif n_columns == least + 2:
        _add_rows(work, least + 2)
    else:
        _add_rows(work, least + 3)


@inline
def _one_of_sixteen(work: _Pass, n_columns: int) -> None:
    if n_columns <= 4:
        _one_of_four(work, n_columns, int64(1))
    elif n_columns <= 8:
        _one_of_four(work, n_columns, int64(5))
    elif n_columns <= 12:
        _one_of_four(work, n_columns, int64(9))
    else:
        _one_of_four(work, n_columns, int64(13))


@inline
def _of_width(
    codes: Bytes, columns: Ints, n: int, batch: RowBatch, first: int, bin_sums: Ints, width: int
) -> None:
    if columns[n - 1] - columns[0] == n - 1:  # others take a register each
        _one_of_sixteen((codes, columns, batch, first, bin_sums, width, int64(1)), n)
    else:
        _one_of_sixteen((codes, columns, batch, first, bin_sums, width, int64(0)), n)


@routine
def accumulate(codes: Bytes, columns: Ints, n: int, batch: RowBatch, first: int, bin_sums: Ints) -> None:
    """Add the batch's rows from `first`, for `n` columns in rising order."""
    if len(batch[1]) == 1:
        _of_width(codes, columns, n, batch, first, bin_sums, int64(1))
    else:
        _of_width(codes, columns, n, batch, first, bin_sums, int64(2))
