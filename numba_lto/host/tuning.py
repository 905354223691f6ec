"""Make Numba's front end cheaper without changing what it produces."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_SWITCH_SECONDS = 0.0005


@contextmanager
def interpreter() -> Iterator[None]:
    """These settings belong to the whole process, so only one thread at a time may use this."""
    young, *older = gc.get_threshold()
    interval = sys.getswitchinterval()
    # A kernel's objects live until it is lowered, so collecting earlier only ages them.
    gc.set_threshold(young and max(young, _OBJECTS_BETWEEN_COLLECTIONS), *older)
    # Threads that feed workers wait this long for the GIL after each system call.
    sys.setswitchinterval(min(interval, _SWITCH_SECONDS))
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
        sys.setswitchinterval(interval + 5e-7)  # it rounds down to microseconds


def flag_values(stock: Callable[..., Any], self: Any) -> dict[str, Any]:
    """Typing compares flags 500 times a kernel, and numba-cuda reads a property for each flag."""
    given = self._values
    return {name: given.get(name, option.default) for name, option in self.options.items()}
