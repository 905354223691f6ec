"""Sharing one piece of work between threads, and running several side by side."""

import collections
import contextvars
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from . import descriptors, forks

T = TypeVar("T")
_STEP_SECONDS = 0.2
_interrupted: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("interrupted")
_start_the_rest: contextvars.ContextVar[Callable[[], None] | None] = contextvars.ContextVar("rest")


class Abandoned(BaseException):
    """The thread that wanted this work was interrupted."""


class Overdue(Exception):
    """A wait has run out. A `TimeoutError` could also come from the program's signal handler."""


@contextmanager
def with_helpers() -> Iterator[None]:
    """If this thread is interrupted, end each `wait` of the threads that were given its context."""
    interrupted = _interrupted.get(None) or threading.Event()
    token = _interrupted.set(interrupted)
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):
            interrupted.set()
        raise
    finally:
        _interrupted.reset(token)


def wait(event: threading.Event, seconds: float = math.inf) -> None:
    """Wait for the event, or raise `Overdue` or `Abandoned`."""
    interrupted = _interrupted.get(None)
    # Steps let Ctrl-C in on Windows, and do not count the time for which the process was stopped.
    while not (interrupted and interrupted.is_set()):
        if event.wait(min(seconds, _STEP_SECONDS)):
            return
        if (seconds := seconds - _STEP_SECONDS) <= 0:
            raise Overdue
    raise Abandoned


def result_of(future: "Future[T]", seconds: float = math.inf) -> T:
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    wait(done, seconds)
    return future.result()


class SingleFlight:
    """Threads that ask for the same key at once share one run, and its result or error."""

    def __init__(self) -> None:
        self._flights: dict[Hashable, Future[Any]] = {}
        forks.reset_in_child(self._forget)

    def _forget(self) -> None:
        self._flights.clear()

    def run(self, key: Hashable, work: Callable[[], T]) -> T:
        with self.join(key) as (results, is_leader):
            if is_leader:
                results.append(work())
        return results[0]  # type: ignore[no-any-return]

    @contextmanager
    def join(self, key: Hashable) -> Iterator[tuple[list[Any], bool]]:
        """Yield a list that the threads share, and whether this one leads.

        The others enter the block only once the leader has left it, or raise its error.
        """
        mine: Future[list[Any]] = Future()
        results: list[Any] = []
        try:
            while (flight := self._flights.setdefault(key, mine)) is not mine:
                try:
                    results = result_of(flight)
                    break
                except Abandoned as stop:
                    if not flight.done() or stop is not flight.exception():
                        raise
            yield results, flight is mine
        except BaseException as error:
            if self._flights.get(key) is mine:
                del self._flights[key]
                # One thread's Ctrl-C is not the others' failure: one of them takes over.
                mine.set_exception(error if isinstance(error, Exception) else Abandoned())
            raise
        if flight is mine:
            self._flights.pop(key, None)
            mine.set_result(results)


def start_thread(work: Callable[..., object], *arguments: object) -> bool:
    """Start a thread that has an empty context and never holds up the exit, or return False."""
    descriptors.reserve_standard_streams()
    run = contextvars.Context().run
    try:
        threading.Thread(None, run, "numba_lto", [work, *arguments], daemon=True).start()
    except RuntimeError:  # out of threads, or the interpreter is shutting down
        return False
    return True


def in_background(work: Callable[[], T]) -> "Future[T]":
    """Run `work` in a copy of this context, on a thread of its own if one can be had."""
    future: Future[T] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            future.set_result(context.run(work))
        except BaseException as error:
            future.set_exception(error)

    if not start_thread(run):
        run()
    return future


def about_to_wait() -> None:
    """Tell `side_by_side` that this task is a slow one."""
    if start := _start_the_rest.get(None):
        _start_the_rest.set(None)
        start()


def side_by_side(tasks: Sequence[Callable[[], T]], helpers: Callable[[], int]) -> list[T]:
    """Return the results in order, or raise the error of the first task that has one.

    Tasks run in turn until one is `about_to_wait`, since a thread costs more than a cache hit.
    Then up to `helpers()` more threads take the rest, in order.
    """
    futures: list[Future[T]] = [Future() for _ in tasks]
    pending = collections.deque(zip(tasks, futures, strict=True))

    def take_turns(caught: type[BaseException]) -> None:
        while True:
            try:
                task, future = pending.popleft()
            except IndexError:
                return
            try:
                future.set_result(task())
            except caught as error:
                pending.clear()
                future.set_exception(error)

    def start_the_rest() -> None:
        for _ in range(min(helpers(), len(pending))):
            in_background(lambda: take_turns(BaseException))

    token = _start_the_rest.set(start_the_rest)
    try:
        with with_helpers():
            take_turns(Exception)  # Ctrl-C must not wait for the earlier tasks
            return [result_of(future) for future in futures]
    finally:
        pending.clear()
        _start_the_rest.reset(token)
