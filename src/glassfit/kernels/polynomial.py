"""Kernels of the dot product, whose feature maps are finite."""

import math
import numbers
from collections import Counter
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from glassfit.kernels.base import Kernel, Monomials, WidthKernel, limit_features
from glassfit.kernels.inputs import check_parameter
from glassfit.kernels.tile_loops import POWER
from glassfit.kernels.tiles import KernelForm
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import storable

_HIGHEST_DEGREE = 1000


class DotKernel(Kernel):
    """(coef0 + gamma x.y)^degree."""

    @property
    def _form(self) -> KernelForm:
        raise NotImplementedError

    def _diagonal(self, A: Matrix) -> Floats:
        form = self._form
        with np.errstate(over="ignore"):
            values: Floats = (form.coef0 + form.gamma * np.einsum("ij,ij->i", A, A)) ** form.degree
        return values

    def _monomials(self, n_columns: int) -> Monomials:
        """The multinomial theorem, with the constant as one more column."""
        _, gamma, coef0, degree = self._form
        orders = range(degree + 1) if coef0 else [degree]
        limit_features(sum(math.comb(n_columns + order - 1, order) for order in orders))
        found: Monomials = {}
        for order in orders:
            arrangements = math.perm(degree, order)
            for monomial in combinations_with_replacement(range(n_columns), order):
                ways = arrangements // math.prod(map(math.factorial, Counter(monomial).values()))
                try:
                    found[monomial] = ways * gamma**order * coef0 ** (degree - order)
                except OverflowError:
                    raise InputError(f"The feature map of {self!r} overflows. Lower the degree.") from None
        return found


@storable("kernels.Linear")
@dataclass(frozen=True)
class Linear(DotKernel):
    """The dot product, plus a constant: coef0 + x.y.

    Args:
        coef0: The constant, at least 0.

    Examples:
        >>> from glassfit.kernels import Linear
        >>> Linear(coef0=1)([[1.0, 2.0]], [[3.0, 4.0]]).tolist()
        [[12.0]]
    """

    coef0: float = 1.0

    def __post_init__(self) -> None:
        check_parameter(self, "coef0", zero=True)

    @property
    def _form(self) -> KernelForm:
        return KernelForm(POWER, 1.0, self.coef0)


@storable("kernels.Polynomial")
@dataclass(frozen=True)
class Polynomial(DotKernel, WidthKernel):
    """A power of the dot product: (coef0 + gamma x.y)^degree.

    Args:
        degree: A whole number from 1 to 1000.
        gamma: The factor on the dot product. `None` is 1 over the sum of the columns' variances.
        coef0: The constant, at least 0. With 0, only monomials of exactly this degree are features.

    Examples:
        >>> from glassfit.kernels import Polynomial
        >>> Polynomial(degree=2)([[1.0, 2.0]], [[3.0, 4.0]]).tolist()
        [[144.0]]
    """

    degree: int = 3
    gamma: float | None = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.degree, numbers.Integral) or not 1 <= self.degree <= _HIGHEST_DEGREE:
            raise InputError(
                f"The degree of Polynomial must be a whole number from 1 to {_HIGHEST_DEGREE}, "
                f"not {self.degree!r}."
            )
        object.__setattr__(self, "degree", int(self.degree))
        check_parameter(self, "gamma", none=True)
        check_parameter(self, "coef0", zero=True)

    @property
    def _form(self) -> KernelForm:
        return KernelForm(POWER, self._scales[0], self.coef0, self.degree)
