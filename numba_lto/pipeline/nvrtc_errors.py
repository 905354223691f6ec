"""The error for a source that its compiler rejected, with the fix that its log points to."""

import os
import re
import shlex

from ..binaries.model import Arch
from ..cxx.includes import SearchPath
from ..errors import CompileError
from ..toolkit import libraries, remedies
from .request import Input

_MISSING = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
# The standard libraries of C and C++, and the headers of operating systems and processors.
_HOST_HEADER = re.compile(
    r"""any|barrier|bitset|charconv|codecvt|compare|condition_variable|coroutine|deque|exception
    |execution|expected|filesystem|flat_(map|set)|format|forward_list|future|generator|iomanip|ios
    |iosfwd|latch|list|locale|mdspan|memory_resource|(shared_)?mutex|numbers|print|queue|random
    |ranges|regex|scoped_allocator|semaphore|(unordered_)?(map|set)|source_location|stack
    |stacktrace|stdexcept|stdfloat|stop_token|(io|i|o|f|s|span|str|sync)stream|streambuf|string
    |string_view|system_error|thread|typeindex|typeinfo|valarray|vector|version
    |c?(complex|ctype|errno|fenv|iso646|locale|setjmp|signal|stdalign|stdatomic|stdbool
       |tgmath|threads|uchar|wchar|wctype)(\.h)?
    |(alloca|byteswap|cpuid|crtdefs|cxxabi|dirent|dlfcn|endian|execinfo|fcntl|features|getopt|io
       |malloc|memory|omp|pthread|sched|semaphore|strings|unistd|vcruntime|[wW]indows|arm_neon
       |\w*intrin)\.h
    |(sys|bits|gnu|linux|asm|arpa|netinet|ext|experimental|tr1)/.+""",
    re.VERBOSE,
)
_LACKING = "It uses std::{}, which NVRTC does not have. Unless an #include is missing"
_HOST_CODE = {
    r'namespace "std" has no member (?:class )?"(\w+)"': _LACKING,
    r'name followed by "::" must be a class or namespace name\n.*?\bstd::(\w+)': _LACKING,
    r"host(?:__)? (function|variable)(?:s are| is) not allowed in JIT mode": (
        "It has a {} that lacks __device__. Add that if a kernel needs it. Otherwise"
    ),
    r"#error directive: .*(NVRTC)": "It has a header that refuses {}. If that header is needed",
}


def compile_error(
    source: Input, status: str, log: str, search: SearchPath, arch: Arch | None
) -> CompileError:
    """Explain NVRTC's failure. `arch` is None for a `Header`, which has no object file."""
    missing = _MISSING.search(log)
    if missing and (installing := _how_to_install(missing[1])):
        advice = installing
    elif missing and not _HOST_HEADER.fullmatch(missing[1]):
        advice = (
            f"The header {missing[1]} is not beside the file that includes it, nor in"
            f" {', '.join(filter(None, search.roots[:-1]))}. Name its folder with"
            f" numba_lto.{'Source' if arch else 'Header'}(..., include_dirs=[...])."
        )
    elif cause := _host_code(log, missing[1] if missing else None, search):
        advice = (
            f"{cause} only a host compiler can read it. Use"
            f' numba_lto.{"Source" if arch else "Header"}(..., compiler="nvcc"), or put the host'
            " code under `#ifndef __CUDACC_RTC__`."
        )
        if arch:
            save = "" if source.path else f"save the source as {_file_name(source)}, "
            command = _nvcc_command(source, search, arch)
            advice += f" Or {save}build it with nvcc and link the object file: {command}"
    elif "INVALID_OPTION" in status:
        advice = f"Check its options: {' '.join(source.options.flags)}"
    else:
        advice = ""
    return CompileError(f"{source.label} did not compile ({status}). {advice}".strip(), log)


def nvcc_error(source: Input, status: str, log: str) -> CompileError:
    advice = ""
    if missing := re.search(r"fatal error: '?(.+?)(?:: No such file|' file not found)", log):
        not_found = f"The header {missing[1]} was not found. Name its folder in include_dirs."
        advice = _how_to_install(missing[1]) or not_found
    return CompileError(f"{source.label} did not compile ({status}). {advice}".strip(), log)


def _how_to_install(header: str) -> str | None:
    if (component := remedies.component_with_header(header)) is None:
        return None
    major, beside = libraries.nvrtc_version().major, libraries.find("nvrtc").path
    command = remedies.install_command(component, major, beside)
    return f"The header {header} comes with the CUDA toolkit. To install it: {command}"


def _host_code(log: str, missing: str | None, search: SearchPath) -> str | None:
    """Return the start of a sentence that ends in "only a host compiler can read it"."""
    if missing and missing.endswith(".h") and re.search(rf'include\s*"{re.escape(missing)}"', log):
        return f"If {missing} is your own header, name its folder in include_dirs. Otherwise,"
    if missing:
        return f"It needs the host header <{missing}>, so"
    for pattern, cause in _HOST_CODE.items():
        if match := re.search(rf"(?m)^(.*)\(\d+\): (?:catastrophic )?error: .*?{pattern}", log):
            for place in sorted(search.places(match[1]), key=lambda place: len(place.relative)):
                if place.root in search.toolkit:
                    return f"It reaches the host code in <{place.relative}>, so"
            return cause.format(match[2]) + ","
    return None


def _file_name(source: Input) -> str:
    return source.path or f"{os.path.splitext(os.path.basename(source.name))[0]}.cu"


def _nvcc_command(source: Input, search: SearchPath, arch: Arch) -> str:
    path = _file_name(source)
    stem, extension = os.path.splitext(path)
    # nvcc brings its own toolkit, and the host's standard headers.
    folders = [root for index, root in enumerate(search.roots) if index not in search.toolkit][1:]
    return shlex.join(
        [
            *("nvcc", "-dc", "-dlto", f"-arch={arch}"),
            *(f"-I{folder}" for folder in folders),
            *(flag for flag in source.options.flags if flag.startswith(("-D", "-U", "-std"))),
            *(f"--pre-include={name}" for name in source.options.pre_includes),
            *(() if extension == ".cu" else ("-x", "cu")),
            *(path, "-o", f"{stem}.o"),
        ]
    )
