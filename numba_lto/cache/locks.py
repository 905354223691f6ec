"""Locks between processes, each on one byte of a shared file.

The system drops such a record lock when its process ends, and a forked child does not inherit it.
They do not keep the threads of a process apart.
"""

import collections
import contextlib
import errno
import os
import sys
import time
import zlib
from collections.abc import Iterator

from ..process import descriptors, forks
from ..process.workers import cores

_POLL_SECONDS = 0.01
_guard = forks.lock()
_descriptors: dict[tuple[int, str], int] = {}
"""A process has one for each file, since closing any drops all its locks."""
_users = collections.Counter[tuple[int, str]]()

if sys.platform == "win32":
    import msvcrt

    def _set(descriptor: int, byte: int, *, locked: bool) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set(descriptor: int, byte: int, *, locked: bool) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, byte)


@contextlib.contextmanager
def holding(path: str, name: str, timeout: float) -> Iterator[None]:
    """Hold the lock, but go on without it after `timeout` seconds or if locks do not work."""
    byte = zlib.crc32(name.encode()) >> 1  # some file systems have 31-bit offsets
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = stack.enter_context(_opened(path))
            stack.callback(_is_refused, descriptor, byte, locked=False)
            deadline = time.monotonic() + timeout
            if _is_refused(descriptor, byte):
                with cores.idle():
                    while _is_refused(descriptor, byte) and time.monotonic() < deadline:
                        time.sleep(_POLL_SECONDS)
        yield


def _is_refused(descriptor: int, byte: int, *, locked: bool = True) -> bool:
    """Try to lock or unlock a byte, and say whether another process holds it."""
    try:
        with _guard:
            _set(descriptor, byte, locked=locked)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)
    return False


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    file = os.getpid(), path  # a forked child leaves its parent's open, as it may be using one
    with _guard:
        if not _users[file]:
            descriptors.reserve_standard_streams()
            flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
            _descriptors[file] = os.open(path, flags, 0o666)
        _users[file] += 1
    try:
        yield _descriptors[file]
    finally:
        with _guard:
            _users[file] -= 1
            if not _users[file]:
                os.close(_descriptors.pop(file))
