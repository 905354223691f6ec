"""Learn the prototypes of a source's functions from the compile that makes its code.

PTX cannot tell a float from an integer, and LTO-IR cannot be read. So C++ is appended that names
a deprecated template with each function's type. It emits no code, and the warning spells the type.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

FILE = "numba_lto_probe"
_NOT_CODE = re.compile(
    r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])*\'|^[ \t]*#(?:\\\n|[^\n])*',
    re.DOTALL | re.MULTILINE,
)
_DEFINITION = re.compile(r"\b[\w]+[\s*&]+([A-Za-z_]\w*)\s*\([^(){};]*\)\s*(?:noexcept\s*)?\{")
_TYPE_NAME = re.compile(r"\b(?:struct|class|union|enum|namespace)\s+(?:\w+\(\d+\)\s*)?(\w+)")
_KEYWORDS = {"if", "for", "while", "switch", "catch", "constexpr", "operator", "sizeof", "return"}
_DIAGNOSTIC = re.compile(r"^(?=\S)", re.MULTILINE)
_ANSWER = re.compile(r"\[with __nl_I=(\d+), __nl_F=(.*), __nl_C=__nl::__nl_codes<([\d, ]+)>\]")
_CLASSES = "?vifps"
_INTEGERS = ["bool", "char", "wchar_t", "char16_t", "char32_t"] + [
    f"{sign} {size}"
    for sign in ("signed", "unsigned")
    for size in ("char", "short", "int", "long", "long long")
]

# A type's code is 100 times its size, plus its class, plus 10 times its pointee's class. For a
# pointer, the size is the pointee's; bytes, void and incomplete types count as no pointee.
# Each $ becomes a prefix that keeps the user's macros away from these names.
_PRELUDE = """
#pragma nv_diag_default 1215, 1444
namespace __nl {
template <long...> struct $codes {};
template <class $T, class = void> struct $value { static const long $v = 0; };
template <class $T> struct $value<$T, decltype(void(sizeof($T)))> { static const long $v =
  100 * sizeof($T) + (__is_enum($T) ? 2 : __is_class($T) || __is_union($T) ? 5 : 0); };
@SCALARS
template <class $T> struct $code : $value<$T> {};
template <> struct $code<void> { static const long $v = 1; };
template <class $T> struct $pointee : $value<$T> {};
template <class $T> struct $pointee<const $T> : $pointee<$T> {};
template <class $T> struct $pointee<$T*> { static const long $v = 804; };
template <> struct $pointee<void> { static const long $v = 0; };
template <> struct $pointee<char> : $pointee<void> {};
template <> struct $pointee<unsigned char> : $pointee<void> {};
template <class $T> struct $code<$T*> {
  static const long $v = $pointee<$T>::$v / 100 * 100 + $pointee<$T>::$v % 10 * 10 + 4; };
template <class $T> struct $code<$T&> : $code<$T*> {};
template <class $T> struct $code<$T&&> : $code<$T*> {};
template <class $F, class $C> struct $answer { typedef $F $type; typedef $C $shape; };
struct $ask {
  template <class $R, class... $A> static __device__
  $answer<$R($A...), $codes<$code<$R>::$v, $code<$A>::$v...>> $of($R (*)($A...));
};
template <int $I, class $F, class $C> [[deprecated]] __device__ int $tell();
}
""".replace(
    "@SCALARS",
    "\n".join(
        f"template <> struct $value<{name}> {{ "
        f"static const long $v = 100 * sizeof({name}) + {code}; }};"
        for names, code in ((_INTEGERS, 2), (["float", "double"], 3))
        for name in names
    ),
).replace("$", "__nl_")
# `::name` finds the user's function if there is one, and only otherwise the stand-in.
_QUESTION = """#ifndef {name}
namespace __nl_absent {{ __device__ void {name}(__nl::$ask); }}
namespace __nl {{
template <class $T> __device__ auto $f{index}(int) -> decltype($T::$of(::{name}));
template <class $T> __device__ $answer<void, void> $f{index}(...);
typedef decltype($f{index}<$ask>(0)) $a{index};
static_assert(sizeof($tell<{index}, $a{index}::$type, $a{index}::$shape>()), "");
}}
#endif
""".replace("$", "__nl_")


class Shape(NamedTuple):
    """How a value is passed."""

    kind: str
    """v: void, i: integer, f: float, p: pointer, s: struct, ?: a scalar of unknown class."""
    size: int
    pointee: "Shape | None" = None


class Prototype(NamedTuple):
    text: str
    result: Shape
    parameters: tuple[Shape, ...]


def likely_functions(source: bytes) -> list[str]:
    code = _NOT_CODE.sub(" ", source.decode(errors="replace"))
    excluded = _KEYWORDS | set(_TYPE_NAME.findall(code))
    return [name for name in _DEFINITION.findall(code) if name not in excluded]


def question(names: Sequence[str]) -> bytes:
    if not names:
        return b""
    return "".join(
        [
            f'\n\n#line 1 "{FILE}"{_PRELUDE}',
            "namespace __nl_absent {}\nusing namespace __nl_absent;\n",
            *(_QUESTION.format(name=name, index=index) for index, name in enumerate(names)),
        ]
    ).encode()


def is_askable(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) is not None


def answers(log: str, names: Sequence[str]) -> dict[str, tuple[str, list[int]]]:
    return {
        names[int(index)]: (function_type, [int(code) for code in codes.split(",")])
        for index, function_type, codes in _ANSWER.findall(re.sub(r"(?<=\d)L\b", "", log))
        if "__nl_ask" not in function_type
    }


def prototype(name: str, function_type: str, codes: Sequence[int]) -> Prototype:
    def shape(code: int) -> Shape:
        size, kind, pointee = code // 100, _CLASSES[code % 10], code // 10 % 10
        if kind == "p":
            return Shape("p", 8, Shape(_CLASSES[pointee], size) if pointee else None)
        return Shape(kind, size)

    result, _, parameters = function_type.replace("__nv_bool", "bool").partition("(")
    text = f"{result.strip()} {name}({parameters}".replace(
        "* ", "*", int(result.strip()[-1] == "*")
    )
    return Prototype(text, shape(codes[0]), tuple(map(shape, codes[1:])))


def without_question(log: str) -> str:
    """Drop the diagnostics that the question caused."""
    blocks = [block for block in _DIAGNOSTIC.split(log) if FILE not in block]
    return "".join(block for block in blocks if not block.startswith("Remark: The warnings"))


def caused_errors(log: str) -> bool:
    return any(
        FILE in block and "error" in block.split("\n")[0] for block in _DIAGNOSTIC.split(log)
    )
