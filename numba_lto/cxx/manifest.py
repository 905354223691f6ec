"""The facts about headers that a compile relied on, and the check that they still hold."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Hashable, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any, NamedTuple

from ..process.concurrency import SingleFlight
from . import hazards, includes
from .includes import ABSENT, ABSOLUTE, FILE, FOLDER, Place, Scan, SearchPath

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
        self._started = time.time_ns() - _CLOCK_LAG_NS
        self.before = Scan(search, source, in_memory, lambda p: p.root not in search.toolkit)

    def finish(self, paths_read: Sequence[str] | None) -> Manifest | None:
        """Return None if the result cannot be proven later."""
        search = self.before.search
        read = {path: _identity(path) for path in paths_read or ()}
        files = set(read.values())
        if paths_read is None or None in files or not all(map(os.path.isabs, read)):
            return None
        scan = self.before.again(lambda place: _identity(search.path(place)) in files)
        named = {header.identity for header in scan.headers.values()}
        _add_computed(scan, [path for path in read if scan.computing or read[path] not in named])
        digests = {header.identity: header.digest for header in scan.headers.values()}
        if not files.issubset(digests) or self._changed(scan):
            return None
        if any(map(hazards.is_unprovable, scan.code.values())):
            return None

        any_may = any(map(hazards.USES_CALLERS_PATH.search, scan.code.values()))
        pinned = {
            place.root
            for place, code in scan.code.items()
            if isinstance(place, Place) and (any_may or hazards.USES_OWN_PATH.search(code))
        }
        pinned.discard(ABSOLUTE)
        states = scan.states | {p: digests[header.identity] for p, header in scan.headers.items()}
        facts = sorted([*place, state] for place, state in states.items())
        in_order = [file for file in read.values() if file]
        seen = [digests[file] for file in in_order], _pattern(in_order), scan.probe_answers
        is_named = any(map(hazards.SPELLS_PATH.search, scan.code.values()))
        user = {
            "facts": [fact for fact in facts if fact[0] not in search.toolkit],
            "links": _links(scan, states),
            "pinned": [[root, search.roots[root]] for root in sorted(pinned)],
            "seen": None if is_named else hashlib.sha256(repr(seen).encode()).hexdigest(),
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
            if state != ABSENT and place not in before.states:
                try:
                    status = os.lstat(after.search.path(place))
                except OSError:
                    return True
                # A folder's times change with every file that is made in it.
                if not stat.S_ISDIR(status.st_mode) and self._is_recent(status):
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


def _pattern(files: Sequence[Hashable]) -> list[int]:
    """Number `files` so that the same ones match, in terms that survive a copy of the project."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(file, len(numbers)) for file in files]


def _links(scan: Scan, states: Mapping[Place, str]) -> list[tuple[list[Place], list[int]]]:
    """Group the spellings, each with the pattern of those that reach the same file or folder."""
    # `#pragma once` tells a copy from a link.
    equal: dict[str, list[Place]] = {}
    for place in sorted(scan.headers):
        equal.setdefault(states[place], []).append(place)
    groups = [
        (places, _pattern([scan.headers[place].identity for place in places]))
        for places in equal.values()
        if len(places) > 1
    ]
    # What was noted beside one spelling of a folder holds for another only while they agree.
    folders = {(place.folder, scan.originals[place].folder) for place in scan.headers}
    groups += [([one, other], [0, 0]) for one, other in sorted(folders) if one != other]
    return [group for group in groups if not scan.search.toolkit >= {p.root for p in group[0]}]


def _add_computed(scan: Scan, paths: Sequence[str]) -> None:
    """Note each spelling by which an ``#include MACRO`` in any includer leads to `paths`."""
    search = scan.search
    places = [place for path in paths for place in search.places(path)]
    for place in places:
        scan.add(place)
    # A macro that spells a root in full leads there wherever the project has moved.
    spelled = {
        root
        for root in {place.root for place in places} - {ABSOLUTE}
        if any(os.fsencode(search.roots[root]) in code for code in scan.code.values())
    }
    folders = {Place(0, ""), *(p.folder for p in scan.code if isinstance(p, Place))}
    for place in places:
        if place.root in spelled:
            scan.add(Place(ABSOLUTE, search.path(place)))
        for root in range(1, place.root):
            scan.look(Place(root, place.relative))
        if place.root > 0:
            for folder in folders:
                scan.look(folder.child(place.relative))


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def headers_seen(part: bytes) -> str | None:
    """Return a digest of what the preprocessor read from disk, if paths play no part in it."""
    seen: str | None = json.loads(part or b"{}").get("seen")
    return seen


def user_headers(part: bytes, search: SearchPath) -> list[str]:
    facts = json.loads(part)["facts"] if part else []
    found = (place for *place, state in facts if state not in (ABSENT, FOLDER, FILE))
    return [search.path(Place(*place)) for place in found]


def mismatch(manifest: Manifest, search: SearchPath) -> str | None:
    """Say which fact no longer holds. The user's headers are read and hashed every time."""
    return user_mismatch(manifest.user, search) or _toolkit_mismatch(manifest, search)


def user_mismatch(part: bytes, search: SearchPath, left_out: Set[int] = frozenset()) -> str | None:
    """Say which fact about the user's headers no longer holds, outside the roots `left_out`."""
    user = json.loads(part)
    for root, folder in user["pinned"]:
        if search.roots[root] != folder and root not in left_out:
            return f"a header in {folder} uses __FILE__ or assert, and has moved"
    if broken := _broken_fact(user["facts"], search, frozenset()):
        return broken
    for places, pattern in user["links"]:
        paths = [search.path(Place(*place)) for place in places]
        is_asked = left_out.isdisjoint(root for root, _ in places)
        if is_asked and _pattern([*map(_identity, paths)]) != pattern:
            return f"a link among {', '.join(paths)} changed"
    return None


def _toolkit_key(manifest: Manifest, search: SearchPath) -> tuple[object, ...]:
    return manifest.toolkit, *((index, search.roots[index]) for index in sorted(search.toolkit))


def note_fresh(manifest: Manifest, search: SearchPath) -> None:
    """Count the toolkit's headers as examined, since a worker has just read them."""
    _toolkit_verdicts[_toolkit_key(manifest, search)] = None


def _toolkit_mismatch(manifest: Manifest, search: SearchPath) -> str | None:
    """Say which fact about the toolkit's headers no longer holds. A process looks only once."""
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
            if (found := includes.state_of(path)) != expected:
                return f"header {name} is gone" if found == ABSENT else f"header {path} is new"
            continue
        with suppress(OSError):
            if stamps and f"{expected[:8]}:{_stamp(os.stat(path))}" in stamps:
                continue
        header = includes.read_header(path)
        if header is None or header.problem or header.digest != expected:
            return f"header {name} changed" if header else f"header {name} is gone"
    return None
