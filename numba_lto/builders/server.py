"""The build server, as the program sees it: a fresh interpreter that forks builders on request.

This is loaded while the host is being imported, so it imports neither the host nor NumPy.
"""

import atexit
import contextlib
import os
import shutil
import site
import socket
import sys
import tempfile
from collections.abc import Sequence
from typing import IO, cast

from ..process import activity, descriptors, forks
from ..process.workers import children, limits, pool, protocol


class Unavailable(Exception):
    """There is no server to ask, and there will be none."""


def room() -> int:
    """Return how many builders this process may have. If none, the log says why."""
    if sys.platform != "linux" or not os.path.isdir("/proc/self/task"):
        reason = "it needs Linux with /proc"
    elif pool.size() < 2:
        reason = "it needs two workers"
    elif count := limits.builders_allowed(pool.size()):
        return count
    else:
        reason = "memory, processes or file descriptors are short"
    activity.logger.debug("nothing is built ahead: %s", reason)
    return 0


class Server:
    """A program starts it at most once."""

    def __init__(self) -> None:
        self._lock = children.STARTING  # under gevent each start forks, and waits for all locks
        self._requests: list[socket.socket] = []
        self._forget()
        forks.reset_in_child(self._forget)

    def _forget(self) -> None:
        self._close()
        self._child: children.Child | None = None
        self._scratch_folder: str | None = None
        self.has_ended = self.is_dismissed = self.is_ready = self.started_early = False

    def _close(self) -> None:
        while self._requests:
            self._requests.pop().close()

    @property
    def pid(self) -> int:
        assert self._child
        return self._child.process.pid

    def start(self, hosts: Sequence[str]) -> None:
        """Start it, unless that was tried before. `hosts` are folders in ``host/``."""
        with self._lock:
            if self._child is None and not self.has_ended:
                try:
                    self._launch(hosts)
                except OSError as error:
                    self.end(str(error))

    def _launch(self, hosts: Sequence[str]) -> None:
        descriptors.reserve_standard_streams()
        with contextlib.suppress(OSError):  # it takes what killed builders leave of nvcc's files
            self._scratch_folder = tempfile.mkdtemp(prefix="numba_lto_")
        loaded, unloaded = (socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in range(2))
        self._requests = [loaded[0], unloaded[0]]
        with loaded[1], unloaded[1]:
            self._child = children.Child(
                children.interpreters()[0],
                f"{__package__}.serving",
                _library_paths(),
                (loaded[1].fileno(), unloaded[1].fileno()),
                hosts=list(hosts),
                homes=(sys.prefix, sys.exec_prefix, site.ENABLE_USER_SITE),
                has_redirector="_numba_cuda_redirector" in sys.modules,
                scratch_folder=self._scratch_folder,
            )
        activity.logger.debug("the build server is process %d", self.pid)

    def request_builder(self, *, is_loaded: bool, timeout: float) -> IO[bytes]:
        """Return the program's end of a socket to a new builder.

        With `is_loaded` false, it comes from before the front end's registries were loaded.
        """
        with self._lock:
            if not self.has_ended:
                ours, theirs = socket.socketpair()
                with ours, theirs, contextlib.suppress(OSError), protocol.without_sigpipe():
                    socket.send_fds(self._requests[not is_loaded], [b"!"], [theirs.fileno()])
                    ours.settimeout(timeout)
                    return cast(IO[bytes], ours.makefile("rwb", buffering=0))  # it keeps it open
            self.end("it has ended")
            raise Unavailable

    def end(self, cause: str = "", *, patience: float = 5) -> None:
        """Kill the server with all its builders. With no `cause`, it is just no longer needed."""
        with self._lock:
            if self.has_ended:
                return
            self.is_dismissed, said = not cause, ""
            if self._child:
                self._child.kill(patience)
                said = self._child.printed().strip()
                self._child.disown()
            if self._scratch_folder:
                shutil.rmtree(self._scratch_folder, ignore_errors=True)
            if cause:
                activity.logger.info("the build server is lost: %s. %s", cause, said)
            self.has_ended = True
            self._close()


def _library_paths() -> list[str]:
    """Return ``sys.path`` without the program's folder, whose modules could hide a library's."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    own = {os.getcwd(), os.path.dirname(os.path.realpath(script)) if script else None}
    installed = {os.path.dirname(os.__file__), *site.getsitepackages()}
    return [path for path in sys.path if path in installed or path not in own]


SERVER = Server()
atexit.register(SERVER.end, patience=0)
