"""The C++ compilers, NVRTC and nvcc, each set up for one source: flags, folders and identity.

A hit does not import the jobs, and a worker does not import this module.
"""

from __future__ import annotations

import abc
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from .. import settings
from ..binaries.model import Arch
from ..cache import keys
from ..cxx import manifest, source_options
from ..cxx.includes import SearchPath
from ..errors import CompileError, SettingError
from ..process import activity
from ..process.workers import pool
from ..toolkit import libraries, nvcc_search
from . import inputs
from .request import BuildRequest, Input

if TYPE_CHECKING:
    from ..toolkit.nvcc import Nvcc, Survey
    from .nvrtc_job import Outcome

UNPROVABLE = activity.Miss(
    activity.Cause.UNPROVABLE,
    "a header was changing, or it uses the date, the time, #embed or a __has_include that a macro "
    "decides",
)
NO_WARNINGS = {"-w", "--disable-warnings"}
"""No compiler gets these, since the prototypes arrive as warnings."""
_STANDARD_HEADERS = str(Path(__file__).parents[1] / "include")
_DEBUG = {"-G", "--device-debug"}
_LINE_TABLES = {*_DEBUG, "-lineinfo", "--generate-line-info"}
_Names = tuple[str, ...] | None


class Compiler(abc.ABC):
    title: str
    library: str | None
    """Its name, if it is a library of this process."""
    search: SearchPath
    identity: str

    def __init__(self, source: Input, request: BuildRequest, lto: bool) -> None:
        self._arch = request.target.arch
        self._flags = _flags(source, request, lto)
        self._options = source.options
        # A source in memory has a folder only if its name has one.
        folder = os.path.dirname(source.path or source.name)
        self._folder = folder and inputs.absolute(folder)
        # An #include cannot spell a path with a quote in it.
        self.keeps_path = '"' in self._folder or not _LINE_TABLES.isdisjoint(self._flags)

    @property
    def recipe(self) -> dict[str, str]:
        """Return the parts of a key, beside the source's text and the headers on disk."""
        in_memory = [field for header in self._options.headers for field in header]
        return {
            "options": repr((self._flags, self._options.pre_includes)),
            "headers in memory": keys.digest(*in_memory),
            "include folders": repr((len(self.search.roots), sorted(self.search.toolkit))),
            self.title: self.identity,
        }

    def run(self, source: Input, names: _Names) -> Outcome:
        """Compile it in a worker. `names` are as for `SourceJob`."""
        activity.count("nvrtc")
        outcome, printed = self._run(source, names)
        if outcome.manifest:
            manifest.note_fresh(outcome.manifest, self.search)
        log = (outcome.result.log + printed).strip()
        return outcome._replace(result=outcome.result._replace(log=log))

    @abc.abstractmethod
    def _run(self, source: Input, names: _Names) -> tuple[Outcome, str]: ...

    def error(self, source: Input, status: str, log: str, *, is_header: bool) -> CompileError:
        from .nvrtc_errors import advice

        log = self.located(log, source)
        fix = advice(source, status, log, self.search, None if is_header else self._arch)
        return CompileError(f"{source.label} did not compile ({status}). {fix}".strip(), log)

    def relocatable(self, log: str) -> str:
        """Return the log as it is stored."""
        for index, root in sorted(enumerate(self.search.roots), key=lambda item: -len(item[1])):
            log = log.replace(f"{root}/", f"<root {index}>/") if len(root) > 1 else log
        return log

    def located(self, log: str, source: Input) -> str:
        """Return the log as it is shown."""
        log = re.sub(r"<root (\d+)>", lambda match: self.search.roots[int(match[1])], log)
        log = log.replace("/numba_lto/headers/", "")
        return re.sub(rf"(?m)^{re.escape(source.name)}(?=\(\d+\))", lambda _: source.label, log)


def for_source(source: Input, request: BuildRequest, *, lto: bool) -> Compiler:
    return (_Nvcc if source.options.compiler == "nvcc" else _Nvrtc)(source, request, lto)


class _Nvrtc(Compiler):
    title, library = "NVRTC", "nvrtc"

    def __init__(self, source: Input, request: BuildRequest, lto: bool) -> None:
        super().__init__(source, request, lto)
        first = (self._folder, *source.options.include_dirs)
        installed = request.environment.toolkit_include_dirs
        roots = (*first, *installed, *request.environment.extra_include_dirs, _STANDARD_HEADERS)
        toolkit = {*range(len(first), len(first) + len(installed)), len(roots) - 1}
        self.search = SearchPath(roots, frozenset(toolkit))
        self.identity = libraries.find("nvrtc").identity

    def _run(self, source: Input, names: _Names) -> tuple[Outcome, str]:
        from .nvrtc_job import NvrtcJob

        library = libraries.find("nvrtc")
        job = NvrtcJob(source, self.search, self._flags, self.keeps_path, names, library)
        return pool.run(job, f"compiling {source.label}")


class _Nvcc(Compiler):
    title, library = "nvcc", None
    _surveys: dict[object, tuple[str, Survey, str]] = {}  # noqa: RUF012
    """Like the libraries, the programs are examined once in a process."""

    def __init__(self, source: Input, request: BuildRequest, lto: bool) -> None:
        super().__init__(source, request, lto)
        self._label, self._variables, self._cwd = source.label, dict(os.environ), os.getcwd()
        own_options, _ = source_options.split_for_nvcc(source.options.flags)
        options, macros = source_options.split_for_nvcc(self._flags)
        own = (*source.options.include_dirs, *request.environment.extra_include_dirs)
        installed = request.environment.toolkit_include_dirs
        # These serve only for headers that nvcc's own toolkit lacks, such as cuRAND's from a wheel.
        folders = *(f"-I{each}" for each in own), *(f"-idirafter{each}" for each in installed)
        # Under NVRTC too, device code may call a constexpr function such as std::max.
        self._nvcc_options = "-ltoir" if lto else "-ptx", "--expt-relaxed-constexpr", *options
        self._host_options = *folders, *macros

        variables = [self._variables.get(name, "") for name in nvcc_search.VARIABLES]
        places = [self._variables.get(name) for name in ("PATH", "CUDA_HOME", "CUDA_PATH")]
        asked = own_options, folders, self._cwd, *variables, *places
        if asked not in self._surveys:
            self._surveys[asked] = self._survey(own_options, folders)
        self._path, survey, programs = self._surveys[asked]
        self.identity = keys.digest(programs, survey.steps, *variables)
        roots = (self._folder, *(os.path.join(self._cwd, d) for d in survey.include_dirs))
        named = "\n".join([*own, *own_options, *variables])
        toolkit = (
            index
            for index, folder in enumerate(survey.include_dirs, 1)
            if (folder in installed or survey.is_installed(folder))
            and not re.search(rf"{re.escape(folder)}/*(?![\w./-])", named)
        )
        self.search = SearchPath(roots, frozenset(toolkit))

    def _survey(
        self, options: tuple[str, ...], folders: tuple[str, ...]
    ) -> tuple[str, Survey, str]:
        with self._tool("") as tool:
            path = nvcc_search.find(self._label, lambda path: replace(tool, path=path).release())
            survey = replace(tool, path=path).survey(options, folders)
        if isinstance(survey, str):
            raise nvcc_search.cannot_start(self._label, path, survey)
        return path, survey, keys.digest(*map(libraries.identify, survey.programs))

    @contextmanager
    def _tool(self, path: str) -> Iterator[Nvcc]:
        """Give nvcc a folder. It is made here, so that it goes if the worker is killed."""
        from ..toolkit.nvcc import Nvcc

        with tempfile.TemporaryDirectory(prefix="numba_lto_", ignore_cleanup_errors=True) as folder:
            if mark := re.search(r"[^\w+./:@%=-]", folder):
                raise SettingError(
                    f"{self._label}: nvcc would change the {mark[0]!r} in the name of its "
                    f"temporary folder, {folder}. Set TMPDIR to a folder with a plainer name."
                )
            yield Nvcc(path, self._variables, self._cwd, folder, settings.current().timeout)

    def _run(self, source: Input, names: _Names) -> tuple[Outcome, str]:
        from .nvcc_job import NvccJob

        flags, host_options = self._nvcc_options, self._host_options
        with self._tool(self._path) as tool:
            job = NvccJob(source, self.search, flags, self.keeps_path, names, tool, host_options)
            return pool.run(job, f"compiling {source.label} with nvcc")


def _flags(source: Input, request: BuildRequest, lto: bool) -> tuple[str, ...]:
    options = request.options
    arch = request.target.arch
    known = [number for number in libraries.supported_architectures() if number <= arch.number]
    if known and known[-1] != arch.number:
        arch = Arch(known[-1])
    is_debugged = options.debug_sources or not _DEBUG.isdisjoint(source.options.flags)
    wanted = {
        f"-arch={arch if lto else arch.virtual}": True,
        "-rdc=true": True,
        "-dlto": lto,
        "--use_fast_math": source.options.fastmath,
        "-G": options.debug_sources and not source.builtin,
        "-lineinfo": (options.lineinfo or options.debug) and not (is_debugged or source.builtin),
    }
    own = (flag for flag in source.options.flags if flag not in NO_WARNINGS)
    return (*(flag for flag, is_wanted in wanted.items() if is_wanted), *own)
