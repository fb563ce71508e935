"""The compile decorators. A *loop* is a Python function that Numba turns into machine code.

Loops release the GIL, allocate nothing and write their results into arguments. Without
allocation there are no reference counts for threads to fight over, and compiling is quicker.
"""

import contextlib
import gc
import hashlib
import os
import pickle
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core import caching, codegen, compiler, event, serialize
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCE_ROOT = Path(__file__).parents[3]
# A loop sees only its module's globals, so imports inside functions do not count. Parsing each file with
# `ast` instead would add 0.1 s to every start.
_IMPORT = re.compile(r"\n(?:from +([\w.]+) +)?import +(\([^)]*|.*)")

if hasattr(
    os, "register_at_fork"
):  # a child would wait for ever for a compile in one of its parent's threads
    _release = global_compiler_lock.release
    os.register_at_fork(
        before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release
    )


class _PieceLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Keeps an `inline` or a `routine` as unoptimised LLVM IR for its callers. Numba would optimise it and
    generate machine code for it, and again within each caller, though only the loop at the top ever runs."""

    def add_ir_module(self, module: Any) -> None:
        """Whatever is not marked for inlining is a `routine`, and must never be inlined."""
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in ((self._shared_module, "linkonce_odr"), (self._final_module, "internal")):
            for function in module.functions:
                if not function.is_declaration and function.linkage != binding.Linkage.internal:
                    function.linkage = linkage
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._function_pass_manager()[1])


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        """Pause the garbage collector: it would spend a tenth of the time on objects that all survive."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class _PieceCompiler(_Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _PieceLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


_OPTIONS = {
    "nogil": True,
    "forceinline": False,  # a callee would otherwise take this over from its caller
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": _Compiler,
}
_PIECE_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _PieceCompiler}


def loop(function: Function) -> Function:
    """Compile on the first call, and keep the machine code on disk for the next process."""
    return _cached(numba.njit(**_OPTIONS)(function), function)


def summing_loop(function: Function) -> Function:
    """A loop whose float sums may be reordered and fused, so that they vectorise.

    The order is fixed at compile time: equal input still gives equal bits.
    """
    return _cached(numba.njit(fastmath={"reassoc", "contract", "nsz"}, **_OPTIONS)(function), function)


def inline(function: Function) -> Function:
    """A piece of a loop, inlined into its callers. Python cannot call it."""
    return cast(Function, numba.njit(**_PIECE_OPTIONS | {"forceinline": True})(function))


def routine(function: Function) -> Function:
    """A large piece of a loop, never inlined, so it has the registers to itself. Python cannot call it."""
    return cast(Function, numba.njit(**_PIECE_OPTIONS)(function))


def watching_compiles(on_change: Callable[[int], None]) -> contextlib.AbstractContextManager[object]:
    """In the block, call `on_change(1)` when a function starts to compile, and `on_change(-1)` after."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            on_change(1)

        def on_end(self, _: Any) -> None:
            on_change(-1)

    return event.install_listener("numba:compile", Listener())  # type: ignore[no-any-return]


def _cached(dispatcher: Any, function: Function) -> Function:
    # With no writable folder Numba raises; the loop is then compiled anew in each process.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = store = caching.FunctionCache(function)
        stamp = _stamp(Path(function.__code__.co_filename))
        store._cache_file = _CacheFiles(store.cache_path, store._impl.filename_base, stamp)
    return cast(Function, dispatcher)


class _CacheFiles:
    """Numba's cache, with a file for each signature so that processes cannot mix theirs up.

    Each has a checksum, since damaged machine code could crash the process or give wrong answers.
    """

    def __init__(self, folder: str, name: str, stamp: str) -> None:
        self._folder, self._name, self._stamp = folder, name, stamp

    def load(self, key: Any) -> Any:
        with contextlib.suppress(Exception):  # a damaged pickle can raise anything
            digest, content = self._file(key).load(key)
            if hashlib.sha256(content).digest() == digest:
                return pickle.loads(content)
        return None

    def save(self, key: Any, compiled: Any) -> None:
        file, content = self._file(key), serialize.dumps(compiled)
        with contextlib.suppress(OSError):  # a full disk costs a second compile, not the fit
            file.flush()  # saving would first read the index, which may be damaged
            file.save(key, (hashlib.sha256(content).digest(), content))

    def _file(self, key: Any) -> Any:
        variant = hashlib.sha256(repr((key, numba.config.BOUNDSCHECK)).encode()).hexdigest()[:12]
        return caching.IndexDataCacheFile(self._folder, f"{self._name}.{variant}", self._stamp)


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
