"""The worker's side of compiling a source with nvcc, which must not call host code.

nvcc drops such a call, and with it the code around it. Its warnings miss those in constexpr
functions and in Thrust, and also name templates that only the host uses. Unoptimised PTX has each
one as a call of address 0. So these get a mark, and ptxas shows which marks can be reached.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..binaries import ptx
from ..cxx.includes import SOURCE, Scan
from ..cxx.manifest import Manifest
from ..cxx.overlay import line, redirected
from ..toolkit.nvcc import Nvcc
from ..toolkit.result import Result
from .nvrtc_job import SourceJob

_PRAGMA_ONCE = re.compile(rb"(?m)^[ \t]*#[ \t]*pragma[ \t]+once\b")
_UTF16 = "is in UTF-16. nvcc cannot read that, so save it as UTF-8"
_OUTPUTS = {"-ptx", "-ltoir", "-dlto"}
_HOST_CALL_WARNING = re.compile(r'#20011-D: .* __device__ function\("(.*?) ?"\)')
_FUNCTION_OR_LABEL = re.compile(r"(?m)(\.(?:func|entry)\s*(?:\([^()]*\)\s*)?[\w$]+|^\$\w+:)")
_INDIRECT_CALL = re.compile(r"\bcall(?:\.uni)?\s+(?:\(\w+\),\s*)?(%\w+)")
_FIRST_MARK = 0x5A7C_93D1


@dataclass(frozen=True)
class NvccJob(SourceJob):
    nvcc: Nvcc
    host_options: tuple[str, ...]

    def _compile(self, question: bytes) -> tuple[Result, Manifest | None]:
        scratch = self.nvcc.scratch_folder
        appended = [value for name, value in self.nvcc.variables.items() if name[:5] == "NVCC_"]
        recorder = self._recorder([*self.host_options, *appended], b"#include <cuda_runtime.h>\n")
        for name, content in self.source.options.headers:
            path = Path(scratch, "headers", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(line(name) + content)
        result, read = self._run(recorder.before, question, self.flags)
        self._refuse_headers(recorder.before, read, utf16=_UTF16)
        is_checked = self.names is not None and not result.failed
        if is_checked and (callers := self._host_callers(recorder.before, result.log)):
            where = ", ".join(callers[:5])
            status = f"device code calls host code, which nvcc would drop, in {where}"
            result = Result(None, result.log, status)
        log = result.log.replace(f"{scratch}/source.cu", self.source.name)
        return result._replace(log=log), recorder.finish(read)

    def _run(
        self, scan: Scan, question: bytes, flags: Sequence[str]
    ) -> tuple[Result, list[str] | None]:
        # nvcc reads a copy of the source, so it needs the full paths of what lies beside that.
        targets = scan.targets[SOURCE].items()
        beside = {each: self.search.path(to) for each, to in targets if to and to.root == 0}
        body = self._first_line + self._pre_includes
        body += self._first_line + _PRAGMA_ONCE.sub(b"", self.source.data)
        body = redirected(body, beside) + question
        host_options = [f"-I{self.nvcc.scratch_folder}/headers", *self.host_options]
        if (own_folder := self.search.roots[0]) and SOURCE in scan.computing:
            host_options += ["-iquote", own_folder]
        return self.nvcc.compile(body, self.source.digest[:16], flags, host_options)

    def _host_callers(self, scan: Scan, log: str) -> list[str]:
        """Name the functions that call host code."""
        flags = ["-ptx", *(flag for flag in self.flags if flag not in _OUTPUTS), "-Xcicc=-O0"]
        code = self._run(scan, b"", flags)[0].output
        if code is None:  # some inline assembly compiles only with optimisation
            return _HOST_CALL_WARNING.findall(log)
        pieces = _FUNCTION_OR_LABEL.split(code.decode(errors="replace"))
        function = ""
        marks: dict[bytes, str] = {}
        for index, piece in enumerate(pieces):
            if piece.startswith((".func", ".entry")):
                function = re.split(r"[\s)]", piece)[-1]
            for register in _INDIRECT_CALL.findall(piece):
                mark, zeroing = _FIRST_MARK + len(marks), rf"mov\.[ub]64\s+{register}, 0;"
                store = rf"\g<0> st.volatile.global.u32 [{register}], {mark};"
                pieces[index], found = re.subn(zeroing, store, pieces[index])
                if found:
                    marks[mark.to_bytes(4, "little")] = function
        cubin = self.nvcc.assemble("".join(pieces) + _user_of_exports(code)) if marks else None
        return [*dict.fromkeys(name for mark, name in marks.items() if not cubin or mark in cubin)]


def _user_of_exports(code: bytes) -> str:
    """Return a kernel that makes ptxas keep all but the templates and inline functions of C++."""
    uses = "".join(
        f"mov.u64 %used, {name}; st.volatile.global.u64 [%used], %used;\n"
        for name, function in ptx.functions(code).items()
        if not (function.weak and name.startswith("_Z"))
    )
    return f"\n.visible .entry numba_lto_exports() {{ .reg .b64 %used;\n{uses} }}\n"
