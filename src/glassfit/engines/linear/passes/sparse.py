"""Number terms of which only those other than zero are stored, and the loops that read them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glassfit.runtime.arrays import Flags, Floats, Int32s, Ints
from glassfit.runtime.jit.compile import loop, summing_loop
from glassfit.runtime.sparse.matrix import Compressed, SparseMatrix


@dataclass(frozen=True, eq=False)
class SparseNumbers:
    """A term is its stored value, if any, plus its column's shift. Slices share their arrays.

    Centring would fill the matrix in, so it is applied to the results. That loses the digits of a column far
    from zero. But such a column has no zeros, so it can be stored shifted.
    """

    stored: Compressed
    shifts: Floats

    @classmethod
    def of(cls, matrix: SparseMatrix, centres: Floats) -> "SparseNumbers":
        """Values within a factor of two of their centre, for which the subtraction is exact, are shifted."""
        shifts, (_, places, values) = np.zeros(len(centres)), matrix.rows
        full = np.flatnonzero((np.bincount(places, minlength=len(centres)) == len(matrix)) & (centres != 0))
        if len(full):
            ratios = matrix[:, full] / centres[full]
            full = full[((ratios > 0.5) & (ratios < 2)).all(axis=0)]
            shifts[full] = centres[full]
            matrix = matrix.with_values(values - shifts[places])
        return cls(matrix.rows, shifts)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.stored.starts) - 1, len(self.shifts)

    @property
    def n_stored(self) -> int:
        return int(self.stored.starts[-1] - self.stored.starts[0])

    @property
    def _csr(self) -> sparse.csr_array:
        starts, places, values = self.stored
        own = slice(starts[0], starts[-1])
        index = np.int32 if self.n_stored < 2**31 else np.int64
        return sparse.csr_array((values[own], places[own], (starts - starts[0]).astype(index)), self.shape)

    def __getitem__(self, rows: slice | Ints | Flags) -> "SparseNumbers":
        if not isinstance(rows, slice):
            return SparseNumbers(Compressed.of(self._csr[rows]), self.shifts)
        first, stop, _ = rows.indices(self.shape[0])
        return SparseNumbers(self.stored._replace(starts=self.stored.starts[first : stop + 1]), self.shifts)

    def select(self, columns: Ints) -> "SparseNumbers":
        """Some columns, which must rise."""
        return SparseNumbers(Compressed.of(self._csr[:, columns]), self.shifts[columns])

    def filled_in(self) -> Floats:
        """Only for a few rows at a time."""
        return np.asarray(self._csr.toarray() + self.shifts)


@summing_loop
def sparse_scores(stored: Compressed, slopes: Floats, out: Floats) -> None:
    starts, places, values = stored
    for k in range(len(slopes)):
        slope = slopes[k]
        for i in range(len(starts) - 1):
            total = 0.0
            for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                total += values[at] * slope[np.uint32(places[at])]
            out[k, i] = total


@loop
def add_sparse_sums(stored: Compressed, factors: Floats, out: Floats) -> None:
    """Column j goes to place 1 + j."""
    starts, places, values = stored
    for k in range(len(factors)):
        totals = out[k, 1:]
        for i in range(len(starts) - 1):
            factor = factors[k, i]
            for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                totals[np.uint32(places[at])] += values[at] * factor


@loop
def add_sparse_gram(
    rows: tuple[Compressed, Int32s, Floats, Floats],
    inverse_scales: Floats,
    work: tuple[Ints, Floats],
    out: Floats,
) -> None:
    """The lower triangle, not centred. `rows` is as for `add_gram`, with weights in place of their roots."""
    ((starts, places, values), codes, weight, extra), (terms, cells) = rows, work
    terms[0], cells[0] = 0, 1.0
    for i in range(len(weight)):
        n = 1
        for at in range(starts[i], starts[i + 1]):
            terms[n], cells[n] = 1 + places[at], values[at] * inverse_scales[places[at]]
            n += 1
        for code in codes[i]:
            terms[n], cells[n] = 1 + code, 1.0
            n += code >= 0
        if len(extra):
            terms[n], cells[n] = len(out) - 1, extra[i]
            n += 1
        for a in range(n):
            totals, factor = out[terms[a]], cells[a] * weight[i]
            for b in range(np.uint64(a + 1)):
                totals[np.uint64(terms[b])] += factor * cells[b]
