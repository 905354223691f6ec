"""The C++ forms of the values that a kernel and a header exchange.

A value crosses as a pointer to its numbers, laid end to end, and C++ builds the real type from
them. So neither side depends on how the other would pass a struct.
"""

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..binaries.dwarf import Layout
from ..cache import keys

USUAL_SPELLINGS = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
}
OTHER_SPELLINGS = {"int8": "char", "int64": "long", "uint64": "unsigned long"}
"""Types that C++ tells from the usual ones, and Python does not."""

_HEADERS = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}
_DTYPES = {name: dtype for dtype, name in (*USUAL_SPELLINGS.items(), *OTHER_SPELLINGS.items())}
_DTYPES["unsigned"] = "uint32"
_VECTOR_NAME = re.compile(r"(u?)(char|short|int|long|longlong|float|double)([1-4])(?:_16a|_32a)?")
_COMPLEX_NAME = re.compile(r"cuda::(?:__\w+::)*std::(?:__\w+::)*complex<(float|double)>")


class Traits(NamedTuple):
    """Says where the pointers in a class can point. While looking ahead, it is empty."""

    digest: str = ""
    name: str = ""
    """The name that the debug information has for the class."""
    parts: frozenset[str] = frozenset()
    """The names of the class, and of the types of all that is inside it."""
    targets: frozenset[str] = frozenset()
    """The names of the types that its pointers and references point to."""
    pointees: frozenset[tuple[str, bool]] = frozenset()
    """The same types, with a number as its dtype, and whether each is const."""

    def __repr__(self) -> str:
        return self.digest

    def may_point_into(self, other: "Traits") -> bool:
        """Tell whether C++'s rules on aliasing let a pointer in this class point into `other`."""
        return not self.targets.isdisjoint(other.parts | {"void", "char", "byte"})


@functools.lru_cache(1024)
def traits(text: str) -> Traits:
    """Return the traits of a layout that is given as JSON."""

    def name(layout: Layout, *, as_dtype: bool = False) -> str:
        if as_dtype and layout.format and "enum" not in layout.format:
            return str(np.dtype(layout.format))
        return re.sub(r"\b(un)?signed ", "", layout.name)

    parts = [Layout.from_json(json.loads(text))]
    for part in parts:
        parts += (member.layout for member in part.members)
    targets = [part.target for part in parts if part.target]
    pointees = frozenset((name(each, as_dtype=True), each.is_const) for each in targets)
    names = frozenset(map(name, parts)), frozenset(map(name, targets))
    return Traits(keys.digest(text), name(parts[0]), *names, pointees)


@dataclass(frozen=True)
class Scalar:
    dtype: str


@dataclass(frozen=True)
class Complex:
    dtype: str
    """That of each part."""


@dataclass(frozen=True)
class Vector:
    dtype: str
    count: int


@dataclass(frozen=True)
class Pointer:
    target: "Plain | None"
    """None for ``void``."""
    is_const: bool = False
    extents: tuple[int, ...] = ()
    """The constant shape of the array, with which C++ gets the array itself."""


@dataclass(frozen=True)
class Spelled:
    """Describes a type by its C++. By itself, it is one without data, as ``None`` has."""

    name: str
    spelling: str
    """Its name, or for a type that cannot be named, a ``decltype`` of the call that gave it."""
    declarations: tuple[str, ...] = ()
    """What `spelling` needs."""


@dataclass(frozen=True)
class Named(Spelled):
    """Describes a type that the header defines."""

    traits: Traits = Traits()  # noqa: RUF009


@dataclass(frozen=True)
class Object(Named):
    """Describes an instance of a class. Python holds its address, and only C++ looks inside."""

    size: int = 0
    alignment: int = 1
    is_trivial: bool = True
    """Whether C++ itself may copy it as bytes."""
    is_const: bool = False


@dataclass(frozen=True)
class Enum(Named):
    dtype: str = "int32"


class Address(Named):
    """Describes a pointer to anything but numbers."""


class Unknown(Named):
    """Stands for the result of another query in the same compile, while looking ahead."""


@dataclass(frozen=True)
class View:
    """Describes the objects in an array. Python holds their address, and then the extents."""

    element: Object | Unknown
    ndim: int


@dataclass(frozen=True)
class Braced:
    items: "tuple[Value, ...]"


Plain = Scalar | Complex | Vector | Pointer
Leaf = Plain | Spelled | View
Value = Leaf | Braced
NULL = Spelled("decltype(nullptr)", "decltype(nullptr)")


def leaves(value: Value) -> list[Leaf]:
    if isinstance(value, Braced):
        return [leaf for item in value.items for leaf in leaves(item)]
    return [value]


def dtype_of(value: Leaf | None) -> str | None:
    if isinstance(value, Pointer):
        return dtype_of(value.target)
    return value.dtype if isinstance(value, Scalar | Complex | Vector) else None


def is_float(value: object) -> bool:
    return isinstance(value, Scalar) and "float" in value.dtype


def spell(value: Leaf | None, names: Mapping[str, str] = USUAL_SPELLINGS) -> str:
    match value:
        case None:
            return "void"
        case Scalar(dtype):
            return names[dtype]
        case Complex(dtype):
            return f"::cuda::std::complex<{names[dtype]}>"
        case Vector(dtype, count):
            return f"{re.sub('nsigned|signed| ', '', names[dtype])}{count}"
        case Pointer(target, is_const):
            return f"{spell(target, names)}{' const' * is_const}*"
        case Spelled():
            return value.spelling + " const" * getattr(value, "is_const", False)
        case View(element):
            return f"{spell(element)}*"


def describe(value: Value) -> str:
    """Spell the type as a message shows it."""
    match value:
        case Spelled():
            return "const " * getattr(value, "is_const", False) + value.name
        case View(element):
            return f"{describe(element)}*"
        case Pointer(target, _, extents) if extents:
            return spell(target) + "".join(f"[{extent}]" for extent in extents)
        case Braced(items):
            return f"{{{', '.join(map(describe, items))}}}"
    return spell(value).replace("::cuda", "cuda")


def parse(name: str) -> Plain | None:
    """Return the Python value for a canonical type name, if there is one."""
    if match := re.fullmatch(r"(const )?(?:volatile )?([^*]+?) \*", name):
        target = parse(match[2])
        is_plain = match[2] == "void" or isinstance(target, Scalar | Complex)
        return Pointer(target, bool(match[1])) if is_plain else None
    if name in _DTYPES:
        return Scalar(_DTYPES[name])
    if match := _COMPLEX_NAME.fullmatch(name):
        return Complex(_DTYPES[match[1]])
    if match := _VECTOR_NAME.fullmatch(name):
        part = "unsigned " * len(match[1]) + match[2].replace("longlong", "long")
        return Vector(_DTYPES[part], int(match[3])) if part in _DTYPES else None
    return None


def load(value: Leaf, address: str, names: Mapping[str, str]) -> str:
    """Return an expression that builds the value from the numbers at `address`."""
    if type(value) is Spelled:
        return f"{spell(value)}()"
    if not isinstance(value, Vector | Complex):
        return f"*(__nl_h::__nl_is<{spell(value, names)}>*){address}"
    count = value.count if isinstance(value, Vector) else 2
    parts = (f"(({names[value.dtype]}*){address})[{index}]" for index in range(count))
    return f"{spell(value, names)}{{{', '.join(parts)}}}"


def store(value: Plain | Named, address: str, variable: str) -> str:
    """Return statements that lay the numbers of `variable` at `address`."""
    if not isinstance(value, Scalar | Enum | Complex | Vector):
        return f"*(void**){address} = (void*){variable};"
    members = [".real()", ".imag()"] if isinstance(value, Complex) else [""]
    if isinstance(value, Vector):
        members = [f".{member}" for member in "xyzw"[: value.count]]
    part = USUAL_SPELLINGS[value.dtype]
    return " ".join(
        f"(({part}*){address})[{index}] = ({part}){variable}{member};"
        for index, member in enumerate(members)
    )


def declarations(value: Leaf | None) -> Iterator[str]:
    """Yield what must come before a use of the type."""
    match value:
        case Scalar(dtype) if dtype in _HEADERS:
            yield f"#include <{_HEADERS[dtype]}>\n"
        case Complex():
            yield "#include <cuda/std/complex>\n"
        case Pointer(inner) | View(inner):
            yield from declarations(inner)
        case Spelled():
            yield from value.declarations


def functor(name: str, overloads: Mapping[str, Sequence[Plain | None]]) -> Spelled:
    """Return the class of a device function. Like a lambda, it also converts to a pointer.

    The host defines each symbol, to take the addresses of the result and of each argument.
    """
    needed, members = list[str](), ""
    for symbol, parts in overloads.items():
        needed += (text for part in parts for text in declarations(part))
        addresses = ", ".join("void*" for _ in parts)
        needed.append(f'extern "C" __device__ void {symbol}({addresses});\n')
        typed = {f"__nl_a{index}": value for index, value in enumerate(parts[1:]) if value}
        parameters = ", ".join(f"{spell(value)} {each}" for each, value in typed.items())
        result, call, body = spell(parts[0]), f"{symbol}_call", f"{_buffer(parts[0], '__nl_r')};"
        for each, value in typed.items():
            body += f" {_buffer(value, f'{each}_p')}; {store(value, f'{each}_p', each)}"
        body += f" {symbol}({', '.join(['__nl_r', *(f'{each}_p' for each in typed)])});"
        if parts[0]:
            body += f" return {load(parts[0], '__nl_r', USUAL_SPELLINGS)};"
        members += (
            f"static __device__ __forceinline__ {result} {call}({parameters}) {{ {body} }}\n"
            f"__device__ __forceinline__ {result} operator()({parameters}) const "
            f"{{ return {call}({', '.join(typed)}); }}\n"
            f"typedef {result} (*{call}_type)({parameters});\n"
            f"__device__ operator {call}_type() const {{ return {call}; }}\n"
        )
    return Spelled("device function", name, (*needed, f"struct {name} {{\n{members}}};\n"))


def _buffer(value: Plain | None, name: str) -> str:
    if value is None or isinstance(value, Pointer):
        return f"void* {name}[1]"
    return f"{USUAL_SPELLINGS[value.dtype]} {name}[4]"
