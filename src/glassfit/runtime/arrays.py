"""Names for the array types that pass between layers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Int32s = NDArray[np.int32]
Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
# Rows by columns, float32 or float64, in either memory order: a caller's array is never copied for it.
Matrix = NDArray[Any]


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. A loop given only such views compiles once, whoever owns the data."""
    view = array.view()
    view.setflags(write=False)
    return view


def aligned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Zeros that start on a cache line. Pages of a large array take memory only once they are used."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    first = -memory.ctypes.data % 64
    array: NDArray[Any] = memory[first : first + size].view(dtype).reshape(shape)
    return array
