"""The training rows as the solvers see them: blocks, over which a function is summed.

No solver holds a row or remembers anything about one between passes. Whatever offers `LinearRows` can
therefore be fitted, such as the partitions of a cluster.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from glassfit.engines.linear.passes.sparse import SparseNumbers
from glassfit.engines.reduction import Merge, add, reduce_tasks
from glassfit.runtime.arrays import Flags, Floats, Int32s, Ints, Matrix, read_only
from glassfit.runtime.hashing import stream, uniforms

NO_GROUPS: Ints = np.empty(0, np.int64)
NO_EXPOSURE: Floats = np.empty(0)

_BLOCK_CELLS = 2**19
_FEWEST_ROWS, _MOST_ROWS = 512, 2**14


class LinearBlock(NamedTuple):
    """Some rows. `numbers` holds the numeric terms, in the user's units.

    `codes` is the sparse form of the one-hot terms: for each column, the term that is 1, or -1 for none.

    `first_row` is the block's place in the whole table. `groups`, unless empty, numbers from 0 the
    groups of rows that must be held out together. `exposure`, unless empty, is each row's as a share of
    the mean. It is a factor of `weight`, and the other factor counts rows.
    """

    numbers: Matrix | SparseNumbers
    codes: Int32s
    target: Floats
    weight: Floats
    first_row: int = 0
    groups: Ints = NO_GROUPS
    exposure: Floats = NO_EXPOSURE

    @property
    def unit_weight(self) -> Floats | float:
        """What one copy of each row weighs."""
        return self.exposure if len(self.exposure) else 1.0

    def take(self, rows: slice | Ints | Flags) -> "LinearBlock":
        first = self.first_row + (rows.start if isinstance(rows, slice) else 0)
        groups, exposure = (part[rows] if len(part) else part for part in (self.groups, self.exposure))
        own = self.numbers[rows], self.codes[rows], self.target[rows], self.weight[rows]
        return LinearBlock(*own, first, groups, exposure)  # type: ignore[arg-type]

    def select(self, chosen: Flags) -> "LinearBlock":
        """As `Terms.select`."""
        numbers, columns = self.numbers, np.flatnonzero(chosen[1 : 1 + self.numbers.shape[1]])
        numbers = (
            numbers.select(columns) if isinstance(numbers, SparseNumbers) else numbers.take(columns, axis=1)
        )
        codes = np.where(chosen, np.cumsum(chosen) - 2, -1).astype(np.int32)[self.codes + 1]
        return self._replace(numbers=numbers, codes=codes).packed()

    def packed(self) -> "LinearBlock":
        """In the one layout for which the loops are compiled. Copies only what is not in it already."""
        numbers = self.numbers
        if not isinstance(numbers, SparseNumbers):
            numbers = read_only(np.ascontiguousarray(numbers, np.float64))
        return LinearBlock(numbers, np.ascontiguousarray(self.codes, np.int32), *self[2:])

    def pieces(self, size: int) -> list["LinearBlock"]:
        return [self.take(slice(at, at + size)) for at in range(0, len(self.target), size)]


class LinearRows(Protocol):
    """Functions given to it must be at module level, with small arguments, so that Dask can send them."""

    @property
    def n_rows(self) -> int: ...

    def total(self, function: Callable[..., Any], *arguments: Any, merge: Merge = add) -> Any:
        """`function(block, *arguments)` for each packed block, merged in the order of the rows."""

    def where(self, function: Callable[..., Flags], *arguments: Any) -> "LinearRows":
        """The rows for which `function(block, *arguments)` is true."""

    def packed(self) -> "LinearRows":
        """The same rows, made ready for many passes."""


def _block_rows(whole: LinearBlock) -> int:
    (n_rows, width), n_coded = whole.numbers.shape, whole.codes.shape[1]
    if isinstance(whole.numbers, SparseNumbers):  # each block's result is as wide as the table
        n_blocks = 1 + (whole.numbers.n_stored + n_rows * (4 + n_coded)) // max(_BLOCK_CELLS, 12 * width)
        return int(1 + n_rows // n_blocks)
    return int(min(max(_BLOCK_CELLS // max(1, width + n_coded) // 256 * 256, _FEWEST_ROWS), _MOST_ROWS))


class LocalRows:
    """Rows in this process. The blocks, and so every sum, are the same for any number of threads."""

    def __init__(self, whole: LinearBlock, n_threads: int = 1) -> None:
        self.whole, self.n_threads = whole, n_threads
        self._block_rows = _block_rows(whole)

    @property
    def n_rows(self) -> int:
        return len(self.whole.target)

    def total(self, function: Callable[..., Any], *arguments: Any, merge: Merge = add) -> Any:
        if self.n_rows <= self._block_rows:
            return function(self.whole.packed(), *arguments)

        def of_block(first: int) -> Any:
            return function(self.whole.take(slice(first, first + self._block_rows)).packed(), *arguments)

        return reduce_tasks(of_block, range(0, self.n_rows, self._block_rows), merge, self.n_threads)

    def where(self, function: Callable[..., Flags], *arguments: Any) -> "LocalRows":
        chosen = np.flatnonzero(function(self.whole, *arguments))
        return LocalRows(self.whole.take(chosen).packed(), self.n_threads)

    def packed(self) -> "LocalRows":
        return LocalRows(self.whole.packed(), self.n_threads)


def draws(block: LinearBlock, key: int) -> Floats:
    """A uniform number for each row, which depends only on `key` and the row's place in the table."""
    return uniforms(key, len(block.target), block.first_row)


def _is_drawn(block: LinearBlock, key: int, share: float) -> Flags:
    return draws(block, key) < share


def sample(rows: LinearRows, size: int, purpose: str) -> LinearRows:
    """About `size` of the rows, the same ones every time; `rows` itself if there are no more."""
    return rows if rows.n_rows <= size else rows.where(_is_drawn, stream(0, purpose), size / rows.n_rows)


def block_weight(block: LinearBlock) -> float:
    return float(block.weight.sum())
