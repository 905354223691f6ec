"""Numba's and llvmlite's locks, guarded across a fork, and the repair of a compile cut short."""

import gc
import sys
import threading

from llvmlite.binding import ffi
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvvm
from numba.cuda.descriptor import cuda_target
from numba.cuda.dispatcher import CompilingCounter

from ...process import forks
from ..numba_core.compiler_lock import CompilerLock

_COMPILER_LOCKS = global_compiler_lock._numba_lock._lock, global_compiler_lock._cuda_lock._lock


def _repair() -> None:
    forks.free_cached_properties("numba", "llvmlite")
    contexts = [cuda_target.typing_context]
    counters: tuple[type, ...] = (CompilingCounter,)
    if cpu := sys.modules.get("numba.core.registry"):
        contexts.append(cpu.cpu_target.typing_context)
        counters += (sys.modules["numba.core.dispatcher"].CompilingCounter,)
    for context in contexts:
        context.callstack = type(context.callstack)()
    for counter in gc.get_objects():
        if type(counter) in counters:
            counter.counter = 0  # or a call of its function would be taken for a recursion


LOCK = global_compiler_lock
locked = CompilerLock(global_compiler_lock, _COMPILER_LOCKS, _repair).locked
forks.guard(ffi.lib._lock._lock)
forks.guard(nvvm._nvvm_lock)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.setting_up: dict[object, object] = {}
        """The kernels that this thread is binding, which runs their callbacks, or publishing."""


this_thread = _Thread()


def may_wait() -> bool:
    """Return False if another thread's build may need our lock, or wait for our callback."""
    return not this_thread.setting_up and not any(lock._is_owned() for lock in _COMPILER_LOCKS)
