"""Which architecture is being compiled for, with or without a GPU."""

import functools
from collections.abc import Callable
from types import SimpleNamespace

from numba.cuda import dispatcher
from numba.cuda.cudadrv.error import CudaDriverError, CudaSupportError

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


TOOLKIT = toolkit.Toolkit("numba.cuda")
