"""pynvjitlink's way of hooking into Numba."""

from ..host.patched_linker import (
    LTOIR,
    Archive,
    Cubin,
    CUSource,
    Fatbin,
    LinkableCode,
    Object,
    PatchedLinker,
    PTXSource,
    new_patched_linker,
    patch_numba_linker,
)

__all__ = [
    "LTOIR",
    "Archive",
    "CUSource",
    "Cubin",
    "Fatbin",
    "LinkableCode",
    "Object",
    "PTXSource",
    "PatchedLinker",
    "new_patched_linker",
    "patch_numba_linker",
]
