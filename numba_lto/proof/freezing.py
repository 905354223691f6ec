"""Copies of what a function reads now, so that it can be compiled later as it would be today.

Functions, containers and plain objects are copied. Whatever the host knows by its identity, such
as a class, keeps it, and gets its old attributes back for the time of that compile.
"""

import collections
import contextlib
import copy
import dataclasses
import functools
import inspect
import operator
import os
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, MutableMapping
from types import CellType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np

from . import bytecode, contents, values
from .library import WRAPPERS
from .numba_rules import NumbaRules
from .provenance import MISSING

T = TypeVar("T")
_ALWAYS_KEPT = ("__name__", "__file__", "__builtins__")


@dataclasses.dataclass
class Copy:
    live: object
    frozen: object
    parts: list[tuple[object, object, object]]
    """Each list, dictionary or cell of the copy, what it held, and the live one."""


def freeze(function: FunctionType, rules: NumbaRules) -> FunctionType:
    """Return a copy of a device function."""
    return Freezer(rules, (), {}).function(function)


class Freezer:
    def __init__(
        self, rules: NumbaRules, walked: Container[int], shared: MutableMapping[int, Copy]
    ) -> None:
        """Copy the objects with the ids `walked`. `shared` has earlier copies that still hold."""
        self._rules, self._walked, self._shared = rules, walked, shared
        self._copies: dict[int, Copy] = {}
        self._classes: dict[type, dict[str, object]] = {}
        self._attributes: list[tuple[object, str, object]] = []

    def keep(self, holder: object, names: Iterable[str] = ()) -> None:
        """Freeze all members of a class, or these attributes of an object that is not copied."""
        if isinstance(holder, type):
            members = self._classes[holder] = {}
            for name, member in vars(holder).copy().items():
                # The typing function of an overloaded method is also what its template is for.
                is_typer = name == "_overload_func" and member.__func__ is getattr(holder, "key", 0)
                frozen = self.function(member.__func__) if is_typer else None
                members[name] = staticmethod(frozen) if frozen else self.value(member)
        elif self.value(holder) is holder:
            self._attributes += [(holder, name, self.value(vars(holder)[name])) for name in names]

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Have the copies, and what kept its identity, hold the frozen values."""
        for part, frozen, _ in self._parts():
            _assign(part, frozen)
        with contextlib.ExitStack() as stack:
            for cls, members in self._classes.items():
                for name in members.keys() | vars(cls).keys():
                    then, now = members.get(name, MISSING), vars(cls).get(name, MISSING)
                    if then is not now and not (name.startswith("__") and then is MISSING):
                        kind = _WritableMember if inspect.isdatadescriptor(now) else _Member
                        stack.enter_context(meanwhile(cls, name, kind(cls, name, then, now)))
            for holder, name, then in self._attributes:
                stack.enter_context(meanwhile(vars(holder), name, then))
            yield

    def thaw(self) -> None:
        """Give the copies the present values, since the host keeps code that refers to them."""
        for part, _, live in self._parts():
            _assign(part, live)

    def _parts(self) -> list[tuple[object, object, object]]:
        return [part for each in self._copies.values() for part in each.parts]

    def _known(self, live: object) -> Copy | None:
        if id(live) in self._walked and (shared := self._shared.get(id(live))):
            self._copies.setdefault(id(live), shared)
        return self._copies.get(id(live))

    def _note(self, live: object, frozen: T) -> T:
        self._copies[id(live)] = Copy(live, frozen, [])
        return frozen

    def _finish(self, live: object, *pairs: tuple[object, object]) -> object:
        """Complete a copy. Each pair is a part of it, and the part of `live` that it stands for."""
        made = self._copies[id(live)]
        for part, original in pairs:
            frozen = CellType() if isinstance(part, CellType) else type(part)()
            _assign(frozen, part)
            made.parts.append((part, frozen, original))
        if id(live) in self._walked:
            self._shared[id(live)] = made
        return made.frozen

    def function(self, live: FunctionType) -> FunctionType:
        if known := self._known(live):
            return cast(FunctionType, known.frozen)
        code, names = live.__code__, live.__globals__
        library, cells = self._rules.library, tuple(CellType() for _ in code.co_freevars)
        is_hosts = library.has_code(live) or library.is_pythons(live)
        if not is_hosts:
            names = {name: names[name] for name in _ALWAYS_KEPT if name in names}
        frozen = self._note(live, FunctionType(code, names, live.__name__, (), cells))
        frozen.__qualname__, frozen.__module__ = live.__qualname__, live.__module__
        frozen.__defaults__ = self.value(live.__defaults__)
        frozen.__kwdefaults__ = live.__kwdefaults__ and self._items(live.__kwdefaults__)
        frozen.__annotations__ = live.__annotations__
        vars(frozen).update(self._items(vars(live)))
        pairs = list(zip(cells, live.__closure__ or (), strict=True))
        if is_hosts:
            wrapped = self._rules.device_code(live)
            for cell, original in pairs:
                value = bytecode.contents(original)
                if value is wrapped and isinstance(value, FunctionType):
                    cell.cell_contents = self.function(value)
                elif value is not MISSING:
                    cell.cell_contents = self.value(value)
            self._finish(live, *pairs)
        else:
            self._copy_reads(live, frozen)
            self._finish(live, *pairs, (names, live.__globals__))
        return frozen

    def _copy_reads(self, live: FunctionType, frozen: FunctionType) -> None:
        for (is_global, name, attributes), value in bytecode.reads(live):
            value = self.value(value)
            if attributes:
                module = bytecode.look_up(live, name, is_global=is_global)
                earlier = bytecode.look_up(frozen, name, is_global=is_global)
                value = self._module(module, earlier, attributes, value)
            if is_global and value is not MISSING:
                frozen.__globals__[name] = value
            elif value is not MISSING:
                cell = (frozen.__closure__ or ())[live.__code__.co_freevars.index(name)]
                cell.cell_contents = value

    def _module(self, live: object, made: object, path: tuple[str, ...], value: object) -> object:
        """Return a stand-in for the module that has `value` at `path`. `made` is the one so far."""
        assert isinstance(live, ModuleType)
        if self._rules.library.has_module(live.__name__):
            return live
        module = made if isinstance(made, ModuleType) else ModuleType(live.__name__)
        if path[1:]:
            value = self._module(getattr(live, path[0]), vars(module).get(path[0]), path[1:], value)
        if value is not MISSING:
            setattr(module, path[0], value)
        return module

    def _items(self, table: Mapping[T, object]) -> dict[T, object]:
        return {self.value(key): self.value(item) for key, item in list(table.items())}

    def value(self, live: Any) -> Any:
        """Return a copy of a value that can change and needs no identity, or else the value."""
        kind = type(live)
        if kind is FunctionType and id(live) in self._rules.registries.subjects:
            return live  # registrations know it by its identity
        if known := self._known(live):
            return known.frozen
        if kind is tuple or values.is_namedtuple(kind):
            items = [*map(self.value, live)]
            is_same = all(item is old for item, old in zip(items, live, strict=True))
            return live if is_same else self._note(live, tuple.__new__(kind, items))
        if kind in (np.ndarray, np.recarray, np.void, np.record, set):
            made = self._note(live, copy.copy(live))
            if isinstance(live, np.ndarray):
                made.flags.writeable = live.flags.writeable
            return made
        if live is os.environ or live is os.getenv:  # an extension with a registered key reads them
            return dict(os.environ) if live is os.environ else dict(os.environ).get
        return self._object(live) if id(live) in self._walked else live

    def _object(self, live: Any) -> object:
        kind, library = type(live), self._rules.library
        if kind is FunctionType:
            return self.function(live)
        if kind in (list, dict, collections.OrderedDict):
            made = self._note(live, copy.copy(live))
            _assign(made, [*map(self.value, live)] if kind is list else self._items(live))
            return self._finish(live, (made, live))
        if kind is MappingProxyType:
            return MappingProxyType(self._items(live))
        if kind in WRAPPERS and kind is not functools.cached_property:
            return kind(*self.value(WRAPPERS[kind](live)))
        if kind is functools.partial:
            arguments = self.value((live.func, *live.args))
            return functools.partial(*arguments, **self._items(live.keywords))
        bases = kind.__mro__[:-1]
        is_own = not any(library.has_module(b.__module__) or library.is_pythons(b) for b in bases)
        if kind is not SimpleNamespace and (not is_own or hasattr(kind, "__del__")):
            return live
        made = self._note(live, kind() if kind is SimpleNamespace else object.__new__(kind))
        for name, item in contents.attributes(live):
            object.__setattr__(made, name, self.value(item))
        return self._finish(live, *([(vars(made), vars(live))] if kind.__dictoffset__ else []))


def _assign(target: Any, source: Any) -> None:
    if isinstance(target, list):
        target[:] = source
    elif not isinstance(target, CellType):
        target.clear()
        target.update(source)
    elif (held := bytecode.contents(source)) is not MISSING:
        target.cell_contents = held


@contextlib.contextmanager
def meanwhile(owner: Any, key: object, value: object) -> Iterator[None]:
    """Give a class or a dictionary this value, or none for `MISSING`, until the block ends."""
    is_class = isinstance(owner, type)
    held = vars(owner) if is_class else owner
    store: Callable[..., None] = type.__setattr__ if is_class else operator.setitem
    delete: Callable[..., None] = type.__delattr__ if is_class else operator.delitem

    def put(item: object) -> None:
        if item is not MISSING:
            store(owner, key, item)
        elif key in held:
            delete(owner, key)

    before = held.get(key, MISSING)
    put(value)
    try:
        yield
    finally:
        if held.get(key, MISSING) is value:  # or else another thread has set it
            put(before)


class _Member:
    """A member of a class that is frozen for one thread, while all others see it as it is."""

    def __init__(self, cls: type, name: str, then: object, now: object) -> None:
        self._cls, self._name, self._then, self._now = cls, name, then, now
        self._thread = threading.get_ident()

    def __get__(self, instance: object, owner: type) -> object:
        member = self._then if threading.get_ident() == self._thread else self._now
        if member is MISSING:
            inheriting = owner if instance is None else instance
            return getattr(super(self._cls, inheriting), self._name)
        bind = getattr(type(member), "__get__", None)
        return bind(member, instance, owner) if bind else member


class _WritableMember(_Member):
    def __set__(self, instance: object, value: object) -> None:
        cast(property, self._now).__set__(instance, value)
