"""The comparison of a call's shapes with a definition's, scalar by scalar."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ....binaries.model import Arch
from ....binaries.shapes import VOID, Class, Field, Prototype, Shape, end_of, fields_at, struct_of
from ...request import Declaration, Input
from . import registers
from .registers import Position

_ADDRESSES = (Class.POINTER, Class.REFERENCE)
_HALVES = {Class.HALF, Class.BFLOAT}
_RESULT = "the result"
SLOT = "the first parameter, which receives the result,"


class Mismatch(Exception):
    """The call cannot be right. The text says why."""


class Definition(NamedTuple):
    declaration: Declaration
    origin: Input
    prototype: Prototype
    text: str = ""
    """How messages show it, where more is known than `prototype` tells."""
    problem: str = ""
    """Why the call is wrong, where `prototype` does not show it."""


class Piece(NamedTuple):
    """Says where each side has one scalar."""

    called: Position
    defined: Position


def compare(declaration: Declaration, defined: Prototype, arch: Arch) -> "Comparison":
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
    if declaration.slot and (written := defined.parameters[0].pointee):
        comparison.compare_slot(declaration.slot, written)
    for piece, passed, taken in comparison.pointees():
        if not (has_slot and piece.called.value == 1) and _are_other_numbers(passed, taken):
            what = f"parameter {piece.defined.value}" if piece.defined.value else _RESULT
            raise Mismatch(f"{what} points to numbers of another size")
    comparison.compare_registers(arch)
    return comparison


def _takes(passed: tuple[Shape, ...], taken: tuple[Shape, ...]) -> bool:
    with suppress(Mismatch):
        return bool(Comparison(Prototype(VOID, passed), Prototype(VOID, taken)))
    return False


class Comparison:
    """Pairs the scalars in the parameters of two prototypes. Each step may raise `Mismatch`."""

    def __init__(self, called: Prototype, defined: Prototype) -> None:
        self.called, self.defined = called, defined
        self.pieces: list[Piece] = []
        self.doubts: list[str] = []
        """What is right only if it was meant."""
        self._takes_addresses: set[bool] = set()
        sides = called.parameters, defined.parameters
        passed, taken = (deque(enumerate(side, 1)) for side in sides)
        has_struct = any(shape.kind is Class.STRUCT for side in sides for shape in side)
        if has_struct or len(passed) == len(taken):
            while passed and taken:
                self._pair(passed, taken, f"parameter {taken[0][0]}")
        if passed or taken:
            raise Mismatch(f"it takes {len(sides[1])} parameters and Numba passes {len(sides[0])}")
        if self._takes_addresses == {True, False}:
            raise Mismatch("a pointer and an integer have changed places")

    def compare_results(self) -> None:
        called, defined = self.called.result, self.defined.result
        if called == defined == VOID:
            return
        with suppress(Mismatch):
            if VOID not in (called, defined):
                return self._pair(deque([(0, called)]), deque([(0, defined)]), _RESULT)
        raise Mismatch("the return types differ")

    def compare_slot(self, slot: Shape, written: Shape) -> None:
        """Compare the places for the result, to which Numba's ABI passes a pointer first."""
        is_whole = written.kind is Class.STRUCT and written.size == slot.size
        if is_whole and self._same_fields(slot, written, SLOT):
            return
        element, fields = _element(written), fields_at(0, slot)
        if element and written.size <= slot.size and all(agree(f.shape, element) for f in fields):
            return  # a tuple may be written through a pointer to its first field
        if (written.kind, written.size) != (Class.INTEGER, 1):
            raise Mismatch(f"{SLOT} points to another type")
        self.doubts.append(f"{SLOT} points to bytes, so all of the result's must be written")

    def compare_registers(self, arch: Arch) -> None:
        called = self.called, [piece.called for piece in self.pieces]
        defined = self.defined, [piece.defined for piece in self.pieces]
        if not registers.are_same(called, defined, arch):
            raise Mismatch(
                "it has a struct by value, which does not lie in the registers where Numba has the "
                "fields, so take them one by one"
            )

    def pointees(self) -> Iterator[tuple[Piece, Shape, Shape]]:
        """Yield what the two sides of each pointer point to, where both say so."""
        for piece in self.pieces:
            passed, taken = piece.called.of(self.called), piece.defined.of(self.defined)
            if passed.pointee and taken.pointee:
                yield piece, passed.pointee, taken.pointee

    def _pair(
        self, called: deque[tuple[int, Shape]], defined: deque[tuple[int, Shape]], what: str
    ) -> None:
        """Take one value from each side, or a struct from one and its fields from the other."""
        (left, passed), (right, taken) = called[0], defined[0]
        if (passed.kind is Class.STRUCT) != (taken.kind is Class.STRUCT):
            is_defined = taken.kind is Class.STRUCT
            whole, loose = (defined, called) if is_defined else (called, defined)
            index, struct = whole.popleft()
            for offset, shape in self._spread(struct, [shape for _, shape in loose], what):
                inside = Position(index, offset, shape.size)
                alone = Position(loose.popleft()[0], 0, shape.size)
                self.pieces.append(Piece(alone, inside) if is_defined else Piece(inside, alone))
            return
        called.popleft(), defined.popleft()
        sizes = passed.size, end_of(passed)  # only numba-cuda-mlir pads a vector of three
        if passed.kind is not Class.STRUCT:
            self._compare_scalars(passed, taken, what)
            parts = [(0, min(passed.size, taken.size))]
        elif taken.size not in sizes or not self._same_fields(passed, taken, what):
            raise Mismatch(f"{what} is a struct with other fields")
        elif passed.fields:
            parts = [(offset, shape.size) for offset, shape in passed.fields]
        else:
            step = min(passed.size & -passed.size, 4)
            parts = [(offset, step) for offset in range(0, passed.size, step)]
        self.pieces += [Piece(Position(left, *at), Position(right, *at)) for at in parts]

    def _spread(self, struct: Shape, scalars: Sequence[Shape], what: str) -> Sequence[Field]:
        """Return the fields of a struct that the first few of `scalars` stand for."""
        if self._is_packed_into(scalars[0], struct, what):
            return [Field(0, scalars[0])]
        fields = struct.fields if struct.fields is not None else _guess_fields(struct, scalars)
        pairs = list(zip(scalars, (field.shape for field in fields or ()), strict=False))
        if fields is None or len(fields) > len(scalars) or not all(agree(*pair) for pair in pairs):
            raise Mismatch(f"{what} is a struct whose fields are not what Numba passes")
        for scalar, field in pairs:
            self._compare_scalars(scalar, field, what)
        return fields

    def _same_fields(self, expected: Shape, struct: Shape, what: str) -> bool:
        if struct.fields is None or self._is_packed_into(expected, struct, what):
            return True
        fields = fields_at(0, expected)
        return len(fields) == len(struct.fields) and all(
            one.offset == other.offset and agree(one.shape, other.shape)
            for one, other in zip(fields, struct.fields, strict=True)
        )

    def _is_packed_into(self, scalar: Shape, struct: Shape, what: str) -> bool:
        """Tell whether one integer holds all the fields, as a uint32 holds a uchar4."""
        kinds = [field.shape.kind for field in struct.fields or ()]
        is_packed = len(kinds) > 1 and {scalar.kind, *kinds} - _HALVES == {Class.INTEGER}
        if is_packed and scalar.size == struct.size:
            self.doubts.append(f"{what} has several fields, which share the bits of one integer")
            return True
        return False

    def _compare_scalars(self, passed: Shape, taken: Shape, what: str) -> None:
        if not agree(passed, taken):
            raise Mismatch(f"{what} has another size or class")
        if passed.kind is Class.INTEGER and taken.kind in _ADDRESSES:
            self._takes_addresses.add(True)
            if taken.kind is Class.REFERENCE:
                referent = taken.pointee
                if referent and referent.size == 8 and referent.kind is not Class.FLOAT:
                    raise Mismatch(f"{what} is passed by address, and is declared as a value")
                self.doubts.append(f"{what} is passed by address, so the integer must be one")
        elif passed.kind in _ADDRESSES and taken.kind is Class.INTEGER:
            self._takes_addresses.add(False)
            self.doubts.append(f"{what} is an integer, and is declared as a pointer")


def agree(one: Shape, other: Shape) -> bool:
    """Say whether one scalar can stand for another. An integer can hold the bits of a half."""
    kinds = {one.kind, other.kind}
    if Class.STRUCT in kinds or kinds == _HALVES:
        return False
    if Class.SCALAR in kinds:
        return max(one.size, 4) == max(other.size, 4)
    return one.size == other.size and (len(kinds) == 1 or Class.FLOAT not in kinds)


def _element(shape: Shape) -> Shape | None:
    """Return the only kind of scalar that a value consists of, if there is one."""
    scalars = [field.shape for field in fields_at(0, shape)]
    return scalars[0] if scalars and all(agree(scalars[0], each) for each in scalars) else None


def holds_numbers(shape: Shape) -> bool:
    """Say whether it is made of one kind of number. Bytes can stand for anything."""
    element = _element(shape)
    return element is not None and element.size > 1 and element.kind not in _ADDRESSES


def _are_other_numbers(one: Shape, other: Shape) -> bool:
    if one.size == other.size or not (holds_numbers(one) and holds_numbers(other)):
        return False
    return fields_at(0, one)[0].shape.size != fields_at(0, other)[0].shape.size


def _guess_fields(struct: Shape, scalars: Sequence[Shape]) -> Sequence[Field] | None:
    """Return the scalars that fill a struct exactly when they are laid out as C does."""
    if scalars[0].kind is Class.SCALAR and struct.size in (1, 2):
        return [Field(0, scalars[0]._replace(size=struct.size))]
    guess = None
    for count, scalar in enumerate(scalars, 1):
        if scalar.kind is Class.STRUCT or (filled := struct_of(scalars[:count])).size > struct.size:
            break
        if filled.size == struct.size and (filled.alignment or 1) <= (struct.alignment or 8):
            guess = filled.fields
    return guess
