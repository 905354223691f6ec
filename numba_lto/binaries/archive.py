"""Static libraries in the ar format, ordinary and thin."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .model import cut_short

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"
_HEADER_SIZE = 60


class Member(NamedTuple):
    name: str
    data: bytes
    """Empty in a thin archive, whose `name` is a path."""


def members(data: bytes) -> Iterator[Member]:
    thin = data.startswith(THIN_MAGIC)
    long_names = b""
    last_indexed = 0
    offset = len(MAGIC)
    while offset < len(data):
        header = data[offset : offset + _HEADER_SIZE]
        if header[58:] != b"`\n" or not header[48:58].strip().isdigit():
            raise cut_short("an archive member's header is incomplete")
        name = header[:16].rstrip()
        is_table = name.startswith(b"/") and not name[1:].isdigit()
        size = 0 if thin and not is_table else int(header[48:58])
        start = offset + _HEADER_SIZE
        if start + size > len(data):
            raise cut_short("an archive member ends past the end of the file")
        body = data[start : start + size]
        if name == b"//":
            long_names = body
        elif name == b"/" and offset == len(MAGIC):
            last_indexed = _last_indexed_member(body)
        elif not is_table:
            if name.startswith(b"/"):
                name = long_names[int(name[1:]) :][:4096].replace(b"\0", b"\n").split(b"\n")[0]
            yield Member(name.removesuffix(b"/").decode(errors="surrogateescape"), body)
        offset = start + size + size % 2
    if last_indexed >= len(data):
        raise cut_short("the archive's index lists a member that is not there")


def _last_indexed_member(index: bytes) -> int:
    count = int.from_bytes(index[:4], "big")
    return int.from_bytes(index[4 * count : 4 * count + 4], "big") if count else 0


def write(contents: Iterable[bytes]) -> bytes:
    parts = [MAGIC]
    for number, body in enumerate(contents):
        header = f"{f'{number}.o/':16}{0:<12}{0:<6}{0:<6}{644:<8}{len(body):<10}`\n"
        parts += [header.encode(), body, b"\n" * (len(body) % 2)]
    return b"".join(parts)
