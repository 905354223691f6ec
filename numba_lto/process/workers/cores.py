"""The cores that workers and builders share, and the order in which they get one."""

import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field

from .. import forks
from ..concurrency import Abandoned, stoppable, wait

URGENT = 0


@dataclass(eq=False)
class Priority:
    rank: int
    """`URGENT` for work that the program waits for. Guesses count from 1, in order of need."""


priority: contextvars.ContextVar[Priority | None] = contextvars.ContextVar("priority", default=None)
"""Of the work in this context. None is urgent."""
idle: Callable[[], AbstractContextManager[None]] = nullcontext
"""Wraps each wait for another process. A builder replaces it, to give its core back meanwhile."""


@dataclass(eq=False)
class Turn:
    priority: Priority
    cores: int
    has_come: threading.Event = field(default_factory=threading.Event)


class _Cores:
    def __init__(self) -> None:
        self._lock = forks.lock()
        self._reset()
        forks.reset_in_child(self._reset)

    def _reset(self) -> None:
        self._running: set[Turn] = set()
        self._waiting: list[Turn] = []

    def take(self, cores: int) -> Turn:
        """Wait for one of so many cores. Guesses leave one of them to the program."""
        turn = Turn(priority.get() or Priority(URGENT), cores)
        try:
            with stoppable(lambda: self.release(turn)):
                with self._lock:
                    self._waiting.append(turn)
                    self._hand_out()
                wait(turn.has_come)
        except BaseException:
            self.release(turn)
            raise
        if turn not in self._running:
            raise Abandoned
        return turn

    def release(self, turn: Turn) -> None:
        with self._lock:
            self._running.discard(turn)
            if turn in self._waiting:
                self._waiting.remove(turn)
                turn.has_come.set()
            self._hand_out()

    def hurry(self, work: Priority) -> None:
        with self._lock:
            work.rank = URGENT
            self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting:
            turn = min(self._waiting, key=lambda each: each.priority.rank)
            guesses = sum(each.priority.rank != URGENT for each in (*self._running, turn))
            if len(self._running) >= turn.cores or guesses > max(turn.cores - 1, 1):
                return
            self._waiting.remove(turn)
            self._running.add(turn)
            turn.has_come.set()


_cores = _Cores()
take, release, hurry = _cores.take, _cores.release, _cores.hurry


@contextmanager
def one_of(cores: int) -> Iterator[None]:
    turn = take(cores)
    try:
        yield
    finally:
        release(turn)
