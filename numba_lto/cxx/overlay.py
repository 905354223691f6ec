"""Copies in memory of the headers that NVRTC would misread from disk.

NVRTC finds a header in memory only by the exact name in the directive, and then for every
includer alike. So a copy is named by its full path, and the directives that lead to it are changed
to spell that path, which makes their files copies too. A name that comes out of a macro cannot be
changed. It leads to an alias, which includes the file, or is an error if it could be several.
"""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence

from ..binaries import text
from .includes import SOURCE, Directive, HeaderFile, Includer, Place, Scan, read_header
from .lexing import COMMENT, LITERAL

NOWHERE = "/numba_lto"
"""A folder that does not exist."""

_GAP = r"(?:[ \t\f\v]|\\\n|/\*(?:[^*]|\*(?!/))*+\*/)*+"
_DIRECTIVE = re.compile(
    rf"(?P<start>(?:(?:#|%:){_GAP}|__has_)include)(?P<next>_next)?(?P<gap>{_GAP}(?:\({_GAP})?)"
    rf'(?P<opener>[<"])(?P<name>[^>"\n]+)[>"]|{LITERAL}|{COMMENT}'.encode(),
    re.DOTALL,
)


def include(path: str) -> bytes:
    return b"#include %b\n" % _spelled(path)


def line(name: str) -> bytes:
    return b'#line 1 "%b"\n' % os.fsencode(name.replace("\\", "\\\\").replace('"', '\\"'))


def _spelled(path: str) -> bytes:
    return (b"<%b>" if '"' in path else b'"%b"') % os.fsencode(path)


def redirected(data: bytes, paths: Mapping[Directive, str]) -> bytes:
    """Make these directives spell those paths. Every line keeps its number."""

    def redirect(match: re.Match[bytes]) -> bytes:
        start, suffix, gap, opener, name = match.group("start", "next", "gap", "opener", "name")
        path = paths.get(Directive.parse(suffix, opener, name)) if start else None
        return start + gap + _spelled(path) if path else match[0]

    return _DIRECTIVE.sub(redirect, data) if paths else data


def _is_misread(header: HeaderFile | None) -> bool:
    if header is None or header.problem:
        return header is not None
    # NVRTC takes Windows line ends, but keeps them in a raw string.
    understood = header.data if b'R"' in header.data else header.data.replace(b"\r\n", b"\n")
    return understood != text.to_utf8(header.data)


class Overlay:
    """Makes the copies for one scan. `names` are those that macros made in earlier compiles."""

    def __init__(self, scan: Scan, names: Collection[str] = ()) -> None:
        self.scan = scan
        self._names = set(names)
        self._choices: dict[str, set[Place]] = {}
        """The files that each name from a macro can lead to."""
        self._follow_macros()
        self._copied: set[Includer] = {p for p, h in scan.headers.items() if _is_misread(h)}
        self._aliased: set[str] = set()
        while self._copied and self._spread():
            pass

    def copies(self) -> dict[str, bytes]:
        """Return the copies by their paths."""
        return {
            self.scan.search.path(place): include(f"{NOWHERE}/refused")
            if header.problem
            else self.adapt(place, text.to_utf8(header.data))
            for place, header in self.scan.headers.items()
            if self._is_copied(place)
        }

    def aliases(self) -> dict[str, bytes]:
        """Return the headers that stand under the names that macros make."""
        return {name: self._alias(name) for name in sorted(self._aliased)}

    def adapt(self, includer: Includer, data: bytes) -> bytes:
        """Make the directives in `data` lead to the copies."""
        includer = self.scan.originals.get(includer, includer)
        if includer not in self._copied:
            return data
        # A copy was not found through the search path, so it has no next folder.
        paths = {
            found: self.scan.search.path(place) if place else f"{NOWHERE}/headers/{found.name}"
            for found, place in self.scan.targets[includer].items()
            if found.is_next or self._must_change(found, place)
        }
        return redirected(data, paths)

    def unforeseen_names(self, paths_read: Sequence[str]) -> set[str]:
        """Return the names under which a header may have been misread from disk all the same."""
        scan, search = self.scan, self.scan.search
        known = {search.path(place): header for place, header in scan.headers.items()}
        own = [
            path
            for path in dict.fromkeys(paths_read)
            if (scan.computing or path not in known)
            and search.toolkit.isdisjoint(place.root for place in search.places(path))
        ]
        if not any(_is_misread(known.get(path) or read_header(path)) for path in own):
            return set()
        folders = {search.path(p.folder).rstrip("/") for p in scan.computing if type(p) is Place}
        folders |= {*filter(None, search.roots), *map(os.path.dirname, own)}
        return {
            name
            for path in own
            for name in (path, *(path.removeprefix(f"{folder}/") for folder in folders))
        } - self._names

    def _follow_macros(self) -> None:
        scan = self.scan
        known = -1
        while known != (known := len(scan.headers)):
            guesses = set(scan.names_in_macros())
            for name in (self._names | {guess.name for guess in guesses}) - set(scan.in_memory):
                is_quoted = (
                    Directive(name, True) in guesses or Directive(name, False) not in guesses
                )
                found = [
                    scan.find(each, Directive(name, is_quoted)) for each in list(scan.computing)
                ]
                # The toolkit's headers are not scanned, and may include this name too.
                found.append(scan.find(SOURCE, Directive(name, False)))
                self._choices[name] = {place for place in found if place}

    def _spread(self) -> bool:
        """Add the includers of what is copied so far, and return whether there were any."""
        size = len(self._copied) + len(self._aliased)
        for name, choices in self._choices.items():
            if not os.path.isabs(name) and any(map(self._is_copied, choices)):
                self._aliased.add(name)
        for includer, targets in self.scan.targets.items():
            if any(self._must_change(*item) for item in targets.items()):
                self._copied.add(includer)
        return len(self._copied) + len(self._aliased) > size

    def _is_copied(self, place: Place | None) -> bool:
        return place is not None and self.scan.originals.get(place) in self._copied

    def _must_change(self, directive: Directive, target: Place | None) -> bool:
        return directive.name in self._aliased or self._is_copied(target)

    def _alias(self, name: str) -> bytes:
        search = self.scan.search
        paths = sorted(map(search.path, self._choices[name]))
        if len({os.path.realpath(path) for path in paths}) == 1:
            return include(paths[0])
        misread = [search.path(p) for p, header in self.scan.headers.items() if _is_misread(header)]
        message = (
            f"A macro includes {name}, which could be {' or '.join(paths)}. Save "
            f"{' and '.join(misread)} as UTF-8, with no byte order mark and with Unix line ends."
        )
        return b"#error %b\n" % json.dumps(message, ensure_ascii=False).encode(errors="replace")
