"""One worker as its parent sees it, and the errors for a worker that does not finish its job."""

import pickle
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from ... import settings
from ...errors import Error, WorkerError
from ..concurrency import Overdue, in_background, result_of
from . import protocol
from .children import Child

_SENT_FROM_OUTSIDE = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")


class CannotStart(Exception):
    """The interpreter ended by itself before it was a worker."""


class OutOfThreads(Exception):
    """The system refused the worker a thread, as it does near a limit on processes."""


def timed_out(description: str, printed: str = "") -> WorkerError:
    return WorkerError(
        f"The worker timed out after {settings.current().timeout:g} s while {description}. "
        "If it needs that long, raise NUMBA_LTO_TIMEOUT.",
        printed,
    )


class Worker(Child):
    def __init__(self, interpreter: str) -> None:
        self.interpreter, self._is_ready = interpreter, False
        self.closed, self._exchanging = threading.Event(), threading.Lock()
        self.has_run: set[type] = set()
        super().__init__(interpreter, f"{__package__}.main", sys.path)

    def run(self, work: Callable[[], object], description: str, pool_size: int) -> tuple[Any, str]:
        """Return the result of `work`, and what it wrote to stderr."""
        self.has_run.add(type(work))
        timeout = settings.current().timeout
        try:
            # On Windows, a wait for a pipe has no time limit and cannot be interrupted.
            reply = result_of(in_background(lambda: self.exchange(work)), timeout)
        except Overdue:
            if self._is_ready:
                raise timed_out(description, self.printed()) from None
            raise WorkerError(
                f"{self.interpreter} did not become ready as a worker within {timeout:g} s, for "
                f"{description}. Set NUMBA_LTO_WORKERS=0 to compile in this process.",
                self.printed(),
            ) from None
        if reply is None:
            raise WorkerError(self._explain_death(description, pool_size), self.printed())
        outcome, printed = pickle.loads(reply), self.printed()
        if isinstance(outcome, Error):
            raise type(outcome)(outcome.message, outcome.log or printed)
        return outcome, printed

    def exchange(self, work: object) -> bytearray | None:
        """Return the reply, or None if the worker died."""
        assert self.process.stdin and self.process.stdout
        try:
            with self._exchanging:
                if not self._is_ready:
                    if not any(line.endswith(protocol.READY) for line in self.process.stdout):
                        return None
                    self._is_ready = True
                    self.printed()  # what Python said as it started belongs to no job
                protocol.send(self.process.stdin, work)
                return protocol.receive(self.process.stdout)
        except (EOFError, OSError):
            return None

    def close(self) -> None:
        self.kill()
        self._exchanging.acquire(timeout=5)  # a pipe that is being read must keep its number
        self.disown()
        self.closed.set()

    def _explain_death(self, description: str, pool_size: int) -> str:
        self.wait(1)
        status = self.kill()
        if status == protocol.OUT_OF_THREADS:
            raise OutOfThreads
        cause = {-each: each.name for each in signal.Signals}.get(status or 0)
        cause = cause or f"exit status {status}"
        stopped = f"The worker was stopped ({cause}) while {description}."
        if cause in _SENT_FROM_OUTSIDE:
            return f"{stopped} The signal came from outside, and no input is at fault. Build again."
        if cause == "SIGKILL":
            fix = "lower NUMBA_LTO_WORKERS" if pool_size > 1 else "give the program more"
            return f"{stopped} If the system ran out of memory, {fix}. Otherwise build again."
        if not self._is_ready:
            raise CannotStart(f"{cause}. {self.printed()}")
        if cause == "SIGXCPU":
            return f"{stopped} It used up its processor time: raise `ulimit -t`."
        return (
            f"The worker crashed ({cause}) while {description}. A damaged input is the "
            "usual cause: rebuild it, or try `numba-lto inspect` on it."
        )
