"""Learn the prototypes of a source's functions from the compile that makes its code.

PTX cannot tell a float from an integer, and LTO-IR is opaque. So C++ is appended that names
a deprecated template with each function's type. It emits no code, and the warning has their shapes.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..binaries.shapes import Class, Prototype, Shape, struct_of
from .lexing import COMMENT, LITERAL

_FILE = "numba_lto_probe"
_NOT_CODE = re.compile(
    rf'("C")|{COMMENT}|{LITERAL}|^[ \t]*#(?:\\\n|[^\n])*', re.DOTALL | re.MULTILINE
)
_STATEMENT = re.compile(r"([^{};]*+)([{};]|\Z)")
_FUNCTION = re.compile(r"\w[\s*&]++([A-Za-z_]\w*+)\s*+\([^()]*+\)\s*+(?:noexcept\s*+)?\Z")
_NOT_LINKABLE = re.compile(r"\b(?:static|inline|__forceinline__|constexpr|template|__global__)\b")
_WEAK = re.compile(r"(?i)(?<![a-z])weak(?![a-z])")
_SCOPE = re.compile(r'\bnamespace\b|"C"\s*+\Z')
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_DIAGNOSTIC = re.compile(r"^(?=\S)", re.MULTILINE)
_ANSWER = re.compile(r"\[with __nl_I=(\d+), __nl_F=(.*), __nl_C=__nl::__nl_codes<([\d, ]+)>\]")
_CLASSES = {
    1: Class.VOID,
    2: Class.INTEGER,
    3: Class.FLOAT,
    4: Class.POINTER,
    5: Class.STRUCT,
    6: Class.REFERENCE,
    7: Class.BOOLEAN,
}
# The commonest structs, by the shape of their fields.
_VECTORS = {
    8: Shape(Class.FLOAT, 4),
    9: Shape(Class.FLOAT, 8),
    10: Shape(Class.HALF, 2),
    11: Shape(Class.BFLOAT, 2),
}
_SIZES = "char", "short", "int", "long", "long long"
_SCALARS = {"char": 2, "wchar_t": 2, "char16_t": 2, "char32_t": 2}
_SCALARS |= {f"{sign} {size}": 2 for sign in ("signed", "unsigned") for size in _SIZES}
_SCALARS |= {"float": 3, "double": 3, "bool": 7}
_SCALARS |= {"float2": 8, "float3": 8, "float4": 8, "double2": 9}
_SCALAR = "template <> struct $value<{0}> {{ static const long $v = 10000 * sizeof({0}) + {1}; }};"

# A type's code is 10000 times its size, plus its class, plus 100 times its pointee's class. For
# a pointer, the size is the pointee's; void and incomplete types count as no pointee.
# A sizeof in a member also makes -G describe a struct that the source only points to.
# Each $ becomes a prefix that keeps the user's macros away from these names.
_PRELUDE = """
#pragma nv_diag_default 1215, 1444
struct __half;
struct __nv_bfloat16;
namespace __nl {
template <long...> struct $codes {};
template <class $T, class = void> struct $value { static const long $v = 0; };
template <class $T> struct $value<$T, decltype(void(sizeof($T)))> { static const long $v =
  10000 * sizeof($T) + (__is_enum($T) ? 2 : 5); };
template <> struct $value<__half> { static const long $v = 20010; };
template <> struct $value<__nv_bfloat16> { static const long $v = 20011; };
@SCALARS
template <class $T> struct $code : $value<$T> {};
template <> struct $code<void> { static const long $v = 1; };
template <class $T> struct $pointee : $value<$T> {};
template <class $T> struct $pointee<const $T> : $pointee<$T> {};
template <class $T> struct $pointee<$T*> { static const long $v = 80004; };
template <> struct $pointee<void> { static const long $v = 0; };
template <class $T> struct $code<$T*> {
  static const long $v = $pointee<$T>::$v / 10000 * 10000 + $pointee<$T>::$v % 100 * 100 + 4; };
template <class $T> struct $code<$T&> { static const long $v = $code<$T*>::$v + 2; };
template <class $T> struct $code<$T&&> : $code<$T&> {};
template <class $F, class $C> struct $answer { typedef $F $type; typedef $C $shape; };
struct $ask {
  template <class $R, class... $A> static __device__
  $answer<$R($A...), $codes<$code<$R>::$v, $code<$A>::$v...>> $of($R (*)($A...));
};
template <int $I, class $F, class $C> [[deprecated]] __device__ int $tell();
}
namespace __nl_absent {}
using namespace __nl_absent;
""".replace("@SCALARS", "\n".join(map(_SCALAR.format, _SCALARS, _SCALARS.values())))
# `::name` finds the user's function if there is one, and only otherwise the stand-in. nvcc warns
# only within a device function.
_QUESTION = """#ifndef {name}
namespace __nl_absent {{ __device__ void {name}(__nl::$ask); }}
namespace __nl {{
template <class $T> __device__ auto $f{index}(int) -> decltype($T::$of(::{name}));
template <class $T> __device__ $answer<void, void> $f{index}(...);
typedef decltype($f{index}<$ask>(0)) $a{index};
inline __device__ void $b{index}() {{
  static_assert(sizeof($tell<{index}, $a{index}::$type, $a{index}::$shape>()), ""); }}
}}
#endif
"""


class Found(NamedTuple):
    """Describes a function that a source's own text seems to define."""

    name: str
    is_exported: bool
    """Whether it can be linked to by that name."""
    may_be_weak: bool


@functools.lru_cache(maxsize=32)
def definitions(source: bytes) -> tuple[Found, ...]:
    code = _NOT_CODE.sub(lambda match: match[1] or " ", source.decode(errors="replace"))
    found = []
    in_c_block = [False]  # for each open namespace or linkage block
    depth = 0  # within a function or a class
    for head, end in _STATEMENT.findall(code):
        if end == "}" and depth:
            depth -= 1
        elif end == "}":
            in_c_block = in_c_block[:-1] or [False]
        elif end == "{":
            has_c_linkage = in_c_block[-1] or '"C"' in head
            if not depth and _SCOPE.search(head):
                in_c_block.append(has_c_linkage)
                continue
            if not depth and (function := _FUNCTION.search(head)):
                is_exported = has_c_linkage and not _NOT_LINKABLE.search(head)
                found.append(Found(function[1], is_exported, bool(_WEAK.search(head))))
            depth += 1
    return tuple(found)


def names_to_ask(hints: Sequence[str], source: bytes) -> list[str]:
    likely = [found.name for found in definitions(source) if found.is_exported]
    return [name for name in dict.fromkeys([*hints, *likely]) if _IDENTIFIER.fullmatch(name)]


def question(names: Sequence[str]) -> bytes:
    asked = "".join(_QUESTION.format(name=name, index=index) for index, name in enumerate(names))
    text = f'\n\n#line 1 "{_FILE}"{_PRELUDE}{asked}' if names else ""
    return text.replace("$", "__nl_").encode()


def answers(log: str, names: Sequence[str]) -> dict[str, list[int]]:
    return {
        names[int(index)]: [int(code) for code in codes.split(",")]
        for index, function_type, codes in _ANSWER.findall(re.sub(r"(?<=\d)L\b", "", log))
        if "__nl_ask" not in function_type
    }


def prototype(codes: Sequence[int]) -> Prototype:
    def value(number: int, size: int) -> Shape:
        if field := _VECTORS.get(number):
            return struct_of([field] * (size // field.size))._replace(alignment=size & -size)
        return Shape(_CLASSES.get(number, Class.STRUCT), size)

    def shape(code: int) -> Shape:
        size, pointee, number = code // 10000, code // 100 % 100, code % 100
        if (kind := _CLASSES.get(number)) in (Class.POINTER, Class.REFERENCE) and kind:
            return Shape(kind, 8, pointee=value(pointee, size) if pointee else None)
        return value(number, size)

    return Prototype(shape(codes[0]), tuple(map(shape, codes[1:])))


def without_question(log: str) -> str:
    """Drop the diagnostics that the question caused."""
    blocks = [block for block in _DIAGNOSTIC.split(log) if _FILE not in block]
    return "".join(block for block in blocks if not block.startswith("Remark: The warnings"))


def caused_errors(log: str) -> bool:
    blocks = (block for block in _DIAGNOSTIC.split(log) if _FILE in block)
    return any("error" in block.partition("\n")[0] for block in blocks)
