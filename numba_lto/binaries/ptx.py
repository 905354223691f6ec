"""The directives and function headers of PTX text."""

import re
from typing import NamedTuple

from . import releases
from .model import Arch, Code, Kind, Symbol, Version

_START = re.compile(rb"(?:\s++|//[^\n]*+|/\*.*?\*/)*+\.version\s+(\d{1,3})\.(\d{1,3})", re.DOTALL)
_COMMENT = re.compile(rb'"[^"\n]*+"|//[^\n]*+|/\*.*?(?:\*/|\Z)', re.DOTALL)
_FUNCTION = re.compile(
    r"\.(visible|weak)\s++\.(?:func|entry)\b\s*+(?:\(([^()]*+)\)\s*+)?([\w$]++)\s*+"
    r"(?:\(([^()]*+)\))?[^;{()]{0,400}+\{"
)
_VARIABLE = re.compile(
    r"\.(visible|weak)\s++\.(?:global|const)\s++(?:(?:\.[\w.()]++|\d++)\s++){0,8}+([\w$]++)"
)
_PARAMETER = re.compile(r"\.[busf](\d{1,3})\s[^\[]{0,4096}+(?:\[(\d{0,9})\])?")


class Parameter(NamedTuple):
    size: int
    aggregate: bool


class Function(NamedTuple):
    name: str
    weak: bool
    result: Parameter | None
    parameters: tuple[Parameter, ...]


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
    return Code(Kind.PTX, arch, releases.oldest_by_ptx_isa(isa), ptx_isa=isa, image=lambda: data)


def without_comments(data: bytes) -> str:
    return _COMMENT.sub(b" ", data).decode("ascii", errors="replace")


def defined_symbols(data: bytes) -> list[Symbol]:
    variables = _VARIABLE.findall(without_comments(data))
    return [
        *(Symbol(function.name, function.weak) for function in defined_functions(data)),
        *(Symbol(name, linkage == "weak") for linkage, name in variables),
    ]


def defined_functions(data: bytes) -> list[Function]:
    text = without_comments(data)
    return [
        Function(name, linkage == "weak", next(iter(_parameters(result)), None), _parameters(rest))
        for linkage, result, name, rest in _FUNCTION.findall(text)
    ]


def _parameters(text: str) -> tuple[Parameter, ...]:
    matches = (_PARAMETER.search(part) for part in text.split(","))
    return tuple(
        Parameter(int(m[1]) // 8 * int(m[2] or 1), aggregate=m[2] is not None) for m in matches if m
    )
