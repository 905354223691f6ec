"""The C++ compilers, NVRTC and nvcc, each set up for one source: flags, folders and identity.

What only a compile or nvcc needs is imported there, so that a hit does not load it.
"""

from __future__ import annotations

import abc
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from .. import settings
from ..binaries.model import Arch
from ..cache import keys
from ..cxx import manifest, source_options
from ..cxx.includes import SearchPath
from ..errors import CompileError, InputError, SettingError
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
        if outcome.refusal:
            raise InputError(f"{source.label} includes {outcome.refusal}.")
        if outcome.manifest:
            manifest.note_fresh(outcome.manifest, self.search)
        log = (outcome.result.log + printed).strip()
        return outcome._replace(result=outcome.result._replace(log=log))

    @abc.abstractmethod
    def _run(self, source: Input, names: _Names) -> tuple[Outcome, str]: ...

    @abc.abstractmethod
    def error(self, source: Input, status: str, log: str, *, is_header: bool) -> CompileError: ...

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
        from .nvrtc_job import SourceJob

        library = libraries.find("nvrtc")
        job = SourceJob(library, source, self.search, self._flags, self.keeps_path, names)
        return pool.run(job, f"compiling {source.label}")

    def error(self, source: Input, status: str, log: str, *, is_header: bool) -> CompileError:
        from .nvrtc_errors import compile_error

        log = self.located(log, source)
        return compile_error(source, status, log, self.search, None if is_header else self._arch)


class _Nvcc(Compiler):
    title, library = "nvcc", None
    _surveys: dict[object, tuple[str, Survey, str]] = {}  # noqa: RUF012
    """Like the libraries, the programs are examined once in a process."""

    def __init__(self, source: Input, request: BuildRequest, lto: bool) -> None:
        super().__init__(source, request, lto)
        self._label, self._variables, self._cwd = source.label, dict(os.environ), os.getcwd()
        own_options, _ = source_options.split_for_nvcc(source.label, source.options.flags)
        options, macros = source_options.split_for_nvcc(source.label, self._flags)
        own = (*source.options.include_dirs, *request.environment.extra_include_dirs)
        # Only for headers that nvcc's own toolkit lacks, such as cuRAND's from a wheel.
        last = (f"-idirafter{folder}" for folder in request.environment.toolkit_include_dirs)
        folders = (*(f"-I{folder}" for folder in own), *last)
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
        installed = request.environment.toolkit_include_dirs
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
        with self._scratch_folder() as scratch:
            path = nvcc_search.find(self._label, lambda path: self._tool(path, scratch).release())
            survey = self._tool(path, scratch).survey(options, folders)
        if isinstance(survey, str):
            raise nvcc_search.cannot_start(self._label, path, survey)
        return path, survey, keys.digest(*map(libraries.identify, survey.programs))

    def _tool(self, path: str, scratch: str) -> Nvcc:
        from ..toolkit.nvcc import Nvcc

        return Nvcc(path, self._variables, self._cwd, scratch, settings.current().timeout)

    @contextmanager
    def _scratch_folder(self) -> Iterator[str]:
        """Make a folder for nvcc. It is made here, so that it goes if the worker is killed."""
        with tempfile.TemporaryDirectory(prefix="numba_lto_", ignore_cleanup_errors=True) as folder:
            if mark := re.search(r"[^\w+./:@%=-]", folder):
                raise SettingError(
                    f"{self._label}: nvcc would change the {mark[0]!r} in the name of its "
                    f"temporary folder, {folder}. Set TMPDIR to a folder with a plainer name."
                )
            yield folder

    def _run(self, source: Input, names: _Names) -> tuple[Outcome, str]:
        from .nvcc_job import NvccJob

        with self._scratch_folder() as scratch:
            tool, options = self._tool(self._path, scratch), self._nvcc_options
            job = NvccJob(
                tool, source, self.search, options, self._host_options, self.keeps_path, names
            )
            return pool.run(job, f"compiling {source.label} with nvcc")

    def error(self, source: Input, status: str, log: str, *, is_header: bool) -> CompileError:
        from .nvrtc_errors import nvcc_error

        return nvcc_error(source, status, self.located(log, source))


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
    return (*(flag for flag, is_wanted in wanted.items() if is_wanted), *source.options.flags)
