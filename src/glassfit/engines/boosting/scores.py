"""Binned rows with their running raw scores: each pass that a stage makes over them."""

from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.features.encoding import code_buffer
from glassfit.engines.boosting.features.stored import StoredCodes, sweep_stored
from glassfit.engines.boosting.model import trees
from glassfit.engines.boosting.tree import leaves
from glassfit.engines.boosting.tree.leaves import Leaves
from glassfit.engines.boosting.tree.quantisation import update_max_abs
from glassfit.losses.averages import weighted_mean
from glassfit.losses.base import UNWEIGHTED, Loss
from glassfit.runtime.arrays import Bytes, Floats, Ints, Matrix, aligned
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.vector import get, load, store
from glassfit.runtime.sums import total_weight
from glassfit.runtime.threads import map_blocks

BLOCK_CELLS = 2**16  # rows times outputs in one task


class Dataset(NamedTuple):
    """Encoded rows with their targets. `margin` is (row, output).

    With an `exposure`, the target is a rate. A weight says how many rows one stands for; an exposure only
    multiplies its loss.
    """

    values: Matrix
    target: Floats
    weight: Floats | None = None
    margin: Floats | None = None
    exposure: Floats | None = None

    @property
    def loss_weight(self) -> Floats | None:
        if self.exposure is None or self.weight is None:
            return self.weight if self.exposure is None else self.exposure
        return self.weight * self.exposure

    @property
    def mean_exposure(self) -> float | None:
        return None if self.exposure is None else weighted_mean(self.exposure, self.weight)

    def in_units_of(self, unit: float) -> "Dataset":
        return self if self.exposure is None else self._replace(exposure=self.exposure / unit)

    def take(self, rows: Ints) -> "Dataset":
        return Dataset(*(None if part is None else part[rows] for part in self))  # type: ignore[arg-type]


class ScoreArrays(NamedTuple):
    """`Scores` as the loops take them."""

    codes: Bytes
    target: Floats
    weight: Floats
    exposure: Floats
    loss_weight: Floats
    raw: Floats
    pairs: Floats
    max_abs: Floats
    stored: StoredCodes

    @classmethod
    def none(cls) -> "ScoreArrays":
        codes, none, nothing = np.empty((0, 0), np.uint8), UNWEIGHTED, np.empty((0, 0))
        return cls(codes, none, none, none, none, nothing, np.empty((0, 0, 2)), nothing, StoredCodes.none())


@loop
def apply_exposure(pairs: Floats, exposure: Floats, start: int) -> None:
    """Multiply the derivatives of the rows from `start` by their `exposure`, which may be empty."""
    for output in range(len(pairs)):
        own = pairs[output, start:]
        for i in range(len(exposure)):
            store(own, 2 * i, load(own, 2 * i, 2) * get(exposure, i))


class Scores:
    """`raw` is (output, row). After `evaluate`, `pairs` holds each output's gradients and hessians,
    times any exposure, and `max_abs` their largest magnitudes. A sparse table's codes are `stored`, and
    `codes` then has no features."""

    def __init__(
        self, codes: Bytes | StoredCodes, rows: Dataset, base: Floats, loss: Loss, n_threads: int
    ) -> None:
        self.target, self.loss, self.n_rows = rows.target, loss, len(rows.target)
        self.stored = codes if isinstance(codes, StoredCodes) else StoredCodes.none()
        self.codes = code_buffer(0, self.n_rows) if isinstance(codes, StoredCodes) else codes
        self.weight, self.exposure, self.loss_weight = (
            UNWEIGHTED if each is None else each for each in (rows.weight, rows.exposure, rows.loss_weight)
        )
        self.total_weight = float(total_weight(self.n_rows, rows.weight))
        self.total_loss_weight = float(total_weight(self.n_rows, rows.loss_weight))
        self.raw = np.empty((len(base), self.n_rows))
        self.raw.T[:] = base if rows.margin is None else base + rows.margin
        self.pairs = aligned((len(base), self.n_rows, 2), np.float64)
        self.max_abs = np.zeros((len(base), 2))
        self._n_threads = n_threads

    @staticmethod
    def _block(n_outputs: int) -> int:
        return max(1024, BLOCK_CELLS // n_outputs // 1024 * 1024)

    def evaluate(self) -> float:
        """Differentiate the loss at the present scores, and return it as a trace reports it."""

        def evaluate_block(start: int, stop: int) -> tuple[float, Floats]:
            total = self.loss._evaluate(self.target, self.raw, self.loss_weight, self.pairs, start, stop)
            apply_exposure(self.pairs, self.exposure[start:stop], start)
            max_abs = np.zeros_like(self.max_abs)
            update_max_abs(self.pairs, start, stop, max_abs)
            return total, max_abs

        totals, max_abs = zip(
            *map_blocks(evaluate_block, self.n_rows, self._block(len(self.raw)), self._n_threads), strict=True
        )
        np.max(max_abs, axis=0, out=self.max_abs)
        return self.mean_loss(sum(totals))

    def mean_loss(self, total: float) -> float:
        return float(self.loss.report_factor * total / self.total_loss_weight)

    def arrays(self) -> ScoreArrays:
        # A read-only or strided array would compile the whole grower again.
        target, weight, exposure, loss_weight = (
            np.require(each, np.float64, ["C", "W"])
            for each in (self.target, self.weight, self.exposure, self.loss_weight)
        )
        return ScoreArrays(
            self.codes, target, weight, exposure, loss_weight, self.raw, self.pairs, self.max_abs, self.stored
        )

    def route(self, tree: trees.Tree, n_threads: int) -> Leaves:
        """Each row's leaf."""
        leaf_of = trees.leaf_buffer(len(tree.splits), self.codes)

        def route_block(start: int, stop: int) -> None:
            if len(self.codes):
                trees.route(tree, self.codes, start, stop, leaf_of)
            else:
                sweep_stored(tree.splits, tree.sets, self.stored, start, stop - start, leaf_of[start:])

        map_blocks(route_block, self.n_rows, 4 * BLOCK_CELLS, n_threads)
        return leaf_of

    def sum_leaves(
        self, leaf_of: Leaves, n_leaves: int, outputs: slice, sampled: Bytes, scales: Floats, n_threads: int
    ) -> Ints:
        """The leaves' totals, as `leaves.add_by_leaf` gives them."""
        pairs = self.pairs[outputs]

        def sum_block(start: int, stop: int) -> Ints:
            totals = np.zeros((len(pairs) + 1, n_leaves, leaves.TOTAL_COPIES, 2), np.int64)
            leaves.add_by_leaf(pairs, leaf_of, self.weight, sampled, start, stop, scales, totals)
            return totals.sum(axis=2, keepdims=True)  # type: ignore[no-any-return]

        first, *others = map_blocks(sum_block, self.n_rows, 2 * self._block(len(pairs)), n_threads)
        return sum(others, first)

    def add(self, leaf_of: Leaves, outputs: slice, values: Floats, n_threads: int) -> None:
        """Add a tree whose `values` are (output, leaf)."""

        def add_block(start: int, stop: int) -> None:
            leaves.add_leaf_values(values, leaf_of[start:], self.raw[outputs], start, stop)

        map_blocks(add_block, self.n_rows, 4 * self._block(len(values)), n_threads)
