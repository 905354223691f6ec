"""The main function of a builder: a copy of the program that builds kernels into the cache."""

import contextlib
import contextvars
import dataclasses
import itertools
import os
import pickle
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import IO, NamedTuple, cast

from ... import activity, delegation
from ...workers import protocol


class Ready(NamedTuple):
    """Asks for the number of a job. `report` is of the last one, unless that failed."""

    pid: int
    report: activity.KernelReport | None


class Idle(NamedTuple):
    """It waits for another process. Only the end of that has a reply."""

    has_ended: bool


class Call(NamedTuple):
    """See `delegation`."""

    module: str
    function: str
    args: tuple[object, ...]
    kwargs: dict[str, object]
    runs: dict[str, int]
    """The builder's `stats()` so far."""


Build = Callable[[], object]


class Channel:
    """Numbered, pickled values over a socket. Any thread may send."""

    def __init__(self, end: socket.socket, timeout: float | None) -> None:
        end.settimeout(timeout)
        self.socket = end
        self._file = cast(IO[bytes], end.makefile("rwb", buffering=0))
        self._sending = threading.Lock()

    def send(self, number: int, value: object) -> None:
        data = pickle.dumps((number, value))
        with self._sending:
            protocol.send(self._file, data)

    def receive(self) -> tuple[int, object]:
        number, value = pickle.loads(protocol.receive(self._file))
        return number, value

    def close(self) -> None:
        self._file.close()
        self.socket.close()


class _Program:
    def __init__(self, end: socket.socket) -> None:
        self._channel = Channel(end, None)
        self._numbers = itertools.count(1)
        self._replies: dict[int, Future[object]] = {}
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            while True:
                number, value = self._channel.receive()
                reply = self._replies.pop(number)
                if isinstance(value, BaseException):
                    reply.set_exception(value)
                else:
                    reply.set_result(value)
        finally:
            os._exit(0)

    def ask(self, message: Ready | Call | Idle) -> object:
        number = next(self._numbers)
        reply = self._replies[number] = Future()
        self._channel.send(number, message)
        return reply.result()

    def call(
        self, module: str, function: str, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> object:
        return self.ask(Call(module, function, args, kwargs, activity.stats()))

    @contextlib.contextmanager
    def idle(self) -> Iterator[None]:
        self._channel.send(0, Idle(has_ended=False))
        try:
            yield
        finally:
            self.ask(Idle(has_ended=True))


def serve(end: socket.socket, jobs: Sequence[Build]) -> None:
    """The program ends this by closing its socket."""
    program = _Program(end)
    delegation.program = program
    os.environ.pop("NUMBA_LTO_REMOTE", None)  # the program uploads what it uses
    reports: list[activity.KernelReport] = []
    activity.listeners[:] = [reports.append]
    while True:
        report = dataclasses.replace(reports[-1], spec=None, on_miss=None) if reports else None
        reports.clear()
        number = program.ask(Ready(os.getpid(), report))
        assert isinstance(number, int)
        with contextlib.suppress(Exception):  # the program meets the error itself
            contextvars.Context().run(jobs[number])
