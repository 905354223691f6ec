"""Collect what the tools write to stderr."""

import os
import re
import sys
import tempfile
from typing import IO


def scratch_file() -> IO[bytes]:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):  # works on a full disk
        return os.fdopen(os.memfd_create("numba_lto"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def drain(file: IO[bytes]) -> bytes:
    file.seek(0)
    data = file.read()
    if data:
        file.seek(0)
        file.truncate()
    return data


def as_text(data: bytes) -> str:
    return re.sub(r"@\w@|\0", "", data.decode(errors="replace"))
