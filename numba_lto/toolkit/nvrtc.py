import os
from collections.abc import Mapping, Sequence
from typing import Any

from . import libraries
from .result import Result, log_text

_FIRST_WITH_NO_CACHE = (12, 9)


def compile_source(
    library: libraries.Library,
    source: bytes,
    name: str,
    headers: Mapping[str, bytes],
    options: Sequence[str],
) -> Result:
    """Return LTO-IR if the options have ``-dlto``, and otherwise PTX."""
    libraries.load(library)
    from cuda.bindings import nvrtc

    if nvrtc.nvrtcVersion()[1:] >= _FIRST_WITH_NO_CACHE:
        options = [*options, "--no-cache"]  # or it calls cuInit, to reach the driver's cache
    names = [os.fsencode(header) for header in headers]
    status, program = nvrtc.nvrtcCreateProgram(
        source, os.fsencode(name), len(names), list(headers.values()), names
    )
    if status:
        return Result(None, "", status.name)

    def fetch(get_size: Any, get: Any) -> bytes:
        buffer = bytearray(get_size(program)[1])
        if buffer:
            get(program, buffer)
        return bytes(buffer)

    try:
        encoded = [os.fsencode(option) for option in options]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        log = log_text(fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status:
            return Result(None, log, status.name)
        if "-dlto" in options:
            output = fetch(nvrtc.nvrtcGetLTOIRSize, nvrtc.nvrtcGetLTOIR)
        else:
            output = fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0")
        return Result(output, log) if output else Result(None, log, "no code was produced")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
