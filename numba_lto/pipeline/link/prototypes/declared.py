"""The check, before a link, of each declaration against the definitions that can be read."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ....binaries.shapes import VOID, Class, Prototype, Shape
from ...request import Declaration
from . import registers, text
from .comparison import Comparison, Mismatch, holds_numbers
from .definitions import Definition, Definitions


class Verdict(NamedTuple):
    proven: set[tuple[str, str]]
    """The name of a function and the digest of its input, where the kernel's call is right."""
    warnings: list[str]


def check(declarations: Sequence[Declaration], definitions: Definitions) -> Verdict:
    """Compare each declaration with its definitions, and raise `PrototypeError` if it is wrong."""
    verdict = Verdict(set(), [])
    for declaration in declarations:
        for candidate in definitions.of(declaration):
            found: Definition | None = candidate
            if candidate.text is None:
                if _is_plainly_right(declaration, candidate.prototype, definitions):
                    continue
                found = definitions.confirm(declaration.name, candidate.origin)
            if found is None:
                continue
            shown = declaration, found.origin.label, found.text or ""
            try:
                comparison = compare(declaration, found.prototype)
                if found.problem:
                    raise Mismatch(found.problem)
                registers.confirm(comparison, definitions.request.target.arch, definitions.backend)
            except Mismatch as problem:
                raise text.mismatch(*shown, str(problem)) from None
            verdict.warnings.extend(text.warning(*shown, doubt) for doubt in comparison.doubts[:1])
            verdict.proven.add((declaration.name, found.origin.digest))
    return verdict


def compare(declaration: Declaration, defined: Prototype) -> Comparison:
    """Compare a declaration with one definition, and raise `Mismatch` if it is wrong."""
    called, has_slot = declaration.prototype, declaration.abi == "numba"
    try:
        comparison = Comparison(called, defined)
        # A void function that Numba itself compiled returns a pointer, which nobody reads.
        if (called.result.kind, defined.result) != (Class.VOID, Shape(Class.SCALAR, 8)):
            comparison.compare_results()
    except Mismatch:
        if has_slot and _takes(called.parameters[1:], defined.parameters):
            raise Mismatch('it has the C ABI, so declare it with abi="c"') from None
        may_have_slot = [shape.size for shape in defined.shapes[:2]] == [4, 8]
        if not has_slot and may_have_slot and _takes(called.parameters, defined.parameters[1:]):
            raise Mismatch('it has the Numba ABI, so declare it without abi="c"') from None
        raise
    if has_slot:
        comparison.compare_slots()
    comparison.compare_pointees(has_slot=has_slot)
    return comparison


def _takes(passed: tuple[Shape, ...], taken: tuple[Shape, ...]) -> bool:
    with suppress(Mismatch):
        return bool(Comparison(Prototype(VOID, passed), Prototype(VOID, taken)))
    return False


def _is_plainly_right(
    declaration: Declaration, answer: Prototype, definitions: Definitions
) -> bool:
    shapes = list(answer.shapes)
    if declaration.abi == "numba" and declaration.prototype.parameters[0].pointee:
        shapes += [slot.pointee for slot in answer.parameters[:1] if slot.pointee]
    if any(shape.kind is Class.STRUCT and shape.fields is None for shape in shapes):
        return False
    with suppress(Mismatch):
        comparison = compare(declaration, answer)
        registers.confirm(comparison, definitions.request.target.arch, definitions.backend)
        return not comparison.doubts and not any(
            taken.kind is Class.STRUCT and taken.fields is None and taken.size != passed.size
            for _, passed, taken in comparison.pointees()
            if holds_numbers(passed)
        )
    return False
