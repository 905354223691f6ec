"""Which architecture is being compiled for, with or without a GPU."""

import functools
import os
from collections.abc import Callable
from types import SimpleNamespace

from numba.cuda import cuda_paths, dispatcher
from numba.cuda.cudadrv import nvrtc
from numba.cuda.cudadrv.error import CudaDriverError, CudaSupportError

from ...toolkit import libraries
from ..numba_core import toolkit

assuming = functools.partial(toolkit.assuming, "numba_cuda")


def get_current_device(stock: Callable[[], object]) -> object:
    capability = toolkit.assumed_capability()
    return SimpleNamespace(compute_capability=capability) if capability else stock()


def current_capability() -> tuple[int, int]:
    major, minor = dispatcher.get_current_device().compute_capability
    return major, minor


def current_capability_if_any() -> tuple[int, int] | None:
    try:
        return current_capability()
    except (CudaSupportError, CudaDriverError):
        return None


def _with_own_headers(toolkits: list[str | None]) -> list[str | None]:
    package = os.path.dirname(dispatcher.__file__)
    own = os.path.join(package, "include", str(libraries.nvrtc_version().major))
    return [own, *toolkits, os.path.join(package, "memory_management")]


TOOLKIT = toolkit.Toolkit(cuda_paths, nvrtc, _with_own_headers)
