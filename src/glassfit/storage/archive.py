"""The model file: a ZIP archive of a manifest, the state as JSON, and its arrays as `.npy`."""

import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from glassfit.runtime import limits, migrations
from glassfit.runtime.atomic import FilePath, as_path, atomic_file
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import require
from glassfit.runtime.version import __version__
from glassfit.storage.codec import ARRAY_KINDS, StateDecoder, StateEncoder

MANIFEST, STATE = "manifest.json", "state.json"
_FORMAT = "glassfit"
_MANIFEST_BYTES = 2**16

Members = dict[str, bytes]


def write_archive(value: Any, path: FilePath) -> None:
    members = _members(value)
    with atomic_file(path) as file:
        pack(members, file)


def saved_size(value: Any) -> int:
    """The bytes that `value` would take on disk."""
    return len(to_bytes(value))


def to_bytes(value: Any) -> bytes:
    file = io.BytesIO()
    pack(_members(value), file)
    return file.getvalue()


def _members(value: Any) -> Members:
    encoder = StateEncoder()
    state = encoder.encode(value, "the model")
    members = {STATE: json.dumps(state, allow_nan=False, separators=(",", ":")).encode()}
    for number, array in enumerate(encoder.arrays):
        file = io.BytesIO()
        npy.write_array(file, array, version=(1, 0), allow_pickle=False)
        members[f"arrays/{number}.npy"] = file.getvalue()
    _check_sizes({name: len(content) for name, content in members.items()})
    return members


def pack(members: Members, file: IO[bytes]) -> None:
    manifest = {
        "format": _FORMAT,
        "version": migrations.FORMAT_VERSION,
        "saved_by": __version__,
        "sha256": _digest(members),
    }
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in {MANIFEST: json.dumps(manifest, indent=1).encode(), **members}.items():
            # A bare ZipInfo has a fixed date, so that equal models make equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)


def _digest(members: Members) -> str:
    digest = hashlib.sha256()
    for name in sorted(members):
        digest.update(f"{name}:{len(members[name])}:".encode())
        digest.update(members[name])
    return digest.hexdigest()


def _check_sizes(sizes: dict[str, int]) -> None:
    for what, size, most in (
        ("unpacks to", sum(sizes.values()), limits.MAX_UNPACKED_BYTES),
        ("has JSON of", sizes.get(STATE, 0), limits.MAX_STATE_BYTES),
    ):
        if size > most:
            raise InputError(
                f"The model {what} {limits.size_text(size)}; the limit is {limits.size_text(most)}."
            )


def read_archive(path: FilePath, find_type: Callable[[str], type]) -> Any:
    try:
        file = as_path(path).open("rb")
    except OSError as error:
        raise InputError(f"Cannot open the model {os.fspath(path)!r}: {error.strerror}.") from error
    return read_opened(file, repr(os.fspath(path)), find_type)


def read_opened(file: IO[bytes], name: str, find_type: Callable[[str], type]) -> Any:
    try:
        with file:
            members, version = unpack(file)
        decoder = StateDecoder(lambda number: _array(members.pop(f"arrays/{number}.npy")), find_type, version)
        return decoder.decode(json.loads(members[STATE]))
    except InputError as error:
        raise InputError(f"Cannot load {name}. {error}") from error
    except (KeyboardInterrupt, SystemExit, ImportError, MemoryError):
        raise
    except BaseException as error:  # whatever bad bytes make a parser or a constructor raise; Polars panics
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:120]
        raise InputError(f"Cannot load {name}. The file is damaged ({cause}).") from error


def unpack(file: IO[bytes]) -> tuple[Members, int]:
    """The members of an intact file that this release can read, and its format's version."""
    foreign = InputError("It is not a glassfit model file.")
    start = file.read(64)
    if not zipfile.is_zipfile(file):
        raise InputError("The file is cut short or damaged.") if MANIFEST.encode() in start else foreign
    with zipfile.ZipFile(file) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist() if not entry.is_dir()}
        if sizes.pop(MANIFEST, math.inf) > _MANIFEST_BYTES:
            raise foreign
        manifest = json.loads(_read(archive, MANIFEST))
        if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
            raise foreign
        _check_version(manifest)
        _check_sizes(sizes)
        limits.require_memory(2 * sum(sizes.values()) + 20 * sizes.get(STATE, 0), "The model", "")
        members = {name: _read(archive, name) for name in sizes}
    if _digest(members) != manifest.get("sha256"):
        raise InputError("The file was altered or damaged after it was saved: its checksum does not match.")
    return members, manifest["version"]


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    entry = archive.getinfo(name)
    require(entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), "its parts are deflated")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)  # with no size given, a false one would not bound the work


def _check_version(manifest: dict[str, Any]) -> None:
    version = manifest.get("version")
    require(type(version) is int and version >= 1, "the format's version is a whole number")
    migrations.refuse_newer(manifest["version"], "It")


def _array(content: bytes) -> NDArray[Any]:
    """An aligned, native and writable copy. Its size is that of the bytes, whatever the header claims."""
    file = io.BytesIO(content)
    require(npy.read_magic(file) == (1, 0), "its arrays are in version 1.0 of the .npy format")
    shape, by_columns, dtype = npy.read_array_header_1_0(file)
    require(dtype.kind in ARRAY_KINDS, "its arrays hold numbers")
    cells = np.frombuffer(content, dtype, offset=file.tell())
    require(len(cells) == math.prod(shape) and min(shape, default=0) >= 0, "each array has its stated shape")
    if dtype.kind == "b":
        cells = cells.view(np.uint8) != 0  # a compiled loop may count on a flag being 0 or 1
    return cells.astype(dtype.newbyteorder("=")).reshape(shape, order="F" if by_columns else "C")
