"""Run Numba's front end, the only work done under its global lock, and freeze the result."""

import inspect
import sys
from dataclasses import dataclass, field
from typing import Any

from llvmlite import ir
from numba.cuda import compiler, types
from numba.cuda.codegen import ExternalCodeLibrary
from numba.cuda.core import callconv
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvvm
from numba.cuda.descriptor import cuda_target
from numba.cuda.dispatcher import _Kernel, reshape_funcs

from .. import activity
from ..cache.canonical_ir import canonicalize
from ..pipeline import range_loops
from ..pipeline.request import Declaration, KernelIR
from . import device_functions, hooks, links, numpy_compat, targets, tuning, warning_notes
from .decorators import Extern, link_list, options_as_asked

_PASSED_ON = ("debug", "lineinfo", "forceinline", "fastmath", "max_registers", "lto")
_REGISTRIES = "numba.cuda.cudaimpl"  # imported with the others, by the first compile
_KERNEL_PARAMETERS = inspect.signature(_Kernel.__init__)


@dataclass
class Lowered:
    """All that a kernel needs from the front end."""

    ir: KernelIR
    externs: list[Extern]
    shims: list[tuple[str, str]]
    cooperative: bool
    calls_reshape: bool
    calls_nrt: bool
    call_helper: Any
    skipped_callees: list[Any] = field(default_factory=list)
    """The device functions that were not compiled, since this came from the cache."""
    # The rest is there only if the front end ran in this process.
    other_links: list[Any] = field(default_factory=list)
    """What lowering code added."""
    result: Any = None
    original_modules: list[str] | None = None
    libraries: list[Any] = field(default_factory=list)
    warnings: list[warning_notes.Noted] = field(default_factory=list)

    @property
    def launch_config_sensitive(self) -> bool:
        return bool(self.result and (self.result.metadata or {}).get("launch_config_sensitive"))


def kernel_options(dispatcher: Any) -> dict[str, Any]:
    """The dispatcher's options with numba-cuda's defaults, and its errors for bad ones."""
    given = options_as_asked(dispatcher)
    link_options = given.pop("link_options", ())
    bound = _KERNEL_PARAMETERS.bind(None, dispatcher.py_func, (), **given)
    bound.apply_defaults()
    options = dict(bound.arguments, link_options=link_options)
    if options["device"]:
        raise RuntimeError("Cannot compile a device function as a kernel")
    options["link"] = link_list(options["link"])
    return options


def nvvm_options(options: dict[str, Any]) -> dict[str, Any]:
    debug = {"g": None} if options["debug"] else {}
    return {"fastmath": options["fastmath"], "opt": 3 if options["opt"] else 0, **debug}


def holds_global_lock() -> bool:
    locks = global_compiler_lock._numba_lock, global_compiler_lock._cuda_lock
    return any(lock._lock._is_owned() for lock in locks)


def lower(
    options: dict[str, Any], argtypes: tuple[Any, ...], capability: tuple[int, int]
) -> Lowered:
    with (
        global_compiler_lock,
        tuning.interpreter(is_loading=_REGISTRIES not in sys.modules),
        hooks.installed(hooks.When.FRONT_END) as is_temporary,
    ):
        numpy_compat.import_affected_modules()
        activity.count("frontend")
        try:
            with targets.assuming(capability), warning_notes.noting() as noted:
                result = compiler.compile_cuda(
                    options["py_func"],
                    types.void,
                    argtypes,
                    nvvm_options=nvvm_options(options),
                    cc=capability,
                    **{name: options[name] for name in _PASSED_ON},
                )
        finally:
            if is_temporary:
                device_functions.hide_results()
        entry = result.library.get_function(result.fndesc.llvm_func_name)
        compiler.kernel_fixup(entry, options["debug"])
        if options["debug"] and options["lto"]:
            _keep_error_globals(entry)
        nvvm.set_launch_bounds(entry, options["launch_bounds"])
        # Still under the lock: the next kernel changes the linkage in modules that we share.
        libraries = _with_dependencies(result.library)
        modules = [lib._module for lib in libraries if getattr(lib, "_module", None) is not None]
        texts = [str(module) for module in modules]
        called = {f.name for module in modules for f in module.functions if f.is_declaration}
        added = result.library._linking_files
        shims = {item: links.shim_part(item, called) for item in added}

    canonical, entry_name = canonicalize(list(map(nvvm.llvm_replace, texts)), entry.name)
    externs = _externs(libraries)
    declared = {item for extern in externs for item in extern.links}
    declarations = dict.fromkeys(_declaration(e) for e in externs if e.name in called)
    inlined = [declaration.name for declaration in declarations if options["lto"]]
    loops = bool(inlined) and range_loops.call_any(canonical, inlined)
    return Lowered(
        KernelIR(tuple(canonical), entry_name, tuple(declarations), loops),
        [extern for extern in externs if extern.links],
        sorted(filter(None, shims.values())),
        cooperative=result.library.use_cooperative,
        calls_reshape=not called.isdisjoint(reshape_funcs),
        calls_nrt=not called.isdisjoint(_Kernel.NRT_functions),
        call_helper=result.call_helper,
        other_links=link_list({item for item in added - declared if not shims[item]}),
        result=result,
        original_modules=[text.replace(entry.name, entry_name) for text in texts],
        libraries=libraries,
        warnings=[*noted.values()],
    )


def _keep_error_globals(entry: Any) -> None:
    """Only the host reads where a kernel raised, so LTO would drop these variables."""
    used = entry.module.get_global("llvm.used")
    kept = [v for v in entry.module.global_values if v.name.startswith(f"{entry.name}__")]
    pointer = used.value_type.element
    items = [*used.initializer.constant, *(variable.bitcast(pointer) for variable in kept)]
    used.value_type = ir.ArrayType(pointer, len(items))
    used.initializer = ir.Constant(used.value_type, items)


def _with_dependencies(kernel: Any) -> list[Any]:
    libraries, seen = [kernel], {kernel}
    for library in libraries:
        new: set[Any] = getattr(library, "_linking_libraries", set()) - seen
        seen |= new
        libraries += new
    return libraries


def _externs(libraries: list[Any]) -> list[Extern]:
    external = [library for library in libraries if isinstance(library, ExternalCodeLibrary)]
    externs = filter(None, (getattr(library, "_numba_lto_extern", None) for library in external))
    return sorted(externs, key=lambda extern: (extern.name, extern.number))


def _declaration(extern: Extern) -> Declaration:
    signature = extern.signature
    convention = callconv.CUDACABICallConv if extern.abi == "c" else callconv.CUDACallConv
    function_type = convention(cuda_target.target_context).get_function_type(
        signature.return_type, signature.args
    )
    returns_nothing = signature.return_type == types.none
    result = "void" if returns_nothing else signature.return_type
    return Declaration(
        extern.name,
        extern.abi,
        f"{result}({', '.join(map(str, signature.args))})",
        str(function_type.return_type),
        tuple(map(str, function_type.args)),
        returns_nothing,
    )
