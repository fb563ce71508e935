"""The one thread pool. Loops release the GIL, so plain threads run them in parallel.

Handing a task to another thread costs 15 to 100 microseconds: split only larger work.
"""

import contextvars
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from glassfit.runtime import progress
from glassfit.runtime.blas import within_blas_limit
from glassfit.runtime.processes import THREAD_LIMIT

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 256


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="glassfit")


if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


@cache
def _cores() -> int:
    import joblib  # it allows for container quotas and affinity

    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """Threads for an `n_jobs` in scikit-learn's sense: `None` is one, -1 all cores, -2 all but one.

    A count of cores is held to the environment's limit, which joblib sets in its worker processes.
    """
    if n_jobs is None:
        return 1
    return int(min(MAX_THREADS, n_jobs if n_jobs > 0 else max(1, min(THREAD_LIMIT, _cores() + 1 + n_jobs))))


def start(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Begin one call on the pool, in the caller's context. It may never begin: see `map_tasks`."""
    try:
        return _pool().submit(contextvars.copy_context().run, within_blas_limit, function, *arguments)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return Future()  # Python closes every pool when the main thread ends; the caller works alone


def map_tasks(function: Callable[[Item], Result], items: Sequence[Item], n_threads: int) -> list[Result]:
    """`[function(item) for item in items]` on up to `n_threads` threads, the caller's among them.

    The caller never waits for a thread that has not begun, so calls may nest.
    """
    if n_threads == 1 or len(items) <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    unclaimed = iter(range(len(items)))
    failed = threading.Event()
    errors: list[BaseException] = []

    def work() -> None:
        try:
            for index in unclaimed:
                progress.stop_if_cancelled()
                results[index] = function(items[index])
        except BaseException as error:
            errors.append(error)
            failed.set()

    with progress.cancelled_by(failed):
        helpers = [start(work) for _ in range(min(n_threads, len(items)) - 1)]
        try:
            work()
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        finally:
            failed.set()  # Ctrl-C may arrive while waiting
    if errors:
        raise errors[0]
    return results


def map_blocks(function: Callable[[int, int], Result], n: int, block: int, n_threads: int) -> list[Result]:
    """`function(start, stop)` for each block of `range(n)`, with the results in order.

    The blocks do not depend on `n_threads`, so neither does a sum of the results.
    """
    if n <= block:
        return [function(0, n)]
    return map_tasks(lambda first: function(first, min(first + block, n)), range(0, n, block), n_threads)
