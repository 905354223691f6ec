"""A link item is one thing in ``link=``: a path, or a host's object that holds code."""

import io
import os
from collections.abc import Iterable


class _Root:
    """Python cannot change the bases of a class that derives straight from `object`."""


class Linkable(_Root):
    """The base of ``Source``. It gains the ``CUSource`` of each host that the program imports.

    Each host takes only instances of its own class, and ``Source`` must not import either host.
    """

    kind: object
    name: str
    data: object

    @staticmethod
    def derive_from(cu_source: type) -> None:
        if cu_source not in Linkable.__bases__:
            Linkable.__bases__ += (cu_source,)


def link_list(link: object) -> list[object]:
    """Take whatever was passed as ``link=``."""
    if isinstance(link, set | frozenset):
        return sorted(link, key=_sort_key)
    if isinstance(link, Iterable) and not isinstance(link, str | bytes | bytearray):
        return list(link)
    return [link] if link else []


def _sort_key(item: object) -> tuple[str, str]:
    if isinstance(item, str | os.PathLike):
        return os.path.basename(item), os.fspath(item)
    contents = getattr(item, "path", None) or getattr(item, "data", "")
    return str(getattr(item, "name", "")), repr(contents)


def is_settled_source(item: object) -> bool:
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item).lower().endswith(".cu")
    # A stream may still grow while the kernel is lowered.
    is_stream = isinstance(getattr(item, "_data", None), io.IOBase)
    return getattr(item, "kind", None) == "cu" and not is_stream
