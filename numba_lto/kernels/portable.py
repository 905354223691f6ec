"""Portable entries: finished code, under keys that have only the major release of the toolkit."""

import dataclasses
import os
from collections.abc import Sequence
from typing import NamedTuple

from .. import takeover
from ..binaries import reader
from ..binaries.model import Kind
from ..cache import keys, layers
from ..cache.bundles import CUDA
from ..cache.entry import Entry
from ..cache.layers import Cache, Conditions, Used
from ..cxx import manifest
from ..cxx.includes import SearchPath
from ..errors import CacheError
from ..pipeline import inputs
from ..pipeline.build import Built
from ..pipeline.link.stage import Linked
from ..pipeline.nvvm_stage import KernelCode, compile_kernel
from ..pipeline.request import BuildRequest, Input
from ..toolkit import libraries, nvcc_search
from . import source_tier
from .protocol import Host, Result, Spec


class _Notes(NamedTuple):
    log: str
    syncs_grid: bool
    sources: list[tuple[list[int | str | None], str]]
    """Each one's folders and manifest. A number stands for its own, and None for the toolkit's."""


def own_release() -> str:
    """Return the major release of CUDA that this process builds with."""
    return str(libraries.backend().version.major)


def driver_obstacle(release: str) -> str | None:
    """Say why the driver cannot load a cubin from this major release of CUDA, if it cannot."""
    driver = libraries.driver_version()
    if driver and release.isdecimal() and driver.major < int(release):
        return f"it was built with CUDA {release}, and the driver supports only CUDA {driver}"
    return None


def find(request: BuildRequest, release: str, cache: Cache) -> Built:
    """Return the cubin. `cache` has only bundles and is strict, so a miss raises `CacheError`."""
    entry = cache.fetch(_key(request, release, Kind.CUBIN), lambda: Entry(()), _conditions(request))
    notes = entry.notes_as(_Notes)
    return Built(Linked(entry.blobs[0], notes.log, "", notes.syncs_grid), "", notes.log)


def unlinked_code(request: BuildRequest, cache: Cache, *, lto: bool) -> KernelCode:
    """Return PTX or LTO-IR for the program itself, from a portable bundle or else from NVVM."""
    kind, rows = Kind.LTOIR if lto else Kind.PTX, cache.rows.get(request.name, ())
    for release in sorted({row.versions.get(CUDA, "") for row in rows if row.is_portable})[::-1]:
        entry = cache.only_bundles().find(_key(request, release, kind), None)
        if entry and _can_be_read_here(entry.blobs[0], kind):
            return KernelCode([Input("<kernel>", kind, data) for data in entry.blobs], "")
    if not (takeover.draft and takeover.draft.is_portable):
        return compile_kernel(request, cache, lto=lto)
    with layers.noting_entries():  # the portable entry takes the place of these
        code = compile_kernel(request, cache, lto=lto)
    entry = Entry(tuple(image.data for image in code.images))
    layers.note_use(_key(request, own_release(), kind), None, entry)
    return code


def _can_be_read_here(code: bytes, kind: Kind) -> bool:
    """Unlike a cubin, such code needs a driver or a linker that is as new as its compiler."""
    made_by, linker = reader.read(code).codes[0].toolkit, libraries.nvjitlink_version()
    if kind is Kind.LTOIR:
        return bool(made_by and linker and made_by.major == linker.major and made_by <= linker)
    readers = filter(None, [linker, libraries.driver_version()])
    return made_by is not None and all(made_by <= release for release in readers)


def entries(
    host: Host[Spec, Result], request: BuildRequest, built: Built, used: Sequence[Used]
) -> list[Used]:
    """Return what a portable bundle keeps of a build that has `used` these entries."""
    release, sources = own_release(), _sources(request)
    replaced = {("nvvm", request.name), *(("nvrtc", source.name) for source in sources)}
    kept = []
    for key, conditions, entry in used:
        if key.stage == "frontend":
            # The cubin's entry checks the headers, but not the files that an extension has added.
            needed = conditions if built.unlinked or "files" in entry.notes else None
            kept.append(Used(source_tier.as_portable(key, host, release), needed, entry))
        elif built.unlinked or not (key.stage == "link" or (key.stage, key.subject) in replaced):
            kept.append(Used(key, conditions, entry))
    if built.unlinked:
        return kept
    notes = _Notes(built.linked.log, built.linked.syncs_grid, [])
    for source, compiled in zip(sources, built.sources, strict=True):
        if not compiled.user_manifest:
            raise CacheError(f"it is not portable: the headers of {source.label} cannot be proven")
        found, toolkit = compiled.search.roots, compiled.search.toolkit
        own = _own_roots(source, request)
        roots = [None if n in toolkit else _place(root, own) for n, root in enumerate(found)]
        notes.sources.append((roots, compiled.user_manifest.decode()))
    cubin = Entry((built.linked.output,), notes._asdict())
    return [*kept, Used(_key(request, release, Kind.CUBIN), _conditions(request), cubin)]


def code_digest(request: BuildRequest) -> str:
    """Return a digest of what the front end has made."""
    assert request.ir
    compiled = request.ir.code.data if request.ir.code else b""
    return keys.digest(*request.ir.modules, compiled, str(request.cooperative))


def _place(root: str, own: list[str]) -> int | str:
    """Return the number of the first of the `own` folders that is `root`, or else its path."""
    folders, normal = [*map(os.path.normpath, own)], os.path.normpath(root)
    return folders.index(normal) if normal in folders else root


def _sources(request: BuildRequest) -> list[Input]:
    return [item for item in dict.fromkeys(request.inputs) if item.kind is Kind.SOURCE]


def _own_roots(source: Input, request: BuildRequest) -> list[str]:
    folder = os.path.dirname(source.path or source.name)
    extra = request.environment.extra_include_dirs
    return [folder and inputs.absolute(folder), *source.options.include_dirs, *extra]


def _key(request: BuildRequest, release: str, product: Kind) -> keys.Key:
    parts = {"the Python code": code_digest(request), "options": repr(request.options)}
    parts |= {"target": f"{product.name} for {request.target.arch}", CUDA: release}
    if product is not Kind.CUBIN:
        return keys.Key("nvvm", request.name, parts)
    for number, item in enumerate(dict.fromkeys(request.inputs)):
        own = _own_roots(item, request)
        options = dataclasses.replace(item.options, include_dirs=())
        described = item.kind.name, item.digest, options, [_place(root, own) for root in own]
        # Other inputs may be temporary files, whose names play no part in the code.
        name = item.name if item.kind is Kind.SOURCE else item.kind.name
        parts[f"input {number} ({name})"] = repr(described)
        if item.options.compiler == "nvcc":
            parts |= {each: os.environ.get(each, "") for each in nvcc_search.VARIABLES}
    return keys.Key("link", request.name, parts)


def _conditions(request: BuildRequest) -> Conditions:
    own = [_own_roots(source, request) for source in _sources(request)]

    def mismatch(entry: Entry) -> str | None:
        for folders, (roots, facts) in zip(own, entry.notes_as(_Notes).sources, strict=True):
            toolkit = frozenset(index for index, root in enumerate(roots) if root is None)
            found = tuple(folders[root] if isinstance(root, int) else root or "" for root in roots)
            search = SearchPath(found, toolkit)
            if change := manifest.user_mismatch(facts.encode(), search, toolkit):
                return change
        return None

    return Conditions(mismatch, repr(own))
