"""The C++ forms of the values that a kernel and a header exchange.

A value crosses as a pointer to its numbers, laid end to end, and C++ builds the real type from
them. So neither side depends on how the other would pass a struct.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .layouts import Traits

Spellings = Mapping[str, str]
"""The C++ name of each NumPy-style type."""

USUAL_SPELLINGS: Spellings = {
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
OTHER_SPELLINGS: Spellings = {"int8": "char", "int64": "long", "uint64": "unsigned long"}
"""Types that C++ tells from the usual ones, and Python does not."""

_HEADERS = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}
_DTYPES = {name: dtype for dtype, name in (*USUAL_SPELLINGS.items(), *OTHER_SPELLINGS.items())}
_DTYPES["unsigned"] = "uint32"
_VECTOR_NAME = re.compile(r"(u?)(char|short|int|long|longlong|float|double)([1-4])(?:_16a|_32a)?")
_COMPLEX_NAME = re.compile(r"cuda::(?:__\w+::)*std::(?:__\w+::)*complex<(float|double)>")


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
class Named:
    """Describes a type that the header defines."""

    name: str
    spelling: str
    """Its name, or for a type that cannot be named, a ``decltype`` of the call that gave it."""
    declarations: tuple[str, ...] = ()
    """What `spelling` needs."""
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
class Null:
    """Describes ``None``."""


@dataclass(frozen=True)
class Braced:
    items: "tuple[Value, ...]"


class Overload(NamedTuple):
    symbol: str
    """The host defines it, to take the addresses of the result and of each argument."""
    result: "Plain | None"
    parameters: "tuple[Plain, ...]"


@dataclass(frozen=True)
class Functor:
    """Describes a device function that was written in Python."""

    name: str
    overloads: tuple[Overload, ...]


Plain = Scalar | Complex | Vector | Pointer
Leaf = Plain | Named | View | Null | Functor
Value = Leaf | Braced


def leaves(value: Value) -> Iterator[Leaf]:
    if isinstance(value, Braced):
        for item in value.items:
            yield from leaves(item)
    else:
        yield value


def dtype_of(value: Leaf | None) -> str | None:
    if isinstance(value, Pointer):
        return dtype_of(value.target)
    return value.dtype if isinstance(value, Scalar | Complex | Vector) else None


def is_float(value: object) -> bool:
    return isinstance(value, Scalar) and "float" in value.dtype


def spell(value: Leaf | None, names: Spellings = USUAL_SPELLINGS) -> str:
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
        case Object():
            return value.spelling + " const" * value.is_const
        case Named():
            return value.spelling
        case View(element):
            return f"{spell(element)}*"
        case Null():
            return "decltype(nullptr)"
        case Functor():
            return value.name


def describe(value: Value) -> str:
    """Spell the type as a message shows it."""
    match value:
        case Named():
            return "const " * getattr(value, "is_const", False) + value.name
        case View(element):
            return f"{describe(element)}*"
        case Pointer(target, _, extents) if extents:
            return spell(target) + "".join(f"[{extent}]" for extent in extents)
        case Functor():
            return "device function"
        case Braced(items):
            return f"{{{', '.join(map(describe, items))}}}"
        case _:
            return spell(value).replace("::cuda", "cuda")


def parse(name: str) -> Plain | None:
    """Return the Python value for a canonical type name, if there is one."""
    if match := re.fullmatch(r"(const )?(?:volatile )?([^*]+?) \*", name):
        target = parse(match[2])
        if match[2] == "void" or isinstance(target, Scalar | Complex):
            return Pointer(target, bool(match[1]))
        return None
    if name in _DTYPES:
        return Scalar(_DTYPES[name])
    if match := _COMPLEX_NAME.fullmatch(name):
        return Complex(_DTYPES[match[1]])
    if match := _VECTOR_NAME.fullmatch(name):
        part = "unsigned " * len(match[1]) + match[2].replace("longlong", "long")
        return Vector(_DTYPES[part], int(match[3])) if part in _DTYPES else None
    return None


def load(value: Leaf, address: str, names: Spellings) -> str:
    """Return an expression that builds the value from the numbers at `address`."""
    if isinstance(value, Null | Functor):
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
        case Named():
            yield from value.declarations
        case Functor():
            for overload in value.overloads:
                for part in (overload.result, *overload.parameters):
                    yield from declarations(part)
                addresses = ", ".join(["void*"] * (len(overload.parameters) + 1))
                yield f'extern "C" __device__ void {overload.symbol}({addresses});\n'
            yield f"struct {value.name} {{\n{''.join(map(_members, value.overloads))}}};\n"


def _members(overload: Overload) -> str:
    """Return a functor's members. Like a lambda, it also converts to a pointer to a function."""
    result, call = spell(overload.result), f"{overload.symbol}_call"
    names = [f"__nl_a{index}" for index in range(len(overload.parameters))]
    typed = list(zip(overload.parameters, names, strict=True))
    parameters = ", ".join(f"{spell(value)} {name}" for value, name in typed)
    body = [f"{_buffer(overload.result, '__nl_r')};"]
    for value, name in typed:
        body += [f"{_buffer(value, f'{name}_p')};", store(value, f"{name}_p", name)]
    body.append(f"{overload.symbol}({', '.join(['__nl_r', *(f'{name}_p' for name in names)])});")
    if overload.result:
        body.append(f"return {load(overload.result, '__nl_r', USUAL_SPELLINGS)};")
    return (
        f"static __device__ __forceinline__ {result} {call}({parameters}) {{ {' '.join(body)} }}\n"
        f"__device__ __forceinline__ {result} operator()({parameters}) const "
        f"{{ return {call}({', '.join(names)}); }}\n"
        f"typedef {result} (*{call}_type)({parameters});\n"
        f"__device__ operator {call}_type() const {{ return {call}; }}\n"
    )


def _buffer(value: Plain | None, name: str) -> str:
    if value is None or isinstance(value, Pointer):
        return f"void* {name}[1]"
    return f"{USUAL_SPELLINGS[value.dtype]} {name}[4]"
