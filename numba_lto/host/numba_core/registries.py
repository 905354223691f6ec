"""The entries of a host's registries and tables that the host did not put there.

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
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from ...proof import bytecode
from ...proof.library import Library
from ...proof.provenance import ABSENT, UNKNOWN, Holder, Provenance
from ...proof.registrations import Foreign, Registration
from ...proof.values import Unprovable
from ...proof.watch import Watch

_LISTS = ("functions", "attributes", "globals", "getattrs", "setattrs", "casts", "constants")
# The hosts register these as they compile, for what is in a key already.
_DERIVED = re.compile(r"(\._init_once|^register_(fp8|bf16)_\w+)\.<locals>\.")
_REMOVAL = Unprovable("the removal of an entry of the host's", "Only add to its tables")
_Reader = Callable[[], Iterable[tuple[Registration, bool]]]
"""It gives each entry of a table, and whether the host put it there."""


@dataclasses.dataclass(frozen=True)
class Tables:
    """What is particular to the registrations of one host."""

    target: Any
    """It has the typing context and the target context."""
    types: ModuleType
    typeof: Callable[[], Iterable[Any]]
    """The functions that choose by the class of a Python value."""
    is_declaration: Callable[[object], bool]
    is_loaded: Callable[[], bool]
    """Whether the host has added its own entries."""


@dataclasses.dataclass(frozen=True, eq=False)
class Conversions:
    """The code of a registration that says how a type converts, which can change unnoticed."""

    of: object


class Registries:
    """Remembers what each table held, so that only a table that has changed is read again.

    It takes no lock: threads that race come to the same result.
    """

    def __init__(self, tables: Tables, library: Library, provenance: Provenance) -> None:
        self.tables, self._library, self._provenance = tables, library, provenance
        self._last: dict[object, tuple[list[object], list[Foreign]]] = {}
        self._watch: tuple[Watch[None], list[object], list[Foreign]] | None = None
        self._own: set[tuple[int, ...]] = set()
        self._own_read: dict[Holder, object] = {}
        self._has_read_own = False
        self._conversions = functools.cache(Conversions)
        self._foreign: dict[tuple[int, ...], Foreign] = {}
        self._subjects: set[int] = set()
        self._installed: set[tuple[int, ...]] = set()
        self._checked: set[Holder] = set()
        self._present: dict[object, set[tuple[int, ...]]] = {}

    @property
    def count(self) -> int:
        """How many foreign ones have been noticed."""
        return len(self._foreign)

    def foreign(self) -> list[Foreign]:
        changed = self._provenance.changed_tables()
        states: list[object] = [holder.held for holder in changed]
        if self._watch and _same(self._watch[1], states) and not [*self._watch[0].suspects()]:
            return self._watch[2]
        is_loaded, self._has_read_own = self.tables.is_loaded(), False
        watch, found, seen = Watch[None](), [], {}
        watch.add([(None, c) for c in self.containers()])
        for place, entries, read in self._each(changed):
            last = self._last.get(place)
            if last is None or not _same(last[0], entries):
                last = list(entries), list(self._sift(read()))
            seen[place] = last
            found += last[1]
        if self._has_lost_entries(seen, is_loaded=is_loaded):
            found += self._sift([(Registration("a context", None, (), _REMOVAL), False)])
        self._last, self._watch = seen, (watch, states, list(dict.fromkeys(found)))
        return self._watch[2]

    def _has_lost_entries(self, places: Iterable[object], *, is_loaded: bool) -> bool:
        """Return whether a context lacks an entry of the host's that it has installed."""
        present = set().union(*(self._present.get(place, ()) for place in places))
        for kind, entries in self._installed_lists():
            holder = self._provenance.holders.get(id(entries))
            # The hosts install only a part of these lists.
            if holder is None or kind == "attributes" or holder.name.startswith("numba.core."):
                continue
            if holder not in self._checked:
                self._checked.add(holder)
                own = [e.identity for e in self._own_in(holder) if not _is_for_the_cpu(e.code)]
                # What follows the last one that is there may just not have been installed yet.
                self._installed.update(itertools.dropwhile(lambda e: e not in present, own[::-1]))
        if is_loaded:
            self._installed |= present
        return not self._installed <= present

    def is_extended(self, function: object) -> bool:
        if id(function) not in self._subjects:
            self.foreign()
        return id(function) in self._subjects

    def _sift(self, table: Iterable[tuple[Registration, bool]]) -> Iterator[Foreign]:
        own_so_far: collections.Counter[int] = collections.Counter()
        for entry, is_own in table:
            if is_own or (entry.identity not in self._foreign and self._follows_from_key(entry)):
                own_so_far[id(entry.subject)] += 1
                continue
            identity = entry.identity
            if identity not in self._foreign:
                precedence = self.tables.is_loaded(), own_so_far[id(entry.subject)]
                entry = entry._replace(typer=_typer(entry.code), precedence=precedence)
                self._foreign[identity] = Foreign(entry, self._library, self.count)
                self._subjects.add(id(entry.subject))
            yield self._foreign[identity]

    def _follows_from_key(self, entry: Registration) -> bool:
        """Return whether an entry that was added after the import needs no part in a key."""
        code, subject = entry.code, entry.subject
        is_intrinsic = code is subject and entry.kind == "functions"  # it lowers itself
        if (
            _is_for_the_cpu(code)
            or is_intrinsic
            or (isinstance(code, self.tables.types.Dispatcher) and code.dispatcher is subject)
            or self._is_derived(entry)
        ):
            return True
        # The host's overloads define helpers as they run, and `Header` has types of its own.
        name = str(getattr(getattr(subject, "_defn", subject), "__qualname__", ""))
        is_helper = "<locals>" in name and id(subject) not in self._provenance.noted
        is_ours = any(map(_is_ours, (code, subject, *entry.signature)))
        if not (is_helper or is_ours) or isinstance(code, Conversions | Unprovable):
            return False
        return self._library.foreign_part((code, subject, entry.signature)) is None

    def _is_derived(self, entry: Registration) -> bool:
        code, library = entry.code, self._library
        if isinstance(code, type):
            return bool(_DERIVED.search(code.__qualname__)) and library.has_module(code.__module__)
        # A compiled function is registered under a token of its own, and not for what code names.
        is_for_token = not hasattr(entry.subject, "__name__")
        wrapped = map(bytecode.contents, getattr(code, "__closure__", None) or ())
        functions = (each for each in (code, *wrapped) if isinstance(each, FunctionType))
        names = [each.__code__.co_qualname for each in functions if library.has_code(each)]
        is_compiled = any(name.startswith("user_function.") for name in names)
        return (is_compiled and is_for_token) or any(map(_DERIVED.search, names))

    def containers(self) -> list[object]:
        """Return the lists and dictionaries of the contexts, and of the program's registries."""
        typing, target = self.tables.target.typing_context, self.tables.target.target_context
        lists = typing._functions, typing._attributes
        selected = self.selector_tables().values()
        selectors = itertools.chain(*(list(table.values()) for table in selected))
        return [
            *(typing._registries, target._registries, typing._globals, *lists, *selected),
            *(entries for _, entries in self._lists_of_the_program()),
            *itertools.chain(*(list(table.values()) for table in lists)),
            *(each.versions for each in selectors),
        ]

    def _installed_lists(self) -> Iterator[tuple[str, list[object]]]:
        typing, target = self.tables.target.typing_context, self.tables.target.target_context
        for registry in dict.fromkeys([*typing._registries, *target._registries]):
            yield from (item for item in vars(registry).items() if item[0] in _LISTS)

    def _lists_of_the_program(self) -> list[tuple[str, list[object]]]:
        noted = self._provenance.holders
        return [(kind, each) for kind, each in self._installed_lists() if id(each) not in noted]

    def _each(self, changed: list[Holder]) -> Iterator[tuple[object, list[object], _Reader]]:
        for holder in sorted(changed, key=operator.attrgetter("name")):
            yield holder, [holder.held], functools.partial(self._in_table, holder)
        read: Callable[[], Iterable[Registration]]
        for kind, entries in self._lists_of_the_program():
            read = functools.partial(self._listed, kind, entries)
            yield id(entries), entries, functools.partial(self._in_context, None, read)
        typing = self.tables.target.typing_context
        lists = typing._functions, typing._attributes
        groups = itertools.chain.from_iterable(list(table.values()) for table in lists)
        entries = [*typing._globals.values(), *itertools.chain(*groups)]
        yield "typing", entries, functools.partial(self._in_context, "typing", self._for_typing)
        # One at a time, since each device function that is compiled adds a selector.
        for kind, table in self.selector_tables().items():
            for subject, selector in list(table.items()):
                read = functools.partial(_lowerings, kind, subject, selector.versions)
                check = functools.partial(self._in_context, selector, read)
                yield selector, selector.versions, check

    def _in_table(self, holder: Holder) -> Iterator[tuple[Registration, bool]]:
        table, held, originals = holder.value, holder.held, dict(holder.originals)
        replaced = [
            key for key, old in originals.items() if old is not ABSENT and old is not UNKNOWN
        ]
        if any(key not in held or isinstance(table, list) for key in replaced):
            yield Registration(holder.name, None, (), _REMOVAL), False
        if _is_registry(holder):
            for index, item in held.items():
                for entry in self._listed(str(holder.key), [item]):
                    yield entry._replace(table=table), index not in originals
            return
        proxies = (function.registry for function in self.tables.typeof())
        is_typeof = any(table is gc.get_referents(proxy)[0] for proxy in proxies)
        for key, item in held.items():
            if key not in originals:
                continue
            if table is self.tables.target.typing_context.tm._types:
                entry = Registration("conversions", None, (item,), self._conversions(item))
            else:
                kind = "typeof" if is_typeof else holder.name
                entry = Registration(kind, None, (key,) if isinstance(table, dict) else (), item)
            yield entry._replace(table=table), False

    def _in_context(
        self, place: object, read: Callable[[], Iterable[Registration]]
    ) -> Iterator[tuple[Registration, bool]]:
        present = set()
        for entry in read():
            identity = entry.identity
            if identity not in self._own and identity not in self._foreign:
                if self._follows_from_key(entry):
                    yield entry, True
                    continue
                if not self._has_read_own:
                    self._read_own()
            if is_own := identity in self._own:
                present.add(identity)
            yield entry, is_own
        self._present[place] = present

    def _read_own(self) -> None:
        """Learn the entries of the host's registries, which its contexts copy."""
        self._has_read_own = True
        for holder in filter(_is_registry, list(self._provenance.holders.values())):
            if self._own_read.get(holder) is not (held := holder.held):
                self._own.update(entry.identity for entry in self._own_in(holder))
                self._own_read[holder] = held

    def _own_in(self, holder: Holder) -> Iterator[Registration]:
        items = [item for index, item in holder.held.items() if index not in holder.originals]
        return self._listed(str(holder.key), items)

    def selector_tables(self) -> dict[str, dict[object, Any]]:
        """For each kind of lowering, the selector of each subject."""
        target = self.tables.target.target_context
        return {
            "functions": target._defns,
            "getattrs": target._getattrs,
            "setattrs": target._setattrs,
            "casts": {None: target._casts},
            "constants": {None: target._get_constants},
        }

    def _listed(self, kind: str, entries: list[Any]) -> Iterator[Registration]:
        for entry in list(entries):
            if kind == "globals":
                yield from self._global(*entry)
            elif kind == "attributes":
                yield from (Registration(kind, n, (entry.key,), entry) for n in _attributes(entry))
            elif not isinstance(entry, tuple):
                yield Registration("templates", getattr(entry, "key", None), (), entry)
            else:
                yield Registration(kind, entry[1] if len(entry) == 3 else None, entry[-1], entry[0])

    def _global(self, value: object, typed_as: object) -> Iterator[Registration]:
        is_function = type(typed_as).__name__ == "Function"
        for code in vars(typed_as)["templates"] if is_function else [typed_as]:
            yield Registration("templates", value, (), code)

    def _for_typing(self) -> Iterator[Registration]:
        typing = self.tables.target.typing_context
        for value, typed_as in list(typing._globals.items()):
            value = value() if isinstance(value, weakref.ref) else value
            declared = self.tables.is_declaration(value)  # by its first template
            yield from itertools.islice(self._global(value, typed_as), declared, None)
        for kind, table in ("functions", typing._functions), ("attributes", typing._attributes):
            made = [type(template) for group in list(table.values()) for template in group]
            yield from self._listed(kind, made)


def _lowerings(kind: str, subject: object, versions: list[Any]) -> list[Registration]:
    return [Registration(kind, subject, signature, code) for signature, code in list(versions)]


def _same(first: list[object], second: list[object]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _is_registry(holder: Holder) -> bool:
    """Return whether it is one of the lists of a `Registry`."""
    is_list = type(holder.value) is list and holder.key in _LISTS
    return is_list and holder.owner is not None and "Registry" in type(holder.owner.value).__name__


def _is_ours(value: object) -> bool:
    return str(getattr(value, "__module__", "")).startswith("numba_lto.")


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
