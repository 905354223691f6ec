"""What goes into a linker, and what comes out of each tool."""

from collections.abc import Callable
from typing import NamedTuple

from ..binaries.model import Kind


class LinkItem(NamedTuple):
    name: str
    kind: Kind
    data: bytes
    made_by: str | None = None


class Result(NamedTuple):
    output: bytes | None
    """None if the tool failed."""
    log: str
    status: str = ""
    """The name of the tool's error code."""
    culprit: int | None = None
    """The index of the input that a linker refused."""
    error_log: str = ""

    @property
    def failed(self) -> bool:
        return self.output is None


def copied(handle: object, size: int, fill: Callable[[object, bytearray], object]) -> bytes:
    """Return what a tool's function writes into a buffer of this size."""
    if buffer := bytearray(size):
        fill(handle, buffer)
    return bytes(buffer)


def log_text(buffer: bytes) -> str:
    return buffer.replace(b"\0", b"").decode(errors="replace")
