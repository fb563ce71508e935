"""Where compiled loops are kept: in Numba's cache folder, and in the folder that a wheel brings.

An entry is used only with the Python, Numba and sources that made it, on a processor that it was made for.
"""

import contextlib
import hashlib
import pickle
import re
import sys
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol

from numba.core import caching, compiler, config, registry, serialize
from numba.core.runtime import rtsys

PRECOMPILED = Path(__file__).with_name("precompiled")
# The level of x86-64 that has AVX2, as most processors since 2015 do.
COMMON_CPU = "x86-64-v3"
COMMON_FEATURES = (
    "+avx,+avx2,+bmi,+bmi2,+cmov,+crc32,+cx16,+cx8,+f16c,+fma,+fxsr,+lzcnt,+mmx,+movbe,+popcnt,+sahf,"
    "+sse,+sse2,+sse3,+sse4.1,+sse4.2,+ssse3,+xsave"
)

_SOURCE_ROOT = Path(__file__).parents[3]
# A loop sees only its module's globals, so imports inside functions do not count. Parsing each file with
# `ast` instead would add 0.1 s to every start.
_IMPORT = re.compile(r"\n(?:from +([\w.]+) +)?import +(\([^)]*|.*)")


Target = tuple[str, str, str]  # the system, the processor's name and its features


class Sharing(Protocol):
    """Processes that compile together; see `parallel.py`."""

    folder: str

    def obtain(self, cache: "DiskCache", signature: Any) -> Any: ...
    def release(self, name: str) -> None: ...


def own_target() -> Target:
    return registry.cpu_target.target_context.codegen().magic_tuple()  # type: ignore[no-any-return]


def can_run_common_code(target: Target) -> bool:
    """A user who names a processor to Numba gets code for that one."""
    is_named = config.CPU_NAME is not None or config.CPU_FEATURES is not None
    return not is_named and set(COMMON_FEATURES.split(",")) <= set(target[2].split(","))


class DiskCache(caching.NullCache):  # type: ignore[misc]
    """Numba's cache, with a file for each signature so that processes cannot mix theirs up.

    Each has a checksum, since damaged machine code could crash the process or give wrong answers. A piece
    of a loop is kept only while processes compile together.
    """

    sharing: ClassVar[Sharing | None] = None

    def __init__(self, dispatcher: Any, is_piece: bool) -> None:
        self.dispatcher, self._py_func, self.is_piece = dispatcher, dispatcher.py_func, is_piece

    @cached_property
    def cache_path(self) -> str | None:
        """With no folder to write in, a loop that the wheel lacks is compiled anew in each process."""
        with contextlib.suppress(RuntimeError):
            return None if self.is_piece else str(caching.FunctionCache(self._py_func).cache_path)
        return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = self.load(signature)
        if found is None:
            context.refresh()  # it imports all of Numba's compiler, which loading does not need
            if self.sharing and self._own_folder:
                return self.sharing.obtain(self, signature)
        return found

    def load(self, signature: Any) -> Any:
        own = own_target()
        places = [(self._own_folder, own)]
        if not self.is_piece:
            places.append((str(PRECOMPILED), own))
            if can_run_common_code(own):
                places.append((str(PRECOMPILED), (own[0], COMMON_CPU, COMMON_FEATURES)))
        for folder, target in places:
            if folder and (parts := self._read(folder, self._key(signature, target))):
                rtsys.initialize(self.dispatcher.targetctx)
                return compiler.CompileResult._rebuild(self.dispatcher.targetctx, *parts)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        key = self._key(signature, own_target())
        if (folder := self._own_folder) and not compiled.library.has_dynamic_globals:  # those are addresses
            file, content = self._file(folder, key), serialize.dumps(compiled._reduce())
            with contextlib.suppress(OSError):  # a full disk costs a second compile, not the fit
                file.flush()  # saving would first read the index, which may be damaged
                file.save(key, (hashlib.sha256(content).digest(), content))
        if self.sharing:
            self.sharing.release(self._name(key))

    def name(self, signature: Any) -> str:
        return self._name(self._key(signature, own_target()))

    @property
    def _own_folder(self) -> str | None:
        return self.sharing.folder if self.is_piece and self.sharing else self.cache_path

    def _key(self, signature: Any, target: Target) -> Any:
        signature, _, code = caching.Cache._index_key(self, signature, self.dispatcher.targetctx.codegen())
        return signature, target, code

    def _name(self, key: Any) -> str:
        code = self._py_func.__code__
        python = "py{}{}{}".format(*sys.version_info[:2], getattr(sys, "abiflags", ""))
        variant = hashlib.sha256(repr((key, config.BOUNDSCHECK)).encode()).hexdigest()[:12]
        return f"{Path(code.co_filename).stem}.{code.co_name}-{code.co_firstlineno}.{python}.{variant}"

    def _file(self, folder: str, key: Any) -> Any:
        """Numba adds its own version to the stamp."""
        stamp = _stamp(Path(self._py_func.__code__.co_filename))
        return caching.IndexDataCacheFile(folder, self._name(key), stamp)

    def _read(self, folder: str, key: Any) -> Any:
        with contextlib.suppress(Exception):  # a damaged pickle can raise anything
            digest, content = self._file(folder, key).load(key)
            if hashlib.sha256(content).digest() == digest:
                return pickle.loads(content)
        return None


@cache
def _stamp(file: Path) -> str:
    """A digest of a file and all that it imports from glassfit.

    Numba watches only the file itself, so a caller would keep an outdated callee.
    """
    files = [file]
    for path in files:
        files += [imported for imported in _scan(path)[1] if imported not in files]
    return hashlib.sha256(b"".join(_scan(path)[0] for path in files)).hexdigest()


@cache
def _scan(file: Path) -> tuple[bytes, list[Path]]:
    """A file's digest, and the files of glassfit that it imports in any form."""
    source, imported = file.read_bytes(), []
    for module, listed in _IMPORT.findall("\n" + re.sub(r"#.*|\\\r?\n", " ", source.decode())):
        n_dots = len(module) - len(module.lstrip("."))
        if n_dots or "glassfit" in (module or listed):
            base = (file.parents[n_dots - 1] if n_dots else _SOURCE_ROOT) / module[n_dots:].replace(".", "/")
            names = re.findall(r"[\w.]+", listed) if base.is_dir() else []  # these may be modules too
            for path in (base, *(base / name.replace(".", "/") for name in names)):
                imported.append(path / "__init__.py" if path.is_dir() else path.with_suffix(".py"))
    return hashlib.sha256(source).digest(), [path for path in dict.fromkeys(imported) if path.is_file()]
