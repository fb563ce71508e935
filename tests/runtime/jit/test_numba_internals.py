"""The undocumented parts of Numba and llvmlite that `runtime/jit` relies on.

Run this first after raising either version. It imports nothing of glassfit, so it runs even if that breaks.
"""

import inspect
import pkgutil

import llvmlite
import numba
import pytest

# Each name, and the parameters that we pass or override; `None` where only its presence matters.
NAMES = {
    "numba.core.caching:FunctionCache": "py_func",
    "numba.core.caching:FunctionCache.cache_path": None,
    "numba.core.caching:IndexDataCacheFile": "cache_path filename_base source_stamp",
    "numba.core.caching:IndexDataCacheFile.flush": "self",
    "numba.core.caching:IndexDataCacheFile.load": "self key",
    "numba.core.caching:IndexDataCacheFile.save": "self key data",
    "numba.core.caching:Cache._index_key": "self sig codegen",
    "numba.core.caching:NullCache.load_overload": "self sig target_context",
    "numba.core.caching:NullCache.save_overload": "self sig cres",
    "numba.core.codegen:JITCodeLibrary.enable_object_caching": "self",
    "numba.core.codegen:JITCodeLibrary.has_dynamic_globals": None,
    "numba.core.codegen:JITCodeLibrary": "codegen name",
    "numba.core.codegen:JITCodeLibrary.add_ir_module": "self ir_module",
    "numba.core.codegen:JITCodeLibrary._optimize_final_module": "self",
    "numba.core.codegen:JITCPUCodegen._function_pass_manager": "self",
    "numba.core.codegen:JITCPUCodegen.magic_tuple": "self",
    "numba.core.compiler:Compiler.compile_extra": "self func",
    "numba.core.compiler:CompileResult._rebuild": None,
    "numba.core.compiler:CompileResult._reduce": "self",
    "numba.core.compiler:run_frontend": "func",
    "numba.core.compiler_lock:global_compiler_lock.acquire": "",
    "numba.core.compiler_lock:global_compiler_lock.release": "",
    "numba.core.cpu:CPUTargetOptions._nrt": None,
    "numba.core.cpu:CPUTargetOptions.forceinline": None,
    "numba.core.cpu:CPUTargetOptions.no_cfunc_wrapper": None,
    "numba.core.cpu:CPUTargetOptions.no_cpython_wrapper": None,
    "numba.core.cpu:CPUContext.cast": "self builder val fromty toty",
    "numba.core.cpu:CPUContext.get_value_type": "self ty",
    "numba.core.cpu:CPUContext.make_array": "self typ",
    "numba.core.cgutils:do_boundscheck": "context builder ind dimlen",
    "numba.core.cgutils:get_item_pointer": "context builder aryty ary inds wraparound boundscheck",
    "numba.core.cgutils:get_or_insert_function": "module fnty name",
    "numba.core.cgutils:false_bit": None,
    "numba.core.cgutils:voidptr_t": None,
    "numba.core.config:BOUNDSCHECK": None,
    "numba.core.event:install_listener": "kind listener",
    "numba.core.registry:cpu_target.target_context": None,
    "numba.core.runtime:rtsys.initialize": "ctx",
    "numba.core.targetconfig:ConfigStack.top_or_none": "",
    "numba.core.typed_passes:type_inference_stage": "typingctx targetctx interp args return_type",
    "numba.core.serialize:dumps": "obj",
    "llvmlite.binding:create_new_module_pass_manager": "",
    "llvmlite.binding:ModulePassManager.add_global_dead_code_eliminate_pass": "self",
    "llvmlite.binding:ModulePassManager.run": "self IR pb",
    "llvmlite.binding:ModuleRef.clone": "self",
    "llvmlite.binding:Linkage.internal": None,
    "llvmlite.binding:Linkage.linkonce_odr": None,
}

# Attributes that we set or read on an instance, and the method in which Numba must still use each.
ATTRIBUTES = [
    ("numba.core.dispatcher:Dispatcher.compile", "self._cache.load_overload"),
    ("numba.core.dispatcher:Dispatcher.compile", "self._cache.save_overload"),
    ("numba.core.caching:Cache._index_key", "self._py_func"),
    ("numba.core.typed_passes:type_inference_stage", "typingctx.callstack.register"),
    ("numba.core.codegen:CPUCodeLibrary._get_module_for_linking", "self._shared_module"),
    ("numba.core.codegen:CPUCodeLibrary.finalize", "self._final_module"),
    ("numba.core.codegen:CPUCodeLibrary.finalize", "self._optimize_final_module()"),
    ("numba.core.codegen:CPUCodeLibrary._optimize_functions", "self._codegen._function_pass_manager("),
    ("numba.core.compiler:CompilerBase.__init__", "self.state.targetctx"),
    ("numba.core.typed_passes:BaseNativeLowering.run_pass", "state.library is None"),
]


def changed(name, how):
    versions = f"Numba {numba.__version__} with llvmlite {llvmlite.__version__}"
    return f"glassfit/runtime/jit relies on {name}, which {how} in {versions}."


def find(name):
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        pytest.fail(changed(name, "is gone"), pytrace=False)


@pytest.mark.parametrize(("name", "parameters"), NAMES.items(), ids=NAMES)
def test_a_private_name_is_as_we_use_it(name, parameters):
    found = find(name)
    if parameters is not None:
        signature, ours = inspect.signature(found), parameters.split()
        listed = list(signature.parameters.values())
        optional = all(p.default is not p.empty or p.kind == p.VAR_KEYWORD for p in listed[len(ours) :])
        assert [p.name for p in listed[: len(ours)]] == ours, changed(name, f"takes {signature}")
        assert optional, changed(name, f"takes {signature}")


@pytest.mark.parametrize(("method", "use"), ATTRIBUTES)
def test_a_private_attribute_is_still_used(method, use):
    assert use in inspect.getsource(find(method)), changed(f"`{use}` in {method}", "is gone")
