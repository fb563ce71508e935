"""A team: threads that share out tasks of a few microseconds without leaving compiled code.

The leader posts a job on a board, an array of integers, and works through its tasks from the
front; helpers take them from the back. The leader waits only for tasks that have been taken, so
a helper that is late or absent costs nothing but its share.
"""

import sys
from typing import Any

from llvmlite import ir
from numba import types

from glassfit.runtime.arrays import Ints
from glassfit.runtime.jit.compile import inline
from glassfit.runtime.jit.vector import address, call_llvm, instruction

# A cache line each, so that a thread watching one word does not slow writes to another.
_UNCLAIMED, _UNFINISHED, _IN_SESSION = 0, 8, 16
BOARD_SIZE = 24
_SPINS_BEFORE_YIELDING = 1000


@instruction
def fetch_add(typing: Any, array: Any, at: Any, amount: Any) -> Any:
    """Add to an integer that other threads use too, and return what it held."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = address(context, builder, signature, arguments)
        return builder.atomic_rmw("add", pointer, arguments[2], "acq_rel")

    return types.int64(array, at, types.int64), generate


@instruction
def _replace(typing: Any, array: Any, at: Any, old: Any, new: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = address(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(pointer, *arguments[2:], "acq_rel", "acquire"), 1)

    return types.boolean(array, at, types.int64, types.int64), generate


@instruction
def _read(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(address(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, at), generate


@instruction
def _relax(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if "+sse2" in context.codegen().magic_tuple()[2]:
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), generate


@instruction
def _give_way(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_llvm(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", ir.IntType(32))

    return types.void(), generate


@instruction
def clock(typing: Any) -> Any:
    """The processor's tick counter, for profiles; zero where programs cannot read it cheaply."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if "+sse2" in context.codegen().magic_tuple()[2]:
            return call_llvm(builder, "llvm.readcyclecounter", ir.IntType(64))
        return ir.IntType(64)(0)

    return types.int64(), generate


def set_in_session(board: Ints, in_session: bool) -> None:
    """Helpers stay while the team is in session, and leave soon after."""
    board[_IN_SESSION] = in_session


@inline
def post(board: Ints, n_tasks: int) -> None:
    """Offer tasks 0 to `n_tasks`. Whatever describes the job must be written first."""
    fetch_add(board, _UNFINISHED, n_tasks)
    fetch_add(board, _UNCLAIMED, n_tasks - board[_UNCLAIMED])


@inline
def next_task(board: Ints, leader: bool, linger: int) -> int:
    """Wait for a task. The leader gets -1 once all are finished, and a helper once the session has
    been over for `linger` tries."""
    tries = 0
    while True:
        word = _read(board, _UNCLAIMED)
        front, back = word >> 32, word & 0xFFFFFFFF
        if front < back:
            if _replace(board, _UNCLAIMED, word, word + (1 << 32) if leader else word - 1):
                return int(front if leader else back - 1)
        elif _read(board, _UNFINISHED) == 0 if leader else tries >= linger and not _read(board, _IN_SESSION):
            return -1
        tries += 1
        if tries < _SPINS_BEFORE_YIELDING:
            _relax()
        else:
            _give_way()


@inline
def finish_task(board: Ints) -> None:
    fetch_add(board, _UNFINISHED, -1)
