"""The host's front end, its MLIR passes and its call of NVVM, and their frozen result."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from numba_cuda_mlir import mlir_compiler, mlir_lowering, mlir_optimization
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir.descriptor import mlir_target
from numba_cuda_mlir.linker import Linker
from numba_cuda_mlir.lowering_utilities import context
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.compiler import CUDACompileResult
from numba_cuda_mlir.numba_cuda.core import config

from ...binaries.model import Arch
from ...header import seams
from ...kernels.protocol import ArgTypes
from ...pipeline.build import warn_of_lost_lines
from ...pipeline.request import Declaration
from ...process import activity, tuning
from ..numba_core import counters
from ..numba_core.history import Skipped
from ..patching import When
from . import callees, hooks, targets
from .declarations import symbol_of

IR_WITH_LINES = "numba_lto_ir"
KEPT = (
    *("func_name", "ptx", "mlir_module_optimized", "needs_nrt", "nrt_inline", "use_cooperative"),
    *("has_runtime_sized_shared_memory", "required_dynamic_shared_memory", IR_WITH_LINES),
)
"""What a launch and the ``inspect`` methods read of a result's metadata."""
_COUNTED = re.compile(r"(static_shared_memory_|constant_array_|__numba_cuda_mlir_str_)\d+")
_ADDRESS = re.compile(r"(?<=_)\d{9,}")
_VARIABLE = re.compile(r'di_local_variable<[^"\n]*name = "(\w+)"')


@dataclass(frozen=True)
class Lowered:
    code: bytes
    is_ltoir: bool
    metadata: Mapping[str, Any]
    link_options: Sequence[str]
    items: Sequence[object]
    """All that it links, but for the device runtime."""
    needs_runtime: bool
    declarations: Sequence[Declaration]
    skipped: "Skipped[Lowered] | None" = None
    fresh: CUDACompileResult | None = None
    units: "seams.Units | None" = None
    """Those of the items that it calls through a ``Header``."""

    @property
    def entry_name(self) -> str:
        return str(self.metadata["func_name"])

    @property
    def cooperative(self) -> bool:
        return bool(self.metadata.get("use_cooperative"))


class _NoLinker:
    """Takes the kernel's code from the host, and links nothing."""

    def recreate_with_lto(self, **_: object) -> "_NoLinker":
        return self

    def add_ptx(self, ptx: bytes) -> None:
        pass

    def complete(self) -> object:
        return SimpleNamespace(code=None)


@contextmanager
def _front_end(capability: tuple[int, int]) -> Iterator[None]:
    with targets.locked() as stack:
        is_loading = "numba_cuda_mlir.lowering.numpy" not in sys.modules
        stack.enter_context(tuning.interpreter(is_loading=is_loading))
        stack.enter_context(hooks.PATCHES.installed(When.FRONT_END))
        with targets.assuming(capability):
            mlir_target.ensure_initialized()
            yield


def load() -> None:
    with _front_end(config.CUDA_DEFAULT_PTX_CC):
        context.get_context()


def lower(
    function: Callable[..., object], argtypes: ArgTypes, options: Mapping[str, object], arch: Arch
) -> Lowered:
    with _front_end(arch.capability):
        activity.count("frontend")
        result = mlir_compiler.compile_mlir(function, None, argtypes, targetoptions=dict(options))
        metadata = result.metadata
        linker, metadata["linker"] = metadata["linker"], _NoLinker()
        needs = callees.needs_of(linker)
        wrappers = seams.wrappers_among(needs.items)
        renamed = _new_symbols(metadata["mlir_module"])
        if options.get("debug"):
            renamed |= _new_variables(metadata)
        units = _rename(metadata, renamed, wrappers) if renamed or wrappers else None
        activity.count("nvvm")
        mlir_optimization.optimize(result)
        metadata["linker"] = linker
        metadata["func_name"] = renamed.get(metadata["func_name"], metadata["func_name"])
        if options.get("lineinfo") and metadata.get("ltoir"):
            metadata[IR_WITH_LINES] = _ir_with_lines(result)
    linked = [item for item in needs.items if item not in wrappers]
    items = [item for item in linked if not str(item).endswith("libcudadevrt.a")]
    return Lowered(
        metadata.get("ltoir") or metadata["ptx"].encode(),
        bool(metadata.get("ltoir")),
        {name: metadata[name] for name in KEPT if name in metadata},
        _link_options(linker),
        [*items, *(units.links if units else ())],
        len(items) < len(linked),
        needs.declarations,
        fresh=result,
        units=units,
    )


def _ir_with_lines(result: CUDACompileResult) -> str | None:
    """Return LLVM IR to compile again, since below sm_100 the host's LTO-IR has no lines."""
    if result.metadata["gpu_target"]["cc"] >= (10, 0):
        return None
    # MLIR cannot parse a barrier that it has printed with its place.
    printed = re.sub(
        r"(nvvm\.barrier) loc\(#\w+\)", r"\1", result.metadata["mlir_module_optimized"]
    )
    result.metadata["mlir_module_optimized"] = printed
    try:
        text: str = mlir_optimization.get_llvmir(result)
    except ir.MLIRError as error:
        warn_of_lost_lines(result.metadata["func_name"], error)
        return None
    # NVVM needs these three, and C++ gives the flag another behaviour.
    text = re.sub(r"(?m)^(@.* addrspace\(3\) global .*) zeroinitializer", r"\1 undef", text)
    text = text.replace("-i64:64:64-f32", "-i64:64:64-i128:128:128-f32", 1)
    text = text.replace("emissionKind: ,", "emissionKind: DebugDirectivesOnly,")
    return text.replace('i32 2, !"Debug Info Version"', 'i32 1, !"Debug Info Version"')


def _link_options(linker: Linker) -> list[str]:
    level, used = linker._optimization_level, linker.variables_used
    return [
        *([f"-O{level}"] if level != 3 else []),
        *(["-g"] if linker._debug else []),
        *(["-lineinfo"] if linker.lineinfo else []),
        *(f"-Xptxas={option}" for option in _listed(linker._ptxas_options)),
        *(f"-variables-used={name}" for name in _listed(used)),
        *(["-optimize-unused-variables"] if used else []),
    ]


def _listed(value: str | Sequence[str] | None) -> Sequence[str]:
    return [value] if isinstance(value, str) and value else value or ()


def allocate_variables(
    stock: Callable[..., None], self: mlir_lowering.MLIRLower, counts: dict[str, int]
) -> None:
    """Give a tuple of pointers a slot for each item. The host would put them in a memref."""
    counts = dict(counts)
    for name in [name for name, count in counts.items() if count > 1]:
        kind = self.get_numba_type(name)
        if isinstance(kind, types.UniTuple) and "llvm.ptr" in str(self.get_storage_type(kind)):
            self.varmap[name], counts[name] = self._allocate_stack_slot_for_type(kind), 1
    stock(self, counts)


def _new_symbols(module: ir.Module) -> dict[str, str]:
    """Map each symbol that carries an address or a counter to one on which all processes agree."""
    (gpu_module,) = (op for op in module.body if op.operation.name == "gpu.module")
    renamed: dict[str, str] = {}
    record = counters.numbering()
    for operation in gpu_module.regions[0].blocks[0].operations:
        name, number, kind = symbol_of(operation) or "", str(len(renamed)), operation.operation.name
        new, is_callee = name, kind == "func.func" and not operation.is_external
        if counted := _COUNTED.fullmatch(name):
            new = counted[1] + number
        if is_callee:
            new = _ADDRESS.sub(lambda old: number.zfill(len(old[0])), new)  # noqa: B023
        if is_callee or kind == "gpu.func":
            new = counters.RECORD_CODE.sub(lambda old: record(old[0]), new)
        if counted or new != name:
            renamed[name] = new
    return renamed


def _new_variables(metadata: dict[str, Any]) -> dict[str, str]:
    """Map the inlined variables that debug information names in the same way."""
    number = counters.numbering()
    names = _VARIABLE.findall(mlir_lowering.get_mlir_module_str(metadata))
    pairs = ((name, counters.renumbered_variable(name, number)) for name in names)
    return {name: new for name, new in pairs if new != name}


def _rename(
    metadata: dict[str, Any], renamed: Mapping[str, str], wrappers: Sequence[object]
) -> "seams.Units | None":
    """Rename the module's symbols. Return the units that hold the `wrappers` under new names."""
    text = mlir_lowering.get_mlir_module_str(metadata)
    text = re.sub(r'(?<=[@"])[\w.$]+', lambda word: renamed.get(word[0], word[0]), text)
    units, (text,) = seams.gather(wrappers, [text])
    with context.get_context():
        metadata["mlir_module"], metadata["mlir_module_str"] = ir.Module.parse(text), text
    return units
