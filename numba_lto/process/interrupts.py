"""Keep Ctrl-C and forks out of Numba's loading of its registries.

Numba offers each registration once. An exception in the middle loses the rest, so that later
kernels fail or get other code, which would then be cached.
"""

import contextlib
import ctypes
import functools
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import forks

# Programs raise from these two handlers and then go on.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGALRM") if hasattr(signal, name)]
_ROOM_FOR_SIGACTION = 256
_unbroken = forks.lock()


class _Arrivals(dict[int, object]):
    def __call__(self, number: int, frame: object) -> None:
        self[number] = frame


@contextlib.contextmanager
def handlers_deferred(numbers: Iterable[int]) -> Iterator[None]:
    """Run the Python handlers of these signals after the block."""
    arrived = _Arrivals()

    def restore(number: int, handler: Callable[..., object]) -> None:
        _set_python_handler(number, handler)
        if number in arrived:
            handler(number, arrived[number])

    with contextlib.ExitStack() as stack:
        for number in numbers:
            handler = signal.getsignal(number)
            if callable(handler) and not isinstance(handler, _Arrivals) and _is_main_thread():
                # In an embedded Python, `threading` can be wrong about the main thread.
                with contextlib.suppress(ValueError):
                    _set_python_handler(number, arrived)
                    stack.callback(restore, number, handler)
        yield


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Keep the handlers and forks until after the block, which must therefore be short."""
    with handlers_deferred(_SIGNALS), contextlib.ExitStack() as stack:
        # Waiting for it could deadlock with an import, and a fork waits for its holder anyway.
        if _is_main_thread() and _unbroken.acquire(blocking=False):
            stack.callback(_unbroken.release)
        yield


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def refresh(stock: Callable[..., None], self: Any) -> None:
    """Refresh a context. Lowering does so all the time, and mostly there is nothing to load."""
    lists, size = vars(self).get("_numba_lto_loaded", ((), None))
    if size == (len(self._registries), sum(map(len, lists))):
        return stock(self)
    members = (each for registry in [*self._registries] for each in vars(registry).values())
    lists = [each for each in members if isinstance(each, list)]
    size = len(self._registries), sum(map(len, lists))
    with deferred():
        stock(self)
    self._numba_lto_loaded = lists, size


def _set_python_handler(number: int, handler: Callable[..., object]) -> None:
    """Leave the system's handler alone: a C library may have put its own before Python's."""
    if sys.platform == "win32":
        signal.signal(number, handler)
        return
    action = ctypes.create_string_buffer(_ROOM_FOR_SIGACTION)
    _c_library().sigaction(number, None, action)
    try:
        signal.signal(number, handler)
    finally:
        _c_library().sigaction(number, action, None)


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)
