"""Knowing a row again without keeping it: a digest of its inputs, in four bytes a row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.arrays import Flags, Matrix
from glassfit.runtime.storable import require, storable

_SPACING = 2**26  # the mean gap between digests, so that one new row in this many is mistaken for a known one
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(values: Matrix) -> NDArray[np.uint64]:
    """Of single-precision values, so that a row is the same after a spreadsheet has rounded it."""
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        with np.errstate(over="ignore"):
            rounded = column.astype(np.float32) + np.float32(0)  # -0 becomes 0
        rounded[np.isnan(rounded)] = np.nan  # one NaN of the many
        hashes += rounded.view(np.uint32)
        for _ in range(2):
            hashes *= _MULTIPLIER
            hashes ^= hashes >> np.uint64(32)
    return hashes


@storable("RowDigests")
@dataclass(frozen=True, eq=False)
class RowDigests:
    """`gaps` are the differences between the sorted digests; 0 for a copy of a row."""

    gaps: NDArray[np.uint32]

    def __post_init__(self) -> None:
        require(self.gaps.ndim == 1 and self.gaps.size, "there are digests")

    @classmethod
    def of(cls, values: Matrix) -> "RowDigests":
        digests = np.sort(row_hashes(values) % np.uint64(_SPACING * len(values)))
        return cls(np.diff(digests, prepend=np.uint64(0)).astype(np.uint32))

    @cached_property
    def n_repeated(self) -> int:
        """How many rows have a copy."""
        is_copy = self.gaps[1:] == 0
        return int(np.count_nonzero(np.append(is_copy, False) | np.append(False, is_copy)))

    @property
    def repeated_share(self) -> float:
        """Also about how often a new row has a known one's inputs by coincidence (Good 1953)."""
        return self.n_repeated / len(self.gaps)

    @cached_property
    def _digests(self) -> NDArray[np.uint64]:
        return self.gaps.cumsum(dtype=np.uint64)

    def holds(self, hashes: NDArray[np.uint64]) -> Flags:
        known, digests = self._digests, hashes % np.uint64(_SPACING * len(self.gaps))
        return np.asarray(known[np.minimum(known.searchsorted(digests), len(known) - 1)] == digests)
