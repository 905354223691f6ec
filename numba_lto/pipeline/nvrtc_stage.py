"""The stage that compiles C++. It is named for NVRTC, and also counts as that with nvcc."""

import re
import warnings
from dataclasses import dataclass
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
        assert self.code.source
        parts = {(self.code.source.digest, self.log): self.log}
        if self.code.source.wrappers:  # each kernel has another unit of the same header
            blocks = DIAGNOSTIC.split(self.log)
            parts = {
                (self.code.label, block.partition("\n")[0]): block
                for block in blocks
                if not block.startswith("Remark")
            }
        if new := "".join(
            text for key, text in parts.items() if _warned.setdefault(key, self) is self
        ):
            warnings.warn(f"{self.compiler} log messages: {new}", stacklevel=2)


def compile_source(
    source: Input,
    request: BuildRequest,
    cache: Cache,
    *,
    as_ptx: bool = False,
) -> CompiledSource:
    options = request.options
    has_links_arithmetic = source.options.arithmetic <= arithmetic.of_link(options.link_options)
    lto = options.lto and not as_ptx and has_links_arithmetic
    compiler = compilers.for_source(source, request, lto=lto)
    search = compiler.search
    recipe = {"source": source.digest, **compiler.recipe}
    location = repr((source.label, search.roots)) if compiler.keeps_path else ""
    placed = {"name": source.name, "location": location}
    key = keys.Key("nvrtc", source.name, recipe | placed)

    def mismatch(entry: Entry) -> str | None:
        return manifest.mismatch(_manifest(entry), search)

    def build() -> Entry:
        declared = [d.name for d in request.ir.declarations] if request.ir else []
        names = (*declared, *request.environment.declared_names[-_MOST_HINTS:])
        outcome = compiler.run(source, None if source.builtin else names)
        result = outcome.result
        if result.output is None:
            raise compiler.error(source, result.status, result.log, is_header=False)
        found = outcome.manifest or manifest.Manifest(b"", b"", b"")
        log = compiler.relocatable(result.log)
        notes = _Notes(log, outcome.prototypes, found.toolkit_stamps.decode())._asdict()
        blobs = (result.output, found.user, found.toolkit)
        if outcome.manifest is None:
            return Entry(blobs, notes, storable=False, unreported_miss=compilers.UNPROVABLE)
        return Entry(blobs, notes)

    entry = cache.fetch(key, build, Conditions(mismatch, repr(search.roots)))
    notes = entry.notes_as(_Notes)
    code = Input(
        source.name,
        Kind.LTOIR if lto else Kind.PTX,
        entry.blobs[0],
        source.path,
        builtin=source.builtin,
        source=source,
        made_by=compiler.library,
    )
    return CompiledSource(
        code,
        keys.digest(*recipe.values(), manifest.headers_seen(_manifest(entry)) or code.digest),
        compiler.located(notes.log, source),
        {name: probe.prototype(found) for name, found in notes.prototypes.items()},
        compiler.title,
        search,
        entry.blobs[1],
    )


def _manifest(entry: Entry) -> manifest.Manifest:
    return manifest.Manifest(entry.blobs[1], entry.blobs[2], entry.notes_as(_Notes).stamps.encode())
