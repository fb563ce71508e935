"""Vector instructions that move lanes about."""

from typing import Any

from llvmlite import ir

from glassfit.runtime.jit.vector import Lanes, instruction


def _shuffle(first: Lanes, second: Lanes, positions: list[int]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), positions)
        return builder.shuffle_vector(*arguments, mask)

    return Lanes(first.dtype, len(positions))(first, second), generate


@instruction
def concatenate(typing: Any, first: Any, second: Any) -> Any:
    return _shuffle(first, second, list(range(2 * first.count)))


@instruction
def even_lanes(typing: Any, first: Any, second: Any) -> Any:
    """Lane 0 of each of two vectors, then lane 2 of each, and so on."""
    return _shuffle(first, second, [at + k * first.count for at in range(0, first.count, 2) for k in (0, 1)])


@instruction
def odd_lanes(typing: Any, first: Any, second: Any) -> Any:
    """The same for lanes 1, 3 and so on."""
    return _shuffle(first, second, [at + k * first.count for at in range(1, first.count, 2) for k in (0, 1)])


@instruction
def lanes_before(typing: Any, first: Any, second: Any) -> Any:
    """For each lane of the second vector the one before it, starting with the last of the first."""
    return _shuffle(first, second, list(range(first.count - 1, 2 * first.count - 1)))
