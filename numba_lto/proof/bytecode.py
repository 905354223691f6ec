"""What a function's code is, and which values outside it the code reads."""

import builtins
import dis
import functools
import linecache
import os
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import NamedTuple

from ..cache import keys
from . import values

MISSING = object()
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_STORE_ATTR = dis.opmap["STORE_ATTR"]
_MOST_REMEMBERED = 4096


class Reference(NamedTuple):
    """A read of a global or a closure variable, and of a chain of attributes from it."""

    is_global: bool
    name: str
    attributes: tuple[str, ...]

    def __str__(self) -> str:
        return "closure variable " * (not self.is_global) + ".".join([self.name, *self.attributes])


_references: dict[object, tuple[Reference, ...]] = {}


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def digest(code: CodeType) -> str:
    """Covers the code and its constants, but not its place in a file."""
    fields: list[bytes | str] = []
    for part in with_inner(code):
        counts = part.co_argcount, part.co_posonlyargcount, part.co_kwonlyargcount, part.co_flags
        constants = values.encode(part.co_consts, _inner_code)
        described = repr((counts, part.co_name, _names(part)))
        fields += [part.co_code, part.co_exceptiontable, described, constants]
    return keys.digest(*fields)


def position(code: CodeType) -> str:
    """What debug information has of the code's place. Numba finds some lines in the text."""
    parts = list(with_inner(code))
    last = max(line or 0 for part in parts for _, _, line in part.co_lines())
    text = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last]
    tables = [(part.co_firstlineno, part.co_linetable) for part in parts]
    return f"{os.path.abspath(code.co_filename)} {tables} {keys.digest(*text)}"


def place(code: CodeType, name: object = None) -> str:
    """The file and line where the code first uses this name, or else where it starts."""
    found = (each for part in with_inner(code) for each in instructions(part))
    lines = (each.positions.lineno for each in found if each.positions and each.argval == name)
    return f"{code.co_filename}:{(name and next(lines, None)) or code.co_firstlineno}"


@functools.lru_cache(_MOST_REMEMBERED)
def instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(dis.get_instructions(code))


def global_names(code: CodeType) -> list[str]:
    return [name for part in with_inner(code) for name in part.co_names]


def stored_attributes(code: CodeType) -> Iterator[str]:
    """Read from the raw code, since disassembling whole classes is slow."""
    extension = 0
    for operation, argument in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if operation == _STORE_ATTR:
            yield code.co_names[extension | argument]
        extension = (extension | argument) << 8 if operation == dis.EXTENDED_ARG else 0


def reads(function: FunctionType) -> Iterator[tuple[Reference, object]]:
    """Each value that the function reads from outside, or `MISSING` if it is unset.

    A reference keeps only the attributes that were taken from modules.
    """
    parts = with_inner(function.__code__)
    found = dict.fromkeys(each for part in parts for each in _references_in(part))
    for is_global, name, attributes in found:
        if is_global or name in function.__code__.co_freevars:  # or an inner function shares it
            value, taken = look_up(function, name, is_global=is_global), 0
            while taken < len(attributes) and isinstance(value, ModuleType):
                value, taken = getattr(value, attributes[taken], MISSING), taken + 1
            yield Reference(is_global, name, attributes[:taken]), value


def look_up(function: FunctionType, name: str, *, is_global: bool) -> object:
    if is_global:
        return function.__globals__.get(name, vars(builtins).get(name, MISSING))
    return contents((function.__closure__ or ())[function.__code__.co_freevars.index(name)])


def contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _names(code: CodeType) -> tuple[tuple[str, ...], ...]:
    return code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars


def _references_in(code: CodeType) -> tuple[Reference, ...]:
    # Disassembling is slow, and generated kernels often differ only in their constants.
    key = code.co_code, _names(code)
    if (known := _references.get(key)) is not None:
        return known
    found: list[Reference] = []
    in_chain = False
    for instruction in instructions(code):
        operation = instruction.opname
        if operation in _LOADS:
            found.append(Reference("DEREF" not in operation, instruction.argval, ()))
            in_chain = True
        elif operation in ("LOAD_ATTR", "LOAD_METHOD") and in_chain:
            found[-1] = found[-1]._replace(attributes=(*found[-1].attributes, instruction.argval))
        elif operation != "EXTENDED_ARG":
            in_chain = False
    if len(_references) >= _MOST_REMEMBERED:
        _references.clear()
    return _references.setdefault(key, tuple(found))


def _inner_code(constant: object) -> str:
    if isinstance(constant, CodeType):
        return "code"
    raise values.Unprovable(f"a constant of type {type(constant).__qualname__}")
