"""Every place where numba-cuda-mlir is patched, and the others that numba_lto relies on."""

from ..numba_core import hooks as shared
from ..patching import Hook, Patches, Reliance, When

_DISPATCHER = ".descriptor:MLIRDispatcher."
_LOWER = ".mlir_lowering:MLIRLower."
_ASK = ".numba_core.tracing:ask_for_function"
_COPY = ".numba_cuda"

_ALWAYS = [
    Hook(_DISPATCHER + "__init__", "self py_func targetoptions", "decorators:init"),
    Hook(
        ".compiler:ExternFunction.__init__",
        "self name sig use_cooperative link abi",
        "decorators:declare",
    ),
]
_FRONT_END = [
    *shared.for_front_end(_COPY),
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
    Hook(_LOWER + "lower_expr_assign", "self target expr", "..header.seams:lower"),
    Hook(
        _LOWER + "allocate_stack_space_for_vars_with_multiple_assigns",
        "self var_assign_count",
        "lowering:allocate_variables",
    ),
    Hook(_LOWER + "get_registered_builder", "self fn signature", _ASK),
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
]
_ON = [
    *shared.while_on(_COPY, _DISPATCHER),
    Hook(
        _DISPATCHER + "_compile_impl", "self args launch_config_retry_budget", "dispatch:at_launch"
    ),
    Hook(_DISPATCHER + "_compile_public", "self sig abi_info output", "dispatch:on_request"),
    Hook(_DISPATCHER + "disable_compile", "self val", "dispatch:disable_compile"),
    Hook(".descriptor:MLIRTarget.ensure_initialized", "self", "dispatch:ensure_initialized"),
    Hook(".descriptor:_raise_as_cuda_error", "e", "grid_sync:after_failed_launch"),
    Hook(".mlir_optimization:get_lto_ptx", "cres linker target_options", "dispatch:get_lto_ptx"),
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
_PRIVATE_NAMES = shared.private_names(_COPY) | {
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
    ".mlir_lowering:MLIRLower": "_allocate_stack_slot_for_type _linked_external_link_items",
    ".numba_cuda.core.compiler_lock:global_compiler_lock": "_lock",
}
NEEDS = Reliance("numba-cuda-mlir", "0.5.2", "0.6.2", _FUNCTIONS, _PRIVATE_NAMES)
PATCHES = Patches("numba_cuda_mlir", str(__package__), HOOKS, NEEDS)
