"""The compile decorators. A *loop* is a Python function that Numba turns into machine code.

Loops release the GIL, allocate nothing and write their results into arguments. Without
allocation there are no reference counts for threads to fight over, and compiling is quicker.
"""

import contextlib
import gc
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core import codegen, compiler, event
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])

if hasattr(
    os, "register_at_fork"
):  # a child would wait for ever for a compile in one of its parent's threads
    _release = global_compiler_lock.release
    os.register_at_fork(
        before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release
    )


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def add_ir_module(self, module: Any) -> None:
        """Whatever is not marked for inlining is a `routine` or a `loop`, and must never be inlined."""
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)


class _PieceLibrary(_Library):
    """Keeps an `inline` or a `routine` as unoptimised LLVM IR for its callers. Numba would optimise it and
    generate machine code for it, and again within each caller, though only the loop at the top ever runs."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in ((self._shared_module, "linkonce_odr"), (self._final_module, "internal")):
            for function in module.functions:
                if not function.is_declaration and function.linkage != binding.Linkage.internal:
                    function.linkage = linkage
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._function_pass_manager()[1])


class _LoopLibrary(_Library):
    def _optimize_final_module(self) -> None:
        """Make the callees private, so that LLVM drops the arguments that they do not use. A workspace is
        passed as hundreds of words, and copying those can take longer than the call's own work."""
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = binding.Linkage.internal
        super()._optimize_final_module()


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    library_class: Any = _LoopLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()  # so that it can be handed to another process
        # The garbage collector would spend a tenth of the time on objects that all survive.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class _PieceCompiler(_Compiler):
    library_class = _PieceLibrary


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
    return cast(Function, _cached(numba.njit(**_OPTIONS)(function)))


def summing_loop(function: Function) -> Function:
    """A loop whose float sums may be reordered and fused, so that they vectorise.

    The order is fixed at compile time: equal input still gives equal bits.
    """
    return cast(Function, _cached(numba.njit(fastmath={"reassoc", "contract", "nsz"}, **_OPTIONS)(function)))


def inline(function: Function) -> Function:
    """A piece of a loop, inlined into its callers. Python cannot call it."""
    return cast(Function, _cached(numba.njit(**_PIECE_OPTIONS | {"forceinline": True})(function), True))


def routine(function: Function) -> Function:
    """A large piece of a loop, never inlined, so it has the registers to itself. Python cannot call it."""
    return cast(Function, _cached(numba.njit(**_PIECE_OPTIONS)(function), True))


def watching_compiles(on_change: Callable[[int], None]) -> contextlib.AbstractContextManager[object]:
    """In the block, call `on_change(1)` when a function starts to compile, and `on_change(-1)` after."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            on_change(1)

        def on_end(self, _: Any) -> None:
            on_change(-1)

    return event.install_listener("numba:compile", Listener())  # type: ignore[no-any-return]


def _cached(dispatcher: Any, is_piece: bool = False) -> Any:
    # Imported here, so that a change to the cache does not outdate every loop.
    from glassfit.runtime.jit.cache import DiskCache

    dispatcher._cache = DiskCache(dispatcher, is_piece)
    return dispatcher
