"""Which architecture is being compiled for, with or without a GPU, and the host's lock."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba_cuda_mlir import tools
from numba_cuda_mlir.descriptor import mlir_target
from numba_cuda_mlir.numba_cuda.core.compiler_lock import global_compiler_lock
from numba_cuda_mlir.numba_cuda.cudadrv.error import CudaDriverError, CudaSupportError

from ...process import forks
from ...toolkit import architectures
from ..numba_core import toolkit
from ..numba_core.compiler_lock import CompilerLock

LOCK = global_compiler_lock
assuming = functools.partial(toolkit.assuming, "mlir")


def is_in_front_end() -> bool:
    return toolkit.compiling_host() == "mlir"


def get_gpu_compute_capability(stock: Callable[[type], object], as_type: type = str) -> object:
    if (capability := toolkit.assumed_capability()) is None:
        return stock(as_type)
    return capability if as_type is tuple else str(architectures.of_device(capability))


def current_capability() -> tuple[int, int] | None:
    try:
        major, minor = tools.get_gpu_compute_capability(tuple)
    except (CudaSupportError, CudaDriverError):
        return None
    return major, minor


TOOLKIT = toolkit.Toolkit("numba_cuda_mlir.numba_cuda")


def _repair() -> None:
    forks.free_cached_properties("numba_cuda_mlir")
    context = mlir_target.typing_context
    context.callstack = type(context.callstack)()


locked = CompilerLock(LOCK, [LOCK._lock], _repair).locked
forks.guard(mlir_target._initialization_lock)


def times_locked() -> int:
    """Return how often this thread has taken the host's lock."""
    count = re.search(r"count=(\d+)", repr(LOCK._lock))
    return int(count[1]) if count and LOCK._lock._is_owned() else 0


@contextmanager
def unlocked() -> Iterator[None]:
    """Let other threads compile, however often this one has taken the lock."""
    state = LOCK._lock._release_save() if times_locked() else None
    try:
        yield
    finally:
        if state:
            LOCK._lock._acquire_restore(state)
