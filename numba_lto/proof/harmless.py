"""The parts of the hosts that may change without changing a kernel. All others are in its key."""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


MODULES = _any_of(
    # These talk to the GPU, stand in for it, or keep files.
    r".*\.(api|simulator|testing|kernels|cuda_paths|cloudpickle|caching|rtsys|appdirs)(\..*)?",
    r".*\.(deviceufunc|vectorizers|np\.ufunc\..*)",  # these make kernels, which are then proven
    r".*\.cudadrv\.(devicearray|devices|driver|dummyarray|libs|ndarray|runtime)",
    # Only Numba's compiler for the CPU runs these.
    r".*\.pythonapi|llvmlite\.binding\.(analysis|dylib|executionengine|object_file|orcjit)",
    r"numba\.core\.(consts|environment|externals|fastmathpass|typing\.(builtins|\w+decl))",
    r"numba\.(parfors|stencils|typed|experimental|pycc|cpython|misc|np\.(?!types))\b.*",
    r"numba\.core\.(\w+_passes|analysis|annotations|boxing|bytecode|byteflow|callconv|callwrapper"
    r"|codegen|compiler|compiler_machinery|controlflow|cpu|decorators|funcdesc|generators"
    r"|inline_closurecall|interpreter|ir_utils|(py)?lowering|postproc|rewrites|runtime"
    r"|ssa|transforms|typeinfer|withcontexts)(\..*)?",
)
"""Modules, with the classes and functions that they define."""

NAMES = _any_of(
    # Python and numba_lto keep notes under these.
    r"__(warningregistry|slotnames|annotat\w+|doc|builtins|loader|spec|path)__|_numba_lto\w*",
    # What stands in for a GPU changes no code, since the target is a part of the key.
    r"get_current_device|current_context|get_gpu_compute_capability",
    # These are for a kernel that is already compiled.
    r"launch|forall|ForAll|_LaunchConfiguration|_Linker|overloads|rtsys|_Runtime|__reduce(_ex)?__",
)
"""Variables and attributes, with what they hold."""

STATE = _any_of(
    # The hosts keep what they have worked out in these.
    r"\w*(cache|cached|memo)(_\w+)?|_(impl_keys|recent|termcolor_inst|singleton|keys|analysis)",
    r"_(compiled|inline)_overloads|_(llvm70_)?(capi|dll_dirs)|_NVVM__INSTANCE|_env_reloader",
    r"ALL_(DIMS|SYMBOLS|TYPEVARS)|_(context|dialect_registry|load_on_create_dialects|tg|\w+__uuid)",
    r"_device_declarations|lines|func_data|global_context|_ool_func_\w+|_ffi_instances",
    # These count, or say what has been done or is under way.
    r"\w*counter|_(typecodes|depth|version|ver|id|pass_id|the_max_label|last_applied_index)",
    r"_unique_(var_count|smem_id|ids)|shmem_id|constant_array_id|\w+_context_ids?",
    r"\w*_initializ(ed|ing)|\w*_registered(_globals)?|_(shutting_down|conflicts_filtered|registry_versions)",
    r"lto_warning_raised|loc_info|callstack|_codelib_stack|_temporary_dispatcher_map\w*",
    # A struct's key has what this holds for its name.
    r"_map_be_type_names_to_fe_types",
    # `Registries` reads these tables of a context.
    r"_(registries|functions|attributes|globals|defns|getattrs|setattrs|casts|get_constants)",
)
"""Variables and attributes that the hosts change as they work. A function is never one."""

SETTINGS = _any_of(
    # These describe the machine, or are for code on the CPU.
    r"(NUMBA_)?(DEFAULT_)?NUM_THREADS|THREADING_LAYER\w*|CPU_\w+|ENABLE_AVX|\w+_SVML|IS_\w+",
    r"(LOOP|SLP)_VECTORIZE|PARFOR_\w+|PARALLEL_DIAGNOSTICS|LLVM_REFPRUNE_\w+|GDB_BINARY",
    r"USE_LLVMLITE_MEMORY_MANAGER|ENABLE_(PROFILING|SYS_MONITORING)",
    # These are for the hosts' own caches and error messages.
    r"(CUDA_MLIR_)?CACHE_\w+|DEBUG_CACHE|FUNCTION_CACHE_SIZE|CUDA_MLIR_OLD_DISPATCHER_\w+",
    r"DEVELOPER_MODE|FULL_TRACEBACKS|SHOW_HELP|HIGHLIGHT_DUMPS|CUDA_MLIR_ICE_FULL_TB",
    # These are for the driver and for launches.
    r"DISABLE_CUDA|CUDA_(DRIVER|LOG_\w+|VERBOSE_JIT_LOG|MEMORY_MANAGER|\w*DEALLOCS_\w+)",
    r"CUDA_(LOW_OCCUPANCY_WARNINGS|WARN_ON_IMPLICIT_COPY|ARRAY_INTERFACE_SYNC)",
    r"CUDA_(PER_THREAD_DEFAULT_STREAM|USE_NVIDIA_BINDING|ENABLE_MINOR_VERSION_COMPATIBILITY)",
    # These choose the target and the headers, which have parts of their own in the keys.
    r"CUDA_(DEFAULT_PTX_CC|INCLUDE_PATH|NVRTC_EXTRA_SEARCH_PATHS)",
    r"CUDA_ENABLE_PYNVJITLINK|LTO_\w+",
)
"""Names in a host's ``config``, and variables of the environment without their ``NUMBA_``."""
