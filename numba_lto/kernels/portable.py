"""Portable entries: a kernel's finished cubin, under a key that has nothing of the toolkit."""

import dataclasses
import os
from collections.abc import Iterator

from ..binaries.model import Kind
from ..cache import keys
from ..cache.entry import Entry
from ..cache.layers import Cache, Conditions
from ..cxx import manifest
from ..cxx.includes import SearchPath
from ..errors import CacheError
from ..pipeline import inputs
from ..pipeline.build import Built
from ..pipeline.link.stage import Linked
from ..pipeline.request import BuildRequest, Input
from ..proof.values import Unprovable
from . import source_tier
from .protocol import Host, Result, Spec


def find(front_end: keys.Key, request: BuildRequest, cache: Cache) -> Built:
    """Return the cubin. `cache` has only bundles and is strict, so a miss raises `CacheError`."""
    entry = cache.fetch(_key(front_end, request), _never, _conditions(request))
    linked = Linked(entry.blobs[0], entry.notes["log"], "", entry.notes["syncs_grid"])
    return Built(linked, "", entry.notes["log"])


def store(
    host: Host[Spec, Result],
    spec: Spec,
    request: BuildRequest,
    built: Built,
    cache: Cache,
    bundle: Cache,
) -> None:
    """Copy a kernel that has just been built from `cache`. Raises `Unprovable`."""
    fingerprint = source_tier.prove(host, spec)
    ordinary = source_tier.key_for(spec, fingerprint, is_bundled=False)
    if (front_end := cache.find(ordinary, fingerprint.conditions)) is None:
        raise Unprovable("it could not be stored in the source tier")
    sources = []
    for source, compiled in zip(_sources(request), built.sources, strict=True):
        if not compiled.user_manifest:
            raise Unprovable(f"the headers of {source.label} cannot be proven")
        own = [os.path.normpath(root) for root in _own_roots(source, request)]
        roots = [
            None if index in compiled.search.toolkit else _place(root, own)
            for index, root in enumerate(compiled.search.roots)
        ]
        sources.append([roots, compiled.user_manifest.decode()])
    linked = built.linked
    notes = {"log": linked.log, "syncs_grid": linked.syncs_grid, "sources": sources}
    key = source_tier.key_for(spec, fingerprint, is_bundled=True, is_portable=True)
    bundle.fetch(key, lambda: Entry(front_end.blobs, front_end.notes))
    bundle.fetch(_key(key, request), lambda: Entry((linked.output,), notes), _conditions(request))


def _never() -> Entry:
    raise CacheError("A portable entry is only ever read from a bundle.")


def _place(root: str, own: list[str]) -> int | str:
    return own.index(os.path.normpath(root)) if os.path.normpath(root) in own else root


def _sources(request: BuildRequest) -> list[Input]:
    return [item for item in dict.fromkeys(request.inputs) if item.kind is Kind.SOURCE]


def _own_roots(source: Input, request: BuildRequest) -> list[str]:
    folder = os.path.dirname(source.path or source.name)
    extra = request.environment.extra_include_dirs
    return [folder and inputs.absolute(folder), *source.options.include_dirs, *extra]


def _key(front_end: keys.Key, request: BuildRequest) -> keys.Key:
    def parts() -> Iterator[tuple[str, str]]:
        yield "the Python code", front_end.digest
        yield "options", repr(request.options)
        for number, item in enumerate(dict.fromkeys(request.inputs)):
            roots = [os.path.normpath(root) for root in _own_roots(item, request)]
            options = dataclasses.replace(item.options, include_dirs=())
            described = item.kind.name, item.digest, options, [*map(roots.index, roots)]
            yield f"input {number} ({item.name})", repr(described)

    return keys.Key("link", request.name, dict(parts()))


def _conditions(request: BuildRequest) -> Conditions:
    own = [_own_roots(source, request) for source in _sources(request)]

    def mismatch(entry: Entry) -> str | None:
        for folders, (roots, facts) in zip(own, entry.notes["sources"], strict=True):
            toolkit = frozenset(index for index, root in enumerate(roots) if root is None)
            found = tuple(folders[root] if isinstance(root, int) else root or "" for root in roots)
            search = SearchPath(found, toolkit)
            if change := manifest.user_mismatch(facts.encode(), search, toolkit):
                return change
        return None

    return Conditions(mismatch, repr(own))
