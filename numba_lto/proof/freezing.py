"""Copies of what a function reads now, so that it can be compiled later as it would be today.

Functions, containers and plain objects are copied. Whatever the host knows by its identity, such
as a class, keeps it, and gets its old attributes back for the time of that compile. The host may
keep a copy afterwards, so each can be *thawed* to hold what its original holds by then.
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
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping
from types import CellType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np

from . import bytecode, contents, values
from .library import WRAPPERS
from .numba_rules import NumbaRules
from .provenance import MISSING

T = TypeVar("T")
_ALWAYS_KEPT = ("__name__", "__file__", "__builtins__")
_ALIGNMENT = 16
_Part = tuple[object, object, object]
"""Something in a copy that can change, what it held, and the live one."""


@dataclasses.dataclass
class Copy:
    live: object
    frozen: object
    parts: list[_Part]


class Freezer:
    def __init__(
        self, rules: NumbaRules, walked: Collection[object], shared: MutableMapping[int, Copy]
    ) -> None:
        """Copy the `walked` objects. `shared` has earlier copies that still hold."""
        self._rules, self._walked = rules, {*map(id, walked)}
        self._has_types = any(isinstance(c, type) and rules.is_type_class(c) for c in walked)
        """Whether the program has Numba types, whose keys may hold objects by their identity."""
        self._shared = {} if self._has_types else shared
        self._copies: dict[int, Copy] = {}
        self._classes: dict[type, dict[str, object]] = {}
        self._attributes: list[tuple[object, str, object]] = []
        self._unwalked: list[_Part] = []
        """Arrays and sets. Another freezer gets them only with the shared copies."""

    def keep(self, holder: Any, names: Iterable[str] = ()) -> None:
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
            key = holder.key if self._rules.is_type_class(type(holder)) else None
            if self.value(key) != key:
                raise TypeError(f"the key of {holder} has a function")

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
            _assign(part, _held(live))

    def _parts(self) -> Iterable[_Part]:
        return {id(part): part for each in self._copies.values() for part in each.parts}.values()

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
        made.parts += [(part, _held(part), original) for part, original in pairs]
        if isinstance(live, np.ndarray | set):
            self._unwalked += made.parts
        elif id(live) in self._walked:
            made.parts += self._unwalked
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
                is_code = value is wrapped and isinstance(value, FunctionType)
                _assign(cell, self.function(cast(Any, value)) if is_code else self.value(value))
            self._finish(live, *pairs)
        else:
            self._copy_reads(live, frozen)
            self._finish(live, *pairs, (names, live.__globals__), (frozen, live))
        return frozen

    def _copy_reads(self, live: FunctionType, frozen: FunctionType) -> None:
        for (is_global, name, attributes), value in bytecode.reads(live):
            value = self.value(value)
            if attributes:
                module = bytecode.look_up(live, name, is_global=is_global)
                earlier = bytecode.look_up(frozen, name, is_global=is_global)
                value = self._module(module, earlier, attributes, value)
            if not is_global:
                _assign((frozen.__closure__ or ())[live.__code__.co_freevars.index(name)], value)
            elif value is not MISSING:
                frozen.__globals__[name] = value

    def _module(self, live: object, made: object, path: tuple[str, ...], value: object) -> object:
        """Return a stand-in for the module that has `value` at `path`. `made` is the one so far."""
        assert isinstance(live, ModuleType)
        rules = self._rules
        if rules.library.has_module(live.__name__) or id(live) in rules.registries.subjects:
            return live
        module = made if isinstance(made, ModuleType) else ModuleType(live.__name__)
        if path[1:]:
            value = self._module(getattr(live, path[0]), vars(module).get(path[0]), path[1:], value)
        if value is not MISSING:
            setattr(module, path[0], value)
        return module

    def _items(self, table: Mapping[T, object]) -> dict[T, object]:
        return {self.value(key): self.value(item) for key, item in dict(table).items()}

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
        if kind in (np.ndarray, np.recarray) and live.nbytes and not live.dtype.hasobject:
            return self._array(live)
        if kind in (np.void, np.record):
            return self._note(live, copy.copy(live))
        if kind is set:
            return self._finish(live, (self._note(live, live.copy()), live))
        if live is os.environ or live is os.getenv:  # an extension with a registered key reads them
            return dict(os.environ) if live is os.environ else dict(os.environ).get
        return self._object(live) if id(live) in self._walked else live

    def _array(self, live: np.ndarray) -> object:
        """Copy an array with its strides and its alignment, which decide its type."""
        spans = [(size - 1) * step for size, step in zip(live.shape, live.strides, strict=True)]
        before = -sum(span for span in spans if span < 0)
        offset = before + (live.ctypes.data - before) % _ALIGNMENT
        room = np.zeros(offset + sum(map(abs, spans)) + live.itemsize, np.uint8)
        original = live.view(f"V{live.itemsize}", np.ndarray)  # this has a record's padding too
        items = np.ndarray(live.shape, original.dtype, room, offset, live.strides)
        items[...] = original
        self._note(live, items.view(live.dtype, type(live))).flags.writeable = live.flags.writeable
        return self._finish(live, (items, original))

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
        if self._has_types and inspect.getattr_static(kind, "__hash__") is object.__hash__:
            if len(contents.attributes(live)) != len(getattr(live, "__dict__", ())):
                raise TypeError(f"{kind.__name__} has slots, and no equality of its own")
            return live
        made = self._note(live, kind() if kind is SimpleNamespace else object.__new__(kind))
        _assign(made, [(name, self.value(item)) for name, item in contents.attributes(live)])
        return self._finish(live, (made, live))


def _held(part: object) -> object:
    """Return what a part holds now, as `_assign` takes it."""
    if isinstance(part, list | dict | set | np.ndarray):
        return part.copy()
    if isinstance(part, FunctionType):
        return part.__code__, part.__defaults__, part.__kwdefaults__
    return bytecode.contents(part) if isinstance(part, CellType) else contents.attributes(part)


def _assign(part: object, held: Any) -> None:
    if isinstance(part, list):
        part[:] = held
    elif isinstance(part, np.ndarray):
        part[...] = held
    elif isinstance(part, dict | set):
        part.clear()
        part.update(held)
    elif isinstance(part, FunctionType):
        part.__code__, part.__defaults__, part.__kwdefaults__ = held
    elif not isinstance(part, CellType):
        if type(part).__dictoffset__:  # or else its __getattr__ could give another object's
            vars(part).clear()
        for name, item in held:
            object.__setattr__(part, name, item)
    elif held is not MISSING:
        part.cell_contents = held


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
