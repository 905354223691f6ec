"""One run of a tool, and the errors for a worker that does not finish it."""

import pickle
import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from ...errors import WorkerError
from .process import Worker
from .protocol import OUT_OF_THREADS

_SENT_FROM_OUTSIDE = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")


class Fallible(Protocol):
    @property
    def failed(self) -> bool: ...


T = TypeVar("T", bound=Fallible, covariant=True)


class CannotStart(Exception):
    """The interpreter ended by itself before it was a worker."""


class OutOfThreads(Exception):
    """The system refused the worker a thread, as it does near a limit on processes."""


class Job(Generic[T]):
    def __init__(self, work: Callable[[], T], description: str, pool_size: int) -> None:
        self.work = work
        self.description = description
        self.pool_size = pool_size
        self.started = threading.Event()
        self.finished = threading.Event()
        self.outcome: T | BaseException | None = None
        self.printed = ""
        self.stopped = False
        self._worker: Worker | None = None
        self._in_process = False
        self._lock = threading.Lock()

    @property
    def succeeded(self) -> bool:
        outcome = self.outcome
        return not (
            self.stopped or outcome is None or isinstance(outcome, BaseException) or outcome.failed
        )

    def stop(self) -> None:
        with self._lock:
            self.stopped = True
            if self._worker:
                self._worker.kill()
            elif self._in_process or not self.started.is_set():
                self.finish()

    def finish(self) -> None:
        self.started.set()
        self.finished.set()

    def run_here(self, run: Callable[[Callable[[], T]], tuple[T, str]]) -> None:
        with self._lock:
            if self.stopped:
                return
            self._in_process = True
            self.started.set()
        self.outcome, self.printed = run(self.work)

    def run_on(self, worker: Worker) -> None:
        message = pickle.dumps(self.work)
        with self._lock:
            if self.stopped:
                return
            self._worker = worker
            self.started.set()
        reply = worker.exchange(message)
        with self._lock:
            self._worker = None
        self.printed = worker.printed()
        if reply is not None:
            self.outcome = pickle.loads(reply)
            return
        cause = worker.cause_of_death()
        if cause == f"exit status {OUT_OF_THREADS}":
            raise OutOfThreads
        if not worker.is_ready and cause not in ("SIGKILL", *_SENT_FROM_OUTSIDE):
            raise CannotStart(f"{cause}. {self.printed}")
        self.outcome = WorkerError(self._explain_death(cause), self.printed)

    def _explain_death(self, cause: str) -> str:
        stopped = f"The worker was stopped ({cause}) while {self.description}."
        if cause in _SENT_FROM_OUTSIDE:
            return f"{stopped} The signal came from outside, and no input is at fault. Build again."
        if cause == "SIGXCPU":
            return f"{stopped} It used up its processor time: raise `ulimit -t`."
        if cause == "SIGKILL":
            fix = "lower NUMBA_LTO_WORKERS" if self.pool_size > 1 else "give the program more"
            return f"{stopped} If the system ran out of memory, {fix}. Otherwise build again."
        return (
            f"The worker crashed ({cause}) while {self.description}. A damaged input is the "
            "usual cause: rebuild it, or try `numba-lto inspect` on it."
        )

    def explain_timeout(self, seconds: float) -> str:
        if (worker := self._worker) and not worker.is_ready:
            return (
                f"{worker.interpreter} did not become ready as a worker within {seconds:g} s, for "
                f"{self.description}. Set NUMBA_LTO_WORKERS=0 to compile in this process."
            )
        return (
            f"The worker timed out after {seconds:g} s while {self.description}. "
            "If it needs that long, raise NUMBA_LTO_TIMEOUT."
        )
