"""Pack a kernel with all that it needs to compile in another process as it would here.

The host's own things go by name. For a builder, which imports nothing of the program, the rest is
copied as far as the proof has read it. For a pickle, what the receiver can import goes by name too.
"""

import copy
import dataclasses
import enum
import functools
import io
import linecache
import marshal
import pickle
import re
import sys
import types
from collections.abc import Iterable, Sequence
from typing import Any

from ...proof import bytecode, contents
from ...proof.provenance import MISSING
from ..numba_core import overloads
from ..transport import with_absolute_paths
from . import unpacking
from .carrier import Carrier, Reduced
from .unpacking import DispatcherState, FunctionState

_FUNCTION_NAMES = ("__name__", "__qualname__", "__module__")
_DEFAULTS = ("__defaults__", "__kwdefaults__")
# Python makes these anew for each class, and a proof does not read annotations.
_NOT_COPIED = re.compile(r"__(dict|weakref|annotat\w+)__|_abc_impl")
_METHODS = (types.FunctionType, property, staticmethod, classmethod)


class Packer(pickle.Pickler):
    """Each thing is sent once, so one `Unpacker` must open all the pickles of a packer."""

    def __init__(self, carrier: Carrier, known: Sequence[object] = (), *, for_pickle: bool = True):
        """Pack for a pickle or a builder, which has a counterpart of each thing that is `known`."""
        self._known = {id(value): index for index, value in enumerate(known)}
        self._carrier, self._may_import, self._buffer = carrier, for_pickle, io.BytesIO()
        self._cloudpickler = carrier.cloudpickler(io.BytesIO())
        self.dispatch_table = self._cloudpickler.dispatch_table
        super().__init__(self._buffer, pickle.HIGHEST_PROTOCOL)
        self.met: dict[int, object] = {}
        """All that is not plain data, by its id."""
        self.copied: set[int] = set()
        self.read: set[types.FunctionType] = set()
        """The functions that proofs have read. A builder gets the others without their code."""
        self._unfinished: unpacking.Unfinished = []

    def dumps(self, value: object) -> bytes:
        self._buffer.seek(0)
        self._buffer.truncate()
        self.dump((value, self._unfinished))
        return self._buffer.getvalue()

    def persistent_id(self, value: object) -> int | None:
        return self._known.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        self.met[id(value)] = value
        reduced = self._by_name(value)
        if reduced is None:
            reduced = self._by_value(value)
            self.copied.add(id(value))
        return reduced or self._cloudpickler.reducer_override(value)

    def can_import(self, module: object) -> bool:
        is_installed = getattr(sys.modules.get(str(module)), "__spec__", None) is not None
        is_programs = self._may_import and is_installed and module != "__main__"
        return is_programs or self._carrier.is_library(module)

    def _by_name(self, value: Any) -> Reduced | None:
        """Return an empty tuple for what pickle itself can name."""
        if isinstance(value, types.ModuleType):
            return () if self._may_import or self.can_import(value.__name__) else None
        is_named = isinstance(value, type | types.FunctionType) or _is_intrinsic(value)
        home = value.__module__ if is_named else type(value).__module__
        if not self.can_import(home):
            return None
        if is_named and _is_found_by_name(value):
            return (unpacking.named, (home, value.__name__)) if _is_intrinsic(value) else ()
        if home == "builtins" and isinstance(value, type):
            return ()
        if home == "dataclasses" and not is_named:  # its markers are known by their identity
            markers = (name for name, marker in vars(dataclasses).items() if marker is value)
            return next(((unpacking.named, (home, name)) for name in markers), None)
        name = self._carrier.name_of(value)
        return name and (unpacking.named, name)

    def _by_value(self, value: Any) -> Reduced:
        """Return an empty tuple for what cloudpickle copies well enough."""
        carrier, kind = self._carrier, type(value)
        if kind is types.CodeType:
            return marshal.loads, (marshal.dumps(value),)
        if kind is types.FunctionType:
            return self._function(value)
        if isinstance(value, type):
            is_hosts = carrier.rules.is_template(value) or carrier.is_library(value.__module__)
            # cloudpickle keeps a class one and the same in its own process, but drops aliases.
            has_aliases = isinstance(value, enum.EnumMeta) and len(value.__members__) > len(value)
            return self._class(value) if is_hosts or has_aliases or not self._may_import else ()
        if found := carrier.dispatcher(value, for_pickle=self._may_import):
            return self._dispatcher(value, *found)
        if reduced := carrier.reduce(value):
            return reduced
        if _is_intrinsic(value):  # its own way would drop its options, and register it again
            return _plain_object(value)
        return () if self._may_import else self._for_builder(value)

    def _dispatcher(self, value: Any, options: dict[str, object], may_compile: bool) -> Reduced:
        if options.get("link"):
            options["link"] = with_absolute_paths(options["link"])
        if options.get("extensions") and not self._may_import:
            options["extensions"] = []  # they only prepare the arguments of a launch
        caches = self._may_import and type(value._cache).__name__ != "NullCache"
        signatures = overloads.signatures(value) if may_compile and not value._can_compile else ()
        state = DispatcherState(value.py_func, options, caches, signatures, self._unfinished)
        return unpacking.blank, (type(value),), state, None, None, unpacking.fill_dispatcher

    def _for_builder(self, value: Any) -> Reduced:
        """Copy an object with no call of the program's code, on either side."""
        kind = type(value)
        if isinstance(value, types.ModuleType):
            return unpacking.stand_in, (value.__name__,)
        if kind is functools.cached_property:
            return kind, (value.func,), {"attrname": value.attrname}
        if kind is getattr(sys.modules.get("numba_lto.host.header"), "Header", None):
            return _plain_object(value._without_callbacks())
        if isinstance(value, self._carrier.linkable):
            value = copy.copy(value)
            value.setup_callback = value.teardown_callback = None
            return _plain_object(value)
        if self.can_import(kind.__module__) or isinstance(value, self._carrier.tables.types.Type):
            return ()
        if isinstance(value, enum.Enum):
            return kind, (value._value_,)
        if isinstance(value, tuple):
            return tuple.__new__, (kind, tuple(value)), getattr(value, "__dict__", None) or None
        return _plain_object(value)

    def _function(self, function: types.FunctionType) -> Reduced:
        code, module = function.__code__, function.__globals__.get("__name__")
        home = sys.modules.get(str(module))
        is_librarys = self._carrier.is_library(module) and vars(home) is function.__globals__
        if self._may_import and not is_librarys:
            return ()
        attributes = {name: getattr(function, name) for name in _FUNCTION_NAMES}
        state = FunctionState(attributes, {}, {}, (), None, [])
        if is_librarys or function in self.read or contents.is_generated(code):
            attributes |= {name: getattr(function, name) for name in _DEFAULTS} | vars(function)
            held = enumerate(map(bytecode.contents, function.__closure__ or ()))
            state = state._replace(cells={i: v for i, v in held if v is not MISSING})
            state = state if is_librarys else self._with_globals(function, state)
        else:
            code = unpacking.unread.__code__
        kept = {n: v for n, v in function.__globals__.items() if n in ("__name__", "__file__")}
        made_with = code, home if is_librarys else kept
        return unpacking.blank_function, made_with, state, None, None, unpacking.fill_function

    def _with_globals(self, function: types.FunctionType, state: FunctionState) -> FunctionState:
        names, in_modules = {}, []
        for (is_global, name, path), _ in bytecode.reads(function):
            value = bytecode.look_up(function, name, is_global=is_global)
            if is_global and name in function.__globals__:
                names[name] = value
            for attribute in path:
                module, value = value, getattr(value, attribute, MISSING)
                assert isinstance(module, types.ModuleType)
                if not (value is MISSING or self.can_import(module.__name__)):
                    in_modules.append((module, attribute, value))
        home = sys.modules.get(function.__module__)
        lines = linecache.getlines(function.__code__.co_filename)
        return state._replace(names=names, in_modules=in_modules, home=home, lines=lines)

    def _class(self, cls: type) -> Reduced:
        if not cls.__flags__ & (1 << 9):  # Py_TPFLAGS_HEAPTYPE
            raise pickle.PicklingError(f"{cls.__module__}.{cls.__qualname__} is written in C")
        own, first = vars(cls), {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        if isinstance(cls, enum.EnumMeta):
            listed: Iterable[tuple[str, enum.Enum]] = cls.__members__.items()
            first |= {name: member._value_ for name, member in listed}
            members = {n: m for n, m in own.items() if isinstance(m, _METHODS) and n not in first}
        else:
            first |= {name: own[name] for name in own if name == "__slots__"}
            # What a template has compiled stays here.
            kept = self._carrier.rules.members(cls, own)
            members = {
                name: member if name in kept else type(member)()
                for name, member in own.items()
                if not (_NOT_COPIED.fullmatch(name) or type(member) is types.MemberDescriptorType)
            }
        made_with = type(cls), cls.__name__, cls.__bases__, first
        return unpacking.blank_class, made_with, members, None, None, unpacking.fill_class


def _plain_object(value: object) -> Reduced:
    attributes = dict(contents.attributes(value))
    return object.__new__, (type(value),), attributes, None, None, unpacking.fill_object


def _is_intrinsic(value: object) -> bool:
    return type(value).__name__ == "_Intrinsic"


def _is_found_by_name(value: Any) -> bool:
    found = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return getattr(found, "__func__", found) is value
