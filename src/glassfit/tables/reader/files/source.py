"""A file or standard input, opened so that it can be read twice. Its first bytes tell its format."""

import contextlib
import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from glassfit.runtime.atomic import FilePath, as_path
from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import keyword
from glassfit.tables.names import near_miss

UNICODE_ENCODINGS = ["utf_8", "utf_16"]
LEGACY_ENCODINGS = ["cp1252", "cp949", "cp932"]
_ENCODING_SAMPLE = 2**23
_PACKED = {b"BZh91AY": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "Zstandard", b"7z\xbc\xaf": "7-Zip"}


@dataclass(frozen=True)
class InputFile:
    """`name` is quoted for a message. A `folder` of Parquet files has no bytes of its own."""

    name: str
    file: IO[bytes]
    kind: Literal["text", "gzip", "parquet", "workbook"]
    n_bytes: int
    folder: Path | None = None

    def stream(self) -> Any:
        """The unpacked bytes, from the start."""
        self.file.seek(0)
        return gzip.GzipFile(fileobj=self.file, mode="rb") if self.kind == "gzip" else self.file

    def find_encoding(self, legacy: list[str]) -> str:
        import charset_normalizer

        with self._decoding_errors("text"):
            sample = self.stream().read(_ENCODING_SAMPLE)
        if len(sample) == _ENCODING_SAMPLE:
            sample = sample.rpartition(b"\n")[0]  # whole characters only
        allowed = [*UNICODE_ENCODINGS, *legacy]
        matches = charset_normalizer.from_bytes(
            sample, steps=1, chunk_size=2**14, threshold=1e9, cp_isolation=allowed, preemptive_behaviour=False
        )
        if not matches:
            remedy = f"If it is text, pass {keyword('encoding')}."
            raise InputError(f"{self.name} is not a table in a known format or encoding. {remedy}")
        return min(matches, key=_plausibility).encoding

    @contextlib.contextmanager
    def text(self, encoding: str) -> Iterator[io.TextIOWrapper]:
        """The text from the start, with every kind of line end as `\\n`."""
        text = io.TextIOWrapper(self.stream(), encoding)
        try:
            with self._decoding_errors(encoding):
                yield text
        finally:
            if not text.closed:
                text.detach()

    @contextlib.contextmanager
    def utf8(self, encoding: str, as_it_is: bool) -> Iterator[IO[bytes]]:
        """The same in UTF-8. `as_it_is` spares the copying for a file that needs no change."""
        with self.text(encoding) as text:
            yield self.stream() if as_it_is else io.BufferedReader(_Utf8Stream(text))

    @contextlib.contextmanager
    def _decoding_errors(self, encoding: str) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            near = ""
            if isinstance(error, UnicodeDecodeError):
                near = f" near {error.object[max(0, error.start - 20) : error.end + 10]!r}"
            remedy = f"Pass its encoding, such as {keyword('encoding', 'cp1252')}."
            raise InputError(f"{self.name} is not {encoding} text{near}. {remedy}") from error
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{self.name} is a damaged or incomplete gzip file: {error}.") from error

    @contextlib.contextmanager
    def parser_errors(self, diagnosis: str) -> Iterator[None]:
        """Turn a parser's failure into an `InputError`. Those in Rust may panic, which is no `Exception`."""
        try:
            yield
        except (InputError, KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:
            cause = f"{error}\n".splitlines()[0][:100]
            raise InputError(f"{self.name} is {diagnosis} ({cause}).") from error


class _Utf8Stream(io.RawIOBase):
    def __init__(self, text: IO[str]) -> None:
        self._text, self._waiting = text, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._waiting = self._waiting or memoryview(self._text.read(2**20).encode())
        content, self._waiting = self._waiting[: len(buffer)], self._waiting[len(buffer) :]
        buffer[: len(content)] = content
        return len(content)


@contextlib.contextmanager
def open_source(path: FilePath) -> Iterator[InputFile]:
    location = as_path(path)
    piped = os.fspath(path) == "-"
    name = "Standard input" if piped else repr(os.fspath(path))
    if not piped and os.path.isdir(location):  # noqa: PTH112 (Path.is_dir raises for a name too long)
        yield InputFile(name, io.BytesIO(), "parquet", 0, location)
        return
    with contextlib.ExitStack() as stack:
        try:
            file: IO[bytes] = sys.stdin.buffer if piped else stack.enter_context(location.open("rb"))
            if piped or not file.seekable():
                shutil.copyfileobj(file, file := stack.enter_context(tempfile.TemporaryFile()))
            n_bytes = file.seek(0, os.SEEK_END)
            file.seek(0)
            start = file.read(64)
        except (OSError, ValueError) as error:
            raise InputError(_unopened(location, name, error)) from error
        yield InputFile(name, file, _kind(start, name), n_bytes)


def _unopened(path: Path, name: str, error: Exception) -> str:
    if not isinstance(error, FileNotFoundError):
        return f"Cannot read {name}: {getattr(error, 'strerror', error)}."
    hint = ""
    with contextlib.suppress(OSError):
        alike = [other.name for other in path.parent.iterdir() if other.suffix == path.suffix]
        hint = near_miss(path.name, alike)
    return f"There is no file {name}.{hint}"


def _kind(start: bytes, name: str) -> Literal["text", "gzip", "parquet", "workbook"]:
    if not start:
        raise InputError(f"{name} is empty.")
    for signature, packer in _PACKED.items():
        if start.startswith(signature):
            raise InputError(f"{name} is packed with {packer}. Unpack it first; only gzip is read directly.")
    if start.startswith(b"\x1f\x8b"):
        return "gzip"
    if start.startswith(b"PAR1") and not start[4:5].decode("latin-1").isprintable():
        return "parquet"
    if start.startswith(b"PK\x03\x04") and b"manifest.json" in start:
        raise InputError(f"{name} is a model file, not a table.")
    return "workbook" if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) else "text"


def _plausibility(match: Any) -> tuple[bool, float, bool, float, bool]:
    """Lowest first. The library's own order is for prose, and passes over valid UTF-8 full of symbols."""
    name = match.encoding
    return name not in UNICODE_ENCODINGS, match.chaos, name != "cp1252", -match.coherence, name != "cp932"
