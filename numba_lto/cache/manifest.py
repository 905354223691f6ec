"""The facts about headers that a compile relied on, and the check that they still hold."""

import hashlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..binaries import text
from ..concurrency import SingleFlight
from . import hazards
from .includes import (
    ABSENT,
    ABSOLUTE,
    FILE,
    FOLDER,
    Header,
    Place,
    Scan,
    SearchPath,
    beside,
    folder_of,
    read_header,
    state_of,
)

# File times come from a clock that lags the real one by up to a scheduler tick.
_CLOCK_LAG_NS = 50_000_000
_toolkit_verdicts: dict[tuple[object, ...], str | None] = {}
_examinations = SingleFlight()


class Manifest(NamedTuple):
    user: bytes
    toolkit: bytes
    toolkit_stamps: bytes
    """They only spare hashing, and differ between installations."""


class Recorder:
    """Create it before the compile, so that a header edited during the compile is noticed."""

    def __init__(self, search: SearchPath, source: bytes, in_memory: Mapping[str, bytes]) -> None:
        self._search = search
        self._source = source
        self._in_memory = in_memory
        self._started = time.time_ns() - _CLOCK_LAG_NS
        self.before = Scan(search, source, in_memory, lambda p: p.root not in search.toolkit)

    def finish(self, paths_read: Sequence[str]) -> Manifest | None:
        """Return None if the result cannot be proven later."""
        search = self._search
        read = {_identity(path): path for path in paths_read}
        if None in read or not all(map(os.path.isabs, paths_read)):
            return None
        scan = Scan(
            search, self._source, self._in_memory, lambda p: _identity(search.path(p)) in read
        )
        for identity, path in read.items():
            if scan.has_computed_include or identity not in scan.identities:
                _add_computed(scan, path)
        if not scan.identities.issuperset(read) or self._changed(scan):
            return None

        own = {
            place: hazards.code_of(text.to_utf8(header.data))
            for place, header in scan.headers.items()
            if place.root not in search.toolkit
        }
        everything = [
            *map(hazards.code_of, [self._source, *self._in_memory.values()]),
            *own.values(),
        ]
        if any(map(hazards.is_unprovable, everything)):
            return None
        any_may = any(map(hazards.uses_callers_path, everything))
        pinned = {p.root for p, code in own.items() if any_may or hazards.uses_own_path(code)}
        pinned.discard(ABSOLUTE)
        states = scan.states | {place: _digest(header) for place, header in scan.headers.items()}
        facts = sorted([*place, state] for place, state in states.items())
        user = {
            "facts": [fact for fact in facts if fact[0] not in search.toolkit],
            "pinned": [[root, search.roots[root]] for root in sorted(pinned)],
        }
        toolkit = [fact for fact in facts if fact[0] in search.toolkit]
        stamps = [
            f"{states[place][:8]}:{_stamp(header.status)}"
            for place, header in scan.headers.items()
            if place.root in search.toolkit
        ]
        return Manifest(*(json.dumps(part).encode() for part in (user, toolkit, stamps)))

    def _changed(self, after: Scan) -> bool:
        before = self.before
        for place, header in after.headers.items():
            if earlier := before.headers.get(place):
                if (earlier.data, _stamp(earlier.status)) != (header.data, _stamp(header.status)):
                    return True
            elif self._is_recent(header.status):
                return True
        for place, state in after.states.items():
            if before.states.get(place, state) != state:
                return True
            if state == FILE and place not in before.states and place not in after.headers:
                header_found = read_header(self._search.path(place))
                if header_found is None or self._is_recent(header_found.status):
                    return True
        return False

    def _is_recent(self, status: os.stat_result) -> bool:
        return self._started <= max(status.st_mtime_ns, status.st_ctime_ns) <= time.time_ns()


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _add_computed(scan: Scan, path: str) -> None:
    """For ``#include MACRO``, note every spelling that leads to `path`, from every includer."""
    roots = scan.search.roots
    folders = {
        Place(0, ""),
        *(folder_of(p) for p in scan.headers if p.root not in scan.search.toolkit),
    }
    places = [
        Place(index, path[len(root) + 1 :])
        for index, root in enumerate(roots)
        if root and path.startswith((f"{root}/", f"{root}\\"))
    ]
    for place in places or [Place(ABSOLUTE, path)]:
        scan.add(place)
    for place in places:
        for root in range(1, place.root):
            scan.look(Place(root, place.relative))
        for folder in folders if place.root else ():
            scan.look(beside(folder, place.relative))


def _digest(header: Header) -> str:
    return hashlib.sha256(header.data).hexdigest()


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def objection(manifest: Manifest, search: SearchPath) -> str | None:
    """Say which fact no longer holds. The user's headers are read and hashed every time."""
    user = json.loads(manifest.user)
    for root, folder in user["pinned"]:
        if search.roots[root] != folder:
            return f"a header in {folder} uses __FILE__ or assert, and has moved"
    return _broken_fact(user["facts"], search, frozenset()) or _toolkit_objection(manifest, search)


def _toolkit_key(manifest: Manifest, search: SearchPath) -> tuple[object, ...]:
    return manifest.toolkit, *((index, search.roots[index]) for index in sorted(search.toolkit))


def note_fresh(manifest: Manifest, search: SearchPath) -> None:
    """A worker has just read the toolkit's headers, which counts as examining them."""
    _toolkit_verdicts[_toolkit_key(manifest, search)] = None


def _toolkit_objection(manifest: Manifest, search: SearchPath) -> str | None:
    """Like the libraries beside them, the toolkit's headers are examined once in a process."""
    key = _toolkit_key(manifest, search)

    def examine() -> None:
        # Windows has no change time, so there a stamp would miss an edit that keeps the others.
        trusted = frozenset(json.loads(manifest.toolkit_stamps) if os.name == "posix" else ())
        _toolkit_verdicts[key] = _broken_fact(json.loads(manifest.toolkit), search, trusted)

    if key not in _toolkit_verdicts:
        _examinations.run(key, examine)
    return _toolkit_verdicts[key]


def _broken_fact(facts: list[Any], search: SearchPath, stamps: frozenset[str]) -> str | None:
    for root, name, expected in facts:
        path = search.path(Place(root, name))
        if expected in (ABSENT, FOLDER, FILE):
            if (found := state_of(path)) != expected:
                return f"header {name} is gone" if found == ABSENT else f"header {path} is new"
            continue
        try:
            if stamps and f"{expected[:8]}:{_stamp(os.stat(path))}" in stamps:
                continue
        except OSError:
            pass
        header = read_header(path)
        if header is None or _digest(header) != expected:
            return f"header {name} changed" if header else f"header {name} is gone"
    return None
