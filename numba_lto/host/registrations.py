"""Find typing, lowering or rewriting that another package has added to Numba.

Such code can change any kernel that uses a built-in operation, and it is not fingerprinted.
"""

import functools
import sys
import threading
import types as python_types
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.core.rewrites import rewrite_registry
from numba.cuda.descriptor import cuda_target

from .values import Unprovable, is_library_module, library_name

_HOMES = [
    *(f"numba.{package}.typing.templates" for package in ("core", "cuda")),
    *("numba.core.imputils", "numba.cuda.core.imputils"),
    *(f"numba.cuda.{name}" for name in ("cudadecl", "cudaimpl", "cudamath", "mathimpl")),
    *(f"numba.cuda.{name}" for name in ("libdevicedecl", "libdeviceimpl", "printimpl")),
    *(f"numba.cuda.typing.{name}" for name in ("cmathdecl", "enumdecl", "npydecl")),
    *(f"numba.cuda.np.{name}" for name in ("arrayobj", "arraymath", "npdatetime")),
    *(f"numba.cuda.cpython.{name}" for name in ("builtins", "numbers", "mathimpl", "tupleobj")),
]
_TYPEOF_HOMES = ("numba.core.typing.typeof", "numba.cuda.typing.typeof")
_PLAIN_DATA = (int, float, complex, str, bytes, tuple, np.generic, np.ndarray, np.dtype)
_LISTS = ("functions", "attributes", "globals", "getattrs", "setattrs", "casts", "constants")
_NEUTRAL = (None, "abc", "functools", "contextlib")

_lock = threading.Lock()
_examined: dict[tuple[Any, str], int] = {}
_general: list[str] = []
_overloaded: dict[int, Any] = {}


def refuse_foreign(reached: list[Any]) -> None:
    """Raise `Unprovable` if foreign code could apply to a kernel that reaches these objects."""
    with _lock:
        for registry in _registries():
            for name, entries in vars(registry).items():
                if name in _LISTS and len(entries) > (done := _examined.get((registry, name), 0)):
                    new = entries[done:]
                    for entry in new:
                        _examine(name, entry)
                    _examined[registry, name] = done + len(new)
    rewrites = [cls for group in list(rewrite_registry.rewrites.values()) for cls in group]
    if authors := _general + [author for cls in rewrites if (author := _rewrite_author(cls))]:
        raise Unprovable(f"{authors[0]} has extended Numba's built-in operations")
    for home in _TYPEOF_HOMES:
        for cls, function in list(sys.modules[home].typeof_impl.registry.items()):
            if not is_library_module(function.__module__) and _could_apply(cls, reached):
                raise Unprovable(f"{function.__module__} decides the Numba type of {cls.__name__}")
    for value in reached:
        if id(value) in _overloaded:
            raise Unprovable(f"{value!r} has typing or lowering of its own")


def _could_apply(cls: type, reached: list[Any]) -> bool:
    return (
        issubclass(cls, _PLAIN_DATA)
        if is_library_module(cls.__module__)
        else any(
            isinstance(value, cls) or (isinstance(value, type) and issubclass(value, cls))
            for value in reached
        )
    )


@functools.cache
def _rewrite_author(cls: type) -> str | None:
    return _foreign_author(cls)


def _registries() -> Iterator[Any]:
    for home in _HOMES:
        module = vars(sys.modules[home]) if home in sys.modules else {}
        yield from filter(None, (module.get("registry"), module.get("builtin_registry")))
    yield from list(cuda_target.typing_context._registries)
    yield from list(cuda_target.target_context._registries)


def _examine(list_name: str, entry: Any) -> None:
    subject = None
    signature: tuple[Any, ...] = ()
    if list_name == "globals":
        subject, code = entry[0], getattr(entry[1], "templates", [type(entry[1])])
    elif isinstance(entry, tuple):
        code, signature = [entry[0]], entry[-1]
        subject = entry[1] if list_name == "functions" else None
    elif list_name == "attributes":
        code, signature = [entry], (entry.key,)
    else:
        subject, code = entry.key, [entry]
    author = next(filter(None, map(_foreign_author, code)), None)
    # No provable kernel has a value of a foreign type.
    if author is None or any(map(_is_foreign_type, signature)):
        return
    if subject is None or isinstance(subject, str | tuple | types.Type) or library_name(subject):
        _general.append(author)
    else:
        _overloaded[id(subject)] = subject


def _is_foreign_type(kind: Any) -> bool:
    return not is_library_module((kind if isinstance(kind, type) else type(kind)).__module__)


def _foreign_author(code: Any, depth: int = 3) -> str | None:
    """The foreign module behind a template or function, seen through Numba's own wrappers."""
    if getattr(code, "metadata", None) and code.metadata.get("target") == "cpu":
        return None
    module = getattr(code, "__module__", None)
    if module is None and isinstance(code, python_types.FunctionType):
        module = code.__globals__.get("__name__", "code made by exec")
    if module not in _NEUTRAL and not is_library_module(module):
        return str(module)
    if isinstance(code, type):
        inner = [value for name, value in vars(code).items() if name != "key"]
    else:
        inner = [_contents(cell) for cell in getattr(code, "__closure__", None) or ()]
    for value in inner if depth else ():
        value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        if type(value) is python_types.FunctionType and (
            author := _foreign_author(value, depth - 1)
        ):
            return author
    return None


def _contents(cell: python_types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None
