"""What an extension may do while Numba runs it, if its result is to follow from what it reads."""

import builtins
import dis
import functools
import re
import sys
from collections.abc import Sequence
from types import CodeType, FunctionType

import numpy as np

from . import bytecode
from .values import Unprovable

VOUCH = "Do that outside the extension, or vouch for the extension with numba_lto.register_key"

_PURE = {
    "builtins": "abs all any bin bool bytearray bytes callable chr classmethod complex dict divmod "
    "enumerate filter float format hex int isinstance issubclass iter len list "
    "map max min next object ord pow property range repr reversed round slice sorted "
    "staticmethod str sum super tuple type zip",
    "numpy": "all any arange argmax argmin array asarray ascontiguousarray concatenate cumprod "
    "cumsum dot dtype eye finfo full iinfo issubdtype linspace max mean min ndarray ndindex ones "
    "prod promote_types result_type round sum where zeros",
    "functools": "partial reduce wraps",
    "_functools": "reduce",
    "itertools": "accumulate chain combinations permutations product repeat starmap zip_longest",
    "_struct": "calcsize pack unpack",
    "posixpath": "basename dirname join",
    "ntpath": "basename dirname join",
    "abc": "ABC ABCMeta abstractmethod",
    "types": "SimpleNamespace",
}
_PURE_NAMES = {f"{module}.{name}" for module, names in _PURE.items() for name in names.split()}
_PURE_MODULES = ("math", "cmath", "_operator", "operator")
_TAKING_NAMES = ("attrgetter", "methodcaller")
# Python's own notes on a class or a function, which a key leaves out, and a hash.
NOTES = re.compile(
    r"__(dict|weakref|doc|module|slots|hash|firstlineno|static_attributes|abstractmethods"
    r"|annot\w+|dataclass_\w+|slotnames|orig_bases|parameters|classdictcell)__|_abc_impl"
)
_SPECIAL = re.compile(r"__\w+__")
_KEYED_SPECIALS = re.compile(
    r"__(name|qualname|class|bases|mro|members|defaults|kwdefaults|new|init|post_init|call|len|iter"
    r"|contains|[gs]etitem|eq|ne|lt|le|gt|ge|bool|int|float|index|enter|exit)__"
)
# Through these, code gets from an object that was walked to something that was not.
_ESCAPES = re.compile(
    r"f_(back|globals|locals|builtins)|(gi|tb|cr)_(frame|code)|py_func|dlopen|tofile|dump|ctypes"
    r"|from_path(_or_obj)?|_abc_impl|overloads|(nopython_)?signatures|targetoptions|specializations"
    r"|get_identified_type|identified_types"
)
BEYOND_AN_ARRAY = frozenset({"base", "flags"})
"""These attributes tell whose memory an array uses, which a key leaves out."""
FROM_A_TYPE_TO_ITS_FUNCTION = frozenset({"typing_key", "key", "get_impl_key"})
"""Through these, an extension can call the Python code of a function that a kernel passes."""
BY_NAME = ("getattr", "setattr", "hasattr")
_BY_PLAIN_NAME = re.compile(
    r"LOAD_(FAST\w*|DEREF|GLOBAL)( LOAD_ATTR| LOAD_(CONST|SMALL_INT) BINARY_\w+)*"
    r" LOAD_CONST( LOAD_(CONST|SMALL_INT))? (PRE)?CALL\b"
)


def name_if_pure(value: object) -> str | None:
    """Return the name of what Python or NumPy has, if its result follows from its arguments."""
    name = getattr(value, "__name__", None)
    module = "numpy" if isinstance(value, np.ufunc) else getattr(value, "__module__", None)
    if not (callable(value) and isinstance(name, str) and isinstance(module, str)):
        return None
    is_pure = (
        f"{module}.{name}" in _PURE_NAMES
        or (module in _PURE_MODULES and name not in _TAKING_NAMES)
        or isinstance(value, np.ufunc)
        or (
            module == "numpy"
            and isinstance(value, type)
            and issubclass(value, np.number | np.bool_)
        )
        or (module == "builtins" and isinstance(value, type) and issubclass(value, BaseException))
    )
    home = sys.modules.get(module)
    return f"{module}.{name}" if is_pure and getattr(home, name, None) is value else None


def check(function: FunctionType) -> None:
    """Raise `Unprovable` if the function imports, keeps state or reads what no key holds."""
    code = function.__code__
    names: object = getattr(function, "__builtins__")  # noqa: B009
    if type(function.__globals__) is not dict or names is not vars(builtins):
        what = f"{code.co_qualname} has globals or built-ins of an unusual kind"
        raise Unprovable(what, VOUCH, bytecode.place(code))
    _check_code(code)


@functools.lru_cache(1024)
def _check_code(code: CodeType) -> None:
    for name in bytecode.outer_variables_set(code):
        what = f"{code.co_qualname} sets the outer variable {name}"
        raise Unprovable(what, VOUCH, bytecode.place(code, name))
    for part in bytecode.with_inner(code):
        listed = bytecode.instructions(part)
        for index, step in enumerate(listed):
            if fault := _fault(step, listed[index + 1 : index + 12]):
                place = bytecode.place(code, step.argval)
                raise Unprovable(f"{code.co_qualname} {fault}", VOUCH, place)


def _fault(step: dis.Instruction, following: Sequence[dis.Instruction]) -> str | None:
    operation, name = step.opname, step.argval
    if operation == "IMPORT_NAME":
        return f"imports {name}"
    if operation in ("BUILD_SET", "SET_UPDATE") or isinstance(name, frozenset):
        is_searched = following[0].opname == "CONTAINS_OP"
        return None if is_searched else "makes a set, whose order differs between runs"
    if name in BY_NAME and operation in ("LOAD_GLOBAL", "LOAD_NAME"):
        is_plain = _BY_PLAIN_NAME.match(" ".join(each.opname for each in following))
        return None if is_plain else f"computes a name for {name}"
    if isinstance(name, str) and "LOAD" in operation:
        # A template for str.format reads attributes too.
        for word in [name, *re.findall(r"\{\w*[^\s{}]*\.(\w+)", name)]:
            is_unkeyed = _SPECIAL.fullmatch(word) and not _KEYED_SPECIALS.fullmatch(word)
            if is_unkeyed or _ESCAPES.fullmatch(word):
                return f"uses {word}"
    return None
