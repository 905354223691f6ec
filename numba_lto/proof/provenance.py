"""What is a host's own, decided by where it came from.

The host's modules are noted as they are imported, with every class, table, object and function
that they lead to. What changes during such an import is the host's doing. Every other change is
foreign, whatever it is made of.

This is loaded before the host, and leaves it to the host to import NumPy.
"""

import atexit
import collections
import contextlib
import functools
import gc
import itertools
import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, cast

from .. import _startup
from ..process import forks
from . import harmless

if TYPE_CHECKING:
    from .watch import Fields, Watch

MISSING = object()
"""What stands for a name or a key that is not set."""
UNKNOWN = object()
"""The original of a foreign function that was there before its holder was noted."""
_CODE = (FunctionType, MethodType, staticmethod, classmethod, property, functools.partial)
_WATCHED, _UNWATCHED, _FOREIGN = "watched", "unwatched", "foreign"
_TABLE, _NAMESPACE = "table", "namespace"
_DEFINING_A_FUNCTION = "__code__", "__defaults__", "__kwdefaults__"
_Cached = functools._lru_cache_wrapper
_TABLES = (dict, _Cached, list, set, collections.deque)
_Opener = Callable[[Any], Iterable[object]]
_matter = functools.cache(lambda names: [name not in harmless.STATE for name in names])
_PARTS: dict[type, _Opener] = {
    FunctionType: lambda function: gc.get_referents(
        *itertools.compress(function.__closure__, _matter(function.__code__.co_freevars))
    ),
    tuple: iter,
    MappingProxyType: gc.get_referents,
    staticmethod: lambda method: [method.__func__],
    classmethod: lambda method: [method.__func__],
    property: operator.attrgetter("fget", "fset"),
    functools.cached_property: lambda member: [member.func],
    collections.ChainMap: operator.attrgetter("maps"),
    weakref.WeakKeyDictionary: lambda table: [table.data],
}
# Functions of these get into the hosts' classes without being imported by name.
_ALWAYS_THERE = {*sys.stdlib_module_names, "numpy", "numba_lto"}


class Holder:
    """A module, class, object or table of the host, and how it has been changed."""

    __slots__ = ("held", "is_listed", "key", "kind", "originals", "owner", "value")

    def __init__(self, value: object, owner: "Holder | None", key: object) -> None:
        self.value, self.owner, self.key = value, owner, key
        self.is_listed: bool = owner is not None and (owner.is_listed or type(owner.value) is list)
        """Whether it is a part of an item of a list, as a registration's parts are."""
        is_table = not self.is_listed and issubclass(type(value), _TABLES)
        self.kind = _TABLE if is_table else _NAMESPACE
        self.held: dict[object, object]
        self.originals: dict[object, object] = {}
        """What the host had under each key that has something foreign now."""

    @property
    def name(self) -> str:
        if isinstance(cls := self.value, type):
            home = getattr(sys.modules.get(cls.__module__), "__dict__", {})
            if id(home.get(cls.__name__)) == id(cls):
                return f"{cls.__module__}.{cls.__name__}"
        return self.owner.name_of(self.key) if self.owner else str(self.key)

    def name_of(self, key: object) -> str:
        return f"{self.name}.{key if isinstance(key, str | int) else [*self.held, key].index(key)}"


class Provenance:
    """The notes on one host. Threads that import it at the same time share one import."""

    def __init__(self, host: str) -> None:
        self._packages = {name for name, owner in _startup.PACKAGES.items() if owner == host}
        self._lock = forks.lock()
        self._imports, self._is_thorough = 0, False
        self.unseen: str | None = None
        """A module of the host that was imported without being noted."""
        self._forget()
        # A module's globals must go in their own order: numba-cuda-mlir's types depend on it.
        atexit.register(self._forget)

    def _forget(self) -> None:
        self._imported: list[ModuleType] = []
        self._left: list[list[object]] = []
        """What each module held when its own code ended, until that has been looked at."""
        self._dependencies: set[str] = set()
        self._module_count = 0
        self._module_names: set[str] = set()
        self._watches: dict[str, Watch[Holder]] = {}
        self._changed: dict[str, dict[Holder, None]] = {_TABLE: {}, _NAMESPACE: {}}
        self._new_holders: list[Holder] = []
        self._new_functions: list[FunctionType] = []
        self._definitions: dict[type, Fields[Any]] = {}
        self.noted: dict[int, object] = {}
        self.holders: dict[int, Holder] = {}
        self.readings: dict[object, Any] = {}
        """What `Registries` last read. Each collection at the exit would walk all of it."""

    @contextlib.contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        with self._lock:
            self._module_names.add(module.__name__)
            if not self._imports:
                self.changed_tables()
            # The many modules that a first compile imports only add to the tables.
            is_thorough = module.__name__.count(".") < 2 or "._internal." in module.__name__
            if is_thorough and not self._is_thorough:
                self.changed_namespaces()
                self._is_thorough = True
            self._imports += 1
        try:
            yield
        finally:
            with self._lock:
                self._imported.append(module)
                self._left.append(list(vars(module).values()))
                if self._imports == 1:
                    self.changed_tables()
                    if self._is_thorough:
                        self.changed_namespaces()
                    self._note_modules()
                    self._is_thorough = False
                self._imports -= 1

    def changed_tables(self) -> list[Holder]:
        """Return the tables that have something foreign, or once had."""
        with self._lock:
            if not self._imports:
                # A package that is only a folder runs no code, and has no loader to watch.
                files = [m.__name__ for m in self._new_modules() if vars(m).get("__file__")]
                self.unseen = self.unseen or min(files, default=None)
            return self._look(_TABLE, is_own=self._imports > 0)

    def changed_namespaces(self) -> list[Holder]:
        """Return all other holders that have something foreign, or once had."""
        with self._lock:
            return self._look(_NAMESPACE, is_own=self._is_thorough)

    def changes(self) -> dict[Holder, dict[object, object]]:
        """Return the foreign values that each holder had at the last look."""
        with self._lock:
            holders = [*self._changed[_TABLE], *self._changed[_NAMESPACE]]
            return {h: {key: h.held.get(key, MISSING) for key in h.originals} for h in holders}

    def edited_definitions(self) -> list[type | FunctionType]:
        """Return the functions that have other code or defaults, and classes with other bases."""
        with self._lock:
            return [each for field in self._definitions.values() for each in field.changed()]

    def _look(self, kind: str, *, is_own: bool) -> list[Holder]:
        if not self._watches:
            return []
        for holder in self._watches[kind].suspects():
            before, now = holder.held, _contents(holder.value)
            if len(before) == len(now) and all(map(operator.is_, before.values(), now.values())):
                continue
            holder.held = now
            for key in [*now, *(before.keys() - now.keys())]:
                old, new = before.get(key, MISSING), now.get(key, MISSING)
                if old is new or (_is_harmless(key, old) and _is_harmless(key, new)):
                    continue
                if is_own and key not in holder.originals:
                    self._meet(holder, [(key, new)])
                elif holder.originals.setdefault(key, old) is new:
                    del holder.originals[key]
                else:
                    self._changed[kind][holder] = None
        return list(self._changed[kind])

    def _new_modules(self) -> list[ModuleType]:
        if self._module_count == len(sys.modules):
            return []
        loaded = sys.modules.copy()
        names = loaded.keys() - self._module_names
        found = {name: loaded[name] for name in names if name.partition(".")[0] in self._packages}
        # Another thread has a module in `sys.modules` shortly before its import is seen here.
        unfinished = {name for name, module in found.items() if _is_unfinished(module)}
        self._module_names |= names - unfinished
        self._module_count = 0 if unfinished else len(loaded)
        modules = [found[name] for name in sorted(found.keys() - unfinished)]
        return [module for module in modules if id(module) not in self.noted and is_hosts(module)]

    def _note_modules(self) -> None:
        # They are in the order in which they finished, so a thing is named where it is defined.
        modules, self._imported = [*self._imported, *self._new_modules()], []
        for module in modules:
            if id(module) not in self.noted and _origin(module.__name__) is _WATCHED:
                self._new_holders.append(Holder(module, None, module.__name__))
            self.noted[id(module)] = module
        if not self._watches:
            from .watch import Fields, Watch

            self._watches = {_TABLE: Watch(), _NAMESPACE: Watch()}
            self._definitions = {
                type: Fields.behind(Holder, "__bases__"),
                FunctionType: Fields.behind(lambda a=0, *, b=0: None, *_DEFINING_A_FUNCTION),
            }
        while self._new_holders:  # a level at a time, so each thing gets its shortest name
            holders, self._new_holders = self._new_holders, []
            # Watching comes before copying, so that another thread's change is in one of them.
            for kind, watch in self._watches.items():
                watch.add([(h, c) for h in holders if h.kind is kind for c in _containers(h.value)])
            for holder in holders:
                holder.held = _contents(holder.value)
                self.holders[id(holder.value)] = holder
            for holder in holders:
                self._meet(holder, holder.held.items())
            classes = [holder.value for holder in holders if isinstance(holder.value, type)]
            self._definitions[type].add(classes, classes)
        functions, self._new_functions = self._new_functions, []
        self._definitions[FunctionType].add(functions, functions)

    def _meet(self, holder: Holder, items: Iterable[tuple[object, Any]]) -> None:
        """Note the functions and holders among these items of the holder."""
        noted, pending = self.noted, list(items)
        for key, item in pending:
            kind: type = type(item)
            if (parts := _opener(kind)) is None or id(item) in noted:
                continue
            if kind is FunctionType:
                origin = _origin(item.__globals__.get("__name__"))
                if origin is _FOREIGN and not self._is_imported(item):
                    self._refuse(holder, key)
                    continue
                if origin is _WATCHED:
                    self._new_functions.append(item)
                if item.__closure__ and not holder.is_listed:
                    pending += zip(itertools.repeat(key), parts(item))
            elif kind not in _CODE and _is_harmless(key, item):
                if str(key) in harmless.STATE:  # its class may have no other name
                    pending.append(("__class__", kind))
                continue
            elif parts is not _contents:
                pending += zip(itertools.repeat(key), parts(item))
            elif (origin := _origin_of_holder(item)) is _FOREIGN:
                self._refuse(holder, key)
                continue
            elif origin is _WATCHED:
                self._new_holders.append(Holder(item, holder, key))
            noted[id(item)] = item

    def _is_imported(self, function: FunctionType) -> bool:
        """Return whether it is from a package that the host itself imports, as it may colorama."""
        if self._left:
            values, self._left = itertools.chain(*self._left), []
            changed = self._look(_NAMESPACE, is_own=self._is_thorough)
            replacing = {id(holder.held.get(key)) for holder in changed for key in holder.originals}
            imported = (v for v in values if type(v) in (ModuleType, FunctionType))
            self._dependencies.update(_package_of(v) for v in imported if id(v) not in replacing)
        return _package_of(function) in self._dependencies

    def _refuse(self, holder: Holder, key: object) -> None:
        """Mark what an import copied from a replacement, or another thread added meanwhile."""
        while holder.owner and holder.is_listed:
            holder, key = holder.owner, holder.key
        if not _is_harmless(key, holder.held.get(key)):
            holder.originals[key] = UNKNOWN
            self._changed[holder.kind][holder] = None


@functools.cache
def of(host: str) -> Provenance:
    return Provenance(host)


def _package_of(value: object) -> str:
    home = value.__globals__ if isinstance(value, FunctionType) else vars(value)
    return str(home.get("__name__")).partition(".")[0]


def _is_unfinished(module: object) -> bool:
    return getattr(getattr(module, "__dict__", {}).get("__spec__"), "_initializing", False)


def is_hosts(module: object) -> bool:
    """Return whether the module was installed as a part of a host."""
    names = getattr(module, "__dict__", {})
    return _startup.is_hosts(str(names.get("__name__")), names.get("__file__"))


def _is_harmless(key: object, value: object) -> bool:
    if type(key) is not str or not _is_listed(key):
        return False
    return key in harmless.NAMES or not isinstance(value, _CODE)


@functools.cache
def _is_listed(name: str) -> bool:
    return name in harmless.NAMES or name in harmless.STATE


@functools.cache
def _origin(module: object) -> str:
    """Say whether what this module defines is watched, passed over or foreign."""
    name, package = str(module), str(module).partition(".")[0]
    if _startup.is_hosts(name, None):
        return _UNWATCHED if name in harmless.MODULES else _WATCHED
    is_expected = package in _ALWAYS_THERE or name.startswith("namedtuple_")
    return _UNWATCHED if is_expected else _FOREIGN


def _origin_of_holder(value: object) -> str:
    if not isinstance(value, type):
        return _WATCHED
    # A class that was made by calling its metaclass says that it is from `abc`.
    origin = _origin((value.__bases__[0] if value.__module__ == "abc" else value).__module__)
    # The hosts import classes from many libraries, but none that extends one of their own.
    if origin is _FOREIGN and not any(_origin(b.__module__) is _WATCHED for b in value.__mro__):
        return _UNWATCHED
    return origin


@functools.cache
def _opener(kind: type) -> _Opener | None:
    """Return `_contents` for a class of holders, or what gives the parts of a mere wrapper."""
    if wrapper := next(filter(_PARTS.__contains__, kind.__mro__), None):
        return _PARTS[wrapper]
    # A proof reads each dispatcher that its kernel reaches.
    is_dispatcher = hasattr(kind, "get_call_template") and hasattr(kind, "compile")
    is_object = kind.__dictoffset__ and _origin(kind.__module__) is _WATCHED and not is_dispatcher
    return _contents if is_object or issubclass(kind, (*_TABLES, type)) else None


def _contents(value: object) -> dict[object, object]:
    """Return a copy of what a holder has, by attribute, key or position."""
    if isinstance(value, type):
        return cast(dict[object, object], vars(value).copy())
    if not issubclass(type(value), _TABLES):
        return {**_attributes(value), "__class__": type(value)}
    if isinstance(value, dict):
        has_more = _origin(type(value).__module__) is _WATCHED and hasattr(value, "__dict__")
        return dict.copy(value) | ({"__dict__": vars(value)} if has_more else {})
    if isinstance(value, _Cached):
        # numba-cuda keeps its table of ufuncs as the result of a function.
        is_table = getattr(value, "__name__", "") == "ufunc_db" and value.cache_info().currsize
        return {"function": value.__wrapped__, "result": value() if is_table else None}
    items = list(cast(Iterable[object], value))
    return dict(zip(items, items, strict=True) if isinstance(value, set) else enumerate(items))


def _attributes(value: object) -> dict[object, object]:
    found: dict[object, object] = object.__getattribute__(value, "__dict__")
    return found


def _containers(value: object) -> Iterable[object]:
    """Return the objects that point to what `_contents` copies."""
    if isinstance(value, type):
        return gc.get_referents(vars(value))  # the dictionary behind the proxy
    return (value,) if issubclass(type(value), _TABLES) else (value, _attributes(value))
