"""What an extension may do while Numba runs it, if its result is to follow from what it reads."""

import re
import sys
from types import CodeType

import numpy as np

from . import bytecode
from .values import Unprovable

VOUCH = "Do that outside the extension, or vouch for the extension with numba_lto.register_key"

_PURE = {
    "builtins": "abs all any bin bool bytearray bytes callable chr classmethod complex dict divmod "
    "enumerate filter float format frozenset hasattr hex int isinstance issubclass iter len list "
    "map max min next object ord pow property range repr reversed round set slice sorted "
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
    r"|annot\w+|dataclass_\w+|match_args|slotnames|orig_bases|parameters|classdictcell)__|_abc_impl"
)
# Through these, code gets from an object that was walked to something that was not.
_ESCAPES = re.compile(
    r"__(globals|builtins|closure|code|dict|subclasses|getattribute|self|func|import)__"
    r"|f_(back|globals|locals|builtins)|(gi|tb|cr)_frame|py_func|dlopen|tofile|dump|ctypes"
    rf"|from_path(_or_obj)?|{NOTES.pattern}"
)
_WRITES = ("STORE_GLOBAL", "DELETE_GLOBAL")
_BY_PLAIN_NAME = re.compile(r"LOAD_(FAST\w*|DEREF)( LOAD_ATTR)*( LOAD_CONST){1,2} (PRE)?CALL\b")


def name_if_pure(value: object) -> str | None:
    """For a function or class of Python or NumPy whose result follows from its arguments."""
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


def check(code: CodeType) -> None:
    """Raise `Unprovable` if the code imports, keeps state or computes a name."""
    for part in bytecode.with_inner(code):
        listed = bytecode.instructions(part)
        for index, step in enumerate(listed):
            name = step.argval
            if step.opname == "IMPORT_NAME":
                fault = f"imports {name}"
            elif step.opname in _WRITES or (
                step.opname == "STORE_DEREF" and name in code.co_freevars
            ):
                fault = f"sets the outer variable {name}"
            elif isinstance(name, str) and "LOAD" in step.opname and _ESCAPES.fullmatch(name):
                fault = f"uses {name}"
            elif name in ("getattr", "setattr") and step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                if _BY_PLAIN_NAME.match(" ".join(s.opname for s in listed[index + 1 : index + 9])):
                    continue
                fault = f"computes a name for {name}"
            else:
                continue
            raise Unprovable(f"{code.co_qualname} {fault}", VOUCH, bytecode.place(code, name))
