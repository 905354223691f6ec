"""Find the prototype with which the inputs define a function.

A source's prototypes come free with its compile, but may belong to a declaration or to another
function of that name. Its PTX is certain, but costs a compile and shows only counts and sizes.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..binaries import ptx
from ..binaries.model import Kind
from .checks import Checked
from .probe import Prototype, Shape, is_askable, likely_functions
from .request import Input
from .sources import CompiledSource


class Definition(NamedTuple):
    origin: Input
    prototype: Prototype


class Definitions:
    def __init__(
        self,
        compiled: Sequence[CompiledSource],
        checked: Sequence[Checked],
        compile_again: Callable[..., CompiledSource],
    ) -> None:
        self._sources = [source for source in compiled if not source.code.builtin]
        self._compile_again = compile_again
        binaries = [item for item in checked if not (item.input.builtin or item.input.source)]
        self._has_binaries = bool(binaries)
        self._in_ptx: dict[str, list[Definition]] = {}
        for item in binaries:
            for code in item.codes:
                image = code.image() if code.kind is Kind.PTX else None
                for function in ptx.defined_functions(image or b""):
                    found = Definition(item.input, _from_ptx(function))
                    self._in_ptx.setdefault(function.name, []).append(found)

    def of(self, name: str) -> list[Definition]:
        found = [
            Definition(source.code, source.prototypes[name])
            for source in self._sources
            if name in source.prototypes
        ]
        return found + self._in_ptx.get(name, []) or list(self._hidden(name))

    def _hidden(self, name: str) -> Iterator[Definition]:
        """Made by a macro or a header, overloaded, or in a namespace."""
        for source in self._sources:
            text = source.code.source
            assert text
            if self._has_binaries and name.encode() not in text.data:
                continue
            functions = self._functions(text)
            if name in functions:
                if name not in source.asked and is_askable(name):
                    # Ask about them all, or each kernel would compile the source again.
                    names = [n for n in functions if is_askable(n) and not n.startswith("_Z")]
                    source = self._compile_again(text, must_ask=names)
                prototype = source.prototypes.get(name) or _from_ptx(functions[name])
                yield Definition(source.code, prototype)

    def confirm(self, name: str, found: Definition) -> Definition | None:
        """Return what the linker will really find in that input."""
        if found.origin.source is None:
            return found
        functions = self._functions(found.origin.source)
        if name not in functions:
            return None
        linked, text = _from_ptx(functions[name]), found.origin.source.data
        # One that was inlined is not in the PTX. Alternatives under #if are no namesakes.
        has_namesake = (b"namespace" in text and likely_functions(text).count(name) > 1) or any(
            other.startswith(f"_Z{len(name)}{name}") for other in functions
        )
        if has_namesake or _sizes(linked) != _sizes(found.prototype):
            return found._replace(prototype=linked)
        return found

    def _functions(self, source: Input) -> dict[str, ptx.Function]:
        code = self._compile_again(source, as_ptx=True).code
        return {function.name: function for function in ptx.defined_functions(code.data)}


def _sizes(prototype: Prototype) -> list[int]:
    return [max(shape.size, 4) for shape in (prototype.result, *prototype.parameters)]


def _from_ptx(function: ptx.Function) -> Prototype:
    def shape(parameter: ptx.Parameter) -> Shape:
        return Shape("s" if parameter.aggregate else "?", parameter.size)

    def spelled(parameter: ptx.Parameter) -> str:
        return f".b8[{parameter.size}]" if parameter.aggregate else f".b{parameter.size * 8}"

    result = f"({spelled(function.result)}) " if function.result else ""
    return Prototype(
        f".func {result}{function.name}({', '.join(map(spelled, function.parameters))})",
        shape(function.result) if function.result else Shape("v", 0),
        tuple(map(shape, function.parameters)),
    )
