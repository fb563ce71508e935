"""What a kernel is, and the ways of combining kernels that always give another."""

import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from glassfit.kernels import tiles
from glassfit.kernels.inputs import check_parameter, column_names, order_like, read_rows
from glassfit.runtime.arrays import Floats, Matrix, read_only
from glassfit.runtime.errors import InputError
from glassfit.runtime.limits import require_memory
from glassfit.runtime.storable import storable
from glassfit.runtime.threads import thread_count

if TYPE_CHECKING:
    import polars as pl

# A feature map as {monomial: squared factor}. A monomial is the sorted positions of its columns.
Monomials = dict[tuple[int, ...], float]
_MOST_FEATURES = 1_000_000


class ColumnScales(NamedTuple):
    """What a default width is computed from: the columns' standard deviations, or else a given `gamma`."""

    deviations: Floats
    gamma: float | None = None

    def inverse(self, power: int) -> float:
        """The gamma at which two typical rows are one width or so apart."""
        total = float((self.deviations**power).sum())
        return self.gamma or (1 / total if total > 1e-300 else 1.0)


class Kernel:
    """A similarity k(x, y) that is a dot product in some feature space.

    `kernel(A, B)` is the matrix of k over the rows of A and B. The sum or product of two kernels is a
    kernel, and so is a positive multiple of one.

    Examples:
        >>> from glassfit.kernels import RBF, Linear
        >>> kernel = 2 * RBF(gamma=0.5) + Linear(coef0=0)
        >>> kernel([[0.0], [1.0]]).round(3).tolist()
        [[2.0, 1.213], [1.213, 3.0]]
    """

    __array_ufunc__ = None  # so that a NumPy number times a kernel comes here
    _operand_fields: ClassVar[tuple[str, ...]] = ()

    def __call__(self, A: Any, B: Any = None, *, n_jobs: int | None = -1) -> Floats:
        """The Gram matrix of A, or between A and B. A width of `None` is computed from B.

        Args:
            A: A table of finite numbers.
            B: A second table, by default A. If the two have the same column names they are matched by
                name, and otherwise by position.
            n_jobs: The number of threads; -1 uses every core.

        Returns:
            An array with a row for each row of A and a column for each row of B.
        """
        left = read_rows(A, "A")
        right = left if B is None or B is A else read_rows(B, "B")
        if left.shape[1] != right.shape[1]:
            raise InputError(f"A has {left.shape[1]} columns but B has {right.shape[1]}.")
        if B is not None and (order := order_like(B, A, left.shape[1])):
            right = right[:, order]
        require_memory(8 * len(left) * len(right), f"A Gram matrix of {len(left):,} by {len(right):,}")
        kernel = self._with_default_widths(ColumnScales(right.std(axis=0))) if self._needs_width else self
        return kernel._matrix(left, right, thread_count(n_jobs))

    def feature_map(self, X: Any) -> "pl.DataFrame":
        """The explicit features whose dot products are this kernel.

        Only linear and polynomial kernels, and their combinations, have finitely many.

        Args:
            X: A table of finite numbers.

        Returns:
            A Polars frame with a row for each row of X and a column for each monomial.

        Examples:
            >>> from glassfit.kernels import Polynomial
            >>> Polynomial(degree=2, coef0=0).feature_map([[1.0, 2.0]]).columns
            ['x0^2', 'x0 x1', 'x1^2']
        """
        import polars as pl

        rows = read_rows(X, "X")
        monomials = self._with_default_widths(ColumnScales(rows.std(axis=0)))._monomials(rows.shape[1])
        names = column_names(X, rows.shape[1])
        require_memory(8 * len(rows) * len(monomials), f"A feature map of {len(monomials):,} columns")
        features: dict[str, Floats] = {}
        for monomial in sorted(monomials, key=lambda monomial: (len(monomial), monomial)):
            name = _monomial_name(monomial, names)
            while name in features:  # a column of X may itself be called "a^2"
                name += "'"
            features[name] = monomials[monomial] ** 0.5 * rows[:, list(monomial)].prod(axis=1)
        return pl.DataFrame(features)

    def __add__(self, other: Any) -> "Kernel":
        return Sum(as_kernel(self), as_kernel(other))

    def __radd__(self, other: Any) -> "Kernel":
        return self if isinstance(other, int) and other == 0 else as_kernel(other) + self  # for sum()

    def __mul__(self, other: Any) -> "Kernel":
        if isinstance(other, numbers.Real):
            return Multiple(float(other), as_kernel(self))
        return Product(as_kernel(self), as_kernel(other))

    __rmul__ = __mul__

    def __sub__(self, other: Any) -> "Kernel":
        raise InputError("A difference of kernels need not be a kernel. Use sums, products and multiples.")

    # The rest is for glassfit's engines, and takes matrices that are already checked.

    @property
    def _form(self) -> tiles.KernelForm | None:
        """The kernel's formula for the compiled loops, or `None` if they cannot compute it."""
        return None

    @property
    def _operands(self) -> dict[str, "Kernel"]:
        """The kernels that this one combines, by the fields that hold them."""
        return {name: getattr(self, name) for name in self._operand_fields}

    def _map_operands(self, function: Callable[["Kernel"], "Kernel"]) -> "Kernel":
        changed = {name: function(operand) for name, operand in self._operands.items()}
        return replace(self, **changed) if changed else self  # type: ignore[type-var]

    @property
    def _needs_width(self) -> bool:
        """Whether a width is `None`, and so still to be computed from the data."""
        return any(operand._needs_width for operand in self._operands.values())

    @property
    def _scales(self) -> tuple[float, ...]:
        """The widths and multiples, which a Gaussian process may tune."""
        return tuple(scale for operand in self._operands.values() for scale in operand._scales)

    def _parts(self) -> list["Kernel"]:
        """The simple kernels that this one is made of."""
        return [part for operand in self._operands.values() for part in operand._parts()] or [self]

    def _with_default_widths(self, columns: ColumnScales) -> "Kernel":
        """The kernel with a default for each width that was `None`."""
        return self._map_operands(lambda operand: operand._with_default_widths(columns))

    def _rescaled(self, scales: Iterator[float]) -> "Kernel":
        """The kernel with other `_scales`, taken in their order."""
        return self._map_operands(lambda operand: operand._rescaled(scales))

    def _narrowed(self, factor: float) -> "Kernel":
        """The kernel with each gamma multiplied by `factor`."""
        return self._map_operands(lambda operand: operand._narrowed(factor))

    def _matrix(self, A: Matrix, B: Matrix, n_threads: int = 1) -> Floats:
        """A fresh Gram matrix, which the caller may overwrite."""
        if self._form is None:
            raise InputError(f"{type(self).__name__} defines no kernel. Pass a function k(A, B) instead.")
        return tiles.matrix(self._form, A, B, n_threads)

    def _diagonal(self, A: Matrix) -> Floats:
        blocks = (A[first : first + 64] for first in range(0, len(A), 64))
        return np.concatenate([self._matrix(block, block).diagonal() for block in blocks])

    def _monomials(self, n_columns: int) -> Monomials:
        raise InputError(
            f"{type(self).__name__} has no finite feature map: its feature space has infinitely many "
            f"dimensions. KernelPCA gives the leading ones for a table."
        )


class WidthKernel(Kernel):
    """A kernel with one width, in the field named `_width_field`. `None` there asks for the default."""

    _width_field: ClassVar[str] = "gamma"

    def _default_width(self, columns: ColumnScales) -> float:
        return columns.inverse(2)

    @property
    def _needs_width(self) -> bool:
        return getattr(self, self._width_field) is None

    @property
    def _scales(self) -> tuple[float, ...]:
        return (getattr(self, self._width_field),)

    def _with_width(self, width: float) -> Kernel:
        return replace(self, **{self._width_field: width})  # type: ignore[type-var]

    def _with_default_widths(self, columns: ColumnScales) -> Kernel:
        return self._with_width(self._default_width(columns)) if self._needs_width else self

    def _rescaled(self, scales: Iterator[float]) -> Kernel:
        return self._with_width(next(scales))

    def _narrowed(self, factor: float) -> Kernel:
        return self._with_width(self._scales[0] * factor)


@storable("kernels.Custom")
@dataclass(frozen=True, repr=False)
class Custom(Kernel):
    """A user's function of two matrices."""

    function: Callable[[Any, Any], Any]

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def _matrix(self, A: Matrix, B: Matrix, n_threads: int = 1) -> Floats:
        result = self.function(read_only(A), read_only(B))
        try:
            values = np.array(result, np.float64, order="C")
        except (TypeError, ValueError) as error:
            raise InputError(f"The kernel {self!r} must return a matrix of numbers: {error}.") from error
        if values.shape != (len(A), len(B)):
            raise InputError(
                f"The kernel {self!r} returned shape {values.shape} for {len(A)} and {len(B)} rows. It is "
                f"given two matrices, and must return a row for each row of the first and a column for "
                f"each row of the second."
            )
        if not np.isfinite(values).all():
            raise InputError(f"The kernel {self!r} returned {values[~np.isfinite(values)][0]}.")
        return values

    def _monomials(self, n_columns: int) -> Monomials:
        raise InputError(f"The feature map of {self!r}, a function of your own, is not known.")


def as_kernel(kernel: Any) -> Kernel:
    """A built-in kernel as it is, and anything else that can be called as the user's own."""
    if isinstance(kernel, Kernel) and type(kernel).__call__ is Kernel.__call__:
        return kernel
    if not callable(kernel) or isinstance(kernel, type):
        raise InputError(f"A kernel is an object such as RBF(), or a function k(A, B), not {kernel!r}.")
    return Custom(kernel)


@dataclass(frozen=True, repr=False)
class _KernelPair(Kernel):
    left: Kernel
    right: Kernel
    _combine: ClassVar[np.ufunc]
    _operand_fields = ("left", "right")

    def _matrix(self, A: Matrix, B: Matrix, n_threads: int = 1) -> Floats:
        out = self.left._matrix(A, B, n_threads)
        step = max(256, 2**21 // len(B))  # the second term comes in slices, to need no second matrix
        for first in range(0, len(A), step):
            rows = out[first : first + step]
            self._combine(rows, self.right._matrix(A[first : first + step], B, n_threads), out=rows)
        return out

    def _diagonal(self, A: Matrix) -> Floats:
        values: Floats = self._combine(self.left._diagonal(A), self.right._diagonal(A))
        return values


@storable("kernels.Sum")
class Sum(_KernelPair):
    _combine = np.add

    def __repr__(self) -> str:
        return f"{self.left!r} + {self.right!r}"

    def _monomials(self, n_columns: int) -> Monomials:
        left, right = self.left._monomials(n_columns), self.right._monomials(n_columns)
        return {monomial: left.get(monomial, 0.0) + right.get(monomial, 0.0) for monomial in left | right}


@storable("kernels.Product")
class Product(_KernelPair):
    _combine = np.multiply

    def __repr__(self) -> str:
        return f"{_factor_text(self.left)} * {_factor_text(self.right)}"

    def _monomials(self, n_columns: int) -> Monomials:
        left, right = self.left._monomials(n_columns), self.right._monomials(n_columns)
        limit_features(len(left) * len(right))
        product: Monomials = {}
        for first, factor in left.items():
            for second, other in right.items():
                monomial = tuple(sorted(first + second))
                product[monomial] = product.get(monomial, 0.0) + factor * other
        return product


@storable("kernels.Multiple")
@dataclass(frozen=True, repr=False)
class Multiple(Kernel):
    factor: float
    kernel: Kernel
    _operand_fields = ("kernel",)

    def __post_init__(self) -> None:
        if not self.factor > 0:
            raise InputError(
                f"Only a positive multiple of a kernel is a kernel, not {self.factor:g} times it."
            )
        check_parameter(self, "factor")

    def __repr__(self) -> str:
        return f"{self.factor!r} * {_factor_text(self.kernel)}"

    @property
    def _scales(self) -> tuple[float, ...]:
        return (self.factor, *self.kernel._scales)

    def _rescaled(self, scales: Iterator[float]) -> Kernel:
        return Multiple(next(scales), self.kernel._rescaled(scales))

    def _matrix(self, A: Matrix, B: Matrix, n_threads: int = 1) -> Floats:
        out = self.kernel._matrix(A, B, n_threads)
        out *= self.factor
        return out

    def _diagonal(self, A: Matrix) -> Floats:
        return self.factor * self.kernel._diagonal(A)

    def _monomials(self, n_columns: int) -> Monomials:
        return {
            monomial: self.factor * value for monomial, value in self.kernel._monomials(n_columns).items()
        }


def limit_features(count: int) -> None:
    if count > _MOST_FEATURES:
        raise InputError(
            f"The feature map would have {count:,} terms; the limit is {_MOST_FEATURES:,}. "
            f"Call the kernel instead: it gives their dot products without building them."
        )


def _factor_text(kernel: Kernel) -> str:
    return f"({kernel!r})" if isinstance(kernel, Sum) else repr(kernel)


def _monomial_name(monomial: tuple[int, ...], names: list[str]) -> str:
    powers = {column: monomial.count(column) for column in monomial}
    return " ".join(names[at] + (f"^{power}" if power > 1 else "") for at, power in powers.items()) or "1"
