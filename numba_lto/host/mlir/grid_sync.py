"""The plain launch of a kernel whose linked code syncs the grid, if the grid is too large for that.

The host's native launcher fixes whether a kernel is cooperative as it loads it, and a second load
would have its own copy of each ``__device__`` variable. So the launch is repeated, and made plain
on its way to the driver. Nothing here runs until a launch has failed in that way.
"""

import contextvars
import ctypes
import functools
import struct
import weakref
from collections.abc import Callable

from numba_cuda_mlir import _cext
from numba_cuda_mlir.descriptor import MLIRDispatcher

MADE_COOPERATIVE: weakref.WeakSet[MLIRDispatcher] = weakref.WeakSet()
"""The kernels that are cooperative only because of what their cubin showed."""
_Launch = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
# cuda-bindings cannot list the attributes of a CUlaunchConfig that it did not make.
_CONFIG = struct.Struct("40xPI")
_Attribute = ctypes.c_int * 18  # the id, padding, and 64 bytes for the value
_COOPERATIVE = 2
_is_plain = contextvars.ContextVar("is_plain", default=False)
_installed: list[object] = []  # the launcher's pointer does not keep a callback alive


def after_failed_launch(stock: Callable[[RuntimeError], None], error: RuntimeError) -> None:
    """Launch again without cooperation if that was the cause, or raise as the host does."""
    assert error.__traceback__
    launch = error.__traceback__.tb_frame.f_locals  # those of _ArgMarshaller._launch
    is_too_large = "COOPERATIVE_LAUNCH_TOO_LARGE" in str(error) and not _is_plain.get()
    if not (is_too_large and launch["self"]._dispatcher in MADE_COOPERATIVE):
        return stock(error)
    _intercept_launches()
    token = _is_plain.set(True)
    try:
        launch["self"]._launch(launch["argtypes"], launch["launch_args"], launch["launch_values"])
    finally:
        _is_plain.reset(token)


@functools.cache
def _intercept_launches() -> None:
    """Stand between the launcher and cuLaunchKernelEx, which ordinary launches do not use."""
    pointer = ctypes.c_void_p.in_dll(ctypes.CDLL(_cext.__file__), "g_cuLaunchKernelEx")
    original = _Launch(pointer.value or 0)

    def launch(config: int, *arguments: int | None) -> int:
        if _is_plain.get():
            start, count = _CONFIG.unpack(ctypes.string_at(config, _CONFIG.size))
            for attribute in (_Attribute * count).from_address(start):
                if attribute[0] == _COOPERATIVE:
                    attribute[2] = 0
        return int(original(config, *arguments))

    _installed.append(callback := _Launch(launch))
    pointer.value = ctypes.cast(callback, ctypes.c_void_p).value
