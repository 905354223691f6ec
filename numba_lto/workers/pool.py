"""The one pool. Each worker has a thread here that feeds it, and both leave when idle."""

import atexit
import collections
import pickle
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from .. import settings
from ..concurrency import Abandoned, after_fork, stoppable, wait
from ..errors import Error, WorkerError
from . import in_process, limits
from .process import Worker

IDLE_SECONDS = 20.0
IDLE_SECONDS_WITH_TOPIC = 600.0


class _Outcome(Protocol):
    @property
    def failed(self) -> bool: ...


T = TypeVar("T", bound=_Outcome)


class _Job:
    def __init__(
        self, work: Callable[[], Any], description: str, topic: str | None, in_process: bool
    ) -> None:
        self.work = work
        self.topic = topic
        self.description = description
        self.in_process = in_process
        self.started = threading.Event()
        self.finished = threading.Event()
        self.outcome: Any = None
        self.printed = ""
        self.worker: Worker | None = None
        self.stopped = False
        self.lock = threading.Lock()

    def stop(self) -> None:
        with self.lock:
            self.stopped = True
            if self.worker:
                self.worker.kill()
            elif self.in_process or not self.started.is_set():
                self.finish()

    def finish(self) -> None:
        self.started.set()
        self.finished.set()


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: collections.deque[_Job] = collections.deque()
        self._idle: dict[queue.SimpleQueue[_Job], str | None] = {}  # with each one's topic
        self._feeders = 0
        self.workers: set[Worker] = set()

    @property
    def has_idle_worker(self) -> bool:
        return bool(self._idle)

    def submit(self, job: _Job, most: int) -> None:
        try:
            self._hand_over(job, most)
        except RuntimeError:  # out of threads, or the interpreter is shutting down
            self._retire(self._perform(job, None))
            job.finish()

    def _hand_over(self, job: _Job, most: int) -> None:
        with self._lock:
            busy = self._feeders - len(self._idle)
            # The latest is the warmest, and using it lets the others leave.
            latest = {topic: inbox for inbox, topic in self._idle.items()}
            inbox = latest.get(job.topic) or latest.get(None)
            if self._feeders >= most:
                inbox = inbox or next(iter(self._idle), None)
            if busy >= most:
                self._waiting.append(job)
            elif inbox:
                del self._idle[inbox]
                inbox.put(job)
            else:
                self._feeders += 1
                try:
                    threading.Thread(
                        target=self._feed, args=(job,), name="numba_lto", daemon=True
                    ).start()
                except RuntimeError:
                    self._feeders -= 1
                    raise

    def _feed(self, job: _Job | None) -> None:
        inbox: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        worker = topic = None
        while job:
            worker = self._perform(job, worker)
            topic = (job.topic or topic) if worker else None
            job = self._next_job(inbox, job, topic)
        self._retire(worker)

    def _perform(self, job: _Job, worker: Worker | None) -> Worker | None:
        """Return the worker, if it is fit for another job."""
        try:
            if job.in_process:
                job.started.set()
                job.outcome, job.printed = in_process.run(job.work)
            elif not job.stopped:
                if worker is None or not worker.alive:
                    self._retire(worker)
                    worker = None  # in case the next line raises
                    worker = self._hire(job)
                _run_on(worker, job)
        except Exception as error:
            job.outcome = error
        # A failed link can leave nvJitLink holding a lock for ever.
        if job.stopped or isinstance(job.outcome, BaseException) or job.outcome.failed:
            self._retire(worker)
            return None
        return worker

    def _next_job(
        self, inbox: "queue.SimpleQueue[_Job]", done: _Job, topic: str | None
    ) -> _Job | None:
        with self._lock:
            job = self._waiting.popleft() if self._waiting else None
            if job is None:
                self._idle[inbox] = topic
        done.finish()  # only now, so that the caller's next job finds this worker idle
        if job:
            return job
        try:
            return inbox.get(timeout=IDLE_SECONDS_WITH_TOPIC if topic else IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                if inbox not in self._idle:
                    return inbox.get()
                del self._idle[inbox]
                self._feeders -= 1
                return None

    def _hire(self, job: _Job) -> Worker:
        try:
            worker = Worker()
        except (OSError, TypeError) as error:
            raise _cannot_start(job, error) from None
        self.workers.add(worker)
        return worker

    def _retire(self, worker: Worker | None) -> None:
        if worker:
            self.workers.discard(worker)
            worker.close()


def _cannot_start(job: _Job, cause: object) -> WorkerError:
    return WorkerError(
        f"No worker could be started with {sys.executable!r} for {job.description}: {cause}. "
        "Set NUMBA_LTO_WORKERS=0 to compile in this process.",
        job.printed,
    )


def _run_on(worker: Worker, job: _Job) -> None:
    message = pickle.dumps(job.work)
    with job.lock:
        if job.stopped:
            return
        job.worker = worker
        job.started.set()
    reply = worker.exchange(message)
    with job.lock:
        job.worker = None
    job.printed = worker.printed()
    if reply is not None:
        job.outcome = pickle.loads(reply)
        return
    cause = worker.cause_of_death()
    if not worker.is_ready and cause != "SIGKILL":
        job.outcome = _cannot_start(job, cause)
        return
    advice = (
        "If the system ran out of memory, lower NUMBA_LTO_WORKERS."
        if cause == "SIGKILL"
        else "A damaged input is the usual cause: rebuild it, or try `numba-lto inspect` on it."
    )
    message_text = f"The worker crashed ({cause}) while {job.description}. {advice}"
    job.outcome = WorkerError(message_text, job.printed)


_pool = _Pool()


def size() -> int:
    workers = settings.current().workers
    return limits.default_worker_count() if workers is None else workers


def has_idle_worker() -> bool:
    return _pool.has_idle_worker


def run(work: Callable[[], T], description: str, topic: str | None = None) -> tuple[T, str]:
    """Run picklable `work` in a worker. Return its result and what it wrote to stderr.

    Jobs with a `topic` go to the worker that last had it, which stays longer for them.
    """
    most, timeout = size(), settings.current().timeout
    job = _Job(work, description, topic, in_process=most == 0)
    with stoppable(job.stop):
        _pool.submit(job, max(most, 1))
        wait(job.started)
        if not _wait_at_most(job.finished, timeout):
            job.stop()
            job.finished.wait(5)
            raise WorkerError(
                f"The worker timed out after {timeout:g} s while {description}. "
                "If it needs that long, raise NUMBA_LTO_TIMEOUT.",
                job.printed,
            )
    if job.stopped:
        raise Abandoned
    if isinstance(job.outcome, Error) and job.printed and not job.outcome.log:
        raise type(job.outcome)(job.outcome.message, job.printed)
    if isinstance(job.outcome, BaseException):
        raise job.outcome
    return job.outcome, job.printed


def _wait_at_most(event: threading.Event, seconds: float) -> bool:
    while seconds > 0 and not event.wait(min(seconds, 0.5)):
        seconds -= 0.5
    return event.is_set()


@after_fork
def _start_afresh() -> None:
    global _pool
    for worker in list(_pool.workers):
        worker.disown()
    _pool = _Pool()


@atexit.register
def _kill_workers() -> None:
    for worker in list(_pool.workers):
        worker.kill(wait=True)  # a later exit handler may still compile, and must not pick it
