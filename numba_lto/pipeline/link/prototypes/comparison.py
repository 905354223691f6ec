"""The comparison of a call's shapes with a definition's, scalar by scalar."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....binaries.shapes import Class, Field, Prototype, Shape, end_of, fields_at, struct_of

_ADDRESSES = (Class.POINTER, Class.REFERENCE)
_HALVES = {Class.HALF, Class.BFLOAT}
_RESULT = "the result"
SLOT = "the first parameter, which receives the result,"


class Mismatch(Exception):
    """The call cannot be right. The text says why."""


class Place(NamedTuple):
    value: int
    """0 is the result, and 1 the first parameter."""
    offset: int

    def of(self, prototype: Prototype) -> Shape:
        """Return the scalar there, or the whole struct if its fields are unknown."""
        whole = prototype.shapes[self.value]
        return dict(fields_at(0, whole)).get(self.offset, whole)


class Piece(NamedTuple):
    """A scalar, and where each side has it."""

    size: int
    called: Place
    defined: Place


class Comparison:
    """Raises `Mismatch`. Whether both sides use the same registers is left to `registers`."""

    def __init__(self, called: Prototype, defined: Prototype) -> None:
        self.called, self.defined = called, defined
        self.pieces: list[Piece] = []
        self.doubts: list[str] = []
        """What is right only if it was meant."""
        self._takes_addresses: set[bool] = set()
        self._compare_parameters()
        if self._takes_addresses == {True, False}:
            raise Mismatch("a pointer and an integer have changed places")

    def compare_results(self) -> None:
        called, defined = self.called.result, self.defined.result
        if Class.VOID in (called.kind, defined.kind):
            if called.kind is not defined.kind:
                raise Mismatch("the return types differ")
            return
        try:
            self._pair(deque([(0, called)]), deque([(0, defined)]), _RESULT)
        except Mismatch:
            raise Mismatch("the return types differ") from None

    def compare_slots(self) -> None:
        """Compare the places for the result, to which Numba's ABI passes a pointer first."""
        slot, written = self.called.parameters[0].pointee, self.defined.parameters[0].pointee
        if slot is None or written is None:
            return
        is_whole = written.kind is Class.STRUCT and written.size == slot.size
        if is_whole and self._same_fields(slot, written, SLOT):
            return
        element, fields = _element(written), fields_at(0, slot)
        if element and written.size <= slot.size and all(agree(f.shape, element) for f in fields):
            return  # a tuple may be written through a pointer to its first field
        if _is_byte(written):
            self.doubts.append(f"{SLOT} points to bytes, so all of the result's must be written")
            return
        raise Mismatch(f"{SLOT} points to another type")

    def compare_pointees(self, *, has_slot: bool) -> None:
        for piece, passed, taken in self.pointees():
            if not (has_slot and piece.called.value == 1) and _are_other_numbers(passed, taken):
                what = f"parameter {piece.defined.value}" if piece.defined.value else _RESULT
                raise Mismatch(f"{what} points to numbers of another size")

    def pointees(self) -> Iterator[tuple[Piece, Shape, Shape]]:
        """Yield what the two sides of each pointer point to, where both say so."""
        for piece in self.pieces:
            passed, taken = piece.called.of(self.called), piece.defined.of(self.defined)
            if passed.pointee and taken.pointee:
                yield piece, passed.pointee, taken.pointee

    def _compare_parameters(self) -> None:
        sides = self.called.parameters, self.defined.parameters
        miscounted = Mismatch(
            f"it takes {len(sides[1])} parameters and Numba passes {len(sides[0])}"
        )
        has_struct = any(shape.kind is Class.STRUCT for side in sides for shape in side)
        if len(sides[0]) != len(sides[1]) and not has_struct:
            raise miscounted
        called, defined = (deque(enumerate(side, 1)) for side in sides)
        while called and defined:
            self._pair(called, defined, f"parameter {defined[0][0]}")
        if called or defined:
            raise miscounted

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
                inside, alone = Place(index, offset), Place(loose.popleft()[0], 0)
                places = (alone, inside) if is_defined else (inside, alone)
                self.pieces.append(Piece(shape.size, *places))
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
        self.pieces += [Piece(size, Place(left, at), Place(right, at)) for at, size in parts]

    def _spread(self, struct: Shape, scalars: Sequence[Shape], what: str) -> Sequence[Field]:
        """Return the fields of a struct that the first few of `scalars` stand for."""
        if self._is_packed_into(scalars[0], struct, what):
            return [Field(0, scalars[0])]
        fields = struct.fields if struct.fields is not None else _guess_fields(struct, scalars)
        if (
            fields is None
            or len(fields) > len(scalars)
            or not all(agree(s, field.shape) for s, field in zip(scalars, fields, strict=False))
        ):
            raise Mismatch(f"{what} is a struct whose fields are not what Numba passes")
        for scalar, field in zip(scalars, fields, strict=False):
            self._compare_scalars(scalar, field.shape, what)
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


def _is_byte(shape: Shape) -> bool:
    return shape.kind is Class.INTEGER and shape.size == 1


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
