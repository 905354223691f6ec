"""The cache as the stages see it: memory, bundles, the user's folder, and then the remote."""

import contextlib
import contextvars
import dataclasses
import functools
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from .. import settings, takeover
from ..errors import CacheError, SettingError
from ..process import activity, forks
from ..process.activity import Cause, Miss, Origin, Step
from ..process.concurrency import SingleFlight, about_to_wait
from . import bundles
from .bundles import Row
from .entry import Entry, Store, free_name
from .folder import Folder
from .folder import user_store as user_store
from .keys import Key, digest

if TYPE_CHECKING:
    from .remote import Remote

_VARIANTS = 8
_HISTORY = 8
_MEMORY_LIMIT = 128 << 20
_flights = SingleFlight()
_memory_lock = forks.lock()
_draft_lock = forks.lock()
_used: contextvars.ContextVar["list[Used] | None"] = contextvars.ContextVar("used", default=None)


@dataclass(frozen=True)
class Conditions:
    """For a result that depends on more than its key, which then has several variants."""

    mismatch: Callable[[Entry], str | None]
    """Says why a variant does not hold, if it does not."""
    place: str
    """Only builds with the same place share an error."""


class Used(NamedTuple):
    key: Key
    conditions: Conditions | None
    entry: Entry


@dataclass
class Claim:
    entry: Entry | None


class NotStored(Exception):
    """A cache that may not build lacks an entry."""


class _Memory(dict[str, Entry]):
    """The latest variants, which spare reading the others."""

    _size = 0

    def put(self, name: str, entry: Entry) -> None:
        with _memory_lock:
            self._size += entry.size - self.pop(name, Entry(())).size
            self[name] = entry
            while self._size > _MEMORY_LIMIT and len(self) > 1:
                self._size -= self.pop(next(iter(self))).size


@dataclass(frozen=True)
class Cache:
    store: Folder | None
    bundles: Sequence[Store] = ()
    verify: bool = False
    strict_for: str | None = None
    """The kernel that must come from a bundle."""
    remote: "Remote | None" = None
    rows: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    """What the bundles list, by the kernel's name."""
    memory: _Memory = field(default_factory=_Memory)
    may_build: bool = True

    @property
    def _stores(self) -> list[Store]:
        return [*self.bundles, *filter(None, [self.store])]

    def only_bundles(self, strict_for: str | None = None) -> "Cache":
        return Cache(None, self.bundles, strict_for=strict_for, rows=self.rows)

    def is_bundled(self, key: Key) -> bool:
        """Say whether a bundle was built with some version of this key's subject."""
        rows = self.rows.get(key.subject, ())
        is_listed = any(row.is_proven or key.stage != "frontend" for row in rows)
        return is_listed or bool(_history(self.bundles, key))

    def knows(self, key: Key) -> bool:
        return bool(_history(self._stores, key))

    def only_stored(self) -> "Cache":
        """Return a view that raises `NotStored` where this one would build."""
        return dataclasses.replace(self, may_build=False)

    def fetch(
        self, key: Key, build: Callable[[], Entry], conditions: Conditions | None = None
    ) -> Entry:
        """Return the entry for `key`, built by only one thread of one process if missing."""
        if found := self.look_up(key, conditions):
            return found
        with self.claim(key, conditions) as claim:
            claim.entry = claim.entry or build()
        return claim.entry

    def look_up(self, key: Key, conditions: Conditions | None) -> Entry | None:
        """Return the entry if there is one, and report it as a step of the current kernel."""
        with activity.step(key.stage, key.subject) as step:
            if entry := self.find(key, conditions):
                self._report(key, conditions, entry, step)
            step.is_taken = entry is not None
        return entry

    @contextlib.contextmanager
    def claim(
        self, key: Key, conditions: Conditions | None, *, may_wait: bool = True
    ) -> Iterator[Claim]:
        """Keep others from building the entry. The block must set it, unless it is there by now."""
        if not self.may_build:
            raise NotStored
        about_to_wait()
        with activity.step(key.stage, key.subject) as step, contextlib.ExitStack() as locks:
            flight, found = (id(self), key.digest, conditions and conditions.place), None
            while may_wait and not found and not locks.enter_context(_flights.join(flight))[1]:
                found = self.find(key, conditions)  # the leader's must hold for this thread too
            if may_wait and not found and self.store:
                locks.enter_context(self.store.building(key.digest, settings.current().timeout))
            claim = Claim(found or self.find(key, conditions))
            if claim.entry:
                yield claim
            else:
                stored = self._stored(key, conditions) if self.verify else None
                reason = Miss(Cause.VERIFIED) if stored else self._why_missing(key, conditions)
                if self.strict_for:
                    raise CacheError(
                        f"{self.strict_for} no longer matches its bundle ({key.stage} "
                        f"{key.subject}: {reason}). Build the bundle again, or unset "
                        "NUMBA_LTO_STRICT_BUNDLES to compile the kernel here."
                    )
                yield claim
                assert claim.entry
                claim.entry.unreported_miss = claim.entry.unreported_miss or reason
                if claim.entry.storable:
                    self._keep(Used(key, conditions, claim.entry), stored)
            self._report(key, conditions, claim.entry, step)

    def _report(self, key: Key, conditions: Conditions | None, entry: Entry, step: Step) -> None:
        if self.remote and entry.storable and entry.origin is not Origin.BUNDLE:
            self.remote.share(_names(key, conditions), entry)
        step.origin = entry.origin
        if activity.current_report():
            step.miss, entry.unreported_miss = entry.unreported_miss, None

    def find(self, key: Key, conditions: Conditions | None) -> Entry | None:
        remembered = conditions and self.memory.get(key.digest + conditions.place)
        if conditions and remembered and conditions.mismatch(remembered) is None:
            return note_use(key, conditions, remembered)
        found = None if self.verify else self._stored(key, conditions)
        if found and conditions:
            self.memory.put(key.digest + conditions.place, found)
        return found and note_use(key, conditions, found)

    def _stored(self, key: Key, conditions: Conditions | None) -> Entry | None:
        if (found := _search(self._stores, key, conditions)) or not self.remote:
            return found
        if (found := _search([self.remote], key, conditions)) and self.store:
            _save(self.store, key, conditions, found)
        return found

    def _keep(self, fresh: Used, stored: Entry | None) -> None:
        """Store a fresh entry, or compare it with the one that is `stored` if that is verified."""
        key, conditions, entry = fresh
        if stored and stored.as_verified != entry.as_verified:
            raise CacheError(
                f"NUMBA_LTO_CACHE=verify: the cached {key.stage} result for {key.subject} differs "
                f"from a fresh build (key {key.digest}). If you use numba_lto.register_key, put "
                "all that the extension reads into its key. Otherwise run `numba-lto cache clear`, "
                "and report this as a bug in numba_lto."
            )
        if conditions:
            entry.notes["built"] = time.time()
            self.memory.put(key.digest + conditions.place, entry)
        if self.store and not stored:
            _save(self.store, *fresh)
        note_use(*fresh)

    def _why_missing(self, key: Key, conditions: Conditions | None) -> Miss:
        if conditions:
            variants = list(_entries(self._stores, _names(key, conditions)))
            variants += filter(None, [self.memory.get(key.digest + conditions.place)])
            if newest := max(variants, key=lambda entry: entry.notes["built"], default=None):
                change = conditions.mismatch(newest) or "its headers were being changed"
                return Miss(Cause.CHANGED, change)
        return key.explain(_history(self._stores, key)) if self._stores else Miss(Cause.CACHE_OFF)


@contextlib.contextmanager
def noting_entries() -> Iterator[list[Used]]:
    """Yield the entries that this thread and its helpers use meanwhile, if a bundle is made."""
    token = _used.set(used := list[Used]())
    try:
        yield used
    finally:
        _used.reset(token)


def note_use(key: Key, conditions: Conditions | None, entry: Entry) -> Entry:
    """Have the bundle that is being made keep the entry. One for no kernel is saved at once."""
    if takeover.draft and entry.storable:
        if (used := _used.get()) is None:
            takeover.draft.tell("loose entry", save_to_draft(Used(key, conditions, entry)))
        else:
            used.append(Used(key, conditions, entry))
    return entry


def save_to_draft(used: Used) -> str:
    """Copy an entry over the variant that serves now, or beside the others. Return its name."""
    assert takeover.draft
    (key, conditions, entry), store = used, Folder(takeover.draft.folder)
    if not os.path.isdir(store.root):  # this process has outlived the command
        return ""
    if takeover.draft.is_portable and key.portable:
        key, conditions = key.portable, None
    found = _search([store], key, conditions)
    copy = Entry(entry.blobs, {"built": time.time(), **entry.notes} if conditions else entry.notes)
    if found and found.blobs != entry.blobs:
        store.put(found.name, copy)
    elif not found:
        with _draft_lock, store.building("a free name", settings.current().timeout):
            _save(store, key, conditions, copy)
    return (found or copy).name


def _save(store: Folder, key: Key, conditions: Conditions | None, entry: Entry) -> None:
    """Store an entry, and add its key to those that explain a later miss."""
    names, outline = _names(key, conditions), key.outline()
    store.put(free_name(names, dict(store.read(names))), entry)
    others = [old for old in _history([store], key) if old != outline]
    store.put(key.history_digest, Entry((), {"keys": [outline, *others][:_HISTORY]}))


def _names(key: Key, conditions: Conditions | None) -> Sequence[str]:
    """Return where a store may hold the key's entry, or each of its variants."""
    return [digest(key.digest, str(n)) for n in range(_VARIANTS)] if conditions else [key.digest]


def _entries(stores: Sequence[Store], names: Sequence[str]) -> Iterator[Entry]:
    return (entry for store in stores for _, entry in store.read(names))


def _search(stores: Sequence[Store], key: Key, conditions: Conditions | None) -> Entry | None:
    found = _entries(stores, _names(key, conditions))
    return next((e for e in found if not conditions or conditions.mismatch(e) is None), None)


def _history(stores: Sequence[Store], key: Key) -> list[dict[str, str]]:
    return [old for entry in _entries(stores, [key.history_digest]) for old in entry.notes["keys"]]


def current() -> Cache:
    with _memory_lock:  # threads share builds only if they get the same Cache
        return _open(settings.current(), bundles.folders())


@functools.lru_cache(maxsize=1)
def _open(chosen: settings.Settings, folders: tuple[str, ...]) -> Cache:
    try:
        store = None if chosen.cache == "off" else user_store()
    except SettingError as error:
        store = None
        warnings.warn(str(error), RuntimeWarning, stacklevel=2)
    opened, rows = [], dict[str, list[Row]]()
    for folder in folders:
        try:
            for row in bundles.rows_of(folder):
                rows.setdefault(row.name, []).append(row)
            opened.append(Folder(folder, read_only=True))
        except CacheError as error:
            if chosen.strict_bundles:
                raise
            warnings.warn(f"NUMBA_LTO_BUNDLES: {error}", RuntimeWarning, stacklevel=2)
    cache = Cache(store, opened, chosen.cache == "verify", remote=remote(), rows=rows)
    if cache.remote:
        cache.remote.nearby = cache._stores
    return cache


def bundled_kernels() -> list[Row]:
    return [row for rows in current().rows.values() for row in rows] if bundles.folders() else []


def remote() -> "Remote | None":
    chosen = settings.current()
    if chosen.cache == "off" or not (chosen.remote and chosen.remote_key):
        return None
    return _connect(chosen.remote, chosen.remote_key, chosen.cache_size, chosen.remote_read_only)


@functools.cache  # a change to another setting must not renew its patience
def _connect(url: str, key: str, size_limit: int, read_only: bool) -> "Remote":
    from .remote import Remote

    return Remote(url, key, size_limit, read_only=read_only)
