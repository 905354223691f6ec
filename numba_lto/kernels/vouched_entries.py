"""When the entry of a kernel with a registered key holds, given that a hit runs no extension.

The extensions may write the files that it links. One that has changed may have been edited or
generated for another key, and only running them tells which. And what the key stands for cannot be
frozen, so a program that changes it between kernels must compile the earlier ones at their launch.
"""

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..binaries.model import Kind
from ..cache import keys, layers
from ..cache.entry import Entry
from ..cache.layers import Conditions
from ..cxx.includes import Scan, SearchPath
from ..errors import InputError
from ..pipeline import inputs
from ..pipeline.request import BuildRequest
from ..proof.values import Unprovable


class Notes(NamedTuple):
    files: Sequence[tuple[str, str, bool]] = ()
    """The path and digest of each linked file and header, and whether it must still exist."""


def note_changed_key(key: str) -> None:
    """Remember for later runs that a program has changed this key after it was used."""
    if store := layers.current().store:
        store.put(_mark(key), Entry(()))


def has_changed(names: Iterable[str]) -> bool:
    """Say whether `note_changed_key` was called for one of them, in any run."""
    store = layers.current().store
    return bool(store and any(store.read(list(map(_mark, names)))))


def refuse_changing_keys(registered: Iterable[str]) -> None:
    if has_changed(registered):
        what = "an earlier run changed its registered key between two kernels"
        raise Unprovable(what, "Keep the key the same within a run, and clear the cache")


def _mark(key: str) -> str:
    return keys.Key("frontend", "a key that changes", {"key": key}).digest


def note(entry: Entry, request: BuildRequest) -> None:
    files: list[tuple[str, str, bool]] = []
    for item in request.inputs:
        if item.path:
            files.append((item.path, item.digest, False))
        if item.kind is Kind.SOURCE and not item.builtin:
            extra = request.environment.extra_include_dirs
            roots = os.path.dirname(item.path or ""), *item.options.include_dirs, *extra
            search, is_stored = SearchPath(roots, frozenset()), item.data in entry.blobs
            for place, header in Scan(search, item.data, {}, lambda _: True).headers.items():
                files.append((search.path(place), keys.digest(header.data), is_stored))
    # An extension may have given a relative path, which is another file in a copy of the project.
    with contextlib.suppress(OSError, ValueError):
        files += [(os.path.relpath(path), digest, False) for path, digest, _ in files]
    entry.notes |= Notes(files)._asdict()


def conditions(others: Conditions | None) -> Conditions:
    """Return the conditions on the files, together with `others`."""

    def mismatch(entry: Entry) -> str | None:
        for path, digest, must_exist in entry.notes_as(Notes).files:
            try:
                if keys.digest(inputs.read_file(path)) != digest:
                    return f"{path} changed"
            except InputError:
                if must_exist:
                    return f"{path} is gone"
        return others.mismatch(entry) if others else None

    return Conditions(mismatch, others.place if others else "")
