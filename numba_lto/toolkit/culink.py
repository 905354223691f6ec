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

    info, errors = (ctypes.create_string_buffer(_LOG_SIZE) for _ in range(2))
    settings = {
        **translate(options),
        "CU_JIT_INFO_LOG_BUFFER": ctypes.addressof(info),
        "CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES": _LOG_SIZE,
        "CU_JIT_ERROR_LOG_BUFFER": ctypes.addressof(errors),
        "CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES": _LOG_SIZE,
    }
    # The driver keeps pointers to the option arrays, the buffers and the names until
    # cuLinkDestroy. cuda-bindings frees the keys at once, so these calls go through ctypes.
    library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    keys = (ctypes.c_int * len(settings))(*(getattr(driver.CUjit_option, k) for k in settings))
    values = (ctypes.c_void_p * len(settings))(*settings.values())
    names = [os.fsencode(item.name) for item in items]
    state, address, size = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()
    if status := library.cuLinkCreate_v2(len(keys), keys, values, ctypes.byref(state)):
        raise ToolchainError(
            f"The driver's linker could not start: {driver.CUresult(status).name}. It needs a GPU "
            "that the driver can target; nvJitLink needs none."
        )
    output = culprit = None
    try:
        for index, item in enumerate(items):
            kind = int(getattr(driver.CUjitInputType, _INPUT_TYPES[item.kind]))
            length = ctypes.c_size_t(len(item.data) + (item.kind is Kind.PTX))  # with its NUL
            if status := library.cuLinkAddData_v2(
                state, kind, item.data, length, names[index], 0, None, None
            ):
                culprit = index
                break
        else:
            status = library.cuLinkComplete(state, ctypes.byref(address), ctypes.byref(size))
            if not status:
                output = ctypes.string_at(address, size.value)
    finally:
        library.cuLinkDestroy(state)
    name = driver.CUresult(status).name if status else ""
    return Result(output, log_text(info.value), name, culprit, log_text(errors.value))
