"""Limits well above real use, so that what cannot work is refused at once and by name."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from glassfit.runtime.errors import InputError

MAX_COLUMNS = 100_000
MAX_SPARSE_COLUMNS = 2**22
MAX_CLASSES = 10_000
MAX_CELL_BYTES = 2**20
MAX_ROW_BYTES = 2**26
MAX_UNPACKED_BYTES = 2**32  # of a model file or a workbook
MAX_STATE_BYTES = 2**28  # of a model file's JSON

_SMALL_BYTES = 2**24  # asking the system would take longer than such work does


def size_text(n_bytes: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if n_bytes < 1000:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1024
    return f"{n_bytes:,.1f} TiB"


def check_columns(n_columns: int, sparse: bool = False) -> None:
    if n_columns > (limit := MAX_SPARSE_COLUMNS if sparse else MAX_COLUMNS):
        raise InputError(f"The table has {n_columns:,} columns; the limit is {limit:,}.")


def check_classes(n_classes: int) -> None:
    if n_classes > MAX_CLASSES:
        raise InputError(
            f"The target has {n_classes:,} classes; the limit is {MAX_CLASSES:,}. "
            f"If it is an amount, fit a regression."
        )


def require_memory(n_bytes: float, what: str, remedy: str = "Use fewer rows or columns.") -> None:
    """Refuse `what`, the subject of a sentence, if it needs more memory than the process can still get."""
    if n_bytes > _SMALL_BYTES and n_bytes > (free := available_memory()):
        raise InputError(
            f"{what} needs about {size_text(n_bytes)} of memory, and {size_text(free)} is free. {remedy}"
        )


@contextlib.contextmanager
def refusing_memory_errors(what: str) -> Iterator[None]:
    """Turn a failed allocation, which `require_memory` did not predict, into an `InputError`."""
    try:
        yield
    except MemoryError as error:
        cause = f" ({error})" if str(error) else ""
        raise InputError(f"{what} ran out of memory{cause}. Use fewer rows or columns.") from error


def available_memory() -> float:
    """The bytes left under the tightest of the machine's, the container's and the process's own cap.

    Only Linux tells; elsewhere the answer is infinite, and a failed allocation is the refusal.
    """
    if sys.platform != "linux":
        return float("inf")
    limits = [float("inf")]
    for measure in (_machine_free, _process_free, _container_free):
        with contextlib.suppress(OSError, KeyError, ValueError):
            limits.append(measure())
    return max(0.0, min(limits))


def _numbers(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(?m)^(\w+):?\s+(\d+)", file.read_text())}


def _machine_free() -> float:
    kilobytes = _numbers(Path("/proc/meminfo"))
    return 1024 * (kilobytes["MemAvailable"] + kilobytes["SwapFree"])


def _process_free() -> float:
    import resource

    used = _numbers(Path("/proc/self/status"))
    caps = {
        "VmSize": resource.getrlimit(resource.RLIMIT_AS)[0],
        "VmData": resource.getrlimit(resource.RLIMIT_DATA)[0],
    }
    return min(
        (cap - 1024 * used[name] for name, cap in caps.items() if cap != resource.RLIM_INFINITY),
        default=float("inf"),
    )


def _container_free(root: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> float:
    """Any control group above this process may hold the cap. Cached files count as free."""
    group = root / own.read_text().rpartition("0::/")[2].strip()
    free = float("inf")
    for folder in (group, *group.parents):
        limit = folder / "memory.max"
        if limit.is_file() and (cap := limit.read_text().strip()) != "max":
            free = min(free, int(cap) - _numbers(folder / "memory.stat")["anon"])
    return free
