"""The fresh interpreters that this process starts, which are its workers and the build server."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from .. import forks

STARTING = forks.lock()
"""A child that was forked amid a start would keep pipes open that it knows nothing of."""
TOOLS_FOLDER = os.sep
"""NVRTC writes the current folder into LTO-IR, which must be the same everywhere."""
_PYTHON = re.compile(r"python[\d.]*[dtw]{0,2}(\.exe)?", re.IGNORECASE)
_BOOTSTRAP = (
    f"import sys; sys.hexversion >> 16 == {sys.hexversion >> 16} or sys.exit('another Python'); "
    "sys.path[:] = sys.argv[1:]; from %s import serve; serve(**%a)"
)
# Each job has a fresh thread, which glibc would give a fresh heap, and grow it page by page.
_HEAP = "glibc.malloc.arena_max=1:glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216"
# The server may fork only while it has one thread, and these libraries start theirs on import.
_ONE_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")
living: "set[Child]" = set()


def interpreters() -> list[str]:
    """List the interpreters to try, likeliest first. The program itself is never among them.

    That is what ``sys.executable`` names in a frozen program, and often in an embedded Python.
    """
    if getattr(sys, "frozen", False):
        return []
    version = f"{sys.version_info.major}.{sys.version_info.minor}{getattr(sys, 'abiflags', '')}"
    name = "python.exe" if sys.platform == "win32" else f"bin/python{version}"
    installed = [os.path.join(prefix, name) for prefix in (sys.exec_prefix, sys.base_exec_prefix)]
    return [
        path
        for path in (sys.executable or "", *installed)
        if _PYTHON.fullmatch(os.path.basename(path)) and os.access(path, os.X_OK)
    ]


class Child:
    """An interpreter that sees no GPU, and calls a module's ``serve`` with literal `arguments`.

    This does not use multiprocessing, which imports the user's ``__main__``, and which a daemonic
    process may not use. ``-S`` also skips .pth files and sitecustomize.
    """

    def __init__(
        self,
        interpreter: str,
        module: str,
        paths: Iterable[object],
        streams: tuple[int, int] = (subprocess.PIPE, subprocess.PIPE),
        **arguments: object,
    ) -> None:
        found = [path for path in paths if isinstance(path, str) and os.path.isabs(path)]
        found.append(str(Path(__file__).parents[3]))
        variables = {"GLIBC_TUNABLES": _HEAP, **os.environ, "CUDA_VISIBLE_DEVICES": ""}
        flags = "-S", "-P", *["-O"] * sys.flags.optimize
        with STARTING, contextlib.ExitStack() as on_failure:
            self._stderr = on_failure.enter_context(scratch_file())
            self.process = subprocess.Popen(
                [interpreter, *flags, "-c", _BOOTSTRAP % (module, arguments), *found],
                stdin=streams[0],
                stdout=streams[1],
                stderr=self._stderr,
                bufsize=0,
                env=variables | _ONE_THREAD,
                cwd=TOOLS_FOLDER,
                # Ctrl-C at the terminal is for the parent, which decides what to stop.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            on_failure.pop_all()
            living.add(self)  # only now, since gevent starts it by a fork, which disowns them all

    def printed(self) -> str:
        """Return what it has written to stderr since the last call."""
        return as_text(drain(self._stderr))

    def kill(self, patience: float = 5) -> int | None:
        """Kill it with all that it has started. Return its status, if it ends in time."""
        if sys.platform == "win32":
            self.process.kill()
        elif self.process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        return self.wait(patience)

    def wait(self, patience: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        return self.process.returncode

    def disown(self) -> None:
        """Drop this process's ends of its streams, and leave it as it is."""
        for file in filter(None, [self.process.stdin, self.process.stdout, self._stderr]):
            file.close()
        self.process.returncode = self.process.returncode or 0
        living.discard(self)


@forks.reset_in_child
def _disown_all() -> None:
    for child in list(living):
        child.disown()


def scratch_file() -> IO[bytes]:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):  # works on a full disk
        return os.fdopen(os.memfd_create("numba_lto"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def drain(file: IO[bytes]) -> bytes:
    file.seek(0)
    if data := file.read():
        file.seek(0)
        file.truncate()
    return data


def as_text(data: bytes) -> str:
    return re.sub(r"@\w@|\0", "", data.decode(errors="replace"))
