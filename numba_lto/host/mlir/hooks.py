"""Every place where numba-cuda-mlir is patched, and the others that numba_lto relies on."""

from ..numba_core import hooks as shared
from ..numba_core.hooks import HEADER, TRACING
from ..patching import Patches, Reliance, When

_DISPATCHER = ".descriptor:MLIRDispatcher."
_LOWER = ".mlir_lowering:MLIRLower."
_COPY = ".numba_cuda"

_ALWAYS = {
    _DISPATCHER + "__init__(self, py_func, targetoptions)": "decorators:init",
    ".compiler:ExternFunction.__init__(self, name, sig, use_cooperative, link, abi)": (
        "decorators:declare"
    ),
}
_FRONT_END = {
    **shared.within(_COPY, shared.FRONT_END),
    ".tools:get_gpu_compute_capability(as_type) .linker:get_gpu_compute_capability": (
        "targets:get_gpu_compute_capability"
    ),
    ".mlir_compiler:compile_mlir(pyfunc, return_type, args, targetoptions)": "dispatch:compile",
    ".mlir_optimization:optimize(cres)": "dispatch:optimize",
    _DISPATCHER + "_compile_device_callee(self, sig, abi_name)": "callees:compile_callee",
    _LOWER + "_create_resolved_linker(self)": "callees:create_linker",
    _LOWER + "_record_ltoirs_from_linker(self, linker)": "callees:take_over",
    _LOWER + "lower_call_external_function(self, target, fn_value, args, kws)": (
        "callees:call_external"
    ),
    _LOWER + "lower_expr_assign(self, target, expr)": HEADER + "lower",
    _LOWER + "allocate_stack_space_for_vars_with_multiple_assigns(self, var_assign_count)": (
        "lowering:allocate_variables"
    ),
    _LOWER + "get_registered_builder(self, fn, signature)": TRACING + "ask_for_function",
    ".mlir_lowering:resolve_link_plan(targetoptions, link_items, extra_ltoir_items)": (
        "callees:resolve_plan"
    ),
    ".linker:Linker.add_file_guess_ext(self, path_or_code, ignore_nonlto, compile_cu_as_ltoir)": (
        "callees:add_file"
    ),
}
_ON = {
    **shared.while_on(_COPY, _DISPATCHER),
    _DISPATCHER + "_compile_impl(self, args, launch_config_retry_budget)": "dispatch:at_launch",
    _DISPATCHER + "_compile_public(self, sig, abi_info, output)": "dispatch:on_request",
    _DISPATCHER + "disable_compile(self, val)": "dispatch:disable_compile",
    ".descriptor:MLIRTarget.ensure_initialized(self)": "dispatch:ensure_initialized",
    ".descriptor:_raise_as_cuda_error(e)": "grid_sync:after_failed_launch",
    ".mlir_optimization:get_lto_ptx(cres, linker, target_options)": "dispatch:get_lto_ptx",
    ".cuda:is_available()": "..kernels.decorated:is_available",
}
HOOKS = {When.ALWAYS: _ALWAYS, When.FRONT_END: _FRONT_END, When.ON: _ON}

# These are not patched, but called or overridden.
_FUNCTIONS = [
    ".descriptor:_ArgMarshaller._launch(self, argtypes, launch_args, launch_values)",
    ".mlir_lowering:get_mlir_module_str(metadata)",
    ".mlir_optimization:_nrt_memsys_setup_callback(loaded_module)",
    ".tools:resolve_gpu_target(targetoptions)",
]
_PRIVATE_NAMES = shared.within(_COPY, shared.PRIVATE_NAMES) | {
    "._cext": "",
    "._mlir.ir": "",
    "._typeconv": "check_compatible",
    "._whole_function_planners:_planner_registry": "_planners",
    ".descriptor:_ArgMarshaller": "_dispatcher",
    ".descriptor:MLIRDispatcher": (
        "_cache _cache_hits _cache_misses _can_compile _compile_output _compiler "
        "_device_dispatcher _specialized"
    ),
    ".descriptor:mlir_target": "_initialization_lock _typingctx_initialized",
    ".linker:Linker": "_debug _optimization_level _ptxas_options",
    ".mlir_lowering:MLIRLower": (
        "_allocate_stack_slot_for_type _linked_external_link_items "
        "_numba_cuda_mlir_device_dispatcher"
    ),
    ".numba_cuda._internal": "",
    ".numba_cuda.core.compiler_lock:global_compiler_lock": "_lock",
    ".types": "_FP8_ATTRS",
}
NEEDS = Reliance("numba-cuda-mlir", "0.5.2", "0.6.2", _FUNCTIONS, _PRIVATE_NAMES)
PATCHES = Patches("numba_cuda_mlir", str(__package__), HOOKS, NEEDS)
