"""Kernels that fall from 1 as two rows move apart."""

import math
from dataclasses import dataclass

import numpy as np

from glassfit.kernels import tile_loops, tiles
from glassfit.kernels.base import ColumnScales, Kernel, WidthKernel
from glassfit.kernels.inputs import check_parameter
from glassfit.kernels.tiles import KernelForm
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import storable

_MATERN_PROFILES = {0.5: tile_loops.MATERN_1, 1.5: tile_loops.MATERN_3, 2.5: tile_loops.MATERN_5}
_SMOOTHEST = 50.0  # beyond it the Bessel function overflows where the kernel is not yet 1


class DistanceKernel(WidthKernel):
    def _diagonal(self, A: Matrix) -> Floats:
        return np.ones(len(A))


@dataclass(frozen=True)
class _Exponential(DistanceKernel):
    gamma: float | None = None

    def __post_init__(self) -> None:
        check_parameter(self, "gamma", none=True)


@storable("kernels.RBF")
class RBF(_Exponential):
    """The radial basis function, or Gaussian, kernel: exp(-gamma |x - y|^2).

    Args:
        gamma: The larger, the narrower the kernel. `None` is 1 over the sum of the columns' variances.

    Examples:
        >>> from glassfit.kernels import RBF
        >>> RBF(gamma=1.0)([[0.0], [1.0]]).round(3).tolist()
        [[1.0, 0.368], [0.368, 1.0]]
    """

    @property
    def _form(self) -> KernelForm:
        return KernelForm(tile_loops.GAUSSIAN, self._scales[0])


@storable("kernels.Laplacian")
class Laplacian(_Exponential):
    """The exponential of the Manhattan distance: exp(-gamma sum |x - y|).

    Args:
        gamma: The larger, the narrower the kernel. `None` is 1 over the sum of the columns' standard
            deviations.

    Examples:
        >>> from glassfit.kernels import Laplacian
        >>> Laplacian(gamma=0.5)([[0.0, 0.0]], [[1.0, 3.0]]).round(3).tolist()
        [[0.135]]
    """

    @property
    def _form(self) -> KernelForm:
        return KernelForm(tile_loops.CITY_BLOCK, self._scales[0])

    def _default_width(self, columns: ColumnScales) -> float:
        return columns.inverse(1)


@storable("kernels.Matern")
@dataclass(frozen=True)
class Matern(DistanceKernel):
    """2^(1 - nu) / Gamma(nu) r^nu K_nu(r), with r = sqrt(2 nu) |x - y| / length_scale.

    Args:
        nu: The smoothness, at most 50. The values 0.5, 1.5 and 2.5 have closed forms and are much the
            quickest. As it grows, the kernel tends to the RBF with gamma = 1 / (2 length_scale^2).
        length_scale: The larger, the wider the kernel. `None` matches the RBF's default gamma.

    Examples:
        >>> from glassfit.kernels import Matern
        >>> Matern(nu=0.5, length_scale=2.0)([[0.0]], [[2.0]]).round(3).tolist()
        [[0.368]]
    """

    nu: float = 1.5
    length_scale: float | None = None
    _width_field = "length_scale"

    def __post_init__(self) -> None:
        check_parameter(self, "nu")
        check_parameter(self, "length_scale", none=True)
        if self.nu > _SMOOTHEST:
            raise InputError(f"The nu of Matern must be at most {_SMOOTHEST:g}; beyond that, use RBF.")

    @property
    def _rate(self) -> float:
        return math.sqrt(2 * self.nu) / self._scales[0]

    @property
    def _form(self) -> KernelForm | None:
        return KernelForm(_MATERN_PROFILES[self.nu], self._rate) if self.nu in _MATERN_PROFILES else None

    def _default_width(self, columns: ColumnScales) -> float:
        return math.pow(2 * columns.inverse(2), -0.5)

    def _narrowed(self, factor: float) -> Kernel:
        return Matern(self.nu, self._scales[0] / math.sqrt(factor))

    def _matrix(self, A: Matrix, B: Matrix, n_threads: int = 1) -> Floats:
        if self._form is not None:
            return super()._matrix(A, B, n_threads)
        from scipy.special import gammaln, kve

        out = tiles.matrix(KernelForm(tile_loops.SQUARED_DISTANCE, 1.0), A, B, n_threads)
        constant = (1 - self.nu) * math.log(2) - gammaln(self.nu)
        for row in out:
            r = np.minimum(self._rate * np.sqrt(row), 1e6)
            with np.errstate(all="ignore"):
                values = np.exp(constant + self.nu * np.log(r) + np.log(kve(self.nu, r)) - r)
            row[:] = np.fmin(values, 1.0)  # at and next to r = 0 the formula is 0 times infinity
        return out
