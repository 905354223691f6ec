"""Follow the ``#include`` lines of a source, noting every place that the search looks in.

NVRTC reports the headers that it read, but not the places where it found nothing. A new file in
one of those would change the result. Conditions are not evaluated, so this notes too much.
"""

import os
import re
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..binaries import text
from . import hazards

ABSENT, FOLDER, FILE = "absent", "folder", "file"
ABSOLUTE = -1

_DIRECTIVE = re.compile(rb'#[ \t]*(?:include|embed)(_next)?[ \t]*([<"])([^>"\n]+)[>"]')
_PROBE = re.compile(rb'(?:has_include|HAS_INCLUDE|has_embed)(_next)?\s*\(\s*([<"])([^>"\n]+)[>"]')
_COMPUTED = re.compile(rb'#[ \t]*include(?:_next)?\b(?![ \t]*[<"])')


class Place(NamedTuple):
    """A path in terms that survive a move of the project."""

    root: int
    relative: str


@dataclass(frozen=True)
class SearchPath:
    roots: tuple[str, ...]
    """The source's own folder, or "" if it has none, and then the include folders."""
    toolkit: frozenset[int]
    """The roots that belong to installed packages."""

    def path(self, place: Place) -> str:
        if place.root == ABSOLUTE:
            return place.relative
        root = self.roots[place.root]
        return f"{root}/{place.relative}" if root else ""


class Header(NamedTuple):
    data: bytes
    status: os.stat_result


def state_of(path: str) -> str:
    try:
        return FOLDER if stat.S_ISDIR(os.stat(path).st_mode) else FILE
    except (OSError, ValueError):
        return ABSENT


def read_header(path: str) -> Header | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb", buffering=0) as file:
            return Header(file.readall(), os.fstat(file.fileno()))
    except OSError:
        return None


class Scan:
    def __init__(
        self,
        search: SearchPath,
        source: bytes,
        in_memory: Mapping[str, bytes],
        should_follow: Callable[[Place], bool],
    ) -> None:
        self.search = search
        self.states: dict[Place, str] = {}
        self.headers: dict[Place, Header] = {}
        self.identities: set[tuple[int, int]] = set()
        self.spellings: dict[str, set[Place]] = {}
        self.has_computed_include = False
        self._in_memory = in_memory
        self._should_follow = should_follow
        self._expanded: set[tuple[int, str, str]] = set()
        self._real_folders: dict[str, str] = {}
        self._pending: list[tuple[bytes, Place | None]] = [(source, Place(0, ""))]
        self._pending += [(data, None) for data in in_memory.values()]
        self._finish()

    def add(self, place: Place) -> None:
        """Follow a header that no literal directive names."""
        self._follow(place)
        self._finish()

    def look(self, place: Place) -> bool:
        """Note what is at `place`. A missing folder stands for all that could be in it."""
        if place not in self.states:
            folder = place.relative.rpartition("/")[0]
            if folder:
                self.look(Place(place.root, folder))
                if self.states.get(Place(place.root, folder)) != FOLDER:
                    return False
            self.states[place] = state_of(self.search.path(place))
        return self.states[place] == FILE

    def _finish(self) -> None:
        while self._pending:
            data, folder = self._pending.pop()
            if folder is None or folder.root not in self.search.toolkit:
                data = text.to_utf8(data).replace(b"\\\n", b"")
                if b"/*" in data:  # a comment can stand inside a directive
                    data += b"\n" + hazards.code_of(data)
                self.has_computed_include |= _COMPUTED.search(data) is not None
            for is_next, opener, name in _DIRECTIVE.findall(data) + _PROBE.findall(data):
                self._resolve(os.fsdecode(name), folder if opener == b'"' else None, bool(is_next))

    def _resolve(self, name: str, folder: Place | None, look_everywhere: bool) -> None:
        if name in self._in_memory:
            return
        if os.path.isabs(name):
            places = [Place(ABSOLUTE, name)]
        else:
            places = [Place(root, name) for root in range(1, len(self.search.roots))]
            if folder:
                places.insert(0, beside(folder, name))
        for place in places:
            if self.look(place):
                self.spellings.setdefault(name, set()).add(place)
                if place not in self.headers and self._should_follow(place):
                    self._follow(place)
                if not look_everywhere:
                    return

    def _follow(self, place: Place) -> None:
        path = self.search.path(place)
        if header := read_header(path):
            self.headers[place] = header
            self.identities.add((header.status.st_dev, header.status.st_ino))
            # ".." gives one file endless spellings, and one look at its directives is enough.
            folder, name = os.path.split(path)
            if folder not in self._real_folders:
                self._real_folders[folder] = os.path.realpath(folder)
            identity = (place.root, self._real_folders[folder], name)
            if identity not in self._expanded:
                self._expanded.add(identity)
                self._pending.append((header.data, folder_of(place)))


def folder_of(place: Place) -> Place:
    return Place(place.root, os.path.dirname(place.relative))


def beside(folder: Place, name: str) -> Place:
    return Place(folder.root, f"{folder.relative}/{name}" if folder.relative else name)
