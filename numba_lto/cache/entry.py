"""One stored result, its bytes on disk, and the places that hold it."""

import hashlib
import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from ..process.activity import Miss, Origin

REPEATABLE = "repeatable"
Notes = TypeVar("Notes", bound=NamedTuple)
FORMAT = 1
HEAD = b"NLTO" + struct.pack("<I", FORMAT)
_CHECKSUM_END = len(HEAD) + 32


@dataclass
class Entry:
    blobs: tuple[bytes, ...]
    """The result proper. Equal keys give equal blobs."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Logs and other JSON that may vary between runs. Each stage has a record for its own."""
    storable: bool = True
    unreported_miss: Miss | None = None
    """Why it was built, until a kernel reports that."""
    origin: Origin = field(default=Origin.LOCAL, compare=False)
    name: str = field(default="", compare=False)
    """Under which a folder holds it."""

    @property
    def size(self) -> int:
        return sum(map(len, self.blobs))

    @property
    def as_verified(self) -> object:
        """Return what a fresh build must repeat: the blobs, or a digest that stands for them."""
        return self.notes.get(REPEATABLE, self.blobs)

    def notes_as(self, record: type[Notes]) -> Notes:
        """Read the notes that a stage stored with the ``_asdict`` of its record."""
        return record(**{name: self.notes[name] for name in record._fields if name in self.notes})  # type: ignore[call-overload, no-any-return]


class Store(Protocol):
    """A place that holds entries by name: the user's folder, a bundle or a remote cache."""

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Entry]]:
        """Yield the entries that are there and whole. A slow store may ask for all at once."""


def free_name(names: Sequence[str], held: dict[str, Entry]) -> str:
    """Choose where to put one more variant: in an empty place, or else over the oldest."""
    return min(names, key=lambda name: held[name].notes.get("built", 0) if name in held else -1)


def _checksum(name: str, body: bytes) -> bytes:
    # The name is covered too, so an entry copied under another key is damaged.
    return hashlib.sha256(name.encode() + body).digest()


def encode(name: str, entry: Entry) -> bytes:
    fields = (json.dumps(entry.notes).encode(), *entry.blobs)
    body = b"".join(struct.pack("<Q", len(data)) + data for data in fields)
    return HEAD + _checksum(name, body) + body


def decode(name: str, data: bytes) -> Entry | None:
    body = data[_CHECKSUM_END:]
    if not body or data[:_CHECKSUM_END] != HEAD + _checksum(name, body):
        return None
    fields = []
    offset = 0
    while offset < len(body):
        end = offset + 8 + int.from_bytes(body[offset : offset + 8], "little")
        fields.append(body[offset + 8 : end])
        offset = end
    return Entry(tuple(fields[1:]), json.loads(fields[0]), name=name)
