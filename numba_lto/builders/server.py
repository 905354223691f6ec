"""The build server, as the program sees it: a fresh interpreter that forks builders on request.

This is loaded while the host is being imported, so it imports neither the host nor NumPy.
"""

import atexit
import contextlib
import json
import os
import shutil
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import IO, NamedTuple

from ..process import activity, descriptors, forks
from ..process.workers import capture, interpreters, limits, pool, process, protocol

# The server may fork only while it has one thread, and these libraries start theirs on import.
_ONE_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Installation(NamedTuple):
    """What the server must know to find the same packages and toolkit without ``site``."""

    hosts: Sequence[str]
    prefix: str
    exec_prefix: str
    has_user_site: bool | None
    first_imports: Sequence[str]
    scratch_folder: str | None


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
        self._lock = process.STARTING  # under gevent each start forks, and waits for all locks
        self._process: subprocess.Popen[bytes] | None = None
        self._requests: list[socket.socket] = []
        self._stderr: IO[bytes] | None = None
        self._scratch_folder: str | None = None
        self._forget()
        forks.reset_in_child(self._forget)

    def _forget(self) -> None:
        self._close()
        if self._process:
            self._process.returncode = 0  # a forked child leaves it running
        self._process = self._scratch_folder = None
        self.has_ended = self.is_dismissed = self.is_ready = self.started_early = False

    def _close(self) -> None:
        for file in filter(None, [*self._requests, self._stderr]):
            file.close()
        self._requests, self._stderr = [], None

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def start(self, hosts: Sequence[str]) -> None:
        """Start it, unless that was tried before. `hosts` are folders in ``host/``."""
        with self._lock:
            if self._process is None and not self.has_ended:
                try:
                    self._launch(hosts)
                except OSError as error:
                    self.end(str(error))

    def _launch(self, hosts: Sequence[str]) -> None:
        descriptors.reserve_standard_streams()
        stderr = capture.scratch_file()
        with contextlib.suppress(OSError):  # it takes what killed builders leave of nvcc's files
            self._scratch_folder = tempfile.mkdtemp(prefix="numba_lto_")
        with contextlib.ExitStack() as stack:
            ends = []
            for _ in range(2):
                ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                self._requests.append(ours)
                ends.append(stack.enter_context(theirs).fileno())
            # numba-cuda's .pth file imports this, and the server reads no such files.
            first = [name for name in ["_numba_cuda_redirector"] if name in sys.modules]
            homes = sys.prefix, sys.exec_prefix, site.ENABLE_USER_SITE
            described = Installation(hosts, *homes, first, self._scratch_folder)
            socket.send_fds(self._requests[0], [json.dumps(described).encode()], ends[1:])
            python, main = interpreters.candidates()[0], f"{__package__}.serving"
            streams = ends[0], stderr.fileno(), stderr.fileno()
            self._process = process.start(python, main, _library_paths(), streams, **_ONE_THREAD)
        self._stderr = stderr  # only now, since gevent starts it by a fork, which runs `_forget`
        activity.logger.debug("the build server is process %d", self.pid)

    def request_builder(self, *, is_loaded: bool) -> socket.socket:
        """Return the program's end of a socket to a new builder.

        With `is_loaded` false, it comes from before the front end's registries were loaded.
        """
        with self._lock:
            if self.has_ended:
                raise Unavailable
            ours, theirs = socket.socketpair()
            try:
                with theirs, protocol.without_sigpipe():
                    socket.send_fds(self._requests[not is_loaded], [b"!"], [theirs.fileno()])
            except OSError:
                ours.close()
                self.end("it has ended")
                raise Unavailable from None
            return ours

    def end(self, cause: str = "", *, waits: bool = True) -> None:
        """Kill the server with all its builders. With no `cause`, it is just no longer needed."""
        with self._lock:
            self.is_dismissed |= not (cause or self.has_ended)
            if self._process and not self.has_ended:
                with contextlib.suppress(OSError):
                    os.killpg(self.pid, signal.SIGKILL)
                self._process.returncode = self._process.wait() if waits else 0
            if self._scratch_folder:
                shutil.rmtree(self._scratch_folder, ignore_errors=True)
            if cause and not self.has_ended:
                said = capture.as_text(capture.drain(self._stderr)) if self._stderr else ""
                activity.logger.info("the build server is lost: %s. %s", cause, said.strip())
            self.has_ended = True
            self._close()


def _library_paths() -> list[str]:
    """Return ``sys.path`` without the program's folder, whose modules could hide a library's."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    own = {os.getcwd(), os.path.dirname(os.path.realpath(script)) if script else None}
    installed = {os.path.dirname(os.__file__), *site.getsitepackages()}
    return [path for path in sys.path if path in installed or path not in own]


SERVER = Server()
atexit.register(SERVER.end, waits=False)
