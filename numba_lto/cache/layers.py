"""The cache as the stages see it: memory, then bundles, then the user's store."""

import contextlib
import functools
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .. import activity, settings
from ..concurrency import SingleFlight, about_to_wait, after_fork
from ..errors import CacheError
from . import bundles
from .entry import Entry
from .keys import Key, digest
from .store import Store, default_folder

_VARIANTS = 8
_HISTORY = 8
_MEMORY_LIMIT = 128 << 20
_flights = SingleFlight()
_memory_lock = threading.Lock()


@dataclass(frozen=True)
class Conditions:
    """For a result that depends on more than its key, which then has several variants."""

    objection: Callable[[Entry], str | None]
    """Says why a variant does not hold, if it does not."""
    place: str
    """Only builds with the same place share an error."""


class _Memory:
    def __init__(self) -> None:
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._size = 0

    def get(self, name: str) -> Entry | None:
        return self._entries.get(name)

    def put(self, name: str, entry: Entry) -> None:
        with _memory_lock:
            if old := self._entries.get(name):
                self._size -= sum(map(len, old.blobs))
            self._entries[name] = entry
            self._entries.move_to_end(name)
            self._size += sum(map(len, entry.blobs))
            while self._size > _MEMORY_LIMIT and len(self._entries) > 1:
                self._size -= sum(map(len, self._entries.popitem(last=False)[1].blobs))


@dataclass(frozen=True)
class Cache:
    store: Store | None
    bundles: Sequence[Store] = ()
    verify: bool = False
    strict_for: str | None = None
    """The kernel that must come from a bundle."""
    memory: _Memory = field(default_factory=_Memory)

    @property
    def _stores(self) -> list[Store]:
        return [*self.bundles, *filter(None, [self.store])]

    def only_bundles(self, strict_for: str | None = None) -> "Cache":
        return Cache(None, self.bundles, strict_for=strict_for)

    def is_bundled(self, key: Key) -> bool:
        """Whether a bundle was built with some version of this key's subject."""
        return any(bundle.get(key.history_digest) for bundle in self.bundles)

    def knows(self, key: Key) -> bool:
        return any(store.get(key.history_digest) for store in self._stores)

    def fetch(
        self,
        key: Key,
        build: Callable[[], Entry],
        conditions: Conditions | None = None,
        *,
        aliases: Sequence[Key] = (),
        may_wait: bool = True,
    ) -> Entry:
        """Return the entry for `key`, built by only one thread of one process if it is missing.

        A bundle's entry for one of the `aliases` will also do.
        """
        with activity.step(key.stage, key.subject) as step:
            entry = self._fetch(key, build, conditions, aliases, may_wait)
            if activity.current_report():
                step.miss, entry.unreported_miss = entry.unreported_miss, None
        return entry

    def _fetch(
        self,
        key: Key,
        build: Callable[[], Entry],
        conditions: Conditions | None,
        aliases: Sequence[Key],
        may_wait: bool,
    ) -> Entry:
        mine: list[Entry] = []

        def lead() -> None:
            lock: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
            if self.store and may_wait:
                lock = self.store.building(key.digest, settings.current().timeout)
            with lock:
                mine.append(
                    self._find(key, conditions) or self._build(key, build, conditions, aliases)
                )

        # Threads that waited look again rather than take the leader's entry, which must be
        # proven for them too.
        while not mine:
            if found := self._find(key, conditions):
                return found
            for alias in aliases:
                if found := _search(self.bundles, alias, None):
                    return found
            about_to_wait()
            if may_wait:
                _flights.run((id(self), key.digest, conditions and conditions.place), lead)
            else:
                lead()
        return mine[0]

    def _find(self, key: Key, conditions: Conditions | None) -> Entry | None:
        if conditions:
            remembered = self.memory.get(key.digest + conditions.place)
            if remembered and conditions.objection(remembered) is None:
                return remembered
        found = None if self.verify else _search(self._stores, key, conditions)
        if found and conditions:
            self.memory.put(key.digest + conditions.place, found)
        return found

    def _build(
        self,
        key: Key,
        build: Callable[[], Entry],
        conditions: Conditions | None,
        aliases: Sequence[Key],
    ) -> Entry:
        stored = _search(self._stores, key, conditions) if self.verify else None
        reason = "verified" if stored else self._why_missing(key, conditions, aliases)
        if self.strict_for:
            raise CacheError(
                f"{self.strict_for} no longer matches its bundle ({key.stage} {key.subject}: "
                f"{reason}). Build the bundle again, or unset NUMBA_LTO_STRICT_BUNDLES to "
                "compile the kernel here."
            )
        entry = build()
        entry.unreported_miss = entry.unreported_miss or reason
        if stored and entry.storable and stored.blobs != entry.blobs:
            raise CacheError(
                f"NUMBA_LTO_CACHE=verify: the cached {key.stage} result for {key.subject} differs "
                f"from a fresh build (key {key.digest}). Run `numba-lto cache clear`, and report "
                "this as a bug in numba_lto."
            )
        if entry.storable and conditions:
            entry.notes["built"] = time.time()
            self.memory.put(key.digest + conditions.place, entry)
        if entry.storable and self.store and not stored:
            self.store.put(_free_name(self.store, key) if conditions else key.digest, entry)
            outline = key.outline()
            others = [old for old in _history([self.store], key) if old != outline]
            history = Entry((), {"keys": [outline, *others][:_HISTORY]})
            self.store.put(key.history_digest, history)
        return entry

    def _why_missing(self, key: Key, conditions: Conditions | None, aliases: Sequence[Key]) -> str:
        if conditions:
            variants = [entry for store in self._stores for entry in _variants(store, key)]
            variants += filter(None, [self.memory.get(key.digest + conditions.place)])
            if variants:
                newest = max(variants, key=lambda entry: entry.notes["built"])
                return conditions.objection(newest) or "its headers were being changed"
        if not self._stores:
            return "the cache is off"
        for alias in aliases:
            if history := _history(self.bundles, alias):
                return alias.explain(history)
        return key.explain(_history(self._stores, key))


def _variant_name(key: Key, slot: int) -> str:
    return digest(key.digest, str(slot))


def _variants(store: Store, key: Key) -> list[Entry]:
    return list(filter(None, (store.get(_variant_name(key, slot)) for slot in range(_VARIANTS))))


def _free_name(store: Store, key: Key) -> str:
    def built(name: str) -> float:
        entry = store.get(name)
        return float(entry.notes["built"]) if entry else 0.0

    return min((_variant_name(key, slot) for slot in range(_VARIANTS)), key=built)


def _search(stores: Sequence[Store], key: Key, conditions: Conditions | None) -> Entry | None:
    for store in stores:
        for slot in range(_VARIANTS if conditions else 1):
            entry = store.get(_variant_name(key, slot) if conditions else key.digest)
            if entry and (conditions is None or conditions.objection(entry) is None):
                return entry
    return None


def _history(stores: Sequence[Store], key: Key) -> list[dict[str, str]]:
    found = filter(None, (store.get(key.history_digest) for store in stores))
    return [outline for entry in found for outline in entry.notes["keys"]]


def user_store() -> Store:
    chosen = settings.current()
    return Store(chosen.cache_dir or default_folder(), chosen.cache_size)


def current() -> Cache:
    with _memory_lock:  # threads share builds only if they get the same Cache
        return _open(settings.current(), bundles.folders())


@functools.lru_cache(maxsize=1)
def _open(chosen: settings.Settings, folders: tuple[str, ...]) -> Cache:
    return Cache(
        None if chosen.cache == "off" else user_store(),
        bundles.open_all(folders, strict=chosen.strict_bundles),
        verify=chosen.cache == "verify",
    )


@after_fork
def _unlock() -> None:
    global _memory_lock
    _memory_lock = threading.Lock()
