"""The call of NVRTC."""

import os
from collections.abc import Mapping, Sequence

from . import libraries
from .result import Result, copied, log_text

_FIRST_WITH_NO_CACHE = (12, 9)


def compile_source(
    library: libraries.Library,
    source: bytes,
    name: str,
    headers: Mapping[str, bytes],
    options: Sequence[str],
) -> Result:
    """Return LTO-IR if the options have ``-dlto``, and otherwise PTX."""
    nvrtc = libraries.bindings(library)
    if nvrtc.nvrtcVersion()[1:] >= _FIRST_WITH_NO_CACHE:
        options = [*options, "--no-cache"]  # or it calls cuInit, to reach the driver's cache
    names = [os.fsencode(header) for header in headers]
    status, program = nvrtc.nvrtcCreateProgram(
        source, os.fsencode(name), len(names), list(headers.values()), names
    )
    if status:
        return Result(None, "", status.name)
    try:
        encoded = [os.fsencode(option) for option in options]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        size = nvrtc.nvrtcGetProgramLogSize(program)[1]
        log = log_text(copied(program, size, nvrtc.nvrtcGetProgramLog))
        if status:
            return Result(None, log, status.name)
        if "-dlto" in options:
            output = copied(program, nvrtc.nvrtcGetLTOIRSize(program)[1], nvrtc.nvrtcGetLTOIR)
        else:
            output = copied(program, nvrtc.nvrtcGetPTXSize(program)[1], nvrtc.nvrtcGetPTX)
            output = output.rstrip(b"\0")
        return Result(output, log) if output else Result(None, log, "no code was produced")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
