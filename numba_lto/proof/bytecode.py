"""What a function's code is, and which values outside it the code reads."""

import builtins
import dis
import functools
import itertools
import linecache
import os
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import NamedTuple

from ..cache import keys
from . import values
from .provenance import MISSING

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
# The lowest bit of their argument is a flag.
_FLAGGED = ("LOAD_GLOBAL", "LOAD_ATTR") if sys.version_info >= (3, 12) else ("LOAD_GLOBAL",)
_MOST_REMEMBERED = 4096
_TESTED_PYTHONS = ((3, 11), (3, 12), (3, 13), (3, 14))
# Beside `_LOADS`, these take their operands from the stack, the frame or the code itself.
# `purity.check` refuses those that import or write outside the frame.
_UNDERSTOOD = """
    BEFORE_WITH BINARY_OP BINARY_SLICE BINARY_SUBSCR BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP
    BUILD_SET BUILD_SLICE BUILD_STRING BUILD_TUPLE CACHE CALL CALL_FUNCTION_EX CALL_INTRINSIC_1
    CALL_KW CHECK_EXC_MATCH CLEANUP_THROW COMPARE_OP CONTAINS_OP CONVERT_VALUE COPY COPY_FREE_VARS
    DELETE_ATTR DELETE_DEREF DELETE_FAST DELETE_GLOBAL DELETE_NAME DELETE_SUBSCR DICT_MERGE
    DICT_UPDATE END_FOR END_SEND EXTENDED_ARG FORMAT_SIMPLE FORMAT_VALUE FORMAT_WITH_SPEC FOR_ITER
    GET_ITER GET_LEN GET_YIELD_FROM_ITER IMPORT_FROM IMPORT_NAME IS_OP JUMP_BACKWARD
    JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP KW_NAMES
    LIST_APPEND LIST_EXTEND LIST_TO_TUPLE LOAD_ASSERTION_ERROR LOAD_ATTR LOAD_BUILD_CLASS
    LOAD_CLOSURE LOAD_COMMON_CONSTANT LOAD_CONST LOAD_FAST LOAD_FAST_AND_CLEAR LOAD_FAST_BORROW
    LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_CHECK LOAD_FAST_LOAD_FAST LOAD_LOCALS LOAD_METHOD
    LOAD_SMALL_INT LOAD_SPECIAL LOAD_SUPER_ATTR MAKE_CELL MAKE_FUNCTION MAP_ADD MATCH_CLASS
    MATCH_KEYS MATCH_MAPPING MATCH_SEQUENCE NOP NOT_TAKEN POP_EXCEPT POP_ITER
    POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE
    POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_NONE
    POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_IF_NONE
    POP_JUMP_IF_NOT_NONE POP_JUMP_IF_TRUE POP_TOP PRECALL PUSH_EXC_INFO PUSH_NULL RAISE_VARARGS
    RERAISE RESUME RETURN_CONST RETURN_GENERATOR RETURN_VALUE SEND SET_ADD SET_FUNCTION_ATTRIBUTE
    SET_UPDATE STORE_ATTR STORE_DEREF STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST
    STORE_GLOBAL STORE_NAME STORE_SLICE STORE_SUBSCR SWAP TO_BOOL UNARY_INVERT UNARY_NEGATIVE
    UNARY_NOT UNARY_POSITIVE UNPACK_EX UNPACK_SEQUENCE WITH_EXCEPT_START YIELD_VALUE
"""
_OPCODES = {dis.opmap.get(name) for name in (*_LOADS, *_UNDERSTOOD.split())}


class Reference(NamedTuple):
    """A read of a global or a closure variable, and of a chain of attributes from it."""

    is_global: bool
    name: str
    attributes: tuple[str, ...]

    def __str__(self) -> str:
        path = ".".join([self.name, *self.attributes])
        return path if self.is_global else f"closure variable {path}"


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def check_python() -> None:
    """Raise `Unprovable` on a Python whose opcodes may mean something else than they do here."""
    if sys.implementation.name != "cpython" or sys.version_info[:2] not in _TESTED_PYTHONS:
        release = "{} {}.{}".format(sys.implementation.name, *sys.version_info)
        raise values.Unprovable(f"numba_lto was not tested on {release}", "Upgrade numba_lto")


def unknown_opcode(code: CodeType) -> str | None:
    """Return the name of an opcode in the code that the proofs do not understand."""
    unknown = {opcode for part in with_inner(code) for opcode in part.co_code[::2]} - _OPCODES
    return dis.opname[min(unknown)] if unknown else None


def digest(code: CodeType) -> str:
    """Return a digest of the code and its constants, without its place in a file."""
    fields: list[bytes | str] = []
    for part in with_inner(code):
        counts = part.co_argcount, part.co_posonlyargcount, part.co_kwonlyargcount, part.co_flags
        held = values.encode(part.co_consts, _inner_code)
        names = part.co_names, part.co_varnames, part.co_freevars, part.co_cellvars
        described = repr((counts, part.co_name, part.co_qualname, names))
        fields += [part.co_code, part.co_exceptiontable, described, held]
    return keys.digest(*fields)


def position(code: CodeType) -> str:
    """Return what debug information has of the code's place, for which Numba reads the text."""
    parts = list(with_inner(code))
    last = max(line or 0 for part in parts for _, _, line in part.co_lines())
    text = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last]
    tables = [(part.co_firstlineno, part.co_linetable) for part in parts]
    return f"{os.path.abspath(code.co_filename)} {tables} {keys.digest(*text)}"


def place(code: CodeType, name: object = None) -> str:
    """Return the file and line where the code first uses this name, or else where it starts."""
    found = all_instructions(code) if name else ()
    lines = (each.positions.lineno for each in found if each.positions and each.argval == name)
    return f"{code.co_filename}:{next(lines, None) or code.co_firstlineno}"


@functools.lru_cache(_MOST_REMEMBERED)
def instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(dis.get_instructions(code))


def all_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield those of the code and of the functions inside it."""
    return itertools.chain.from_iterable(map(instructions, with_inner(code)))


def global_names(code: CodeType) -> list[str]:
    return [name for part in with_inner(code) for name in part.co_names]


def attribute_names(code: CodeType) -> list[str]:
    """Return the names of the attributes that the code could read, also through ``getattr``."""
    return global_names(code) + [each for each in constants(code) if isinstance(each, str)]


def constants(code: CodeType) -> list[object]:
    return [constant for part in with_inner(code) for constant in part.co_consts]


def uses_is(code: CodeType) -> bool:
    return any(dis.opmap["IS_OP"] in part.co_code[::2] for part in with_inner(code))


def is_only_searched(code: CodeType, name: str) -> bool:
    """Say whether the code uses this name only on the right of ``in``."""
    pairs = itertools.pairwise(all_instructions(code))
    return all(after.opname == "CONTAINS_OP" for step, after in pairs if step.argval == name)


def outer_variables_set(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals and closure variables that the code sets or deletes."""
    for step in all_instructions(code):
        if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") or (
            step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in code.co_freevars
        ):
            yield step.argval


def _decoded(code: CodeType) -> Iterator[tuple[str, int]]:
    """Yield the name and the argument of each instruction, ten times as fast as `dis` does."""
    extension, words = 0, code.co_code
    for opcode, argument in zip(words[::2], words[1::2], strict=True):
        if opcode == dis.EXTENDED_ARG:
            extension = (extension | argument) << 8
        elif opcode:  # or else it is room for the interpreter's caches
            yield dis.opname[opcode], extension | argument
            extension = 0


def stored_attributes(code: CodeType) -> list[str]:
    return [code.co_names[index] for name, index in _decoded(code) if name == "STORE_ATTR"]


def reads(function: FunctionType) -> Iterator[tuple[Reference, object]]:
    """Yield each value that the function reads from outside, or `MISSING` if it is unset.

    A reference keeps only the attributes that were taken from modules.
    """
    for is_global, name, attributes in _references_in(function.__code__):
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


@functools.lru_cache(_MOST_REMEMBERED)
def _references_in(code: CodeType) -> list[Reference]:
    found: list[Reference] = []
    for part in with_inner(code):
        variables = [*dict.fromkeys(part.co_varnames + part.co_cellvars), *part.co_freevars]
        in_chain = False
        for operation, argument in _decoded(part):
            in_chain = in_chain and operation in ("LOAD_ATTR", "LOAD_METHOD")
            if in_chain or operation in _LOADS:
                is_global = "DEREF" not in operation
                names = part.co_names if is_global else variables
                name = names[argument >> 1 if operation in _FLAGGED else argument]
                if in_chain:
                    found[-1] = found[-1]._replace(attributes=(*found[-1].attributes, name))
                else:
                    found.append(Reference(is_global, name, ()))
                in_chain = True
    return list(dict.fromkeys(found))


def _inner_code(constant: object) -> str:
    if isinstance(constant, CodeType):
        return "code"
    raise values.Unprovable(f"a constant of type {type(constant).__qualname__}")
