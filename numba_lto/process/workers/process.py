"""One worker process, as its parent sees it."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from .. import forks
from . import capture, protocol

STARTING = forks.lock()
"""A child that was forked amid a start would keep pipes open that it knows nothing of."""
TOOLS_FOLDER = os.sep
"""NVRTC writes the current folder into LTO-IR, which must be the same everywhere."""
_BOOTSTRAP = (
    f"import sys; sys.hexversion >> 16 == {sys.hexversion >> 16} or sys.exit('another Python'); "
    "sys.path[:] = sys.argv[1:]; from %s import serve; serve()"
)

# Each job has a fresh thread, which glibc would give a fresh heap, and grow it page by page.
_HEAP = "glibc.malloc.arena_max=1:glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216"


def start(
    interpreter: str,
    module: str,
    paths: Iterable[object],
    streams: tuple[int, int, int],
    **variables: str,
) -> subprocess.Popen[bytes]:
    """Start a fresh interpreter that sees no GPU, and have it call the module's ``serve``.

    This does not use multiprocessing, which imports the user's ``__main__``, and which a daemonic
    process may not use. ``-S`` also skips .pth files and sitecustomize.
    """
    found = [path for path in paths if isinstance(path, str) and os.path.isabs(path)]
    found.append(str(Path(__file__).parents[3]))
    return subprocess.Popen(
        [interpreter, "-S", "-P", "-c", _BOOTSTRAP % module, *found],
        stdin=streams[0],
        stdout=streams[1],
        stderr=streams[2],
        bufsize=0,
        env={"GLIBC_TUNABLES": _HEAP, **os.environ, "CUDA_VISIBLE_DEVICES": "", **variables},
        cwd=TOOLS_FOLDER,
        # Ctrl-C at the terminal is for the parent, which decides what to stop.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


class Worker:
    def __init__(self, interpreter: str) -> None:
        self.interpreter = interpreter
        self.is_ready = False
        self._stderr = capture.scratch_file()
        try:
            streams = subprocess.PIPE, subprocess.PIPE, self._stderr.fileno()
            self._process = start(interpreter, f"{__package__}.main", sys.path, streams)
        except BaseException:
            self._stderr.close()
            raise

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, message: bytes) -> bytes | None:
        """Return the reply, or None if the worker died."""
        assert self._process.stdin and self._process.stdout
        try:
            if not self.is_ready:
                if not any(line.endswith(protocol.READY) for line in self._process.stdout):
                    return None
                self.is_ready = True
                self.printed()  # what Python said as it started belongs to no job
            protocol.send(self._process.stdin, message)
            return protocol.receive(self._process.stdout)
        except (EOFError, OSError):
            return None

    def printed(self) -> str:
        return capture.as_text(capture.drain(self._stderr))

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.kill()
        code = self._process.wait()
        with contextlib.suppress(ValueError):
            return signal.Signals(-code).name
        return f"exit status {code}"

    def kill(self, *, wait: bool = False) -> None:
        if sys.platform != "win32" and self.alive:
            with contextlib.suppress(OSError):  # a wrapper script may have Python as its child
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        if wait:
            self._process.wait()

    def close(self) -> None:
        self.kill(wait=True)
        self.disown()

    def disown(self) -> None:
        """Drop this process's ends of the pipes. A forked child leaves the worker running."""
        for file in (self._process.stdin, self._process.stdout, self._stderr):
            if file:
                file.close()
        if self._process.returncode is None:
            self._process.returncode = 0
