"""Kernels of the dot product, whose feature maps are finite."""

import math
import numbers
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np

from glassfit.kernels.base import Kernel, Monomials, Spread, limit_features
from glassfit.kernels.inputs import settle_number
from glassfit.kernels.tile_loops import POWER
from glassfit.kernels.tiles import Form
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import storable

_HIGHEST_DEGREE = 1000


class DotKernel(Kernel):
    """(coef0 + gamma x.y)^degree."""

    @property
    def _form(self) -> Form:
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
    """coef0 + x.y"""

    coef0: float = 1.0

    def __post_init__(self) -> None:
        settle_number(self, "coef0", zero=True)

    @property
    def _form(self) -> Form:
        return Form(POWER, 1.0, self.coef0)


@storable("kernels.Polynomial")
@dataclass(frozen=True)
class Polynomial(DotKernel):
    """(coef0 + gamma x.y)^degree. With `gamma=None` it is 1 over the sum of the columns' variances."""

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
        settle_number(self, "gamma", none=True)
        settle_number(self, "coef0", zero=True)

    @property
    def _form(self) -> Form:
        assert self.gamma is not None
        return Form(POWER, self.gamma, self.coef0, self.degree)

    @property
    def _is_open(self) -> bool:
        return self.gamma is None

    @property
    def _scales(self) -> tuple[float, ...]:
        return (self._form.gamma,)

    def _settled(self, spread: Spread) -> Kernel:
        return replace(self, gamma=self.gamma or spread.inverse(2))

    def _rescaled(self, scales: Iterator[float]) -> Kernel:
        return replace(self, gamma=next(scales))

    def _narrowed(self, factor: float) -> Kernel:
        return replace(self, gamma=self._form.gamma * factor)
