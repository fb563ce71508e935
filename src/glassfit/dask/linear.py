"""Linear models on a cluster: the solvers' sums over blocks become sums over partitions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from distributed import Future

from glassfit.dask.reader import Part
from glassfit.dask.table import ClusterTable
from glassfit.dask.tasks import Tasks
from glassfit.engines.linear.rows import LinearBlock, LocalRows
from glassfit.engines.reduction import Merge, add
from glassfit.estimators.linear.base import LinearEstimator, settings_of
from glassfit.estimators.linear.design import LinearDesign
from glassfit.estimators.linear.model import LinearModel
from glassfit.estimators.linear.splines import asks_for_splines, columns_to_bend, straight
from glassfit.estimators.objective import check_domain
from glassfit.estimators.training import Training
from glassfit.losses.base import Loss
from glassfit.losses.regression import REGRESSION_LOSSES
from glassfit.runtime.arrays import Flags
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.errors import InputError, listing
from glassfit.tables.moments import Moments, measure
from glassfit.tables.schema import Schema
from glassfit.trace.record import Trace


@dataclass(frozen=True)
class PartitionedRows:
    """The linear engine's `LinearRows`. Each of `blocks` has at least one row."""

    tasks: Tasks
    blocks: list[Future]
    n_rows: int

    def total(self, function: Callable[..., Any], *arguments: Any, merge: Merge = add) -> Any:
        sums = self.tasks.map(partial(_sum_block, function, arguments, merge), self.blocks)
        return self.tasks.total(sums, merge)

    def where(self, function: Callable[..., Flags], *arguments: Any) -> "PartitionedRows":
        counts = self.tasks.total(self.tasks.map(partial(_count, function, arguments), self.blocks), add)
        used = [block for block, count in zip(self.blocks, counts, strict=True) if count]
        firsts = [(first,) for first in accumulate(filter(None, counts), initial=0)][:-1]
        blocks = self.tasks.map(partial(_choose, function, arguments), used, firsts) if used else []
        return PartitionedRows(self.tasks, blocks, sum(counts))

    def packed(self) -> "PartitionedRows":
        return self


def fit_linear(
    estimator: LinearEstimator, table: ClusterTable, seed: int
) -> tuple[Training, LinearModel, Trace]:
    training, moments = table.learn(estimator, seed, partial(part_moments, table.reader.schema))
    design, (loss, choices) = estimator._design(training.schema, moments), estimator._make_loss(training)
    if columns_to_bend(estimator.splines, training.schema, loss):
        choices += straight("a cluster fits none")
    rows = PartitionedRows(table.tasks, table.hold(partial(_block, design, loss)), table.n_rows)
    settings = settings_of(estimator._parameters(), estimator._penalty(), seed)
    return training, *estimator._solve(rows, design, loss, settings, choices)


def refuse_on_cluster(estimator: LinearEstimator) -> None:
    loss = REGRESSION_LOSSES.get(getattr(estimator, "_loss_name", ""))
    if loss and not loss._fits_from_sums:
        names = listing([name for name, kind in REGRESSION_LOSSES.items() if kind._fits_from_sums])
        raise InputError(f"loss={loss.name!r} is not available on a cluster, which has {names}.")
    if asks_for_splines(estimator.splines):
        raise InputError("splines is not available on a cluster. Leave it out, or fit in one process.")


def part_moments(schema: Schema, part: Part) -> Moments:
    return measure(schema, part.values, part.weight, exposure=part.exposure)


def _block(design: LinearDesign, loss: Loss, part: Part) -> LinearBlock:
    check_domain(loss, part.target, part.rows)
    return design.block_of(part.values, part.metadata, part.place.first_row).packed()


def _sum_block(
    function: Callable[..., Any], arguments: tuple[Any, ...], merge: Merge, block: LinearBlock
) -> Any:
    with one_blas_thread():
        return LocalRows(block).total(function, *arguments, merge=merge)


def _count(function: Callable[..., Flags], arguments: tuple[Any, ...], block: LinearBlock) -> list[int]:
    return [int(function(block, *arguments).sum())]


def _choose(
    function: Callable[..., Flags], arguments: tuple[Any, ...], block: LinearBlock, first_row: int
) -> LinearBlock:
    return LocalRows(block).where(function, *arguments).whole._replace(first_row=first_row)
