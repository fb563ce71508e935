"""The kernel that `learn_metric` fits: Laplace kernels of learned distances between robustly scaled rows."""

from dataclasses import dataclass

import numpy as np

from glassfit.kernels import tiles
from glassfit.kernels.base import Kernel
from glassfit.kernels.distance import Laplacian, Matern
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import require, storable

EUCLIDEAN, MANHATTAN = "Euclidean", "Manhattan"
FARTHEST = 1e150  # in spreads from the median; its square is still finite
LEAST_NOISE = 3e-4  # on the Gram matrix's diagonal: with less, float32 cannot factorise it

_LAPLACE = {EUCLIDEAN: Matern(0.5, 1.0), MANHATTAN: Laplacian(1.0)}
_SLICE_CELLS = 2**20


def _are_positions(positions: Ints, count: int) -> bool:
    return positions.dtype.kind == "i" and bool(((positions >= 0) & (positions < count)).all())


@storable("kernels.RobustScaling")
@dataclass(frozen=True, eq=False)
class RobustScaling:
    """A term becomes asinh((x - median) / spread) times its factor: linear nearby, logarithmic far out.

    Each row of `missing` is a number's term and the indicator of its missing values, which go to the median.
    """

    medians: Floats
    spreads: Floats
    factors: Floats
    missing: Ints

    def __post_init__(self) -> None:
        arrays = (self.medians, self.spreads, self.factors)
        require({array.shape for array in arrays} == {(self.medians.size,)}, "each term has a scale")
        require(np.isfinite(arrays).all() and (self.spreads > 0).all(), "the scales are finite")
        is_paired = self.missing.ndim == 2 and self.missing.shape[1] == 2
        require(is_paired and _are_positions(self.missing, len(self.medians)), "each indicator is a term")

    def apply(self, features: Matrix) -> Floats:
        with np.errstate(over="ignore"):
            distances = np.clip((features - self.medians) / self.spreads, -FARTHEST, FARTHEST)
        scaled: Floats = np.arcsinh(distances) * self.factors
        if len(self.missing):
            numbers, indicators = self.missing.T
            scaled[:, numbers] *= features[:, indicators] <= 0
        return scaled


@storable("kernels.DistanceMetric")
@dataclass(frozen=True, eq=False)
class DistanceMetric:
    """A distance: the `norm` of the difference between two rows, each of them embedded.

    `weights` has a factor for each of `terms`; or is a matrix, (term, direction), that mixes them.
    """

    norm: str
    terms: Ints
    weights: Floats

    def __post_init__(self) -> None:
        require(self.norm in _LAPLACE, "the metric has a known norm")
        require(self.weights.ndim in (1, 2) and self.weights.size, "the metric has weights")
        require(self.terms.shape == self.weights.shape[:1], "each of the metric's terms has weights")
        require(np.isfinite(self.weights).all(), "the metric's weights are finite")

    @property
    def kernel(self) -> Kernel:
        """exp(-distance), of embedded rows."""
        return _LAPLACE[self.norm]

    @property
    def form(self) -> tiles.KernelForm:
        assert self.kernel._form is not None
        return self.kernel._form

    @property
    def lengths(self) -> Floats:
        """How far a unit step in each of `terms` moves a row."""
        return np.asarray(np.linalg.norm(self.weights.reshape(len(self.terms), -1), axis=1))

    def embed(self, scaled: Floats) -> Floats:
        terms = scaled.take(self.terms, axis=1)
        return terms * self.weights if self.weights.ndim == 1 else terms @ self.weights


@storable("kernels.Learned")
@dataclass(frozen=True, eq=False, repr=False)
class LearnedKernel(Kernel):
    """The sum over `metrics` of share times exp(-distance). `importances` is each term's part in those."""

    scaling: RobustScaling
    metrics: tuple[DistanceMetric, ...]
    shares: Floats
    importances: Floats

    def __post_init__(self) -> None:
        require(isinstance(self.scaling, RobustScaling), "the kernel has a scaling")
        require(
            self.metrics and all(isinstance(each, DistanceMetric) for each in self.metrics), "it has metrics"
        )
        require(self.shares.shape == (len(self.metrics),), "each metric has a share")
        require((self.shares > 0).all() and np.isclose(self.shares.sum(), 1), "the shares add up to 1")
        require(self.importances.shape == self.scaling.medians.shape, "each term has an importance")
        are_known = all(_are_positions(metric.terms, self.n_terms) for metric in self.metrics)
        require(are_known, "the metrics use the table's terms")

    @property
    def n_terms(self) -> int:
        return len(self.importances)

    def __repr__(self) -> str:
        parts = zip(self.shares, self.metrics, strict=True)
        return " + ".join(f"{share:.2g} exp(-learned {metric.norm} distance)" for share, metric in parts)

    def embed(self, features: Matrix) -> list[Floats]:
        """The rows as each metric sees them."""
        if features.shape[1] != self.n_terms:
            raise InputError(f"This kernel takes {self.n_terms} encoded columns, not {features.shape[1]}.")
        scaled = self.scaling.apply(features)
        return [metric.embed(scaled) for metric in self.metrics]

    def _matrix(self, A: Matrix, B: Matrix, n_threads: int = 1) -> Floats:
        out, step = np.zeros((len(A), len(B))), max(256, _SLICE_CELLS // len(B))
        parts = zip(self.shares, self.metrics, self.embed(A), self.embed(B), strict=True)
        for share, metric, rows, columns in parts:
            for first in range(0, len(A), step):  # in slices, to need no second matrix
                values = metric.kernel._matrix(rows[first : first + step], columns, n_threads)
                values *= share
                out[first : first + step] += values
        return out

    def single_lower_triangle(self, A: Matrix, n_threads: int) -> Matrix:
        """What a Cholesky factorisation reads of A's Gram matrix, in float32."""
        out = np.zeros((len(A), len(A)), np.float32)
        for share, metric, points in zip(self.shares.tolist(), self.metrics, self.embed(A), strict=True):
            tiles.add_own_gram(metric.form, points, share, out, n_threads)
        return out

    def _diagonal(self, A: Matrix) -> Floats:
        return np.ones(len(A))
