"""One pass over an encoded table: its missing values, its infinities and its fingerprint."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.arrays import Floats, Ints, Matrix, read_only
from glassfit.runtime.hashing import mix
from glassfit.runtime.jit.compile import inline, loop
from glassfit.runtime.jit.vector import reinterpret
from glassfit.runtime.sparse.matrix import Compressed, SparseMatrix
from glassfit.runtime.threads import map_blocks

_BLOCK_CELLS = 2**19
_LOW_HALF = 2**32 - 1


class MatrixSummary(NamedTuple):
    """One entry a column. Summaries of a table's parts add up to that of the whole."""

    n_missing: NDArray[np.int64]
    n_infinite: NDArray[np.int64]
    digests: NDArray[np.int64]

    def fingerprint(self, names: list[str]) -> dict[str, str]:
        return dict(zip(names, map("{:016x}".format, self.digests.view(np.uint64).tolist()), strict=True))


@inline
def _digest(value: float, key: int) -> int:
    """A term of the NH hash of Black et al. (1999), keyed by row number: it detects accidents only."""
    bits: int = -1 if value != value else reinterpret(value + 0.0, np.int64)
    return ((bits + key) & _LOW_HALF) * (((bits >> 32) + (key >> 31)) & _LOW_HALF)


@loop
def _summarize_rows(block: Floats, first_row: int, totals: NDArray[np.int64]) -> None:
    n_missing, n_infinite, digests = totals[0], totals[1], totals[2]
    for i in range(len(block)):
        row, key = block[i], mix(0, first_row + i)
        for j in range(len(row)):
            n_missing[j] += row[j] != row[j]
            n_infinite[j] += abs(row[j]) == np.inf
            digests[j] += _digest(row[j], key)


@loop
def _summarize_columns(
    columns: Floats, start: int, first_row: int, keys: Ints, totals: NDArray[np.int64]
) -> None:
    """The same for the `len(keys)` rows from `start` of a table that is stored as (column, row)."""
    for i in range(len(keys)):
        keys[i] = mix(0, first_row + i)
    for j in range(len(columns)):
        column, n_missing, n_infinite, digest = columns[j, start:], 0, 0, 0
        for i in range(len(keys)):
            n_missing += column[i] != column[i]
            n_infinite += abs(column[i]) == np.inf
            digest += _digest(column[i], keys[i])
        totals[0, j], totals[1, j], totals[2, j] = n_missing, n_infinite, digest


@loop
def _summarize_stored(rows: Compressed, first_row: int, totals: NDArray[np.int64]) -> None:
    """The same for a sparse table: the digest of a column of zeros, corrected for each stored value."""
    n_missing, n_infinite, digests, of_zeros = totals[0], totals[1], totals[2], 0
    for i in range(len(rows.starts) - 1):
        key = mix(0, first_row + i)
        of_zero = _digest(0.0, key)
        of_zeros += of_zero
        for at in range(rows.starts[i], rows.starts[i + 1]):
            j, value = rows.places[at], rows.values[at]
            digests[j] += _digest(value, key) - of_zero
            if not abs(value) < np.inf:
                n_missing[j] += value != value
                n_infinite[j] += value == value
    for j in range(len(digests)):
        digests[j] += of_zeros


def summarize(values: Matrix, n_threads: int = 1, first_row: int = 0) -> MatrixSummary:
    if isinstance(values, SparseMatrix):
        totals = np.zeros((3, values.shape[1]), np.int64)
        _summarize_stored(values.rows, first_row, totals)
        return MatrixSummary(*totals)
    by_columns = values.dtype == np.float64 and values.flags.f_contiguous and not values.flags.c_contiguous

    def summarize_block(start: int, stop: int) -> NDArray[np.int64]:
        totals = np.zeros((3, values.shape[1]), np.int64)
        if by_columns:
            _summarize_columns(
                read_only(values.T), start, first_row + start, np.empty(stop - start, np.int64), totals
            )
        else:
            block = read_only(np.ascontiguousarray(values[start:stop], np.float64))
            _summarize_rows(block, first_row + start, totals)
        return totals

    blocks = map_blocks(summarize_block, len(values), max(64, _BLOCK_CELLS // values.shape[1]), n_threads)
    return MatrixSummary(*np.sum(blocks, axis=0))
