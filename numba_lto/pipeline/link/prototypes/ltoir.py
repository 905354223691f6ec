"""The prototypes in prebuilt LTO-IR.

Its PTX gives counts and sizes. For the rest, a stub calls each function with the declared types
and with others near them, and the linker makes only the call with the very types a direct one.
"""

import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ....binaries import ptx
from ....binaries.shapes import VOID, Class, Prototype, Shape, aligned, end_of, fields_at, struct_of
from ....cache import keys
from ....cache.entry import Entry
from ....cache.layers import Cache
from ....toolkit import libraries
from ...request import Declaration, Input, Target
from .. import stubs
from .comparison import SLOT, Comparison, Definition, Mismatch, agree

_OLD_COMPILER = b"Based on NVVM 7."
_MOST_CALLS, _MOST_STRUCTS, _MOST_ADDRESS_CALLS = 300, 24, 2**12
_POINTER = Shape(Class.POINTER, 8)
_SCALARS = {
    **{f"i{8 * size}": Shape(Class.INTEGER, size) for size in (1, 2, 4, 8, 16)},
    "i1": Shape(Class.BOOLEAN, 1),
    "float": Shape(Class.FLOAT, 4),
    "double": Shape(Class.FLOAT, 8),
    "i8*": _POINTER,
    "i8 addrspace(1)*": _POINTER,  # compilers of other languages point to global memory
}


class _Guess(NamedTuple):
    llvm: str
    shape: Shape


_Way = Sequence[_Guess]
"""A guess for the result and for each parameter."""


def definitions(
    item: Input, asked: Sequence[Declaration], target: Target, cache: Cache
) -> Iterator[tuple[Definition, bool]]:
    """Yield what the input defines for the declarations, and whether it does so weakly."""
    parts = {
        "input": f"{item.kind.name} {item.digest}",
        "declarations": repr([(each.name, each.abi, each.prototype) for each in asked]),
        "target": f"{target.arch} {target.ir_arch}",
        "linker": libraries.backend().identity,
        "libNVVM": libraries.find("nvvm").identity,
    }
    key = keys.Key("link", item.name, parts)
    entry = cache.fetch(key, lambda: Entry((json.dumps([*_read(item, asked, target)]).encode(),)))
    for number, is_weak, prototype, problem in json.loads(entry.blobs[0]):
        yield Definition(asked[number], item, Prototype.from_json(prototype), "", problem), is_weak


def as_call(declaration: Declaration) -> stubs.Call:
    """Return the declared function with LLVM's types."""
    return _call(declaration.name, _as_declared(declaration, typed=False))


def _read(
    item: Input, asked: Sequence[Declaration], target: Target
) -> Iterator[tuple[int, bool, Prototype, str]]:
    fits: dict[Declaration, _Way | None] = {}

    def try_out(ways: dict[Declaration, list[_Way]]) -> bytes:
        """Note the first way that fits, or None, for each function whose calls can be seen."""
        tries = [(each, way) for each in ways for way in ways[each]]
        calls = [_call(each.name, way) for each, way in tries]
        code = stubs.read(item, [each.name for each in ways], target, calls).output or b""
        for number, is_exact in stubs.exact_calls(code):
            each, way = tries[number]
            fits[each] = fits.get(each) or (way if is_exact else None)
        return code

    code = try_out({each: [_as_declared(each, typed) for typed in (True, False)] for each in asked})
    # Before sm_100, pointers have types, so no guess fits one to a struct. But PTX then shows more.
    typed = _OLD_COMPILER in code
    functions = ptx.functions(code)
    defined = {each: functions[each.name] for each in asked if each.name in functions}
    near = {}
    for each, function in defined.items():
        if each in fits and not fits[each] and (ways := _ways(each, function.prototype, typed)):
            near[each] = ways
            del fits[each]
    if near:
        try_out(near)
    for each, (is_weak, prototype, text) in defined.items():
        problem = _wrong_store(each.slot, text)
        if way := fits.get(each):
            prototype = _typed(each, prototype, way)
        elif each in fits and _is_contradicted(each, prototype, text, typed):
            problem = "a parameter or the result has another size or class"
        yield asked.index(each), is_weak, prototype, problem


def _ways(declaration: Declaration, linked: Prototype, typed: bool) -> list[_Way]:
    """List the guesses for a function that does not have just the declared types."""
    shapes = declaration.prototype.shapes
    if typed and all(each == VOID or (each.pointee and each.pointee.fields) for each in shapes):
        return []  # C++ may nest the members of a struct in any way
    ways: list[_Way] = []
    for layout in _layouts(declaration, linked):
        with suppress(Mismatch):
            for suitable, alike in itertools.product((True, False), repeat=2):
                ways += _nearest(_choices(declaration, layout, typed, suitable), _MOST_CALLS, alike)
            if not typed:  # any of the 64-bit integers may hold an address
                choices = _choices(declaration, layout, typed, suitable=True)
                either = [each[: 1 if each[0].shape == _POINTER else 2] for each in choices]
                ways += _nearest(either, _MOST_ADDRESS_CALLS)
    return list(dict.fromkeys(ways))


def _layouts(declaration: Declaration, linked: Prototype) -> list[Prototype]:
    """List the ways to share the declared scalars among the structs, which may be padded."""
    passed = declaration.prototype.parameters
    layouts: list[tuple[tuple[Shape, ...], int]] = [((), 0)]
    for shape in linked.parameters:
        longer = []
        for done, start in layouts[:_MOST_STRUCTS]:
            if shape.alignment is None:
                longer.append(((*done, shape), start + 1))
                continue
            for end in range(len(passed), start, -1):
                filled = struct_of(passed[start:end])
                if aligned(filled.size, shape.alignment) == shape.size:
                    longer.append(((*done, shape._replace(fields=filled.fields)), end))
        layouts = longer
    whole = [Prototype(linked.result, done) for done, end in layouts if end == len(passed)]
    return whole or [linked]


def _wrong_store(slot: Shape | None, text: str) -> str:
    """Say so if the function cannot fill the place for its result, or always overruns it."""
    if slot is None or not (ends := ptx.ends_of_stores(text)):
        return ""
    # With branches, an argument may choose among several types of result.
    overruns = max(ends) > slot.size and "@" not in text
    if overruns or not any(end_of(slot) <= end <= slot.size for end in ends):
        return f"{SLOT} has room for {slot.size} bytes, and the function writes {max(ends)}"
    return ""


def _is_contradicted(declaration: Declaration, linked: Prototype, text: str, typed: bool) -> bool:
    """Say whether a function that no guess fits shows that the declaration is wrong."""
    try:
        passed = _passed(declaration, linked)
    except Mismatch:  # the sizes alone refuse it
        return False
    if not typed:  # only a struct can then be beyond guessing
        return not any(shape.kind is Class.STRUCT for shape in linked.shapes)
    return any(
        not agree(passed[value][0] if value else passed[0][0]._replace(size=seen.size), seen)
        for value, seen in ptx.scalar_accesses(text).items()
        if passed[value] and linked.shapes[value].kind is Class.SCALAR
    )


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


def _as_declared(declaration: Declaration, typed: bool) -> _Way:
    return [each[0] for each in _choices(declaration, declaration.prototype, typed, suitable=True)]


def _choices(
    declaration: Declaration, linked: Prototype, typed: bool, suitable: bool
) -> list[list[_Guess]]:
    """List the types that the result and each parameter may have, with the declared one first."""
    choices = []
    for shape, scalars in zip(linked.shapes, _passed(declaration, linked), strict=True):
        # Only the unread result of a void function stands for nothing that is declared.
        fields = [_scalars(scalar, typed, suitable) for scalar in scalars or [_POINTER]]
        if shape.kind is Class.STRUCT:
            by_address = _Guess("i8*", shape._replace(fields=None))  # as large structs are passed
            ways = _nearest(fields, _MOST_STRUCTS)
            near = [each for way in ways for each in _structs(way, shape.size)]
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


def _structs(fields: Sequence[_Guess], size: int = 0) -> list[_Guess]:
    """Return the struct of these fields as Numba spells it, and as C++ does, padded to `size`."""
    shape, members = struct_of(field.shape for field in fields), [field.llvm for field in fields]
    padding = ["i8"] * (size - end_of(shape))
    return [
        _Guess(f"{{{', '.join(members)}}}", shape),
        _Guess(f'%"{{{", ".join(members + padding)}}}"', shape),
    ]


def _nearest(choices: Sequence[Sequence[_Guess]], most: int, alike: bool = False) -> Iterator[_Way]:
    """Yield the ways that depart least from the first choices. With `alike`, equals go together."""
    groups = [choices.index(each) if alike else place for place, each in enumerate(choices)]
    open_groups = sorted({group for group in groups if len(choices[group]) > 1})
    departures = (
        dict(zip(departing, others, strict=True))
        for count in range(len(open_groups) + 1)
        for departing in itertools.combinations(open_groups, count)
        for others in itertools.product(*(choices[group][1:] for group in departing))
    )
    for chosen in itertools.islice(departures, most):
        yield tuple(chosen.get(group, choices[group][0]) for group in groups)


def _call(name: str, way: _Way) -> stubs.Call:
    return stubs.Call(name, way[0].llvm, [guess.llvm for guess in way[1:]])


def _typed(declaration: Declaration, linked: Prototype, way: _Way) -> Prototype:
    result, *parameters = (
        shape._replace(fields=found.fields) if shape.kind is Class.STRUCT else found
        for shape, (_, found) in zip(linked.shapes, way, strict=True)
    )
    is_unread = declaration.prototype.result == VOID
    return Prototype(linked.result if is_unread else result, tuple(parameters))
