"""A fitted kernel machine: raw score = intercept + the sum over centres of coef times k(row, centre)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from glassfit.kernels import Kernel, Linear, tiles
from glassfit.kernels.learned import LearnedKernel
from glassfit.kernels.tile_loops import KernelTerms
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import require, storable
from glassfit.runtime.threads import map_blocks

BATCH_CELLS = 2**20  # kernel values in one piece of work: 8 MB, which the last-level cache holds


class Basis:
    """The functions k(., centre), with the centres laid out once for any number of rows."""

    def __init__(self, kernel: Kernel, centres: Floats, single: bool = False) -> None:
        self.kernel, self.centres = kernel, centres
        self.all_rows = np.arange(len(centres))
        self.batch_rows = max(64, BATCH_CELLS // max(1, len(centres)))
        self.layout = None if kernel._form is None else tiles.plan_layout(kernel._form, centres, single)
        if self.layout is not None:
            self.points = self.layout.points(centres)

    def __reduce__(self) -> Any:
        return Basis, (self.kernel, self.centres, bool(self.layout and self.layout.dtype is np.float32))

    def values(self, features: Matrix, n_threads: int = 1) -> Matrix:
        """A row for each row of `features`, and a column for each centre."""
        if self.layout is None:
            return self.kernel._matrix(features, self.centres, n_threads)
        rows = np.arange(len(features))
        return tiles.gram(self.layout.points(features), rows, self.points, self.all_rows, n_threads)


@storable("KernelMachine")
@dataclass(frozen=True, eq=False)
class Machine:
    """`centres` is (centre, feature), `coef` is (centre, output), and `support` numbers the centres' rows.

    With no `kernel` the model takes precomputed kernel values, a column for each training row.
    `single` says that float32 kernel values are accurate enough for these coefficients.
    With `owners`, each centre's class, there is an output for each pair of classes, and `coef` holds only
    the pairs that a centre is in: a column for each other class. `weights` spreads it over all outputs.
    """

    kernel: Kernel | None
    centres: Floats
    coef: Floats
    intercept: Floats
    support: Ints
    single: bool = False
    owners: Ints | None = None

    def __post_init__(self) -> None:
        require(self.centres.ndim == 2 and self.intercept.ndim == 1, "the centres are a matrix")
        require(self.coef.ndim == 2 and len(self.coef) == len(self.centres), "each centre has coefficients")
        width = self.coef.shape[1]
        if self.owners is not None:
            require(self.owners.shape == self.support.shape, "each centre has a class")
            require(((self.owners >= 0) & (self.owners <= width)).all(), "each centre's class is known")
            width = width * (width + 1) // 2
        require(width == self.n_outputs, "each output has coefficients")
        require(self.support.shape == (len(self.centres),), "each centre has a row number")
        require(self.n_outputs > 0 and (self.support >= 0).all(), "there are outputs, and rows count from 0")
        require(self.kernel is None or not self.kernel._needs_width, "the kernel has a width")

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    def in_units(self, centre: float | Floats, scale: float) -> "Machine":
        """The machine for a target that was standardised by these."""
        with np.errstate(over="ignore"):
            coef, intercept = scale * self.coef, scale * self.intercept + centre
            if not np.isfinite(np.abs(coef).sum(axis=0) + np.abs(intercept)).all():
                raise InputError("The coefficients overflow. Give the target a less extreme unit.")
        return replace(self, coef=coef, intercept=intercept)

    def check(self, n_features: int) -> None:
        """After loading, refuse a machine that does not fit the table's features."""
        if self.kernel is None:
            require((self.support < n_features).all(), "each centre is a column of the Gram matrix")
        else:
            require(self.centres.shape[1] == n_features, "the centres have the table's features")
        if isinstance(self.kernel, LearnedKernel):
            require(self.kernel.n_terms == n_features, "the metric has the table's features")
        arrays = (self.centres, self.coef, self.intercept)
        require(all(np.isfinite(array).all() for array in arrays), "the centres and coefficients are finite")

    @cached_property
    def basis(self) -> Basis:
        assert self.kernel is not None
        return Basis(self.kernel, self.centres, self.single)

    @cached_property
    def summands(self) -> list["Machine"]:
        """For a learned kernel, a machine for each metric. It takes rows that the metric has embedded."""
        kernel = self.kernel
        assert isinstance(kernel, LearnedKernel)
        return [
            Machine(metric.kernel, centres, share * self.coef, np.zeros(self.n_outputs), self.support)
            for metric, share, centres in zip(
                kernel.metrics, kernel.shares, kernel.embed(self.centres), strict=True
            )
        ]

    def _entries(self) -> tuple[Ints, Ints, Floats]:
        """Each non-zero coefficient's centre, output and value."""
        centres, outputs = np.nonzero(self.coef)
        values = self.coef[centres, outputs]
        if self.owners is not None:
            own = self.owners[centres]
            other = outputs + (outputs >= own)
            first, second = np.minimum(own, other), np.maximum(own, other)
            outputs = first * (2 * self.coef.shape[1] - first - 1) // 2 + second - 1
        return centres, outputs, values

    @cached_property
    def weights(self) -> Any:
        """The coefficients as (centre, output); a sparse array if there are `owners`."""
        if self.owners is None:
            return self.coef
        centres, outputs, values = self._entries()
        return csc_array((values, (centres, outputs)), shape=(len(self.centres), self.n_outputs))

    @cached_property
    def _terms(self) -> KernelTerms:
        return tiles.plan_terms(*self._entries(), self.n_outputs, self.basis.points.dense.dtype)

    @cached_property
    def slopes(self) -> Floats:
        """For a linear kernel, each feature's coefficient in each output."""
        return np.array(self.centres.T @ self.weights)

    def raw(self, features: Matrix, n_threads: int = 1) -> Floats:
        """The scores, (row, output)."""
        return self._sums(features, n_threads) + self.intercept

    def _sums(self, features: Matrix, n_threads: int) -> Floats:
        if not len(self.centres) or not len(features):
            return np.zeros((len(features), self.n_outputs))
        if self.kernel is None:
            return np.array(features[:, self.support] @ self.weights)
        if isinstance(self.kernel, Linear):
            return np.array(features @ self.slopes + self.kernel.coef0 * self.weights.sum(axis=0))
        if isinstance(self.kernel, LearnedKernel):
            parts = zip(self.summands, self.kernel.embed(features), strict=True)
            return np.asarray(sum(machine._sums(rows, n_threads) for machine, rows in parts))
        basis = self.basis
        if basis.layout is not None:
            queries, asked = basis.layout.points(features), np.arange(len(features))
            return tiles.products(
                queries, asked, basis.points, basis.all_rows, self._terms, self.n_outputs, n_threads
            )

        def batch(start: int, stop: int) -> Matrix:
            return np.asarray(basis.values(features[start:stop]) @ self.weights)

        return np.concatenate(map_blocks(batch, len(features), basis.batch_rows, n_threads))


@dataclass(frozen=True, eq=False, repr=False)
class PrecomputedKernel(Kernel):
    """A precomputed Gram matrix in the shape of a kernel. A row's one feature is its position."""

    gram: Matrix

    def __repr__(self) -> str:
        return "precomputed"

    def _matrix(self, A: Matrix, B: Matrix, n_threads: int = 1) -> Floats:
        rows, columns = A[:, 0].astype(np.intp), B[:, 0].astype(np.intp)
        return np.ascontiguousarray(self.gram[np.ix_(rows, columns)], np.float64)

    def _diagonal(self, A: Matrix) -> Floats:
        return self.gram.diagonal()[A[:, 0].astype(np.intp)].astype(np.float64)
