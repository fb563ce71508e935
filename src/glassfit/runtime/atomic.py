"""Writing a file so that a kill or a full disk leaves the previous one as it was."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from glassfit.runtime.errors import InputError

FilePath = str | os.PathLike[str]


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A file is given by its path, not by a {type(path).__name__}.")
    return Path(path).expanduser()


def check_output(path: FilePath, reads: Iterable[FilePath | None] = ()) -> None:
    """Refuse, before any long work, a path that cannot be written or that is one of the files read."""
    target = _resolved(path)
    try:
        fault = _obstacle(target)
        if target.is_file() and any(_same_file(target, read) for read in reads if read is not None):
            fault = "it is also read as input. Choose another name"
    except OSError as error:
        fault = error.strerror
    if fault:
        raise InputError(f"Cannot write {os.fspath(path)!r}: {fault}.")


def _resolved(path: FilePath) -> Path:
    """A link to a file is written through; a pipe or a device keeps the name that opens it."""
    given = as_path(path)
    return given if os.path.exists(given) and not given.is_file() else Path(os.path.realpath(given))  # noqa: PTH110


def _obstacle(target: Path) -> str | None:
    if target.is_dir():
        return "it is a folder"
    if not target.parent.is_dir():
        return f"there is no folder {str(target.parent)!r}"
    if target.exists() and not os.access(target, os.W_OK):
        return "it is read-only"
    if (target.is_file() or not target.exists()) and not os.access(target.parent, os.W_OK):
        return "its folder is read-only"
    return None


def _same_file(target: Path, read: FilePath) -> bool:
    try:
        other = os.fstat(sys.stdin.fileno()) if read == "-" else Path(read).expanduser().stat()
    except (OSError, ValueError):
        return False
    return os.path.samestat(target.stat(), other)


@contextlib.contextmanager
def atomic_file(path: FilePath) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` only once the block has ended and the data is on disk."""
    check_output(path)
    target = _resolved(path)
    try:
        is_stream = target.exists() and not target.is_file()
        with target.open("wb") if is_stream else _replacing(target) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        kept = " The previous file is unchanged." if target.is_file() else ""
        raise InputError(f"Cannot write {os.fspath(path)!r}: {error.strerror or error}.{kept}") from error


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: FilePath, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def write_text(path: FilePath, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))
