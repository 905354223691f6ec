"""Code that an extension adds to a kernel's links, as it is kept in a source-tier entry."""

import os
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import cast

from ...binaries.buffers import as_bytes
from ...pipeline import inputs
from ...proof.fingerprint import Fingerprint
from ...proof.purity import VOUCH
from ...proof.values import Unprovable
from ..link_items import Linkable
from .linkables import KeptFile, name_of

Described = list[list[str | int]]


class StoredLinks:
    def __init__(self, classes: ModuleType, fingerprint: Fingerprint, blobs: Sequence[bytes] = ()):
        """`classes` has the host's ``LinkableCode`` and its subclasses."""
        self.blobs = list(blobs)
        self._classes, self._fingerprint = classes, fingerprint

    def store(self, items: Iterable[object]) -> Described:
        return list(map(self._store, items))

    def _store(self, item: object) -> list[str | int]:
        if known := [n for n, other in enumerate(self._fingerprint.externs) if other is item]:
            return ["known", known[0]]
        if isinstance(item, str | os.PathLike):
            # Code that is only vouched for may have written the file, for this run alone.
            data = inputs.read_file(os.fsdecode(item)) if self._fingerprint.is_vouched else b""
            return ["file", os.fsdecode(item), self._add(data)]
        kind, fields = type(item).__name__, getattr(item, "__dict__", {})
        has_callbacks = fields.get("setup_callback") or fields.get("teardown_callback")
        if getattr(self._classes, kind, None) is not type(item) or has_callbacks or fields["nrt"]:
            raise Unprovable(
                f"an extension makes a {kind} to link that cannot be stored",
                "Make it once, outside the extension",
            )
        found = getattr(item, "data", None)
        if isinstance(found, os.PathLike) or (isinstance(found, str) and os.path.isfile(found)):
            raise Unprovable(f"an extension links {found} through a {kind}", VOUCH)
        name = name_of(cast(Linkable, item))
        return [kind, name, self._add(as_bytes(found, name))]

    def _add(self, data: bytes) -> int:
        self.blobs.append(data)
        return len(self.blobs) - 1

    def load(self, described: Described) -> list[object]:
        return [self._load(*fields) for fields in described]

    def _load(self, kind: str | int, name: str | int, number: str | int = 0) -> object:
        if kind == "known":
            return self._fingerprint.externs[int(name)]
        data = self.blobs[int(number)]
        if kind == "file":
            return KeptFile(str(name), data) if data else name
        return getattr(self._classes, str(kind))(data, name)
