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
from ....binaries.model import Arch
from ....binaries.shapes import VOID, Class, Prototype, Shape, fields_at, struct_of
from ....cache import keys
from ....cache.entry import Entry
from ....cache.layers import Cache
from ....toolchain import libraries
from ....toolchain.libraries import Backend
from ...request import Declaration, Input, Target
from .. import stubs
from .comparison import Comparison, Mismatch, agree

_FIRST_WITH_UNTYPED_POINTERS = Arch(100)
_MOST_CALLS, _MOST_STRUCTS = 300, 24
_POINTER = Shape(Class.POINTER, 8)
_SCALARS = {
    **{f"i{8 * size}": Shape(Class.INTEGER, size) for size in (1, 2, 4, 8)},
    "i1": Shape(Class.BOOLEAN, 1),
    "float": Shape(Class.FLOAT, 4),
    "double": Shape(Class.FLOAT, 8),
    "i8*": _POINTER,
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

    def ask(guesses: dict[Declaration, list[Sequence[_Guess]]], on: Target) -> list[Declaration]:
        """Note what one link tells, and return the declarations for which no guess was right."""
        tries = [(each, guess) for each in guesses for guess in guesses[each]]
        calls = [_call(each.name, guess) for each, guess in tries]
        code = stubs.read(item, [each.name for each in guesses], on, backend, calls).output or b""
        functions = {function.name: function for function in ptx.defined_functions(code)}
        exact, missed = stubs.exact_calls(code), {}
        for number, (each, guess) in enumerate(tries):
            if (function := functions.get(each.name)) is None:
                continue
            linked = found.setdefault(each, Answer(function.weak, function.prototype)).prototype
            # For another GPU, a fatbin may hold other code.
            if linked == function.prototype and number in exact:
                missed[each] = not exact[number]
                if exact[number]:
                    found[each] = found[each]._replace(prototype=_typed(each, linked, guess))
        return [each for each in missed if missed[each]]

    plain = {each: [_as_declared(each, typed) for typed in (True, False)] for each in asked}
    unknown = ask(plain, target)
    is_typed = target.arch < _FIRST_WITH_UNTYPED_POINTERS
    if is_typed and (near := _guesses(unknown, found, typed=True)):
        unknown = ask(near, target)
    # No guess fits a pointer to a struct, except where all pointers have one type.
    if near := _guesses(unknown, found, typed=False):
        for each in ask(near, Target(_FIRST_WITH_UNTYPED_POINTERS) if is_typed else target):
            linked = found[each].prototype
            tried_all = math.prod(map(len, _choices(each, linked, suitable=True))) <= _MOST_CALLS
            if tried_all and all(shape.kind is not Class.STRUCT for shape in linked.shapes):
                found[each] = found[each]._replace(has_other_types=True)
    return found


def _guesses(
    asked: Sequence[Declaration], found: dict[Declaration, Answer], *, typed: bool
) -> dict[Declaration, list[Sequence[_Guess]]]:
    guesses = {}
    for each in asked:
        with suppress(Mismatch):  # the sizes alone refuse it
            kinds = [_choices(each, found[each].prototype, typed, fits) for fits in (True, False)]
            nearest = (guess for choices in kinds for guess in _nearest(choices, _MOST_CALLS))
            guesses[each] = list(dict.fromkeys(nearest))
    return guesses


def _as_declared(declaration: Declaration, typed: bool) -> Sequence[_Guess]:
    return [each[0] for each in _choices(declaration, declaration.prototype, typed, suitable=True)]


def _choices(
    declaration: Declaration, linked: Prototype, typed: bool = False, suitable: bool = False
) -> list[list[_Guess]]:
    """List the types that the result and each parameter may have, with the declared one first."""
    called = declaration.prototype
    comparison = Comparison(called, linked)
    if called.result != VOID:
        comparison.compare_results()
    passed: list[list[Shape]] = [[] for _ in linked.shapes]
    for piece in comparison.pieces:
        passed[piece.defined.value].append(piece.called.of(called))
    choices = []
    for shape, scalars in zip(linked.shapes, passed, strict=True):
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
    guesses.sort(
        key=lambda guess: (not agree(declared, guess.shape), guess.shape[0] != declared[0])
    )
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
