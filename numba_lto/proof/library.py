"""The code that a key covers by the identity of its package: the host's own, NumPy's and Python's.

An object belongs to it only if that can be shown. What an object says of itself, as through
``functools.wraps``, shows nothing.
"""

import abc
import functools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .. import _startup
from . import bytecode, values
from .provenance import Provenance

_PYTHON = ["builtins", "math", "cmath", "copy", "numpy"]
_PYTHON += ["operator", "_operator", "ctypes", "_ctypes"]
# Their functions only wrap others, and `abc` is where a class seems to be from if `type` made it.
_WRAPPING = ("abc", "contextlib", "functools")
_CONTAINERS = frozenset({tuple, list, set, frozenset, dict})
WRAPPERS: dict[type, Callable[[Any], tuple[object, ...]]] = {
    staticmethod: lambda method: (method.__func__,),
    classmethod: lambda method: (method.__func__,),
    MethodType: lambda method: (method.__func__, method.__self__),
    property: lambda member: (member.fget, member.fset, member.fdel),
    functools.cached_property: lambda member: (member.func,),
}
"""What each of Python's wrappers of functions was made of."""


class Library:
    def __init__(
        self, host: Sequence[str], provenance: Provenance, parts_of: Callable[[Any], Iterable[Any]]
    ) -> None:
        """Cover a host's packages. `parts_of` takes the host's objects and classes apart."""
        self._packages, self._namespace = {*_PYTHON, *host, "numba_lto"}, f"{host[0]}.cuda"
        self._provenance, self._parts_of = provenance, parts_of
        self._has_module = functools.cache(self._is_own_module)
        self._own: dict[int, object] = {}
        self._names: dict[int, str] = {}

    def has_module(self, name: object) -> bool:
        return isinstance(name, str) and self._has_module(name)

    def _is_own_module(self, name: str) -> bool:
        package = name.partition(".")[0]
        if package in _startup.PACKAGES:
            path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            return package in self._packages and _startup.is_hosts(name, path)
        return package in self._packages and ".tests" not in name

    def has_code(self, function: Callable[..., object]) -> bool:
        """Say whether the function was written in the library, whatever it has captured."""
        home = function.__globals__
        return self.has_module(home.get("__name__")) and _is_at_home(function)

    def is_pythons(self, value: type | FunctionType) -> bool:
        """Say whether it is from the standard library."""
        home = value.__module__ if isinstance(value, type) else value.__globals__.get("__name__")
        return is_standard(str(home)) and not (
            isinstance(value, type)
            and home in (*_WRAPPING, "builtins")
            and not _name_in(home, value)
        )

    def is_derived(self, cls: type) -> bool:
        """Say whether only its own subclasses pass ``isinstance``."""
        is_own_check = self.foreign_part(type(cls)) is None and not any(
            map(_has_hook, cls.__mro__[:-1])
        )
        return is_own_check and not has_virtual_subclass(cls)

    def name_of(self, value: object) -> str | None:
        """Return the name under which the library holds this very function or class."""
        if name := self._names.get(id(value)):
            return name
        module = "numpy" if isinstance(value, np.ufunc) else getattr(value, "__module__", None)
        if not callable(value) or not self.has_module(module):
            return None
        name = _name_in(str(module), value) or _alias(value, (str(module), self._namespace))
        if name is None or self.foreign_part(value) is not None:
            return None
        self._own[id(value)] = value
        return self._names.setdefault(id(value), name)

    def is_product(self, value: object) -> bool:
        """Return whether it looks like the host's own, but was made for the program."""
        if isinstance(value, type):
            return value.__module__ == "abc" and id(value) not in self._provenance.noted
        is_hosts = type(value).__module__.partition(".")[0] in _startup.PACKAGES
        is_type = hasattr(type(value), "mangling_args")
        return is_hosts and not is_type and not hasattr(value, "__name__")

    def foreign_part(self, value: object) -> object | None:
        """Return the first thing in `value` that cannot be shown to be the library's, if any."""
        pending, seen = [value], {}
        for item in pending:
            if type(item) in values.SCALARS or id(item) in self._own or id(item) in seen:
                continue
            seen[id(item)] = item
            parts = self._parts(item)
            if parts is None:
                return item
            pending += parts
        self._own |= {key: item for key, item in seen.items() if type(item) not in _CONTAINERS}
        return None

    def _parts(self, value: object) -> Iterable[object] | None:
        """Return what the value is made of, or None if it is foreign in itself."""
        if isinstance(value, FunctionType):
            if not (self.has_code(value) or value.__globals__.get("__name__") in _WRAPPING):
                return None
            return *map(bytecode.contents, value.__closure__ or ()), *(value.__defaults__ or ())
        if isinstance(value, type):
            return self._class_parts(value)
        if isinstance(value, ModuleType):
            return () if self.has_module(value.__name__) else None
        kind = type(value)
        if isinstance(value, tuple | list | set | frozenset):
            return kind, *value
        if isinstance(value, dict):
            return kind, *value.values()
        if isinstance(value, BuiltinFunctionType):
            return (value.__self__,)
        if type(value) is functools.partial:
            return value.func, *value.args, *value.keywords.values()
        if kind is functools._lru_cache_wrapper:
            return (vars(value)["__wrapped__"],)
        if wrapper := next(filter(WRAPPERS.__contains__, kind.__mro__), None):
            return WRAPPERS[wrapper](value)
        if self.has_module(kind.__module__):
            return kind, *self._parts_of(value)
        return () if is_standard(str(kind.__module__)) and not callable(value) else None

    def _class_parts(self, cls: type) -> Iterable[object] | None:
        module = cls.__module__
        if (self.has_module(module) or is_standard(str(module))) and _name_in(module, cls):
            return ()
        if not (self.has_module(module) or module in _WRAPPING):
            return None
        return *cls.__bases__, *self._parts_of(cls)


def is_standard(module: str) -> bool:
    """Return whether the module is from the standard library, and not just named like one."""
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return not path.endswith(".py") or path.startswith(os.path.dirname(os.__file__) + os.sep)


def has_virtual_subclass(cls: type) -> bool:
    """Say whether other classes may count as its subclasses, also through a real subclass."""
    if not isinstance(cls, abc.ABCMeta):
        return False
    subclasses: list[type] = cls.__subclasses__()
    below = (_has_hook(each) or has_virtual_subclass(each) for each in subclasses)
    return bool(vars(abc)["_get_dump"](cls)[0]) or any(below)


def _has_hook(cls: type) -> bool:
    return "__subclasshook__" in vars(cls)


def _is_at_home(function: Callable[..., object]) -> bool:
    """Return False for code from elsewhere that was put into a function, or given its globals."""
    path, home = function.__code__.co_filename, function.__globals__.get("__file__")
    stems = {os.path.basename(str(each)).partition(".")[0] for each in (path, home)}
    return path.startswith("<") or len(stems) == 1


def _name_in(module: str, value: object) -> str | None:
    path = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
    found: object = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return f"{module}.{path}" if found is value else None


def _alias(value: object, modules: Iterable[str]) -> str | None:
    """Return a module's name for what a factory made, whose qualified name its siblings share."""
    for module in filter(None, map(sys.modules.get, modules)):
        if names := [name for name, other in vars(module).copy().items() if other is value]:
            return f"{module.__name__}.{min(names)}"
    return None
