"""The C++ types and layouts in debug PTX, read from its DWARF sections."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import ptx
from .shapes import VOID, Class, Prototype, Shape, fields_at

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
_LINKAGE_NAME, _MIPS_LINKAGE_NAME = 110, 0x2007
_ORIGINS = (49, 71)
_ENCODINGS = {2: Class.BOOLEAN, 4: Class.FLOAT}
_HALVES = {"__half": Class.HALF, "__nv_bfloat16": Class.BFLOAT}
_FORMATS = {2: "b", 4: "f", 5: "i", 6: "i"}
_FIXED_FORMS = {1: 8, 5: 2, 6: 4, 7: 8, 11: 1, 12: 1, 14: 4, 17: 1, 18: 2, 19: 4, 20: 8, 23: 4}
_BLOCK_FORMS = {3: 2, 4: 4, 10: 1}
_STRING_FORM, _ADDRESS_FORM, _PRESENT_FORM = 8, 16, 25
_LEB_FORMS, _LEB_BLOCK_FORMS = {13, 15, 21}, {9, 24}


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
class _Entry:
    tag: int
    attributes: dict[int, Any]
    unit: "dict[int, _Entry]"
    """All entries, by their offsets."""
    children: "list[_Entry]" = field(default_factory=list)

    def __getitem__(self, attribute: int) -> Any:
        """Return its own value or that of its declaration, or else 0."""
        if attribute in self.attributes:
            return self.attributes[attribute]
        origins = [self.unit[self.attributes[key]] for key in _ORIGINS if key in self.attributes]
        return origins[0][attribute] if origins else 0

    @property
    def name(self) -> str:
        return name if isinstance(name := self[_NAME], str) else ""

    @property
    def type(self) -> "_Entry":
        return self.unit.get(self[_TYPE], _VOID)

    @property
    def is_address(self) -> bool:
        return self.tag == _POINTER or self.tag in _REFERENCES

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(
            each[_UPPER_BOUND] + 1 if _UPPER_BOUND in each.attributes else each[_COUNT]
            for each in self.children
        )

    @property
    def data_members(self) -> "list[_Entry]":
        children = (child for child in self.children if child.tag in (_MEMBER, _BASE_CLASS))
        return [child for child in children if _DECLARATION not in child.attributes]


_VOID = _Entry(0, {_NAME: "void"}, {})


class DebugInfo:
    """Holds the debug information of one compile unit, as NVRTC writes it under -G."""

    def __init__(self, code: bytes) -> None:
        sections = {name: _bytes(b) for name, b in _SECTION.findall(ptx.without_comments(code))}
        try:
            entries = _entries(sections["abbrev"], sections["info"])
        except (KeyError, ValueError):  # no such section, or a form that is not known here
            entries = {}
        self._functions = {
            entry[_MIPS_LINKAGE_NAME] or entry[_LINKAGE_NAME] or entry.name: entry
            for entry in entries.values()
            if entry.tag == _FUNCTION and _LOW_PC in entry.attributes
        }

    def function(self, symbol: str) -> tuple[str, Prototype] | None:
        """Return its text and its shapes. A class that cannot be copied as bytes is a pointer."""
        if (entry := self._functions.get(symbol)) is None:
            return None
        parameters = [child.type for child in entry.children if child.tag == _PARAMETER]
        text = f"{_spelled(entry.type)} {entry.name}({', '.join(map(_spelled, parameters))})"
        return text, Prototype(_shape(entry.type), tuple(map(_shape, parameters)))

    def layout(self, symbol: str) -> Layout | None:
        """Return the layout of what a function's first parameter points to."""
        entry = self._functions.get(symbol)
        return _layout(entry.children[0].type.type) if entry else None


def _layout(kind: _Entry, *, is_target: bool = False) -> Layout:
    is_const = False
    while kind.tag in _ALIASES:
        is_const |= is_target and kind.tag == _CONST
        kind = kind.type
    name, size = _NUMBERED.sub("", kind.name), kind[_SIZE]
    if kind is _VOID:
        return Layout(name, 0)
    if kind.is_address:
        target = None if is_target else _layout(kind.type, is_target=True)
        return Layout("*", 8, "u8", target=target)
    if kind.tag == _ARRAY:
        element, shape = _layout(kind.type, is_target=is_target), kind.extents
        whole = Layout("", element.size * math.prod(shape), "", (Member("", 0, element),), shape)
        return element if is_target else whole
    if kind.tag == _ENUM:
        return Layout(name, size, f"enum{size}", is_const=is_const)
    if kind.tag == _SCALAR or name == "__half":
        code = _FORMATS.get(kind[_ENCODING], "u") if kind.tag == _SCALAR else "f"
        return Layout(name, size, f"{code}{size}" * (0 < size <= 8), is_const=is_const)
    if is_target:  # whether its members are known depends on what else was compiled
        return Layout(name, 0, is_const=is_const)
    members = []
    for each in kind.data_members:
        mark = ":" if _BIT_SIZE in each.attributes else ""
        members.append(Member(each.name + mark, each[_LOCATION], _layout(each.type)))
    return Layout(name, size, members=tuple(members))


def _spelled(kind: _Entry) -> str:
    if kind.name:
        return kind.name
    if kind.tag in _ALIASES:
        return _ALIASES[kind.tag] + _spelled(kind.type)
    if kind.is_address:
        return f"{_spelled(kind.type)} {_REFERENCES.get(kind.tag, '*')}"
    return f"{_spelled(kind.type)}[]" if kind.tag == _ARRAY else "<unnamed>"


def _shape(kind: _Entry, *, is_inner: bool = False) -> Shape:
    """Return a type's shape. One of unknown size, such as a function, is void."""
    while kind.tag in _ALIASES:
        kind = kind.type
    if kind.is_address:
        pointee = VOID if is_inner else _shape(kind.type, is_inner=True)
        passed = Class.POINTER if kind.tag == _POINTER else Class.REFERENCE
        return Shape(passed, 8, pointee=pointee if pointee.size else None)
    if kind.tag == _ARRAY:
        element = _shape(kind.type, is_inner=True)
        size = math.prod(kind.extents) * element.size
        return _struct(size, ((at, element) for at in range(0, size, element.size or 1)))
    size = kind[_SIZE]
    if size == 2 and kind.name in _HALVES:
        return _struct(size, [(0, Shape(_HALVES[kind.name], size))])
    if kind.tag in _RECORDS and size:
        members = kind.data_members
        return _struct(size, ((m[_LOCATION], _shape(m.type, is_inner=True)) for m in members))
    if kind.tag in (_SCALAR, _ENUM) and size:
        return Shape(_ENCODINGS.get(kind[_ENCODING], Class.INTEGER), size)
    return VOID


def _struct(size: int, members: Iterable[tuple[int, Shape]]) -> Shape:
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


class _Cursor:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, size: int) -> bytes:
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def leb(self) -> int:
        byte = self.number(1)
        return byte if byte < 0x80 else byte & 0x7F | self.leb() << 7

    def value(self, form: int, sizes: dict[int, int]) -> int | str:
        if form == _STRING_FORM:
            text = self.take(self.data.index(0, self.at) + 1 - self.at)
            return text[:-1].decode(errors="replace")
        if form in _BLOCK_FORMS or form in _LEB_BLOCK_FORMS:
            size = self.number(_BLOCK_FORMS[form]) if form in _BLOCK_FORMS else self.leb()
            # Only the place of a member is used: one operator, and then the offset.
            return _Cursor(self.take(size), 1).leb()
        return self.leb() if form in _LEB_FORMS else self.number(sizes[form])


def _entries(abbreviations: bytes, info: bytes) -> dict[int, _Entry]:
    """Return all entries by their offsets."""
    cursor, layouts = _Cursor(abbreviations), {}
    while code := cursor.leb():
        tag, has_children, forms = cursor.leb(), cursor.number(1), []
        while (form := (cursor.leb(), cursor.leb())) != (0, 0):
            forms.append(form)
        layouts[code] = tag, has_children, forms
    version = _Cursor(info, 4).number(2)
    sizes = _FIXED_FORMS | {_ADDRESS_FORM: 8 if version == 2 else 4, _PRESENT_FORM: 0}
    cursor, entries = _Cursor(info, 11), dict[int, _Entry]()
    parents = [_Entry(0, {}, entries)]
    while parents and (offset := cursor.at) < len(info):
        if not (code := cursor.leb()):
            parents.pop()
            continue
        tag, has_children, forms = layouts[code]
        entries[offset] = _Entry(tag, {key: cursor.value(f, sizes) for key, f in forms}, entries)
        parents[-1].children.append(entries[offset])
        if has_children:
            parents.append(entries[offset])
    return entries
