"""Kernels that fall from 1 as two rows move apart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from glassfit.kernels import tile_loops, tiles
from glassfit.kernels.base import Kernel, Spread
from glassfit.kernels.inputs import settle_number
from glassfit.kernels.tiles import Form
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import storable

_MATERN_PROFILES = {0.5: tile_loops.MATERN_1, 1.5: tile_loops.MATERN_3, 2.5: tile_loops.MATERN_5}
_SMOOTHEST = 50.0  # beyond it the Bessel function overflows where the kernel is not yet 1


class DistanceKernel(Kernel):
    def _diagonal(self, A: Matrix) -> Floats:
        return np.ones(len(A))


@dataclass(frozen=True)
class _Exponential(DistanceKernel):
    gamma: float | None = None

    def __post_init__(self) -> None:
        settle_number(self, "gamma", none=True)

    @property
    def _is_open(self) -> bool:
        return self.gamma is None

    @property
    def _scales(self) -> tuple[float, ...]:
        assert self.gamma is not None
        return (self.gamma,)

    def _rescaled(self, scales: Iterator[float]) -> Kernel:
        return replace(self, gamma=next(scales))

    def _narrowed(self, factor: float) -> Kernel:
        return replace(self, gamma=self._scales[0] * factor)


@storable("kernels.RBF")
class RBF(_Exponential):
    """exp(-gamma |x - y|^2). The default gamma is 1 over the sum of the columns' variances."""

    @property
    def _form(self) -> Form:
        return Form(tile_loops.GAUSSIAN, self._scales[0])

    def _settled(self, spread: Spread) -> Kernel:
        return RBF(self.gamma or spread.inverse(2))


@storable("kernels.Laplacian")
class Laplacian(_Exponential):
    """exp(-gamma sum |x - y|). The default gamma is 1 over the sum of the columns' standard deviations."""

    @property
    def _form(self) -> Form:
        return Form(tile_loops.CITY_BLOCK, self._scales[0])

    def _settled(self, spread: Spread) -> Kernel:
        return Laplacian(self.gamma or spread.inverse(1))


@storable("kernels.Matern")
@dataclass(frozen=True)
class Matern(DistanceKernel):
    """2^(1 - nu) / Gamma(nu) r^nu K_nu(r), with r = sqrt(2 nu) |x - y| / length_scale.

    `nu` is the smoothness; 0.5, 1.5 and 2.5 have closed forms and are much the quickest. As it grows the
    kernel tends to the RBF with gamma = 1 / (2 length_scale^2), whose default width it shares.
    """

    nu: float = 1.5
    length_scale: float | None = None

    def __post_init__(self) -> None:
        settle_number(self, "nu")
        settle_number(self, "length_scale", none=True)
        if self.nu > _SMOOTHEST:
            raise InputError(f"The nu of Matern must be at most {_SMOOTHEST:g}; beyond that, use RBF.")

    @property
    def _rate(self) -> float:
        return math.sqrt(2 * self.nu) / self._scales[0]

    @property
    def _form(self) -> Form | None:
        return Form(_MATERN_PROFILES[self.nu], self._rate) if self.nu in _MATERN_PROFILES else None

    @property
    def _is_open(self) -> bool:
        return self.length_scale is None

    @property
    def _scales(self) -> tuple[float, ...]:
        assert self.length_scale is not None
        return (self.length_scale,)

    def _settled(self, spread: Spread) -> Kernel:
        return Matern(self.nu, self.length_scale or (2 * spread.inverse(2)) ** -0.5)

    def _rescaled(self, scales: Iterator[float]) -> Kernel:
        return Matern(self.nu, next(scales))

    def _narrowed(self, factor: float) -> Kernel:
        return Matern(self.nu, self._scales[0] / math.sqrt(factor))

    def _matrix(self, A: Matrix, B: Matrix, n_threads: int = 1) -> Floats:
        if self._form is not None:
            return super()._matrix(A, B, n_threads)
        from scipy.special import gammaln, kve

        out = tiles.matrix(Form(tile_loops.SQUARED_DISTANCE, 1.0), A, B, n_threads)
        constant = (1 - self.nu) * math.log(2) - gammaln(self.nu)
        for row in out:
            r = np.minimum(self._rate * np.sqrt(row), 1e6)
            with np.errstate(all="ignore"):
                values = np.exp(constant + self.nu * np.log(r) + np.log(kve(self.nu, r)) - r)
            row[:] = np.fmin(values, 1.0)  # at and next to r = 0 the formula is 0 times infinity
        return out
