"""The NVRTC stage."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import activity
from ..binaries.model import Arch, Kind
from ..cache import keys, manifest
from ..cache.entry import Entry
from ..cache.includes import SearchPath
from ..cache.layers import Cache, Conditions
from ..errors import CompileError
from ..toolchain import libraries, remedies
from ..tools.result import Result
from ..workers import pool
from . import inputs, precompiled, probe
from .request import BuildRequest, Input
from .source_job import SourceJob

_STANDARD_HEADERS = str(Path(__file__).parents[1] / "include")
_UNPROVABLE = (
    "cannot be proven: a header was changing, or it uses the date, the time, #embed or a "
    "__has_include that a macro decides"
)
_MOST_HINTS = 200
_warned: dict[tuple[str, str], object] = {}


@dataclass(frozen=True)
class CompiledSource:
    code: Input
    identity: str
    """The same for sources with equal text, options and headers, whatever their names."""
    log: str
    prototypes: dict[str, probe.Prototype]
    asked: frozenset[str]

    def warn_once(self) -> None:
        assert self.code.source
        if self.log and _warned.setdefault((self.code.source.digest, self.log), self) is self:
            warnings.warn(f"NVRTC log messages: {self.log}", stacklevel=2)


def compile_source(
    source: Input,
    request: BuildRequest,
    cache: Cache,
    *,
    as_ptx: bool = False,
    must_ask: Sequence[str] = (),
) -> CompiledSource:
    """`must_ask` names functions whose prototypes are needed, even if it takes a new compile."""
    options = request.options
    # Fast maths at link time rewrites all LTO-IR, so a source that opts out must stay out of LTO.
    opts_out = options.fastmath and source.options.fastmath is False
    lto = options.lto and not as_ptx and not opts_out
    search = _search_path(source, request)
    flags = _flags(source, request, lto)
    # An #include cannot spell a path with a quote in it.
    keeps_path = '"' in search.roots[0] or not {"-G", "-lineinfo"}.isdisjoint(map(_short, flags))
    library = libraries.find("nvrtc")
    in_memory = [field for header in source.options.headers for field in header]
    recipe = {
        "source": source.digest,
        "options": repr((flags, source.options.pre_includes)),
        "headers in memory": keys.digest(*in_memory),
        "include folders": repr((len(search.roots), sorted(search.toolkit))),
        "NVRTC": library.identity,
    }
    placed = {"name": source.name, "location": repr(search.roots) if keeps_path else ""}
    key = keys.Key("nvrtc", source.name, recipe | placed)

    def objection(entry: Entry) -> str | None:
        if missing := set(must_ask).difference(entry.notes["asked"]):
            return f"the prototype of {min(missing)} was not recorded"
        return manifest.objection(_manifest(entry), search)

    def build() -> Entry:
        declared = [d.name for d in request.ir.declarations] if request.ir else []
        names = (*must_ask, *declared, *request.environment.declared_names[-_MOST_HINTS:])
        head = b"" if keeps_path or pool.size() == 0 else precompiled.head_of(source.data)
        topic = keys.digest(head, source.label, repr((search, recipe | {"source": ""})))
        is_being_edited = head and precompiled.is_worthwhile(topic, libraries.nvrtc_version())
        kept_as = topic if is_being_edited else None
        job = SourceJob(library, source, search, flags, keeps_path, names, kept_as)
        activity.count("nvrtc")
        outcome, printed = pool.run(job, f"compiling {source.label}", kept_as)
        precompiled.note_compile(topic, outcome.seconds)
        log = (outcome.result.log + printed).strip()
        if outcome.result.output is None:
            raise _compile_error(source, outcome.result, _with_real_paths(log, source), search)
        if outcome.manifest:
            manifest.note_fresh(outcome.manifest, search)
        found = outcome.manifest or manifest.Manifest(b"", b"", b"")
        notes = {
            "log": _relocatable(log, search),
            "prototypes": outcome.prototypes,
            "asked": outcome.asked,
            "stamps": found.toolkit_stamps.decode(),
        }
        blobs = (outcome.result.output, found.user, found.toolkit)
        if outcome.manifest is None:
            return Entry(blobs, notes, storable=False, unreported_miss=_UNPROVABLE)
        return Entry(blobs, notes)

    entry = cache.fetch(key, build, Conditions(objection, repr(search.roots)))
    code = Input(
        source.name,
        Kind.LTOIR if lto else Kind.PTX,
        entry.blobs[0],
        source.path,
        builtin=source.builtin,
        source=source,
        made_by="nvrtc",
    )
    return CompiledSource(
        code,
        keys.digest(*recipe.values(), _headers_used(entry) or repr(search.roots)),
        _with_real_paths(_located(entry.notes["log"], search), source),
        {name: probe.prototype(name, *found) for name, found in entry.notes["prototypes"].items()},
        frozenset(entry.notes["asked"]),
    )


def _manifest(entry: Entry) -> manifest.Manifest:
    return manifest.Manifest(entry.blobs[1], entry.blobs[2], entry.notes["stamps"].encode())


def _headers_used(entry: Entry) -> bytes:
    return entry.blobs[1] and b"headers:" + b"".join(re.findall(rb"[0-9a-f]{64}", entry.blobs[1]))


def _short(flag: str) -> str:
    return {"--device-debug": "-G", "--generate-line-info": "-lineinfo"}.get(flag, flag)


def _search_path(source: Input, request: BuildRequest) -> SearchPath:
    environment = request.environment
    # A source in memory has a folder only if its name has one.
    folder = os.path.dirname(source.path or source.name)
    first = (folder and inputs.absolute(folder), *source.options.include_dirs)
    installed = environment.toolkit_include_dirs
    roots = (*first, *installed, *environment.extra_include_dirs, _STANDARD_HEADERS)
    toolkit = {*range(len(first), len(first) + len(installed)), len(roots) - 1}
    return SearchPath(roots, frozenset(toolkit))


def _flags(source: Input, request: BuildRequest, lto: bool) -> tuple[str, ...]:
    options = request.options
    arch = request.target.arch
    known = [number for number in libraries.supported_architectures() if number <= arch.number]
    if known and known[-1] != arch.number:
        arch = Arch(known[-1])
    fastmath = options.fastmath if source.options.fastmath is None else source.options.fastmath
    wanted = {
        f"-arch={arch if lto else arch.virtual}": True,
        "-rdc=true": True,
        "-dlto": lto,
        "--use_fast_math": fastmath,
        "-G": options.debug and not source.builtin,
        "-lineinfo": options.lineinfo and not options.debug and not source.builtin,
    }
    return (*(flag for flag, is_wanted in wanted.items() if is_wanted), *source.options.flags)


def _relocatable(log: str, search: SearchPath) -> str:
    for index, root in sorted(enumerate(search.roots), key=lambda item: -len(item[1])):
        log = log.replace(f"{root}/", f"<root {index}>/") if len(root) > 1 else log
    return log


def _located(log: str, search: SearchPath) -> str:
    return re.sub(r"<root (\d+)>", lambda match: search.roots[int(match[1])], log)


def _with_real_paths(log: str, source: Input) -> str:
    log = log.replace("/numba_lto/headers/", "")
    return re.sub(rf"(?m)^{re.escape(source.name)}(?=\(\d+\))", lambda _: source.label, log)


def _compile_error(source: Input, result: Result, log: str, search: SearchPath) -> CompileError:
    message = f"{source.label} did not compile ({result.status})."
    if missing := re.search(r'cannot open source file "([^"]+)"', log):
        header = missing[1]
        if component := remedies.component_with_header(header):
            major, beside = libraries.nvrtc_version().major, libraries.find("nvrtc").path
            command = remedies.install_command(component, major, beside)
            message += f" The header {header} comes with the CUDA toolkit. To install it: {command}"
        else:
            folders = ", ".join(filter(None, search.roots[:-1]))
            message += (
                f" The header {header} is not beside the file that includes it, nor in {folders}."
                " Name its folder with numba_lto.Source(..., include_dirs=[...])."
            )
    elif "INVALID_OPTION" in result.status:
        message += f" Check its options: {' '.join(source.options.flags)}"
    return CompileError(message, log)
