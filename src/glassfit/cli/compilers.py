"""Helper processes that compile on the other cores, by running small fits ahead of the command."""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from glassfit.runtime.jit import parallel
from glassfit.runtime.threads import thread_count

_COLD = 3  # missing loops; one or two are compiled sooner than a helper starts
_MOST_HELPERS = 6  # each takes half a gigabyte, and a loop has few large pieces to share out


@contextlib.contextmanager
def compiling_ahead(families: Sequence[str] = (), n_jobs: int | None = -1) -> Iterator[None]:
    """If the block has to compile, start helpers on what a study of `families` needs, or on everything."""
    helpers: list[subprocess.Popen[bytes]] = []
    n_misses = itertools.count(1)

    def on_miss() -> None:
        if next(n_misses) == _COLD:
            with contextlib.suppress(OSError):  # the block then compiles alone
                # The block's own process often waits, so each core gets a helper.
                helpers.extend(
                    _start(folder, families) for _ in range(min(thread_count(n_jobs), _MOST_HELPERS))
                )

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if parallel.IS_SUPPORTED and isinstance(n_jobs, int) and thread_count(n_jobs) > 1:
                folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                stack.enter_context(parallel.Claims(folder, on_miss).in_force())
        try:
            yield
        finally:
            for helper in helpers:
                helper.kill()
                helper.communicate()


def _start(folder: str, families: Sequence[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, folder, *families],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
    )


def _help(folder: str, *families: str) -> None:
    """Run each fit that no helper has finished, and come back to those that had to wait for a loop."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from glassfit.cli.warmup_fits import all_fits, run_quietly, study_fits

    fits, claims = list(study_fits(families) if families else all_fits()), parallel.Claims(folder)
    marks = [Path(folder, f"{number}.done") for number in range(len(fits))]
    with claims.in_force():
        for may_wait in (False, True):
            for fit, mark in zip(fits, marks, strict=True):
                with contextlib.nullcontext() if may_wait else claims.unless_claimed():
                    if not mark.exists():
                        run_quietly(fit)
                        mark.touch()


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    _help(*sys.argv[1:])
