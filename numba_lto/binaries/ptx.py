"""The directives and function headers of PTX text."""

import re
from typing import NamedTuple

from . import releases
from .model import Arch, Code, Kind, Symbol, Version
from .shapes import VOID, Class, Prototype, Shape

_START = re.compile(rb"(?:\s++|//[^\n]*+|/\*.*?\*/)*+\.version\s+(\d{1,3})\.(\d{1,3})", re.DOTALL)
_COMMENT = re.compile(rb'"[^"\n]*+"|//[^\n]*+|/\*.*?(?:\*/|\Z)', re.DOTALL)
_FUNCTION = re.compile(
    r"\.(visible|weak)\s++\.(?:func|entry)\b\s*+(?:\(([^()]*+)\)\s*+)?([\w$]++)\s*+"
    r"(?:\(([^()]*+)\))?[^;{()]{0,400}+\{"
)
_VARIABLE = re.compile(
    r"\.(visible|weak)\s++\.(?:global|const)\s++(?:(?:\.[\w.()]++|\d++)\s++){0,8}+([\w$]++)"
)
_EXTERNAL = re.compile(
    r"\.extern\s++\.func\b\s*+(?:\(([^()]*+)\)\s*+)?([\w$]++)\s*+(?:\(([^()]*+)\))?"
)
_ACCESS = re.compile(
    r"\b(?:ld|st)\.param\.([busf])(\d++)\s++(?:%\w++, \[[\w$]+_param_(\d++)|\[func_retval0)"
)
_ALIGNMENT = re.compile(r"\.align\s++(\d{1,9})")
_PARAMETER = re.compile(r"\.[busf](\d{1,3})\s[^\[]{0,4096}+(?:\[(\d{0,9})\])?")


class Function(NamedTuple):
    weak: bool
    prototype: Prototype
    text: str


def is_ptx(data: bytes) -> bool:
    return _START.match(data) is not None


def read(data: bytes) -> Code:
    start = _START.match(data)
    if start is None:
        return Code(Kind.PTX, None, image=lambda: data)
    isa = Version(int(start[1]), int(start[2]))
    directives = _COMMENT.sub(b" ", data[start.end() : start.end() + 4096])
    target = re.search(rb"\.target\s+(\w+)", directives)
    arch = Arch.parse(target[1].decode()) if target else None
    toolkit = releases.oldest_to_write(Kind.PTX, isa)
    return Code(Kind.PTX, arch, toolkit, ptx_isa=isa, image=lambda: data)


def without_comments(data: bytes) -> str:
    return _COMMENT.sub(b" ", data).decode("ascii", errors="replace")


def defined_symbols(data: bytes) -> list[Symbol]:
    variables = _VARIABLE.findall(without_comments(data))
    return [
        *(Symbol(name, function.weak) for name, function in functions(data).items()),
        *(Symbol(name, linkage == "weak") for linkage, name in variables),
    ]


def functions(data: bytes) -> dict[str, Function]:
    """Return those that it defines for other modules."""
    texts = re.split(r"(?=\.(?:visible|weak|extern)\s)|(?m:^)(?=\.func\b)", without_comments(data))
    return {
        head[3]: Function(head[1] == "weak", _prototype(head[2] or "", head[4] or ""), head.string)
        for head in filter(None, map(_FUNCTION.match, texts))
    }


def prototypes(data: bytes) -> tuple[dict[str, Prototype], dict[str, Prototype]]:
    """Return the functions that it defines, and those that it only calls."""
    defined = {name: function.prototype for name, function in functions(data).items()}
    declared = _EXTERNAL.findall(without_comments(data))
    return defined, {name: _prototype(result, rest) for result, name, rest in declared}


def scalar_accesses(function: str) -> dict[int, Shape]:
    """Return how a function stores its result, at 0, and loads its parameters, from 1 on."""
    return {
        int(index or -1) + 1: Shape(Class.FLOAT if kind == "f" else Class.INTEGER, int(bits) // 8)
        for kind, bits, index in _ACCESS.findall(function)
    }


def ends_of_stores(function: str) -> list[int]:
    """Return where each store through the first parameter ends, if that has no other use."""
    loaded = re.findall(r"(%\w+), \[[\w$]+_param_0\]", function)
    if len(loaded) != 1:
        return []
    store = rf"\bst\.\S*?(?:v(\d)\.)?[busf](\d+)\s+\[{loaded[0]}(?:\+(\d+))?\]"
    stores = re.findall(store, function)
    ends = [int(start or 0) + int(count or 1) * int(bits) // 8 for count, bits, start in stores]
    return ends if len(re.findall(rf"{loaded[0]}\b", function)) == len(ends) + 1 else []


def ignores_result(data: bytes, name: str) -> bool:
    """Tell whether each call of a function loads its result into a register that is never read."""
    call = re.compile(
        rf"\bcall(?:\.uni)?\s*+\(\w++\),\s*+{re.escape(name)}\s*+[,;][^;]*+;\s*+"
        r"(?:ld\.param\.\w++\s++(%\w++))?"
    )
    loads = [
        (register, body)
        for body in re.split(r"\.(?:func|entry)\b", without_comments(data))
        for register in call.findall(body)
    ]
    return bool(loads) and all(
        not register or len(re.findall(rf"{register}\b", body)) == 1 for register, body in loads
    )


def _prototype(result: str, parameters: str) -> Prototype:
    return Prototype(
        _shape(result) or VOID, tuple(filter(None, map(_shape, parameters.split(","))))
    )


def _shape(parameter: str) -> Shape | None:
    if (match := _PARAMETER.search(parameter)) is None:
        return None
    size = int(match[1]) // 8
    if match[2] is None:
        return Shape(Class.SCALAR, size)
    stated = _ALIGNMENT.search(parameter)
    return Shape(Class.STRUCT, size * int(match[2] or 1), int(stated[1]) if stated else size)
