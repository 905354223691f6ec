"""Fatbins: one translation unit as several images, most of them compressed."""

import functools
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from . import arithmetic, releases
from .model import ENTRY_LIMIT, Arch, Code, Contents, Kind, Unit, Version, cut_short, too_large

MAGIC = b"\x50\xed\x55\xba"
_HEADER = struct.Struct("<4xHHQ")
_ENTRY = struct.Struct("<H2xIQIIHHI8xQ8xQ")
_ENTRY_VERSION = b"\1\1"
_KINDS = {1: Kind.PTX, 2: Kind.CUBIN, 8: Kind.LTOIR}
_PACK = 0x100
_LZ4, _ZSTANDARD, _OPAQUE = 0x2000, 0x8000, 0x10000
_ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x100000, 0x200000
_OPTIONS = re.compile(rb"-ftz=[ -~]*")
_PADDING = re.compile(rb"\0*+")


class _ImageHeader(NamedTuple):
    kind: int
    start: int
    """Of the payload: after the header, or for an image in a pack, in the unpacked pack."""
    stored: int
    packed: int
    extra_at: int
    minor: int
    major: int
    arch: int
    flags: int
    unpacked: int


def read(data: memoryview, *, relocatable: bool) -> Contents:
    """Read fatbins in a row. Each is a unit."""
    units: list[Unit] = []
    understood = True
    offset = 0
    while data[offset : offset + 4] == MAGIC:
        if offset + _HEADER.size > len(data):
            raise cut_short("a fatbin header is incomplete")
        version, header_size, size = _HEADER.unpack_from(data, offset)
        if version > 1:
            break
        start, end = offset + header_size, offset + header_size + size
        if header_size < _HEADER.size or end > len(data):
            raise cut_short("a fatbin is shorter than its header says")
        padding = _PADDING.match(data, end)
        assert padding
        if size == 0 and end < len(data) == padding.end():
            raise cut_short("a fatbin ends in zeros")
        codes = list(_codes(data[start:end], relocatable))
        understood &= None not in codes
        units.append(Unit(tuple(filter(None, codes)), data=data[offset:end]))
        offset = padding.end()
    understood &= offset == len(data)
    return Contents(Kind.FATBIN, tuple(units), (), understood, len(units) < 2 or not relocatable)


def _codes(data: memoryview, relocatable: bool) -> Iterator[Code | None]:
    """Yield the images of a fatbin, and None for an entry of an unknown kind."""
    offset = 0
    while offset < len(data):
        if offset + _ENTRY.size > len(data):
            raise cut_short("a fatbin entry header is incomplete")
        entry = _ImageHeader._make(_ENTRY.unpack_from(data, offset))
        header, payload = data[offset:][: entry.start], data[offset + entry.start :][: entry.stored]
        offset += entry.start + entry.stored
        if entry.start < _ENTRY.size or offset > len(data):
            raise cut_short("a fatbin entry has an impossible size")
        if entry.kind in (*_KINDS, _PACK) and not any(payload[:16]):
            raise cut_short("a fatbin entry holds only zeros")
        if entry.kind != _PACK:
            image = functools.partial(_unpack, payload, entry, slice(None))
            yield _code(entry, header, entry.unpacked if entry.packed else 0, relocatable, image)
            continue
        if not (parts := _parts(header[entry.extra_at :])):
            yield None
        for part in parts:
            place = slice(part.start, part.start + part.stored)
            image = functools.partial(_unpack, payload, entry, place)
            yield _code(part, header, part.stored, relocatable, image)


def _parts(table: memoryview) -> list[_ImageHeader]:
    """Read the headers of the images in a pack, which ``nvcc --concat`` compresses as one."""
    parts = []
    offset = 8
    while offset + _ENTRY.size <= len(table):
        # A header does not give its own length, and may be followed by text.
        if table[offset + 2 : offset + 4] == _ENTRY_VERSION:
            parts.append(_ImageHeader._make(_ENTRY.unpack_from(table, offset)))
            offset += _ENTRY.size
        else:
            offset += 8
    return parts if len(parts) == int.from_bytes(table[:4], "little") else []


def _code(
    entry: _ImageHeader,
    header: memoryview,
    size: int,
    relocatable: bool,
    image: Callable[[], bytes | None],
) -> Code | None:
    kind = _KINDS.get(entry.kind)
    if kind is None:
        return None
    version = Version(entry.major, entry.minor)
    recorded = _OPTIONS.findall(header) if kind is Kind.LTOIR else []
    suffix = "a" if entry.flags & _ARCH_SPECIFIC else "f" if entry.flags & _FAMILY_SPECIFIC else ""
    return Code(
        kind,
        Arch(entry.arch, suffix),
        releases.oldest_to_write(kind, version),
        ptx_isa=version if kind is Kind.PTX else None,
        relocatable=relocatable,
        in_fatbin=True,
        size=size,
        arithmetic=arithmetic.asked_by(text.decode() for text in recorded),
        image=image,
    )


def _unpack(payload: memoryview, entry: _ImageHeader, place: slice) -> bytes | None:
    if not entry.packed:
        return bytes(payload[place])
    if entry.flags & _OPAQUE or not entry.flags & (_LZ4 | _ZSTANDARD):
        return None
    if entry.unpacked > ENTRY_LIMIT:
        raise too_large(f"has an entry that unpacks to more than {ENTRY_LIMIT >> 20} MiB")
    decompress = _from_lz4 if entry.flags & _LZ4 else _from_zstandard
    image = decompress(payload[: entry.packed], entry.unpacked)
    if image is None or len(image) != entry.unpacked:
        raise cut_short("a compressed fatbin entry does not unpack")
    return image[place]


def _from_lz4(block: memoryview, size: int) -> bytes | None:
    import lz4.block

    if not 0 < size <= 255 * len(block):  # the best that LZ4 can do
        return None
    try:
        return bytes(lz4.block.decompress(block, uncompressed_size=size))
    except lz4.block.LZ4BlockError:
        return None


def _from_zstandard(frame: memoryview, size: int) -> bytes | None:
    import zstandard

    try:
        # Not decompress(), which allocates whatever the frame's own header says.
        with zstandard.ZstdDecompressor().stream_reader(frame) as reader:
            return reader.read(size + 1)
    except zstandard.ZstdError:
        return None
