"""The call of nvJitLink."""

import ctypes
import os
from collections.abc import Sequence

from ..binaries.model import Kind
from .libraries import Library, bindings, load
from .result import LinkItem, Result, copied, log_text

_NUMBERED = Kind.CUBIN, Kind.PTX, Kind.LTOIR, Kind.FATBIN, Kind.OBJECT, Kind.ARCHIVE
INPUT_TYPES = {kind: number for number, kind in enumerate(_NUMBERED, 1)}
_FIRST_WITH_NO_CACHE = (12, 5)


def link(
    library: Library, items: Sequence[LinkItem], options: Sequence[str], *, only_try: bool = False
) -> Result:
    """Return PTX if the options have ``-ptx``, and otherwise a cubin.

    With `only_try`, stop once the options and the inputs have been accepted.
    """
    nvjitlink, add_data = bindings(library), load(library).nvJitLinkAddData
    if nvjitlink.version() >= _FIRST_WITH_NO_CACHE:
        options = [*options, "-no-cache"]  # or each link calls cuInit, to reach the driver's cache
    try:
        handle = nvjitlink.create(len(options), list(options))
    except nvjitlink.nvJitLinkError as error:
        return Result(None, "", str(error))

    def fetch(getter: str) -> bytes:
        size = getattr(nvjitlink, f"{getter}_size")(handle)
        return copied(handle, size, getattr(nvjitlink, getter))

    # nvJitLink keeps the pointer to a name, and cuda-bindings frees its copy on return, so this
    # one call goes through ctypes. It also reads PTX up to a NUL, which ends every bytes object.
    names = [os.fsencode(item.name) for item in items]
    output, status, culprit = b"", "", None
    try:
        for index, (_, kind, data, _) in enumerate(items):
            address, size = ctypes.c_void_p(handle), ctypes.c_size_t(len(data))
            if code := add_data(address, INPUT_TYPES[kind], data, size, names[index]):
                known = {int(each): f"{each.name} ({code})" for each in nvjitlink.Result}
                status, culprit = known.get(code, f"error {code}"), index
                break
        else:
            if not only_try:
                nvjitlink.complete(handle)
                output = fetch("get_linked_ptx" if "-ptx" in options else "get_linked_cubin")
    except nvjitlink.nvJitLinkError as error:
        status = str(error)
    try:
        if only_try and not status:
            return Result(b"", "")
        info, errors = (log_text(fetch(getter)) for getter in ("get_info_log", "get_error_log"))
        return Result(output or None, info, status, culprit, errors)
    finally:
        nvjitlink.destroy(handle)
