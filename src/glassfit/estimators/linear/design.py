"""The design: how a table's rows become the terms and blocks that the linear engine takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from glassfit.engines.linear.passes.sparse import SparseNumbers
from glassfit.engines.linear.rows import NO_GROUPS, LinearBlock, LocalRows
from glassfit.engines.linear.terms import Terms
from glassfit.estimators.training import Training
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.sparse.matrix import SparseMatrix
from glassfit.tables.expansion import NO_TERM, Expansion
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.moments import Moments, measure, row_major
from glassfit.tables.schema import Schema


def moments_of(training: Training) -> Moments:
    metadata = training.metadata
    return measure(training.schema, training.values, metadata.weight, training.n_threads, metadata.exposure)


def stored_share(values: Matrix) -> float | None:
    return values.n_stored / (len(values) * values.shape[1]) if isinstance(values, SparseMatrix) else None


@dataclass(frozen=True, eq=False)
class LinearDesign:
    """`moments` are those of all the training rows. `smoothing` and `stored_share` are as in `Terms`."""

    schema: Schema
    expansion: Expansion
    moments: Moments
    intercept: bool = True
    standardize: bool = True
    smoothing: Floats | None = None
    stored_share: float | None = None

    @cached_property
    def terms(self) -> Terms:
        expansion = self.expansion
        precisions = self.schema.arrays.precisions[expansion.sources]
        precisions[expansion.n_numbers :] = 0.0
        return Terms(
            expansion.names,
            tuple(map(self.schema.names.__getitem__, expansion.sources.tolist())),
            expansion.n_numbers,
            expansion.means,
            expansion.spreads,
            expansion.means * self.intercept,
            expansion.scales,
            precisions,
            self.moments.rows.total,
            self.intercept,
            self.standardize,
            self.moments.mean_exposure,
            self.smoothing,
            self.stored_share,
        )

    def block_of(self, values: Matrix, metadata: RowMetadata, first_row: int = 0) -> LinearBlock:
        numbers: Any = self.expansion.numbers(values)
        if isinstance(numbers, SparseMatrix):
            numbers = SparseNumbers.of(numbers, self.terms.centres[: self.expansion.n_numbers])
        elif numbers is not values:  # a copy already
            numbers = row_major(numbers, 0, len(values))
        codes = np.maximum(self.expansion.codes(values), NO_TERM)
        groups = NO_GROUPS if metadata.group is None else metadata.group
        block = LinearBlock(numbers, codes, metadata.target, metadata.weights, first_row, groups)
        if metadata.exposure is None:
            return block
        shares = metadata.exposure / self.moments.mean_exposure
        return block._replace(
            target=block.target / metadata.exposure, weight=block.weight * shares, exposure=shares
        )

    def rows_of(self, training: Training) -> LocalRows:
        return LocalRows(self.block_of(training.values, training.metadata), training.n_threads)
