"""The worker's side of compiling a source: NVRTC, the header manifest and the prototypes."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ..cxx import probe
from ..cxx.includes import SOURCE, SearchPath
from ..cxx.manifest import Manifest, Recorder
from ..cxx.overlay import NOWHERE, Overlay, include
from ..toolkit import nvrtc
from ..toolkit.libraries import Library
from ..toolkit.result import Result
from .request import Input

NVRTC_INTERNAL = re.compile(r"__nv_\w+(\.h)?")
# Honoured after the compile, since the prototypes arrive as warnings.
NO_WARNINGS = {"-w", "--disable-warnings"}


class Outcome(NamedTuple):
    result: Result
    manifest: Manifest | None
    prototypes: dict[str, list[int]]
    refusal: str | None
    """Names a header that was reached and cannot be one."""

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
    names: tuple[str, ...] | None
    """Functions to ask about, beside those that the text seems to define. With None there is no
    such probe, and the warnings are kept whatever the flags say."""

    def __call__(self) -> Outcome:
        source = self.source
        includes = b"".join(map(include, source.options.pre_includes))
        # A -D option can hold whatever a #define can.
        defines = b"".join(map(as_define, source.options.flags))
        scanned = defines + includes + source.data
        names = probe.names_to_ask(self.names, source.data)
        macro_names: set[str] = set()
        while True:
            recorder = Recorder(self.search, scanned, dict(source.options.headers))
            overlay = Overlay(recorder.before, macro_names)
            result, headers_read = self._compile(includes, overlay, names)
            if not (unforeseen := overlay.unforeseen_names(headers_read or ())):
                break
            macro_names |= unforeseen
        refusal = overlay.refusal(headers_read or ())
        prototypes = probe.answers(result.log, names)
        if result.failed and probe.caused_errors(result.log):
            result, headers_read = self._compile(includes, overlay, [])
        log = probe.without_question(result.log)
        if self.names is not None and not result.failed and NO_WARNINGS & {*self.flags}:
            log = ""
        manifest = None if headers_read is None else recorder.finish(headers_read)
        result = result._replace(log=log.replace(f'"{NOWHERE}/', '"'))
        return Outcome(result, manifest, prototypes, refusal)

    def _compile(
        self, includes: bytes, overlay: Overlay, names: Sequence[str]
    ) -> tuple[Result, list[str] | None]:
        source = self.source
        base_name = re.sub(r'["\\/\n]', "_", os.path.basename(source.name))
        folder = self.search.roots[0] or f"{NOWHERE}/source"
        path = f"{folder}/{base_name}"
        shown = (source.label if self.keeps_path else source.name).replace("\\", "\\\\")
        line = b'#line %%d "%b"\n' % os.fsencode(shown.replace('"', '\\"').replace("%", "%%"))
        includes, data = overlay.adapt(SOURCE, includes), overlay.adapt(SOURCE, source.data)
        body = includes + line % 1 + data + probe.question(names)

        copies = overlay.copies()
        headers = copies | overlay.aliases()
        for name, content in source.options.headers:
            # Under a relative name, its own includes would search the current directory.
            headers[name] = include(f"{NOWHERE}/headers/{name}")
            headers[f"{NOWHERE}/headers/{name}"] = overlay.adapt(name, content)
        # NVRTC writes the folder of the main file into LTO-IR. So unless the path is wanted, the
        # main file is a stub in a folder that does not exist, and it includes the real text.
        if self.keeps_path:
            main_name, main = path, body
        else:
            main_name, main = f"{NOWHERE}/{base_name}", include(path)
            headers[path] = body
        flags = [flag for flag in self.flags if flag not in NO_WARNINGS]
        flags += [f"-I{root}" for root in self.search.roots[1:]]
        if overlay.scan.reaches("cuda.h"):  # habitually included, and full of host declarations
            flags.append("-default-device")
        with header_list() as (listing_flags, listed):
            result = nvrtc.compile_source(
                self.library, main, main_name, headers, flags + listing_flags
            )
        result = result._replace(log=_without_redefinitions(result.log, self.search))
        if not listed:  # NVRTC always lists something, so this release cannot
            return result, None
        made_up = headers.keys() - copies.keys()
        return result, [n for n in listed if n not in made_up and not NVRTC_INTERNAL.fullmatch(n)]


def _without_redefinitions(log: str, search: SearchPath) -> str:
    """Drop the warnings about macros such as NAN, which libcu++ and <math.h> both define."""
    installed = "|".join(re.escape(search.roots[root]) for root in search.toolkit)
    warning = rf"(?:{installed}).*: warning #47-D: .* of {re.escape(search.roots[-1])}.*\n"
    return re.sub(rf"(?m)^{warning}(?: .*\n|\n|Remark: .*\n)*", "", log)


def as_define(flag: str) -> bytes:
    macro = re.sub(r"^(-D|--define-macro=?)\s*", "", flag).replace("=", " ", 1)
    return b"#define %b\n" % os.fsencode(macro)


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
            listed += [os.fsdecode(line.lstrip(b" ")) for line in file.read().splitlines() if line]
    finally:
        os.close(descriptor)
        if is_temporary:
            os.unlink(path)
