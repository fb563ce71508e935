"""Compiling in several processes, since Numba compiles one function at a time in each.

A process claims a function by a lock on a file, and the others load the result from the disk. One that finds
a function claimed compiles the pieces that it calls, last first, while the owner begins with the first.
A process waits only for a piece of what it has claimed, so none can wait for another in a circle.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba.core import compiler, config, errors, event, targetconfig, typed_passes

from glassfit.runtime.jit.cache import DiskCache

IS_SUPPORTED = sys.platform != "win32"
_MOST_WAITING_SECONDS = 120  # then the owner is taken to be stuck, and the function is compiled twice


class Claimed(BaseException):
    """Another process is compiling what this work needs. `Exception` would be taken for a typing error."""


class Claims(event.Listener):  # type: ignore[misc]
    """This process's part. `folder` is common to all, and `on_miss` is called for each missing loop."""

    def __init__(self, folder: str, on_miss: Callable[[], object] = lambda: None) -> None:
        self.folder, self._on_miss, self._pid = folder, on_miss, os.getpid()
        self._held: dict[str, int] = {}
        self._waits_from = 0  # with fewer claims than this, there is other work to turn to
        self._callees: list[tuple[Any, Any]] = []
        self._listing_depth = -1

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        before, DiskCache.sharing = DiskCache.sharing, self
        try:
            with event.install_listener("numba:compile", self):
                yield
        finally:
            DiskCache.sharing = before
            for name in list(self._held):
                self.release(name)

    @contextlib.contextmanager
    def unless_claimed(self) -> Iterator[None]:
        """Leave the block, rather than wait, if it needs what another process is compiling."""
        before, self._waits_from = self._waits_from, len(self._held) + 1
        try:
            with contextlib.suppress(Claimed):
                yield
        finally:
            self._waits_from = before

    def on_start(self, _: Any) -> None:
        pass

    def on_end(self, ended: Any) -> None:
        """A compile that fails gives up its claim here, and one that succeeds once it is saved."""
        if ended.data and isinstance(cache := ended.data["dispatcher"]._cache, DiskCache):
            types = tuple(ended.data["args"])
            if types not in cache.dispatcher.overloads:
                self.release(cache.name(types))

    def obtain(self, cache: DiskCache, signature: Any) -> Any:
        """What another process has compiled; or `None`, and then it is this one's to compile."""
        if os.getpid() != self._pid:  # a forked child
            return None
        if len(cache.dispatcher.typingctx.callstack) == self._listing_depth:
            self._callees.append((cache.dispatcher, signature))
            raise errors.TypingError("It is not compiled yet.")  # inference goes on to the next call
        if not cache.is_piece:
            self._on_miss()
        name = cache.name(signature)
        if not self._claim(name):
            with event.trigger_event("numba:compile"):  # so the bar and the time limit count it as compiling
                self._compile_callees(cache.dispatcher, signature)
                deadline = time.monotonic() + _MOST_WAITING_SECONDS
                while not self._claim(name) and time.monotonic() < deadline:
                    if len(self._held) < self._waits_from:
                        raise Claimed
                    time.sleep(0.02)
        if (found := cache.load(signature)) is not None:
            self.release(name)
        return found

    def release(self, name: str) -> None:
        if name in self._held:
            os.close(self._held.pop(name))

    def _claim(self, name: str) -> bool:
        """The system frees the locks of a process that dies."""
        if sys.platform != "win32" and name not in self._held:
            import fcntl

            with contextlib.suppress(OSError):  # without a lock, two may compile the same
                descriptor = os.open(Path(self.folder, f"{name}.lock"), os.O_CREAT | os.O_RDWR)
                self._held[name] = descriptor
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    self.release(name)
                    return False
        return True

    def _compile_callees(self, dispatcher: Any, signature: Any) -> None:
        """A piece takes over its caller's `fastmath`, so only that caller can compile it."""
        flags = targetconfig.ConfigStack.top_or_none()
        if dispatcher.targetoptions.get("fastmath") or (flags and flags.fastmath):
            return
        tried: list[tuple[Any, Any]] = []
        # Each one that is compiled may give the types of another's arguments.
        while callees := [each for each in self._missing_callees(dispatcher, signature) if each not in tried]:
            tried += callees
            for callee, types in reversed(callees):
                with self.unless_claimed(), contextlib.suppress(errors.NumbaError):
                    callee.compile(types)

    def _missing_callees(self, dispatcher: Any, signature: Any) -> list[tuple[Any, Any]]:
        """The calls to uncompiled functions whose arguments' types can be inferred so far."""
        contexts, outer = (dispatcher.typingctx, dispatcher.targetctx), (self._callees, self._listing_depth)
        self._callees, self._listing_depth = [], len(dispatcher.typingctx.callstack) + 1
        # Numba would remember the errors that `obtain` raises, and repeat them in a real compile.
        setting, config.DISABLE_TYPEINFER_FAIL_CACHE = config.DISABLE_TYPEINFER_FAIL_CACHE, True
        try:
            with contextlib.suppress(Exception):  # it is only a guess: the owner reports any real fault
                code = compiler.run_frontend(dispatcher.py_func)
                typed_passes.type_inference_stage(*contexts, code, signature, None, raise_errors=False)
            return list(dict.fromkeys(self._callees))
        finally:
            self._callees, self._listing_depth = outer
            config.DISABLE_TYPEINFER_FAIL_CACHE = setting
