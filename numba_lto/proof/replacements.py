"""The functions of a host's compiler that the program has replaced with its own."""

import atexit
import functools
import linecache
import re
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType, GetSetDescriptorType, ModuleType

from .library import Library
from .watch import Watch

# The hosts import from these.
_DEPENDENCIES = sys.stdlib_module_names | {"cuda", "cffi", "packaging", "typing_extensions"}
_DATA = {str, int, bool, tuple, list, dict, frozenset, type(None), ModuleType, GetSetDescriptorType}
# What stands in for a GPU changes no code, since the target is a part of the key.
_ABOUT_THE_DEVICE = ("get_current_device", "current_context", "get_gpu_compute_capability")


class _Namespace:
    """A module or one of its classes, as it was last seen."""

    def __init__(self, module: ModuleType, owner: ModuleType | type) -> None:
        self.module, self.owner = module, owner
        self.watch: Watch | None = None
        self.replaced: dict[str, object] = {}


class Replacements:
    """Looks again only where something has changed. Threads that race come to the same result."""

    def __init__(self, library: Library, modules: str) -> None:
        """`modules` is a pattern for the names of those that take part in a compile."""
        self._library, self._pattern = library, re.compile(modules)
        self._is_known = functools.cache(self._is_known_module)
        self._forget()
        # A module's globals must go in their own order: numba-cuda-mlir's types depend on it.
        atexit.register(self._forget)

    def _forget(self) -> None:
        self._module_count = 0
        self._namespaces: dict[int, _Namespace] = {}
        self._last: tuple[Watch, dict[str, object]] = Watch(()), {}

    def find(self) -> Mapping[str, object]:
        """By the name of what each has replaced."""
        watch, found = self._last
        if self._module_count == len(sys.modules) and watch.is_same():
            return found
        loaded = sys.modules.copy()
        for module in map(loaded.__getitem__, filter(self._pattern.fullmatch, loaded)):
            if id(module) not in self._namespaces:
                classes = (
                    value for value in list(vars(module).values()) if isinstance(value, type)
                )
                owners: list[ModuleType | type]
                owners = [*(cls for cls in classes if cls.__module__ == module.__name__), module]
                for owner in owners:
                    self._namespaces.setdefault(id(owner), _Namespace(module, owner))
        namespaces = list(self._namespaces.values())
        watch = Watch(vars(namespace.owner) for namespace in namespaces)
        for namespace in namespaces:
            if not (namespace.watch and namespace.watch.is_same()):
                now = Watch([vars(namespace.owner)])
                namespace.replaced, namespace.watch = dict(self._replaced(namespace)), now
        found = dict(sorted(item for each in namespaces for item in each.replaced.items()))
        self._last, self._module_count = (watch, found), len(loaded)
        return found

    def _replaced(self, namespace: _Namespace) -> Iterator[tuple[str, object]]:
        home, owner = vars(namespace.module), namespace.owner
        for name, value in list(vars(owner).items()):
            kind = type(value)
            if value.__globals__ is home if kind is FunctionType else kind in _DATA:
                continue
            if (foreign := self._foreign(value)) and name not in _ABOUT_THE_DEVICE:
                # What was only added is found through the kernel, and some is an optional import.
                text = "".join(linecache.getlines(str(home.get("__file__"))))
                is_inherited = any(hasattr(base, name) for base in getattr(owner, "__bases__", ()))
                is_named = is_inherited or not text or re.search(rf"\b{re.escape(name)}\b", text)
                package = re.escape(str(getattr(foreign, "__module__", "")).partition(".")[0])
                if is_named and not re.search(rf"(?m)^\s*(from|import) {package}\b", text):
                    path = f".{owner.__qualname__}" if isinstance(owner, type) else ""
                    yield f"{home['__name__']}{path}.{name}", foreign

    def _foreign(self, value: object) -> object | None:
        if isinstance(value, staticmethod | classmethod | property):
            value = value.fget if isinstance(value, property) else value.__func__
        if not callable(value):
            return None
        if isinstance(value, FunctionType):
            home, inner = value.__globals__.get("__name__"), vars(value).get("__wrapped__")
        else:
            home = (value if isinstance(value, type) else type(value)).__module__
            inner = getattr(value, "func", None) if home == "functools" else None
            inner = value.__func__ if type(value).__name__ == "method" else inner  # type: ignore[attr-defined]
        if not self._is_known(home):
            return value
        return inner and self._foreign(inner) and (inner if "numba_lto" in str(home) else value)

    def _is_known_module(self, name: str | None) -> bool:
        package = str(name).partition(".")[0]
        is_known = self._library.has_module(name) or package.startswith("namedtuple_")
        return (is_known or package in _DEPENDENCIES) and name != "unittest.mock"
