"""Products of a sparse matrix with the arrays of several fits at once, a fit in each lane of a vector."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.arrays import Int32s, Ints
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.vector import get, load, splat, store
from glassfit.runtime.threads import map_blocks

Singles = NDArray[np.float32]

N_FITS = 8
_BLOCK_PRODUCTS = 2**18


@loop
def _multiply(
    starts: Ints, places: Int32s, values: Singles, block: Singles, first: int, last: int, out: Singles
) -> None:
    width = block.shape[1] * N_FITS
    for i in range(first, last):
        for lanes in range(0, width, N_FITS):
            total = splat(np.float32(0), N_FITS)
            for at in range(starts[i], starts[i + 1]):
                total = total + load(block, get(places, at) * width + lanes, N_FITS) * get(values, at)
            store(out, i * width + lanes, total)


class Lines(NamedTuple):
    """A matrix by rows, or by columns for its transpose."""

    starts: Ints
    places: Int32s
    values: Singles
    n_threads: int

    @classmethod
    def of(cls, compressed: Any, n_threads: int) -> "Lines":
        starts, places = compressed.indptr.astype(np.int64), compressed.indices.astype(np.int32, copy=False)
        return cls(starts, places, compressed.data.astype(np.float32, copy=False), n_threads)

    def to_power(self, power: int) -> "Lines":
        return self._replace(values=self.values**power)

    def times(self, block: Singles) -> Singles:
        """`block` is (line, output, fit), and so is the product."""
        n, block = len(self.starts) - 1, np.ascontiguousarray(block, np.float32)
        out = np.empty((n, block.shape[1], N_FITS), np.float32)
        size = 1 + _BLOCK_PRODUCTS * n // (1 + len(self.values) * block.shape[1])
        map_blocks(lambda a, b: _multiply(*self[:3], block, a, b, out), n, size, self.n_threads)
        return out
