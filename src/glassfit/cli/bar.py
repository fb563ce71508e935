"""The progress bar. It also says when Numba is compiling, which is most of a first run."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

from numba.core import event
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from glassfit.cli.console import plain
from glassfit.runtime.progress import watching

COMPILING = "Compiling for this machine (only the first time)"


class Bar(event.Listener):  # type: ignore[misc]
    """Drawn on a terminal only. Elsewhere the compiling is one line, and the rest is silent."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._progress = Progress(
            SpinnerColumn("line"),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[count]}"),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=8,
        )
        self._task = self._progress.add_task("Working", total=None, count="")
        self._activity = "Working"
        self._compiling = 0  # Numba compiles under a lock, so only nesting moves this
        self._has_compiled = False

    @contextlib.contextmanager
    def shown(self) -> Iterator[Self]:
        drawn = self._progress if self._console.is_interactive else contextlib.nullcontext()
        with drawn, watching(self._advance), event.install_listener("numba:compile", self):
            yield self

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """Make way for other output."""
        drawn = self._progress.live.is_started
        if drawn:
            self._progress.stop()
        yield
        if drawn:
            self._progress.start()

    def _advance(self, activity: str, done: int, total: int) -> None:
        self._activity = plain(activity[:1].upper() + activity[1:])
        # Rich stops the clock and the spinner of a task that is complete.
        completed = min(done, total - 1e-6)
        self._progress.update(self._task, completed=completed, total=total, count=f"{done:,}/{total:,}")
        self._describe()

    def _describe(self) -> None:
        self._progress.update(self._task, description=COMPILING if self._compiling else self._activity)

    def on_start(self, _: Any) -> None:
        if not self._has_compiled and not self._console.is_interactive:
            self._console.print(f"{COMPILING}...")
        self._has_compiled = True
        self._compiling += 1
        self._describe()

    def on_end(self, _: Any) -> None:
        self._compiling -= 1
        self._describe()
