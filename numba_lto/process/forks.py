"""Fork safety. A child inherits locks and half-done work, but not the threads that they belong to.

So a fork first waits until no other thread holds a guarded lock, or is importing a module that a
build needs. No wait is endless, since that thread may in turn be waiting for the one that forks.
"""

from __future__ import annotations

# These two take a lock before a fork. Imported first, they do so only once our wait is over.
import concurrent.futures.thread  # noqa: F401
import functools
import logging  # noqa: F401
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

SHORT_WAIT = 2.0
"""Seconds, for work of any length that the child can do without."""
LONG_WAIT = 30.0
"""Seconds, for short work that the child cannot repair."""

_NEEDED_PACKAGES = sys.stdlib_module_names | {
    "numba_lto", "numba", "numba_cuda", "numba_cuda_mlir", "llvmlite", "cuda", "numpy",
    "platformdirs", "lz4", "zstandard",
    "fsspec", "s3fs", "gcsfs", "aiobotocore", "botocore", "aiohttp",
}  # fmt: skip

Reset = Callable[[], None]


class _Guard(NamedTuple):
    lock: threading.RLock
    patience: float
    recover: weakref.WeakMethod[Reset] | None


# Resets are held weakly, or they would keep all of Numba alive through a collection at exit.
_resets: list[weakref.ref[Reset]] = []
_guards: list[_Guard] = []
_forking = threading.local()


def reset_in_child(reset: Reset) -> Reset:
    """Call a module's function in each forked child, or a method while its object lives."""
    held = weakref.WeakMethod(reset) if hasattr(reset, "__self__") else weakref.ref(reset)
    with _registering:
        _resets[:] = [*(earlier for earlier in _resets if earlier()), held]
    return reset


def lock(patience: float = LONG_WAIT, recover: Reset | None = None) -> threading.RLock:
    """Make a reentrant lock that lasts as long as the process, and is guarded."""
    made = threading.RLock()
    guard(made, patience, recover)
    return made


def guard(lock: threading.RLock, patience: float = LONG_WAIT, recover: Reset | None = None) -> None:
    """Have a fork wait `patience` seconds for this lock.

    If that was not enough, the child frees the lock and calls the bound method `recover`.
    """
    _guards.append(_Guard(lock, patience, weakref.WeakMethod(recover) if recover else None))


_registering = lock()


def free_cached_properties(*packages: str) -> None:
    """Renew the lock that Python 3.11 shares among all instances for each cached property."""
    if sys.version_info >= (3, 12):
        return
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] in packages:
            values = list(getattr(module, "__dict__", {}).values())
            for kind in [value for value in values if isinstance(value, type)]:
                for member in vars(kind).values():
                    if isinstance(member, functools.cached_property):
                        vars(member)["lock"] = threading.RLock()


def _imports_of_other_threads() -> list[str]:
    locks = sys.modules["_frozen_importlib"]._module_locks.copy()
    return [
        name
        for name, reference in locks.items()
        if name.partition(".")[0] in _NEEDED_PACKAGES
        and getattr(reference(), "owner", None) not in (None, threading.get_ident())
    ]


def _prepare() -> None:
    # Blocking on one lock while holding none needs no order among the locks.
    held: list[_Guard] = []
    _forking.held = held
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        busy = None
        for each in [each for each in _guards if each not in held]:
            if each.lock.acquire(blocking=False):
                held.append(each)
            elif waited < each.patience:
                busy = each
        if not busy and (waited > LONG_WAIT or not _imports_of_other_threads()):
            return
        _release()
        if busy is None:
            time.sleep(0.005)
        elif busy.lock.acquire(timeout=busy.patience - waited):
            held.append(busy)


def _release() -> None:
    held = getattr(_forking, "held", [])
    while held:
        held.pop().lock.release()


def _start_child() -> None:
    abandoned = [each for each in _guards if each not in getattr(_forking, "held", [])]
    _release()
    for each in abandoned:
        each.lock._at_fork_reinit()  # type: ignore[attr-defined]
    for name in _imports_of_other_threads():  # begun at the last moment: as if they had failed
        del sys.modules["_frozen_importlib"]._module_locks[name]
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]
    free_cached_properties("numba_lto")
    for reference in [*(each.recover for each in abandoned), *_resets]:
        if reference and (method := reference()):
            method()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare, after_in_parent=_release, after_in_child=_start_child)
