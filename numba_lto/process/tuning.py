"""Make Numba's front end cheaper without changing what it produces."""

import functools
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from . import forks

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_SWITCH_SECONDS = 0.0005
# Python 3.12 freezes some hundred objects of its own. A program's gc.freeze() takes thousands.
_FROZEN_BY_PYTHON = 1000
_lock = forks.lock()
_users: list[bool] = []
"""For each block that is running, on any thread, whether it is loading."""
_programs_own: list[Any] = []


@contextmanager
def interpreter(*, is_loading: bool) -> Iterator[None]:
    """Make collections rarer and thread switches more frequent, until the last such block ends.

    `is_loading` says that the block imports Numba's modules, whose objects all stay.
    """
    with _lock:
        if not _users:
            _programs_own[:] = sys.getswitchinterval(), *gc.get_threshold()
        _users.append(is_loading)
        _apply(*_programs_own)
    try:
        yield
    finally:
        if is_loading and _users.count(True) == 1:
            _age_all_objects()
        with _lock:
            _users.remove(is_loading)
            _apply(*_programs_own)


def _apply(interval: float, young: int, *older: int) -> None:
    if _users:
        # A kernel's objects live until it is lowered, so collecting earlier only ages them.
        young = 0 if any(_users) or not young else max(young, _OBJECTS_BETWEEN_COLLECTIONS)
        # Threads that feed workers wait this long for the GIL after each system call.
        interval = min(interval, _SWITCH_SECONDS)
    gc.set_threshold(young, *older)
    sys.setswitchinterval(interval + 5e-7)  # it rounds down to microseconds


def _age_all_objects() -> None:
    """Move them to the oldest generation at once, where collections would visit each twice."""
    if gc.get_freeze_count() < _FROZEN_BY_PYTHON:
        gc.freeze()
        gc.unfreeze()


def flag_values(stock: Callable[..., object], self: Any) -> dict[str, object]:
    """Return the flags without reading a property for each. Typing asks 500 times a kernel."""
    return {**_default_flags(self.__class__), **self._values}


@functools.cache
def _default_flags(kind: Any) -> dict[str, object]:
    return {name: option.default for name, option in kind.options.items()}
