"""Numba's front end, the only work done under its global lock, with its options and its result."""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from llvmlite import ir
from numba.cuda import compiler, types, utils
from numba.cuda.codegen import CodeLibrary, ExternalCodeLibrary
from numba.cuda.core import ir as numba_ir
from numba.cuda.core.callconv import _MinimalCallHelper
from numba.cuda.cudadrv import nvvm
from numba.cuda.descriptor import cuda_target
from numba.cuda.dispatcher import CUDADispatcher, _Kernel, reshape_funcs
from numba.cuda.lowering import Lower

from ...header import seams
from ...kernels.protocol import ArgTypes
from ...pipeline.request import KernelIR
from ...process import activity, tuning
from ..link_items import link_list
from ..numba_core import tracing
from ..numba_core.history import Skipped
from ..patching import When
from . import activation, callees, declarations, hooks, locks, targets
from .canonical_ir import canonicalize, for_export
from .decorators import Extern
from .proof_rules import HISTORY, REGISTRIES

_PASSED_ON = ("debug", "lineinfo", "forceinline", "fastmath", "max_registers", "lto")
_SHIM_MODULES = ("cuda_fp16", "cuda_bf16", "cuda_fp8")


class Export(NamedTuple):
    """The arguments of ``cuda.compile`` that ``cuda.jit`` lacks."""

    is_device: bool
    abi: str
    abi_info: tuple[tuple[str, object], ...]
    return_type: types.Type | None
    to_ltoir: bool


class JitOptions(NamedTuple):
    """The arguments of ``cuda.jit``, as they were given: Numba mangles them into symbols."""

    py_func: Callable[..., None]
    debug: bool
    lineinfo: bool
    forceinline: bool
    fastmath: bool
    opt: bool
    lto: bool
    max_registers: int | None
    launch_bounds: int | tuple[int, ...] | None
    shared_memory_carveout: int | str | None
    extensions: Sequence[object] | None
    export: Export | None = None
    """Set if the code goes to the caller of ``cuda.compile``, and not to a link."""

    @property
    def for_nvvm(self) -> dict[str, object]:
        debug = {"g": None} if self.debug else {}
        lto = {"gen-lto": None} if self.export and self.export.to_ltoir else {}
        return {"fastmath": self.fastmath, "opt": 3 if self.opt else 0, **debug, **lto}


class Fresh(NamedTuple):
    """What there is only if the front end ran in this process."""

    result: compiler.CUDACompileResult
    modules: list[str]
    """The IR with Numba's own names."""
    traces: list[tracing.Trace]
    """Of the kernel and of each device function, which may have been compiled earlier."""


@dataclass(frozen=True)
class Lowered:
    """All that a kernel needs from the front end."""

    ir: KernelIR
    externs: list[Extern]
    shims: list[tuple[str, str]]
    cooperative: bool
    calls_reshape: bool
    calls_nrt: bool
    call_helper: _MinimalCallHelper
    return_type: types.Type
    callees: list[CUDADispatcher]
    """The device functions that are part of it, each of which may have ``link=``."""
    own_links: tuple[object, ...] = ()
    added_links: Sequence[object] = ()
    """What lowering code added."""
    skipped: "Skipped[Lowered] | None" = None
    """Set if this came from the cache."""
    fresh: Fresh | None = None
    units: "seams.Units | None" = None
    """The C++ that it calls through a ``Header``."""

    @property
    def entry_name(self) -> str:
        return self.ir.entry_name

    @property
    def found_links(self) -> list[object]:
        of_callees = {item for f in self.callees for item in link_list(f.targetoptions.get("link"))}
        of_externs = [item for extern in self.externs for item in extern.links]
        return [
            *of_externs,
            *link_list(of_callees),
            *(self.units.links if self.units else ()),
            *self.added_links,
        ]

    @property
    def launch_config_sensitive(self) -> bool:
        metadata = self.fresh and self.fresh.result.metadata
        return bool(metadata and metadata.get("launch_config_sensitive"))


@contextmanager
def _front_end() -> Iterator[bool]:
    """Yield whether the hooks are there only for this block."""
    with locks.locked() as stack:
        stack.enter_context(tuning.interpreter(is_loading=REGISTRIES not in sys.modules))
        is_temporary = stack.enter_context(hooks.PATCHES.installed(When.FRONT_END))
        activation.import_for_old_numpy()
        yield is_temporary


def load() -> None:
    # As in a compile: under the CPU's target, Numba drops extensions that are for CUDA alone.
    with _front_end(), utils.numba_target_override():
        cuda_target.typing_context.refresh()
        cuda_target.target_context.refresh()
        nvvm.NVVM()


def lower(options: JitOptions, argtypes: ArgTypes, capability: tuple[int, int]) -> Lowered:
    export = options.export
    convention = {"abi": export.abi, "abi_info": dict(export.abi_info)} if export else {}
    with _front_end() as is_temporary:
        activity.count("frontend")
        try:
            with targets.assuming(capability), HISTORY.compiling(options.py_func) as trace:
                result = compiler.compile_cuda(
                    options.py_func,
                    export.return_type if export else types.void,
                    argtypes,
                    nvvm_options=options.for_nvvm,
                    cc=capability,
                    **convention,
                    **{name: getattr(options, name) for name in _PASSED_ON},
                )
        finally:
            if is_temporary:
                callees.hide_results()
        entry = result.library.get_function(result.fndesc.llvm_func_name)
        if not (export and export.is_device):
            _make_kernel(entry, result.signature.return_type, options)
        # Still under the lock: the next kernel changes the linkage in modules that we share.
        libraries = _with_dependencies(result.library)
        modules = [lib._module for lib in libraries if getattr(lib, "_module", None) is not None]
        wrappers = seams.wrappers_among(result.library._linking_files)
        for function in (f for module in modules for f in module.functions if wrappers):
            # Numba lets NVVM drop what no Python code calls, but C++ calls these.
            if function.name.startswith("__nl_n") and not function.is_declaration:
                function.linkage = "weak_odr"
        texts = [str(module) for module in modules]
        called = {f.name for module in modules for f in module.functions if f.is_declaration}
        added = result.library._linking_files.difference(wrappers)
        shims = {item: _shim_part(item, called) for item in added}

    externs = _externs(libraries)
    used = [extern for extern in externs if extern.name in called]
    edited = list(map(nvvm.llvm_replace, texts))
    if export:
        is_named = "abi_name" in dict(export.abi_info)
        canonical, entry_name = for_export(edited, entry.name, is_named)
    else:
        edited = [declarations.ready_to_link(text, used) for text in edited]
        canonical, entry_name = canonicalize(edited, entry.name)
    units, canonical = seams.gather(wrappers, canonical)
    described = tuple(dict.fromkeys(declarations.describe(each, modules) for each in used))
    traces = [trace, *(found.trace for found in map(callees.origin, libraries) if found)]
    original = [text.replace(entry.name, entry_name) for text in texts]
    declared = {item for extern in externs for item in extern.links}
    others = link_list({item for item in added - declared if not shims[item]})
    return Lowered(
        KernelIR(tuple(canonical), entry_name, described),
        [extern for extern in externs if extern.links],
        sorted(filter(None, shims.values())),
        cooperative=result.library.use_cooperative,
        calls_reshape=not called.isdisjoint(reshape_funcs),
        calls_nrt=not called.isdisjoint(_Kernel.NRT_functions),
        call_helper=result.call_helper,
        return_type=result.signature.return_type,
        callees=list(dict.fromkeys(source for each in traces for source in each.sources)),
        fresh=Fresh(result, original, traces),
        added_links=others,
        units=units,
    )


def pre_block(stock: Callable[..., None], self: Lower, block: numba_ir.Block) -> None:
    """Make the stack slots in the order of their names. Numba's order follows the hash seed."""
    if block == self.firstblk:
        self._cur_ir_block = block
        self.builder.position_at_end(self.blkmap[self.firstblk])
        deleted = (each.find_insts(numba_ir.del_types) for each in self.blocks.values())
        for name in sorted({statement.value for found in deleted for statement in found}):
            self._alloca_var(name, self.typeof(name))
    stock(self, block)


def _make_kernel(entry: ir.Function, return_type: types.Type, options: JitOptions) -> None:
    if return_type != types.void:
        raise TypeError("CUDA kernel must have void return type.")
    compiler.kernel_fixup(entry, options.debug)
    if options.debug and options.lto:
        _keep_error_globals(entry)
    nvvm.set_launch_bounds(entry, options.launch_bounds)


def _keep_error_globals(entry: ir.Function) -> None:
    """Keep the variables that say where a kernel raised. No code reads them, so LTO would not."""
    used = entry.module.get_global("llvm.used")
    kept = [v for v in entry.module.global_values if v.name.startswith(f"{entry.name}__")]
    pointer = used.value_type.element
    items = [*used.initializer.constant, *(variable.bitcast(pointer) for variable in kept)]
    used.value_type = ir.ArrayType(pointer, len(items))
    used.initializer = ir.Constant(used.value_type, items)


def _with_dependencies(kernel: CodeLibrary) -> list[CodeLibrary]:
    libraries, seen = [kernel], {kernel}
    for library in libraries:
        new: set[CodeLibrary] = getattr(library, "_linking_libraries", set()) - seen
        seen |= new
        libraries += new
    return libraries


def _externs(libraries: list[CodeLibrary]) -> list[Extern]:
    external = [library for library in libraries if isinstance(library, ExternalCodeLibrary)]
    externs = filter(None, (getattr(library, "_numba_lto_extern", None) for library in external))
    return sorted(externs, key=lambda extern: (extern.name, extern.number))


def _shim_part(item: Any, called: Collection[str]) -> tuple[str, str] | None:
    """Return a name and the part of it that is `called`, if `item` is one of Numba's shims.

    A shim holds every function that any kernel of this process has used so far, in that order.
    """
    for name in _SHIM_MODULES:
        module = sys.modules.get(f"numba.cuda._internal.{name}")
        if module and item is module.shim_obj:
            head, *functions = re.split(r'(?=extern "C" __device__)', item.data)
            wanted = {
                function.strip()
                for function in functions
                if any(word in called for word in re.findall(r"\w+", function.partition("(")[0]))
            }
            return f"{name}_shim.cu", "\n".join([head.strip(), *sorted(wanted), ""])
    return None
