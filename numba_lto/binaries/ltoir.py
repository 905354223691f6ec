"""The header of an LTO-IR container. Its payload is opaque."""

import struct

from . import releases
from .model import Arch, Code, Kind, Version, cut_short

MAGIC = b"\xed\x43\x4e\x7f"
_HEADER = struct.Struct("<4x4B4xH2xI4x")
_ARCH_TAG, _ARCH_SPECIFIC_TAG = 1, 0x20


def read(data: bytes) -> Code:
    if len(data) < _HEADER.size:
        raise cut_short("its LTO-IR header is incomplete")
    major, minor, ir_major, ir_minor, tags_start, tags_end = _HEADER.unpack_from(data)
    toolkit = releases.by_nvvm_ir(Version(ir_major, ir_minor))
    if toolkit and not data[max(tags_end, _HEADER.size) :].strip(b"\0"):
        raise cut_short("there is no code after its LTO-IR header")
    tags: dict[int, int] = {}
    if tags_start == _HEADER.size:
        for offset in range(tags_start, min(tags_end, len(data), 256) - 3, 4):
            tag, value = struct.unpack_from("<HH", data, offset)
            if tag == 0:
                break
            tags.setdefault(tag, value)
    arch = None
    if _ARCH_TAG in tags:
        arch = Arch(tags[_ARCH_TAG] // 10, "a" if tags.get(_ARCH_SPECIFIC_TAG) == 1 else "")
    oldest = toolkit or releases.oldest_to_write(Kind.LTOIR, Version(major, minor))
    return Code(Kind.LTOIR, arch, oldest, exact=toolkit is not None, image=lambda: data)
