"""The one pool. A thread that has a core takes a worker for its job, and then puts it back."""

import atexit
import contextlib
import errno
import math
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from ... import settings
from ...errors import WorkerError
from .. import activity, concurrency, descriptors, forks
from . import children, cores, limits
from .in_process import LOCAL_TOOLS
from .worker import CannotStart, OutOfThreads, Worker, timed_out

IDLE_SECONDS = 20.0
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)

is_own_worker = False
"""Whether this process runs the tools as a worker would. It must then build on one thread only."""
_idle: dict[Worker, float] = {}
"""Since when each has been idle. A worker belongs to the thread that removes it from here."""
_failed_interpreters: set[str] = set()


class Fallible(Protocol):
    @property
    def failed(self) -> bool: ...


T = TypeVar("T", bound=Fallible)


def size() -> int:
    """Return the most workers that there can be. With 0, the tools run in this process."""
    if is_own_worker:
        return 0
    wanted = settings.current().workers
    if wanted is None:
        wanted = limits.default_worker_count()
    allowed = len(_workers()) + limits.further_workers() if _interpreter() else 0
    return max(min(wanted, allowed), 0 if LOCAL_TOOLS.usable else 1)


def has_idle_worker() -> bool:
    return bool(_idle)


def run(work: Callable[[], T], description: str) -> tuple[T, str]:
    """Run picklable `work` in a worker. Return its result and what it wrote to stderr."""
    descriptors.reserve_standard_streams()
    most = size()
    with cores.one_of(most):
        while most and (worker := _take_worker(type(work))):
            result = None
            try:
                result, printed = worker.run(work, description, most)
                return result, printed
            except CannotStart as cause:
                _give_up_on(worker.interpreter, cause)
            except OutOfThreads:
                break
            finally:
                if result is None or result.failed:
                    worker.close()  # a failed link can leave nvJitLink holding a lock for ever
                else:
                    _idle[worker] = time.monotonic()
        return _run_here(work, description)


def _run_here(work: Callable[[], T], description: str) -> tuple[T, str]:
    if not LOCAL_TOOLS.usable:
        raise WorkerError(
            f"No worker could be started for {description}, and this process cannot run "
            "the tools itself, because it was forked while they were locked. Fork before "
            "compiling, or use multiprocessing's start method 'spawn'."
        )
    with contextlib.chdir(children.TOOLS_FOLDER) if is_own_worker else contextlib.nullcontext():
        running = concurrency.in_background(lambda: LOCAL_TOOLS.run(work))
        try:
            return concurrency.result_of(running, settings.current().timeout)
        except concurrency.Overdue:
            raise timed_out(description) from None


def _take_worker(kind: type) -> Worker | None:
    """Return an idle worker or a new one, or None if none can start."""
    while idle := list(_idle):
        # One that has run such a job has its libraries. Taking the latest lets the others leave.
        worker = max(reversed(idle), key=lambda each: kind in each.has_run)
        if _idle.pop(worker, None):
            if worker.process.poll() is None:
                return worker
            worker.close()
    while interpreter := _interpreter():
        try:
            worker = Worker(interpreter)
        except OSError as error:
            if error.errno in _SHORTAGES:
                break
            _give_up_on(interpreter, error)
        else:
            concurrency.start_thread(_close_when_idle, worker)
            return worker
    return None


def _close_when_idle(worker: Worker) -> None:
    while not worker.closed.wait(IDLE_SECONDS / 10):
        if time.monotonic() - _idle.get(worker, math.inf) > IDLE_SECONDS and _idle.pop(worker, 0):
            worker.close()


def _workers() -> list[Worker]:
    return [child for child in list(children.living) if isinstance(child, Worker)]


def _interpreter() -> str | None:
    return next(
        (path for path in children.interpreters() if path not in _failed_interpreters), None
    )


def _give_up_on(interpreter: str, cause: Exception) -> None:
    _failed_interpreters.add(interpreter)
    activity.logger.info("%s cannot run a worker: %s", interpreter, cause)


@forks.reset_in_child
def _forget_workers() -> None:
    _idle.clear()


@atexit.register
def kill_workers() -> None:
    _forget_workers()  # a later exit handler may still compile
    for patience in 0, 5:  # they end side by side, and none is left to a parent that never reaps
        for worker in _workers():
            worker.kill(patience)
