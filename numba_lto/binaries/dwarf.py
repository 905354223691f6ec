"""The C++ types and layouts in debug PTX, read from its DWARF sections."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import ptx
from .shapes import VOID, Class, Field, Prototype, Shape, fields_at

_SECTION = re.compile(r"\.section\s+\.debug_(abbrev|info)\s*\{([^}]*)\}")
_DATA = re.compile(r"\.b(\d+)\s+([^\n]+)")
_NUMBERED = re.compile(r"\b__[CE]\d+|__nl_q\d+::")  # these depend on what else was compiled
_LARGEST_STRUCT = 1 << 14

# Tags, attributes and forms, by their numbers in the DWARF standard.
_ARRAY, _ENUM, _PARAMETER, _MEMBER, _POINTER, _UNION, _BASE_CLASS = 1, 4, 5, 13, 15, 23, 28
_SCALAR, _FUNCTION = 36, 46
_RECORDS = {2, 19, _UNION}
_REFERENCES = {16: "&", 66: "&&"}
_ALIASES = {22: "", 38: "const ", 53: "volatile ", 55: ""}
_NAME, _SIZE, _LOW_PC, _UPPER_BOUND, _COUNT, _LOCATION, _ENCODING = 3, 11, 17, 47, 55, 56, 62
_BIT_SIZE, _DECLARATION, _TYPE = 13, 60, 73
_CONST = 38
_LINKAGE_NAMES = (0x2007, 110)
_ORIGINS = (49, 71)
_ENCODINGS = {2: Class.BOOLEAN, 4: Class.FLOAT}
_HALVES = {"__half": Class.HALF, "__nv_bfloat16": Class.BFLOAT}
_FORMATS = {2: "b", 4: "f", 5: "i", 6: "i"}
_FIXED_FORMS = {1: 8, 5: 2, 6: 4, 7: 8, 11: 1, 12: 1, 14: 4, 17: 1, 18: 2, 19: 4, 20: 8, 23: 4}
_BLOCK_FORMS = {3: 2, 4: 4, 10: 1}
_STRING_FORM, _ADDRESS_FORM, _PRESENT_FORM = 8, 16, 25
_LEB_FORMS, _LEB_BLOCK_FORMS = {13, 15, 21}, {9, 24}


class TypedFunction(NamedTuple):
    text: str
    prototype: Prototype
    """As it is compiled: a class that cannot be copied as bytes is a pointer."""


class Member(NamedTuple):
    name: str
    """A base class and an anonymous union have none, and that of a bit-field ends in a colon."""
    offset: int
    layout: "Layout"


class Layout(NamedTuple):
    """Describes a type with all that is inside it. It survives JSON."""

    name: str
    size: int
    format: str = ""
    """It is NumPy's for a number or a pointer, and such as ``enum4`` for an enum."""
    members: tuple[Member, ...] = ()
    shape: tuple[int, ...] = ()
    """That of an array, whose element is its one member."""
    target: "Layout | None" = None
    """What a pointer or a reference points to, without its members."""
    is_const: bool = False

    @classmethod
    def from_json(cls, data: Sequence[Any]) -> "Layout":
        name, size, code, members, shape, target, is_const = data
        members = tuple(Member(key, at, cls.from_json(inner)) for key, at, inner in members)
        return cls(
            name, size, code, members, tuple(shape), target and cls.from_json(target), is_const
        )


@dataclass
class _Node:
    tag: int
    attributes: dict[int, int | bytes]
    children: "list[_Node]" = field(default_factory=list)


class _Cursor:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, size: int) -> bytes:
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def leb(self) -> int:
        value = shift = 0
        while (byte := self.number(1)) >= 0x80:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return value | byte << shift

    def value(self, form: int, version: int) -> int | bytes:
        if form == _STRING_FORM:
            return self.take(self.data.index(0, self.at) + 1 - self.at)[:-1]
        if form in _BLOCK_FORMS:
            return self.take(self.number(_BLOCK_FORMS[form]))
        if form in _LEB_BLOCK_FORMS:
            return self.take(self.leb())
        if form in _LEB_FORMS:
            return self.leb()
        if form == _ADDRESS_FORM:
            return self.number(8 if version == 2 else 4)
        return 1 if form == _PRESENT_FORM else self.number(_FIXED_FORMS[form])


class DebugInfo:
    """Holds the debug information of one compile unit, as NVRTC writes it under -G."""

    def __init__(self, code: bytes) -> None:
        sections = {name: _bytes(b) for name, b in _SECTION.findall(ptx.without_comments(code))}
        try:
            self._entries = _entries(sections["abbrev"], sections["info"])
        except (KeyError, ValueError):  # no such section, or a form that is not known here
            self._entries = {}
        self._functions = {
            self._text(entry, *_LINKAGE_NAMES, _NAME): entry
            for entry in self._entries.values()
            if entry.tag == _FUNCTION and _LOW_PC in entry.attributes
        }

    def function(self, symbol: str) -> TypedFunction | None:
        if (entry := self._functions.get(symbol)) is None:
            return None
        result = self._type(entry)
        parameters = [self._type(child) for child in entry.children if child.tag == _PARAMETER]
        spelled = ", ".join(map(self._spelled, parameters))
        shapes = [self._shape(kind, follow=True) for kind in (result, *parameters)]
        return TypedFunction(
            f"{self._spelled(result)} {self._text(entry, _NAME)}({spelled})",
            Prototype(shapes[0], tuple(shapes[1:])),
        )

    def layout(self, symbol: str) -> Layout | None:
        """Return the layout of what a function's first parameter points to."""
        if (entry := self._functions.get(symbol)) and (pointer := self._type(entry.children[0])):
            return self._layout(self._type(pointer))
        return None

    def _layout(self, kind: _Node | None, *, is_target: bool = False) -> Layout:
        is_const = False
        while kind and kind.tag in _ALIASES:
            is_const |= is_target and kind.tag == _CONST
            kind = self._type(kind)
        if kind is None:
            return Layout("void", 0)
        name, size = _NUMBERED.sub("", self._text(kind, _NAME)), self._number(kind, _SIZE)
        if kind.tag == _POINTER or kind.tag in _REFERENCES:
            return Layout(
                "*",
                8,
                "u8",
                target=None if is_target else self._layout(self._type(kind), is_target=True),
            )
        if kind.tag == _ARRAY:
            element, shape = (
                self._layout(self._type(kind), is_target=is_target),
                self._extents(kind),
            )
            members = (Member("", 0, element),)
            return (
                element
                if is_target
                else Layout("", element.size * math.prod(shape), "", members, shape)
            )
        if kind.tag == _ENUM:
            return Layout(name, size, f"enum{size}", is_const=is_const)
        if kind.tag == _SCALAR or name == "__half":
            code = _FORMATS.get(self._number(kind, _ENCODING), "u") if kind.tag == _SCALAR else "f"
            return Layout(name, size, f"{code}{size}" * (0 < size <= 8), is_const=is_const)
        if is_target:  # whether its members are known depends on what else was compiled
            return Layout(name, 0, is_const=is_const)
        found = (
            Member(
                self._text(child, _NAME) + ":" * (_BIT_SIZE in child.attributes),
                self._number(child, _LOCATION),
                self._layout(self._type(child)),
            )
            for child in self._data_members(kind)
        )
        return Layout(name, size, members=tuple(found))

    def _get(self, entry: _Node, attribute: int) -> int | bytes | None:
        if attribute in entry.attributes:
            return entry.attributes[attribute]
        origin = next((entry.attributes[key] for key in _ORIGINS if key in entry.attributes), None)
        return self._get(self._entries[origin], attribute) if isinstance(origin, int) else None

    def _number(self, entry: _Node, attribute: int) -> int:
        value = self._get(entry, attribute)
        # The place of a member is an expression: one operator, and then the offset.
        return _Cursor(value, 1).leb() if isinstance(value, bytes) else value or 0

    def _text(self, entry: _Node, *attributes: int) -> str:
        values = (self._get(entry, attribute) for attribute in attributes)
        return next((v.decode(errors="replace") for v in values if isinstance(v, bytes)), "")

    def _type(self, entry: _Node) -> _Node | None:
        return self._entries.get(self._number(entry, _TYPE))

    def _spelled(self, kind: _Node | None) -> str:
        if kind is None:
            return "void"
        if name := self._text(kind, _NAME):
            return name
        if kind.tag in _ALIASES:
            return _ALIASES[kind.tag] + self._spelled(self._type(kind))
        if kind.tag == _POINTER or kind.tag in _REFERENCES:
            return f"{self._spelled(self._type(kind))} {_REFERENCES.get(kind.tag, '*')}"
        return f"{self._spelled(self._type(kind))}[]" if kind.tag == _ARRAY else "<unnamed>"

    def _shape(self, kind: _Node | None, *, follow: bool = False) -> Shape:
        """Return a type's shape. One of unknown size, such as a function, is void."""
        while kind and kind.tag in _ALIASES:
            kind = self._type(kind)
        if kind is None:
            return VOID
        if kind.tag == _POINTER or kind.tag in _REFERENCES:
            pointee = self._shape(self._type(kind)) if follow else VOID
            passed = Class.POINTER if kind.tag == _POINTER else Class.REFERENCE
            return Shape(passed, 8, pointee=pointee if pointee.size else None)
        if kind.tag == _ARRAY:
            return self._array(kind)
        size = self._number(kind, _SIZE)
        if size == 2 and (half := _HALVES.get(self._text(kind, _NAME))):
            return Shape(Class.STRUCT, size, fields=(Field(0, Shape(half, size)),))
        if kind.tag in _RECORDS and size:
            return _struct(size, self._members(kind))
        if kind.tag in (_SCALAR, _ENUM) and size:
            return Shape(_ENCODINGS.get(self._number(kind, _ENCODING), Class.INTEGER), size)
        return VOID

    def _extents(self, array: _Node) -> tuple[int, ...]:
        return tuple(
            self._number(each, _UPPER_BOUND) + 1
            if _UPPER_BOUND in each.attributes
            else self._number(each, _COUNT)
            for each in array.children
        )

    def _array(self, kind: _Node) -> Shape:
        element = self._shape(self._type(kind))
        size = math.prod(self._extents(kind)) * element.size
        return _struct(size, (Field(at, element) for at in range(0, size, element.size or 1)))

    def _data_members(self, record: _Node) -> list[_Node]:
        children = (child for child in record.children if child.tag in (_MEMBER, _BASE_CLASS))
        return [child for child in children if _DECLARATION not in child.attributes]

    def _members(self, record: _Node) -> Iterator[Field]:
        for child in self._data_members(record):
            yield Field(self._number(child, _LOCATION), self._shape(self._type(child)))


def _struct(size: int, members: Iterator[Field]) -> Shape:
    """Return a struct's shape. Its fields stay unknown if they overlap, as in most unions."""
    if size > _LARGEST_STRUCT:
        return Shape(Class.STRUCT, size)
    distinct = {found for offset, member in members for found in fields_at(offset, member)}
    fields, end = sorted(distinct, key=lambda found: found.offset), 0
    for offset, shape in fields:
        if offset < end or shape.kind in (Class.STRUCT, Class.VOID):
            return Shape(Class.STRUCT, size)
        end = offset + shape.size
    return Shape(Class.STRUCT, size, fields=tuple(fields))


def _bytes(directives: str) -> bytes:
    """Assemble a section from its data directives. Labels become zeros."""
    data = bytearray()
    for bits, values in _DATA.findall(directives):
        for value in map(str.strip, values.split(",")):
            number = int(value, 0) if value.lstrip("-")[:1].isdigit() else 0
            data += (number % (1 << int(bits))).to_bytes(int(bits) // 8, "little")
    return bytes(data)


def _entries(abbreviations: bytes, info: bytes) -> dict[int, _Node]:
    """Return all entries by their offsets."""
    cursor, layouts = _Cursor(abbreviations), {}
    while code := cursor.leb():
        tag, has_children, forms = cursor.leb(), cursor.number(1), []
        while (form := (cursor.leb(), cursor.leb())) != (0, 0):
            forms.append(form)
        layouts[code] = tag, has_children, forms
    version = _Cursor(info, 4).number(2)
    cursor, entries, parents = _Cursor(info, 11), {}, [_Node(0, {})]
    while parents and (offset := cursor.at) < len(info):
        if not (code := cursor.leb()):
            parents.pop()
            continue
        tag, has_children, forms = layouts[code]
        entry = entries[offset] = _Node(tag, {key: cursor.value(f, version) for key, f in forms})
        parents[-1].children.append(entry)
        if has_children:
            parents.append(entry)
    return entries
