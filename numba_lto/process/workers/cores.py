"""The cores that workers and builders share, and the order in which they get one."""

import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field

from .. import concurrency, forks

URGENT = 0


@dataclass(eq=False)
class Priority:
    rank: int
    """`URGENT` for work that the program waits for. Guesses count from 1, in order of need."""

    def hurry(self) -> None:
        self.rank = URGENT
        _hand_out()


@dataclass(eq=False)
class _Turn:
    priority: Priority
    cores: int
    has_come: threading.Event = field(default_factory=threading.Event)


priority: contextvars.ContextVar[Priority | None] = contextvars.ContextVar("priority", default=None)
"""Of the work in this context. None is urgent."""
idle: Callable[[], AbstractContextManager[None]] = nullcontext
"""Wraps each wait for another process. A builder replaces it, to give its core back meanwhile."""
_lock = forks.lock()
_turns: list[_Turn] = []


@contextmanager
def one_of(cores: int) -> Iterator[None]:
    """Hold one of so many cores. Guesses leave one of them to the program."""
    turn = _Turn(priority.get() or Priority(URGENT), max(cores, 1))
    try:
        with _lock:
            _turns.append(turn)
            _hand_out()
        concurrency.wait(turn.has_come)
        yield
    finally:
        with _lock:
            _turns[:] = [other for other in _turns if other is not turn]
            _hand_out()


def _hand_out() -> None:
    with _lock:
        running = [turn for turn in _turns if turn.has_come.is_set()]
        waiting = [turn for turn in _turns if not turn.has_come.is_set()]
        for turn in sorted(waiting, key=lambda each: each.priority.rank):
            running.append(turn)
            guesses = sum(each.priority.rank != URGENT for each in running)
            if len(running) > turn.cores or guesses > max(turn.cores - 1, 1):
                return
            turn.has_come.set()


@forks.reset_in_child
def _forget_turns() -> None:
    _turns.clear()
