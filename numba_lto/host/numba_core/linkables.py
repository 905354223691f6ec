"""Turn what users put in ``link=`` into the pipeline's inputs."""

import dataclasses
import os
import re
import weakref
from typing import NamedTuple, cast

from ...binaries.buffers import as_bytes
from ...binaries.model import Kind
from ...cache import keys
from ...errors import InputError, _InputTypeError
from ...pipeline import inputs
from ...pipeline.request import Input
from ...toolkit.unused_variables import LIBMATHDX
from ..link_items import Linkable
from ..source import Source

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
from_libmathdx: set[str] = set()
"""These are the digests of the LTO-IR that libmathdx has handed to this process."""


class KeptFile(NamedTuple):
    """What a file held when an entry was stored."""

    path: str
    data: bytes


def kind_of(stock_kind: object, name: str) -> Kind:
    if kind := _KINDS.get(getattr(stock_kind, "name", stock_kind)):
        return kind
    raise InputError(f"Don't know how to link {name}, whose kind is {stock_kind}.")


def name_of(code: Linkable) -> str:
    """Return the name of linkable code. nvmath gives none to what it has from libmathdx."""
    if from_libmathdx and type(code.data) is bytes and keys.digest(code.data) in from_libmathdx:
        return LIBMATHDX
    return os.fspath(code.name)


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
        name = name_of(code)
        found = from_data(code.data, kind_of(code.kind, name), name, builtin=builtin)
        if name == LIBMATHDX:
            found = dataclasses.replace(found, made_by="nvrtc")
    else:
        raise _InputTypeError(
            f"Expected path to file or a LinkableCode object, and got {type(item).__name__}. "
            "Wrap code in memory in cuda.CUSource, cuda.PTXSource, cuda.Cubin or the like."
        )
    return shared(found)


def shared(found: Input) -> Input:
    key = found.digest, found.name, found.kind, found.path, found.options, found.builtin
    return _in_use.setdefault(key, found)
