"""The vector operations that tiles need in both precisions, so that each loop is written once."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from glassfit.runtime.jit.elementary import exp
from glassfit.runtime.jit.vector import Lanes, call_llvm, instruction, load_lanes, multiply_add, reinterpret

# Eight AVX2 registers: enough independent sums to keep both multiply-add units busy.
STRIP_BYTES = 256

_ROUNDER = np.float32(1.5 * 2.0**23)
_LOG2_E = np.float32(1 / math.log(2.0))
_FLOOR = np.float32(60.0)  # e^-60 times a coefficient is still a normal float32, and so still quick
_EXP2_SERIES = tuple(np.float32(math.log(2.0) ** power / math.factorial(power)) for power in range(6, -1, -1))


@instruction
def load_strip(typing: Any, array: Any, at: Any) -> Any:
    """`STRIP_BYTES` of an array from position `at`: 64 float32 or 32 float64."""
    return Lanes(array.dtype, 8 * STRIP_BYTES // array.dtype.bitwidth)(array, at), load_lanes


@instruction
def magnitude(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.fabs.v{vector.count}f{vector.dtype.bitwidth}"
        return call_llvm(builder, name, arguments[0].type, arguments[0])

    return vector(vector), generate


def decay(x: float) -> float:
    """e^-x for x >= 0, in the precision of x."""
    return math.exp(-x)


@overload(decay, jit_options={"forceinline": True, "_nrt": False, "error_model": "numpy"})  # type: ignore[untyped-decorator]
def _decay_in_a_loop(x: Any) -> Any:
    def double(x: Any) -> Any:
        value = exp(-x)
        return 0.0 if x > 700.0 else value

    def single(x: Any) -> Any:
        x = x if x < _FLOOR else _FLOOR
        shifted = multiply_add(x, -_LOG2_E, _ROUNDER)
        fraction = multiply_add(x, -_LOG2_E, _ROUNDER - shifted)
        series = _EXP2_SERIES[0]
        for coefficient in _EXP2_SERIES[1:]:
            series = multiply_add(series, fraction, coefficient)
        bits = reinterpret(series, np.int32) + (reinterpret(shifted, np.int32) << 23)
        return reinterpret(np.int32(bits), np.float32)

    return single if x == types.float32 else double


@instruction
def largest(typing: Any, vector: Any) -> Any:
    """The largest lane of a vector that holds no NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.v{vector.count}f{vector.dtype.bitwidth}"
        call = call_llvm(builder, name, arguments[0].type.element, arguments[0])
        call.fastmath.add("nnan")
        return call

    return vector.dtype(vector), generate
