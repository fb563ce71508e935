"""The training rows, as the low-rank solvers see them: something to sum over, and to sample from.

Nothing else is asked of them, so the rows may lie in one array or in blocks on many machines. A sample
is drawn by a hash of each row's number in the whole table, and so is the same however they are divided.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glassfit.engines.reduction import add, reduce_tasks
from glassfit.runtime.arrays import Flags, Floats, Ints, Matrix
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.hashing import sample_rows, stream

# Numbers, arrays or lists, to be added position by position. No rows give the empty tuple.
Sums = tuple[Any, ...]
BatchSums = Callable[["Batch"], Sums]
_LIGHT_BATCH = 2**15


class KernelBlock(NamedTuple):
    """Neighbouring rows of the table, as the schema encodes them. `validation` marks rows to tune on."""

    values: Matrix
    target: Floats
    weight: Floats | None = None
    first_row: int = 0
    n_threads: int = 1
    validation: Flags | None = None

    def apply(self, function: Callable[["KernelBlock"], Sums]) -> Sums:
        """The `sum_blocks` of a table that is this one block."""
        return function(self)


class Batch(NamedTuple):
    """Some rows, ready for a kernel. `targets` is (row, output); `row_numbers` count through the table."""

    features: Floats
    targets: Floats
    weight: Floats
    row_numbers: Ints
    validation: Flags

    def take(self, rows: Any) -> "Batch":
        return Batch(*(column[rows] for column in self))


@dataclass(frozen=True)
class KernelRows:
    """`sum_blocks(f)` is the `add` of `f(block)` over all blocks; each `f` can be pickled.

    `expand` turns a block's values into features, and `encode` its target into (row, output).
    """

    n_rows: int
    sum_blocks: Callable[[Callable[[KernelBlock], Sums]], Sums]
    expand: Callable[[Matrix], Floats]
    encode: Callable[[Floats], Floats]
    seed: int = 0
    n_threads: int = 1

    def total(self, function: BatchSums, batch_rows: int, size: int | None = None) -> Sums:
        """The sum of `function` over all rows, or over about `size`. Samples of two sizes are nested."""
        portable = replace(self, sum_blocks=None)  # type: ignore[arg-type]  # the workers get no rows
        return self.sum_blocks(partial(portable._sum_block, function, batch_rows, size or self.n_rows))

    def _sum_block(self, function: BatchSums, batch_rows: int, size: int, block: KernelBlock) -> Sums:
        key = stream(self.seed, "kernel rows")
        chosen = sample_rows(key, len(block.values), size=size, total=self.n_rows, first=block.first_row)
        if not len(chosen):
            return ()

        def of_batch(first: int) -> Sums:
            rows = chosen[first : first + batch_rows]
            weight = np.ones(len(rows)) if block.weight is None else block.weight[rows]
            validation = np.zeros(len(rows), bool) if block.validation is None else block.validation[rows]
            features, targets = self.expand(block.values[rows]), self.encode(block.target[rows])
            return function(Batch(features, targets, weight, block.first_row + rows, validation))

        with one_blas_thread():
            return reduce_tasks(of_batch, range(0, len(chosen), batch_rows), add, block.n_threads)

    def gather(self, size: int | None = None) -> Batch:
        """All rows, or about `size` of them, in the table's order."""
        [batches] = self.total(_listed, _LIGHT_BATCH, size)
        batches = sorted(batches, key=lambda batch: batch.row_numbers[0])
        return Batch(*(np.concatenate(columns) for columns in zip(*batches, strict=True)))

    def redrawn(self, purpose: str) -> "KernelRows":
        """The same rows, with samples independent of these."""
        return replace(self, seed=stream(self.seed, purpose))

    def centred(self, centre: bool = True) -> tuple["KernelRows", Floats, float]:
        """The rows with targets (y - means) / unit; the means, zero unless `centre`; and the unit.

        The unit is a power of two near the targets' size: it changes no digit, and keeps squares finite.
        """
        weight, sums, sizes = replace(self, expand=np.asarray).total(_target_sums, _LIGHT_BATCH)
        means, unit = centre * sums / weight, math.ldexp(1.0, math.frexp(sizes / weight)[1] - 1)
        return replace(self, encode=partial(_rescaled, self.encode, means, unit)), means, unit


def _listed(batch: Batch) -> Sums:
    return ([batch],)


def _target_sums(batch: Batch) -> Sums:
    return batch.weight.sum(), batch.weight @ batch.targets, batch.weight @ np.abs(batch.targets).max(axis=1)


def _rescaled(encode: Callable[[Floats], Floats], means: Floats, unit: float, target: Floats) -> Floats:
    return (encode(target) - means) / unit
