"""Sums with no rounding at all, and so the same in any order and across any partition of the rows."""

from fractions import Fraction

import numpy as np

from glassfit.runtime.arrays import Floats, Ints, read_only
from glassfit.runtime.jit.compile import loop


@loop
def _add_by_exponent(bits: Ints, totals: Ints) -> None:
    """Add each float's mantissa, in two halves that cannot overflow, to its exponent's total."""
    for word in bits:
        exponent = (word >> 52) & 2047
        mantissa = (word & (2**52 - 1)) | (2**52 if exponent else 0)
        sign = (word >> 63) | 1
        totals[max(exponent, 1), 0] += sign * (mantissa >> 26)
        totals[max(exponent, 1), 1] += sign * (mantissa & (2**26 - 1))


def exact_sum(values: Floats) -> Fraction:
    """The sum of finite floats, as a fraction."""
    totals = np.zeros((2048, 2), np.int64)
    _add_by_exponent(read_only(np.ascontiguousarray(values, np.float64).view(np.int64)), totals)
    used = np.flatnonzero(totals[:, 0] | totals[:, 1]).tolist()
    return Fraction(sum(((int(totals[e, 0]) << 26) + int(totals[e, 1])) << e for e in used), 2**1075)


def weighted_sum(values: Floats, weight: Floats | None) -> Fraction:
    return exact_sum(values if weight is None else values * weight)


def total_weight(n_rows: int, weight: Floats | None) -> Fraction:
    return Fraction(n_rows) if weight is None else exact_sum(weight)
