"""The prototypes with which the inputs define the declared functions.

The probe's answers come free with a source's compile, but lack the fields of most structs, and
may belong to a declaration or to another function of that name. The source's debug PTX is certain
and complete, but costs one more compile.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....binaries import dwarf, ptx
from ....binaries.model import Arch, Kind
from ....binaries.shapes import Class, Prototype, Shape
from ....cache.layers import Cache
from ....cxx import probe
from ....errors import CompileError
from ....toolkit import libraries
from ...nvrtc_stage import CompiledSource, to_ptx
from ...request import BuildRequest, Declaration, Input, Target
from .. import stubs
from ..checks import Checked
from . import ltoir
from .comparison import Definition, Mismatch, compare, holds_numbers


def find(
    request: BuildRequest, sources: Sequence[CompiledSource], given: Sequence[Checked], cache: Cache
) -> Iterator[Definition]:
    """Yield each definition, except those that the probe has shown to be right."""
    declarations, target = request.declarations, request.target
    if not declarations:
        return
    prebuilt = [item for item in given if not (item.input.builtin or item.input.source)]
    for item in prebuilt:
        for image in (code.image() for code in item.codes if code.kind is Kind.PTX):
            defined = ptx.functions(image or b"")
            for each in declarations:
                if each.name in defined:
                    yield Definition(each, item.input, defined[each.name].prototype)

    # LTO-IR is read only for what no other input settles, since that takes as long as a link.
    unplaced = _unplaced(declarations, sources, prebuilt)
    missing = set(unplaced)
    for item in prebuilt:
        asked = [each for each in declarations if each.name in missing]
        if asked and item.has_ltoir and libraries.backend().library:
            for found, is_weak in ltoir.definitions(item.input, asked, target, cache):
                yield found
                if not is_weak and item.input.kind is not Kind.ARCHIVE:
                    missing.discard(found.declaration.name)

    users = [source for source in sources if not source.code.builtin]
    for source in users:
        code, text = source.code, source.source.data
        unanswered = frozenset(unplaced.difference(source.prototypes))
        is_alone = len(users) == 1 and not prebuilt and code.kind is Kind.LTOIR
        for each in declarations:
            count = sum(found.name == each.name for found in probe.definitions(text))
            # Alternatives under #if are no namesakes.
            if each.name in source.prototypes and not (count > 1 and b"namespace" in text):
                is_in_doubt = not _is_plainly_right(each, source.prototypes[each.name], target.arch)
            elif count or each.name not in unplaced:
                is_in_doubt = count > 0
            else:
                is_in_doubt = is_alone or each.name in _exported(code, unanswered, target)
            if is_in_doubt and (compiled := _as_compiled(each, source, request, cache)):
                yield compiled


def _unplaced(
    declared: Sequence[Declaration], sources: Sequence[CompiledSource], prebuilt: Sequence[Checked]
) -> set[str]:
    """Name the declared functions that a macro, a header or prebuilt LTO-IR may define."""
    names = {declaration.name for declaration in declared}
    for source in sources:
        for found in probe.definitions(source.source.data):
            is_strong = found.is_exported and not found.may_be_weak
            if source.code.builtin or (is_strong and found.name in source.prototypes):
                names.discard(found.name)
    for item in prebuilt:
        if names and item.input.kind is not Kind.ARCHIVE:
            names -= {symbol.name for symbol in item.symbols if not symbol.weak}
    return names


@functools.lru_cache(maxsize=64)
def _exported(code: Input, names: frozenset[str], target: Target) -> set[str]:
    if code.kind is Kind.PTX:
        return set(ptx.functions(code.data))
    return {symbol.name for symbol in stubs.defined_in(code, names, target)}


def _is_plainly_right(declaration: Declaration, answer: Prototype, arch: Arch) -> bool:
    """Tell whether the probe's answer is right, whatever the fields that it lacks may be."""
    shapes = list(answer.shapes)
    if declaration.slot:
        shapes += [slot.pointee for slot in answer.parameters[:1] if slot.pointee]
    if any(shape.is_opaque for shape in shapes):
        return False
    try:
        comparison = compare(declaration, answer, arch)
    except Mismatch:
        return False
    return not comparison.doubts and not any(
        holds_numbers(passed) and taken.is_opaque and taken.size != passed.size
        for _, passed, taken in comparison.pointees()
    )


def _as_compiled(
    declaration: Declaration, source: CompiledSource, request: BuildRequest, cache: Cache
) -> Definition | None:
    """Return what the linker will really find in that source."""
    debugged = replace(request, options=replace(request.options, debug_sources=True))
    try:
        code = to_ptx(source.source, debugged, cache)
    except CompileError:  # some inline assembly compiles only with optimisation
        code = to_ptx(source.source, request, cache)
    functions, debug_info = _read(code.data)
    if declaration.name not in functions:
        return None
    linked = functions[declaration.name].prototype
    text, typed = debug_info.function(declaration.name) or ("", linked)
    if len(typed.shapes) != len(linked.shapes):
        return Definition(declaration, source.code, linked)
    result, *parameters = map(_with_types, linked.shapes, typed.shapes)
    # A class that cannot be copied as bytes goes by address. Only the probe saw the class.
    written = source.prototypes.get(declaration.name, linked).parameters
    for index in range(-min(len(written), len(parameters)), 0):
        if written[index].kind is Class.STRUCT and parameters[index].kind is Class.POINTER:
            parameters[index] = parameters[index]._replace(kind=Class.REFERENCE)
    return Definition(declaration, source.code, Prototype(result, tuple(parameters)), text)


@functools.lru_cache(maxsize=8)
def _read(code: bytes) -> tuple[dict[str, ptx.Function], dwarf.DebugInfo]:
    return ptx.functions(code), dwarf.DebugInfo(code)


def _with_types(linked: Shape, typed: Shape) -> Shape:
    """Add the C++ types to a shape from PTX, which has the last word on how a value is passed."""
    is_same = (linked.kind is Class.STRUCT) == (typed.kind is Class.STRUCT)
    if is_same and typed.size and max(linked.size, 4) == max(typed.size, 4):
        return typed._replace(alignment=linked.alignment)
    return linked
