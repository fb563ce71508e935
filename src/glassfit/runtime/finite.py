"""Whether every cell of a matrix is a finite number. Zero times any other is NaN."""

import numpy as np

from glassfit.runtime.arrays import Matrix, read_only
from glassfit.runtime.jit.compile import inline, loop
from glassfit.runtime.jit.vector import get, load, mask_bits, multiply_add, splat
from glassfit.runtime.threads import map_blocks

_BLOCK_CELLS = 2**19


@inline
def cells_are_finite(values: Matrix, first: int, last: int) -> bool:
    """Positions count cells from the start of a contiguous array."""
    whole, zero, zeros = first + ((last - first) & -16), 0.0, splat(values.dtype.type(0), 16)
    for at in range(whole, last):
        zero += get(values, at) * 0.0
    for at in range(first, whole, 16):
        zeros = multiply_add(load(values, at, 16), 0.0, zeros)
    return zero == 0.0 and not mask_bits(zeros != 0.0)


@loop
def _block_is_finite(cells: Matrix, first: int, last: int) -> bool:
    return cells_are_finite(cells, first, last)


def all_finite(values: Matrix, n_threads: int = 1) -> bool:
    if values.size <= _BLOCK_CELLS // 8 or not values.flags.forc:
        return int(np.count_nonzero(np.isfinite(values))) == values.size
    cells = read_only(values.ravel("K"))
    return all(map_blocks(lambda a, b: _block_is_finite(cells, a, b), len(cells), _BLOCK_CELLS, n_threads))
