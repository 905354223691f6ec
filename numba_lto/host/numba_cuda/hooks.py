"""Every place where numba-cuda is patched, and the others that numba_lto relies on."""

from ..patching import Hook, Patches, When

_DISPATCHER = ".dispatcher:CUDADispatcher."
_DEVICE = "frontend.device_functions:"
_ASKED = ".common.operations:"
_JIT = "func_or_sig device inline forceinline link debug opt lineinfo cache launch_bounds lto"
_ALWAYS = [
    Hook(".decorators:jit .device_init:jit :jit", _JIT, "decorators:jit"),
    Hook(
        ".decorators:declare_device_function",
        "name restype argtypes link use_cooperative abi",
        "decorators:declare_device_function",
    ),
]
_FRONT_END = [
    Hook(".dispatcher:get_current_device", "", "targets:get_current_device"),
    Hook(_DISPATCHER + "compile_device", "self args return_type", _DEVICE + "compile_device"),
    Hook(_DISPATCHER + "get_call_template", "self args kws", _DEVICE + "get_call_template"),
    Hook(
        ".target:CUDATargetContext.compile_subroutine",
        "self builder impl sig",
        _DEVICE + "compile_subroutine",
    ),
    Hook(
        ".core.untyped_passes:InlineInlinables._do_work",
        "self state work_list block i expr inline_worker",
        ".common.inlining:inline",
    ),
    Hook(
        ".core.inline_closurecall:_created_inlined_var_name",
        "function_name var_name",
        "frontend.inlined_names:create",
    ),
    Hook(".core.typed_passes:PreLowerStripPhis.run_pass", "self state", "header.seams:strip_phis"),
    Hook(".typing.context:BaseContext.resolve_function_type", "self func", _ASKED + "function"),
    Hook(".typing.context:BaseContext.resolve_getattr", "self typ attr", _ASKED + "attribute"),
    Hook(".core.base:BaseContext.get_function", "self fn", _ASKED + "function"),
    Hook(".core.byteflow:Flow._prune_phis", "self runner", ".common.set_order:prune_phis"),
    Hook(".lowering:Lower.pre_block", "self block", "frontend.set_order:pre_block"),
    Hook(".core.targetconfig:TargetConfig.values", "self", ".tuning:flag_values"),
    Hook(".core.errors:NumbaWarning.__init__", "self msg", ".common.warning_notes:make"),
    Hook("numba.core.errors:NumbaWarning.__init__", "self msg", ".common.warning_notes:make"),
    Hook(".core.base:BaseContext.refresh", "self", ".interrupts:refresh"),
    Hook(".typing.context:BaseContext.refresh", "self", ".interrupts:refresh"),
]
_ON = [
    Hook(_DISPATCHER + "compile", "self sig", "dispatch:compile"),
    Hook(_DISPATCHER + "specialize", "self args", "dispatch:specialize"),
    Hook(_DISPATCHER + "overloads", None, "dispatch:overloads"),
    Hook(_DISPATCHER + "enable_caching", "self", "dispatch:enable_caching"),
    Hook(_DISPATCHER + "__reduce__", "self", "transport:reduce_dispatcher"),
    Hook(".compiler:ExternFunction.__reduce_ex__", "self", "transport:reduce_extern"),
    Hook(".device_init:is_available :is_available", "", ".decorated:is_available"),
    Hook(".decorators:_have_nvjitlink", "", "decorators:have_nvjitlink"),
    Hook(".compiler:compile :compile", "pyfunc sig", "export:compile"),
    Hook(
        ".compiler:_compile_pyfunc_with_fixup",
        "pyfunc sig debug lineinfo device fastmath cc opt abi abi_info forceinline launch_bounds",
        "export:compile_function",
    ),
    Hook(".cudadrv.nvrtc:compile", "src name cc ltoir", "link.linker:compile_with_nvrtc"),
    Hook(
        ".cudadrv.driver:_Linker .memory_management.nrt:_Linker",
        "max_registers lineinfo cc lto additional_flags",
        "link.linker:Linker",
    ),
]
HOOKS = {When.ALWAYS: _ALWAYS, When.FRONT_END: _FRONT_END, When.ON: _ON}
PATCHES = Patches("numba.cuda", str(__package__), HOOKS)

# Not patched, but called or subclassed.
ALSO_NEEDED = {
    ".compiler:compile_cuda": "pyfunc return_type args debug lineinfo forceinline",
    ".compiler:_default_cc": "cc",
    ".compiler:kernel_fixup": "kernel debug",
    ".dispatcher:_Kernel.__init__": "self py_func argtypes link debug lineinfo",
    ".dispatcher:_Kernel._rebuild": "cooperative name signature codelibrary debug lineinfo",
    ".codegen:CUDACodeLibrary.get_cubin": "self cc",
    ".cuda_paths:_get_include_dir": "",
    ".cuda_paths:_get_libdevice_path": "",
    ".cuda_paths:_get_static_cudalib_dir": "",
    ".cudadrv.nvvm:llvm_replace": "llvmir",
}
