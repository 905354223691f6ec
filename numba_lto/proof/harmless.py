"""The parts of the hosts that may change without changing a kernel. All others are in its key."""


class Names:
    """A list of names, each of which may have a ``*`` at its start or at its end."""

    def __init__(self, *lines: str) -> None:
        self._names = {name for line in lines for name in line.split()}
        self._starts = tuple(name[:-1] for name in self._names if name.endswith("*"))
        self._ends = tuple(name[1:] for name in self._names if name.startswith("*"))

    def __contains__(self, name: str) -> bool:
        return name in self._names or name.startswith(self._starts) or name.endswith(self._ends)


def _within(package: str, modules: str) -> str:
    return " ".join(f"{package}.{module}" for module in modules.split())


_BESIDE_THE_FRONT_END = (
    # These talk to the GPU, stand in for it, or keep files.
    "api simulator* testing cloudpickle* core.caching misc.appdirs cudadrv.devicearray "
    "cudadrv.devices cudadrv.driver cudadrv.dummyarray cudadrv.ndarray cudadrv.runtime "
    # These make kernels, which are then proven as any other.
    "kernels* deviceufunc vectorizers np.ufunc.* "
    # No kernel has a Python object.
    "core.pythonapi"
)
MODULES = Names(
    _within("numba.cuda", _BESIDE_THE_FRONT_END),
    _within("numba.cuda", "cuda_paths cudadrv.libs"),  # its front end reads no libdevice
    _within("numba_cuda_mlir.numba_cuda", _BESIDE_THE_FRONT_END),
    _within("numba_cuda_mlir", "caching cuda.cudadrv* memory_management.rtsys"),
    # These have made their libraries by the time that a program can import them.
    _within("numba_cuda_mlir.runtime", "cmath_intrinsics round_intrinsics"),
    # Only Numba's compiler for the CPU runs these.
    _within("llvmlite.binding", "analysis dylib executionengine object_file orcjit"),
    _within("numba", "cloudpickle* cpython* experimental* misc* parfors* pycc* stencils* typed*"),
    _within("numba.np", "array* linalg math* npy* polynomial* random* ufunc* unsafe* npdatetime"),
    _within(
        "numba.core",
        "analysis annotations* boxing bytecode byteflow caching callconv callwrapper codegen "
        "compiler compiler_machinery consts controlflow cpu decorators environment externals "
        "fastmathpass funcdesc generators inline_closurecall interpreter ir_utils lowering "
        "object_mode_passes postproc pylowering pythonapi rewrites* runtime* ssa transforms "
        "typed_passes typeinfer untyped_passes withcontexts typing.arraydecl typing.builtins "
        "typing.npydecl",
    ),
)
"""Modules, with the classes and functions that they define."""

NAMES = Names(
    # Python and numba_lto keep notes under these.
    "__annotat* __builtins__ __doc__ __loader__ __path__ __slotnames__ __spec__",
    "__warningregistry__ _numba_lto*",
    # What stands in for a GPU changes no code, since the target is a part of the key.
    "current_context get_current_device get_gpu_compute_capability is_available",
    # These are for a kernel that is already compiled.
    "ForAll _LaunchConfiguration _Linker _Runtime __reduce__ __reduce_ex__ forall launch overloads",
    "rtsys",
)
"""Variables and attributes, with what they hold."""

STATE = Names(
    # The hosts keep what they have worked out in these.
    "*cache _cache_ cache_token _cached_* cached_internal_func *__cached_str *__cached_refstr",
    "*_memo _impl_keys _recent _termcolor_inst _singleton _keys _analysis _compiled_overloads",
    "_inline_overloads _capi _llvm70_capi _llvm70_dll_dirs _NVVM__INSTANCE _env_reloader ALL_DIMS",
    "ALL_SYMBOLS ALL_TYPEVARS _context _dialect_registry _load_on_create_dialects _tg *__uuid",
    "lines func_data global_context _ool_func_* _ffi_instances _device_declarations",
    # These count, or say what has been done or is under way.
    "*counter _typecodes _depth _version _ver _id _pass_id _the_max_label _last_applied_index",
    "_unique_var_count _unique_smem_id _unique_ids shmem_id constant_array_id *_context_id",
    "*_context_ids *_initialized *_initializing *_registered _bf16_registered_globals",
    "_shutting_down _conflicts_filtered _registry_versions lto_warning_raised loc_info callstack",
    "_codelib_stack _temporary_dispatcher_map*",
    # A struct's key has what this holds for its name.
    "_map_be_type_names_to_fe_types",
    # `Registries` reads these tables of a context.
    "_registries _functions _attributes _globals _defns _getattrs _setattrs _casts _get_constants",
)
"""Variables and attributes that the hosts change as they work. A function is never one."""

SETTINGS = Names(
    # These describe the machine, or are for code on the CPU.
    "*NUM_THREADS THREADING_LAYER* CPU_* ENABLE_AVX *_SVML IS_* LOOP_VECTORIZE SLP_VECTORIZE",
    "PARFOR_* PARALLEL_DIAGNOSTICS LLVM_REFPRUNE_* GDB_BINARY USE_LLVMLITE_MEMORY_MANAGER",
    "ENABLE_PROFILING ENABLE_SYS_MONITORING RUNNING_UNDER_PROFILER _HAVE_YAML",
    # These are for the hosts' own caches and error messages.
    "CACHE_* DEBUG_CACHE FUNCTION_CACHE_SIZE CUDA_MLIR_CACHE_DIR CUDA_MLIR_OLD_DISPATCHER_*",
    "DEVELOPER_MODE SHOW_HELP HIGHLIGHT_DUMPS CUDA_MLIR_ICE_FULL_TB",
    # These are for the driver and for launches.
    "DISABLE_CUDA CUDA_DRIVER CUDA_LOG_* CUDA_VERBOSE_JIT_LOG CUDA_MEMORY_MANAGER *_DEALLOCS_COUNT",
    "*_DEALLOCS_RATIO CUDA_LOW_OCCUPANCY_WARNINGS CUDA_WARN_ON_IMPLICIT_COPY",
    "CUDA_ARRAY_INTERFACE_SYNC CUDA_PER_THREAD_DEFAULT_STREAM CUDA_USE_NVIDIA_BINDING",
    "CUDA_ENABLE_MINOR_VERSION_COMPATIBILITY",
    # These choose the target and the headers, which have parts of their own in the keys.
    "CUDA_DEFAULT_PTX_CC CUDA_INCLUDE_PATH CUDA_NVRTC_EXTRA_SEARCH_PATHS",
    # These are numba_lto's own.
    "CUDA_ENABLE_PYNVJITLINK LTO_*",
)
"""Names in a host's ``config``, and variables of the environment without their ``NUMBA_``."""
