"""Terms, the columns of the design matrix, and the standardised units in which the solvers see them.

A *working* term is `(term - centre) / scale`. Parameters are an array (output, 1 + term) in those
units, with the intercept first. A model without an intercept keeps that place at zero.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glassfit.runtime.arrays import Flags, Floats

EPSILON = float(np.finfo(np.float64).eps)
_MOST_SPARSE_GRAM = 2000


@dataclass(frozen=True, eq=False)
class Terms:
    """An entry for each term: numbers first, then one-hot indicators. `total` is the weight of all the rows.

    `precisions` are the relative rounding errors of the types that the numbers came in.
    `standardize` says whether the penalty applies in working units or in the user's.
    `mean_exposure` is the unit in which the rows' exposures are weighed, so that `total` still counts rows.
    `smoothing` is above zero for the hinges of splines. It is their own penalty, in the place of alpha.
    `stored_share` is that of the numbers of a sparse table.
    """

    names: tuple[str, ...]
    columns: tuple[str, ...]
    n_numbers: int
    means: Floats
    spreads: Floats
    centres: Floats
    scales: Floats
    precisions: Floats
    total: float
    intercept: bool
    standardize: bool
    mean_exposure: float = 1.0
    smoothing: Floats | None = None
    stored_share: float | None = None

    @property
    def size(self) -> int:
        """The parameters of one output."""
        return 1 + len(self.names)

    @property
    def is_too_wide(self) -> bool:
        """Whether a Gram matrix or a factor of the rows would be out of proportion to a sparse table."""
        return self.stored_share is not None and self.size > _MOST_SPARSE_GRAM

    @cached_property
    def n_coded(self) -> int:
        return len(set(self.columns[self.n_numbers :]))

    @cached_property
    def magnitudes(self) -> Floats:
        """The root mean square of each working term, and the intercept's 1."""
        return np.append(1.0, np.hypot(self.spreads, self.means - self.centres) / self.scales)

    @cached_property
    def rounding_error(self) -> Floats:
        """A bound on the share of each working term that is only the rounding of its input."""
        rounding = np.append(0.0, 2 * self.precisions * np.hypot(self.spreads, self.means) / self.scales)
        rounding_error = np.ones(self.size)
        np.divide(rounding, self.magnitudes, out=rounding_error, where=self.magnitudes > 0)
        return rounding_error

    @cached_property
    def active(self) -> Flags:
        """The parameters that may differ from zero: not those of constant terms."""
        return np.append(self.intercept, self.rounding_error[1:] < 1)

    @cached_property
    def penalty_roots(self) -> Floats:
        """The penalty is alpha times the sum of (root * parameter)^2. The intercept is not penalised."""
        roots = np.ones(len(self.names)) if self.standardize else 1 / self.scales
        return np.where(self.active & (self.smoothing_penalties == 0), np.append(0.0, roots), 0.0)

    @cached_property
    def smoothing_penalties(self) -> Floats:
        """`smoothing` for each parameter."""
        return np.zeros(self.size) if self.smoothing is None else np.append(0.0, self.smoothing)

    def select(self, chosen: Flags) -> "Terms":
        """The terms of the chosen parameters, among which the intercept must be."""
        kept = np.flatnonzero(chosen[1:])
        own: dict[str, Any] = {"n_numbers": int(kept.searchsorted(self.n_numbers)), "smoothing": None}
        own |= {
            name: tuple(map(getattr(self, name).__getitem__, kept.tolist())) for name in ("names", "columns")
        }
        own |= {
            name: getattr(self, name)[kept]
            for name in ("means", "spreads", "centres", "scales", "precisions")
        }
        return replace(self, **own)

    def in_user_units(self) -> "Terms":
        return replace(self, centres=np.zeros(len(self.names)), scales=np.ones(len(self.names)))

    def to_user(self, parameters: Floats) -> Floats:
        """The same scores from the terms as they are."""
        coef = parameters[:, 1:] / self.scales
        return np.column_stack([parameters[:, 0] - coef @ self.centres, coef])

    def to_working(self, coefficients: Floats) -> Floats:
        coef = coefficients[:, 1:]
        return np.column_stack([coefficients[:, 0] + coef @ self.centres, coef * self.scales])

    def named(self, chosen: Flags) -> tuple[list[str], tuple[str, ...]]:
        """The names of the chosen parameters' terms, and of the columns that they come from."""
        terms = np.flatnonzero(chosen[1:])
        return [self.names[t] for t in terms], tuple(dict.fromkeys(self.columns[t] for t in terms))
