"""How long a program waits for a remote cache, and the threads that let it stop waiting."""

import collections
import threading
import time
from collections.abc import Callable

from ..process.concurrency import in_background

PATIENCE = 8.0
"""The seconds that a process may lose to slow answers before it gives the remote up."""
EXIT_WAIT = 5.0
_TOTAL_WAIT = 10.0
_PROMPT_ANSWER = 0.1
_MOST_EXCUSED = 0.4
_THREADS = 10


class Patience:
    """Counts the time lost to slow answers. Threads that wait together lose it once."""

    def __init__(self) -> None:
        self._lost = 0.0
        self._counted_until = 0.0

    def wait(self, answered: threading.Event) -> bool:
        """Return False if the patience ran out."""
        start, computing = time.monotonic(), time.process_time()
        answered.wait(_PROMPT_ANSWER + _MOST_EXCUSED + PATIENCE - self._lost)
        # The client needs the GIL, so a busy program makes a good server look slow.
        excused = _PROMPT_ANSWER + min(time.process_time() - computing, _MOST_EXCUSED)
        now = time.monotonic()
        if (lost := now - max(start + excused, self._counted_until)) > 0:
            self._lost, self._counted_until = self._lost + lost, now
        return answered.is_set() and self._lost < PATIENCE

    @property
    def at_exit(self) -> float:
        return min(EXIT_WAIT, _TOTAL_WAIT - self._lost)


class Queue:
    """Runs tasks on a few daemon threads. An executor's threads would hold up the exit."""

    def __init__(self) -> None:
        self._tasks: collections.deque[Callable[[], object]] = collections.deque()
        self._running = 0
        self._changed = threading.Condition()

    def add(self, task: Callable[[], object], *, first: bool = False) -> None:
        with self._changed:
            (self._tasks.appendleft if first else self._tasks.append)(task)
            if self._running == _THREADS:
                return
            self._running += 1
        in_background(self._work)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._tasks:
                    self._running -= 1
                    self._changed.notify_all()
                    return
                task = self._tasks.popleft()
            task()

    def finish(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._running, seconds)
