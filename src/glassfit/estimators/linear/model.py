"""A fitted linear model: coefficients for the terms of an expansion."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from glassfit.engines.linear.inference import Inference
from glassfit.engines.linear.statistics import FitStatistics
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.sparse.matrix import SparseMatrix, filled_in
from glassfit.runtime.storable import require, storable
from glassfit.runtime.threads import map_blocks
from glassfit.tables.expansion import Expansion

_BLOCK_CELLS = 2**18


@storable("linear.Model")
@dataclass(frozen=True, eq=False)
class LinearModel:
    """`coef` is (term, output) and `intercept` has one entry an output, both in the user's units.

    Where `inference` is `None`, `withheld` gives the reason. With splines, `smoothing` is each term's own
    penalty, and `curve_spreads` the standard deviation of what each column's numbers add to each output.
    """

    expansion: Expansion
    coef: Floats
    intercept: Floats
    has_intercept: bool
    alpha: float
    inference: Inference | None
    withheld: str
    statistics: FitStatistics = field(default_factory=FitStatistics)
    smoothing: Floats | None = None
    curve_spreads: Floats | None = None

    def __post_init__(self) -> None:
        shape = (self.expansion.n_terms, self.intercept.size)
        require(self.intercept.ndim == 1 and self.coef.shape == shape, "each term has its coefficients")
        require(np.isfinite(self.coef).all() and np.isfinite(self.intercept).all(), "coefficients are finite")
        require(self.smoothing is None or self.smoothing.shape == shape[:1], "each term has its smoothing")
        by_column = None if self.expansion.splines is None else (self.expansion.n_columns, shape[1])
        require(getattr(self.curve_spreads, "shape", None) == by_column, "each curve has its spread")
        if self.inference is not None:
            require(self.inference.errors.shape == (shape[1], 1 + shape[0]), "each term has its errors")

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    @cached_property
    def _effects(self) -> Floats:
        return self.expansion.slot_effects(self.coef)

    def predict(self, values: Matrix, n_threads: int = 1) -> Floats:
        """Raw scores, as (row, output)."""
        stays_sparse = isinstance(values, SparseMatrix) and self.expansion.splines is None
        if stays_sparse or len(values) * values.shape[1] <= _BLOCK_CELLS // 64:
            return self._scores(values)
        size = max(64, _BLOCK_CELLS // values.shape[1])
        with one_blas_thread():
            return np.vstack(map_blocks(lambda a, b: self._scores(values[a:b]), len(values), size, n_threads))

    def _scores(self, values: Matrix) -> Floats:
        expansion = self.expansion
        numbers = expansion.numbers(values)
        raw: Floats = getattr(numbers, "csr", numbers) @ self.coef[: expansion.n_numbers] + self.intercept
        if len(expansion.coded):
            for slots in expansion.slots(values).T:
                raw += self._effects.take(slots, axis=0)
        return raw

    def contributions(self, values: Matrix, output: int) -> tuple[Floats, float]:
        """Coefficient times deviation from the training mean, summed for each column; and the mean score."""
        expansion, coef = self.expansion, self.coef[:, output]
        numbers, indicators = slice(expansion.n_numbers), slice(expansion.n_numbers, None)
        out = np.zeros(values.shape, order="F")
        deviations = filled_in(expansion.numbers(values)) - expansion.means[numbers]
        plain, parts = len(set(expansion.sources[numbers].tolist())), deviations * coef[numbers]
        out[:, expansion.sources[:plain]] = parts[:, :plain]
        for hinge in range(plain, expansion.n_numbers):
            out[:, expansion.sources[hinge]] += parts[:, hinge]
        at_means = (expansion.means * coef)[indicators]
        central = np.bincount(expansion.sources[indicators], at_means, expansion.n_columns)
        out[:, expansion.coded] += self._effects[expansion.slots(values), output] - central[expansion.coded]
        return out, float(self.intercept[output] + expansion.means @ coef)

    def importances(self) -> Floats:
        """Each column's share of the summed standard deviations of `contributions` on the training rows."""
        expansion, n = self.expansion, self.expansion.n_numbers
        coef = self.coef * np.append(expansion.spreads[:n], np.ones(expansion.n_terms - n))[:, None]
        if self.curve_spreads is not None:  # a curve's terms move together, so one stands for them all
            columns, firsts = np.unique(expansion.sources[:n], return_index=True)
            coef[:n], coef[firsts] = 0.0, self.curve_spreads[columns]
        coef /= np.abs(coef).max(initial=0.0) or 1.0  # so that squares cannot overflow
        # A column's indicators exclude each other, and its number is at the mean where it is missing.
        shares = np.append(np.ones(n), expansion.means[n:])[:, None]
        squares, means = np.zeros((2, expansion.n_columns, self.n_outputs))
        np.add.at(squares, expansion.sources, shares * coef**2)
        np.add.at(means, expansion.sources[n:], (shares * coef)[n:])
        deviations: Floats = np.sqrt(np.maximum(squares - means**2, 0.0).sum(axis=1))
        return deviations / (float(deviations.sum()) or 1.0)

    def leverages(self, values: Matrix) -> Floats:
        """z'(Z'WZ)^-1 z for each row: the variance of its fitted value, in units of the noise's."""
        assert self.inference is not None
        expansion, root = self.expansion, self.inference.root
        centres = expansion.means * self.has_intercept

        def measure(start: int, stop: int) -> Floats:
            terms = (expansion.dense(values[start:stop]) - centres) / expansion.scales
            lengths: Floats = ((terms @ root[1:] + root[0]) ** 2).sum(axis=1)
            return lengths

        with one_blas_thread():
            return np.concatenate(map_blocks(measure, len(values), max(64, _BLOCK_CELLS // len(root)), 1))
