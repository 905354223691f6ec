"""The one pool. Each worker has a thread here that feeds it, and both leave when idle."""

import atexit
import collections
import contextlib
import errno
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

from ... import settings
from ...errors import Error, WorkerError
from .. import activity, descriptors, forks
from ..concurrency import Abandoned, stoppable, wait
from . import cores, interpreters, limits
from .in_process import LocalTools
from .job import CannotStart, Fallible, Job, OutOfThreads
from .process import STARTING, TOOLS_FOLDER, Worker

IDLE_SECONDS = 20.0
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)

T = TypeVar("T", bound=Fallible)
_Job = Job[Fallible]


class _Pool:
    def __init__(self) -> None:
        self._lock = forks.lock()
        self._waiting: collections.deque[_Job] = collections.deque()
        self._idle: list[queue.SimpleQueue[_Job]] = []
        self._feeders = 0
        self._workers: set[Worker] = set()
        self._failed_interpreters: set[str] = set()
        self._local_tools = LocalTools()
        self.is_own_worker = False
        forks.reset_in_child(self._reset)

    def _reset(self) -> None:
        while self._workers:
            self._workers.pop().disown()
        self._waiting.clear()
        self._idle.clear()
        self._feeders = 0

    def kill_workers(self) -> None:
        for worker in list(self._workers):
            worker.kill(wait=True)  # a later exit handler may still compile, and must not pick it

    def has_idle_worker(self) -> bool:
        return bool(self._idle)

    def size(self) -> int:
        """Return the most workers that there can be. With 0, the tools run in this process."""
        if self.is_own_worker:
            return 0
        wanted = settings.current().workers
        if wanted is None:
            wanted = limits.default_worker_count()
        allowed = limits.allowed_by_descriptors(len(self._workers)) if self._interpreter() else 0
        return max(min(wanted, allowed), 0 if self._local_tools.usable else 1)

    def _interpreter(self) -> str | None:
        untried = (p for p in interpreters.candidates() if p not in self._failed_interpreters)
        return next(untried, None)

    def submit(self, job: _Job) -> None:
        try:
            self._hand_over(job, max(job.pool_size, 1))
        except RuntimeError:  # out of threads, or the interpreter is shutting down
            self._retire(self._perform(job, None))
            job.finish()

    def _hand_over(self, job: _Job, most: int) -> None:
        with self._lock:
            if self._feeders - len(self._idle) >= most:
                self._waiting.append(job)
            elif self._idle:
                self._idle.pop().put(job)  # the latest is the warmest, and so the others can leave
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
        worker = None
        while job:
            worker = self._perform(job, worker)
            job = self._next_job(inbox, job)
        self._retire(worker)

    def _perform(self, job: _Job, worker: Worker | None) -> Worker | None:
        """Return the worker, if it is fit for another job."""
        try:
            while job.outcome is None and not job.stopped:
                if job.pool_size and (worker is None or not worker.alive):
                    self._retire(worker)
                    worker = None  # in case the next line raises
                    worker = self._start_worker()
                if job.pool_size and worker:
                    self._run_on(worker, job)
                else:
                    self._run_here(job)
        except Exception as error:
            job.outcome = error
        if job.succeeded:
            return worker
        self._retire(worker)  # a failed link can leave nvJitLink holding a lock for ever
        return None

    def _run_on(self, worker: Worker, job: _Job) -> None:
        try:
            job.run_on(worker)
        except CannotStart as cause:
            self._give_up_on(worker.interpreter, cause)
        except OutOfThreads:
            self._run_here(job)

    def _run_here(self, job: _Job) -> None:
        if not self._local_tools.usable:
            raise WorkerError(
                f"No worker could be started for {job.description}, and this process cannot run "
                "the tools itself, because it was forked while they were locked. Fork before "
                "compiling, or use multiprocessing's start method 'spawn'."
            )
        with contextlib.chdir(TOOLS_FOLDER) if self.is_own_worker else contextlib.nullcontext():
            job.run_here(self._local_tools.run)

    def _next_job(self, inbox: "queue.SimpleQueue[_Job]", done: _Job) -> _Job | None:
        with self._lock:
            job = self._waiting.popleft() if self._waiting else None
            if job is None:
                self._idle.append(inbox)
        done.finish()  # only now, so that the caller's next job finds this worker idle
        if job:
            return job
        try:
            return inbox.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                if inbox not in self._idle:
                    return inbox.get()
                self._idle.remove(inbox)
                self._feeders -= 1
                return None

    def _start_worker(self) -> Worker | None:
        while interpreter := self._interpreter():
            try:
                with STARTING:
                    self._workers.add(worker := Worker(interpreter))
                return worker
            except OSError as error:
                if error.errno in _SHORTAGES:
                    return None
                self._give_up_on(interpreter, error)
        return None

    def _give_up_on(self, interpreter: str, cause: Exception) -> None:
        self._failed_interpreters.add(interpreter)
        activity.logger.info("%s cannot run a worker: %s", interpreter, cause)

    def _retire(self, worker: Worker | None) -> None:
        if worker:
            worker.close()
            self._workers.discard(worker)


_pool = _Pool()
atexit.register(lambda: _pool.kill_workers())


def size() -> int:
    return _pool.size()


def has_idle_worker() -> bool:
    return _pool.has_idle_worker()


def become_own_worker() -> None:
    """Run the tools in this process as a worker would. It must build on one thread only."""
    _pool.is_own_worker = True


def run(work: Callable[[], T], description: str) -> tuple[T, str]:
    """Run picklable `work` in a worker. Return its result and what it wrote to stderr."""
    descriptors.reserve_standard_streams()
    timeout = settings.current().timeout
    job = Job(work, description, size())
    with cores.one_of(max(job.pool_size, 1)), stoppable(job.stop):
        _pool.submit(job)
        wait(job.started)
        if not _wait_at_most(job.finished, timeout):
            message = job.explain_timeout(timeout)
            job.stop()
            job.finished.wait(5)
            raise WorkerError(message, job.printed)
    if job.stopped or job.outcome is None:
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
