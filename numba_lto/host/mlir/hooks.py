"""Every place where numba-cuda-mlir is patched, and the others that numba_lto relies on."""

from ..numba_core import private_names
from ..patching import Hook, Needs, Patches, When

_DISPATCHER = ".descriptor:MLIRDispatcher."
_LOWER = ".mlir_lowering:MLIRLower."
_ASKED = ".numba_core.tracing:ask_for_"
_TYPING = ".numba_cuda.typing.context:BaseContext."

_ALWAYS = [
    Hook(_DISPATCHER + "__init__", "self py_func targetoptions", "decorators:init"),
    Hook(
        ".compiler:ExternFunction.__init__",
        "self name sig use_cooperative link abi",
        "decorators:declare",
    ),
]
_FRONT_END = [
    Hook(
        ".tools:get_gpu_compute_capability .linker:get_gpu_compute_capability",
        "as_type",
        "targets:get_gpu_compute_capability",
    ),
    Hook(
        ".mlir_compiler:compile_mlir", "pyfunc return_type args targetoptions", "dispatch:compile"
    ),
    Hook(".mlir_optimization:optimize", "cres", "dispatch:optimize"),
    Hook(_DISPATCHER + "_compile_device_callee", "self sig abi_name", "callees:compile_callee"),
    Hook(_LOWER + "_create_resolved_linker", "self", "callees:create_linker"),
    Hook(_LOWER + "_record_ltoirs_from_linker", "self linker", "callees:take_over"),
    Hook(
        _LOWER + "lower_call_external_function",
        "self target fn_value args kws",
        "callees:call_external",
    ),
    Hook(_LOWER + "get_registered_builder", "self fn signature", _ASKED + "function"),
    Hook(
        ".mlir_lowering:resolve_link_plan",
        "targetoptions link_items extra_ltoir_items",
        "links:resolve_plan",
    ),
    Hook(
        ".linker:Linker.add_file_guess_ext",
        "self path_or_code ignore_nonlto compile_cu_as_ltoir",
        "links:add_file",
    ),
    Hook(
        ".numba_cuda.core.untyped_passes:InlineInlinables._do_work",
        "self state work_list block i expr inline_worker",
        ".numba_core.tracing:inline",
    ),
    Hook(_TYPING + "resolve_function_type", "self func args kws", _ASKED + "function"),
    Hook(_TYPING + "resolve_getattr", "self typ attr", _ASKED + "attribute"),
    Hook(
        ".numba_cuda.core.byteflow:Flow._prune_phis",
        "self runner",
        ".numba_core.set_order:prune_phis",
    ),
    Hook(
        ".numba_cuda.core.targetconfig:TargetConfig.values", "self", "..process.tuning:flag_values"
    ),
    Hook(
        ".numba_cuda.core.errors:NumbaWarning.__init__",
        "self msg loc highlighting",
        ".numba_core.tracing:make_warning",
    ),
]
_ON = [
    Hook(
        _DISPATCHER + "_compile_impl", "self args launch_config_retry_budget", "dispatch:at_launch"
    ),
    Hook(_DISPATCHER + "_compile_public", "self sig abi_info output", "dispatch:on_request"),
    Hook(_DISPATCHER + "overloads", None, "dispatch:overloads"),
    Hook(_DISPATCHER + "disable_compile", "self val", "dispatch:disable_compile"),
    Hook(_DISPATCHER + "enable_caching", "self", "dispatch:enable_caching"),
    Hook(_DISPATCHER + "__reduce__", "self", ".transport:reduce_dispatcher"),
    Hook(
        ".compiler:ExternFunction.__reduce_ex__", "self protocol", ".transport:reduce_declaration"
    ),
    Hook(".descriptor:MLIRTarget.ensure_initialized", "self", "dispatch:ensure_initialized"),
    Hook(".descriptor:_raise_as_cuda_error", "e", "grid_sync:after_failed_launch"),
    Hook(".mlir_optimization:get_lto_ptx", "cres linker target_options", "dispatch:get_lto_ptx"),
    Hook(
        ".numba_cuda.cudadrv.nvrtc:compile",
        "src name cc ltoir lineinfo debug",
        "links:compile_with_nvrtc",
    ),
    Hook(".cuda:is_available", "", "..kernels.decorated:is_available"),
]
HOOKS = {When.ALWAYS: _ALWAYS, When.FRONT_END: _FRONT_END, When.ON: _ON}

# These are not patched, but called or overridden.
_FUNCTIONS = {
    ".descriptor:_ArgMarshaller._launch": "self argtypes launch_args launch_values",
    ".mlir_lowering:get_mlir_module_str": "metadata",
    ".mlir_optimization:_nrt_memsys_setup_callback": "loaded_module",
    ".tools:resolve_gpu_target": "targetoptions",
}
_PRIVATE_NAMES = private_names.under(".numba_cuda") | {
    "._cext": "",
    "._mlir.ir": "",
    "._typeconv": "check_compatible",
    "._whole_function_planners:_planner_registry": "_planners",
    ".descriptor:_ArgMarshaller": "_dispatcher",
    ".descriptor:MLIRDispatcher": (
        "_cache _cache_hits _cache_misses _can_compile _compiler _device_dispatcher _specialized"
    ),
    ".descriptor:mlir_target": "_initialization_lock _typingctx_initialized",
    ".linker:Linker": "_debug _optimization_level _ptxas_options",
    ".mlir_lowering:MLIRLower": "_linked_external_link_items",
    ".numba_cuda.core.compiler_lock:global_compiler_lock": "_lock",
}
NEEDS = Needs("numba-cuda-mlir", "0.5.2", "0.6.2", _FUNCTIONS, _PRIVATE_NAMES)
PATCHES = Patches("numba_cuda_mlir", str(__package__), HOOKS, NEEDS)
