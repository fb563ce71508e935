"""Keep BLAS to one thread while our own pool does the sharing out.

BLAS threads spin after each call and starve the pool, and their number changes how sums round. The limit of
MKL and of OpenMP builds belongs to the thread that sets it; that of any other BLAS, to the whole process.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

Result = TypeVar("Result")


def _is_per_thread(library: Any) -> bool:
    """Microsoft's OpenMP has one limit for the process."""
    has_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return bool(library.internal_api == "mkl" or (has_openmp and sys.platform != "win32"))


@cache
def _libraries() -> tuple[Any, list[Any]]:
    """A controller of those with one limit for the process, and a list of the others."""
    import scipy.linalg  # noqa: F401  (it loads a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    shared = [library.filepath for library in blas.lib_controllers if not _is_per_thread(library)]
    return blas.select(filepath=shared), list(filter(_is_per_thread, blas.lib_controllers))


class _ProcessLimit:
    """The first caller in sets it, and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: Any = None

    def forget_other_threads(self) -> None:
        self.lock = threading.Lock()


_limit = _ProcessLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.forget_other_threads)


def _give_up_control() -> None:
    """threadpoolctl ignores all other threads from a change of limit until a `with` block of its own ends."""
    with _libraries()[0].limit():
        pass


@contextmanager
def _limiting_this_thread() -> Iterator[None]:
    before = [(library, library.num_threads) for library in _libraries()[1]]
    try:
        for library, _ in before:
            library.set_num_threads(1)
        yield
    finally:
        for library, n_threads in before:
            library.set_num_threads(n_threads)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit holds in this thread and in the tasks that it gives to the pool."""
    with _limit.lock:
        if not _limit.holders:
            _limit.limiter = _libraries()[0].limit(limits=1)
            _give_up_control()
        _limit.holders += 1
    try:
        with _limiting_this_thread():
            yield
    finally:
        with _limit.lock:
            _limit.holders -= 1
            if not _limit.holders:
                _limit.limiter.restore_original_limits()
                _give_up_control()


def within_blas_limit(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function on a pool thread, which must set a per-thread limit for itself."""
    if not _limit.holders:
        return function(*arguments)
    with _limiting_this_thread():
        return function(*arguments)
