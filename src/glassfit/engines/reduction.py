"""Sums over many pieces of work, which round the same way for any number of threads."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from glassfit.runtime.progress import stop_if_cancelled
from glassfit.runtime.threads import map_tasks

Item = TypeVar("Item")
Result = TypeVar("Result")
Merge = Callable[[Any, Any], Any]


def add(left: Any, right: Any) -> Any:
    """Add numbers, arrays or lists, and tuples of them by position. The empty tuple adds nothing."""
    if not isinstance(left, tuple):
        return left + right
    return tuple(map(add, left, right)) if left and right else left or right


def reduce_tasks(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    merge: Callable[[Result, Result], Result],
    n_threads: int,
) -> Result:
    """`reduce(merge, map(function, items))` on threads, for one item or more.

    A result is merged as soon as its turn comes, since each may be a large matrix.
    """
    waiting: dict[int, Result] = {}
    lock, turn = threading.Lock(), 1

    def work(index: int) -> None:
        nonlocal turn
        stop_if_cancelled()
        result = function(items[index])
        with lock:
            waiting[index] = result
            while 0 in waiting and turn in waiting:
                waiting[0] = merge(waiting[0], waiting.pop(turn))
                turn += 1

    map_tasks(work, range(len(items)), n_threads)
    return waiting[0]
