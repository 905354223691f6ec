"""Fatbins: one translation unit as several images, most of them compressed."""

import functools
import struct
from collections.abc import Iterator

from . import releases
from .model import SIZE_LIMIT, Arch, Code, Kind, Unit, Version, cut_short, too_large

MAGIC = b"\x50\xed\x55\xba"
_HEADER = struct.Struct("<4xHHQ")
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_KINDS = {1: Kind.PTX, 2: Kind.CUBIN, 8: Kind.LTOIR}
_LZ4, _ZSTANDARD, _OPAQUE = 0x2000, 0x8000, 0x10000
_ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x100000, 0x200000


def read(data: memoryview, *, relocatable: bool = True) -> tuple[list[Unit], bool]:
    """Return a unit for each fatbin in a row, and whether everything was understood."""
    units: list[Unit] = []
    understood = True
    unpacked = offset = 0
    while data[offset : offset + 4] == MAGIC:
        if offset + _HEADER.size > len(data):
            raise cut_short("a fatbin header is incomplete")
        version, header_size, size = _HEADER.unpack_from(data, offset)
        if version > 1:
            return units, False
        start = offset + header_size
        if header_size < _HEADER.size or start + size > len(data):
            raise cut_short("a fatbin is shorter than its header says")
        if size == 0 and len(data) > start and not bytes(data[start:]).strip(b"\0"):
            raise cut_short("a fatbin ends in zeros")
        codes = []
        for code, unpacked_size in _entries(data[start : start + size], relocatable):
            unpacked += unpacked_size
            if code is None:
                understood = False
            else:
                codes.append(code)
        if unpacked > SIZE_LIMIT:
            raise too_large()
        units.append(Unit(tuple(codes)))
        offset = start + size + -(start + size) % 8
    return units, understood and not bytes(data[offset:]).strip(b"\0")


def _entries(data: memoryview, relocatable: bool) -> Iterator[tuple[Code | None, int]]:
    offset = 0
    while offset < len(data):
        if offset + _ENTRY.size > len(data):
            raise cut_short("a fatbin entry header is incomplete")
        number, header_size, stored, packed, minor, major, arch, flags, unpacked = (
            _ENTRY.unpack_from(data, offset)
        )
        start = offset + header_size
        offset = start + stored
        if header_size < _ENTRY.size or offset > len(data):
            raise cut_short("a fatbin entry has an impossible size")
        if stored == 0 or data[start : start + 16] == bytes(min(stored, 16)):
            raise cut_short("a fatbin entry holds only zeros")
        kind = _KINDS.get(number)
        if kind is None:
            yield None, stored
            continue
        version = Version(major, minor)
        toolkit = None
        if kind is Kind.PTX:
            toolkit = releases.oldest_by_ptx_isa(version)
        elif kind is Kind.LTOIR:
            toolkit = releases.oldest_by_container(version)
        suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
        code = Code(
            kind,
            Arch(arch, suffix),
            toolkit,
            ptx_isa=version if kind is Kind.PTX else None,
            relocatable=relocatable,
            image=functools.partial(_unpack, data[start:offset], flags, packed, unpacked),
        )
        yield code, max(stored, unpacked if packed else 0)


def _unpack(payload: memoryview, flags: int, packed: int, unpacked: int) -> bytes | None:
    if not packed:
        return bytes(payload)
    if flags & _OPAQUE or not flags & (_LZ4 | _ZSTANDARD):
        return None
    image = (_from_lz4 if flags & _LZ4 else _from_zstandard)(payload[:packed], unpacked)
    if image is None or len(image) != unpacked:
        raise cut_short("a compressed fatbin entry does not unpack")
    return image


def _from_lz4(block: memoryview, size: int) -> bytes | None:
    import lz4.block

    if not 0 < size <= min(255 * len(block), SIZE_LIMIT - 1):  # the best that LZ4 can do
        return None
    try:
        return bytes(lz4.block.decompress(block, uncompressed_size=size))
    except lz4.block.LZ4BlockError:
        return None


def _from_zstandard(frame: memoryview, size: int) -> bytes | None:
    import zstandard

    image = bytearray()
    try:
        # In pieces, so that a false size allocates nothing.
        with zstandard.ZstdDecompressor().stream_reader(bytes(frame)) as reader:
            while len(image) <= size and (piece := reader.read(1 << 20)):
                image += piece
    except zstandard.ZstdError:
        return None
    return bytes(image)
