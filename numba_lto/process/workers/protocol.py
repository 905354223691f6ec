"""Length-prefixed pickles, between the program and its own workers and builders."""

import pickle
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

READY = b"numba_lto worker is ready\n"
"""A worker's first words. A wrapper around Python may have printed others before."""
OUT_OF_THREADS = 75
"""The exit status of a worker that the system refused a thread."""


def send(pipe: IO[bytes], value: object) -> None:
    message = pickle.dumps(value)
    rest = memoryview(len(message).to_bytes(8, "little") + message)
    with without_sigpipe():
        while rest:
            rest = rest[pipe.write(rest) :]


@contextmanager
def without_sigpipe() -> Iterator[None]:
    """Keep SIGPIPE from ending the program when the reader of a pipe has died."""
    if sys.platform == "win32":
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    try:
        yield
    except BrokenPipeError:
        if signal.SIGPIPE in signal.sigpending():
            signal.sigwait([signal.SIGPIPE])
        raise
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def receive(pipe: IO[bytes]) -> bytearray:
    """Return the next pickle, or raise `EOFError`."""
    return _read(pipe, int.from_bytes(_read(pipe, 8), "little"))


def _read(pipe: IO[bytes], size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (piece := pipe.read(min(size - len(data), 1 << 20))):
            raise EOFError
        data += piece
    return data
