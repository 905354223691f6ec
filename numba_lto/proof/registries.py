"""The entries of a host's registries and tables that the host did not put there.

Most reach the front end through a `Registry`, which a context installs when it first compiles.
Others are put straight into a context. Both are read, so the answer does not depend on whether
anything has been compiled yet.
"""

import dataclasses
import functools
import gc
import itertools
import operator
import re
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ..process import forks
from . import bytecode
from .library import Library
from .provenance import MISSING, UNKNOWN, Holder, Provenance
from .registrations import Foreign, Registration
from .values import Unprovable
from .watch import Watch

_LISTS = ("functions", "attributes", "globals", "getattrs", "setattrs", "casts", "constants")
# The hosts register these as they compile, for what is in a key already.
_DERIVED = re.compile(r"(\._init_once|^register_(fp8|bf16)_\w+)\.<locals>\.")
_REMOVAL = Unprovable("the removal of an entry of the host's", "Only add to its tables")
_SECOND_MODEL = Unprovable("a type's second data model", "Define the type anew with its model")
_Identity = tuple[object, ...]
_LISTED, _INSTANCES = object(), object()
"""These are the subjects of a `Registry`'s list, and of the templates that a context has made."""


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


class _Found(NamedTuple):
    """What a table or a place has."""

    own: set[_Identity]
    foreign: list[Foreign]
    items: object
    """These are kept alive, since it is known by their addresses."""


class Registries:
    """Remembers what each table held, so that only a table that has changed is read again."""

    def __init__(self, tables: Tables, library: Library, provenance: Provenance) -> None:
        self.tables, self._library, self._provenance = tables, library, provenance
        self.lock = forks.lock()
        self._watch, self._watched = Watch[object](), set[object]()
        self._doubted: set[object] = {None}
        """The places that may have changed since the last complete reading."""
        self._states: list[dict[object, object]] = []
        """What the host's changed tables held then."""
        self._latest: list[Foreign] = []
        self._foreign: dict[_Identity, Foreign] = {}
        self.subjects: set[int] = set()
        """The ids of what the foreign registrations so far are for."""
        self._conversions = functools.cache(Conversions)
        self._lists: dict[int, tuple[Sized, list[_Identity]]] = {}
        """For each list of the host's registries, what it held and its own entries."""
        self._holders_seen = 0
        self._own: set[_Identity] = set()
        self._lost: set[_Identity] = set()
        self._was_loaded = False
        self._checked: set[int] = set()
        self._models: dict[tuple[Holder, object], object] = {}

    @property
    def count(self) -> int:
        """Return how many foreign ones have been noticed."""
        return len(self._foreign)

    def foreign(self) -> list[Foreign]:
        """Return the foreign registrations that there are now."""
        with self.lock:
            changed = self._provenance.changed_tables()
            self._doubted.update(self._watch.suspects())
            states = [holder.held for holder in changed]
            if self._doubted or [*map(id, states)] != [*map(id, self._states)]:
                self._latest, self._states, self._doubted = self._read(changed), states, set()
            return self._latest

    def is_extended(self, function: object) -> bool:
        """Say whether a foreign registration is for this function."""
        if id(function) not in self.subjects:
            self.foreign()
        return id(function) in self.subjects

    def _read(self, changed: list[Holder]) -> list[Foreign]:
        is_loaded, found = self.tables.is_loaded(), dict[object, _Found]()
        earlier: dict[object, _Found] = self._provenance.readings
        before = {key: each for key, each in earlier.items() if key not in self._doubted}
        typing, target = self.tables.target.typing_context, self.tables.target.target_context
        tables = [typing._functions, typing._attributes, typing._globals, typing._registries]
        tables += target._defns, target._getattrs, target._setattrs, target._registries
        self._watch_new({id(table): table for table in tables})
        self._learn_own()
        for holder in sorted(changed, key=operator.attrgetter("name")):
            held = holder.held
            each = before.get(id(held)) or self._sift(self._in_table(holder, held), held)
            found[id(held)] = each._replace(own=set())  # only what a context has is installed
        # Listing the items can start a collection, whose finalizers change these tables.
        for item in dict.copy(typing._globals).items():
            pair = id(item[0]), id(item[1])
            found[pair] = before.get(pair) or self._sift(self._as_global(*item), item)
        places = {(place[0], id(place[1]), id(place[2])): place for place in self._places()}
        self._watch_new({key: places[key][2] for key in places if key not in before})
        for key, place in places.items():
            found[key] = before.get(key) or self._sift(_at(*place), (place, [*place[2]]))
        self._note_lost_entries(earlier, found)
        self._provenance.readings, self._was_loaded = found, is_loaded
        if self._lost:
            found[None] = self._sift([Registration("a context", None, (), _REMOVAL)], None)
        return list(dict.fromkeys(f for each in found.values() for f in each.foreign))

    def _watch_new(self, containers: Mapping[Any, object]) -> None:
        self._watch.add([pair for pair in containers.items() if pair[0] not in self._watched])
        self._watched.update(containers)

    def _learn_own(self) -> None:
        """Learn the entries of the host's registries, which its contexts copy."""
        holders = self._provenance.holders
        # They are dropped at the exit, and a later exit handler may still compile.
        self._lists = {key: each for key, each in self._lists.items() if key in holders}
        new = list(holders.values())[self._holders_seen :]
        self._holders_seen += len(new)
        self._lists |= {id(h.value): ((), []) for h in new if _is_registry(h)}
        for key, (known, own) in self._lists.items():
            if (held := (holder := holders[key]).held) is not known:
                added = itertools.islice(held.items(), len(known), None)
                items = [item for index, item in added if index not in holder.originals]
                entries = _listed(str(holder.key), items)
                identities = [each.identity for each in entries if not _is_for_the_cpu(each.code)]
                self._own.update(identities)
                self._lists[key] = held, own + identities

    def _note_lost_entries(self, old: dict[object, _Found], found: dict[object, _Found]) -> None:
        """Note the host's entries that a context has installed, and now lacks."""
        if self._was_loaded:
            self._lost.update(*(e.own for key, e in old.items() if found.get(key) is not e))
        present = [each.own for each in found.values() if each.own]
        lists = {id(entries) for kind, entries in self._installed_lists() if kind != "attributes"}
        if new := (lists & self._lists.keys()) - self._checked:
            installed = set[_Identity]().union(*present)
            for key in new:
                # The hosts install only a part of the lists of attributes, and of Numba's.
                if not self._provenance.holders[key].name.startswith("numba.core."):
                    # What follows the last one that is there may just not have been installed yet.
                    own = reversed(self._lists[key][1])
                    self._lost.update(itertools.dropwhile(lambda e: e not in installed, own))
            self._checked |= new
        self._lost.difference_update(*present)

    def _sift(self, entries: Iterable[Registration], items: object) -> _Found:
        """Tell foreign entries from the host's."""
        found, own_so_far = _Found(set(), [], items), dict[int, int]()
        for entry in entries:
            identity, subject = entry.identity, id(entry.subject)
            if not entry.is_added and identity in self._own:
                found.own.add(identity)
            elif identity in self._foreign or not self._follows_from_key(entry):
                if identity not in self._foreign:
                    precedence = self.tables.is_loaded(), own_so_far.get(subject, 0)
                    self._foreign[identity] = Foreign(entry, self._library, self.count, precedence)
                    self.subjects.update([subject, *map(id, self._foreign[identity].modules)])
                found.foreign.append(self._foreign[identity])
                continue
            own_so_far[subject] = own_so_far.get(subject, 0) + 1
        return found

    def _follows_from_key(self, entry: Registration) -> bool:
        """Return whether an entry that was added after the import needs no part in a key."""
        code, subject = entry.code, entry.subject
        is_intrinsic = code is subject and entry.kind == "functions"  # it lowers itself
        is_its_type = isinstance(code, self.tables.types.Dispatcher) and code.dispatcher is subject
        if is_intrinsic or is_its_type or _is_for_the_cpu(code) or self._is_derived(entry):
            return True
        # The host's overloads define helpers as they run, and `Header` has types of its own.
        name = str(getattr(getattr(subject, "_defn", subject), "__qualname__", ""))
        is_helper = "<locals>" in name and id(subject) not in self._provenance.noted
        homes = (getattr(each, "__module__", "") for each in (code, subject, *entry.signature))
        is_ours = any(str(home).startswith("numba_lto.") for home in homes)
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

    def _installed_lists(self) -> Iterator[tuple[str, list[object]]]:
        typing, target = self.tables.target.typing_context, self.tables.target.target_context
        for registry in dict.fromkeys([*typing._registries, *target._registries]):
            yield from (item for item in vars(registry).items() if item[0] in _LISTS)

    def selector_tables(self) -> dict[str, dict[object, Any]]:
        """Return the selector of each subject, for each kind of lowering."""
        target = self.tables.target.target_context
        return {
            "functions": target._defns,
            "getattrs": target._getattrs,
            "setattrs": target._setattrs,
            "casts": {None: target._casts},
            "constants": {None: target._get_constants},
        }

    def _places(self) -> Iterator[tuple[str, object, list[Any]]]:
        """Yield the items that a context has for each subject, and the program's registries."""
        typing = self.tables.target.typing_context
        for kind, table in ("functions", typing._functions), ("attributes", typing._attributes):
            yield from ((kind, _INSTANCES, group) for group in [*table.values()])
        for kind, table in self.selector_tables().items():
            selectors = dict.copy(table).items()
            yield from ((kind, subject, each.versions) for subject, each in selectors)
        for kind, entries in self._installed_lists():
            if id(entries) not in self._lists:
                yield kind, _LISTED, entries

    def _as_global(self, key: object, typed_as: object) -> list[Registration]:
        value = key() if type(key) is weakref.ref else key
        # A declaration's first template follows from the declaration.
        return _listed("globals", [(value, typed_as)])[self.tables.is_declaration(value) :]

    def _in_table(self, holder: Holder, held: dict[object, object]) -> Iterator[Registration]:
        table, originals = holder.value, dict(holder.originals)
        replaced = (k for k, old in originals.items() if old is not MISSING and old is not UNKNOWN)
        if any(key not in held or isinstance(table, list) for key in replaced):
            yield Registration(holder.name, None, (), _REMOVAL)
        proxies = (function.registry for function in self.tables.typeof())
        is_typeof = any(table is gc.get_referents(proxy)[0] for proxy in proxies)
        for key, item in held.items():
            if id(table) in self._lists:
                entries = _listed(str(holder.key), [item])
                yield from (entry._replace(is_added=key in originals) for entry in entries)
            elif key in originals and table is self.tables.target.typing_context.tm._types:
                yield Registration("conversions", None, (item,), self._conversions(item))
            elif key in originals:
                signature = (key,) if isinstance(table, dict) else ()
                yield Registration("typeof" if is_typeof else holder.name, None, signature, item)
                # The host keeps the model that it has made of each type.
                is_model = not is_typeof and self.tables.types.Type in getattr(key, "__mro__", ())
                if is_model and self._models.setdefault((holder, key), item) is not item:
                    self._models[holder, key] = _SECOND_MODEL
                    yield Registration(holder.name, None, signature, _SECOND_MODEL)


def _at(kind: str, subject: object, items: list[Any]) -> list[Registration]:
    if subject is _LISTED or subject is _INSTANCES:
        return _listed(kind, items if subject is _LISTED else [*map(type, items)])
    return [Registration(kind, subject, signature, code) for signature, code in items]


def _listed(kind: str, items: list[Any]) -> list[Registration]:
    """Return the registrations that these items of a `Registry`'s list stand for."""
    found = []
    for item in items:
        if kind == "globals":
            value, typed_as = item
            is_function = type(typed_as).__name__ == "Function"
            codes = vars(typed_as)["templates"] if is_function else [typed_as]
            found += [Registration("templates", value, (), code) for code in codes]
        elif kind == "attributes":
            found += [Registration(kind, name, (item.key,), item) for name in _attributes(item)]
        elif isinstance(item, tuple):
            found.append(Registration(kind, item[1] if len(item) == 3 else None, item[-1], item[0]))
        else:
            found.append(Registration("templates", getattr(item, "key", None), (), item))
    return found


def _is_registry(holder: Holder) -> bool:
    """Return whether it is one of the lists of a `Registry`."""
    is_list = type(holder.value) is list and holder.key in _LISTS
    return is_list and holder.owner is not None and "Registry" in type(holder.owner.value).__name__


def _attributes(template: type) -> list[str | None]:
    """Return the names that a template resolves. None stands for any."""
    if name := getattr(template, "_attr", None):
        return [name]
    if callable(getattr(template, "generic_resolve", None)) or "resolve" in vars(template):
        return [None]
    named = {n for cls in template.__mro__ for n in vars(cls) if n.startswith("resolve_")}
    return [sys.intern(name.removeprefix("resolve_")) for name in sorted(named)] or [None]


def _is_for_the_cpu(code: object) -> bool:
    metadata = getattr(code, "metadata", None) if isinstance(code, type) else None
    targets = None, "cuda", "gpu", "generic", "numba_cuda_mlir"
    return bool(metadata and metadata.get("target") not in targets)
