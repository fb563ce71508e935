"""What a process inherits: a limit on threads from its environment, and after a fork, threads that are gone.

`import glassfit` imports this file at once, so it must stay light.
"""

# These two refuse to be imported once the main thread has ended, and a thread that outlives it may be the
# first to use an estimator.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
import os
import sys
from pathlib import Path

from glassfit.runtime.errors import InputError


def _thread_limit() -> int:
    """OpenMP's value may list a number for each level of nesting. Anything but a positive number is unset."""
    values = (
        os.environ.get(name, "").split(",")[0].strip() for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
    )
    return min((int(value) for value in values if value.isdecimal() and int(value)), default=sys.maxsize)


# Read now, as OpenMP does. A local Dask cluster later sets OMP_NUM_THREADS=1 here, for its workers' sake.
THREAD_LIMIT = _thread_limit()

_polars_was_running = _polars_is_lost = False


def _note_polars_threads() -> None:
    """Polars starts its threads at its first query. Only Linux lists them; elsewhere assume that it has."""
    global _polars_was_running
    pools = (f"{os.environ.get('POLARS_THREAD_NAME', 'polars')}-0\n"[:15], "async-executor", "tokio-")
    _polars_was_running = "polars" in sys.modules
    if _polars_was_running and (names := list(map(_name_of, Path("/proc/self/task").glob("*")))):
        _polars_was_running = any(name.startswith(pools) for name in names)


def _name_of(thread: Path) -> str:
    try:
        return (thread / "comm").read_text(errors="replace")
    except OSError:  # it has just ended
        return ""


def _lose_polars_threads() -> None:
    global _polars_is_lost
    _polars_is_lost |= _polars_was_running


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_polars_threads, after_in_child=_lose_polars_threads)


def polars_has_threads() -> bool:
    """False in a forked child in which Polars can make and read columns, but can run no query."""
    return not _polars_is_lost


def require_polars_threads(what: str) -> None:
    """Refuse `what`, the subject of a sentence, where Polars would wait for ever for its parent's threads."""
    if _polars_is_lost:
        raise InputError(
            f"{what} needs Polars' threads, which were lost when this process was forked from one that had "
            f"used them. Start processes with multiprocessing's 'spawn' or 'forkserver' method. In a web "
            f"server, turn off preloading, or do no more than gf.load before the fork."
        )
