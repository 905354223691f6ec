"""What is noted of the kernels that a program decorates."""

from __future__ import annotations

import collections
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from .. import takeover
from ..process import forks

if TYPE_CHECKING:
    from .protocol import Dispatcher

expected: weakref.WeakKeyDictionary[Dispatcher, None] = weakref.WeakKeyDictionary()
"""Those that were not launched yet, oldest first."""
declared_names: dict[str, None] = {}
"""The user's external functions, oldest first."""
_numbers: weakref.WeakKeyDictionary[Dispatcher, int] = weakref.WeakKeyDictionary()
_counts: collections.Counter[object] = collections.Counter()
_lock = forks.lock()


def declare(name: str) -> None:
    if not name.endswith("_nbst"):  # Numbast generates both sides of these, by the hundred
        declared_names[name] = None


def next_expected() -> Dispatcher | None:
    with _lock:
        if kernel := next(iter(expected), None):
            expected.pop(kernel, None)
        return kernel


def note(kernel: Dispatcher) -> None:
    """Number the kernels of each name. In a notebook each run of a cell starts again at 0."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    function = kernel.py_func
    name = function.__module__, function.__qualname__, getattr(shell, "execution_count", None)
    with _lock:
        _numbers[kernel] = _counts[name]
        _counts[name] += 1
        expected[kernel] = None


def number_of(kernel: Dispatcher) -> int | None:
    """Return a kernel's number. A specialization has that of the kernel that it came from."""
    with _lock:
        if kernel in _numbers:
            return _numbers[kernel]
        return next((n for other, n in _numbers.items() if other.py_func is kernel.py_func), None)


def by_name(name_of: Callable[[Dispatcher], str]) -> dict[tuple[str, int], Dispatcher]:
    """Return the latest kernel of each name and number."""
    with _lock:
        return {(name_of(kernel), number): kernel for kernel, number in _numbers.items()}


def is_available(stock: Callable[[], bool]) -> bool:
    if not takeover.current or takeover.current.gpu_askers is None:
        return stock()
    takeover.current.gpu_askers.append(sys._getframe(2).f_globals.get("__name__", ""))
    return True
