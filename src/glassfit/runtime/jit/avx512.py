"""Instructions that have no quick equivalent without AVX-512. Use them only under `if has_avx512():`.

That test is decided when a loop is compiled. Its other branch must give the same bits.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from glassfit.runtime.jit.shuffles import shuffled
from glassfit.runtime.jit.vector import Lanes, call_llvm, has_feature, instruction

_FEATURE = "avx512vbmi2"  # Ice Lake, Zen 4 and later, which do not slow their clocks for it


@instruction
def has_avx512(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.IntType(1)(has_feature(context, _FEATURE))

    return types.boolean(), generate


def _where_present(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Elsewhere the branch is never taken, and need only compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = context.get_value_type(signature.return_type)
        return (
            builder.bitcast(emit(builder, *arguments), result)
            if has_feature(context, _FEATURE)
            else result(None)
        )

    return generate


@instruction
def true_lanes(typing: Any, mask: Any) -> Any:
    """The numbers of the true lanes among 64, and then any others."""

    def emit(builder: Any, mask: Any) -> Any:
        numbers = ir.Constant(ir.VectorType(ir.IntType(8), 64), list(range(64)))
        return call_llvm(builder, "llvm.x86.avx512.mask.compress.v64i8", numbers.type, numbers, numbers, mask)

    return Lanes(types.uint8, 64)(mask), _where_present(emit)


def _parts(builder: Any, vector: Any, size: int) -> list[Any]:
    return [
        shuffled(builder, vector, vector, range(at, at + size)) for at in range(0, vector.type.count, size)
    ]


def _as_integers(builder: Any, vector: Any, bits: int, n_bits: int) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(bits), n_bits // bits))


@instruction
def permute(typing: Any, table: Any, indices: Any) -> Any:
    """`table[index % 32]` for 32 lanes of int32, from a table of 32 float32."""

    def emit(builder: Any, table: Any, indices: Any) -> Any:
        low, high = _parts(builder, table, 16)
        name = "llvm.x86.avx512.vpermi2var.ps.512"
        found = [call_llvm(builder, name, low.type, low, half, high) for half in _parts(builder, indices, 16)]
        return shuffled(builder, found[0], found[1], range(32))

    return table(table, indices), _where_present(emit)


@instruction
def look_up_floats(typing: Any, table: Any, indices: Any) -> Any:
    """`table[index]` for 64 byte indices, from a table of 64 or 128 float64.

    Only bytes can be looked up in so large a table. So it is halved three times, into a table of each entry's
    first byte, one of its second, and so on. The compiler does that once, ahead of a loop over the indices.
    """
    n = table.count

    def look_up(builder: Any, entries: Any, wanted: Any, bits: int) -> Any:
        if bits == 8:
            first, *second = _parts(builder, entries, 64)
            name = f"llvm.x86.avx512.{'vpermi2var' if second else 'permvar'}.qi.512"
            return call_llvm(builder, name, first.type, first, wanted, *second)
        halves = _as_integers(builder, entries, bits // 2, bits * n)
        low, high = (
            look_up(builder, shuffled(builder, halves, halves, range(at, 2 * n, 2)), wanted, bits // 2)
            for at in range(2)
        )
        return _as_integers(
            builder,
            shuffled(builder, low, high, (at // 2 + at % 2 * 64 for at in range(128))),
            bits,
            bits * 64,
        )

    return Lanes(table.dtype, 64)(table, indices), _where_present(lambda *given: look_up(*given, bits=64))  # type: ignore[misc]
