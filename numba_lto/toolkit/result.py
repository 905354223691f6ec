from typing import NamedTuple

from ..binaries.model import Kind


class LinkItem(NamedTuple):
    name: str
    kind: Kind
    data: bytes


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


def log_text(buffer: bytes | bytearray) -> str:
    return buffer.replace(b"\0", b"").decode(errors="replace")
