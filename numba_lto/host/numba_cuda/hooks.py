"""Every place where numba-cuda is patched, and the others that numba_lto relies on."""

from ..numba_core import hooks as shared
from ..numba_core.hooks import HEADER, TRACING
from ..patching import Patches, Reliance, When

_DISPATCHER = ".dispatcher:CUDADispatcher."
_TO_COMPILE = "pyfunc, sig, debug, lineinfo, device, fastmath, cc, opt, abi, abi_info"

_ALWAYS = {
    ".decorators:jit(func_or_sig, device, inline, forceinline, link, debug, opt, lineinfo, cache, "
    "launch_bounds, lto, shared_memory_carveout, **kws) .device_init:jit :jit": "decorators:jit",
    ".decorators:declare_device_function(name, restype, argtypes, link, use_cooperative, abi)": (
        "decorators:declare_device_function"
    ),
}
_FRONT_END = {
    **shared.FRONT_END,
    ".dispatcher:get_current_device()": "targets:get_current_device",
    _DISPATCHER + "compile_device(self, args, return_type)": "callees:compile_device",
    _DISPATCHER + "get_call_template(self, args, kws)": "callees:get_call_template",
    ".target:CUDATargetContext.compile_subroutine(self, builder, impl, sig, locals, flags, "
    "caching)": "callees:compile_subroutine",
    ".lowering:Lower.lower_expr(self, resty, expr)": HEADER + "lower",
    ".core.base:BaseContext.get_function(self, fn, sig, _firstcall)": TRACING + "ask_for_function",
    ".lowering:Lower.pre_block(self, block)": "lowering:pre_block",
    "numba.core.errors:NumbaWarning.__init__(self, msg, loc, highlighting)": (
        TRACING + "make_warning"
    ),
    ".core.base:BaseContext.refresh(self)": "..process.interrupts:refresh",
    ".typing.context:BaseContext.refresh(self)": "..process.interrupts:refresh",
}
_ON = {
    **shared.while_on("", _DISPATCHER),
    _DISPATCHER + "compile(self, sig)": "dispatch:compile",
    _DISPATCHER + "specialize(self, *args)": "dispatch:specialize",
    ".device_init:is_available() :is_available": "..kernels.decorated:is_available",
    ".decorators:_have_nvjitlink()": "decorators:have_nvjitlink",
    f".compiler:compile({_TO_COMPILE}, output, forceinline, launch_bounds) :compile": (
        "export:compile"
    ),
    f".compiler:_compile_pyfunc_with_fixup({_TO_COMPILE}, forceinline, launch_bounds, lto)": (
        "export:compile_function"
    ),
    ".cudadrv.driver:_Linker(max_registers, lineinfo, cc, lto, additional_flags) "
    ".memory_management.nrt:_Linker": "linker:Linker",
}
HOOKS = {When.ALWAYS: _ALWAYS, When.FRONT_END: _FRONT_END, When.ON: _ON}

# These are not patched, but called or overridden.
_FUNCTIONS = [
    ".compiler:compile_cuda(pyfunc, return_type, args, debug, lineinfo, forceinline, inline, "
    "fastmath, nvvm_options, cc, max_registers, lto, abi, abi_info)",
    ".compiler:_default_cc(cc)",
    ".compiler:kernel_fixup(kernel, debug)",
    ".dispatcher:_Kernel.__init__(self, py_func, argtypes, link, debug, lineinfo, inline, "
    "forceinline, fastmath, extensions, max_registers, lto, opt, device, launch_bounds, "
    "shared_memory_carveout)",
    ".dispatcher:_Kernel._rebuild(cooperative, name, signature, codelibrary, debug, lineinfo, "
    "call_helper, extensions, shared_memory_carveout, launch_config_sensitive)",
    ".codegen:CUDACodeLibrary.get_cubin(self, cc)",
    ".cudadrv.nvvm:llvm_replace(llvmir)",
]
_PRIVATE_NAMES = shared.PRIVATE_NAMES | {
    "._internal": "",
    ".cext._typeconv": "check_compatible",
    ".codegen:CUDACodeLibrary": (
        "_cubin_cache _ensure_cc _finalized _linkerinfo_cache _linking_files _linking_libraries "
        "_lto _module _ptx_cache"
    ),
    ".core.callconv": "_MinimalCallHelper",
    ".core.compiler_lock:global_compiler_lock": "_cuda_lock",
    ".core.compiler_lock:global_compiler_lock._numba_lock": "_lock",
    ".cudadrv.nvvm": "_nvvm_lock",
    ".dispatcher:_Kernel": (
        "_codelibrary _parse_carveout _prepare_args _referenced_environments _type_annotation"
    ),
    ".dispatcher:CUDADispatcher": (
        "_cache _cache_hits _cache_misses _can_compile _compiler _select_launch_config_dispatcher "
        "_specialized _update_launch_config_sensitivity"
    ),
    ".lowering:Lower": "_alloca_var _cur_ir_block",
    ".target:CUDATypingContext": "_CUDATypingContext__dispatcher",
    "llvmlite.binding.ffi:lib._lock": "_lock",
}
NEEDS = Reliance("numba-cuda", "0.30.4", "0.31", _FUNCTIONS, _PRIVATE_NAMES)
PATCHES = Patches("numba.cuda", str(__package__), HOOKS, NEEDS)
