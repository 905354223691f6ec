"""The fix that a compiler's log points to, for a source that it has rejected."""

import os
import re
import shlex

from ..binaries.model import Arch
from ..cxx.includes import SearchPath
from ..toolkit import libraries, remedies
from .request import Input

_MISSING = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
_MISSING_FOR_NVCC = re.compile(r"fatal error: '?(.+?)(?:: No such file|' file not found)")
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


def advice(source: Input, status: str, log: str, search: SearchPath, arch: Arch | None) -> str:
    """Return the fix, if one is known. `arch` is None for a `Header`, which has no object file."""
    is_nvcc = source.options.compiler == "nvcc"
    found = (_MISSING_FOR_NVCC if is_nvcc else _MISSING).search(log)
    missing = found[1] if found else ""
    if missing and (component := remedies.component_with_header(missing)):
        major, beside = libraries.nvrtc_version().major, libraries.find("nvrtc").path
        command = remedies.install_command(component, major, beside)
        return f"The header {missing} comes with the CUDA toolkit. To install it: {command}"
    if is_nvcc:
        return missing and f"The header {missing} was not found. Name its folder in include_dirs."
    maker = "numba_lto.Source" if arch else "numba_lto.Header"
    if missing and not _HOST_HEADER.fullmatch(missing):
        return (
            f"The header {missing} is not beside the file that includes it, nor in"
            f" {', '.join(filter(None, search.roots[:-1]))}. Name its folder with"
            f" {maker}(..., include_dirs=[...])."
        )
    if cause := _host_code(log, missing, search):
        return (
            f'{cause} only a host compiler can read it. Use {maker}(..., compiler="nvcc"), or put'
            " the host code under `#ifndef __CUDACC_RTC__`."
        ) + (_building_apart(source, search, arch) if arch else "")
    flags = " ".join(source.options.flags)
    return f"Check its options: {flags}" if "INVALID_OPTION" in status else ""


def _host_code(log: str, missing: str, search: SearchPath) -> str | None:
    """Return the start of a sentence that ends in "only a host compiler can read it"."""
    if missing.endswith(".h") and re.search(rf'include\s*"{re.escape(missing)}"', log):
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


def _building_apart(source: Input, search: SearchPath, arch: Arch) -> str:
    path = source.path or f"{os.path.splitext(os.path.basename(source.name))[0]}.cu"
    stem, extension = os.path.splitext(path)
    # nvcc brings its own toolkit, and the host's standard headers.
    folders = [root for index, root in enumerate(search.roots) if index not in search.toolkit][1:]
    command = ["nvcc", "-dc", "-dlto", f"-arch={arch}", *(f"-I{folder}" for folder in folders)]
    command += [flag for flag in source.options.flags if flag.startswith(("-D", "-U", "-std"))]
    command += [f"--pre-include={name}" for name in source.options.pre_includes]
    if extension != ".cu":
        command += ["-x", "cu"]
    command += [path, "-o", f"{stem}.o"]
    save = "" if source.path else f"save the source as {path}, "
    return f" Or {save}build it with nvcc and link the object file: {shlex.join(command)}"
