"""A lock-free queue by which threads share tasks of a few microseconds without leaving compiled code.

The queue is an array of integers. The leader thread posts a job and takes its tasks from the front; helper
threads take them from the back. The leader waits only for tasks that have been taken, so a helper that is
late or absent costs nothing but its share of the work.
"""

import sys
from typing import Any

from llvmlite import ir
from numba import types

from glassfit.runtime.arrays import Ints
from glassfit.runtime.jit.compile import inline
from glassfit.runtime.jit.vector import address, call_llvm, has_feature, instruction

# A cache line each, so that a thread polling one integer does not slow writes to another.
_UNCLAIMED, _UNFINISHED, _IS_OPEN = 0, 8, 16
QUEUE_SIZE = 24
_SPINS_BEFORE_YIELDING = 1000


@instruction
def fetch_add(typing: Any, array: Any, at: Any, amount: Any) -> Any:
    """Add to an integer that other threads use too, and return what it held."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = address(context, builder, signature, arguments)
        return builder.atomic_rmw("add", pointer, arguments[2], "acq_rel")

    return types.int64(array, at, types.int64), generate


@instruction
def compare_and_set(typing: Any, array: Any, at: Any, old: Any, new: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = address(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(pointer, *arguments[2:], "acq_rel", "acquire"), 1)

    return types.boolean(array, at, types.int64, types.int64), generate


@instruction
def read_shared(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(address(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, at), generate


@instruction
def _pause(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if has_feature(context, "sse2"):
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), generate


@instruction
def _yield_thread(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_llvm(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", ir.IntType(32))

    return types.void(), generate


@instruction
def clock(typing: Any) -> Any:
    """The processor's cycle counter, for profiles; zero where programs cannot read it cheaply."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if has_feature(context, "sse2"):
            return call_llvm(builder, "llvm.readcyclecounter", ir.IntType(64))
        return ir.IntType(64)(0)

    return types.int64(), generate


def set_open(queue: Ints, is_open: bool) -> None:
    """Helpers keep polling while the queue is open, and return soon after it closes."""
    queue[_IS_OPEN] = is_open


@inline
def post(queue: Ints, n_tasks: int) -> None:
    """Offer tasks 0 to `n_tasks`. Whatever describes the job must be written first."""
    fetch_add(queue, _UNFINISHED, n_tasks)
    fetch_add(queue, _UNCLAIMED, n_tasks - queue[_UNCLAIMED])


@inline
def wait(tries: int) -> None:
    """Between two looks at what another thread must write."""
    if tries < _SPINS_BEFORE_YIELDING:
        _pause()
    else:
        _yield_thread()


@inline
def next_task(queue: Ints, leader: bool, idle_spins: int) -> int:
    """Wait for a task. The leader gets -1 once all are finished, and a helper once the queue is
    closed and it has polled `idle_spins` times."""
    tries = 0
    while True:
        claims = read_shared(queue, _UNCLAIMED)
        front, back = claims >> 32, claims & 0xFFFFFFFF
        if front < back:
            if compare_and_set(queue, _UNCLAIMED, claims, claims + (1 << 32) if leader else claims - 1):
                return int(front if leader else back - 1)
        elif (
            read_shared(queue, _UNFINISHED) == 0
            if leader
            else tries >= idle_spins and not read_shared(queue, _IS_OPEN)
        ):
            return -1
        tries += 1
        wait(tries)


@inline
def finish_task(queue: Ints) -> None:
    fetch_add(queue, _UNFINISHED, -1)
