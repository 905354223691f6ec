"""Static libraries in the ar format: GNU's, ordinary and thin, and BSD's."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .model import Malformed, cut_short

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"
_HEADER_SIZE = 60
_NESTING_LIMIT = 8
_BSD_NAME = b"#1/"


class Member(NamedTuple):
    name: str
    data: bytes
    """Empty in a thin archive, whose `name` is a path."""
    size: int
    offset: int
    """Where its header starts."""
    inner_offset: int | None = None
    """Set if the path is that of another archive, which has the member at this offset."""
    is_bsd: bool = False


def members(data: bytes, depth: int = 0) -> Iterator[Member]:
    """Yield the members of an archive that lies inside `depth` others."""
    if depth >= _NESTING_LIMIT:
        problem = f"has archives nested more than {_NESTING_LIMIT} deep"
        raise Malformed(problem, "Put the objects themselves in one archive.")
    thin = data.startswith(THIN_MAGIC)
    long_names = b""
    last_indexed = 0
    offset = len(MAGIC)
    while offset < len(data):
        header = data[offset : offset + _HEADER_SIZE]
        if header[58:] != b"`\n" or not header[48:58].strip().isdigit():
            raise cut_short("an archive member's header is incomplete")
        name, size = header[:16].rstrip(), int(header[48:58])
        is_table = name.startswith(b"/") and not name[1:2].isdigit()
        stored = 0 if thin and not is_table else size
        start = offset + _HEADER_SIZE
        if start + stored > len(data):
            raise cut_short("an archive member ends past the end of the file")
        body = data[start : start + stored]
        if name == b"//":
            long_names = body
        elif name == b"/" and offset == len(MAGIC):
            count = int.from_bytes(body[:4], "big")
            last_indexed = int.from_bytes(body[4 * count : 4 * count + 4], "big")
        elif name.startswith(_BSD_NAME) and name[3:].isdigit():
            name, body = body[: int(name[3:])].rstrip(b"\0"), body[int(name[3:]) :]
            if not name.startswith(b"__.SYMDEF"):
                yield Member(_decoded(name), body, len(body), offset, is_bsd=True)
        elif not is_table:
            place, _, inner = name[1:].partition(b":")
            if name.startswith(b"/") and place.isdigit():
                long_name = long_names[int(place) : int(place) + 4096]
                name = long_name.replace(b"\0", b"\n").split(b"\n")[0]
            inner_offset = int(inner) if thin and place.isdigit() and inner.isdigit() else None
            yield Member(_decoded(name), body, size, offset, inner_offset)
        offset = start + stored + stored % 2
    if last_indexed >= len(data):
        raise cut_short("the archive's index lists a member that is not there")


def _decoded(name: bytes) -> str:
    return name.removesuffix(b"/").decode(errors="surrogateescape")


def write(contents: Iterable[bytes], names: Iterable[str] = ()) -> bytes:
    """Make an ordinary archive. Members without a name are numbered."""
    table, parts = bytearray(), []
    numbered = (f"{number}.o" for number in itertools.count())
    for body, name in zip(contents, itertools.chain(names, numbered), strict=False):
        parts += _entry(f"/{len(table)}", body)
        table += name.encode(errors="surrogateescape") + b"/\n"
    return b"".join([MAGIC, *_entry("//", bytes(table) + b"\n" * (len(table) % 2)), *parts])


def _entry(name: str, body: bytes) -> list[bytes]:
    header = f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(body):<10}`\n"
    return [header.encode(), body, b"\n" * (len(body) % 2)]
