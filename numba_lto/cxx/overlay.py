"""Copies in memory of the headers that NVRTC would misread from disk.

NVRTC finds a header in memory only by the exact name in the directive, and then for every
includer alike. So a copy is named by its full path, and the directives that lead to it are changed
to spell that path, which makes their files copies too. A name that comes out of a macro cannot be
changed. It leads to a switch, which picks the file by the includer that is being read.
"""

import os
import re
from collections.abc import Collection, Iterable, Sequence

from ..binaries import text
from . import hazards
from .includes import SOURCE, Directive, Header, Includer, Place, Scan, folder_of, read_header

NOWHERE = "/numba_lto"
"""A folder that does not exist."""

_GAP = rb"(?:[ \t\f\v]|\\\n|/\*(?:[^*]|\*(?!/))*+\*/)*+"
DIRECTIVE = re.compile(
    rb"(?P<start>(?:(?:#|%:)GAP|__has_)include)(?P<next>_next)?(?P<gap>GAP(?:\(GAP)?)"
    rb'(?P<opener>[<"])(?P<name>[^>"\n]+)[>"]|'.replace(b"GAP", _GAP)
    + hazards.LITERAL
    + b"|"
    + hazards.COMMENT,
    re.DOTALL,
)
# The includers that are being read, as a stack of macros. NVRTC has no `#pragma push_macro`.
_STACK = [f"__nl_includer{depth}" for depth in range(32)]
_PUSH = "".join(f"#elif !{level}\n#define {level} {{0}}\n" for level in _STACK)
_POP = "".join(f"#elif {level}\n#undef {level}\n" for level in reversed(_STACK))
_TOP = "".join(f"{level} ? {level} : " for level in reversed(_STACK)) + "0"


def _on_stack(number: int, data: bytes) -> bytes:
    too_deep = "#else\n#error includes through macros are nested too deeply\n"
    push = f"#if 0\n{_PUSH.format(number)}{too_deep}#endif\n#line 1\n"
    return push.encode() + data + f"\n\n#if 0\n{_POP}#endif\n".encode()


def include(path: str) -> bytes:
    return b"#include %b\n" % spelled(path)


def spelled(path: str) -> bytes:
    return (b"<%b>" if '"' in path else b'"%b"') % os.fsencode(path)


def _is_misread(header: Header | None) -> bool:
    if header is None or header.problem:
        return header is not None
    # NVRTC takes Windows line ends, but keeps them in a raw string.
    understood = header.data if b'R"' in header.data else header.data.replace(b"\r\n", b"\n")
    return understood != text.to_utf8(header.data)


class Overlay:
    """The copies for one scan. `names` are those that earlier compiles showed macros to make."""

    def __init__(self, scan: Scan, names: Collection[str] = ()) -> None:
        self.scan = scan
        self._names = set(names)
        self._choices: dict[str, dict[Includer | None, Place | None]] = {}
        self._follow_macros()
        self._copied: set[Includer] = {p for p, h in scan.headers.items() if _is_misread(h)}
        self._switched: set[str] = set()
        while self._copied and self._spread():
            pass
        self._numbers: dict[Includer, int] = {SOURCE: 0}  # an empty stack
        self._numbers |= {
            includer: number
            for number, includer in enumerate(sorted(scan.computing - {SOURCE}, key=repr), 1)
        }

    def copies(self) -> dict[str, bytes]:
        """By their paths."""
        return {
            self.scan.search.path(place): include(f"{NOWHERE}/refused")
            if header.problem
            else self.adapt(place, text.to_utf8(header.data))
            for place, header in self.scan.headers.items()
            if self._is_copied(place)
        }

    def switches(self) -> dict[str, bytes]:
        """By the names that macros make."""
        return {name: b"".join(self._switch(name)) for name in sorted(self._switched)}

    def adapt(self, includer: Includer, data: bytes) -> bytes:
        """Make the directives in `data` lead to the copies. Every line keeps its number."""
        includer = self.scan.originals.get(includer, includer)
        if includer not in self._copied:
            return data
        targets = self.scan.targets[includer]

        def redirect(match: re.Match[bytes]) -> bytes:
            if match["start"]:
                found = Directive.parse(match["next"], match["opener"], match["name"])
                # A copy was not found through the search path, so it has no next folder.
                if found in targets and (found.is_next or self._must_change(found, targets[found])):
                    path = self._path(targets[found], found.name)
                    return match["start"] + match["gap"] + spelled(path)
            return match[0]

        data = DIRECTIVE.sub(redirect, data)
        number = self._numbers.get(includer) if self._switched else None
        return _on_stack(number, data) if number else data

    def refusal(self, paths_read: Collection[str]) -> str | None:
        """Say which of the headers that were read cannot be one."""
        for place, header in self.scan.headers.items():
            if header.problem and (path := self.scan.search.path(place)) in paths_read:
                return f"{path}, which {header.problem}"
        return None

    def unforeseen_names(self, paths_read: Sequence[str]) -> set[str]:
        """The names under which a header may have been misread from disk all the same."""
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
        folders = {
            search.path(folder_of(p)).rstrip("/") for p in scan.computing if type(p) is Place
        }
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
                self._choices[name] = {
                    includer: scan.find(includer, Directive(name, is_quoted))
                    for includer in list(scan.computing)
                }
                self._choices[name][None] = scan.find(SOURCE, Directive(name, False))

    def _spread(self) -> bool:
        """Add the includers of what is copied so far, and return whether there were any."""
        size = len(self._copied) + len(self._switched)
        for name, choices in self._choices.items():
            if not os.path.isabs(name) and any(map(self._is_copied, choices.values())):
                self._switched.add(name)
                self._copied |= self.scan.computing
        for includer, targets in self.scan.targets.items():
            if any(self._must_change(*item) for item in targets.items()):
                self._copied.add(includer)
        return len(self._copied) + len(self._switched) > size

    def _is_copied(self, place: Place | None) -> bool:
        return place is not None and self.scan.originals.get(place) in self._copied

    def _must_change(self, directive: Directive, target: Place | None) -> bool:
        return directive.name in self._switched or self._is_copied(target)

    def _path(self, place: Place | None, name: str) -> str:
        return self.scan.search.path(place) if place else f"{NOWHERE}/headers/{name}"

    def _switch(self, name: str) -> Iterable[bytes]:
        yield b"#if 0\n"
        for includer, place in self._choices[name].items():
            if includer is None:
                yield b"#else\n"
            else:
                yield f"#elif ({_TOP}) == {self._numbers[includer]}\n".encode()
            yield include(self._path(place, name))
        yield b"#endif\n"
