"""The worker's side of compiling a source: NVRTC, the header manifest and the prototypes."""

import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from ..binaries import text
from ..cache.includes import Scan, SearchPath
from ..cache.manifest import Manifest, Recorder
from ..toolchain import libraries
from ..toolchain.libraries import Library
from ..tools import nvrtc
from ..tools.result import Result
from . import precompiled, probe
from .precompiled import PrecompiledHeader
from .request import Input

# NVRTC writes the folder of the main file into LTO-IR, and searches it for quoted includes. So
# the main file is a stub in a folder that does not exist, and it includes the real text.
_NOWHERE = "/numba_lto"
_NVRTC_INTERNAL = re.compile(r"__nv_\w+(\.h)?")
# Honoured after the compile, since the prototypes arrive as warnings.
_NO_WARNINGS = {"-w", "--disable-warnings"}


class Outcome(NamedTuple):
    result: Result
    manifest: Manifest | None
    prototypes: dict[str, tuple[str, list[int]]]
    asked: list[str]
    seconds: float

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
    precompile_as: str | None = None
    """If set, the leading includes are kept precompiled in the worker under this name."""

    def __call__(self) -> Outcome:
        if self.precompile_as is None:
            return self._attempt(None)
        if header := precompiled.existing(self.precompile_as):
            outcome = self._attempt(header)
            # Equal manifests prove that the headers are as they were when it was made.
            if outcome.manifest and header.manifest and outcome.manifest[:2] == header.manifest[:2]:
                return outcome
            if outcome.failed and (outcome := self._attempt(None)).failed:
                return outcome
        libraries.load(self.library)
        with suppress(OSError), precompiled.making(self.precompile_as) as header:
            outcome = self._attempt(header)
            header.manifest = outcome.manifest
            if not outcome.failed:
                return outcome
        return self._attempt(None)  # a full disk must not fail the compile

    def _attempt(self, header: PrecompiledHeader | None) -> Outcome:
        started = time.perf_counter()
        source = self.source
        includes = b"".join(map(_include, source.options.pre_includes))
        # A -D option can hold whatever a #define can.
        defines = b"".join(map(_as_define, source.options.flags))
        scanned = defines + includes + source.data
        recorder = Recorder(self.search, scanned, dict(source.options.headers))
        names = [] if source.builtin else [*self.names, *probe.likely_functions(source.data)]
        names = [name for name in dict.fromkeys(names) if probe.is_askable(name)]
        result, headers_read = self._compile(includes, recorder.before, names, header)
        prototypes = probe.answers(result.log, names)
        if result.failed and probe.caused_errors(result.log):
            result, headers_read = self._compile(includes, recorder.before, [], header)
        log = probe.without_question(precompiled.without_notice(result.log))
        if not result.failed and not _NO_WARNINGS.isdisjoint(self.flags):
            log = ""
        manifest = None
        if not result.failed and headers_read is not None:
            if header:
                header.note_log(result.log)
                headers_read = header.headers_read = [*{*headers_read, *header.headers_read}]
            manifest = recorder.finish(headers_read)
        result = result._replace(log=log.replace(f'"{_NOWHERE}/', '"'))
        return Outcome(result, manifest, prototypes, names, time.perf_counter() - started)

    def _compile(
        self, includes: bytes, scan: Scan, names: Sequence[str], header: PrecompiledHeader | None
    ) -> tuple[Result, list[str] | None]:
        source = self.source
        base_name = re.sub(r'["\\/\n]', "_", os.path.basename(source.name))
        folder = self.search.roots[0] or f"{_NOWHERE}/source"
        path = f"{folder}/{base_name}"
        shown = (source.label if self.keeps_path else source.name).replace("\\", "\\\\")
        line = b'#line %%d "%b"\n' % os.fsencode(shown.replace('"', '\\"').replace("%", "%%"))
        body = includes + line % 1 + source.data + probe.question(names)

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
        flags = [flag for flag in self.flags if flag not in _NO_WARNINGS]
        flags += [f"-I{root}" for root in self.search.roots[1:]]
        if header:
            head = precompiled.head_of(source.data)
            headers[f"{path}.head"] = includes + line % 1 + head
            rest = source.data[len(head) :] + probe.question(names)
            headers[path] = line % (head.count(b"\n") + 1) + rest
            main = _include(f"{path}.head") + b"#pragma nv_hdrstop\n" + main
            flags.append(header.flag)
        if "cuda.h" in scan.spellings:  # habitually included, and full of host declarations
            flags.append("-default-device")
        with _header_list() as (listing_flags, listed):
            result = nvrtc.compile_source(
                self.library, main, main_name, headers, flags + listing_flags
            )
        if not listed:  # NVRTC always lists something, so this release cannot
            return result, None
        on_disk = [n for n in listed if n not in headers and not _NVRTC_INTERNAL.fullmatch(n)]
        return result, on_disk + [real for real, _ in replaced.values() if real in listed]


def _include(path: str) -> bytes:
    return b'#include "%b"\n' % os.fsencode(path)


def _as_define(flag: str) -> bytes:
    macro = re.sub(r"^(-D|--define-macro=?)\s*", "", flag).replace("=", " ", 1)
    return b"#define %b\n" % os.fsencode(macro)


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
