"""The worker's side of compiling a source: its code, header manifest and prototypes."""

import abc
import os
import re
import tempfile
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ..binaries import text
from ..cxx import probe
from ..cxx.includes import SOURCE, Scan, SearchPath
from ..cxx.manifest import Manifest, Recorder
from ..cxx.overlay import NOWHERE, Overlay, include, line
from ..errors import InputError
from ..toolkit import nvrtc
from ..toolkit.libraries import Library
from ..toolkit.result import Result
from .request import Input

NVRTC_INTERNAL = re.compile(r"__nv_\w+(\.h)?")


class Outcome(NamedTuple):
    result: Result
    manifest: Manifest | None
    prototypes: dict[str, list[int]]

    @property
    def failed(self) -> bool:
        return self.result.failed


@dataclass(frozen=True)
class SourceJob(abc.ABC):
    source: Input
    search: SearchPath
    flags: tuple[str, ...]
    keeps_path: bool
    """Whether the code refers to the file by its real path, as line tables must."""
    names: tuple[str, ...] | None
    """Functions to ask about, beside those that the text seems to define. None asks nothing."""

    def __call__(self) -> Outcome:
        names = [] if self.names is None else probe.names_to_ask(self.names, self.source.data)
        result, manifest = self._compile(probe.question(names))
        prototypes = probe.answers(result.log, names)
        if result.failed and probe.caused_errors(result.log):
            result, manifest = self._compile(b"")
        log = probe.without_question(result.log)
        return Outcome(result._replace(log=log), manifest, prototypes)

    @abc.abstractmethod
    def _compile(self, question: bytes) -> tuple[Result, Manifest | None]: ...

    @property
    def _pre_includes(self) -> bytes:
        return b"".join(map(include, self.source.options.pre_includes))

    @property
    def _first_line(self) -> bytes:
        return line(self.source.label if self.keeps_path else self.source.name)

    def _recorder(self, flags: Iterable[str], start: bytes = b"") -> Recorder:
        # A -D option can hold whatever a #define can.
        macros = (re.sub(r"^(-D|--define-macro=?)\s*", "", flag) for flag in flags)
        defines = os.fsencode("".join(f"#define {m.replace('=', ' ', 1)}\n" for m in macros))
        scanned = start + defines + self._pre_includes + self.source.data
        return Recorder(self.search, scanned, dict(self.source.options.headers))

    def _refuse_headers(self, scan: Scan, read: Container[str] | None, *, utf16: str = "") -> None:
        """Raise `InputError` if a file that was read, or may have been, cannot be a header."""
        for place, header in scan.headers.items():
            problem = header.problem or (utf16 if text.is_utf16(header.data) else "")
            if problem and (read is None or self.search.path(place) in read):
                path = self.search.path(place)
                raise InputError(f"{self.source.label} includes {path}, which {problem}.")


@dataclass(frozen=True)
class NvrtcJob(SourceJob):
    library: Library

    def _compile(self, question: bytes) -> tuple[Result, Manifest | None]:
        macro_names: set[str] = set()
        while True:
            recorder = self._recorder(self.source.options.flags)
            overlay = Overlay(recorder.before, macro_names)
            result, read = self._run(overlay, question)
            if not (unforeseen := overlay.unforeseen_names(read or ())):
                break
            macro_names |= unforeseen
        self._refuse_headers(recorder.before, read or ())
        log = _without_redefinitions(result.log, self.search).replace(f'"{NOWHERE}/', '"')
        return result._replace(log=log), recorder.finish(read)

    def _run(self, overlay: Overlay, question: bytes) -> tuple[Result, list[str] | None]:
        source = self.source
        base_name = re.sub(r'["\\/\n]', "_", os.path.basename(source.name))
        path = f"{self.search.roots[0] or f'{NOWHERE}/source'}/{base_name}"
        main = overlay.adapt(SOURCE, self._pre_includes) + self._first_line
        main += overlay.adapt(SOURCE, source.data) + question

        copies = overlay.copies()
        headers = copies | overlay.aliases()
        for name, content in source.options.headers:
            # Under a relative name, its own includes would search the current directory.
            headers[name] = include(f"{NOWHERE}/headers/{name}")
            headers[f"{NOWHERE}/headers/{name}"] = overlay.adapt(name, content)
        # NVRTC writes the folder of the main file into LTO-IR. So unless the path is wanted, the
        # main file is a stub in a folder that does not exist, and it includes the real text.
        if not self.keeps_path:
            headers[path] = main
            path, main = f"{NOWHERE}/{base_name}", include(path)
        flags = [*self.flags, *(f"-I{root}" for root in self.search.roots[1:])]
        if overlay.scan.reaches("cuda.h"):  # habitually included, and full of host declarations
            flags.append("-default-device")
        with header_list() as (listing_flags, listed):
            result = nvrtc.compile_source(self.library, main, path, headers, flags + listing_flags)
        if not listed:  # NVRTC always lists something, so this release cannot
            return result, None
        made_up = headers.keys() - copies.keys()
        return result, [n for n in listed if n not in made_up and not NVRTC_INTERNAL.fullmatch(n)]


def _without_redefinitions(log: str, search: SearchPath) -> str:
    """Drop the warnings about macros such as NAN, which libcu++ and <math.h> both define."""
    installed = "|".join(re.escape(search.roots[root]) for root in search.toolkit)
    warning = rf"(?:{installed}).*: warning #47-D: .* of {re.escape(search.roots[-1])}.*\n"
    return re.sub(rf"(?m)^{warning}(?: .*\n|\n|Remark: .*\n)*", "", log)


@contextmanager
def header_list() -> Iterator[tuple[list[str], list[str]]]:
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
            listed += [os.fsdecode(row.lstrip(b" ")) for row in file.read().splitlines() if row]
    finally:
        os.close(descriptor)
        if is_temporary:
            os.unlink(path)
