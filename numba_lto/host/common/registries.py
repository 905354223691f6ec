"""The entries of a host's registries that cannot be shown to be its own.

Most reach the front end through a `Registry`, which a context installs when it first compiles.
Others are put straight into a context. Both are read, so the answer does not depend on whether
anything has been compiled yet.
"""

import collections
import dataclasses
import functools
import gc
import itertools
import operator
import re
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from ...proof import bytecode
from ...proof.library import Library
from ...proof.registrations import Foreign, Registration
from ...proof.watch import Watch

_REGISTRY_NAMES = (
    *("registry", "builtin_registry", "typing_registry", "target_registry", "impl_registry"),
    "lowering_registry",
)
_LISTS = ("functions", "attributes", "globals", "getattrs", "setattrs", "casts", "constants")
# The lowering that compiled functions, `overload_attribute` and `overload_method` register.
_DERIVED = re.compile(r"(^user_function|\._init_once)\.<locals>\.")
# The hosts register their own code for some functions and types of these.
_SUPPORTED = ("ctypes", "_ctypes", "cuda", "torch", "cupy", "ml_dtypes")
ByClass = Mapping[object, object] | list[object]
_Reader = Callable[[], Iterable[Registration]]


@dataclasses.dataclass(frozen=True)
class Tables:
    """Where a host keeps its registrations."""

    target: Any
    """It has the typing context and the target context."""
    types: ModuleType
    modules: str
    """A pattern for the names of the modules that have registries."""
    rewrites: Mapping[str, list[type]]
    by_class: Callable[[], Iterable[tuple[str, ByClass]]]
    """Tables such as that of ``typeof``, each with its kind."""
    is_declaration: Callable[[object], bool]
    is_loaded: Callable[[], bool]
    """Whether the host has added its own entries."""


class Registries:
    """Remembers what each table held, so that only a table that has changed is read again.

    It takes no lock: threads that race come to the same result.
    """

    def __init__(self, tables: Tables, library: Library) -> None:
        self._tables, self._library = tables, library
        self._module_count = 0
        self._in_modules: list[object] = []
        self._last: dict[object, tuple[list[object], list[Foreign]]] = {}
        self._own_code: dict[int, object] = {}
        self._watch: tuple[Watch, list[Foreign]] | None = None
        self._foreign: dict[tuple[int, ...], Foreign] = {}
        self._subjects: set[int] = set()

    @property
    def count(self) -> int:
        """How many foreign ones have been noticed."""
        return len(self._foreign)

    def foreign(self) -> list[Foreign]:
        if self._watch and self._module_count == len(sys.modules) and self._watch[0].is_same():
            return self._watch[1]
        watch, found, seen = Watch(self._containers()), [], {}
        for place, entries, read in self._each():
            last = self._last.get(place)
            if last is None or not _same(last[0], entries):
                last = list(entries), list(self._sift(read()))
            seen[place] = last
            found += last[1]
        self._last, self._watch = seen, (watch, list(dict.fromkeys(found)))
        return self._watch[1]

    def is_extended(self, function: object) -> bool:
        if id(function) not in self._subjects:
            self.foreign()
        return id(function) in self._subjects

    def _sift(self, table: Iterable[Registration]) -> Iterator[Foreign]:
        own_so_far: collections.Counter[int] = collections.Counter()
        for entry in table:
            is_known = id(entry.code) in self._own_code and self._library.are_known(entry.signature)
            if (is_known and self._library.foreign_part(entry.subject) is None) or (
                entry.identity not in self._foreign and self._is_own(entry)
            ):
                own_so_far[id(entry.subject)] += 1
                continue
            identity = entry.identity
            if identity not in self._foreign:
                precedence = self._tables.is_loaded(), own_so_far[id(entry.subject)]
                entry = entry._replace(typer=_typer(entry.code), precedence=precedence)
                self._foreign[identity] = Foreign(entry, self._library, self.count)
                self._subjects.add(id(entry.subject))
            yield self._foreign[identity]

    def _is_own(self, entry: Registration) -> bool:
        code, subject = entry.code, entry.subject
        if (
            _is_for_the_cpu(code)
            or code is subject  # what an intrinsic registers for itself
            or (isinstance(code, self._tables.types.Dispatcher) and code.dispatcher is subject)
            or (isinstance(code, FunctionType) and _is_derived(code))
        ):
            return True
        other = self._library.foreign_part(code)
        if other is None and not _is_only_data(code):
            self._own_code[id(code)] = code
            other = self._library.foreign_part((subject, entry.signature))
        home = other.__name__ if isinstance(other, ModuleType) else getattr(other, "__module__", "")
        is_supported = str(home).partition(".")[0] in _SUPPORTED
        return is_supported or (other is None and id(code) in self._own_code)

    def _containers(self) -> list[object]:
        """Every list and dictionary that `_each` reads."""
        tables = self._tables
        typing, target = tables.target.typing_context, tables.target.target_context
        registries = *self._registries(), *typing._registries, *target._registries
        lists = typing._functions, typing._attributes, tables.rewrites
        selected = self._selector_tables().values()
        selectors = itertools.chain(*(list(table.values()) for table in selected))
        return [
            *(typing._registries, target._registries, typing._globals, *lists, *selected),
            *(vars(registry).get(name, ()) for registry in registries for name in _LISTS),
            *itertools.chain(*(list(table.values()) for table in lists)),
            *(each.versions for each in selectors),
            *(table for _, table in tables.by_class()),
        ]

    def _each(self) -> Iterator[tuple[object, list[Any], _Reader]]:
        tables = self._tables
        typing, target = tables.target.typing_context, tables.target.target_context
        for registry in dict.fromkeys(
            [*self._registries(), *typing._registries, *target._registries]
        ):
            for name, entries in vars(registry).items():
                if name in _LISTS and entries:
                    yield (registry, name), entries, functools.partial(self._listed, name, entries)
        lists = typing._functions, typing._attributes, tables.rewrites
        groups = itertools.chain.from_iterable(list(table.values()) for table in lists)
        yield "typing", [*typing._globals.values(), *itertools.chain(*groups)], self._for_typing
        # One at a time, since each device function that is compiled adds a selector.
        for kind, table in self._selector_tables().items():
            for subject, selector in list(table.items()):
                versions = selector.versions
                yield selector, versions, functools.partial(_lowerings, kind, subject, versions)
        entries = gc.get_referents(*Watch(table for _, table in tables.by_class()).containers)
        yield "types", entries, self._for_classes

    def _selector_tables(self) -> dict[str, dict[object, Any]]:
        """For each kind of lowering, the selector of each subject."""
        target = self._tables.target.target_context
        return {
            "functions": target._defns,
            "getattrs": target._getattrs,
            "setattrs": target._setattrs,
            "casts": {None: target._casts},
            "constants": {None: target._get_constants},
        }

    def _registries(self) -> list[object]:
        if self._module_count != len(sys.modules):
            modules = sys.modules.copy()
            homes = filter(re.compile(self._tables.modules).fullmatch, modules)
            self._in_modules = [
                registry
                for home in sorted(filter(self._library.has_module, homes))
                for registry in map(vars(modules[home]).get, _REGISTRY_NAMES)
                if type(registry).__name__ in ("Registry", "LoweringRegistry")
            ]
            self._module_count = len(modules)
        return self._in_modules

    def _listed(self, kind: str, entries: list[Any]) -> Iterator[Registration]:
        for entry in list(entries):
            if kind == "globals":
                yield from self._global(*entry)
            elif kind == "attributes":
                yield from (Registration(kind, n, (entry.key,), entry) for n in _attributes(entry))
            elif not isinstance(entry, tuple):
                yield Registration("templates", entry.key, (), entry)
            else:
                yield Registration(kind, entry[1] if len(entry) == 3 else None, entry[-1], entry[0])

    def _global(self, value: object, typed_as: object) -> Iterator[Registration]:
        is_function = type(typed_as).__name__ == "Function"
        for code in vars(typed_as)["templates"] if is_function else [typed_as]:
            yield Registration("templates", value, (), code)

    def _for_typing(self) -> Iterator[Registration]:
        typing = self._tables.target.typing_context
        for value, typed_as in list(typing._globals.items()):
            value = value() if isinstance(value, weakref.ref) else value
            declared = self._tables.is_declaration(value)  # by its first template
            yield from itertools.islice(self._global(value, typed_as), declared, None)
        for kind, table in ("functions", typing._functions), ("attributes", typing._attributes):
            made = [type(template) for group in list(table.values()) for template in group]
            yield from self._listed(kind, made)
        for stage, rewrites in list(self._tables.rewrites.items()):
            yield from (Registration(f"rewrites {stage}", None, (), code) for code in rewrites)

    def _for_classes(self) -> Iterator[Registration]:
        for kind, table in self._tables.by_class():
            pairs = table.items() if isinstance(table, Mapping) else zip(table, table, strict=True)
            for key, code in list(pairs):
                if isinstance(key, type):
                    yield Registration(kind, None, (key,), code)
                else:
                    yield Registration(kind, None if key is code else key, (), code)


def _lowerings(kind: str, subject: object, versions: list[Any]) -> list[Registration]:
    return [Registration(kind, subject, signature, code) for signature, code in list(versions)]


def _same(first: list[object], second: list[object]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _is_derived(lowering: FunctionType) -> bool:
    wrapped = map(bytecode.contents, lowering.__closure__ or ())
    functions = (each for each in (lowering, *wrapped) if isinstance(each, FunctionType))
    return any(_DERIVED.search(function.__code__.co_qualname) for function in functions)


def _attributes(template: type) -> list[str | None]:
    """The names that it resolves. None stands for any."""
    if name := getattr(template, "_attr", None):
        return [name]
    if callable(getattr(template, "generic_resolve", None)) or "resolve" in vars(template):
        return [None]
    named = (name for name in dir(template) if name.startswith("resolve_"))
    return [sys.intern(name.removeprefix("resolve_")) for name in named] or [None]


def _typer(code: object) -> FunctionType | None:
    if not isinstance(code, type) or "apply" in vars(code):
        return None
    found = getattr(code, "_overload_func", None) or getattr(code, "generic", None)
    return found if isinstance(found, FunctionType) else None


def _is_for_the_cpu(code: object) -> bool:
    metadata = getattr(code, "metadata", None) if isinstance(code, type) else None
    targets = None, "cuda", "gpu", "generic", "numba_cuda_mlir"
    return bool(metadata and metadata.get("target") not in targets)


def _is_only_data(code: object) -> bool:
    """A template such as `make_concrete_template` returns has nothing to show who made it."""
    return (
        isinstance(code, type)
        and all(
            re.fullmatch(r"abc|builtins|.*typing\.templates", b.__module__) for b in code.__mro__
        )
        and not any(isinstance(part, FunctionType | staticmethod) for part in vars(code).values())
    )
