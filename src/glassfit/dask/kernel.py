"""Kernel ridge on a cluster: each partition adds its products with the shared centres."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glassfit.dask.linear import part_moments
from glassfit.dask.reader import Part
from glassfit.dask.table import ClusterTable
from glassfit.engines.kernel.rows import Batch, KernelBlock, KernelRows, Sums
from glassfit.engines.reduction import add
from glassfit.estimators.kernel import setup as kernel_setup
from glassfit.estimators.kernel.base import KernelModel
from glassfit.estimators.kernel.ridge import KernelRidgeClassifier, KernelRidgeRegressor, target_columns
from glassfit.estimators.training import Training
from glassfit.kernels import Kernel
from glassfit.runtime.arrays import Ints
from glassfit.tables.expansion import plan_expansion
from glassfit.tables.schema import Schema
from glassfit.trace.record import Trace

_BATCH_ROWS = 4096


def fit_kernel_ridge(
    estimator: KernelRidgeRegressor | KernelRidgeClassifier, table: ClusterTable, seed: int
) -> tuple[Training, KernelModel, Trace]:
    measure = partial(_measure, table.reader.schema, table.n_rows)
    training, (moments, samples) = table.learn(estimator, seed, measure)
    setup = estimator._set_up_from(plan_expansion(training.schema, moments), np.concatenate(samples))
    tasks, blocks = table.tasks, table.hold(_block)

    def sum_blocks(function: Callable[[KernelBlock], Sums]) -> Sums:
        sums: Sums = tasks.total(tasks.map(function, blocks), add)
        return sums

    code = partial(target_columns, training.task.n_classes)
    rows = KernelRows(table.n_rows, sum_blocks, setup.expand, code, seed, training.n_threads)
    if kernel_setup.is_dot_product(setup.kernel):
        rows.total(partial(_refuse_overflow, setup.kernel), _BATCH_ROWS)
    machine, trace, more = estimator._solve_rows(rows, setup)
    if table.n_rows < table.places[-1].first_number + table.places[-1].length:  # some rows weigh nothing
        machine = replace(machine, support=table.total(partial(_numbers, machine.support)))
    return training, *estimator._assemble(setup, machine, trace, more)


def _measure(schema: Schema, n_rows: int, part: Part) -> tuple[Any, ...]:
    checked = kernel_setup.checked_rows(len(part.values), part.place.first_row, n_rows)
    return part_moments(schema, part), [part.values[checked]]


def _block(part: Part) -> KernelBlock:
    return KernelBlock(part.values, part.target, part.weight, part.place.first_row)


def _refuse_overflow(kernel: Kernel, batch: Batch) -> Sums:
    kernel_setup.refuse_overflow(kernel, batch.features)
    return ()


def _numbers(rows: Ints, part: Part) -> Ints:
    """The numbers in the caller's table of those `rows` that lie in this part, and 0 for the others."""
    own = rows - part.place.first_row
    here = (own >= 0) & (own < len(part.values))
    numbers = np.zeros_like(rows)
    numbers[here] = part.place.first_number + (own[here] if part.rows is None else part.rows[own[here]])
    return numbers
