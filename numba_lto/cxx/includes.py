"""Follow the ``#include`` lines of a source, noting every place that the search looks in.

NVRTC reports the headers that it read, but not the places where it found nothing. A new file in
one of those would change the result. Conditions are not evaluated, so this notes too much.
"""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..binaries import text
from ..binaries.model import SIZE_LIMIT
from . import hazards

ABSENT, FOLDER, FILE = "absent", "folder", "file"
ABSOLUTE = -1
SOURCE = ""

_NAME = rb'([<"])([^>"\n]+)[>"]'
_INCLUDE = re.compile(rb"include(_next)?[ \t\f\v]*" + _NAME)
_PROBE = re.compile(rb"(?:has_include|HAS_INCLUDE)(_next)?\s*\(\s*" + _NAME)
_COMPUTED = re.compile(rb'(?:#|%:)[ \t\f\v]*include(?:_next)?\b(?![ \t\f\v]*[<"])')
_MACRO_LINE = re.compile(rb'#[ \t]*(?:define|include(?![ \t]*[<"]))[^\n]*')
_NAME_IN_MACRO = re.compile(rb'([<"])([^<>"\n]{1,255})[>"]|(?<![\w./-])([\w./-]{1,255}\.[chi]\w*)')
_CHUNK = 1 << 20


class Place(NamedTuple):
    """Names a path in terms that survive a move of the project."""

    root: int
    relative: str

    @property
    def folder(self) -> "Place":
        return Place(self.root, os.path.dirname(self.relative))

    def child(self, name: str) -> "Place":
        return Place(self.root, f"{self.relative}/{name}" if self.relative else name)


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

    def places(self, path: str) -> list[Place]:
        """List each way to write `path` from a root."""
        return [
            Place(index, path[len(root) + 1 :])
            for index, root in enumerate(self.roots)
            if root and path.startswith((f"{root}/", f"{root}\\"))
        ] or [Place(ABSOLUTE, path)]


Includer = Place | str
"""A header on disk, the name of one in memory, or `SOURCE`."""


class Directive(NamedTuple):
    name: str
    is_quoted: bool
    is_next: bool = False

    @classmethod
    def parse(cls, suffix: bytes | None, opener: bytes, name: bytes) -> "Directive":
        return cls(os.fsdecode(name), opener == b'"', bool(suffix))


class HeaderFile(NamedTuple):
    data: bytes
    status: os.stat_result
    problem: str | None = None
    """Why it cannot be a header, in which case it was not read."""

    @property
    def identity(self) -> tuple[int, int]:
        return self.status.st_dev, self.status.st_ino

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def state_of(path: str) -> str:
    try:
        return FOLDER if stat.S_ISDIR(os.stat(path).st_mode) else FILE
    except (OSError, ValueError):
        return ABSENT


def read_header(path: str) -> HeaderFile | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb", buffering=0) as file:
            if (status := os.fstat(file.fileno())).st_size > SIZE_LIMIT:
                return HeaderFile(b"", status, "is larger than 2 GiB. Split it")
            chunks: list[bytes] = []
            while chunk := file.read(min(status.st_size + 1, _CHUNK)):
                chunks.append(chunk)
                # A large file that is not text is given up early.
                if b"\0" in (text.decoded(chunks[0]) if text.is_utf16(chunks[0]) else chunk):
                    break
            data = b"".join(chunks)
            if problem := text.problem(data):
                return HeaderFile(b"", status, problem)
            return HeaderFile(data, os.fstat(file.fileno()))
    except OSError:
        return None


class Scan:
    """Finds all that a source's includes can reach, through the headers that it should follow."""

    def __init__(
        self,
        search: SearchPath,
        source: bytes,
        in_memory: Mapping[str, bytes],
        should_follow: Callable[[Place], bool],
        stripped: dict[bytes, bytes] | None = None,
    ) -> None:
        self.search = search
        self.in_memory = in_memory
        self.states: dict[Place, str] = {}
        self.headers: dict[Place, HeaderFile] = {}
        self.targets: dict[Includer, dict[Directive, Place | None]] = {}
        self.probe_answers: list[bool] = []
        self.originals: dict[Includer, Place] = {}
        """For each header, the spelling under which its directives were followed."""
        self.computing: set[Includer] = set()
        """Those with an ``#include MACRO``."""
        self.code: dict[Includer, bytes] = {}
        """The user's own texts, without comments."""
        self._source, self._stripped = source, stripped or {}
        self._should_follow = should_follow
        self._expanded: dict[tuple[int, str, str], Place] = {}
        self._real_folders: dict[str, str] = {}
        self._pending: list[tuple[Includer, bytes]] = [(SOURCE, source), *in_memory.items()]
        self._finish()

    def again(self, should_follow: Callable[[Place], bool]) -> "Scan":
        return Scan(self.search, self._source, self.in_memory, should_follow, self._stripped)

    def add(self, place: Place) -> None:
        """Follow a header that no literal directive names."""
        if place not in self.headers and self.look(place):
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

    def find(self, includer: Includer, directive: Directive) -> Place | None:
        """Return where `directive` would lead if `includer` had it."""
        found = self._resolve(includer, directive)
        self._finish()
        return found

    def reaches(self, name: str) -> bool:
        return any(
            directive.name == name and place
            for targets in self.targets.values()
            for directive, place in targets.items()
        )

    def names_in_macros(self) -> Iterable[Directive]:
        """Yield what an ``#include MACRO`` is likely to stand for."""
        if not self.computing:
            return
        for code in self.code.values():
            lines = b"\n".join(_MACRO_LINE.findall(code))
            for opener, name, bare_name in _NAME_IN_MACRO.findall(lines):
                yield Directive.parse(None, opener or b'"', name or bare_name)

    def _finish(self) -> None:
        while self._pending:
            includer, code = self._pending.pop()
            if isinstance(includer, str) or includer.root not in self.search.toolkit:
                if code not in self._stripped:
                    self._stripped[code] = hazards.code_of(text.to_utf8(code))
                code = self.code[includer] = self._stripped[code]
                if _COMPUTED.search(code):
                    self.computing.add(includer)
            targets = self.targets.setdefault(includer, {})
            probes = [Directive.parse(*match) for match in _PROBE.findall(code)]
            for directive in [Directive.parse(*match) for match in _INCLUDE.findall(code)] + probes:
                if directive.name not in self.in_memory:
                    targets[directive] = self._resolve(includer, directive)
            self.probe_answers += [targets.get(directive) is not None for directive in probes]

    def _resolve(self, includer: Includer, directive: Directive) -> Place | None:
        name = directive.name
        folder = Place(0, "") if isinstance(includer, str) else includer.folder
        if os.path.isabs(name):
            places = [Place(ABSOLUTE, name)]
        else:
            places = [Place(root, name) for root in range(1, len(self.search.roots))]
            if directive.is_quoted and includer not in self.in_memory:
                places.insert(0, folder.child(name))
        for place in filter(self.look, places):
            if place not in self.headers and self._should_follow(place):
                self._follow(place)
            if not directive.is_next:
                return place
        later = (place for place in places if place.root > folder.root)
        return next(filter(self.look, later), None)

    def _follow(self, place: Place) -> None:
        path = self.search.path(place)
        if header := read_header(path):
            self.headers[place] = header
            # ".." gives one file endless spellings, and one look at its directives is enough.
            folder, name = os.path.split(path)
            if folder not in self._real_folders:
                self._real_folders[folder] = os.path.realpath(folder)
            first = self._expanded.setdefault((place.root, self._real_folders[folder], name), place)
            self.originals[place] = first
            if first == place:
                self._pending.append((place, header.data))
