"""How a study spends its time limit."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from glassfit.runtime import progress
from glassfit.runtime.jit.compile import watching_compiles

MORE_ROWS = 1.25  # a final fit has about this many times the rows of the fit before it
_CHECKS_SHARE = 0.2
_COMMAND_SHARE = 1 / 3  # so that a limit of a second or two still buys a model

_start_up: ContextVar[float] = ContextVar("start_up", default=0.0)


def in_a_command(start_up_seconds: float) -> AbstractContextManager[None]:
    """A study in this block also pays for its command's start, and for writing the model and the report."""
    return progress.setting(_start_up, start_up_seconds)


class TimeBudget:
    """The limit pays for cross-validation, then `n_final_fits` fits of the chosen model, and its checks."""

    def __init__(self, limit: float | None, n_final_fits: int = 1) -> None:
        self.limit, self.n_final_fits = limit or math.inf, n_final_fits
        self.compile_seconds = 0.0
        self._start_up = self._for_command = _start_up.get()
        self._for_checks = _CHECKS_SHARE * (limit or 0.0)
        self._started = time.monotonic()
        self._n_compiling, self._compiling_since = 0, 0.0

    @property
    def is_limited(self) -> bool:
        return self.limit < math.inf

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    @property
    def left(self) -> float:
        return (
            self.limit
            + self.compile_seconds
            - self.spent
            - min(self._for_command, _COMMAND_SHARE * self.limit)
        )

    @property
    def left_for_fits(self) -> float:
        return self.left - self._for_checks

    def reserve_for_checks(self, seconds: float) -> None:
        """Writing takes about half as long as the checks, since both go through the table's columns."""
        self._for_checks = max(self._for_checks, seconds)
        self._for_command = self._start_up and self._start_up + self._for_checks / 2

    def for_final_fit(self, seconds_before: float) -> float:
        """Never so little that the model would be worse than the one that was scored."""
        return max(self.left_for_fits, MORE_ROWS * seconds_before)

    def not_counting_compiles(self) -> AbstractContextManager[object]:
        """Compiling happens once on a machine and cannot be hurried, so it would only spoil the model."""

        def note(change: int) -> None:
            now = time.monotonic()
            self.compile_seconds += now - self._compiling_since if self._n_compiling else 0.0
            self._n_compiling, self._compiling_since = self._n_compiling + change, now

        return watching_compiles(note)

    @contextmanager
    def abandoning_after(self, seconds: float) -> Iterator[None]:
        """End the block at its next step after that long. Some fits have nothing to keep until they end."""
        expired = _Expiry(self, self.left - seconds)
        try:
            with progress.cancelled_by(expired):
                yield
        except progress.Cancelled:
            if not expired.is_set():
                raise


class _Expiry(threading.Event):
    """An event that is set when a budget has no more than `floor` seconds left."""

    def __init__(self, budget: TimeBudget, floor: float) -> None:
        super().__init__()
        self._budget, self._floor = budget, floor

    def is_set(self) -> bool:
        return self._budget.left < self._floor
