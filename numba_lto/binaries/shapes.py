"""How a function's values are passed, in terms that no compiler or host owns."""

import enum
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Class(enum.StrEnum):
    VOID = "void"
    BOOLEAN = "boolean"
    INTEGER = "integer"
    FLOAT = "float"
    HALF = "float16"
    BFLOAT = "bfloat16"
    POINTER = "pointer"
    REFERENCE = "reference"
    STRUCT = "struct"
    SCALAR = "scalar"
    """All that PTX and cubins tell of a scalar. They widen it to four bytes."""


class Field(NamedTuple):
    offset: int
    shape: "Shape"


class Shape(NamedTuple):
    """The class and layout of one value. It survives JSON, and its `repr` is stable."""

    kind: Class
    size: int
    alignment: int | None = None
    """Of a struct, where that is known."""
    fields: tuple[Field, ...] | None = None
    """The scalars in a struct, however deeply nested, where they are known."""
    pointee: "Shape | None" = None

    @classmethod
    def from_json(cls, data: Sequence[Any]) -> "Shape":
        kind, size, alignment, fields, pointee = data
        if fields is not None:
            fields = tuple(Field(offset, cls.from_json(shape)) for offset, shape in fields)
        return cls(Class(kind), size, alignment, fields, pointee and cls.from_json(pointee))

    @property
    def is_opaque(self) -> bool:
        return self.kind is Class.STRUCT and self.fields is None


VOID = Shape(Class.VOID, 0)


class Prototype(NamedTuple):
    result: Shape
    parameters: tuple[Shape, ...]

    @classmethod
    def from_json(cls, data: Sequence[Any]) -> "Prototype":
        result, parameters = data
        return cls(Shape.from_json(result), tuple(map(Shape.from_json, parameters)))

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return (self.result, *self.parameters)


def aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def struct_of(members: Iterable[Shape], *, packed: bool = False) -> Shape:
    """Lay members out as C does."""
    fields: list[Field] = []
    end, widest = 0, 1
    for member in members:
        alignment = 1 if packed else member.alignment or member.size
        start = aligned(end, alignment)
        fields += fields_at(start, member)
        end, widest = start + member.size, max(widest, alignment)
    return Shape(Class.STRUCT, aligned(end, widest), widest, tuple(fields))


def fields_at(start: int, shape: Shape) -> list[Field]:
    """List the scalars of a value that lies at `start`."""
    if shape.fields is None:
        return [Field(start, shape)]
    return [Field(start + offset, field) for offset, field in shape.fields]


def end_of(shape: Shape) -> int:
    """Return the size without the padding after the last field."""
    return max((offset + field.size for offset, field in fields_at(0, shape)), default=0)
