"""Turn what users put in ``link=`` into the pipeline's inputs, and into parts of an entry."""

import dataclasses
import os
import re
import weakref
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import NamedTuple, cast

from ...binaries.buffers import as_bytes
from ...binaries.model import Kind
from ...cache import keys
from ...errors import InputError, _InputTypeError
from ...pipeline import inputs
from ...pipeline.request import Input
from ...proof.fingerprint import Fingerprint
from ...proof.purity import VOUCH
from ...proof.values import Unprovable
from ..link_items import Linkable
from ..source import Source

Described = list[list[str | int]]
# The hosts name most kinds by a member of the driver's CUjitInputType.
_KINDS: dict[object, Kind] = {
    "cu": Kind.SOURCE,
    "ltoir": Kind.LTOIR,
    "CU_JIT_INPUT_NVVM": Kind.LTOIR,
    "CU_JIT_INPUT_PTX": Kind.PTX,
    "CU_JIT_INPUT_CUBIN": Kind.CUBIN,
    "CU_JIT_INPUT_FATBINARY": Kind.FATBIN,
    "CU_JIT_INPUT_OBJECT": Kind.OBJECT,
    "CU_JIT_INPUT_LIBRARY": Kind.ARCHIVE,
}
# Kernels keep their inputs for later inspection, and should not each keep a copy.
_in_use: weakref.WeakValueDictionary[object, Input] = weakref.WeakValueDictionary()
from_nvmath: set[str] = set()
"""These are the digests of the LTO-IR that nvmath has made, which it passes on as plain bytes."""


class KeptFile(NamedTuple):
    """What a file held when an entry was stored."""

    path: str
    data: bytes


def kind_of(stock_kind: object, name: str) -> Kind:
    if isinstance(stock_kind, Kind):
        return stock_kind
    if kind := _KINDS.get(getattr(stock_kind, "name", stock_kind)):
        return kind
    raise InputError(f"Don't know how to link {name}, whose kind is {stock_kind}.")


def from_data(data: object, kind: Kind, name: str, *, builtin: bool = False) -> Input:
    # The hosts take a string for a path, except as CUDA C++.
    is_text = kind is Kind.SOURCE or (
        kind is Kind.PTX and re.search(r"\n|\.version\s|^$", str(data)[:4096])
    )
    if isinstance(data, os.PathLike) or (isinstance(data, str) and not is_text):
        return inputs.from_file(os.fspath(data), kind)
    return inputs.from_bytes(as_bytes(data, name), kind, name, builtin=builtin)


def read(item: object, linkable_code: type, *, builtin: bool = False) -> Input:
    """Read one item of ``link=``. `linkable_code` is the host's ``LinkableCode``."""
    if isinstance(item, str | os.PathLike):
        found = inputs.from_file(os.fsdecode(item))
    elif isinstance(item, KeptFile):
        found = inputs.from_file(item.path, data=item.data)
    elif isinstance(item, Source):
        found = item._read()
    elif isinstance(item, linkable_code) and hasattr(item, "kind"):
        code = cast(Linkable, item)
        name = os.fspath(code.name)
        found = from_data(code.data, kind_of(code.kind, name), name, builtin=builtin)
    else:
        raise _InputTypeError(
            f"Expected path to file or a LinkableCode object, and got {type(item).__name__}. "
            "Wrap code in memory in cuda.CUSource, cuda.PTXSource, cuda.Cubin or the like."
        )
    return shared(found)


def shared(found: Input) -> Input:
    if (digest := found.digest) in from_nvmath:
        found = dataclasses.replace(found, made_by="nvmath")
        vars(found)["digest"] = digest  # hashing megabytes again would slow a hit
    key = digest, found.name, found.kind, found.path, found.options, found.builtin, found.made_by
    return _in_use.setdefault(key, found)


class StoredLinks:
    """The code that an extension adds to a kernel's links, as a source-tier entry keeps it."""

    def __init__(self, classes: ModuleType, fingerprint: Fingerprint, blobs: Sequence[bytes] = ()):
        """Take the host's ``LinkableCode`` and its subclasses from `classes`."""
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
            return ["file", os.fsdecode(item), *self._add(data)]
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
        name = os.fspath(cast(Linkable, item).name)
        return [kind, name, *self._add(as_bytes(found, name))]

    def _add(self, data: bytes) -> list[str | int]:
        """Return the blob's number, and its digest if it is from nvmath, which a hit skips."""
        self.blobs.append(data)
        return [len(self.blobs) - 1, *from_nvmath & {keys.digest(data)}]

    def load(self, described: Described) -> list[object]:
        return [self._load(*fields) for fields in described]

    def _load(
        self, kind: str | int, name: str | int, number: str | int = 0, *mark: str | int
    ) -> object:
        from_nvmath.update(map(str, mark))
        if kind == "known":
            return self._fingerprint.externs[int(name)]
        data = self.blobs[int(number)]
        if kind == "file":
            return KeptFile(str(name), data) if data else name
        return getattr(self._classes, str(kind))(data, name)
