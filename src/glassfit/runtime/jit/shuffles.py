"""Vector instructions that move lanes about."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir

from glassfit.runtime.jit.vector import Lanes, call_llvm, has_feature, instruction

_INT32 = ir.IntType(32)


def shuffled(builder: Any, first: Any, second: Any, positions: Iterable[int]) -> Any:
    """Positions count the lanes of `first`, and then those of `second`."""
    listed = list(positions)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(listed)), listed))


def _shuffle(first: Lanes, second: Lanes, positions: range) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return shuffled(builder, arguments[0], arguments[1], positions)

    return Lanes(first.dtype, len(positions))(first, second), generate


@instruction
def concatenate(typing: Any, first: Any, second: Any) -> Any:
    return _shuffle(first, second, range(2 * first.count))


@instruction
def even_lanes(typing: Any, first: Any, second: Any) -> Any:
    """Lanes 0, 2, 4 and so on of the first vector, and then of the second."""
    return _shuffle(first, second, range(0, 2 * first.count, 2))


@instruction
def odd_lanes(typing: Any, first: Any, second: Any) -> Any:
    """The same for lanes 1, 3, 5 and so on."""
    return _shuffle(first, second, range(1, 2 * first.count, 2))


@instruction
def lanes_before(typing: Any, first: Any, second: Any) -> Any:
    """For each lane of the second vector the one before it, starting with the last of the first."""
    return _shuffle(first, second, range(first.count - 1, 2 * first.count - 1))


@instruction
def part(typing: Any, vector: Any, first: Any, count: Any) -> Any:
    """`count` lanes from the `first`. Both are constants."""
    positions = range(first.literal_value, first.literal_value + count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return shuffled(builder, arguments[0], arguments[0], positions)

    return Lanes(vector.dtype, len(positions))(vector, first, count), generate


@instruction
def repeat_last(typing: Any, vector: Any, count: Any) -> Any:
    """The last `count` lanes, a constant number, again and again."""
    n = count.literal_value
    positions = [vector.count - n + at % n for at in range(vector.count)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return shuffled(builder, arguments[0], arguments[0], positions)

    return vector(vector, count), generate


@instruction
def running_sum(typing: Any, vector: Any, step: Any) -> Any:
    """Each integer lane plus every `step`-th lane before it. The step is a constant power of two."""
    n = step.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, zeros, size = arguments[0], ir.Constant(arguments[0].type, None), n
        while size < vector.count:  # the upper half of each block of 2 * size gets the lower half's total
            ends = (
                at // size * size - n + at % n if at & size else vector.count for at in range(vector.count)
            )
            sums, size = builder.add(sums, shuffled(builder, sums, zeros, ends)), 2 * size
        return sums

    return vector(vector, step), generate


@instruction
def look_up(typing: Any, table: Any, indices: Any) -> Any:
    """`table[index]` for a multiple of 64 byte indices below 16, from a table of 16 bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entries, wanted = arguments
        if not has_feature(context, "avx2"):
            out = wanted
            for index in map(_INT32, range(indices.count)):
                entry = builder.extract_element(entries, builder.extract_element(wanted, index))
                out = builder.insert_element(out, entry, index)
            return out
        n, name = (64, "avx512.pshuf.b.512") if has_feature(context, "avx512bw") else (32, "avx2.pshuf.b")
        entries = shuffled(builder, entries, entries, (at % 16 for at in range(n)))
        parts = (shuffled(builder, wanted, wanted, range(at, at + n)) for at in range(0, indices.count, n))
        found = [call_llvm(builder, f"llvm.x86.{name}", entries.type, entries, each) for each in parts]
        while len(found) > 1:
            pairs = zip(found[::2], found[1::2], strict=True)
            found = [shuffled(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
        return found[0]

    return indices(table, indices), generate
