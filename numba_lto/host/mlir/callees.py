"""What a function links and needs beside its code, noted and passed on to its callers."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from numba_cuda_mlir.compiler import CompileResult, ExternFunction
from numba_cuda_mlir.descriptor import MLIRDispatcher
from numba_cuda_mlir.linker import Linker, ResolvedLinkPlan
from numba_cuda_mlir.mlir_lowering import MLIRLower
from numba_cuda_mlir.numba_cuda.core import sigutils
from numba_cuda_mlir.numba_cuda.cudadrv import linkable_code

from ...header import seams
from ...kernels.protocol import ArgTypes
from ...pipeline.request import Declaration, Input
from ..link_items import is_settled_source, link_list
from ..numba_core import linkables, overloads, toolkit, tracing
from ..source import Source, SourceText
from . import declarations, targets
from .decorators import CHIP
from .proof_rules import HISTORY


@dataclass
class Needs:
    items: list[object] = field(default_factory=list)
    externs: list[ExternFunction] = field(default_factory=list)
    declarations: list[Declaration] = field(default_factory=list)
    is_cooperative: bool = False
    traces: list[tracing.Trace] = field(default_factory=list)
    """Of the function, and of each that it calls."""


def needs_of(holder: MLIRLower | Linker) -> Needs:
    """Return what is noted there. A result's linker carries that to the function's callers."""
    needs: Needs = vars(holder).setdefault("_numba_lto_needs", Needs())
    return needs


def call_external(
    stock: Callable[..., None],
    self: MLIRLower,
    target: object,
    fn_value: ExternFunction,
    *rest: object,
) -> None:
    if isinstance(fn_value.link, set):  # the host would link them in the order of their addresses
        for item in link_list(fn_value.link):
            self.link_external_item(item)
    stock(self, target, fn_value, *rest)
    needs_of(self).externs.append(fn_value)
    needs_of(self).declarations += filter(None, [declarations.describe(self, fn_value, target)])


def take_over(stock: Callable[..., None], self: MLIRLower, linker: Linker) -> None:
    """Give the caller all that a device function links, most of which the host forgets."""
    if not targets.is_in_front_end():
        return stock(self, linker)
    ours, callees = needs_of(self), needs_of(linker)
    for item in callees.items:
        self.link_external_item(item)
    if callees.is_cooperative:
        self.metadata["use_cooperative"] = True
    for name in "externs", "declarations", "traces":
        getattr(ours, name).extend(getattr(callees, name))
    return None if callees.items else stock(self, linker)


def create_linker(stock: Callable[..., Linker], self: MLIRLower) -> Linker:
    for callee in tracing.current().sources:
        for item in link_list(callee.targetoptions.get("link")):
            self.link_external_item(item)
    linker, needs = stock(self), needs_of(self)
    needs.items = list(self._linked_external_link_items)
    needs.is_cooperative = bool(self.metadata.get("use_cooperative"))
    needs.externs = list({id(extern): extern for extern in needs.externs}.values())
    needs.declarations = list(dict.fromkeys(needs.declarations))
    needs.traces = list(dict.fromkeys(needs.traces))
    linker._numba_lto_needs = needs
    return linker


def compile_callee(
    stock: Callable[..., CompileResult], self: MLIRDispatcher, sig: object, abi_name: object = None
) -> CompileResult:
    """Compile a device function for this GPU. The host would keep the code of the first."""
    argtypes, capability = sigutils.normalize_signature(sig)[0], toolkit.assumed_capability()
    before, is_for_another = self.overloads.get(argtypes), False
    if capability and not getattr(self, CHIP, None):
        self.targetoptions["chip"] = None
        is_for_another = bool(before and before.metadata["gpu_target"]["cc"] != capability)
    with targets.locked() as stack:
        stack.enter_context(overloads.compiling(self, argtypes, anew=is_for_another))
        return compile_as_callee(self, argtypes, lambda: stock(self, sig, abi_name=abi_name))


def compile_as_callee(
    dispatcher: MLIRDispatcher, argtypes: ArgTypes, stock: Callable[[], CompileResult]
) -> CompileResult:
    """Have the host compile a device function, and note what the function reads now."""
    before = dispatcher.overloads.get(argtypes)
    if (result := stock()) is not before:
        HISTORY.keep_callee(dispatcher, result, HISTORY.values.read([dispatcher]))
    return result


def traced(stock: Callable[[], object], function: object, argtypes: ArgTypes) -> object:
    """Compile a function, and add the trace of that to its needs."""
    if not targets.is_in_front_end():
        HISTORY.before_compile(is_proven=False)
    with HISTORY.compiling(function, argtypes) as trace:
        result = stock()
    if linker := getattr(result, "metadata", {}).get("linker"):
        needs_of(linker).traces.append(trace)
    return result


def read(item: object) -> Input:
    return linkables.read(item, linkable_code.LinkableCode)


def resolve_plan(
    stock: Callable[..., ResolvedLinkPlan],
    targetoptions: Mapping[str, object],
    link_items: Iterable[object] = (),
    *args: object,
) -> ResolvedLinkPlan:
    """Show the host each item under a name by which it can decide on LTO."""
    return stock(targetoptions, [*map(_recognisable, link_items)], *args)


def _recognisable(item: object) -> object:
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item).lower()
    return "source.cu" if isinstance(item, Source) or seams.wrappers_among([item]) else item


def add_file(
    stock: Callable[..., None], self: object, item: object, *args: object, **named: object
) -> None:
    """Leave a kernel's items to the pipeline, and give the host those of ``cuda.compile``."""
    if targets.is_in_front_end():
        return
    if is_settled_source(item):
        with targets.TOOLKIT.stock_errors():
            source = read(item)
        item = linkable_code.CUSource(SourceText.of(source), source.name)
    stock(self, os.fspath(item) if isinstance(item, os.PathLike) else item, *args, **named)
