"""Keep BLAS to one thread while our own pool does the sharing out.

BLAS threads spin after each call and starve the pool, and their number changes how sums round.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  (it loads a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Limit:
    """The setting belongs to the process, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: Any = None

    def forget_other_threads(self) -> None:
        self.lock = threading.Lock()


_limit = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.forget_other_threads)


def _let_go() -> None:
    """threadpoolctl ignores all other threads from a change of limit until a `with` block of its own ends."""
    with _libraries().limit():
        pass


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _limit.lock:
        if not _limit.holders:
            _limit.limiter = _libraries().limit(limits=1)
            _let_go()
        _limit.holders += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.holders -= 1
            if not _limit.holders:
                _limit.limiter.restore_original_limits()
                _let_go()
