"""The worker's side of compiling a source: NVRTC, the header manifest and the prototypes."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ..binaries import text
from ..cache.includes import Scan, SearchPath
from ..cache.manifest import Manifest, Recorder
from ..toolchain.libraries import Library
from ..tools import nvrtc
from ..tools.result import Result
from . import probe
from .request import Input

# NVRTC writes the folder of the main file into LTO-IR, and searches it for quoted includes. So
# the main file is a stub in a folder that does not exist, and it includes the real text.
_NOWHERE = "/numba_lto"
_NVRTC_INTERNAL = re.compile(r"__nv_\w+(\.h)?")


class Outcome(NamedTuple):
    result: Result
    manifest: Manifest | None
    prototypes: dict[str, tuple[str, list[int]]]
    asked: list[str]

    @property
    def failed(self) -> bool:
        return self.result.failed


@dataclass(frozen=True)
class SourceJob:
    library: Library
    source: Input
    search: SearchPath
    flags: tuple[str, ...]
    keeps_path: bool
    """Whether the code refers to the file by its real path, as line tables must."""
    names: tuple[str, ...]
    """Functions to ask about, beside those that the text seems to define."""

    def __call__(self) -> Outcome:
        source = self.source
        includes = b"".join(
            b'#include "%b"\n' % os.fsencode(n) for n in source.options.pre_includes
        )
        recorder = Recorder(self.search, includes + source.data, dict(source.options.headers))
        names = [] if source.builtin else [*self.names, *probe.likely_functions(source.data)]
        names = [name for name in dict.fromkeys(names) if probe.is_askable(name)]
        result, headers_read = self._compile(includes, recorder.before, names)
        prototypes = probe.answers(result.log, names)
        if result.failed and probe.caused_errors(result.log):
            result, headers_read = self._compile(includes, recorder.before, [])
        log = probe.without_question(result.log).replace(f'"{_NOWHERE}/', '"')
        usable = not result.failed and headers_read is not None
        manifest = recorder.finish(headers_read or ()) if usable else None
        return Outcome(result._replace(log=log), manifest, prototypes, names)

    def _compile(
        self, includes: bytes, scan: Scan, names: Sequence[str]
    ) -> tuple[Result, list[str] | None]:
        source = self.source
        base_name = re.sub(r'["\\/\n]', "_", os.path.basename(source.name))
        folder = self.search.roots[0] or f"{_NOWHERE}/source"
        path = f"{folder}/{base_name}"
        shown = (source.label if self.keeps_path else source.name).replace("\\", "\\\\")
        line = os.fsencode('#line 1 "{}"\n'.format(shown.replace('"', '\\"')))
        body = includes + line + source.data + probe.question(names)

        headers = {}
        replaced = dict(_re_encoded(scan))
        for spelling, (real_path, data) in {
            **replaced,
            **{n: (f"{_NOWHERE}/headers/{n}", data) for n, data in source.options.headers},
        }.items():
            # Under a relative name, its own includes would search the current directory.
            headers[spelling] = _include(real_path)
            headers[real_path] = data
        if self.keeps_path:
            main_name, main = path, body
        else:
            main_name, main = f"{_NOWHERE}/{base_name}", _include(path)
            headers[path] = body
        flags = [*self.flags, *(f"-I{root}" for root in self.search.roots[1:])]
        if "cuda.h" in scan.spellings:  # habitually included, and full of host declarations
            flags.append("-default-device")
        with _header_list() as (listing_flags, listed):
            result = nvrtc.compile_source(
                self.library, main, main_name, headers, flags + listing_flags
            )
        if not listed:  # NVRTC always lists its own built-in header
            return result, None
        on_disk = [n for n in listed if n not in headers and not _NVRTC_INTERNAL.fullmatch(n)]
        return result, on_disk + [real for real, _ in replaced.values() if real in listed]


def _include(path: str) -> bytes:
    return b'#include "%b"\n' % os.fsencode(path)


def _re_encoded(scan: Scan) -> Iterator[tuple[str, tuple[str, bytes]]]:
    """Headers with a byte order mark or in UTF-16, which NVRTC cannot read from disk."""
    for spelling, places in scan.spellings.items():
        place = min(places)
        header = scan.headers.get(place)
        if header and text.is_marked_or_wide(header.data):
            paths = {os.path.realpath(scan.search.path(other)) for other in places}
            if len(paths) == 1:
                real_path = os.path.normpath(scan.search.path(place))
                yield spelling, (real_path, text.to_utf8(header.data))


@contextmanager
def _header_list() -> Iterator[tuple[list[str], list[str]]]:
    """Yield the flags that make NVRTC list its headers, and the list, which fills on exit."""
    listed: list[str] = []
    if os.path.isdir("/proc/self/fd") and hasattr(os, "memfd_create"):  # works on a full disk
        descriptor = os.memfd_create("headers")
        path, is_temporary = f"/proc/self/fd/{descriptor}", False
    else:
        (descriptor, path), is_temporary = tempfile.mkstemp(), True
    try:
        # Undocumented, but the only way that works in every release: -M and -H are rejected.
        yield ["-Xcudafe=-H", f"-Xcudafe=--error_output={path}"], listed
        with open(path, "rb") as file:
            listed += [os.fsdecode(line.lstrip(b" ")) for line in file.read().splitlines() if line]
    finally:
        os.close(descriptor)
        if is_temporary:
            os.unlink(path)
