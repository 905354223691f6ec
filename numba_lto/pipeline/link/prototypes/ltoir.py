"""The prototypes in prebuilt LTO-IR.

Its PTX gives counts and sizes. For the rest, a stub calls each function with the declared types
and with others near them, and the linker makes only the call with the very types a direct one.
"""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ....binaries import ptx
from ....binaries.shapes import VOID, Class, Prototype, Shape, fields_at, struct_of
from ....cache import keys
from ....cache.entry import Entry
from ....cache.layers import Cache
from ....toolchain import libraries
from ....toolchain.libraries import Backend
from ...request import Declaration, Input, Target
from .. import stubs
from .comparison import Comparison, Mismatch, agree

_OLD_COMPILER = b"Based on NVVM 7."
_MOST_CALLS, _MOST_STRUCTS = 300, 24
_POINTER = Shape(Class.POINTER, 8)
_SCALARS = {
    **{f"i{8 * size}": Shape(Class.INTEGER, size) for size in (1, 2, 4, 8, 16)},
    "i1": Shape(Class.BOOLEAN, 1),
    "float": Shape(Class.FLOAT, 4),
    "double": Shape(Class.FLOAT, 8),
    "i8*": _POINTER,
    "i8 addrspace(1)*": _POINTER,  # compilers of other languages point to global memory
}


class Answer(NamedTuple):
    weak: bool
    prototype: Prototype
    has_other_types: bool = False
    """Its types are unknown, but none that would suit the declaration fit."""


class _Guess(NamedTuple):
    llvm: str
    shape: Shape


def answers(
    item: Input, asked: Sequence[Declaration], target: Target, backend: Backend, cache: Cache
) -> dict[Declaration, Answer]:
    """Return what the input defines for each declaration, where it defines anything."""
    parts = {
        "input": f"{item.kind.name} {item.digest}",
        "declarations": repr([(each.name, each.prototype) for each in asked]),
        "target": f"{target.arch} {target.ir_arch}",
        "linker": backend.identity,
        "libNVVM": libraries.find("nvvm").identity,
    }

    def build() -> Entry:
        found = _read(item, asked, target, backend)
        return Entry((json.dumps([found.get(each) for each in asked]).encode(),))

    stored = json.loads(cache.fetch(keys.Key("link", item.name, parts), build).blobs[0])
    return {
        declaration: Answer(row[0], Prototype.from_json(row[1]), row[2])
        for declaration, row in zip(asked, stored, strict=True)
        if row
    }


def as_call(declaration: Declaration) -> stubs.Call:
    """Return the declared function with LLVM's types."""
    return _call(declaration.name, _as_declared(declaration, typed=False))


def _read(
    item: Input, asked: Sequence[Declaration], target: Target, backend: Backend
) -> dict[Declaration, Answer]:
    found: dict[Declaration, Answer] = {}
    unknown: dict[Declaration, Prototype] = {}

    def link(guesses: dict[Declaration, list[Sequence[_Guess]]]) -> bytes:
        """Note each function, and whether a guess has settled its types."""
        tries = [(each, guess) for each in guesses for guess in guesses[each]]
        calls = [_call(each.name, guess) for each, guess in tries]
        names = [each.name for each in guesses]
        code = stubs.read(item, names, target, backend, calls).output or b""
        functions = {function.name: function for function in ptx.defined_functions(code)}
        exact = stubs.exact_calls(code)
        unknown.clear()
        for each in guesses:
            if function := functions.get(each.name):
                found[each] = Answer(function.weak, function.prototype)
                if exact:
                    unknown[each] = function.prototype
        for number, (each, guess) in enumerate(tries):
            if each in unknown and exact[number]:
                found[each] = found[each]._replace(prototype=_typed(each, unknown.pop(each), guess))
        return code

    code = link({each: [_as_declared(each, typed) for typed in (True, False)] for each in asked})
    # Before sm_100, pointers have types, so no guess fits one to a struct. But PTX then shows more.
    typed = _OLD_COMPILER in code
    accesses = ptx.scalar_accesses(code) if typed else {}
    near, refuted = {}, []
    for each, linked in unknown.items():
        with suppress(Mismatch):  # the sizes alone refuse it
            if _is_contradicted(each, linked, accesses.get(each.name, {})):
                refuted.append(each)
            if not (typed and all(map(_is_beyond_guessing, each.prototype.shapes))):
                choices = [_choices(each, linked, typed, suitable) for suitable in (True, False)]
                near[each] = [way for ways in choices for way in _nearest(ways, _MOST_CALLS)]
    if near:
        link(near)
    for each, linked in unknown.items():
        if each in near and not typed and _were_all_tried(each, linked):
            refuted.append(each)
    return found | {each: found[each]._replace(has_other_types=True) for each in refuted}


def _were_all_tried(declaration: Declaration, linked: Prototype) -> bool:
    """Say whether the guesses hold every prototype that would suit the declaration."""
    has_struct = any(shape.kind is Class.STRUCT for shape in linked.shapes)
    suitable = math.prod(map(len, _choices(declaration, linked, suitable=True)))
    return not has_struct and suitable <= _MOST_CALLS


def _is_beyond_guessing(declared: Shape) -> bool:
    """Say whether it is nothing, or points to a struct, whose members C++ may nest in any way."""
    return declared == VOID or bool(declared.pointee and declared.pointee.fields)


def _is_contradicted(declaration: Declaration, linked: Prototype, seen: dict[int, Shape]) -> bool:
    """Say whether the function loads a scalar as another type, or returns another class."""
    for value, passed in enumerate(_passed(declaration, linked)):
        if passed and value in seen and linked.shapes[value].kind is Class.SCALAR:
            widened = passed[0] if value else passed[0]._replace(size=seen[value].size)
            if not agree(widened, seen[value]):
                return True
    return False


def _passed(declaration: Declaration, linked: Prototype) -> list[list[Shape]]:
    """List the declared scalars that the result and each parameter stand for."""
    called = declaration.prototype
    comparison = Comparison(called, linked)
    if called.result != VOID:
        comparison.compare_results()
    passed: list[list[Shape]] = [[] for _ in linked.shapes]
    for piece in comparison.pieces:
        passed[piece.defined.value].append(piece.called.of(called))
    return passed


def _as_declared(declaration: Declaration, typed: bool) -> Sequence[_Guess]:
    return [each[0] for each in _choices(declaration, declaration.prototype, typed, suitable=True)]


def _choices(
    declaration: Declaration, linked: Prototype, typed: bool = False, suitable: bool = False
) -> list[list[_Guess]]:
    """List the types that the result and each parameter may have, with the declared one first."""
    choices = []
    for shape, scalars in zip(linked.shapes, _passed(declaration, linked), strict=True):
        # Only the unread result of a void function stands for nothing that is declared.
        fields = [_scalars(scalar, typed, suitable) for scalar in scalars or [_POINTER]]
        if shape.kind is Class.STRUCT:
            by_address = _Guess("i8*", shape)  # as large structs are passed
            near = [each for guess in _nearest(fields, _MOST_STRUCTS) for each in _structs(guess)]
            choices.append([*near[:2], by_address, *near[2:]])
        else:
            choices.append([_Guess("void", VOID)] if shape == VOID else fields[0])
    return choices


def _scalars(declared: Shape, typed: bool, suitable: bool) -> list[_Guess]:
    guesses = [
        _Guess(llvm, shape)
        for llvm, shape in _SCALARS.items()
        if max(shape.size, 4) == max(declared.size, 4) and (agree(declared, shape) or not suitable)
    ]
    guesses.sort(key=lambda one: (not agree(declared, one.shape), one.shape.kind != declared.kind))
    if not (typed and declared.pointee):
        return guesses
    own = [_scalars(field, False, True)[0] for _, field in fields_at(0, declared.pointee)]
    pointees = _structs(own) if declared.pointee.fields else own
    if not suitable:
        pointees += itertools.starmap(_Guess, _SCALARS.items())
    # A pointer to bytes may as well be a void*.
    pointers = [_Guess(f"{llvm}*", _POINTER._replace(pointee=shape)) for llvm, shape in pointees]
    return [*(each for each in dict.fromkeys(pointers) if each.llvm != "i8*"), *guesses]


def _structs(fields: Sequence[_Guess]) -> list[_Guess]:
    """Return the struct of these fields as Numba spells it, and as C++ does."""
    body = f"{{{', '.join(field.llvm for field in fields)}}}"
    shape = struct_of(field.shape for field in fields)
    return [_Guess(body, shape), _Guess(f'%"{body}"', shape)]


def _nearest(choices: Sequence[Sequence[_Guess]], most: int) -> Iterator[Sequence[_Guess]]:
    """Yield ways to choose, from those that depart least from the first choices."""
    open_places = [place for place, each in enumerate(choices) if len(each) > 1]
    ways = (
        itertools.product(
            *(each[1:] if at in places else each[:1] for at, each in enumerate(choices))
        )
        for count in range(len(open_places) + 1)
        for places in itertools.combinations(open_places, count)
    )
    return itertools.islice(itertools.chain.from_iterable(ways), most)


def _call(name: str, guess: Sequence[_Guess]) -> stubs.Call:
    return stubs.Call(name, guess[0].llvm, [each.llvm for each in guess[1:]])


def _typed(declaration: Declaration, linked: Prototype, guess: Sequence[_Guess]) -> Prototype:
    result, *parameters = (
        shape._replace(fields=found.fields) if shape.kind is Class.STRUCT else found
        for shape, (_, found) in zip(linked.shapes, guess, strict=True)
    )
    is_unread = declaration.prototype.result == VOID
    return Prototype(linked.result if is_unread else result, tuple(parameters))
