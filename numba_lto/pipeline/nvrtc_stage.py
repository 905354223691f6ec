"""The stage that compiles C++. It is named for NVRTC, and also counts as that with nvcc."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..binaries import arithmetic
from ..binaries.model import Kind
from ..binaries.shapes import Prototype
from ..cache import keys
from ..cache.entry import Entry
from ..cache.layers import Cache, Conditions
from ..cxx import manifest, probe
from ..cxx.includes import SearchPath
from . import compilers
from .request import BuildRequest, Input

DIAGNOSTIC = re.compile(r"^(?=\S)(?!.*\(\d+\): note)", re.MULTILINE)
"""It matches at the start of each message in a compiler's log."""
_MOST_HINTS = 200
_warned: dict[tuple[str, str], object] = {}


class _Notes(NamedTuple):
    log: str
    prototypes: dict[str, list[int]]
    stamps: str


@dataclass(frozen=True)
class CompiledSource:
    source: Input
    code: Input
    identity: str
    """The same only for sources that compile to the same thing, whatever their names."""
    log: str
    prototypes: dict[str, Prototype]
    compiler: str
    search: SearchPath
    user_manifest: bytes
    """Empty if the headers could not be proven."""

    @property
    def files(self) -> list[str]:
        """List the user's files that it was compiled from."""
        own = [self.code.path] if self.code.path and not self.code.builtin else []
        return own + manifest.user_headers(self.user_manifest, self.search)

    def warn_once(self) -> None:
        messages = {(self.source.digest, self.log): self.log}
        if self.source.wrappers:  # each kernel has another unit of the same header
            blocks = (each for each in DIAGNOSTIC.split(self.log) if not each.startswith("Remark"))
            messages = {(self.source.label, each.partition("\n")[0]): each for each in blocks}
        new = (text for key, text in messages.items() if _warned.setdefault(key, self) is self)
        if log := "".join(new):
            warnings.warn(f"{self.compiler} log messages: {log}", stacklevel=2)


def to_ptx(source: Input, request: BuildRequest, cache: Cache) -> Input:
    without_lto = replace(request, options=replace(request.options, lto=False))
    return compile_source(source, without_lto, cache).code


def compile_source(source: Input, request: BuildRequest, cache: Cache) -> CompiledSource:
    options = request.options
    has_links_arithmetic = source.options.arithmetic <= arithmetic.of_link(options.link_options)
    lto = options.lto and has_links_arithmetic
    compiler = compilers.for_source(source, request, lto=lto)
    search = compiler.search
    recipe = {"source": source.digest, **compiler.recipe}
    location = repr((source.label, search.roots)) if compiler.keeps_path else ""
    key = keys.Key("nvrtc", source.name, recipe | {"name": source.name, "location": location})

    def build() -> Entry:
        declared = (declaration.name for declaration in request.declarations)
        names = (*declared, *request.environment.declared_names[-_MOST_HINTS:])
        result, found, prototypes = compiler.run(source, None if source.builtin else names)
        if result.output is None:
            raise compiler.error(source, result.status, result.log, is_header=False)
        user, toolkit, stamps = found or (b"", b"", b"")
        notes = _Notes(compiler.relocatable(result.log), prototypes, stamps.decode())._asdict()
        miss = None if found else compilers.UNPROVABLE
        return Entry((result.output, user, toolkit), notes, bool(found), miss)

    def mismatch(entry: Entry) -> str | None:
        stamps = entry.notes_as(_Notes).stamps.encode()
        return manifest.mismatch(manifest.Manifest(entry.blobs[1], entry.blobs[2], stamps), search)

    entry = cache.fetch(key, build, Conditions(mismatch, repr(search.roots)))
    notes, (data, user_manifest, _) = entry.notes_as(_Notes), entry.blobs
    kind = Kind.LTOIR if lto else Kind.PTX
    code = replace(source, kind=kind, data=data, source=source, made_by=compiler.library)
    is_silenced = not compilers.NO_WARNINGS.isdisjoint(source.options.flags)
    return CompiledSource(
        source,
        code,
        keys.digest(*recipe.values(), manifest.headers_seen(user_manifest) or code.digest),
        "" if is_silenced else compiler.located(notes.log, source),
        {name: probe.prototype(found) for name, found in notes.prototypes.items()},
        compiler.title,
        search,
        user_manifest,
    )
