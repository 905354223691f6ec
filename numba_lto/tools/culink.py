"""The driver's linker. It needs the caller's CUDA context, so it runs in the calling thread."""

import ctypes
import os
from collections.abc import Sequence

from ..binaries.model import Arch, Kind
from ..errors import LinkError, ToolchainError
from .result import LinkItem, Result, log_text

_INPUT_TYPES = {
    Kind.CUBIN: "CU_JIT_INPUT_CUBIN",
    Kind.PTX: "CU_JIT_INPUT_PTX",
    Kind.FATBIN: "CU_JIT_INPUT_FATBINARY",
    Kind.OBJECT: "CU_JIT_INPUT_OBJECT",
    Kind.ARCHIVE: "CU_JIT_INPUT_LIBRARY",
}
_SWITCHES = {
    "-g": "CU_JIT_GENERATE_DEBUG_INFO",
    "-lineinfo": "CU_JIT_GENERATE_LINE_INFO",
    "-verbose": "CU_JIT_LOG_VERBOSE",
}
_TARGET_BASES = {"": 0, "a": 0x10000, "f": 0x20000}
_LOG_SIZE = 1 << 20


def translate(options: Sequence[str]) -> dict[str, int]:
    """Turn nvJitLink's options into the driver's."""
    values = {}
    for option in options:
        name, _, value = option.partition("=")
        if option in _SWITCHES:
            values[_SWITCHES[option]] = 1
        elif name == "-arch" and (arch := Arch.parse(value)):
            values["CU_JIT_TARGET"] = _TARGET_BASES[arch.suffix] + arch.number
        elif name == "-maxrregcount" and value.isdigit():
            values["CU_JIT_MAX_REGISTERS"] = int(value)
        elif option in ("-O0", "-O1", "-O2", "-O3"):
            values["CU_JIT_OPTIMIZATION_LEVEL"] = int(option[2])
        else:
            raise LinkError(
                f"The driver's linker cannot take the option {option}. "
                "Remove the option, or link with nvJitLink."
            )
    return values


def link(items: Sequence[LinkItem], options: Sequence[str]) -> Result:
    from cuda.bindings import driver

    info, errors = bytearray(_LOG_SIZE), bytearray(_LOG_SIZE)
    settings = {
        **translate(options),
        "CU_JIT_INFO_LOG_BUFFER": info,
        "CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES": _LOG_SIZE,
        "CU_JIT_ERROR_LOG_BUFFER": errors,
        "CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES": _LOG_SIZE,
    }
    # The driver keeps pointers to the option arrays, the buffers and the names until
    # cuLinkDestroy. `state` owns the arrays, and this frame owns the rest.
    names = [os.fsencode(item.name) for item in items]
    keys = [getattr(driver.CUjit_option, key) for key in settings]
    status, state = driver.cuLinkCreate(len(keys), keys, list(settings.values()))
    if status:
        raise ToolchainError(
            f"The driver's linker could not start: {status.name}. It needs a GPU that the driver "
            "can target; nvJitLink needs none."
        )
    output = culprit = None
    try:
        for index, item in enumerate(items):
            kind = getattr(driver.CUjitInputType, _INPUT_TYPES[item.kind])
            data = item.data + b"\0" if item.kind is Kind.PTX else item.data
            (status,) = driver.cuLinkAddData(
                state, kind, data, len(data), names[index], 0, None, None
            )
            if status:
                culprit = index
                break
        else:
            status, address, size = driver.cuLinkComplete(state)
            if not status:
                output = ctypes.string_at(int(address), size)
    finally:
        driver.cuLinkDestroy(state)
    return Result(output, log_text(info), status.name if status else "", culprit, log_text(errors))
