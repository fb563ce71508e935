"""One pass over an encoded table: its gaps, its infinities and its fingerprint."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.arrays import Floats, Matrix, read_only
from glassfit.runtime.compile import loop, summing_loop
from glassfit.runtime.hashing import mix
from glassfit.runtime.threads import map_blocks
from glassfit.runtime.vector import reinterpret

_BLOCK_CELLS = 2**19
_LOW_HALF = 2**32 - 1


class Survey(NamedTuple):
    """One entry a column. Surveys of a table's parts add up to the survey of the whole."""

    gaps: NDArray[np.int64]
    infinities: NDArray[np.int64]
    digests: NDArray[np.int64]

    def fingerprint(self, names: list[str]) -> dict[str, str]:
        return {
            name: f"{digest:016x}"
            for name, digest in zip(names, self.digests.view(np.uint64).tolist(), strict=True)
        }


@loop
def _survey_rows(block: Floats, first_row: int, totals: NDArray[np.int64]) -> None:
    """The digest is the NH hash of Black et al. (1999), keyed by row number: it guards against slips only."""
    gaps, infinities, digests = totals[0], totals[1], totals[2]
    for i in range(len(block)):
        row, key = block[i], mix(0, first_row + i)
        for j in range(len(row)):
            gap = row[j] != row[j]
            gaps[j] += gap
            infinities[j] += abs(row[j]) == np.inf
            bits = -1 if gap else reinterpret(row[j] + 0.0, np.int64)
            digests[j] += ((bits + key) & _LOW_HALF) * (((bits >> 32) + (key >> 31)) & _LOW_HALF)


def survey(values: Matrix, n_threads: int = 1, first_row: int = 0) -> Survey:
    def survey_block(start: int, stop: int) -> NDArray[np.int64]:
        totals = np.zeros((3, values.shape[1]), np.int64)
        block = read_only(np.ascontiguousarray(values[start:stop], np.float64))
        _survey_rows(block, first_row + start, totals)
        return totals

    blocks = map_blocks(survey_block, len(values), max(64, _BLOCK_CELLS // values.shape[1]), n_threads)
    return Survey(*np.sum(blocks, axis=0))


@summing_loop
def _sum_of_zeros(cells: Matrix) -> float:
    total = 0.0
    for i in range(len(cells)):
        total += cells[i] * 0.0
    return total


def all_finite(values: Matrix, n_threads: int = 1) -> bool:
    if values.size <= _BLOCK_CELLS // 8 or not values.flags.forc:
        return int(np.count_nonzero(np.isfinite(values))) == values.size
    cells = read_only(values.ravel("K"))
    return not any(map_blocks(lambda a, b: _sum_of_zeros(cells[a:b]), len(cells), _BLOCK_CELLS, n_threads))
