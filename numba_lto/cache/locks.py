"""Locks between processes, each on one byte of a shared file.

The system drops such a record lock when its process ends, and a forked child does not inherit it.
All of them together take one file descriptor. They do not keep the threads of a process apart.
"""

import contextlib
import errno
import os
import sys
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from ..process import descriptors, forks
from ..process.workers import cores

_POLL_SECONDS = 0.01

if sys.platform == "win32":
    import msvcrt

    def _set(descriptor: int, byte: int, *, locked: bool) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set(descriptor: int, byte: int, *, locked: bool) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, byte)


@dataclass
class _OpenFile:
    descriptor: int
    users: int = 0


class _LockFiles:
    """Gives all threads one descriptor of a file, since closing any drops all its locks."""

    def __init__(self) -> None:
        self._lock = forks.lock()
        self._open: dict[str, _OpenFile] = {}
        forks.reset_in_child(self._forget)

    def _forget(self) -> None:
        self._open.clear()  # left open, as the thread that forked may be one of their users

    @contextlib.contextmanager
    def holding(self, path: str, name: str, timeout: float) -> Iterator[None]:
        """Hold the lock, but go on without it after `timeout` seconds or if locks do not work."""
        byte = zlib.crc32(name.encode()) >> 1  # some file systems have 31-bit offsets
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                descriptor = stack.enter_context(self._opened(path))
                stack.callback(self._unlock, descriptor, byte)
                deadline = time.monotonic() + timeout
                if not self._try_lock(descriptor, byte):
                    with cores.idle():
                        while not self._try_lock(descriptor, byte) and time.monotonic() < deadline:
                            time.sleep(_POLL_SECONDS)
            yield

    @contextlib.contextmanager
    def _opened(self, path: str) -> Iterator[int]:
        with self._lock:
            if path not in self._open:
                descriptors.reserve_standard_streams()
                flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
                self._open[path] = _OpenFile(os.open(path, flags, 0o666))
            file = self._open[path]
            file.users += 1
        try:
            yield file.descriptor
        finally:
            with self._lock:
                file.users -= 1
                if not file.users:
                    self._open = {p: f for p, f in self._open.items() if f is not file}
                    os.close(file.descriptor)

    def _try_lock(self, descriptor: int, byte: int) -> bool:
        try:
            with self._lock:
                _set(descriptor, byte, locked=True)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            return False
        return True

    def _unlock(self, descriptor: int, byte: int) -> None:
        with self._lock, contextlib.suppress(OSError):
            _set(descriptor, byte, locked=False)


holding = _LockFiles().holding
