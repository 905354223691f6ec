"""The worker's side of compiling a source with nvcc: the code, the manifest and the prototypes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..binaries import text
from ..cxx import probe
from ..cxx.includes import SOURCE, Directive, Scan, SearchPath
from ..cxx.manifest import Recorder
from ..cxx.overlay import DIRECTIVE, include, spelled
from ..toolkit.nvcc import Nvcc
from ..toolkit.result import Result
from . import host_calls
from .nvrtc_job import NO_WARNINGS, Outcome, as_define
from .request import Input

_PRAGMA_ONCE = re.compile(rb"(?m)^[ \t]*#[ \t]*pragma[ \t]+once\b")
_OUTPUTS = {"-ptx", "-ltoir", "-dlto"}
_HOST_CALL_WARNING = re.compile(r'#20011-D: .* __device__ function\("(.*?) ?"\)')


@dataclass(frozen=True)
class NvccJob:
    nvcc: Nvcc
    source: Input
    search: SearchPath
    options: tuple[str, ...]
    host_options: tuple[str, ...]
    keeps_path: bool
    names: tuple[str, ...] | None
    """As for `SourceJob`."""

    def __call__(self) -> Outcome:
        source, scratch = self.source, self.nvcc.scratch_folder
        includes = b"".join(map(include, source.options.pre_includes))
        appended = [value for name, value in self.nvcc.variables.items() if name[:5] == "NVCC_"]
        defines = b"".join(map(as_define, [*self.host_options, *appended]))
        scanned = b"#include <cuda_runtime.h>\n" + defines + includes + source.data
        recorder = Recorder(self.search, scanned, dict(source.options.headers))
        for name, content in source.options.headers:
            path = Path(scratch, "headers", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_line(name) + content)

        names = probe.names_to_ask(self.names, source.data)
        options = [option for option in self.options if option not in NO_WARNINGS]
        result, read = self._compile(includes, recorder.before, names, options)
        prototypes = probe.answers(result.log, names)
        if result.failed and probe.caused_errors(result.log):
            result, read = self._compile(includes, recorder.before, [], options)
        if self.names is not None and not result.failed:
            result = self._unless_host_code_is_called(result, includes, recorder.before, options)
        log = probe.without_question(result.log).replace(f"{scratch}/source.cu", source.name)
        if self.names is not None and not result.failed and NO_WARNINGS & {*self.options}:
            log = ""
        manifest = None if read is None else recorder.finish(read)
        refusal = _refusal(recorder.before, read)
        return Outcome(result._replace(log=log), manifest, prototypes, refusal)

    def _unless_host_code_is_called(
        self, result: Result, includes: bytes, scan: Scan, options: Sequence[str]
    ) -> Result:
        to_ptx = ["-ptx", *(option for option in options if option not in _OUTPUTS), "-Xcicc=-O0"]
        unoptimised = self._compile(includes, scan, [], to_ptx)[0].output
        if unoptimised is None:  # some inline assembly compiles only with optimisation
            callers = _HOST_CALL_WARNING.findall(result.log)
        else:
            callers = host_calls.callers(unoptimised, self.nvcc.assemble)
        if not callers:
            return result
        status = f"device code calls host code, which nvcc would drop, in {', '.join(callers[:5])}"
        return Result(None, result.log, status)

    def _compile(
        self, includes: bytes, scan: Scan, names: Sequence[str], options: Sequence[str]
    ) -> tuple[Result, list[str] | None]:
        source, own_folder = self.source, self.search.roots[0]
        line = _line(source.label if self.keeps_path else source.name)
        body = line + includes + line + _PRAGMA_ONCE.sub(b"", source.data)
        body = _redirected(body, scan) + probe.question(names)
        host_options = [f"-I{self.nvcc.scratch_folder}/headers", *self.host_options]
        if own_folder and SOURCE in scan.computing:
            host_options += ["-iquote", own_folder]
        return self.nvcc.compile(body, source.digest[:16], options, host_options)


def _redirected(data: bytes, scan: Scan) -> bytes:
    """Give full paths to the headers that lie beside the source, since nvcc reads a copy of it."""

    def redirect(match: re.Match[bytes]) -> bytes:
        if match["start"]:
            directive = Directive.parse(match["next"], match["opener"], match["name"])
            if (place := scan.targets[SOURCE].get(directive)) and place.root == 0:
                return match["start"] + match["gap"] + spelled(scan.search.path(place))
        return match[0]

    return DIRECTIVE.sub(redirect, data)


def _line(name: str) -> bytes:
    return b'#line 1 "%b"\n' % os.fsencode(name.replace("\\", "\\\\").replace('"', '\\"'))


def _refusal(scan: Scan, read: Sequence[str] | None) -> str | None:
    for place, header in scan.headers.items():
        path = scan.search.path(place)
        if read is None or path in read:
            if header.problem:
                return f"{path}, which {header.problem}"
            if text.is_utf16(header.data):
                return f"{path}, which is in UTF-16. nvcc cannot read that, so save it as UTF-8"
    return None
