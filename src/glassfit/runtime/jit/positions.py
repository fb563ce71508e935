"""Listing the lanes in which a comparison holds."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import registry
from numba.extending import overload

from glassfit.runtime.arrays import Int32s
from glassfit.runtime.jit.shuffles import part
from glassfit.runtime.jit.vector import (
    Lanes,
    Vector,
    call_llvm,
    convert,
    count_true,
    has_feature,
    instruction,
    lowest_bit,
    mask_bits,
    put,
    store,
)


def write_positions(mask: Vector, first: int, out: Int32s, at: int) -> None:
    """Write `first` plus the number of each true lane of 64, from `at`. It may overwrite up to 64 places."""
    found = first + np.flatnonzero(mask)
    out[at : at + len(found)] = found


@instruction
def _compressed(typing: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = ir.Constant(ir.VectorType(ir.IntType(8), 64), list(range(64)))
        name = "llvm.x86.avx512.mask.compress.v64i8"
        return call_llvm(builder, name, numbers.type, numbers, numbers, arguments[0])

    return Lanes(types.uint8, 64)(mask), generate


@overload(write_positions, jit_options={"forceinline": True, "_nrt": False})  # type: ignore[untyped-decorator]
def _write_in_a_loop(mask: Any, first: Any, out: Any, at: Any) -> Any:
    def at_once(mask: Any, first: Any, out: Any, at: Any) -> None:
        lanes = _compressed(mask)
        store(out, at, convert(part(lanes, 0, 16), np.int32) + first)
        if count_true(mask) > 16:
            store(out, at, convert(lanes, np.int32) + first)

    def bit_by_bit(mask: Any, first: Any, out: Any, at: Any) -> None:
        bits = mask_bits(mask)
        while True:  # four at a time, needed or not, so that the branch is predictable
            for k in range(4):
                put(out, at + k, first + lowest_bit(bits))
                bits &= bits - 1
            at += 4
            if not bits:
                break

    return at_once if has_feature(registry.cpu_target.target_context, "avx512vbmi2") else bit_by_bit
