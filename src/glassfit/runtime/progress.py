"""Progress, deadlines and cancelling: how a caller follows and stops a long fit.

All three follow the work onto the pool's threads, so engines need no parameters for them.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

Watcher = Callable[[str, int, int], None]
Value = TypeVar("Value")

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=float("inf"))
_cancellers: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancellers", default=())


class Cancelled(BaseException):
    """Ends a pool thread's task once another task has failed or the user has pressed Ctrl-C."""


def report(activity: str, done: int, total: int) -> None:
    """Tell the watcher, if any, how far the work is. Call it between the steps of a long fit."""
    stop_if_cancelled()
    if watcher := _watcher.get():
        watcher(activity, done, total)


def stop_if_cancelled() -> None:
    for event in _cancellers.get():
        if event.is_set():
            raise Cancelled


def out_of_time() -> bool:
    """Whether an iterative fit should keep what it has and stop."""
    return time_left() < 0


def time_left() -> float:
    """Seconds until the deadline; infinite without one."""
    return _deadline.get() - time.monotonic()


def watching(watcher: Watcher | None) -> AbstractContextManager[None]:
    """Send the reports made inside the block to `watcher`; `None` silences them."""
    return setting(_watcher, watcher)


def time_limit(seconds: float | None) -> AbstractContextManager[None]:
    """Tighten the deadline inside the block; `None` lifts it."""
    return setting(
        _deadline, float("inf") if seconds is None else min(_deadline.get(), time.monotonic() + seconds)
    )


def cancelled_by(event: threading.Event) -> AbstractContextManager[None]:
    return setting(_cancellers, (*_cancellers.get(), event))


@contextmanager
def setting(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Give a context variable a value inside the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
