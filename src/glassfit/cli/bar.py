"""The progress bar. It also says when Numba is compiling, which is most of a first run."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from glassfit.runtime.jit.compile import watching_compiles
from glassfit.runtime.progress import watching

COMPILING = "Compiling for this machine (only the first time)"


class Bar:
    """Drawn on a terminal only. Elsewhere it prints one line if Numba compiles, and nothing else."""

    def __init__(self, console: Console, escape: Callable[[str], str]) -> None:
        self._console, self._escape = console, escape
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
        self._compiling = 0  # Numba compiles under a lock, so this is the depth of nested compiles
        self._n_started = 0

    @contextlib.contextmanager
    def shown(self) -> Iterator[Self]:
        drawn = self._progress if self._console.is_interactive else contextlib.nullcontext()
        with drawn, watching(self._advance), watching_compiles(self._count_compiles):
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
        self._activity = self._escape(activity[:1].upper() + activity[1:])
        # Rich stops the clock and the spinner of a task that is complete.
        completed = min(done, total - 1e-6)
        self._progress.update(self._task, completed=completed, total=total, count=f"{done:,}/{total:,}")
        self._describe()

    def _describe(self) -> None:
        compiling = f"{COMPILING}: function {self._n_started}"
        self._progress.update(self._task, description=compiling if self._compiling else self._activity)

    def _count_compiles(self, change: int) -> None:
        if not self._n_started and not self._console.is_interactive:
            self._console.print(f"{COMPILING}...")
        self._n_started += change > 0
        self._compiling += change
        self._describe()
