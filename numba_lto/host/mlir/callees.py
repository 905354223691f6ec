"""What a function needs beside its code, noted as it is lowered and passed on to its callers."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from numba_cuda_mlir.compiler import CompileResult, ExternFunction
from numba_cuda_mlir.descriptor import MLIRDispatcher
from numba_cuda_mlir.linker import Linker
from numba_cuda_mlir.mlir_lowering import MLIRLower
from numba_cuda_mlir.numba_cuda.core import sigutils

from ...pipeline.request import Declaration
from ...proof import bytecode
from ...proof.values import Unprovable
from ...proof.walk import CalleeWalk, Walk
from ..common import inlining, operations, overloads, toolkit, warning_notes
from ..link_items import link_list
from . import declarations, targets
from .decorators import CHIP
from .proof_rules import HISTORY, RULES


@dataclass
class Needs:
    items: list[object] = field(default_factory=list)
    externs: list[ExternFunction] = field(default_factory=list)
    declarations: list[Declaration] = field(default_factory=list)
    is_cooperative: bool = False
    operations: set[str] = field(default_factory=set)
    warnings: list[warning_notes.Noted] = field(default_factory=list)
    parts: list[tuple[Callable[..., object], set[str], int]] = field(default_factory=list)
    """The arguments of `Fingerprint.check_part`, for each function that it calls."""


def needs_of(holder: MLIRLower | Linker) -> Needs:
    """A result's linker carries them to the callers, as it does the host's own LTO-IR."""
    needs: Needs = vars(holder).setdefault("_numba_lto_needs", Needs())
    return needs


def call_external(
    stock: Callable[..., None],
    self: MLIRLower,
    target: object,
    fn_value: ExternFunction,
    *rest: object,
) -> None:
    stock(self, target, fn_value, *rest)
    needs_of(self).externs.append(fn_value)
    needs_of(self).declarations += filter(None, [declarations.describe(self, fn_value, target)])


def take_over(stock: Callable[..., None], self: MLIRLower, linker: Linker) -> None:
    """The host forgets most of what a device function links."""
    if not targets.is_in_front_end():
        return stock(self, linker)
    ours, callees = needs_of(self), needs_of(linker)
    for item in callees.items:
        self.link_external_item(item)
    if callees.is_cooperative:
        self.metadata["use_cooperative"] = True
    for name in "externs", "declarations", "warnings", "parts":
        getattr(ours, name).extend(getattr(callees, name))
    ours.operations |= callees.operations
    return None if callees.items else stock(self, linker)


def create_linker(stock: Callable[..., Linker], self: MLIRLower) -> Linker:
    for callee in inlining.so_far():
        for item in link_list(callee.targetoptions.get("link")):
            self.link_external_item(item)
    linker, needs = stock(self), needs_of(self)
    needs.items = list(self._linked_external_link_items)
    needs.is_cooperative = bool(self.metadata.get("use_cooperative"))
    needs.externs = list({id(extern): extern for extern in needs.externs}.values())
    needs.declarations = list(dict.fromkeys(needs.declarations))
    needs.parts = list({id(part): part for part in needs.parts}.values())
    linker._numba_lto_needs = needs
    return linker


def compile_callee(
    stock: Callable[..., CompileResult], self: MLIRDispatcher, sig: object, abi_name: object = None
) -> CompileResult:
    """The host would keep the code that it made for the first GPU."""
    argtypes, capability = sigutils.normalize_signature(sig)[0], toolkit.assumed_capability()
    before, is_for_another = self.overloads.get(argtypes), False
    if capability and not getattr(self, CHIP, None):
        self.targetoptions["chip"] = None
        is_for_another = bool(before and before.metadata["gpu_target"]["cc"] != capability)
    with targets.locked() as stack:
        stack.enter_context(overloads.compiling(self, argtypes, anew=is_for_another))
        result = stock(self, sig, abi_name=abi_name)
        if result is not before:
            note_compiled(self)
        return result


def note_compiled(dispatcher: MLIRDispatcher) -> None:
    summary = None
    with contextlib.suppress(Unprovable, RecursionError):
        summary = _summary(dispatcher)
    vars(dispatcher).setdefault("_numba_lto_summaries", []).append(summary)


def noting(stock: Callable[[], object], function: Callable[..., object]) -> object:
    """Compile a function, and add to its needs what the front end asked for and warned of."""
    if not targets.is_in_front_end():
        HISTORY.survey()
    with operations.noting() as asked, warning_notes.noting() as warned, inlining.noting():
        result = stock()
    HISTORY.note_compiled(function, asked)
    if linker := getattr(result, "metadata", {}).get("linker"):
        needs = needs_of(linker)
        needs.operations |= asked
        needs.warnings += warned.values()
        needs.parts.append((function, asked, RULES.registries.count))
    return result


def _summary(dispatcher: object) -> object:
    """Of the values that it reads. The host compiles it through copies with other options."""
    walk = CalleeWalk(RULES, dispatcher)
    own = f" of {walk.functions[0].__qualname__}"
    return [text for name, text in walk.parts.items() if not name.endswith(own)], walk.externs


def check(walk: Walk) -> None:
    """Raise `Unprovable` unless the callees would be compiled as they now stand."""
    for callee in walk.dispatchers[1:]:
        function, compilers = callee.py_func, RULES.compilers(callee)
        seen = [each for c in compilers for each in vars(c).get("_numba_lto_summaries", ())]
        was_unseen = not seen and callee.targetoptions.get("device") and overloads.settled(callee)
        is_changed = was_unseen or (seen and seen.count(_summary(callee)) < len(seen))
        if is_changed and not RULES.library.has_code(function):
            raise Unprovable(
                f"{function.__qualname__} was compiled before a value that it uses changed",
                "Pass that value as an argument",
                bytecode.place(function.__code__),
            )
