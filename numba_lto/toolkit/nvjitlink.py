import ctypes
import os
from collections.abc import Sequence
from typing import Any

from ..binaries.model import Kind
from . import libraries
from .result import LinkItem, Result, log_text

INPUT_TYPES = {
    Kind.CUBIN: 1,
    Kind.PTX: 2,
    Kind.LTOIR: 3,
    Kind.FATBIN: 4,
    Kind.OBJECT: 5,
    Kind.ARCHIVE: 6,
}
_FIRST_WITH_NO_CACHE = (12, 5)


def link(
    library: libraries.Library,
    items: Sequence[LinkItem],
    options: Sequence[str],
    *,
    only_try: bool = False,
) -> Result:
    """Return PTX if the options have ``-ptx``, and otherwise a cubin.

    With `only_try`, stop once the options and the inputs have been accepted.
    """
    shared_library = libraries.load(library)
    from cuda.bindings import nvjitlink

    if nvjitlink.version() >= _FIRST_WITH_NO_CACHE:
        options = [*options, "-no-cache"]  # or each link calls cuInit, to reach the driver's cache
    try:
        handle = nvjitlink.create(len(options), list(options))
    except nvjitlink.nvJitLinkError as error:
        return Result(None, "", str(error))

    def fetch(get_size: Any, get: Any) -> bytearray:
        buffer = bytearray(get_size(handle))
        if buffer:
            get(handle, buffer)
        return buffer

    # nvJitLink keeps the pointer to a name, and cuda-bindings frees its copy on return, so this
    # one call goes through ctypes. It also reads PTX up to a NUL, which ends every bytes object.
    names = [os.fsencode(item.name) for item in items]
    output, status, culprit = None, "", None
    try:
        for index, item in enumerate(items):
            if code := shared_library.nvJitLinkAddData(
                ctypes.c_void_p(handle),
                INPUT_TYPES[item.kind],
                item.data,
                ctypes.c_size_t(len(item.data)),
                names[index],
            ):
                status, culprit = _status_name(code), index
                break
        else:
            if only_try:
                return Result(b"", "")
            nvjitlink.complete(handle)
            if "-ptx" in options:
                output = fetch(nvjitlink.get_linked_ptx_size, nvjitlink.get_linked_ptx)
            else:
                output = fetch(nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin)
    except nvjitlink.nvJitLinkError as error:
        status = str(error)
    try:
        info = log_text(fetch(nvjitlink.get_info_log_size, nvjitlink.get_info_log))
        errors = log_text(fetch(nvjitlink.get_error_log_size, nvjitlink.get_error_log))
        return Result(bytes(output) if output else None, info, status, culprit, errors)
    finally:
        nvjitlink.destroy(handle)


def _status_name(code: int) -> str:
    from cuda.bindings import nvjitlink

    try:
        return f"{nvjitlink.Result(code).name} ({code})"
    except ValueError:  # a library newer than the bindings
        return f"error {code}"
