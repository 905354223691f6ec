"""Make numba_lto's errors catchable as what a host raises in their place."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from ... import errors


@functools.cache
def _mixed(own: type[errors.Error], cudadrv: ModuleType) -> type[errors.Error]:
    from cuda.bindings.nvjitlink import nvJitLinkError
    from cuda.bindings.nvvm import nvvmError
    from cuda.core._utils.cuda_utils import NVRTCError

    linker_error = cudadrv.driver.LinkerError
    table: dict[type, tuple[type, ...]] = {
        errors._MissingFileError: (linker_error, FileNotFoundError),
        errors._InputTypeError: (linker_error, TypeError),
        errors._NvvmError: (nvvmError, cudadrv.error.NvvmError),
        errors.CompileError: (NVRTCError, cudadrv.error.NvrtcError),
        errors.LinkError: (linker_error, nvJitLinkError),
        errors.WorkerError: (linker_error, nvJitLinkError),
    }
    stock = next((table[base] for base in own.__mro__ if base in table), ())
    public = next(base for base in own.__mro__ if not base.__name__.startswith("_"))
    # `status` is what nvJitLinkError and nvvmError carry.
    namespace = {"__module__": "numba_lto", "status": None}
    return type(public.__name__, (own, *stock), namespace) if stock else own


@contextmanager
def also_as(cudadrv: ModuleType) -> Iterator[None]:
    """Make the block's errors also instances of the host's, whose types are in `cudadrv`."""
    try:
        yield
    except errors.Error as error:
        own: type = type(error)
        if own.__module__ != errors.__name__ or _mixed(own, cudadrv) is own:
            raise
        mixed = _mixed(own, cudadrv)(error.message, error.log)
        mixed.args = error.args
        raise mixed.with_traceback(error.__traceback__) from error.__cause__
