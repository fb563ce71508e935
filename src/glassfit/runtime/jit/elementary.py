"""`exp` and `log` as polynomials, because the C library's stop a loop from vectorising.

Both are good to a few units in the last place, and call nothing that differs between systems.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from glassfit.runtime.jit.compile import inline
from glassfit.runtime.jit.vector import call_llvm, instruction, multiply_add, reinterpret

# Adding this to a number below 2^51 rounds it to an integer, which the sum's low bits then hold.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))

_LOG2_HIGH = 0.6931471803691238  # its low bits are zero, so that its multiples are exact
_LOG2_LOW = 1.9082149292705877e-10
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_HALF_ROOT_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@instruction
def _polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Highest power first. Even and odd powers are two chains, which halves the wait for the result."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def step(total: Any, factor: Any, term: Any) -> Any:
            return call_llvm(builder, "llvm.fmuladd.f64", total.type, total, factor, term)

        terms = [builder.extract_value(arguments[1], k) for k in range(len(coefficients))]
        square = builder.fmul(arguments[0], arguments[0])
        odd, even = (reduce(lambda total, term: step(total, square, term), terms[k::2]) for k in range(2))
        return step(odd, arguments[0], even)

    assert len(coefficients) % 2 == 0
    return x(x, coefficients), generate


@inline
def exp(x: float) -> float:
    """e^x = 2^k e^r with |r| <= log(2) / 2. The argument is held within 700 of zero."""
    x = -700.0 if x < -700.0 else x
    x = 700.0 if x > 700.0 else x
    shifted = multiply_add(x, 1 / math.log(2.0), ROUNDER)
    k = shifted - ROUNDER
    r = multiply_add(k, -_LOG2_LOW, multiply_add(k, -_LOG2_HIGH, x))
    series: float = _polynomial(r, _EXP_SERIES)
    power: float = reinterpret((reinterpret(shifted, np.int64) + 1023) << 52, np.float64)
    return series * power


@inline
def log(x: float) -> float:
    """log x = k log 2 + 2 atanh((m - 1) / (m + 1)), with x = 2^k m. For positive, normal x."""
    bits = reinterpret(x, np.int64)
    exponent = (bits - _HALF_ROOT_BITS) >> 52
    m = reinterpret(bits - (exponent << 52), np.float64)
    k = reinterpret(exponent + ROUNDER_BITS, np.float64) - ROUNDER
    ratio = (m - 1.0) / (m + 1.0)
    series = _polynomial(ratio * ratio, _ATANH_SERIES)
    result: float = multiply_add(k, _LOG2_HIGH, multiply_add(series, ratio, k * _LOG2_LOW))
    return result
