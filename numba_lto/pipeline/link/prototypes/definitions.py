"""The prototypes with which the inputs define a function.

The probe's answers come free with a source's compile, but lack the fields of most structs, and
may belong to a declaration or to another function of that name. The source's debug PTX is certain
and complete, but costs one more compile.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....binaries import dwarf, ptx
from ....binaries.model import Kind
from ....binaries.shapes import Class, Prototype, Shape
from ....cache.layers import Cache
from ....cxx import probe
from ....errors import CompileError
from ....toolkit.libraries import Backend
from ...nvrtc_stage import CompiledSource, compile_source
from ...request import BuildRequest, Declaration, Input, Target
from .. import stubs
from ..checks import Checked
from . import ltoir
from .text import found_text


class Definition(NamedTuple):
    origin: Input
    prototype: Prototype
    text: str | None
    """None for an answer of the probe, which `confirm` has yet to see."""
    problem: str = ""
    """Why the call is wrong, where `prototype` does not show it."""


class Definitions:
    def __init__(
        self,
        request: BuildRequest,
        compiled: Sequence[CompiledSource],
        checked: Sequence[Checked],
        cache: Cache,
        backend: Backend,
    ) -> None:
        self.request, self.backend, self._cache = request, backend, cache
        self._sources = {s.code: s for s in compiled if not s.code.builtin}
        self._builtins = [source.code for source in compiled if source.code.builtin]
        self._declarations = request.ir.declarations if request.ir else ()
        self._binaries = [item for item in checked if not (item.input.builtin or item.input.source)]

    def of(self, declaration: Declaration) -> Iterator[Definition]:
        name = declaration.name
        yield from self._in_ptx.get(name, ())
        yield from self._in_ltoir.get(declaration, ())
        for code, source in self._sources.items():
            text = _text_of(code)
            count = sum(found.name == name for found in probe.definitions(text))
            # Alternatives under #if are no namesakes.
            if name in source.prototypes and not (count > 1 and b"namespace" in text):
                yield Definition(code, source.prototypes[name], None)
            elif count or (name in self._unplaced and self._may_export(code, name)):
                yield from filter(None, [self.confirm(name, code)])

    def confirm(self, name: str, code: Input) -> Definition | None:
        """Return what the linker will really find in that source."""
        functions, debug_info = _read(self._debug_ptx(code))
        if (linked := functions.get(name)) is None:
            return None
        typed = debug_info.function(name)
        if typed is None or len(typed.prototype.shapes) != len(linked.shapes):
            return Definition(code, linked, found_text(name, linked))
        result, *parameters = map(_with_types, linked.shapes, typed.prototype.shapes)
        # A class that cannot be copied as bytes goes by address. Only the probe saw the class.
        written = self._sources[code].prototypes.get(name, linked).parameters
        for index in range(-min(len(written), len(parameters)), 0):
            if written[index].kind is Class.STRUCT and parameters[index].kind is Class.POINTER:
                parameters[index] = parameters[index]._replace(kind=Class.REFERENCE)
        return Definition(code, Prototype(result, tuple(parameters)), typed.text)

    @functools.cached_property
    def _in_ptx(self) -> dict[str, list[Definition]]:
        found: dict[str, list[Definition]] = {}
        for item in self._binaries:
            for code in item.codes:
                image = code.image() if code.kind is Kind.PTX else None
                for name, _, prototype in ptx.defined_functions(image or b""):
                    definition = Definition(item.input, prototype, found_text(name, prototype))
                    found.setdefault(name, []).append(definition)
        return found

    @functools.cached_property
    def _in_ltoir(self) -> dict[Declaration, list[Definition]]:
        """Read only what no other input settles, since that takes as long as a link."""
        found: dict[Declaration, list[Definition]] = {}
        request, missing = self.request, set(self._unplaced)
        for item in self._binaries:
            asked = [each for each in self._declarations if each.name in missing]
            if not (asked and item.has_ltoir and self.backend.library):
                continue
            answers = ltoir.answers(item.input, asked, request.target, self.backend, self._cache)
            for each, (weak, prototype, problem) in answers.items():
                text = found_text(each.name, prototype)
                found.setdefault(each, []).append(Definition(item.input, prototype, text, problem))
                if not weak and item.input.kind is not Kind.ARCHIVE:
                    missing.discard(each.name)
        return found

    @functools.cached_property
    def _unplaced(self) -> set[str]:
        """Name the declared functions that a macro, a header or prebuilt LTO-IR may define."""
        names = {declaration.name for declaration in self._declarations}
        for code in self._builtins:
            names -= {found.name for found in probe.definitions(_text_of(code))}
        for code, source in self._sources.items():
            found = [f for f in probe.definitions(_text_of(code)) if not f.may_be_weak]
            names -= {f.name for f in found if f.is_exported and f.name in source.prototypes}
        for item in self._binaries:
            if names and item.input.kind is not Kind.ARCHIVE:
                names -= {symbol.name for symbol in item.symbols if not symbol.weak}
        return names

    def _may_export(self, code: Input, name: str) -> bool:
        if code.kind is Kind.PTX:
            return any(function.name == name for function in ptx.defined_functions(code.data))
        if len(self._sources) == 1 and not self._binaries:
            return True
        names = tuple(sorted(self._unplaced.difference(self._sources[code].prototypes)))
        return _exports_any(code, names or (name,), self.request.target, self.backend)

    def _debug_ptx(self, code: Input) -> bytes:
        assert code.source
        options = dataclasses.replace(self.request.options, debug_sources=True)
        request = dataclasses.replace(self.request, options=options)
        try:
            return compile_source(code.source, request, self._cache, as_ptx=True).code.data
        except CompileError:  # some inline assembly compiles only with optimisation
            return compile_source(code.source, self.request, self._cache, as_ptx=True).code.data


def _text_of(code: Input) -> bytes:
    assert code.source
    return code.source.data


@functools.lru_cache(maxsize=64)
def _exports_any(code: Input, names: tuple[str, ...], target: Target, backend: Backend) -> bool:
    return bool(stubs.defined_in(code, names, target, backend))


@functools.lru_cache(maxsize=8)
def _read(code: bytes) -> tuple[dict[str, Prototype], dwarf.DebugInfo]:
    functions = {function.name: function.prototype for function in ptx.defined_functions(code)}
    return functions, dwarf.DebugInfo(code)


def _with_types(linked: Shape, typed: Shape) -> Shape:
    """Add the C++ types to a shape from PTX, which has the last word on how a value is passed."""
    is_same = (linked.kind is Class.STRUCT) == (typed.kind is Class.STRUCT)
    if is_same and typed.size and max(linked.size, 4) == max(typed.size, 4):
        return typed._replace(alignment=linked.alignment)
    return linked
