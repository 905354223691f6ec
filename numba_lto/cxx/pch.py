"""Precompiled headers, for a source whose body keeps being edited.

One costs more to make than a plain compile, takes hundreds of MiB, and works only in the process
that made it. NVRTC does not notice when a header in it has changed, so the caller must.
"""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

from ..binaries.model import Version
from .manifest import Manifest

_HEAD = re.compile(
    rb"(?:(?:\s++|//[^\n\\]*+\n|/\*.*?\*/|#[ \t]*(?:define|undef)\b[^\n\\/]*+\n)*+"
    rb'#[ \t]*include[ \t]*[<"][^\n>"]++[>"][ \t]*+(?://[^\n\\]*+)?\n)++',
    re.DOTALL,
)
_NOTICE = re.compile(r'(?m)^".*": (creating|using) precompiled header file .*\n?')
_SLOW_SECONDS = 0.3
_COMPILES_BEFORE = 2
_HEAP_SIZE = 640 << 20  # the default is too small for CUB from CUDA 13.5
_slow_compiles: dict[str, int] = {}


def head_of(source: bytes) -> bytes:
    """Return the lines up to the last of the leading ``#include``s."""
    match = _HEAD.match(source)
    return match[0] if match else b""


def note_compile(topic: str, seconds: float) -> None:
    if seconds > _SLOW_SECONDS:
        _slow_compiles[topic] = _slow_compiles.get(topic, 0) + 1


def is_worthwhile(topic: str, nvrtc: Version) -> bool:
    is_possible = sys.platform == "linux" and nvrtc >= (12, 8)
    return is_possible and _slow_compiles.get(topic, 0) >= _COMPILES_BEFORE


def without_notice(log: str) -> str:
    return _NOTICE.sub("", log)


@dataclass
class PrecompiledHeader:
    topic: str
    flag: str
    headers_read: list[str] = field(default_factory=list)
    is_complete: bool = False
    """It was made, and the headers gave no warnings that later compiles would then lack."""
    manifest: Manifest | None = None
    file: IO[bytes] | None = None

    def note_log(self, log: str) -> None:
        self.is_complete = _NOTICE.match(log) is not None


_kept: PrecompiledHeader | None = None


def existing(topic: str) -> PrecompiledHeader | None:
    return _kept if _kept and _kept.topic == topic else None


@contextmanager
def making(topic: str) -> Iterator[PrecompiledHeader]:
    """Replace the one that this worker keeps, if the block gives the new one a manifest."""
    global _kept
    from cuda.bindings import nvrtc

    if _kept and _kept.file:
        _kept.file.close()
    _kept = None
    nvrtc.nvrtcSetPCHHeapSize(_HEAP_SIZE)
    with tempfile.TemporaryDirectory(prefix="numba_lto_") as folder:
        path = os.path.join(folder, "head.pch")
        header = PrecompiledHeader(topic, f"--create-pch={path}")
        yield header
        if header.manifest and header.is_complete:
            # Open but deleted, the file goes with the worker however that ends.
            header.file = open(path, "rb")  # noqa: SIM115
            header.flag = f"--use-pch=/proc/self/fd/{header.file.fileno()}"
            _kept = header
