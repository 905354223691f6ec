"""Make numba_lto's errors catchable as what numba-cuda raises in their place."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .. import errors


def _stock_types(own: type[errors.Error]) -> tuple[type, ...]:
    from cuda.bindings.nvjitlink import nvJitLinkError
    from cuda.bindings.nvvm import nvvmError
    from cuda.core._utils.cuda_utils import NVRTCError
    from numba.cuda.cudadrv.driver import LinkerError
    from numba.cuda.cudadrv.error import NvrtcError, NvvmError

    table: dict[type, tuple[type, ...]] = {
        errors._MissingFileError: (LinkerError, FileNotFoundError),
        errors._InputTypeError: (LinkerError, TypeError),
        errors._NvvmError: (nvvmError, NvvmError),
        errors.CompileError: (NVRTCError, NvrtcError),
        errors.LinkError: (LinkerError, nvJitLinkError),
        errors.WorkerError: (LinkerError, nvJitLinkError),
    }
    return next((table[base] for base in own.__mro__ if base in table), ())


@functools.cache
def _mixed(own: type[errors.Error]) -> type[errors.Error]:
    public = next(base for base in own.__mro__ if not base.__name__.startswith("_"))
    stock = _stock_types(own)
    # `status` is what nvJitLinkError and nvvmError carry.
    namespace = {"__module__": "numba_lto", "status": None}
    return type(public.__name__, (own, *stock), namespace) if stock else own


@contextmanager
def also_as_stock() -> Iterator[None]:
    try:
        yield
    except errors.Error as error:
        own: Any = type(error)
        if own.__module__ != errors.__name__ or _mixed(own) is own:
            raise
        mixed = _mixed(own)(error.message, error.log)
        mixed.args = error.args
        raise mixed.with_traceback(error.__traceback__) from error.__cause__
