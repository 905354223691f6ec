"""The format versions that each CUDA release writes, as observed in its output."""

from typing import NamedTuple

from .model import Kind, Version


class _Release(NamedTuple):
    toolkit: Version
    container: Version
    nvvm_ir: Version
    ptx_isa: Version


_RELEASES = [
    _Release(Version(*toolkit), Version(1, container), Version(2, nvvm_ir), Version(*isa))
    for toolkit, container, nvvm_ir, isa in [
        ((12, 0), 57, 51, (8, 0)),
        ((12, 1), 57, 53, (8, 1)),
        ((12, 2), 59, 58, (8, 2)),
        ((12, 3), 60, 63, (8, 3)),
        ((12, 4), 61, 71, (8, 4)),
        ((12, 5), 61, 83, (8, 5)),
        ((12, 6), 62, 84, (8, 5)),
        ((12, 8), 64, 89, (8, 7)),
        ((12, 9), 64, 93, (8, 8)),
        ((13, 0), 65, 98, (9, 0)),
        ((13, 1), 66, 107, (9, 1)),
        ((13, 2), 66, 114, (9, 2)),
        ((13, 3), 67, 115, (9, 3)),
        ((13, 4), 67, 120, (9, 4)),
        ((13, 5), 67, 131, (9, 5)),
    ]
]


def by_nvvm_ir(version: Version) -> Version | None:
    return next((r.toolkit for r in _RELEASES if r.nvvm_ir == version), None)


def oldest_to_write(kind: Kind, version: Version) -> Version | None:
    """Return the first release with this container of LTO-IR, or this ISA of PTX."""
    if kind is Kind.LTOIR:
        return next((r.toolkit for r in _RELEASES if r.container == version), None)
    if kind is not Kind.PTX or version < _RELEASES[0].ptx_isa:
        return None
    if version.major == 9:  # CUDA 13.x writes ISA 9.x
        return Version(13, version.minor)
    return next((r.toolkit for r in _RELEASES if r.ptx_isa >= version), None)
