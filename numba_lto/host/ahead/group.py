"""A group of builders for some jobs, as the program sees it. Each has a thread here to serve it.

Nothing here hands a result to a kernel. Builders only fill the cache, so one can be killed at any
moment. A builder holds a core from each reply until its next request.
"""

import atexit
import collections
import contextlib
import contextvars
import functools
import os
import select
import signal
import socket
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from ... import activity, descriptors, forks
from ...concurrency import Abandoned, in_background, with_helpers
from ...workers import cores, limits, pool
from . import builder, forking

STALL_SECONDS = 2.0
_DESCRIPTORS_PER_BUILDER = 8  # it needs two; the rest stay for the program and its workers

AtRest = Callable[[], contextlib.AbstractContextManager[object]]


class Job:
    def __init__(self, name: str, build: builder.Build, rank: int) -> None:
        self.build: builder.Build | None = build
        """None once it is settled, so that it keeps no kernel alive."""
        self.priority = cores.Priority(rank)
        self.guess = activity.Guess(name)
        self.settled = threading.Event()
        """The builders have built it, have failed to, or will not try."""

    def settle(self) -> None:
        self.build = None
        self.settled.set()


def room() -> int:
    """How many more builders this process can have. If none, the log says why."""
    count = 0
    if not (reason := forking.obstacle()):
        reason = "memory or file descriptors are short"
        by_descriptors = descriptors.spare() // _DESCRIPTORS_PER_BUILDER
        count = min(pool.size(), limits.builders_allowed_by_memory(pool.size()), by_descriptors)
    if count < 1:
        activity.logger.debug("nothing is built ahead: %s", reason)
    return count


class Group:
    def __init__(self, jobs: Sequence[Job], size: int, at_rest: AtRest) -> None:
        """`at_rest` holds the program in a state that is worth copying."""
        self._at_rest = at_rest
        self.size = min(size, len(jobs))
        self.forked = threading.Event()
        """Also set if there will be no fork."""
        self.ended = threading.Event()
        self._jobs = jobs
        self._pending = collections.OrderedDict((job, n) for n, job in enumerate(jobs))
        self._channels: list[builder.Channel] = []
        self.has_stalled = False
        self._is_over = threading.Event()
        _groups.add(self)
        forks.reset_in_child(self._disown)

    def _disown(self) -> None:
        _groups.discard(self)
        for channel in self._channels:
            channel.close()

    def start(self) -> None:
        if not _start_thread(self._run):
            self.stop()
            self.ended.set()

    def stop(self) -> None:
        self._pending.clear()
        self._is_over.set()
        self._at_rest = contextlib.nullcontext  # it refers to the kernels
        for job in self._jobs:
            job.settle()
        self.forked.set()

    def withdraw(self, job: Job) -> bool:
        """Return False if a builder has already begun."""
        if self._pending.pop(job, None) is None:
            return False
        job.settle()
        return True

    def next_job(self) -> tuple[Job, int] | None:
        try:
            return self._pending.popitem(last=False)
        except KeyError:
            return None

    def _run(self) -> None:
        """The builders live as long as this thread."""
        try:
            self._run_builders()
            # They share any lock that was held at the fork, as malloc's is when a thread starts.
            self._is_over.clear()
            if self.has_stalled and self._pending:
                activity.logger.debug("the builders stalled, so the program is copied once more")
                self._run_builders()
        except Exception as error:
            activity.logger.debug("nothing is built ahead: %r", error)
        finally:
            self.stop()
            self.ended.set()

    def _run_builders(self) -> None:
        self._channels, served = [], 0
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(forking.end, self._fork())
                self.forked.set()
                serving = set(self._channels)
                for channel in self._channels:
                    if not _start_thread(functools.partial(self._serve, channel, serving)):
                        return self.stop()
                    served += 1
                self._is_over.wait()
        finally:
            for channel in self._channels[served:]:
                channel.close()

    def _fork(self) -> int:
        descriptors.reserve_standard_streams()
        builds = [job.build or (lambda: None) for job in self._jobs]
        with contextlib.ExitStack() as stack:
            ends = []
            for _ in range(self.size):
                ours, theirs = socket.socketpair()
                ends.append(stack.enter_context(theirs))
                self._channels.append(builder.Channel(ours, STALL_SECONDS))
            resting = stack.enter_context(contextlib.ExitStack())
            resting.enter_context(self._at_rest())

            def serve(end: socket.socket) -> None:
                resting.close()
                builder.serve(end, builds)

            return forking.start(serve, ends)

    def _serve(self, channel: builder.Channel, serving: set[builder.Channel]) -> None:
        try:
            with contextlib.suppress(Abandoned), with_helpers():  # which stops its tools
                _Builder(self, channel).serve()
        finally:
            channel.close()
            serving.discard(channel)
            if not serving:
                self._is_over.set()


class _Builder:
    def __init__(self, group: Group, channel: builder.Channel) -> None:
        self._group, self._channel = group, channel
        self._pid: int | None = None
        self._job: Job | None = None
        self._runs: dict[str, int] = {}
        self._size = max(pool.size(), 1)
        self._lock = threading.Lock()
        self._unanswered = 0
        self._core: cores.Turn | None = None

    def serve(self) -> None:
        """Raises `Abandoned` when the builder is gone."""
        try:
            while self._handle(*self._receive()):
                pass
        except Exception as error:
            if self._job and not self._job.settled.is_set():
                activity.logger.debug("the builder of %s is lost: %r", self._job.guess.name, error)
        finally:
            if self._pid and not self._group.ended.is_set():  # until then it keeps its number
                with contextlib.suppress(OSError):
                    os.kill(self._pid, signal.SIGKILL)  # which frees its locks in the cache
            self._pause()
            if self._job:
                self._job.settle()
        raise Abandoned

    def _receive(self) -> tuple[int, object]:
        """A builder has stalled if it is stopped, or neither waits for us nor computes."""
        incoming = select.poll()
        incoming.register(self._channel.socket, select.POLLIN)
        progress, since = None, time.monotonic()
        while not incoming.poll(STALL_SECONDS * 250):
            state, now = _state_and_time(self._pid)
            if state != b"T" and (now != progress or self._unanswered):
                progress, since = now, time.monotonic()
            elif time.monotonic() - since > STALL_SECONDS and not incoming.poll(0):
                self._group.has_stalled = True
                raise TimeoutError("it stalled")
        return self._channel.receive()

    def _handle(self, number: int, message: object) -> bool:
        """Return False if there is no more to do."""
        if message == builder.Idle(has_ended=False):
            self._pause()
        elif isinstance(message, builder.Idle):
            in_background(functools.partial(self._reply, number, None))
        elif isinstance(message, builder.Call):
            self._pause()
            for stage in activity.STAGES[1:]:
                activity.count(stage, message.runs[stage] - self._runs.get(stage, 0))
            self._runs = message.runs
            in_background(functools.partial(self._call, number, message))
        elif isinstance(message, builder.Ready):
            self._pid = message.pid
            self._pause()
            if self._job:
                self._job.guess.report = message.report
                self._job.settle()
            if (taken := self._group.next_job()) is None:
                return False
            self._job, index = taken
            activity.note_guess(self._job.guess, message.pid)
            cores.priority.set(self._job.priority)
            self._reply(number, index)
        return True

    def _call(self, number: int, call: builder.Call) -> None:
        try:
            result = getattr(sys.modules[call.module], call.function)(*call.args, **call.kwargs)
        except Exception as error:
            result = error
        try:
            self._reply(number, result)
        except Exception:
            self._channel.socket.shutdown(socket.SHUT_RDWR)  # so `serve` ends

    def _pause(self) -> None:
        with self._lock:
            self._unanswered += 1
            if self._core:
                cores.release(self._core)
                self._core = None

    def _reply(self, number: int, value: object) -> None:
        """Its threads may have several calls under way. The last reply comes with a core."""
        core = None
        while True:
            with self._lock:
                if core or self._unanswered > 1:
                    self._unanswered -= 1
                    if not self._unanswered:
                        self._core = core
                    elif core:
                        cores.release(core)
                    break
            core = cores.take(self._size)
        self._channel.send(number, value)


def _state_and_time(pid: int | None) -> tuple[bytes, list[bytes]]:
    """The time is in ticks of the processor, as user and as system."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split() if pid else [b""]
    return fields[0], fields[11:13]


def _start_thread(work: Callable[[], None]) -> bool:
    """It does not share the caller's context, so it is no part of the caller's build."""
    try:
        run = contextvars.Context().run
        threading.Thread(target=run, args=[work], name="numba_lto", daemon=True).start()
    except RuntimeError:  # out of threads, or the interpreter is shutting down
        return False
    return True


_groups: weakref.WeakSet[Group] = weakref.WeakSet()


@atexit.register
def end_all() -> None:
    forked = [group for group in _groups if group._channels and group.forked.is_set()]
    for group in list(_groups):
        group.stop()
    for group in forked:
        group.ended.wait(1)
